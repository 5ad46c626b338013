//! Sorting, and what becomes of the groups that a sort brings together.

use serde::{Deserialize, Serialize};

use crate::layout::{Scan, Template};

/// The field by which records are sorted. It starts with the key, so that a group's records come together.
pub const ORDER_FIELD: usize = 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sort {
    pub distribution: Distribution,
    pub fields: usize,
    pub reduction: Reduction,
    /// Turns a fold's results, as a table of the key's parts and the aggregates, into records.
    pub results: Scan,
    /// What is written for each record that is kept, or for each result.
    pub template: Template,
}

/// What becomes of a group's records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reduction {
    /// The first so many are kept, or all.
    Limit(Option<u64>),
    /// Aggregate `n` is made from field `n + 2`.
    Fold(Vec<Aggregate>),
    /// The key and field 2 go to this shell command as a line.
    Pipe(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aggregate {
    Count,
    Sum,
    Mean,
    /// The field is a rank, a separator and a value. The value of the lowest rank wins.
    Lowest,
    Highest,
    CountDistinct,
    Collect,
}

impl Aggregate {
    /// Whether parts of a group can be folded apart and then together.
    pub fn combines(self) -> bool {
        !matches!(self, Aggregate::CountDistinct | Aggregate::Collect)
    }
}

/// How a sort's records are divided among its partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    /// By the hash of the key, which keeps each group together.
    ByKey,
    /// By ranges of the order field, so that the partitions follow each other. The bounds come from a sample of the input.
    /// If the input is still to be joined, this scan of its probe side gives the start of the order field instead.
    ByRange { sample: Option<Scan> },
}
