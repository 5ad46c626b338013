use serde::{Deserialize, Serialize};

/// Where a record starts: a file of its table, and an offset in that file's text or a row of its Parquet.
/// Sorts in reading order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(pub u64);

impl Position {
    /// The position of a row that is in no input, such as the missing side of an outer join.
    pub const NONE: Position = Position(u64::MAX);
    const OFFSET_BITS: u32 = 44;
    pub const MAX_OFFSET: u64 = (1 << Self::OFFSET_BITS) - 1;

    #[inline]
    pub fn new(file: usize, offset: u64) -> Self {
        Position((file as u64) << Self::OFFSET_BITS | offset)
    }

    pub fn file(self) -> usize {
        (self.0 >> Self::OFFSET_BITS) as usize
    }

    pub fn offset(self) -> u64 {
        self.0 & Self::MAX_OFFSET
    }
}
