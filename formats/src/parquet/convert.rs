//! Converts what the library has decoded from one file to the type that its table has. No value changes its meaning.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Int64Type};
use arrow_array::{Array, ArrayRef, Int64Array, ListArray, MapArray, StructArray, make_array, new_null_array};
use arrow_cast::{CastOptions, cast_with_options};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use tenon_engine::time_unit;
use tenon_model::{Failure, FailureKind, Result};

use super::calendar::Calendar;
use super::merge::match_fields;
use super::types::{ColumnType, Kind, Leaf};

const JULIAN_DAY_OF_1970: i64 = 2_440_588;
/// 1582-10-15, the first day of the Gregorian calendar, and 1900-01-01, as days since 1970.
const FIRST_GREGORIAN_DAY: i64 = -141_427;
const FIRST_DAY_OF_1900: i64 = -25_567;

/// `array` is a column of the type `from`, which `to` has been merged from.
pub fn convert(array: &ArrayRef, from: &ColumnType, to: &ColumnType) -> Result<ArrayRef, ArrowError> {
    let nulls = || array.nulls().cloned();
    Ok(match (&from.kind, &to.kind, &to.data_type()) {
        (_, _, target) if array.logical_null_count() == array.len() => new_null_array(target, array.len()),
        (Kind::Leaf(from), Kind::Leaf(_), target) => convert_leaf(array, from, target)?,
        (Kind::List(from), Kind::List(to), DataType::List(element)) => {
            let list = array.as_list::<i32>();
            Arc::new(ListArray::try_new(
                element.clone(),
                list.offsets().clone(),
                convert(list.values(), from, to)?,
                nulls(),
            )?)
        }
        (Kind::Map(from), Kind::Map(to), DataType::Map(entry, _))
            if let DataType::Struct(fields) = entry.data_type() =>
        {
            let map = array.as_map();
            let parts = vec![convert(map.keys(), &from[0], &to[0])?, convert(map.values(), &from[1], &to[1])?];
            let entries = StructArray::try_new(fields.clone(), parts, None)?;
            Arc::new(MapArray::try_new(entry.clone(), map.offsets().clone(), entries, nulls(), false)?)
        }
        (Kind::Struct(from, _), Kind::Struct(to, _), DataType::Struct(fields)) => {
            let parts = to.iter().zip(match_fields(from, to)).map(|((_, to), source)| match source {
                Some(source) => convert(array.as_struct().column(source), &from[source].1, to),
                None => Ok(new_null_array(&to.data_type(), array.len())),
            });
            Arc::new(StructArray::try_new_with_length(
                fields.clone(),
                parts.collect::<Result<_, _>>()?,
                nulls(),
                array.len(),
            )?)
        }
        _ => return Err(ArrowError::SchemaError(format!("{from} cannot become {to}"))),
    })
}

fn convert_leaf(array: &ArrayRef, from: &Leaf, target: &DataType) -> Result<ArrayRef, ArrowError> {
    let own = match target {
        DataType::Timestamp(unit, _) if from.is_int96 => relabel(&read_int96(array, *unit)?, target)?,
        _ if *array.data_type() == from.data_type => array.clone(),
        _ => relabel(array, &from.data_type)?,
    };
    let own = match (from.calendar, own.data_type()) {
        (Calendar::Hybrid { .. }, DataType::Date32) => Arc::new(
            own.as_primitive::<Date32Type>().unary::<_, Date32Type>(|day| day + days_to_gregorian(day.into()) as i32),
        ),
        (Calendar::Hybrid { is_utc }, DataType::Timestamp(unit, _)) => {
            relabel(&rebase_times(&own, *unit, is_utc)?, own.data_type())?
        }
        _ => own,
    };
    if own.data_type() == target {
        return Ok(own);
    }
    cast_with_options(&own, target, &CastOptions { safe: false, ..CastOptions::default() }).map_err(|error| {
        refuse(format!(
            "a value does not fit {target}, which the table's other files need ({error}); write all files with one type"
        ))
    })
}

