//! Sorting, and what becomes of the groups that a sort brings together.

use serde::{Deserialize, Serialize};

use crate::aggregate::FinalAggregate;
use crate::projection::{Scan, Template};

/// The field by which records are sorted. It starts with the key, so that a group's records come together.
pub const ORDER_FIELD: usize = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sort {
    pub distribution: Distribution,
    pub fields: usize,
    pub reduction: Reduction,

    /// What is written for each record that is kept, or for each result.
    pub template: Template,
}

/// What becomes of a group's records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reduction {
    /// Keeps some of each group's records. The template's right record has each one's rank in its group, counted from
    /// 1 and stored as a 64-bit integer in field 1.
    Limit(RowRange),
    Aggregate(FinalAggregate),
    /// The key and field 2 go to this shell command as a line.
    Pipe(String),
    /// Each group becomes a file of the result, in the folder that its key names.
    WriteFolders,
}

/// Skips some rows, and then keeps a number of them, or all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowRange {
    pub skip: u64,
    pub count: Option<u64>,
}

impl RowRange {
    pub fn first(count: Option<u64>) -> Self {
        RowRange { skip: 0, count }
    }

    /// The rank of its last row.
    pub fn end(self) -> Option<u64> {
        self.count.map(|count| count.saturating_add(self.skip))
    }
}

/// How a sort's records are divided among its partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    /// By the hash of the key, which keeps each group together.
    ByKey,
    /// All records are one group. Its partition is reduced even if it is empty, since an aggregate then has a result.
    Single,
    /// By ranges of the order field, so that the partitions follow each other. The bounds come from a
    /// sample of the input. If the input is still to be joined, this scan of its probe side gives the
    /// start of the order field instead.
    ByRange { sample: Option<Scan> },
}
