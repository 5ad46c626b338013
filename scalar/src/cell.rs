//! A binary cell: a value behind its length, which is one byte, or a marker and four bytes.

use crate::buffer::Buffer;
use crate::padded_slice::Padded;

pub const LONG_MARKER: u8 = 0xFF;

pub const NULL_MARKER: u8 = 0xFE;

/// Appends one field in its stored form.
#[inline(always)]
pub fn write_cell(value: Option<Padded>, out: &mut Buffer) {
    let Some(value) = value else { return out.push(NULL_MARKER) };
    write_length(value.len(), out);
    out.append(value);
}

#[inline(always)]
pub fn write_length(len: usize, out: &mut Buffer) {
    if len < usize::from(NULL_MARKER) {
        return out.push(len as u8);
    }
    out.push(LONG_MARKER);
    out.extend(&(len as u32).to_le_bytes());
}
