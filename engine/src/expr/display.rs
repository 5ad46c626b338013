//! The plain text of typed values. Nested values are written as JSON.

use std::fmt::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::NullBuffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::ArrowError;
use tenon_model::{DataType, Domain, MAX_PRECISION, Result, TimeUnit};
use tenon_scalar::{
    Buffer, Value, write_day, write_interval, write_json_string, write_scaled, write_time_of_day, write_timestamp,
};

use super::column::{Quotes, Spans};
use super::ordinals::{native_values, to_ordinals};

/// The text of `rows`. The other rows may be left null.
pub fn to_text(array: &ArrayRef, data_type: &DataType, rows: &[u32]) -> Result<Spans, ArrowError> {
    let printer = Printer { count: array.len(), nulls: array.logical_nulls(), rows };
    let whole = |array: &ArrayRef, data_type| to_text(array, data_type, &Vec::from_iter(0..array.len() as u32));
    let members = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    let fixed = |row: usize| array.as_fixed_size_binary().value(row);
    Ok(match data_type {
        _ if data_type.is_held_as_text() => Spans::of_binary(&array.as_string::<i32>().clone().into()),
        DataType::Integer { signed: true, bits: 32 } => {
            let values = native_values::<i32>(array);
            printer.print(Quotes::Never, |row, out| write_scaled(values[row].into(), 0, out))
        }
        &DataType::INT64 | DataType::Duration(_) => {
            let values = native_values::<i64>(array);
            printer.print(Quotes::Never, |row, out| write_scaled(values[row].into(), 0, out))
        }
        &DataType::Decimal { precision: ..=MAX_PRECISION, scale } => {
            let values = native_values::<i128>(array);
            printer.print(Quotes::Never, |row, out| write_scaled(values[row], scale.into(), out))
        }
        DataType::Date => {
            let values = native_values::<i32>(array);
            printer.print(Quotes::Always, |row, out| match values[row] {
                i32::MAX => out.extend(b"infinity"),
                day if day <= -i32::MAX => out.extend(b"-infinity"),
                day => write_day(day.into(), out),
            })
        }
        &DataType::Timestamp { unit, utc } => {
            let values = native_values::<i64>(array);
            printer.print(Quotes::Always, |row, out| write_timestamp(values[row], unit, utc, out))
        }
        DataType::Time(_) => {
            let values = to_ordinals(array, data_type, Domain::TimeOfDay);
            printer.print(Quotes::Always, |row, out| {
                write_time_of_day(values.value(row) as i64, TimeUnit::Nanosecond, out)
            })
        }
        DataType::Interval => printer.print(Quotes::Always, |row, out| write_interval(fixed(row), out)),
        DataType::Uuid => printer.print(Quotes::Always, |row, out| write_uuid(fixed(row), out)),
        DataType::FixedBinary(_) => printer.print(Quotes::Always, |row, out| write_bytes(fixed(row), out)),
        DataType::Binary => {
            printer.print(Quotes::Always, |row, out| write_bytes(array.as_binary::<i32>().value(row), out))
        }
        DataType::List(element) => {
            let list = array.as_list::<i32>();
            let items = whole(list.values(), element)?;
            printer.print(Quotes::Never, |row, out| {
                write_json_items(b"[]", members(list.offsets(), row), out, |item, out| {
                    items.value(item).write_json(out)
                });
            })
        }
        DataType::Map(entry) => {
            let map = array.as_map();
            let (keys, values) = (whole(map.keys(), &entry[0])?, whole(map.values(), &entry[1])?);
            printer.print(Quotes::Never, |row, out| {
                write_json_items(b"{}", members(map.offsets(), row), out, |entry, out| {
                    write_json_field(keys.value(entry).bytes(), values.value(entry), out);
                });
            })
        }
        DataType::Struct(fields) => {
            let parts =
                array.as_struct().columns().iter().zip(fields).map(|(part, (_, kind))| to_text(part, kind, rows));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            printer.print(Quotes::Never, |row, out| {
                write_json_items(b"{}", 0..fields.len(), out, |field, out| {
                    write_json_field(fields[field].0.as_bytes(), parts[field].value(row), out);
                });
            })
        }
        _ => {
            let formatter = ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?;
            let mut written = Ok(());
            let quotes = if data_type.is_float() { Quotes::UnlessFinite } else { Quotes::Never };
            let text = printer.print(quotes, |row, out| {
                if written.is_ok() {
                    written = formatter.value(row).write(out);
                }
            });
            written.map(|()| text)?
        }
    })
}

struct Printer<'a> {
    count: usize,
    nulls: Option<NullBuffer>,
    rows: &'a [u32],
}

impl Printer<'_> {
    #[inline(always)]
    fn print(&self, quotes: Quotes, mut write: impl FnMut(usize, &mut Buffer)) -> Spans {
        Spans::build(self.count, self.rows.iter().map(|&row| row as usize), quotes, |row, out| {
            let is_valid = self.nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row));
            if is_valid {
                write(row, out);
            }
            is_valid
        })
    }
}

fn write_json_field(name: &[u8], value: Value, out: &mut Buffer) {
    write_json_string(name.into(), out);
    out.push(b':');
    value.write_json(out);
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

/// Older writers store strings as bytes, so bytes that are text stay text. Others, and the backslash, become `\xNN`.
fn write_bytes(bytes: &[u8], out: &mut Buffer) {
    for chunk in bytes.utf8_chunks() {
        out.extend(chunk.valid().replace('\\', "\\x5C").as_bytes());
        chunk.invalid().iter().for_each(|byte| _ = write!(out, "\\x{byte:02X}"));
    }
}

fn write_uuid(bytes: &[u8], out: &mut Buffer) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
}

/// The text of one value, for a message.
pub fn text_of_value(array: &ArrayRef, data_type: &DataType, row: usize) -> Vec<u8> {
    to_text(&array.slice(row, 1), data_type, &[0]).map(|text| text.value(0).bytes().to_vec()).unwrap_or_default()
}
