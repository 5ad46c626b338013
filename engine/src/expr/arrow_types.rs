//! Between Tenon's types and Arrow's.

use std::sync::Arc;

use arrow_schema::{DataType as Arrow, Field as ArrowField, TimeUnit as ArrowUnit};
use tenon_model::{DataType, MAX_PRECISION, TimeUnit};

const UNITS: [(TimeUnit, ArrowUnit); 4] = [
    (TimeUnit::Second, ArrowUnit::Second),
    (TimeUnit::Millisecond, ArrowUnit::Millisecond),
    (TimeUnit::Microsecond, ArrowUnit::Microsecond),
    (TimeUnit::Nanosecond, ArrowUnit::Nanosecond),
];

/// The type of the arrays that hold such values.
pub fn arrow_type(data_type: &DataType) -> Arrow {
    let unit = |unit: &TimeUnit| UNITS[*unit as usize].1;
    let field = |name: &str, part: &DataType| ArrowField::new(name, arrow_type(part), true);
    match data_type {
        DataType::Text | DataType::Number | DataType::DateTime | DataType::String => Arrow::Utf8,
        DataType::Null => Arrow::Null,
        DataType::Boolean => Arrow::Boolean,
        DataType::Integer { signed: true, bits } => {
            [Arrow::Int8, Arrow::Int16, Arrow::Int32, Arrow::Int64][bits.ilog2() as usize - 3].clone()
        }
        DataType::Integer { bits, .. } => {
            [Arrow::UInt8, Arrow::UInt16, Arrow::UInt32, Arrow::UInt64][bits.ilog2() as usize - 3].clone()
        }
        DataType::Float { bits } => [Arrow::Float16, Arrow::Float32, Arrow::Float64][bits.ilog2() as usize - 4].clone(),
        DataType::Decimal { precision: precision @ ..=MAX_PRECISION, scale } => {
            Arrow::Decimal128(*precision, *scale as i8)
        }
        DataType::Decimal { precision, scale } => Arrow::Decimal256(*precision, *scale as i8),
        DataType::Date => Arrow::Date32,
        DataType::Timestamp { unit: own, utc } => Arrow::Timestamp(unit(own), utc.then(|| "UTC".into())),
        DataType::Time(own @ (TimeUnit::Second | TimeUnit::Millisecond)) => Arrow::Time32(unit(own)),
        DataType::Time(own) => Arrow::Time64(unit(own)),
        DataType::Duration(own) => Arrow::Duration(unit(own)),
        DataType::Binary => Arrow::Binary,
        DataType::FixedBinary(bytes) => Arrow::FixedSizeBinary(*bytes),
        DataType::Uuid => Arrow::FixedSizeBinary(16),
        DataType::Interval => Arrow::FixedSizeBinary(12),
        DataType::List(element) => Arrow::List(Arc::new(field("element", element))),
        DataType::Struct(fields) => Arrow::Struct(fields.iter().map(|(name, part)| field(name, part)).collect()),
        DataType::Map(entry) => {
            let fields = vec![field("key", &entry[0]).with_nullable(false), field("value", &entry[1])];
            Arrow::Map(Arc::new(ArrowField::new_struct("key_value", fields, false)), false)
        }
    }
}

/// The type of an array that is not nested. A reader must give no other kind of array than these.
pub fn type_of_leaf(arrow: &Arrow) -> Option<DataType> {
    let bits = || arrow.primitive_width().map(|bytes| 8 * bytes as u8);
    Some(match arrow {
        Arrow::Null => DataType::Null,
        Arrow::Boolean => DataType::Boolean,
        Arrow::Utf8 => DataType::String,
        Arrow::Binary => DataType::Binary,
        Arrow::FixedSizeBinary(bytes) => DataType::FixedBinary(*bytes),
        _ if arrow.is_integer() => DataType::Integer { signed: arrow.is_signed_integer(), bits: bits()? },
        _ if arrow.is_floating() => DataType::Float { bits: bits()? },
        Arrow::Decimal128(precision, scale) => {
            DataType::Decimal { precision: *precision, scale: (*scale).try_into().ok()? }
        }
        // The precision is what tells the width of the array.
        Arrow::Decimal256(precision, scale) => {
            DataType::Decimal { precision: (*precision).max(MAX_PRECISION + 1), scale: (*scale).try_into().ok()? }
        }
        Arrow::Date32 => DataType::Date,
        Arrow::Date64 => DataType::Timestamp { unit: TimeUnit::Millisecond, utc: false },
        Arrow::Timestamp(unit, zone) => DataType::Timestamp { unit: time_unit(*unit), utc: zone.is_some() },
        Arrow::Time32(unit) | Arrow::Time64(unit) => DataType::Time(time_unit(*unit)),
        Arrow::Duration(unit) => DataType::Duration(time_unit(*unit)),
        _ => return None,
    })
}

pub fn time_unit(unit: ArrowUnit) -> TimeUnit {
    UNITS[unit as usize].0
}