/// The same numbers as another type of their width.
pub fn relabel(array: &dyn Array, data_type: &DataType) -> Result<ArrayRef, ArrowError> {
    array.to_data().into_builder().data_type(data_type.clone()).build().map(make_array)
}

/// Each value is the nanoseconds of its day, then its Julian day number. `unit` is microseconds or nanoseconds.
fn read_int96(array: &ArrayRef, unit: TimeUnit) -> Result<Int64Array, ArrowError> {
    let read = |bytes: &[u8; 12]| {
        let [nanoseconds @ .., a, b, c, d] = *bytes;
        let (nanoseconds, day) =
            (i64::from_le_bytes(nanoseconds), i64::from(i32::from_le_bytes([a, b, c, d])) - JULIAN_DAY_OF_1970);
        if unit == TimeUnit::Nanosecond {
            let time = i128::from(day) * 86_400_000_000_000 + i128::from(nanoseconds);
            i64::try_from(time).map_err(|_| {
                refuse("an INT96 time is outside the years 1677 to 2262, and other times of its column need nanoseconds; no 64-bit type holds both, so write the table with microseconds".to_owned())
            })
        } else if nanoseconds % 1000 == 0 {
            // Spark lets its latest times wrap around when it writes them, and this undoes it.
            Ok(day.wrapping_mul(86_400_000_000).wrapping_add(nanoseconds / 1000))
        } else {
            Err(ArrowError::ExternalError(Box::new(Failure::new(
                FailureKind::NeedsFullInspection,
                "an INT96 time has nanoseconds",
            ))))
        }
    };
    let values = array.as_fixed_size_binary().value_data().as_chunks().0.iter().take(array.len()).enumerate();
    let times = values.map(|(row, bytes)| if array.is_valid(row) { read(bytes) } else { Ok(0) });
    Ok(Int64Array::new(times.collect::<Result<Vec<_>, _>>()?.into(), array.nulls().cloned()))
}

/// What to add to a day of the hybrid calendar to get the Gregorian day with the same year, month and day.
fn days_to_gregorian(day: i64) -> i64 {
    if day >= FIRST_GREGORIAN_DAY {
        return 0;
    }
    // The calendars drift apart at the end of February, so this year starts in March.
    let year = (4 * (day + JULIAN_DAY_OF_1970 + 32_082) + 3).div_euclid(1461) - 4800;
    2 + year.div_euclid(400) - year.div_euclid(100)
}

fn rebase_times(times: &ArrayRef, unit: TimeUnit, is_utc: bool) -> Result<Int64Array, ArrowError> {
    let ticks_per_day = 86_400 * time_unit(unit).per_second();
    relabel(times, &DataType::Int64)?.as_primitive::<Int64Type>().try_unary(|time| match time.div_euclid(ticks_per_day) {
        FIRST_DAY_OF_1900.. => Ok(time),
        day if is_utc => Ok(time.saturating_add(days_to_gregorian(day) * ticks_per_day)),
        _ => Err(refuse(
            "a time before 1900 is in Spark's legacy calendar, in which it depends on the writer's time zone; write the \
             table again with Spark's rebase modes set to CORRECTED".to_owned(),
        )),
    })
}

fn refuse(cause: String) -> ArrowError {
    ArrowError::ExternalError(Box::new(Failure::data(cause)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn julian_days_keep_their_year_month_and_day() {
        let gregorian = |day: i64| jiff::civil::date(1970, 1, 1) + jiff::Span::new().days(day + days_to_gregorian(day));
        for (day, spelled) in [
            (-719_164, "0001-01-01"),
            (-354_222, "1000-02-28"),
            (-354_220, "1000-03-01"),
            (-141_428, "1582-10-04"),
            (-141_427, "1582-10-15"),
        ] {
            assert_eq!(gregorian(day).to_string(), spelled);
        }
    }
}
