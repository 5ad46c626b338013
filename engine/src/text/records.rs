//! Turns a block of text into records: checks each row, extracts its key and lays out its segments.
//!
//! Where the output can take a row's bytes as they are, a segment is just a span of the block.

use tenon_model::{
    BadRows, Dialect, Failure, HIVE_NULL, InputFile, MAX_RECORD_BYTES, Position, Quoting, Result, Scan, Segment,
    counted, quoted,
};

use super::field::{Unwritable, has_stray_quote, value_inset, value_of, write_value};
use super::scan::{Fault, Fields, Row};
use super::syntax::{Syntax, is_line_end};
use super::unpack::not_valid;
use crate::buffer::Buffer;
use crate::key::KeyEncoder;
use crate::record::{Block, Reject, Span};

/// Where a block's text comes from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub file: &'a InputFile,
    /// Where the text starts in the block's bytes.
    pub start: usize,
    /// Where it starts in the file.
    pub offset: u64,
}

pub struct RecordMaker<'a> {
    scan: &'a Scan,
    keys: KeyEncoder<'a>,
    fields: Fields,
    rows: Vec<Row>,
    bad_rows: Vec<(Row, String)>,
    /// Keys and segments that are not spans of the text. They are appended to it at the end.
    made: Buffer,
    scratch: Vec<u8>,
}

/// A scanned block of text.
struct Grid<'a> {
    text: &'a [u8],
    ends: &'a [u32],
    syntax: &'a Syntax<'a>,
    origin: Origin<'a>,
}

impl<'a> Grid<'a> {
    #[inline(always)]
    fn start_of(&self, row: Row, field: usize) -> usize {
        match field {
            0 => row.start as usize,
            _ => self.end_of(row, field - 1) + self.syntax.delimiter.len(),
        }
    }

    #[inline(always)]
    fn end_of(&self, row: Row, field: usize) -> usize {
        self.ends[row.first_field as usize + field] as usize
    }

    #[inline(always)]
    fn field_of(&self, column: usize) -> usize {
        self.origin.file.field_order.as_ref().map_or(column, |order| order[column])
    }

    /// The field as it stands in the text, or `None` if it only pads a short row.
    #[inline(always)]
    fn raw(&self, row: Row, field: usize) -> Option<&'a [u8]> {
        self.text.get(self.start_of(row, field)..self.end_of(row, field))
    }

    /// The value of a field, or `None` if it is null.
    #[inline(always)]
    fn value<'s>(&self, row: Row, field: usize, scratch: &'s mut Vec<u8>) -> Option<&'s [u8]>
    where
        'a: 's,
    {
        Some(value_of(self.raw(row, field)?, self.syntax, scratch)).filter(|value| !self.is_null(value))
    }

    #[inline(always)]
    fn is_null(&self, value: &[u8]) -> bool {
        if self.syntax.dialect.hive_nulls { value == HIVE_NULL } else { value.is_empty() }
    }

    fn whole(&self, row: Row) -> &'a [u8] {
        &self.text[row.start as usize..self.end_of(row, row.fields as usize - 1)]
    }

    #[inline(always)]
    fn position(&self, offset: usize) -> Position {
        Position::new(self.origin.file.index, self.origin.offset + offset as u64)
    }

    #[inline(always)]
    fn span(&self, start: usize, end: usize) -> Span {
        Span::new(self.origin.start + start, self.origin.start + end)
    }

    /// The span that `made[start..]` will have once it follows the text.
    #[inline(always)]
    fn made_span(&self, made: &Buffer, start: usize) -> Span {
        self.span(self.text.len() + start, self.text.len() + made.len())
    }
}

impl<'a> RecordMaker<'a> {
    pub fn new(scan: &'a Scan) -> Result<Self> {
        let (fields, rows, bad_rows, made, scratch) = Default::default();
        Ok(RecordMaker { scan, keys: KeyEncoder::new(&scan.key)?, fields, rows, bad_rows, made, scratch })
    }

