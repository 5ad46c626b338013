//! Decodes a field as it stands in a file, with its quotes and escapes, into its value.

use memchr::memchr;
use tenon_model::HIVE_NULL;
use tenon_scalar::Padded;

use super::syntax::Syntax;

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
