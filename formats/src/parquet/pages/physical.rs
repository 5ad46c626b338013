//! The kinds of columns whose pages are handled here.

use arrow_schema::DataType;
use parquet::basic::Type;
use parquet::schema::types::ColumnDescriptor;

/// How a column's values are stored and ordered.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Physical {
    Int32,
    Int64,
    Float32,
    Float64,
    /// A big-endian integer of this many bytes.
    Decimal(usize),
    Text,
    Binary,
}

impl Physical {
    /// `None` for a column that is left to the library. `data_type` is what the column is read as.
    pub fn of(column: &ColumnDescriptor, data_type: &DataType) -> Option<Physical> {
        use DataType::{Date32, Decimal128, Duration, Int32, Int64, Time32, Time64, Timestamp};
        Some(match (column.physical_type(), data_type) {
            _ if column.max_rep_level() > 0 || column.max_def_level() > 1 => return None,
            (Type::INT32, Int32 | Date32 | Time32(_) | Decimal128(..)) => Physical::Int32,
            (Type::INT64, Int64 | Timestamp(..) | Time64(_) | Duration(_) | Decimal128(..)) => Physical::Int64,
            (Type::FLOAT, DataType::Float32) => Physical::Float32,
            (Type::DOUBLE, DataType::Float64) => Physical::Float64,
            (Type::FIXED_LEN_BYTE_ARRAY, Decimal128(..)) if (1..=16).contains(&column.type_length()) => {
                Physical::Decimal(column.type_length() as usize)
            }
            (Type::BYTE_ARRAY, DataType::Utf8) => Physical::Text,
            (Type::BYTE_ARRAY, DataType::Binary) => Physical::Binary,
            _ => return None,
        })
    }

    /// The bytes of a value in memory, where every number is little-endian. `None` if values differ in length.
    pub fn width(self) -> Option<usize> {
        match self {
            Physical::Int32 | Physical::Float32 => Some(4),
            Physical::Int64 | Physical::Float64 => Some(8),
            Physical::Decimal(_) => Some(16),
            Physical::Text | Physical::Binary => None,
        }
    }
}

/// Reads a [`Physical::Decimal`].
#[inline(always)]
pub fn read_decimal(bytes: &[u8]) -> i128 {
    let sign = -i128::from(bytes[0] >> 7);
    bytes.iter().fold(sign, |value, &byte| value << 8 | i128::from(byte))
}

/// Each of the strings that `plain` starts with, as the range of its bytes. A string stands behind its length.
#[inline(always)]
pub fn strings(plain: &[u8]) -> impl Iterator<Item = std::ops::Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        let start = end + 4;
        end = start + u32::from_le_bytes(*plain.get(end..)?.first_chunk()?) as usize;
        (end <= plain.len()).then_some(start..end)
    })
}
