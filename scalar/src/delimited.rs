//! Writes values as fields of delimited text, so that they read back the same.

use memchr::memchr;
use tenon_model::{Dialect, Failure, HIVE_NULL, Position, Quoting};

use crate::buffer::Buffer;
use crate::padded_slice::Padded;

/// Writes `value`, or null, so that `dialect` reads it back. Returns false if the dialect cannot hold it.
#[inline(always)]
pub fn write_value(value: Option<Padded>, dialect: &Dialect, out: &mut Buffer) -> bool {
    let Some(value) = value else {
        out.extend(if dialect.hive_nulls { HIVE_NULL } else { b"" });
        return true;
    };
    if value.is_empty() {
        let quote = dialect.quoting.quote();
        // Without quotes it would read back as null.
        out.extend(quote.filter(|_| !dialect.hive_nulls).map(|quote| [quote; 2]).as_slice().as_flattened());
        return true;
    }
    if value.holds(special_bytes(dialect)) {
        return write_with_quoting(&value, dialect, out);
    }
    out.append(value);
    !(dialect.hive_nulls && *value == *HIVE_NULL)
}

/// A test for the bytes without which a value is written as it is.
#[inline(always)]
pub fn special_bytes(dialect: &Dialect) -> impl Fn(u8) -> bool + Copy + use<> {
    let delimiter = dialect.delimiter.as_bytes()[0];
    let quote = dialect.quoting.quote().unwrap_or(delimiter);
    move |byte| (byte == delimiter) | (byte == quote) | (byte == b'\n') | (byte == b'\r')
}

#[inline(never)]
fn write_with_quoting(value: &[u8], dialect: &Dialect, out: &mut Buffer) -> bool {
    let delimiter = dialect.delimiter.as_bytes();
    let breaks_line = memchr::memchr2(b'\n', b'\r', value).is_some();
    // The end of a value and the front of the delimiter after it must not form a delimiter either.
    let breaks_field = memchr::memchr_iter(delimiter[0], value)
        .any(|at| value[at..].iter().zip(delimiter).all(|(ours, its)| ours == its));
    let quote = match dialect.quoting {
        Quoting::Strict(quote) => Some(quote).filter(|quote| breaks_line || breaks_field || value.contains(quote)),
        _ if breaks_line => return false,
        Quoting::WithinLine(quote) => Some(quote).filter(|quote| breaks_field || value.first() == Some(quote)),
        Quoting::None if breaks_field => return false,
        Quoting::None => None,
    };
    let Some(quote) = quote else {
        out.extend(value);
        return true;
    };
    out.push(quote);
    let mut start = 0;
    for at in memchr::memchr_iter(quote, value) {
        // The next stretch starts with the same quote, which doubles it.
        out.extend(&value[start..=at]);
        start = at;
    }
    out.extend(&value[start..]);
    out.push(quote);
    true
}

/// Stands in for a value that the output cannot hold.
///
/// Rows are rendered as they are read, before anyone knows whether they will be written, and only a row that
/// is written may fail the job. The stand-in starts with a byte that text never holds, so a sink can spot it.
pub struct Unwritable {
    pub table: usize,
    pub position: Position,
    pub column: usize,
}

impl Unwritable {
    const MARKER: u8 = 0xFF;

    pub fn write(&self, out: &mut Buffer) {
        out.extend(&[Self::MARKER, self.table as u8]);
        out.extend(&self.position.0.to_le_bytes());
        out.extend(&(self.column as u32).to_le_bytes());
    }

    /// The first stand-in among rows of `dialect`.
    pub fn find(rows: &[u8], dialect: &Dialect) -> Option<Unwritable> {
        if matches!(dialect.quoting, Quoting::Strict(_)) {
            return None;
        }
        let (table, rest) = rows[memchr(Self::MARKER, rows)? + 1..].split_first()?;
        let (position, rest) = rest.split_first_chunk()?;
        Some(Unwritable {
            table: usize::from(*table),
            position: Position(u64::from_le_bytes(*position)),
            column: u32::from_le_bytes(*rest.first_chunk()?) as usize,
        })
    }

    pub fn failure(&self, dialect: &Dialect) -> Failure {
        let (fault, remedy) = match dialect.quoting {
            _ if dialect.hive_nulls => ("a line break, the delimiter or the text \\N", "--output-format csv"),
            Quoting::None => ("a line break or the delimiter", "--output-quote '\"'"),
            _ => ("a line break", "--output-quote '\"' or --output-format csv"),
        };
        let column = self.column + 1;
        Failure::data(format!("column {column} holds {fault}, which the output ({dialect}) cannot hold; use {remedy}"))
            .at(self.table, self.position)
    }
}
