//! Between a field as it stands in a file and the value that it means.

use memchr::memchr;
use tenon_model::{Dialect, Failure, HIVE_NULL, Position, Quoting};

use super::syntax::Syntax;
use crate::buffer::Buffer;
use crate::padded_slice::Padded;

/// The value of a well-formed field: a part of `field` where possible, otherwise built in `scratch`.
#[inline(always)]
pub fn value_of<'a>(field: Padded<'a>, syntax: &Syntax, scratch: &'a mut Vec<u8>) -> Padded<'a> {
    match value_inset(field, syntax) {
        Some(inset) => field.inset(inset),
        None => unescape(&field, syntax, scratch).into(),
    }
}

#[inline(never)]
fn unescape<'a>(field: &[u8], syntax: &Syntax, scratch: &'a mut Vec<u8>) -> &'a [u8] {
    let quote = syntax.dialect.quoting.quote().filter(|_| is_quoted(field, syntax));
    let mut rest = if quote.is_some() { &field[1..field.len() - 1] } else { field };
    // No dump would hold `C:\temp\dir`, so its `\t` is no tab.
    let decodes = syntax.dialect.escape_sequences && backslashes_in(field, syntax) == Backslashes::Sequences;
    scratch.clear();
    while let [byte, after @ ..] = rest {
        if decodes
            && *byte == b'\\'
            && let Some(control) = after.first().copied().and_then(control_character)
        {
            scratch.push(control);
            rest = &after[1..];
            continue;
        }
        let literal = match Some(*byte) {
            byte if byte == quote => 1,
            byte if byte == syntax.dialect.escape => syntax.escaped_len(after),
            _ => 0,
        };
        scratch.extend_from_slice(if literal == 0 { &rest[..1] } else { &after[..literal] });
        rest = &after[literal..];
    }
    scratch
}

/// What PostgreSQL's `COPY` and MySQL mean by a backslash and this letter.
fn control_character(letter: u8) -> Option<u8> {
    let index = b"0btnvfrZ".iter().position(|&known| known == letter)?;
    Some(b"\0\x08\t\n\x0B\x0C\r\x1A"[index])
}

/// What the backslashes of a field suggest about the program that wrote it.
#[derive(Clone, Copy, PartialEq)]
pub enum Backslashes {
    /// They escape only quotes, delimiters, line ends and each other, if there are any.
    Neutral,
    /// Some begin a sequence such as `\n`, or the field is `\N`.
    Sequences,
    /// One stands before text that no dump would escape, as in `C:\dir`.
    Literal,
}

pub fn backslashes_in(field: &[u8], syntax: &Syntax) -> Backslashes {
    if field == HIVE_NULL {
        return Backslashes::Sequences;
    }
    let (mut found, mut rest) = (Backslashes::Neutral, field);
    while let Some(at) = memchr(b'\\', rest) {
        rest = &rest[at + 1..];
        match syntax.escaped_len(rest) {
            0 if rest.first().copied().and_then(control_character).is_some() => found = Backslashes::Sequences,
            0 => return Backslashes::Literal,
            len => rest = &rest[len..],
        }
    }
    found
}

/// How many bytes to drop from each end of `field` to get its value, if that is all it takes.
#[inline(always)]
pub fn value_inset(field: Padded, syntax: &Syntax) -> Option<usize> {
    match (syntax.dialect.quoting.quote(), field.bytes()) {
        _ if syntax.has_escapes(&field) => None,
        (Some(quote), [first, rest @ ..]) if *first == quote => {
            (rest.last() == Some(&quote) && !field.inset(1).holds(|byte| byte == quote)).then_some(1)
        }
        _ => Some(0),
    }
}

/// Whether `field` is text that merely begins with a quote, as a tab-separated file may hold.
pub fn has_stray_quote(field: &[u8], syntax: &Syntax) -> bool {
    field.first().is_some_and(|&first| Some(first) == syntax.dialect.quoting.quote()) && !is_quoted(field, syntax)
}

fn is_quoted(field: &[u8], syntax: &Syntax) -> bool {
    syntax.dialect.quoting.quote().is_some_and(|quote| {
        field.first() == Some(&quote) && syntax.after_closing_quote(field, 0, quote) == Some(field.len())
    })
}

/// Writes `value`, or null, so that `dialect` reads it back. Returns false if the dialect cannot hold it.
#[inline(always)]
pub fn write_value(value: Option<Padded>, dialect: &Dialect, out: &mut Buffer) -> bool {
    let Some(value) = value else {
        out.extend(if dialect.hive_nulls { HIVE_NULL } else { b"" });
        return true;
    };
    let delimiter = dialect.delimiter.as_bytes();
    let quote = dialect.quoting.quote();
    if value.is_empty() {
        // Without quotes it would read back as null.
        out.extend(quote.filter(|_| !dialect.hive_nulls).map(|quote| [quote; 2]).as_slice().as_flattened());
        return true;
    }
    let (first, quote_or_first) = (delimiter[0], quote.unwrap_or(delimiter[0]));
    if value.holds(|byte| (byte == first) | (byte == quote_or_first) | (byte == b'\n') | (byte == b'\r')) {
        return write_with_quoting(&value, dialect, out);
    }
    out.append(value);
    !(dialect.hive_nulls && *value == *HIVE_NULL)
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
