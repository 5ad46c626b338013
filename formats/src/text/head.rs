//! The first lines of a file, which is all that inspection reads.

use memchr::memchr2;
use tenon_model::{Dialect, Failure, FailureKind, MAX_COLUMNS, MAX_RECORD_BYTES, Packing, Result, StoredFile, grouped};
use tenon_scalar::Buffer;
use tenon_storage::Store;

use super::lines::count_line_ends;
use super::origin::record_too_long;
use super::unpack::{Text, not_valid};
use crate::delimited::boundary::last_boundary;
use crate::delimited::field::value_of;
use crate::delimited::scan::Fields;
use crate::delimited::syntax::{Syntax, after_line_end, is_line_end};

/// The rows from which a file's width and delimiter are judged.
pub const SAMPLE_ROWS: usize = 1000;
const ENOUGH_LINES: u64 = 1100;
const ENOUGH_BYTES: usize = 4 << 20;
/// Lines that start with `#` at the top do not count towards either, up to this size.
const MAX_COMMENT_BLOCK: usize = 16 << 20;
const BYTE_ORDER_MARK: &[u8] = b"\xEF\xBB\xBF";

pub struct Head {
    name: String,
    /// Whole lines of valid UTF-8, from after the skipped ones.
    pub text: Buffer,
    /// Where `text` starts in the file.
    pub offset: u64,
    first_line: u64,
    /// How much of `text` is in the file, which may lack its last line end.
    pub stored_len: usize,
    /// The file has no more.
    pub is_whole: bool,
}

/// The shape of a record that is not blank.
pub struct Line {
    pub fields: usize,
    /// The fields up to the last that is not empty.
    pub filled: usize,
    pub well_formed: bool,
    /// How many values after a delimiter begin with a space, and how many do not.
    pub spaced: usize,
    pub unspaced: usize,
}

impl Line {
    pub fn fits(&self, width: usize) -> bool {
        self.well_formed && (self.filled..=self.fields).contains(&width)
    }
}

impl Head {
    pub fn read(store: &Store, file: &StoredFile, packing: &Packing, skip_lines: u64) -> Result<Head> {
        let mut source = Text::open(store, file, packing)?;
        let mut head = Head {
            name: file.name.clone(),
            text: Buffer::default(),
            offset: 0,
            first_line: 1,
            stored_len: 0,
            is_whole: false,
        };
        let mut step = (file.size as usize + 1).clamp(1 << 10, 32 << 10);
        loop {
            let more = source.read(step, &mut head.text).map_err(|failure| head.locate(failure, head.text.len()))?;
            if head.offset == 0 && head.text.starts_with(BYTE_ORDER_MARK) {
                head.drop_front(BYTE_ORDER_MARK.len());
            }
            let mut skipped = 0;
            while head.first_line <= skip_lines
                && let Some(next) = head.next_line(skipped).filter(|&next| next < head.text.len() || !more)
            {
                (skipped, head.first_line) = (next, head.first_line + 1);
            }
            head.drop_front(if !more && head.first_line <= skip_lines { head.text.len() } else { skipped });

            (head.stored_len, head.is_whole) = (head.text.len(), !more);
            if !more {
                if head.text.last().is_some_and(|&last| !is_line_end(last)) {
                    head.text.push(b'\n');
                }
                break;
            }
            let whole_lines = memchr::memrchr2(b'\n', b'\r', &head.text[..head.text.len().saturating_sub(1)]);
            let body = &head.text[head.after_comments()..];
            match whole_lines.filter(|_| head.first_line > skip_lines) {
                Some(end) if body.len() >= ENOUGH_BYTES || count_line_ends(body) >= ENOUGH_LINES => {
                    head.text.truncate(after_line_end(&head.text, end));
                    break;
                }
                None if head.text.len() > MAX_RECORD_BYTES + 1 => return Err(head.locate(record_too_long(false), 0)),
                _ => step = (2 * step).min(ENOUGH_BYTES),
            }
        }
        match simdutf8::compat::from_utf8(&head.text) {
            Ok(_) => Ok(head),
            Err(error) => Err(head.locate(not_valid("UTF-8"), error.valid_up_to())),
        }
    }

    fn after_comments(&self) -> usize {
        let mut start = 0;
        while start < MAX_COMMENT_BLOCK
            && self.text.get(start) == Some(&b'#')
            && let Some(next) = self.next_line(start)
        {
            start = next;
        }
        start
    }

    /// The line at `start`, without the white space around it.
    pub fn line(&self, start: usize) -> &[u8] {
        self.text[start..self.next_line(start).unwrap_or(self.text.len())].trim_ascii()
    }

