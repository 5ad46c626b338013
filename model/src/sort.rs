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
    /// Keeps this many records from the start of each group, or all of them if `None`.
    Limit(Option<u64>),
    Aggregate(FinalAggregate),
    /// The key and field 2 go to this shell command as a line.
    Pipe(String),
}

/// How a sort's records are divided among its partitions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Distribution {
    /// By the hash of the key, which keeps each group together.
    ByKey,
    /// By ranges of the order field, so that the partitions follow each other. The bounds come from a
    /// sample of the input. If the input is still to be joined, this scan of its probe side gives the
    /// start of the order field instead.
    ByRange { sample: Option<Scan> },
}
