//! A value between the format that it was read from and the one that it will be written in.

use tenon_model::CellFormat;

use crate::buffer::Buffer;
use crate::cell::write_cell;
use crate::delimited::write_value;
use crate::padded_slice::Padded;

#[derive(Clone, Copy)]
pub enum Value<'a> {
    Null,
    Text(Padded<'a>),
    /// A number, a boolean or something nested, spelled as JSON spells it.
    Bare(Padded<'a>),
}

/// Stands before a stored value that is bare. UTF-8 never holds this byte.
pub const BARE_MARK: u8 = 0xFD;

impl<'a> Value<'a> {
    /// Reads text that was stored with its mark.
    pub fn from_marked(stored: &'a [u8]) -> Self {
        stored.strip_prefix(&[BARE_MARK]).map_or(Value::Text(stored.into()), |bare| Value::Bare(bare.into()))
    }

    #[inline(always)]
    pub fn text(self) -> Option<Padded<'a>> {
        match self {
            Value::Null => None,
            Value::Text(text) | Value::Bare(text) => Some(text),
        }
    }

    /// Its text, or nothing for null.
    pub fn bytes(self) -> &'a [u8] {
        self.text().map_or(&[], Padded::bytes)
    }

    #[inline(always)]
    pub fn write_json(self, out: &mut Buffer) {
        match self {
            Value::Null => out.extend(b"null"),
            Value::Bare(json) => out.append(json),
            Value::Text(text) => write_json_string(text, out),
        }
    }

    /// Returns false if `format` cannot hold the value.
    #[inline(always)]
    pub fn write(self, format: &CellFormat, out: &mut Buffer) -> bool {
        match (format, self) {
            (CellFormat::Delimited(dialect), _) => return write_value(self.text(), dialect, out),
            (CellFormat::Json, _) => self.write_json(out),
            (CellFormat::Binary, _) => write_cell(self.text(), out),
            (CellFormat::Escaped, _) => write_escaped(self.bytes(), out),
        }
        true
    }
}

#[inline(always)]
pub fn write_json_string(text: Padded, out: &mut Buffer) {
    if text.holds(|byte| (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        out.extend(serde_json::Value::from(String::from_utf8_lossy(&text)).to_string().as_bytes());
    } else {
        out.push(b'"');
        out.append(text);
        out.push(b'"');
    }
}

fn write_escaped(text: &[u8], out: &mut Buffer) {
    for stretch in text.split_inclusive(|byte| matches!(byte, b'\t' | b'\n' | b'\r' | b'\\')) {
        out.extend(stretch);
        let letter = match stretch.last() {
            Some(b'\t') => b't',
            Some(b'\n') => b'n',
            Some(b'\r') => b'r',
            Some(b'\\') => b'\\',
            _ => continue,
        };
        out.truncate(out.len() - 1);
        out.extend(&[b'\\', letter]);
    }
}
