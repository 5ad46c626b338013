//! The plain text of typed values: what keys compare as, and what text formats get.

use std::fmt::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_buffer::OffsetBuffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType, TimeUnit};
use tenon_model::{Form, Result};
use tenon_scalar::{Buffer, Value, write_day, write_json_string, write_scaled};

use super::cells::bytes_of;
use super::convert::{relabel, ticks_per_second};
use super::types::{Annotation, ColumnType, Kind};

/// A column as text.
pub struct Plain {
    text: BinaryArray,
    quoted: Quoted,
}

/// Whether JSON needs quotes around a value.
#[derive(Clone, Copy)]
pub enum Quoted {
    Always,
    Never,
    UnlessFinite,
}

impl Plain {
    pub fn of(array: &ArrayRef, column: &ColumnType) -> Result<Plain, ArrowError> {
        match &column.kind {
            Kind::Leaf(leaf) => Plain::of_leaf(array, leaf.annotation()),
            Kind::List(element) => {
                let list = array.as_list::<i32>();
                let items = Plain::of(list.values(), element)?;
                format_rows(array, Quoted::Never, |row, out| {
                    write_json_items(b"[]", members(list.offsets(), row), out, |item, out| items.write_json(item, out));
                })
            }
            Kind::Map(entry) => {
                let map = array.as_map();
                let (keys, values) = (Plain::of(map.keys(), &entry[0])?, Plain::of(map.values(), &entry[1])?);
                format_rows(array, Quoted::Never, |row, out| {
                    write_json_items(b"{}", members(map.offsets(), row), out, |entry, out| {
                        values.write_json_field(keys.get(entry).bytes(), entry, out);
                    });
                })
            }
            Kind::Struct(fields, _) => {
                let parts =
                    array.as_struct().columns().iter().zip(fields).map(|(part, (_, kind))| Plain::of(part, kind));
                let parts = parts.collect::<Result<Vec<_>, _>>()?;
                format_rows(array, Quoted::Never, |row, out| {
                    write_json_items(b"{}", 0..fields.len(), out, |field, out| {
                        parts[field].write_json_field(fields[field].0.as_bytes(), row, out);
                    });
                })
            }
        }
    }

    fn of_leaf(array: &ArrayRef, annotation: Option<Annotation>) -> Result<Plain, ArrowError> {
        let integers =
            || relabel(array, &DataType::Int64).map(|array| array.as_primitive::<Int64Type>().values().clone());
        match array.data_type() {
            DataType::Utf8 => Ok(Plain { text: array.as_string::<i32>().clone().into(), quoted: Quoted::Always }),
            DataType::Int32 => {
                let values = array.as_primitive::<Int32Type>().values();
                format_rows(array, Quoted::Never, |row, out| write_scaled(values[row].into(), 0, out))
            }
            DataType::Int64 | DataType::Duration(_) => {
                let values = integers()?;
                format_rows(array, Quoted::Never, |row, out| write_scaled(values[row].into(), 0, out))
            }
            &DataType::Decimal128(_, decimals @ 0..) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                format_rows(array, Quoted::Never, |row, out| write_scaled(values[row], decimals as usize, out))
            }
            DataType::Date32 => {
                let values = array.as_primitive::<Date32Type>().values();
                format_rows(array, Quoted::Always, |row, out| match values[row] {
                    i32::MAX => out.extend(b"infinity"),
                    day if day <= -i32::MAX => out.extend(b"-infinity"),
                    day => write_day(day.into(), out),
                })
            }
            DataType::Timestamp(unit, zone) => {
                let values = integers()?;
                format_rows(array, Quoted::Always, |row, out| write_timestamp(values[row], *unit, zone.is_some(), out))
            }
            DataType::Time64(unit) => {
                let values = integers()?;
                format_rows(array, Quoted::Always, |row, out| write_time_of_day(values[row], *unit, out))
            }
            DataType::FixedSizeBinary(12) if annotation == Some(Annotation::Interval) => {
                format_rows(array, Quoted::Always, |row, out| {
                    write_interval(array.as_fixed_size_binary().value(row), out)
                })
            }
            DataType::FixedSizeBinary(16) if annotation == Some(Annotation::Uuid) => {
                format_rows(array, Quoted::Always, |row, out| write_uuid(array.as_fixed_size_binary().value(row), out))
            }
            DataType::FixedSizeBinary(_) => {
                format_rows(array, Quoted::Always, |row, out| write_bytes(array.as_fixed_size_binary().value(row), out))
            }
            DataType::Binary => {
                format_rows(array, Quoted::Always, |row, out| write_bytes(array.as_binary::<i32>().value(row), out))
            }
            kind => {
                let quoted = match kind {
                    _ if kind.is_floating() => Quoted::UnlessFinite,
                    _ if kind.is_numeric() || *kind == DataType::Boolean => Quoted::Never,
                    _ => Quoted::Always,
                };
                let (formatter, mut written) =
                    (ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?, Ok(()));
                let plain = format_rows(array, quoted, |row, out| {
                    if written.is_ok() {
                        written = formatter.value(row).write(out);
                    }
                });
                written.and(plain)
            }
        }
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Value<'_> {
        let Some(text) = bytes_of(&self.text, row) else { return Value::Null };
        match self.quoted {
            Quoted::Never => Value::Bare(text),
            Quoted::UnlessFinite if text.last().is_some_and(u8::is_ascii_digit) => Value::Bare(text),
            _ => Value::Text(text),
        }
    }

    fn write_json(&self, row: usize, out: &mut Buffer) {
        self.get(row).write(&Form::Json, out);
    }

    fn write_json_field(&self, name: &[u8], row: usize, out: &mut Buffer) {
        write_json_string(name.into(), out);
        out.push(b':');
        self.write_json(row, out);
    }
}

