//! How values are compared.
//!
//! The planner gives each comparison, key and sort column a collation, chosen from the types of its operands. The
//! engine then encodes both operands in it, as bytes that are equal exactly if the values are, or that sort as they do.

use serde::{Deserialize, Serialize};

use crate::data_type::{DataType, MAX_PRECISION, TimeUnit};

/// Separates the parts of a compound key. No part holds this byte, so parts cannot run into each other.
pub const PART_SEPARATOR: u8 = 0xFF;
/// Stands for a null part of a key. No other part holds this byte either.
pub const NULL_PART: u8 = 0xFE;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Collation {
    /// Equal by exact text. Ordered with numbers first, by value, then other text by its bytes.
    Text,
    /// By the bytes of the text.
    Bytes,
    /// As exact decimals of any length. A float counts as its shortest spelling.
    Number,
    /// As 128-bit integers, which every type of a fixed width maps to.
    Ordinal(Domain),
}

/// What an ordinal counts. The decimal 1.5 and the integer 2 are 150 and 200 in `Scaled(2)`, and so can be compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Domain {
    /// Units of `10^-scale`.
    Scaled(u8),
    /// The place among all 64-bit floats, with one zero, and with NaN last. Text is first rounded to this many bits.
    Float {
        bits: u8,
    },
    /// Nanoseconds since 1970 in UTC.
    Instant,
    /// Nanoseconds since midnight.
    TimeOfDay,
    /// Nanoseconds. Text that is a bare number counts in this unit.
    Duration(TimeUnit),
    Boolean,
}

impl Domain {
    /// The domain of a type's own values.
    pub fn of(data_type: &DataType) -> Option<Domain> {
        Some(match *data_type {
            DataType::Integer { .. } => Domain::Scaled(0),
            DataType::Decimal { precision: ..=MAX_PRECISION, scale } => Domain::Scaled(scale),
            DataType::Float { bits } => Domain::Float { bits },
            DataType::Date | DataType::Timestamp { .. } => Domain::Instant,
            DataType::Time(_) => Domain::TimeOfDay,
            DataType::Duration(unit) => Domain::Duration(unit),
            DataType::Boolean => Domain::Boolean,
            _ => return None,
        })
    }

    /// Whether every value of the type has an ordinal here.
    pub fn holds(self, data_type: &DataType) -> bool {
        match (self, Domain::of(data_type)) {
            (Domain::Scaled(scale), Some(Domain::Scaled(own))) => {
                own <= scale && data_type.digits().is_some_and(|(whole, _)| whole + scale <= MAX_PRECISION)
            }
            (Domain::Float { bits }, Some(Domain::Float { bits: own })) => own <= bits,
            (Domain::Duration(_), Some(Domain::Duration(_))) => true,
            (_, own) => own == Some(self),
        }
    }

    pub fn counts_nanoseconds(self) -> bool {
        matches!(self, Domain::Instant | Domain::TimeOfDay | Domain::Duration(_))
    }
}
