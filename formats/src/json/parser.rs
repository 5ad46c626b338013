//! JSON Lines: one object on each line, whose fields are columns. Values keep their source text.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use tenon_engine::{Batch, Projector, RecordBuffer, Rows, Span};
use tenon_model::{CellFormat, Failure, FailureKind, MAX_RECORD_BYTES, Position, Result, Scan, quoted};
use tenon_scalar::{Buffer, Padded, Value};

use super::fast_path::FastPath;
use crate::text::constants::project_with_constants;
use crate::text::origin::{Origin, record_too_long};

/// Calls `each` with the name and source text of every field of the object on `line`, or says what is wrong with it.
pub fn for_each_field<'a>(line: &'a str, mut each: impl FnMut(&str, &'a str)) -> Result<(), String> {
    let masked = mask_non_finite(line);
    parse_fields(&masked, |name, value| {
        each(name, &line[value.as_ptr().addr() - masked.as_ptr().addr()..][..value.len()])
    })
}

/// Python writes `NaN` and `Infinity`, which are not JSON. This puts a number of the same length in the place of each.
pub fn mask_non_finite(line: &str) -> Cow<'_, str> {
    let mut masked = Cow::Borrowed(line);
    if !line.contains("NaN") && !line.contains("Infinity") {
        return masked;
    }
    let (mut in_string, mut escaped, mut starts_value) = (false, false, false);
    for (at, byte) in line.bytes().enumerate() {
        if starts_value
            && let Some(word) =
                ["NaN", "Infinity"].into_iter().find(|word| line.as_bytes()[at..].starts_with(word.as_bytes()))
        {
            let ends_value = !line.as_bytes().get(at + word.len()).is_some_and(u8::is_ascii_digit);
            masked
                .to_mut()
                .replace_range(at..at + word.len(), if ends_value { &"0e000000"[..word.len()] } else { word });
        }
        in_string ^= byte == b'"' && !escaped;
        escaped = byte == b'\\' && !escaped;
        starts_value = !in_string && b":,[- \t".contains(&byte);
    }
    masked
}

fn parse_fields<'a>(line: &'a str, each: impl FnMut(&str, &'a str)) -> Result<(), String> {
    #[derive(Deserialize)]
    struct Name<'a>(#[serde(borrow)] Cow<'a, str>);

    struct Fields<F>(F);

    impl<'a, F: FnMut(&str, &'a str)> Visitor<'a> for Fields<F> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("one object on each line")
        }

        fn visit_map<M: MapAccess<'a>>(mut self, mut map: M) -> Result<(), M::Error> {
            while let Some((Name(name), value)) = map.next_entry::<Name, &RawValue>()? {
                self.0(&name, value.get());
            }
            Ok(())
        }
    }

    let mut parser = serde_json::Deserializer::from_str(line);
    let parsed = parser.deserialize_map(Fields(each)).and_then(|()| parser.end());
    parsed.map_err(|error| {
        format!("the line is not a JSON object: {}", error.to_string().replace(" at line 1 column ", " at column "))
    })
}

/// Splits text that consists of whole lines, and gives each line with its offset.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut start = 0;
    memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()).filter_map(move |end| {
        let begin = std::mem::replace(&mut start, end + 1);
        let ends_crlf = begin == end && text.as_bytes()[end] == b'\n' && text[..end].ends_with('\r');
        (!ends_crlf).then(|| (begin, &text[begin..end]))
    })
}

pub struct JsonParser<'a> {
    scan: &'a Scan,
    names: &'a [String],
    columns: HashMap<&'a str, usize>,
    fast_path: FastPath,
    projector: Projector<'a>,
    lines: Vec<Span>,
    /// For each row and column, the source text of the value. Empty if the field is absent.
    values: Vec<Span>,
    made: Buffer,
}

impl<'a> JsonParser<'a> {
    /// Rows are assembled in batches of about this many values, since sparse rows can have very many columns.
    const BATCH_VALUES: usize = 1 << 16;

    pub fn new(scan: &'a Scan, names: &'a [String]) -> Result<Self> {
        let (columns, projector) = (names.iter().map(String::as_str).zip(0..).collect(), Projector::new(scan)?);
        Ok(JsonParser {
            scan,
            names,
            columns,
            fast_path: FastPath::new(names),
            projector,
            lines: Vec::new(),
            values: Vec::new(),
            made: Buffer::default(),
        })
    }