    pub fn line_starts(&self, from: usize) -> impl Iterator<Item = usize> {
        std::iter::successors(Some(from), |&start| self.next_line(start)).filter(|&start| start < self.text.len())
    }

    /// Whether the line at `start` holds only delimiters and white space.
    pub fn is_blank(&self, start: usize, dialect: &Dialect) -> bool {
        self.line(start).iter().all(|byte| *byte == b' ' || dialect.delimiter.as_bytes().contains(byte))
    }

    fn drop_front(&mut self, count: usize) {
        if count > 0 {
            let left = self.text.len() - count;
            self.text.copy_within(count.., 0);
            self.text.truncate(left);
            self.offset += count as u64;
        }
    }

    pub fn line_number(&self, offset: usize) -> u64 {
        self.first_line + count_line_ends(&self.text[..offset])
    }

    pub fn locate(&self, failure: Failure, offset: usize) -> Failure {
        match failure.kind {
            FailureKind::Data | FailureKind::Usage => failure.at_line(&self.name, self.line_number(offset)),
            _ => failure,
        }
    }

    pub fn next_line(&self, offset: usize) -> Option<usize> {
        memchr2(b'\n', b'\r', &self.text[offset..]).map(|end| after_line_end(&self.text, offset + end))
    }

    /// The values of the record at `offset` and where the next one starts, or `None` if it is malformed.
    pub fn record(&self, offset: usize, dialect: &Dialect) -> Result<Option<(Vec<String>, usize)>> {
        let syntax = Syntax::new(dialect);
        let (mut values, mut start, mut scratch) = (Vec::new(), offset, Vec::new());
        while let Some(end) = syntax.field_end(&self.text, start).filter(|end| !end.text_after_quote) {
            if values.len() == MAX_COLUMNS {
                return Err(self.locate(too_many_columns(), offset));
            }
            values.push(
                String::from_utf8_lossy(&value_of(self.text[start..end.at].into(), &syntax, &mut scratch)).into_owned(),
            );
            start = syntax.next_start(&self.text, end.at);
            if is_line_end(self.text[end.at]) {
                return Ok(Some((values, start)));
            }
        }
        Ok(None)
    }

    /// The shapes of the first records from `offset` on.
    pub fn lines(&self, offset: usize, dialect: &Dialect) -> Vec<Line> {
        let syntax = Syntax::new(dialect);
        let text = &self.text[offset..self.text.len().min(offset + 2 * ENOUGH_BYTES)];
        let text = &text[..last_boundary(text, &syntax).max(text.ends_with(b"\r").then_some(text.len())).unwrap_or(0)];
        let mut fields = Fields::default();
        fields.scan(text, &syntax);
        let lines = fields.rows(text, 1).map(|row| {
            let ends = &fields.ends()[row.first_field as usize..][..row.fields as usize];
            let start_of =
                |field: usize| if field == 0 { row.start } else { ends[field - 1] + syntax.delimiter.len() as u32 };
            let first_bytes = (1..ends.len())
                .filter(|&field| start_of(field) < ends[field])
                .map(|field| text[start_of(field) as usize]);
            // Counting is for a dialect that is being tried, and would only slow the others down.
            let first_bytes = first_bytes.take_while(|_| dialect.skips_spaces);
            let is_filled =
                |&field: &usize| !text[start_of(field) as usize..ends[field] as usize].trim_ascii().is_empty();
            let first_fault = fields.faults.partition_point(|fault| fault.start < row.start as usize);
            Line {
                fields: ends.len(),
                spaced: first_bytes.clone().filter(|&byte| byte == b' ').count(),
                unspaced: first_bytes.filter(|&byte| byte != b' ').count(),
                filled: (0..ends.len()).rfind(is_filled).map_or(0, |last| last + 1),
                well_formed: fields
                    .faults
                    .get(first_fault)
                    .is_none_or(|fault| fault.start > ends[ends.len() - 1] as usize),
            }
        });
        lines.filter(|line| line.filled > 0 || dialect.empty_is_text && line.fields > 1).take(SAMPLE_ROWS).collect()
    }
}

pub fn too_many_columns() -> Failure {
    let limit = grouped(MAX_COLUMNS as u64);
    Failure::data(format!(
        "the row has more than {limit} fields, the limit for columns; check the delimiter and the line ends"
    ))
}

/// The commonest of some field counts; of equals, the larger.
pub fn commonest(counts: impl Iterator<Item = usize>) -> Option<usize> {
    let mut counts: Vec<usize> = counts.collect();
    counts.sort_unstable();
    counts.chunk_by(|a, b| a == b).max_by_key(|same| same.len()).map(|same| same[0])
}
