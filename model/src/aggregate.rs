//! Aggregates as the engine runs them.
//!
//! The map side reads records whose fields and columns hold the arguments. It gives records of partial results: the
//! key, the order field, and then one state for each aggregate. The reduce side merges the states of each group.
//! The order field is empty unless an aggregate needs a group's rows in order.

use serde::{Deserialize, Serialize};

use crate::data_type::DataType;
use crate::ids::OperatorId;
use crate::projection::Scan;

/// The field of a partial result that holds the state of its first aggregate.
pub const FIRST_STATE_FIELD: usize = 2;

/// A mean has this many decimals more than its values, less any zeros at the end.
pub const MEAN_EXTRA_DECIMALS: u8 = 12;

/// Each `field` and `column` is an index into the fields or the typed columns of the map side's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aggregate {
    /// Counts all rows, or only those in which `field` does not mark a null.
    Count {
        field: Option<usize>,
    },
    ExactSum {
        column: usize,
        /// `None` if the column holds addends.
        data_type: Option<DataType>,
        result: SumResult,
    },
    FloatSum {
        column: usize,
        is_mean: bool,
    },
    /// Of two columns of 64-bit floats, which are the same for a statistic of one variable.
    Moments {
        columns: [usize; 2],
        statistic: Statistic,
    },
    /// The field holds a stored 64-bit float.
    Median {
        field: usize,
    },
    /// The least or the greatest value of a type that has ordinals.
    Extreme {
        column: usize,
        is_max: bool,
        data_type: DataType,
    },
    /// The value of the row with the least or the greatest rank.
    Pick {
        rank_field: usize,
        value_field: usize,
        is_max: bool,
        data_type: DataType,
    },
    CountDistinct {
        field: usize,
    },
    /// A JSON array of the values.
    Collect {
        field: usize,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SumResult {
    Total(DataType),
    /// A [`DataType::Number`] with 12 more decimals than its values have, up to `max_decimals`.
    Mean {
        max_decimals: u8,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Statistic {
    /// That of a variable with itself is its variance.
    Covariance {
        of_sample: bool,
    },
    StandardDeviation {
        of_sample: bool,
    },
    Correlation,
}

impl Aggregate {
    pub fn needs_order(&self) -> bool {
        matches!(self, Aggregate::Collect { .. })
    }

    /// If the aggregate needs all of a group's values in one place, the field that holds them.
    pub fn holistic_field(&self) -> Option<usize> {
        match self {
            Aggregate::CountDistinct { field } | Aggregate::Collect { field } | Aggregate::Median { field } => {
                Some(*field)
            }
            _ => None,
        }
    }
}

/// The reduce side of an aggregation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FinalAggregate {
    /// What each part of the key is read back as.
    pub key_types: Vec<DataType>,
    pub aggregates: Vec<Aggregate>,
    /// Makes records of the results, which are a table of the aggregates and then the key's parts.
    pub results: Scan,
    /// Where the results are counted, if some are filtered out.
    pub counted_as: Option<OperatorId>,
}