    pub fn make(&mut self, batch: &mut Batch, origin: Origin) -> Result<()> {
        let text = origin.checked_text(&batch.bytes, self.scan.table)?;
        self.made.clear();
        let mut lines = lines(text).peekable();
        while lines.peek().is_some() {
            self.lines.clear();
            self.values.clear();
            while self.values.len() < Self::BATCH_VALUES
                && let Some((start, line)) = lines.next()
            {
                if line.trim_ascii().is_empty() {
                    batch.counts.blank += 1;
                } else {
                    self.parse(text, start, line, origin)?;
                }
            }
            let rows = JsonRows { text, origin, width: self.names.len(), lines: &self.lines, values: &self.values };
            let out = RecordBuffer { spans: &mut batch.spans, made: &mut self.made, base: batch.bytes.len() };
            project_with_constants(&mut self.projector, &rows, rows.width, &origin.file.constants, out)?;
        }
        drop(lines);
        batch.bytes.extend(&self.made);
        self.projector.finish(batch)
    }

    fn parse(&mut self, text: &str, start: usize, line: &str, origin: Origin) -> Result<()> {
        let position = origin.position(start);
        if line.len() > MAX_RECORD_BYTES {
            return Err(record_too_long(false).at(self.scan.table, position));
        }
        let first = self.values.len();
        self.values.resize(first + self.names.len(), Span::default());
        let whole = Span::new(start, start + line.len());
        if self.fast_path.locate_values(text.as_bytes(), whole, &mut self.values[first..]).is_some() {
            self.lines.push(whole);
            return Ok(());
        }
        self.values[first..].fill(Span::default());
        let (values, mut expected, mut unknown, mut fault) = (&mut self.values[first..], 0, None, None);
        let parsed = for_each_field(line, |name, value| {
            let in_order = self.names.get(expected).is_some_and(|next| next == name).then_some(expected);
            let Some(column) = in_order.or_else(|| self.columns.get(name).copied()) else {
                return unknown = Some(quoted(name));
            };
            if values[column].len > 0 {
                fault = Some(format!("the field {} occurs twice", quoted(name)));
            }
            let offset = start + value.as_ptr().addr() - line.as_ptr().addr();
            (values[column], expected) = (Span::new(offset, offset + value.len()), column + 1);
        });
        if parsed.is_ok() && memchr::memchr(b'\\', line.as_bytes()).is_some() {
            let strings = values
                .iter()
                .filter(|span| span.len > 0)
                .map(|span| &line[span.start as usize - start..][..span.len as usize]);
            if strings
                .filter(|value| value.starts_with('"') && value.contains("\\u"))
                .any(|value| serde_json::from_str::<String>(value).is_err())
            {
                fault = Some("a string holds half of a surrogate pair, which is not text".to_owned());
            }
        }
        match (parsed.err().or(fault), unknown) {
            (Some(reason), _) => {
                self.values.truncate(first);
                self.projector.reject(position, reason, line.as_bytes());
            }
            (None, Some(name)) => {
                return Err(Failure::new(FailureKind::NeedsFullInspection, format!("the field {name} is new"))
                    .at(self.scan.table, position));
            }
            (None, None) => self.lines.push(whole),
        }
        Ok(())
    }
}

struct JsonRows<'a> {
    text: &'a str,
    origin: Origin<'a>,
    width: usize,
    lines: &'a [Span],
    values: &'a [Span],
}

impl Rows for JsonRows<'_> {
    fn count(&self) -> usize {
        self.lines.len()
    }

    #[inline(always)]
    fn value<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Value<'a> {
        let source = self.values[row * self.width + column].padded_in(self.text.as_bytes());
        match source.bytes() {
            [] | b"null" => Value::Null,
            [b'"', ..] if !source.holds(|byte| byte == b'\\') => Value::Text(source.inset(1)),
            escaped @ [b'"', ..] => {
                *scratch = serde_json::from_slice::<String>(escaped).unwrap_or_default().into_bytes();
                Value::Text(scratch[..].into())
            }
            _ => Value::Bare(source),
        }
    }

    #[inline(always)]
    fn raw(&self, row: usize, column: usize) -> Option<Padded<'_>> {
        Some(self.values[row * self.width + column].padded_in(self.text.as_bytes())).filter(|source| !source.is_empty())
    }

    fn has_format(&self, form: &CellFormat) -> bool {
        *form == CellFormat::Json
    }

    fn position(&self, row: usize) -> Position {
        self.origin.position(self.lines[row].start as usize)
    }

    fn whole(&self, row: usize) -> Vec<u8> {
        self.lines[row].of(self.text.as_bytes()).to_vec()
    }
}
