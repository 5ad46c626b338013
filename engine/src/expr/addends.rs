//! A column of exact numbers that were read from text or computed. Each has its own number of decimals, which no Arrow type allows,
//! so the column is a struct of their units and their decimals.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, UInt8Type};
use arrow_array::{Array, ArrayRef, Decimal128Array, Float64Array, Int64Array, StructArray, UInt8Array};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use tenon_model::{DataType, Domain, ExactFunction};
use tenon_scalar::{Addend, MAX_DECIMALS, write_scaled};

use super::arrow_types::arrow_type;
use super::column::{Column, Quotes, Spans};
use super::ordinals::to_ordinals;

/// In place of the decimals.
const NULL: u8 = u8::MAX;

pub struct AddendsBuilder {
    units: Vec<i128>,
    decimals: Vec<u8>,
}

impl AddendsBuilder {
    pub fn filled(addend: Option<Addend>, count: usize) -> Self {
        let Addend { units, decimals } = addend.unwrap_or(Addend { units: 0, decimals: NULL });
        AddendsBuilder { units: vec![units; count], decimals: vec![decimals; count] }
    }

    #[inline(always)]
    pub fn set(&mut self, row: usize, addend: Addend) {
        (self.units[row], self.decimals[row]) = (addend.units, addend.decimals);
    }

    pub fn finish(self) -> ArrayRef {
        of_parts(self.units.into(), self.decimals)
    }
}

fn of_parts(units: Decimal128Array, decimals: Vec<u8>) -> ArrayRef {
    let parts: Vec<(_, ArrayRef)> =
        vec![("units", Arc::new(units)), ("decimals", Arc::new(UInt8Array::from(decimals)))];
    Arc::new(StructArray::try_from(parts).expect("the parts have one length"))
}

pub fn typed_to_addends(array: &ArrayRef, data_type: &DataType) -> ArrayRef {
    let (_, scale) = data_type.digits().expect("it is an integer or a decimal");
    let mut decimals = vec![scale; array.len()];
    array.nulls().inspect(|nulls| (!nulls.inner()).set_indices().for_each(|row| decimals[row] = NULL));
    let (_, units, _) = to_ordinals(array, data_type, Domain::Scaled(scale)).into_parts();
    of_parts(Decimal128Array::new(units, None), decimals)
}

/// The selected addends as text, as floats, as 64-bit integers or as decimals. `overflow` is told of each row whose
/// value the type cannot hold.
pub fn from_addends(
    column: &ArrayRef,
    data_type: &DataType,
    selected: &[u32],
    mut overflow: impl FnMut(usize),
) -> Column {
    let (addend, count) = (addends(column), column.len());
    let selected = selected.iter().map(|&row| row as usize);
    if data_type.is_held_as_text() {
        return Column::Spans(Spans::build(count, selected, Quotes::Never, |row, out| {
            addend(row).map(|number| write_scaled(number.units, number.decimals.into(), out)).is_some()
        }));
    }
    let has_nulls = selected.clone().any(|row| addend(row).is_none());
    let nulls = has_nulls.then(|| NullBuffer::new(BooleanBuffer::collect_bool(count, |row| addend(row).is_some())));
    fn convert<T: Default + Clone>(
        count: usize,
        addends: impl Iterator<Item = (usize, Addend)>,
        mut value: impl FnMut(Addend) -> Option<T>,
        mut overflow: impl FnMut(usize),
    ) -> Vec<T> {
        let mut values = vec![T::default(); count];
        addends.for_each(|(row, addend)| value(addend).map_or_else(|| overflow(row), |value| values[row] = value));
        values
    }
    let present = selected.filter_map(|row| Some((row, addend(row)?)));
    Column::Arrow(match *data_type {
        DataType::Decimal { precision, scale } => {
            let end = 10u128.pow(precision.into());
            let units = |addend: Addend| addend.units_with(scale).filter(|units| units.unsigned_abs() < end);
            let units = convert(count, present, units, &mut overflow);
            Arc::new(Decimal128Array::new(units.into(), nulls).with_data_type(arrow_type(data_type)))
        }
        DataType::FLOAT64 => Arc::new(Float64Array::new(
            convert(count, present, |addend| Some(addend.to_float()), overflow).into(),
            nulls,
        )),
        _ => Arc::new(Int64Array::new(
            convert(count, present, |addend| addend.units.try_into().ok(), overflow).into(),
            nulls,
        )),
    })
}

/// Adds, subtracts or multiplies all rows in one plain loop, if each operand has no null, the same few decimals in every row, and
/// units of at most 64 bits. No result can then overflow.
pub fn apply_to_uniform(function: ExactFunction, operands: [&ArrayRef; 2]) -> Option<ArrayRef> {
    let uniform = |column| {
        let (units, decimals) = parts(column);
        let first = *decimals.first().filter(|&&first| first <= MAX_DECIMALS / 2)?;
        (decimals.iter().fold(0, |differences, own| differences | own ^ first) == 0).then_some((units, first))
    };
    let ((ours, our_decimals), (theirs, their_decimals)) = (uniform(operands[0])?, uniform(operands[1])?);

    #[inline(always)]
    fn combine(ours: &[i128], theirs: &[i128], apply: impl Fn(i128, i128) -> i128) -> Option<Vec<i128>> {
        let (mut results, mut excess) = (Vec::with_capacity(ours.len()), 0);
        results.extend(ours.iter().zip(theirs).map(|(&one, &other)| {
            let [narrow_one, narrow_other] = [one, other].map(|units| i128::from(units as i64));
            excess |= ((one ^ narrow_one | other ^ narrow_other) >> 64) as u64;
            apply(narrow_one, narrow_other)
        }));
        (excess == 0).then_some(results)
    }
    let decimals = our_decimals.max(their_decimals);
    let [our_step, their_step] = [our_decimals, their_decimals].map(|own| 10i64.pow((decimals - own).into()));
    let add = |step: i64| combine(ours, theirs, |one, other| one * i128::from(our_step) + other * i128::from(step));
    let (units, decimals) = match function {
        ExactFunction::Add => (add(their_step)?, decimals),
        ExactFunction::Subtract => (add(-their_step)?, decimals),
        ExactFunction::Multiply => (combine(ours, theirs, |one, other| one * other)?, our_decimals + their_decimals),
        _ => return None,
    };
    Some(of_parts(units.into(), vec![decimals; ours.len()]))
}

#[inline(always)]
fn parts(column: &ArrayRef) -> (&[i128], &[u8]) {
    let [units, decimals] = column.as_struct().columns() else { unreachable!("a column of addends has two parts") };
    (units.as_primitive::<Decimal128Type>().values(), decimals.as_primitive::<UInt8Type>().values())
}

/// Gives the addend of each row.
#[inline(always)]
pub fn addends(column: &ArrayRef) -> impl Fn(usize) -> Option<Addend> {
    let (units, decimals) = parts(column);
    move |row| (decimals[row] != NULL).then(|| Addend { units: units[row], decimals: decimals[row] })
}
