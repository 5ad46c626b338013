//! Between typed arrays and their ordinals, which are held in arrays of 128-bit decimals.

use std::convert::identity;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, BooleanArray, Decimal128Array, Float64Array, make_array};
use arrow_buffer::{ArrowNativeType, MutableBuffer, ScalarBuffer};
use arrow_data::ArrayData;
use tenon_model::{DataType, Domain};
use tenon_scalar::{INFINITE_INSTANT, NANOSECONDS_PER_DAY, float_of_ordinal, float_ordinal};

use super::arrow_types::arrow_type;

/// The values of an array whose elements have the width of `T`, whatever they mean.
pub fn native_values<T: ArrowNativeType>(array: &dyn Array) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

pub fn as_float64(array: &ArrayRef) -> Float64Array {
    arrow_cast::cast(array, &arrow_type(&DataType::FLOAT64)).expect("every float can be widened").as_primitive().clone()
}

/// The domain must hold the array's type.
pub fn to_ordinals(array: &ArrayRef, data_type: &DataType, domain: Domain) -> Decimal128Array {
    fn map<T: ArrowNativeType + Into<i128>>(array: &dyn Array, convert: impl Fn(i128) -> i128) -> Vec<i128> {
        native_values::<T>(array).iter().map(|&value| convert(value.into())).collect()
    }
    let step = match (domain, Domain::of(data_type)) {
        (Domain::Scaled(scale), Some(Domain::Scaled(own))) => 10i128.pow((scale - own).into()),
        _ => ordinals_per_unit(data_type),
    };
    if step == 1 && matches!(data_type, DataType::Decimal { .. }) {
        return Decimal128Array::new(native_values(array), array.nulls().cloned());
    }
    // The bytes of a null are arbitrary, and may overflow.
    let scale = |value: i128| value.wrapping_mul(step);
    let or_infinite = |max: i128| {
        move |value: i128| if value.abs() >= max { value.signum() * INFINITE_INSTANT } else { scale(value) }
    };
    let values = match (data_type, array.data_type().primitive_width()) {
        (DataType::Boolean, _) => array.as_boolean().values().iter().map(i128::from).collect(),
        (DataType::Float { .. }, _) => as_float64(array).values().iter().copied().map(float_ordinal).collect(),
        (DataType::Date, _) => map::<i32>(array, or_infinite(i32::MAX.into())),
        (DataType::Timestamp { .. }, _) => map::<i64>(array, or_infinite(i64::MAX.into())),
        (DataType::Integer { signed: false, .. }, Some(1)) => map::<u8>(array, scale),
        (DataType::Integer { signed: false, .. }, Some(2)) => map::<u16>(array, scale),
        (DataType::Integer { signed: false, .. }, Some(4)) => map::<u32>(array, scale),
        (DataType::Integer { signed: false, .. }, _) => map::<u64>(array, scale),
        (_, Some(4)) if step == 1 => map::<i32>(array, identity),
        (_, Some(8)) if step == 1 => map::<i64>(array, identity),
        (_, Some(1)) => map::<i8>(array, scale),
        (_, Some(2)) => map::<i16>(array, scale),
        (_, Some(4)) => map::<i32>(array, scale),
        (_, Some(8)) => map::<i64>(array, scale),
        _ => map::<i128>(array, scale),
    };
    Decimal128Array::new(values.into(), array.nulls().cloned())
}

/// An array of the type in whose own domain the ordinals are. `misfit` is told of each row that it cannot hold exactly.
pub fn from_ordinals(ordinals: &Decimal128Array, data_type: &DataType, mut misfit: impl FnMut(usize)) -> ArrayRef {
    let target = arrow_type(data_type);
    let range = match *data_type {
        DataType::Boolean => return Arc::new(BooleanArray::from_unary(ordinals, |ordinal| ordinal != 0)),
        DataType::Float { .. } => {
            let floats: Float64Array = ordinals.unary(float_of_ordinal);
            return arrow_cast::cast(&floats, &target).expect("every float can be narrowed");
        }
        DataType::Integer { signed: false, bits } => 0..1 << bits,
        DataType::Decimal { precision, .. } => 1 - 10i128.pow(precision.into())..10i128.pow(precision.into()),
        _ => {
            let end = 1 << (8 * target.primitive_width().unwrap_or(1) - 1);
            -end..end
        }
    };
    let (width, step) = (target.primitive_width().unwrap_or(1), ordinals_per_unit(data_type));
    let mut bytes = MutableBuffer::from_len_zeroed(ordinals.len() * width);
    for (row, (target, ordinal)) in bytes.chunks_exact_mut(width).zip(ordinals).enumerate() {
        let value = match ordinal {
            None => continue,
            Some(ordinal) if data_type.is_instant() && ordinal.abs() == INFINITE_INSTANT => {
                Some(ordinal.signum() * (range.end - 1))
            }
            Some(ordinal) if step == 1 => Some(ordinal),
            Some(ordinal) => (ordinal % step == 0).then(|| ordinal / step),
        };
        match value.filter(|value| range.contains(value)) {
            // A copy of a fixed length needs no call.
            Some(value) if width == 4 => target.copy_from_slice(&(value as i32).to_le_bytes()),
            Some(value) if width == 8 => target.copy_from_slice(&(value as i64).to_le_bytes()),
            Some(value) => target.copy_from_slice(&value.to_le_bytes()[..width]),
            None => misfit(row),
        }
    }
    let data = ArrayData::builder(target).len(ordinals.len()).add_buffer(bytes.into()).nulls(ordinals.nulls().cloned());
    make_array(data.build().expect("the buffer has the type's width"))
}

/// What an array of the type would store for an ordinal, if its values are signed integers of at least 32 bits that are
/// ordered as their ordinals, and one of them has this ordinal.
pub fn native_literal(ordinal: i128, data_type: &DataType, domain: Domain) -> Option<i128> {
    let is_signed = !matches!(data_type, DataType::Integer { signed: false, .. } | DataType::Float { .. });
    let width = arrow_type(data_type).primitive_width().filter(|&width| is_signed && width >= 4)?;
    let step = ordinals_per_unit(data_type);
    // The ends of a date's range stand for the infinities.
    let fits = ordinal % step == 0 && (ordinal / step).unsigned_abs() < (1 << (8 * width.min(16) - 1)) - 1;
    (fits && Domain::of(data_type) == Some(domain)).then_some(ordinal / step)
}

/// How far apart the ordinals of a type's neighbouring values are, in its own domain.
fn ordinals_per_unit(data_type: &DataType) -> i128 {
    match data_type {
        DataType::Date => NANOSECONDS_PER_DAY,
        DataType::Timestamp { unit, .. } | DataType::Time(unit) | DataType::Duration(unit) => unit.nanoseconds().into(),
        _ => 1,
    }
}
