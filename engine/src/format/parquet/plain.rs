//! The plain text of typed values: what keys compare as, and what text formats get.

use std::fmt::Write;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int32Type, Int64Type};
use arrow_array::{Array, ArrayRef, BinaryArray};
use arrow_buffer::OffsetBuffer;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{ArrowError, DataType};
use tenon_model::Form;

use super::cells::bytes_of;
use crate::buffer::Buffer;
use crate::format::{Value, write_json_string};
use crate::key::{write_day, write_scaled};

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
    pub fn of(array: &ArrayRef, is_uuid: bool) -> Result<Plain, ArrowError> {
        match array.data_type() {
            DataType::Utf8 => Ok(Plain { text: array.as_string::<i32>().clone().into(), quoted: Quoted::Always }),
            DataType::Int32 => {
                let values = array.as_primitive::<Int32Type>().values();
                spell(array, Quoted::Never, |row, out| write_scaled(values[row].into(), 0, out))
            }
            DataType::Int64 => {
                let values = array.as_primitive::<Int64Type>().values();
                spell(array, Quoted::Never, |row, out| write_scaled(values[row].into(), 0, out))
            }
            &DataType::Decimal128(_, decimals @ 0..) => {
                let values = array.as_primitive::<Decimal128Type>().values();
                spell(array, Quoted::Never, |row, out| write_scaled(values[row], decimals as usize, out))
            }
            DataType::Date32 => {
                let values = array.as_primitive::<Date32Type>().values();
                spell(array, Quoted::Always, |row, out| write_day(values[row], out))
            }
            DataType::FixedSizeBinary(16) if is_uuid => {
                spell(array, Quoted::Always, |row, out| write_uuid(array.as_fixed_size_binary().value(row), out))
            }
            DataType::FixedSizeBinary(_) => {
                spell(array, Quoted::Always, |row, out| write_bytes(array.as_fixed_size_binary().value(row), out))
            }
            DataType::Binary => {
                spell(array, Quoted::Always, |row, out| write_bytes(array.as_binary::<i32>().value(row), out))
            }
            DataType::List(_) => {
                let list = array.as_list::<i32>();
                let items = Plain::of(list.values(), false)?;
                spell(array, Quoted::Never, |row, out| {
                    write_json_items(b"[]", members(list.offsets(), row), out, |item, out| items.write_json(item, out));
                })
            }
            DataType::Map(..) => {
                let map = array.as_map();
                let (keys, values) = (Plain::of(map.keys(), false)?, Plain::of(map.values(), false)?);
                spell(array, Quoted::Never, |row, out| {
                    write_json_items(b"{}", members(map.offsets(), row), out, |entry, out| {
                        values.write_json_field(keys.get(entry).bytes(), entry, out);
                    });
                })
            }
            DataType::Struct(fields) => {
                let columns = array.as_struct().columns().iter().map(|column| Plain::of(column, false));
                let columns = columns.collect::<Result<Vec<_>, _>>()?;
                spell(array, Quoted::Never, |row, out| {
                    write_json_items(b"{}", 0..fields.len(), out, |field, out| {
                        columns[field].write_json_field(fields[field].name().as_bytes(), row, out);
                    });
                })
            }
            kind => {
                let quoted = match kind {
                    _ if kind.is_floating() => Quoted::UnlessFinite,
                    _ if kind.is_numeric() || *kind == DataType::Boolean => Quoted::Never,
                    _ => Quoted::Always,
                };
                let (formatter, mut written) =
                    (ArrayFormatter::try_new(array, &FormatOptions::new().with_display_error(false))?, Ok(()));
                let plain = spell(array, quoted, |row, out| {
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
fn spell(array: &ArrayRef, quoted: Quoted, mut write: impl FnMut(usize, &mut Buffer)) -> Result<Plain, ArrowError> {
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

fn write_uuid(bytes: &[u8], out: &mut Buffer) {
    for (index, byte) in bytes.iter().enumerate() {
        let _ = write!(out, "{}{byte:02x}", if matches!(index, 4 | 6 | 8 | 10) { "-" } else { "" });
    }
}
