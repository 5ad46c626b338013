//! A short cut for the lines that programs mostly write: every field in order, nothing nested and nothing escaped.
//!
//! It accepts only valid JSON. Any line that it declines goes to the full parser, which has the last word.

use tenon_engine::Span;
use tenon_scalar::{Literal, Padded};

/// For each field, its name in quotes and a colon.
pub struct FastPath(Vec<Literal>);

impl FastPath {
    pub fn new(names: &[String]) -> Self {
        let label = |name: &String| Literal::new(format!("{}:", serde_json::Value::from(name.as_str())).as_bytes());
        FastPath(names.iter().map(label).collect())
    }

    /// Finds the source text of each value. `line` and `values` are spans of `text`.
    #[inline]
    pub fn locate_values(&self, text: &[u8], line: Span, values: &mut [Span]) -> Option<()> {
        let (mut at, end) = (line.start as usize, (line.start + line.len) as usize);
        if self.0.is_empty() || line.padded_in(text).holds(|byte| (byte < b' ') | (byte == b'\\')) {
            return None;
        }
        let (line, mut opener) = (&text[..end], b'{');
        let after_space = |at: usize| if line.get(at) == Some(&b' ') { at + 1 } else { at };
        for (label, value) in self.0.iter().map(Literal::get).zip(values) {
            line.get(at).filter(|&&byte| byte == opener)?;
            at = after_space(at + 1);
            if at + label.len() > end || Padded::new(&text[at..], label.len()) != label {
                return None;
            }
            let start = after_space(at + label.len());
            at = start + scalar_len(&line[start..])?;
            (*value, opener) = (Span::new(start, at), b',');
        }
        (&line[at..] == b"}").then_some(())
    }
}

#[inline(always)]
fn scalar_len(rest: &[u8]) -> Option<usize> {
    let digits_end = |start: usize| {
        let count = rest[start..].iter().take_while(|byte| byte.is_ascii_digit()).count();
        (count > 0).then_some(start + count)
    };
    match rest {
        [b'"', inner @ ..] => memchr::memchr(b'"', inner).map(|len| len + 2),
        [b'n', b'u', b'l', b'l', ..] | [b't', b'r', b'u', b'e', ..] => Some(4),
        [b'f', b'a', b'l', b's', b'e', ..] => Some(5),
        _ => {
            let start = usize::from(rest.starts_with(b"-"));
            let whole = digits_end(start).filter(|&end| rest[start] != b'0' || end == start + 1)?;
            if rest.get(whole) == Some(&b'.') { digits_end(whole + 1) } else { Some(whole) }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is one edit away from a usual one.
    #[test]
    fn what_it_accepts_the_full_parser_reads_alike() {
        let names = ["a", "b", "c", "d", "e"].map(String::from);
        let (usual, line) = (FastPath::new(&names), r#"{"a":-10.05, "b": "x,}","c":null,"d":0,"e":false}"#);
        let mut accepted = 0;
        for (at, removed) in (0..line.len()).flat_map(|at| [(at, 0), (at, 1)]) {
            for inserted in ["", " ", "\t", "\"", "\\", ",", ":", "{", "}", "0", "1", "-", "+", ".", "e", "a", "é"] {
                let edited = format!("{}{inserted}{}", &line[..at], &line[at + removed..]);
                let (text, mut values) = (format!("\n{edited}\n{line}"), [Span::NULL; 5]);
                if usual.locate_values(text.as_bytes(), Span::new(1, 1 + edited.len()), &mut values).is_some() {
                    let mut fields = Vec::new();
                    crate::json::parser::for_each_field(&edited, |name, value| {
                        fields.push((name.to_owned(), value.as_bytes()))
                    })
                    .unwrap();
                    let found = names.iter().cloned().zip(values.map(|span| span.of(text.as_bytes())));
                    assert!(found.eq(fields), "{edited}");
                    accepted += 1;
                }
            }
        }
        assert!(accepted > 100, "{accepted}");
    }
}
