//! The rules of delimited text, one field at a time. The faster paths are tested against these.

use tenon_model::{Dialect, Quoting};

#[inline(always)]
pub fn is_line_end(byte: u8) -> bool {
    byte == b'\n' || byte == b'\r'
}

/// Where the next line starts, given where this one ends.
#[inline(always)]
pub fn after_line_end(text: &[u8], end: usize) -> usize {
    end + 1 + usize::from(text[end] == b'\r' && text.get(end + 1) == Some(&b'\n'))
}

#[inline(never)]
pub fn after_spaces(text: &[u8], at: usize) -> usize {
    at + text.iter().skip(at).take_while(|&&byte| byte == b' ').count()
}

/// A dialect, prepared for scanning.
pub struct Syntax<'a> {
    pub dialect: &'a Dialect,
    pub delimiter: &'a [u8],
    /// The bytes at which an unquoted field may end, or an escape begin.
    stops: [bool; 256],
}

/// The delimiter or line end that ends a field.
pub struct FieldEnd {
    pub at: usize,
    /// The closing quote was followed by text, which runs on to `at`.
    pub text_after_quote: bool,
}

impl<'a> Syntax<'a> {
    pub fn new(dialect: &'a Dialect) -> Self {
        let delimiter = dialect.delimiter.as_bytes();
        let mut stops = [false; 256];
        for byte in [b'\n', b'\r', delimiter[0]].into_iter().chain(dialect.escape) {
            stops[usize::from(byte)] = true;
        }
        Syntax { dialect, delimiter, stops }
    }

    /// Whether bytes mean the same wherever they stand in `text`: no escapes, and a delimiter of one
    /// byte with no spaces.
    pub fn is_simple(&self, text: &[u8]) -> bool {
        self.delimiter.len() == 1 && !self.dialect.skips_spaces && !self.has_escapes(text)
    }

    pub fn has_escapes(&self, text: &[u8]) -> bool {
        self.dialect.escape.is_some_and(|escape| memchr::memchr(escape, text).is_some())
    }

    /// The end of the field that begins at `start`, or `None` if `text` ends first.
    #[inline]
    pub fn field_end(&self, text: &[u8], start: usize) -> Option<FieldEnd> {
        let unquoted_from = match self.dialect.quoting {
            Quoting::Strict(quote) if text.get(start) == Some(&quote) => {
                let after = self.after_closing_quote(text, start, quote)?;
                let at = self.unquoted_end(text, after)?;
                return Some(FieldEnd { at, text_after_quote: at != after });
            }
            Quoting::WithinLine(quote) if text.get(start) == Some(&quote) => {
                let closes = |&after: &usize| after < text.len() && self.separates(text, after);
                self.after_closing_quote(text, start, quote).filter(closes).unwrap_or(start)
            }
            _ => start,
        };
        Some(FieldEnd { at: self.unquoted_end(text, unquoted_from)?, text_after_quote: false })
    }

    /// The offset after the quote that closes the one at `start`.
    pub fn after_closing_quote(&self, text: &[u8], start: usize, quote: u8) -> Option<usize> {
        let within_line = matches!(self.dialect.quoting, Quoting::WithinLine(_));
        let mut at = start + 1;
        loop {
            match *text.get(at)? {
                byte if byte == quote && text.get(at + 1) == Some(&quote) => at += 2,
                byte if byte == quote => return Some(at + 1),
                byte if Some(byte) == self.dialect.escape => at += 1 + self.escaped_len(&text[at + 1..]),
                byte if within_line && is_line_end(byte) => return None,
                _ => at += 1,
            }
        }
    }

    /// How many bytes at the front of `rest` a preceding escape makes plain. Before other text it is itself plain.
    pub fn escaped_len(&self, rest: &[u8]) -> usize {
        match rest.first().copied() {
            Some(byte) if is_line_end(byte) => 1,
            byte @ Some(_) if byte == self.dialect.escape || byte == self.dialect.quoting.quote() => 1,
            _ if rest.starts_with(self.delimiter) => self.delimiter.len(),
            _ => 0,
        }
    }

    #[inline]
    fn unquoted_end(&self, text: &[u8], mut at: usize) -> Option<usize> {
        loop {
            at += text.get(at..)?.iter().position(|&byte| self.stops[usize::from(byte)])?;
            if self.separates(text, at) {
                return Some(at);
            }
            let escapes = Some(text[at]) == self.dialect.escape;
            at += 1 + if escapes { self.escaped_len(&text[at + 1..]) } else { 0 };
        }
    }

    #[inline]
    fn separates(&self, text: &[u8], at: usize) -> bool {
        is_line_end(text[at])
            || (text[at] == self.delimiter[0] && (self.delimiter.len() == 1 || text[at..].starts_with(self.delimiter)))
    }

    /// Where the field after the one that ends at `end` begins.
    #[inline]
    pub fn next_start(&self, text: &[u8], end: usize) -> usize {
        match end + self.delimiter.len() {
            _ if is_line_end(text[end]) => after_line_end(text, end),
            after if self.dialect.skips_spaces => after_spaces(text, after),
            after => after,
        }
    }
}