fn members(offsets: &[i32], row: usize) -> Range<usize> {
    offsets[row] as usize..offsets[row + 1] as usize
}

fn write_json_items(brackets: &[u8; 2], items: Range<usize>, out: &mut Buffer, write: impl Fn(usize, &mut Buffer)) {
    out.push(brackets[0]);
    for item in items.clone() {
        if item > items.start {
            out.push(b',');
        }
        write(item, out);
    }
    out.push(brackets[1]);
}

#[inline(always)]
fn format_rows(
    array: &ArrayRef,
    quoted: Quoted,
    mut write: impl FnMut(usize, &mut Buffer),
) -> Result<Plain, ArrowError> {
    let (mut text, mut ends, nulls) = (Buffer::default(), Vec::with_capacity(array.len() + 1), array.logical_nulls());
    text.append_room(10 * array.len());
    text.clear();
    ends.push(0);
    for row in 0..array.len() {
        if nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)) {
            write(row, &mut text);
        }
        ends.push(text.len() as i32);
    }
    i32::try_from(text.len()).map_err(|_| ArrowError::OffsetOverflowError(text.len()))?;
    Ok(Plain { text: BinaryArray::try_new(OffsetBuffer::new(ends.into()), text.into_vec().into(), nulls)?, quoted })
}

/// Older writers store strings as bytes, so bytes that are text stay text. Others, and the backslash, become `\xNN`.
fn write_bytes(bytes: &[u8], out: &mut Buffer) {
    for chunk in bytes.utf8_chunks() {
        out.extend(chunk.valid().replace('\\', "\\x5C").as_bytes());
        chunk.invalid().iter().for_each(|byte| _ = write!(out, "\\x{byte:02X}"));
    }
}

/// ISO 8601 for any year. DuckDB and PostgreSQL store `infinity` as the largest number.
fn write_timestamp(ticks: i64, unit: TimeUnit, is_utc: bool, out: &mut Buffer) {
    if ticks == i64::MAX || ticks <= -i64::MAX {
        return out.extend(if ticks > 0 { b"infinity" } else { b"-infinity" });
    }
    let ticks_per_day = 86_400 * ticks_per_second(unit);
    write_day(ticks.div_euclid(ticks_per_day), out);
    out.push(b'T');
    write_time_of_day(ticks.rem_euclid(ticks_per_day), unit, out);
    out.extend(if is_utc { b"Z" } else { b"" });
}

/// With as many of 0, 3, 6 and 9 decimals as it needs. The end of a day is `24:00:00`.
fn write_time_of_day(ticks: i64, unit: TimeUnit, out: &mut Buffer) {
    let (seconds, fraction) = (ticks.div_euclid(ticks_per_second(unit)), ticks.rem_euclid(ticks_per_second(unit)));
    let _ = write!(
        out,
        "{:02}:{:02}:{:02}",
        seconds.div_euclid(3600),
        seconds.rem_euclid(3600) / 60,
        seconds.rem_euclid(60)
    );
    let _ = match fraction * (1_000_000_000 / ticks_per_second(unit)) {
        0 => Ok(()),
        nanoseconds if nanoseconds % 1_000_000 == 0 => write!(out, ".{:03}", nanoseconds / 1_000_000),
        nanoseconds if nanoseconds % 1000 == 0 => write!(out, ".{:06}", nanoseconds / 1000),
        nanoseconds => write!(out, ".{nanoseconds:09}"),
    };
}

/// Months, days and milliseconds as an ISO 8601 duration: `P14M3DT0.500S`.
fn write_interval(bytes: &[u8], out: &mut Buffer) {
    let [months, days, milliseconds] = [0, 1, 2].map(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
    let _ = write!(out, "P{months}M{days}DT{}.{:03}S", milliseconds / 1000, milliseconds % 1000);
}

fn write_uuid(bytes: &[u8], out: &mut Buffer) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
}
