//! A value between the format that it was read from and the one that it will be written in.

use tenon_model::{Cast, Form};

use super::text::write_value;
use crate::buffer::Buffer;
use crate::record::write_cell;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Text(&'a [u8]),
    /// A number, a boolean or something nested, spelled as JSON spells it.
    Bare(&'a [u8]),
}

/// Stands before a stored value that is bare. UTF-8 never holds this byte.
pub const BARE_MARK: u8 = 0xFD;

impl<'a> Value<'a> {
    /// Reads what `Derivation::Value` has stored.
    pub fn from_marked(stored: &'a [u8]) -> Self {
        stored.strip_prefix(&[BARE_MARK]).map_or(Value::Text(stored), Value::Bare)
    }

    #[inline(always)]
    pub fn text(self) -> Option<&'a [u8]> {
        match self {
            Value::Null => None,
            Value::Text(text) | Value::Bare(text) => Some(text),
        }
    }

    /// Returns false if `form` cannot hold the value.
    #[inline(always)]
    pub fn write(self, form: &Form, out: &mut Buffer) -> bool {
        match (form, self) {
            (Form::Text(dialect), _) => return write_value(self.text(), dialect, out),
            (Form::Json, Value::Null) => out.extend(b"null"),
            (Form::Json, Value::Bare(json)) => out.extend(json),
            (Form::Json, Value::Text(text)) => write_json_string(text, out),
            (Form::Binary(Cast::ToInt64), _) => {
                let number = self.text().and_then(|text| str::from_utf8(text).ok()?.parse().ok()).map(i64::to_le_bytes);
                write_cell(number.as_ref().map(|bytes| &bytes[..]), out);
            }
            (Form::Binary(_), _) => write_cell(self.text(), out),
            (Form::Escaped, _) => write_escaped(self.text().unwrap_or_default(), out),
        }
        true
    }
}

#[inline]
pub fn write_json_string(text: &[u8], out: &mut Buffer) {
    // No early exit, so that the compiler can vectorise it.
    if text.iter().fold(false, |found, &byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        out.extend(serde_json::Value::from(String::from_utf8_lossy(text)).to_string().as_bytes());
    } else {
        out.push(b'"');
        out.extend(text);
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
