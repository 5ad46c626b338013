//! Finds the last place in a stretch of text where a record ends, usually by looking at only its last few bytes.
//!
//! Only a run of an odd number of quotes can change whether we are inside a quoted field. After a delimiter
//! or a line end it toggles that. After any other byte it either closes a field or is plain text, and both
//! leave us outside: from such a run the state is known without reading anything before it.

use std::ops::Range;

use memchr::{memchr, memrchr, memrchr2};
use tenon_model::Quoting;

use super::syntax::{Syntax, is_line_end};

/// The offset after the last complete record. `text` must begin outside quotes.
pub fn last_boundary(text: &[u8], syntax: &Syntax) -> Option<usize> {
    // A final CR may be the first half of a CRLF.
    let text_end = text.len() - usize::from(text.last() == Some(&b'\r'));
    let quote = match syntax.dialect.quoting {
        Quoting::Strict(quote) => Some(quote).filter(|&quote| memrchr(quote, text).is_some()),
        Quoting::WithinLine(_) | Quoting::None => None,
    };
    match quote {
        None if !syntax.has_escapes(text) => after_last_line_end(text, 0..text_end),
        Some(quote) if syntax.is_simple(text) => search_backwards(&text[..text_end], quote, syntax.delimiter[0]),
        _ => search_forwards(text, syntax).0,
    }
}

/// The last boundary, and where the field that `text` ends in began.
pub fn search_forwards(text: &[u8], syntax: &Syntax) -> (Option<usize>, usize) {
    let (mut boundary, mut start) = (None, 0);
    while let Some(end) = syntax.field_end(text, start) {
        start = syntax.next_start(text, end.at);
        if is_line_end(text[end.at]) && &text[end.at..] != b"\r" {
            boundary = Some(start);
        }
    }
    (boundary, start)
}

/// Where a quote opens that is still open at the end of `text`.
pub fn unclosed_quote(text: &[u8], syntax: &Syntax) -> Option<usize> {
    let quote = syntax.dialect.quoting.quote().filter(|&quote| memchr(quote, text).is_some())?;
    let (_, last_field) = search_forwards(text, syntax);
    (text.get(last_field) == Some(&quote)).then_some(last_field)
}

fn search_backwards(text: &[u8], quote: u8, delimiter: u8) -> Option<usize> {
    let toggles =
        |run: &Range<usize>| text[..run.start].last().is_none_or(|&byte| byte == delimiter || is_line_end(byte));
    let inside_at = |end: usize| odd_runs_backwards(&text[..end], quote).take_while(toggles).count() % 2 == 1;
    let (mut end, mut inside) = (text.len(), inside_at(text.len()));
    for run in odd_runs_backwards(text, quote) {
        if !inside && let Some(boundary) = after_last_line_end(text, run.end..end) {
            return Some(boundary);
        }
        end = run.start;
        inside = if toggles(&run) { !inside } else { inside_at(end) };
    }
    after_last_line_end(text, 0..end)
}

fn odd_runs_backwards(mut text: &[u8], quote: u8) -> impl Iterator<Item = Range<usize>> {
    let runs = std::iter::from_fn(move || {
        let end = memrchr(quote, text)? + 1;
        let start = text[..end].iter().rposition(|&byte| byte != quote).map_or(0, |other| other + 1);
        text = &text[..start];
        Some(start..end)
    });
    runs.filter(|run| run.len() % 2 == 1)
}

fn after_last_line_end(text: &[u8], within: Range<usize>) -> Option<usize> {
    memrchr2(b'\n', b'\r', &text[within.clone()]).map(|offset| within.start + offset + 1)
}
