//! How the columns that pass through cross a shuffle. They are not made into cells of a record. Each frame holds them
//! behind its records, column by column, in a form that only the result's sink knows:
//!
//! ```text
//! | records | their rows of the columns | the length of the records | checksum |
//! ```

use tenon_model::Result;
use tenon_scalar::Buffer;

use crate::batch::ColumnSource;

pub trait ColumnCarrier: Sync {
    fn packer(&self) -> Box<dyn ColumnPacker + '_>;

    /// Reads what a packer has made of so many rows. `None` if it is damaged.
    fn unpack(&self, packed: &[u8], rows: usize) -> Option<ColumnSource>;
}

/// Holds one thread's rows until there are enough for a frame of each partition.
pub trait ColumnPacker: Send {
    /// The rows of one source come in rising order, also from one call to the next.
    fn add(&mut self, source: &ColumnSource, rows: &[u32]) -> Result<()>;

    fn memory_bytes(&self) -> usize;

    /// Appends some of the rows, which are numbered in the order in which they were added.
    fn pack(&mut self, rows: &[u32], out: &mut Buffer);

    fn clear(&mut self);
}