    pub fn make(&mut self, block: &mut Block, origin: Origin) -> Result<()> {
        let text = &block.bytes[origin.start..];
        let syntax = Syntax::new(&origin.file.dialect);
        let side = self.scan.side;
        let at = |offset: usize| Position::new(origin.file.index, origin.offset + offset as u64);
        simdutf8::compat::from_utf8(text).map_err(|error| not_valid("UTF-8").at(side, at(error.valid_up_to())))?;

        let mut fields = std::mem::take(&mut self.fields);
        fields.scan(text, &syntax);
        let (blank, fatal) = self.sort_out_rows(&fields, &Grid { text, ends: fields.ends(), syntax: &syntax, origin });
        let mut copyable =
            fields.regular || matches!(syntax.dialect.quoting, Quoting::Strict(_)) && syntax.is_simple(text);
        if self.scan.bad_rows == BadRows::Pad {
            for row in self.rows.iter_mut().filter(|row| (row.fields as usize) < self.scan.width) {
                *row = fields.pad(*row, self.scan.width);
                copyable = false;
            }
        }

        let grid = Grid { text, ends: fields.ends(), syntax: &syntax, origin };
        block.fields = self.scan.fields();
        self.made.clear();
        self.place_keys(&grid, &mut block.spans);
        self.bad_rows.sort_by_key(|(row, _)| row.start);
        if let Some((row, reason)) = self.bad_rows.first().filter(|_| self.scan.bad_rows != BadRows::Skip) {
            let remedy = "fix the row, or use --bad-rows skip (with --rejects FILE to keep such rows)";
            return Err(Failure::data(format!("{reason}; {remedy}")).at(side, at(row.start as usize)));
        }
        if let Some((offset, failure)) = fatal {
            return Err(failure.at(side, at(offset)));
        }
        for (index, segment) in self.scan.segments.iter().enumerate() {
            let spans = block.spans.iter_mut().skip(index + 1).step_by(block.fields);
            self.place_segment(&grid, segment, copyable, spans);
        }

        let rejects = self.bad_rows.drain(..);
        block.rejects.extend(rejects.map(|(row, reason)| Reject {
            position: at(row.start as usize),
            reason,
            row: grid.whole(row).to_vec(),
        }));
        block.counts.blank = blank;
        block.counts.rejected = block.rejects.len() as u64;
        block.counts.read = block.counts.rejected + self.rows.len() as u64;
        block.bytes.extend(&self.made);
        block.hash_keys();
        self.fields = fields;
        Ok(())
    }

    /// Divides the rows into good, bad and blank ones, and stops at a fault after which no row can be trusted.
    fn sort_out_rows(&mut self, fields: &Fields, grid: &Grid) -> (u64, Option<(usize, Failure)>) {
        let (width, delimiter_len) = (self.scan.width, grid.syntax.delimiter.len());
        let mut faults = fields.faults.as_slice();
        let mut blank = 0;
        self.rows.clear();
        self.bad_rows.clear();
        for row in fields.rows(grid.text, width) {
            let count = row.fields as usize;
            let end = grid.end_of(row, count - 1);
            let len = end - row.start as usize;
            let only_delimiters = len == (count - 1) * delimiter_len;
            let has_fault = faults.first().is_some_and(|fault| fault.start < end);
            if count == width && !only_delimiters && !has_fault && len <= MAX_RECORD_BYTES {
                self.rows.push(row);
            } else if len > MAX_RECORD_BYTES {
                return (blank, Some((row.start as usize, record_too_long(false))));
            } else if has_fault {
                let own;
                (own, faults) = faults.split_at(faults.partition_point(|fault| fault.start < end));
                if let Some(fault) = own.iter().find(|fault| spans_lines(fault, grid.text)) {
                    return (blank, Some((fault.start, explain_fault(fault, grid))));
                }
                self.bad_rows.push((row, TEXT_AFTER_QUOTE.to_owned()));
            } else if only_delimiters || count == 1 && grid.whole(row).iter().all(u8::is_ascii_whitespace) {
                blank += 1;
            } else if count > width && (width..count).all(|field| matches!(grid.raw(row, field), Some(b"" | b"\"\"")))
                || count < width && self.scan.bad_rows == BadRows::Pad
            {
                self.rows.push(row);
            } else {
                let padding = if count < width { " (--bad-rows pad would fill it)" } else { "" };
                self.bad_rows
                    .push((row, format!("the row has {}, not {width}{padding}", counted(count as u64, "field"))));
            }
        }
        (blank, faults.first().map(|fault| (fault.start, explain_fault(fault, grid))))
    }

    /// Makes room for every row's spans and fills in its key. A row whose key cannot be read becomes a bad row.
    fn place_keys(&mut self, grid: &Grid, spans: &mut Vec<Span>) {
        let stride = self.scan.fields();
        spans.resize(self.rows.len() * stride, Span::NULL);
        let verbatim_field = self.keys.verbatim_column().map(|column| grid.field_of(column));
        let empty_is_null = !grid.syntax.dialect.hive_nulls;
        let mut kept = 0;
        for index in 0..self.rows.len() {
            let row = self.rows[index];
            let in_place = verbatim_field.and_then(|field| {
                let (start, raw) = (grid.start_of(row, field), grid.raw(row, field)?);
                let inset = value_inset(raw, grid.syntax)?;
                let is_null = grid.is_null(&raw[inset..raw.len() - inset]);
                (!is_null).then(|| grid.span(start + inset, start + raw.len() - inset))
            });
            spans[kept * stride] = match in_place.map_or_else(|| self.make_key(grid, row, empty_is_null), Ok) {
                Ok(key) => key,
                Err(reason) => {
                    self.bad_rows.push((row, reason));
                    continue;
                }
            };
            self.rows[kept] = row;
            kept += 1;
        }
        self.rows.truncate(kept);
        spans.truncate(kept * stride);
    }

    #[inline]
    fn make_key(&mut self, grid: &Grid, row: Row, empty_is_null: bool) -> Result<Span, String> {
        let start = self.made.len();
        let mut matchable = true;
        for (index, part) in self.scan.key.parts.iter().enumerate() {
            let value = grid.value(row, grid.field_of(part.column), &mut self.scratch);
            matchable &= self.keys.push_part(index, value, empty_is_null, &mut self.made).map_err(|expected| {
                let shown = quoted(&String::from_utf8_lossy(value.unwrap_or_default()));
                format!("{shown} in column {} is not {expected}", part.column + 1)
            })?;
        }
        Ok(if matchable { grid.made_span(&self.made, start) } else { Span::NULL })
    }

    fn place_segment<'s>(
        &mut self,
        grid: &Grid,
        segment: &Segment,
        copyable: bool,
        spans: impl Iterator<Item = &'s mut Span>,
    ) {
        let rows = self.rows.iter().copied().zip(spans);
        let Segment::Columns { first, count, dialect } = segment else {
            for (row, span) in rows {
                let start = self.made.len();
                self.made.extend(&grid.position(row.start as usize).0.to_le_bytes());
                *span = grid.made_span(&self.made, start);
            }
            return;
        };
        let first_field = grid.field_of(*first);
        let in_order = (0..*count).all(|step| grid.field_of(first + step) == first_field + step);
        let same_rules = reads_alike(grid.syntax.dialect, dialect);
        if copyable && same_rules && in_order {
            for (row, span) in rows {
                *span = grid.span(grid.start_of(row, first_field), grid.end_of(row, first_field + count - 1));
            }
            return;
        }
        for (row, span) in rows {
            let start = self.made.len();
            for column in *first..first + count {
                if column > *first {
                    self.made.extend(dialect.delimiter.as_bytes());
                }
                let field = grid.field_of(column);
                if same_rules && let Some(raw) = grid.raw(row, field).filter(|raw| !has_stray_quote(raw, grid.syntax)) {
                    self.made.extend(raw);
                    continue;
                }
                let value = grid.value(row, field, &mut self.scratch);
                let value =
                    value.filter(|&value| !(dialect.hive_nulls && value == HIVE_NULL && self.keys.spells_null(value)));
                if !write_value(value, dialect, &mut self.made) {
                    let position = grid.position(row.start as usize);
                    Unwritable { side: self.scan.side, position, column }.write(&mut self.made);
                }
            }
            *span = grid.made_span(&self.made, start);
        }
    }
}

/// Whether a well-formed field of `input` means the same wherever it stands in `output`.
fn reads_alike(input: &Dialect, output: &Dialect) -> bool {
    input == output && input.delimiter.len() == 1
}

const TEXT_AFTER_QUOTE: &str =
    "text follows a closing quote (use --escape '\\' for \\\" inside quotes, or --quote none if quotes are plain text)";

/// A bad field that runs over lines may have swallowed rows, so it cannot just be skipped.
fn spans_lines(fault: &Fault, text: &[u8]) -> bool {
    fault.end.is_none_or(|end| text[fault.start..end].iter().copied().any(is_line_end))
}

fn explain_fault(fault: &Fault, grid: &Grid) -> Failure {
    Failure::data(match fault.end {
        _ if Some(grid.text[fault.start]) != grid.syntax.dialect.quoting.quote() => "the file ends in an escape",
        None => "a quote opens here and never closes; close it, or use --quote none if quotes are plain text",
        Some(_) => {
            "a quote opens here, and the next one, on a later line, is not at the end of a field; \
             close it, or use --quote none if quotes are plain text"
        }
    })
}

pub fn record_too_long(in_quotes: bool) -> Failure {
    let limit = MAX_RECORD_BYTES >> 20;
    Failure::data(if in_quotes {
        format!(
            "a quote opens here and does not close within {limit} MiB, the limit for a record; close it, or use --quote none"
        )
    } else {
        format!("no line end within {limit} MiB, the limit for a record; is this delimited text?")
    })
}
