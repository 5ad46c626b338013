//! Turns a batch of delimited text into records.
//!
//! Where the output can take a row's bytes as they are, a record's field is just a span of the batch.

use std::cmp::Ordering;

use tenon_engine::{Batch, Projector, RecordBuffer, Rows, Span};
use tenon_model::{
    BadRows, CellFormat, Dialect, Failure, HIVE_NULL, MAX_RECORD_BYTES, Position, Quoting, Result, Scan,
    TrailingDelimiters, counted,
};
use tenon_scalar::{Buffer, Padded, Value};

use super::field::{has_stray_quote, value_inset, value_of};
use super::scan::{Fault, Fields, Row};
use super::syntax::{Syntax, after_spaces, is_line_end};
use crate::text::constants::project_with_constants;
use crate::text::origin::{Origin, record_too_long};

pub struct DelimitedParser<'a> {
    scan: &'a Scan,
    projector: Projector<'a>,
    fields: Fields,
    rows: Vec<Row>,
    made: Buffer,
}

/// A scanned batch of text.
#[derive(Clone, Copy)]
struct Grid<'a> {
    /// The bytes of the batch, and the part of them that is text.
    batch: &'a [u8],
    text: &'a [u8],
    /// The bytes that may begin something other than a value: a quote, a null marker, or a space to skip.
    begins_specially: &'a [bool; 256],
    /// The text holds no escape character.
    is_unescaped: bool,
    ends: &'a [u32],
    rows: &'a [Row],
    syntax: &'a Syntax<'a>,
    origin: Origin<'a>,
    /// A stretch of fields with either of these bytes in it may mean something else where it is copied to.
    special_bytes: Option<[u8; 2]>,
    is_padded: bool,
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

    /// The field as it stands in the text, without any spaces that the dialect skips, or `None` if it
    /// only pads a short row.
    #[inline(always)]
    fn field(&self, row: Row, field: usize) -> Option<Padded<'a>> {
        let mut start = self.start_of(row, field);
        if self.syntax.dialect.skips_spaces && field > 0 {
            std::hint::cold_path();
            start = after_spaces(self.text, start);
        }
        self.field_from(start, row, field)
    }

    #[inline(always)]
    fn field_from(&self, start: usize, row: Row, field: usize) -> Option<Padded<'a>> {
        self.end_of(row, field).checked_sub(start).map(|len| Padded::new(&self.text[start..], len))
    }

    #[inline(always)]
    fn is_null(&self, field: Padded) -> bool {
        let Dialect { hive_nulls, escape_sequences, empty_is_text, .. } = *self.syntax.dialect;
        if field.is_empty() { !empty_is_text } else { *field == *HIVE_NULL && (hive_nulls || escape_sequences) }
    }

    /// For a field that may not be its own value, the part of it that is, if there is one.
    #[inline(always)]
    fn quoted_value_span(&self, row: Row, field: usize) -> Option<Span> {
        let start = self.start_of(row, field);
        let raw = self.field_from(start, row, field)?;
        let inset = value_inset(raw, self.syntax)?;
        let is_plain = raw.len() > 2 * inset && (!matches!(raw[0], b'\\' | b' ') || self.is_its_own_value(raw));
        is_plain.then(|| self.span(start + inset, start + raw.len() - inset))
    }

    #[cold]
    fn is_its_own_value(&self, field: Padded) -> bool {
        !self.is_null(field) && !self.syntax.dialect.skips_spaces
    }

    /// Whether the fields from `first` on hold nothing.
    fn is_empty_from(&self, row: Row, first: usize) -> bool {
        (first..row.fields as usize).all(|field| matches!(self.field(row, field).as_deref(), Some(b"" | b"\"\"")))
    }

    /// Whether the line holds only delimiters or only white space.
    fn is_blank(&self, row: Row) -> bool {
        (0..row.fields as usize).all(|field| self.field(row, field).is_some_and(Padded::is_empty))
            || (row.fields == 1 || self.syntax.dialect.skips_spaces)
                && self.line(row).iter().all(|byte| byte.is_ascii_whitespace() || self.syntax.delimiter == [*byte])
    }

    fn explain_field_count(&self, row: Row, width: usize, expected: usize) -> String {
        let count = row.fields as usize;
        let hides_tab = |field| self.field(row, field).is_some_and(|field| field.contains(&b'\t'));
        let advice = match self.syntax.dialect.quoting {
            _ if count >= width && self.is_empty_from(row, width) => {
                " (a stray or missing delimiter may have moved its values; if rows only end in differing numbers of \
             delimiters, use --trailing-delimiters)"
            }
            _ if count == expected => return format!("the row has a value after its last column, number {width}"),
            _ if count > width => "",
            Quoting::WithinLine(_) if (0..count).any(hides_tab) => {
                " (quotes hide a tab in it; use --quote none if they are plain text)"
            }
            _ => " (--bad-rows pad would fill it)",
        };
        format!("the row has {}, not {expected}{advice}", counted(count as u64, "field"))
    }

    /// Whether the fields from `first` to `last` are all there, and mean the same wherever they are copied to.
    #[inline(never)]
    fn copies(&self, row: Row, first: usize, last: usize) -> bool {
        let stretch = || &self.text[self.start_of(row, first)..self.end_of(row, last)];
        self.field(row, last).is_some()
            && self.special_bytes.is_none_or(|[one, other]| memchr::memchr2(one, other, stretch()).is_none())
    }

    fn line(&self, row: Row) -> &'a [u8] {
        &self.text[row.start as usize..self.end_of(row, row.fields as usize - 1)]
    }

    #[inline(always)]
    fn span(&self, start: usize, end: usize) -> Span {
        Span::new(self.origin.start + start, self.origin.start + end)
    }
}

impl Rows for Grid<'_> {
    #[inline(always)]
    fn count(&self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    fn value<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Value<'a> {
        match self.field(self.rows[row], self.field_of(column)) {
            Some(field) if !self.is_null(field) => Value::Text(value_of(field, self.syntax, scratch)),
            _ => Value::Null,
        }
    }

    #[inline(always)]
    fn position(&self, row: usize) -> Position {
        self.origin.position(self.rows[row].start as usize)
    }

    fn whole(&self, row: usize) -> Vec<u8> {
        self.line(self.rows[row]).to_vec()
    }

    #[inline(always)]
    fn empty_is_null(&self) -> bool {
        !self.syntax.dialect.hive_nulls
    }

    fn plain_values(&self, column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        let (grid, field) = (*self, self.field_of(column));
        Some((
            self.batch,
            #[inline(always)]
            move |row: usize| {
                let row = grid.rows[row];
                let (start, end) = (grid.start_of(row, field), grid.end_of(row, field));
                if start < end && grid.is_unescaped && !grid.begins_specially[usize::from(grid.text[start])] {
                    return Some(grid.span(start, end));
                }
                grid.quoted_value_span(row, field)
            },
        ))
    }

    fn lies_in_batch(&self) -> bool {
        true
    }

    fn cells_span(&self, first: usize, count: usize, format: &CellFormat) -> Option<impl Fn(usize) -> Option<Span>> {
        let (field, last) = (self.field_of(first), self.field_of(first) + count - 1);
        let in_order = (0..count).all(|step| self.field_of(first + step) == field + step);
        let (grid, all_copy) = (*self, self.special_bytes.is_none() && !self.is_padded);
        (in_order && self.has_format(format)).then_some(
            #[inline(always)]
            move |row: usize| {
                let row = grid.rows[row];
                (all_copy || self.copies(row, field, last))
                    .then(|| grid.span(grid.start_of(row, field), grid.end_of(row, last)))
            },
        )
    }

    #[inline(always)]
    fn raw(&self, row: usize, column: usize) -> Option<Padded<'_>> {
        self.field(self.rows[row], self.field_of(column)).filter(|raw| {
            self.special_bytes.is_none() || !self.syntax.has_escapes(raw) && !has_stray_quote(raw, self.syntax)
        })
    }

    fn has_format(&self, form: &CellFormat) -> bool {
        matches!(form, CellFormat::Delimited(dialect) if self.syntax.copies_to(dialect))
    }
}

impl Syntax<'_> {
    /// Whether fields without escapes can be copied. With a longer delimiter, the end of a field and the start of the
    /// delimiter after it could form another.
    fn copies_to(&self, dialect: &Dialect) -> bool {
        let Dialect { delimiter, quoting, hive_nulls, empty_is_text, skips_spaces, .. } = self.dialect;
        (delimiter, quoting, hive_nulls) == (&dialect.delimiter, &dialect.quoting, &dialect.hive_nulls)
            && (empty_is_text, skips_spaces) == (&dialect.empty_is_text, &dialect.skips_spaces)
            && dialect.escape.is_none()
            && delimiter.len() == 1
    }
}

impl<'a> DelimitedParser<'a> {
    pub fn new(scan: &'a Scan) -> Result<Self> {
        Ok(DelimitedParser {
            scan,
            projector: Projector::new(scan)?,
            fields: Default::default(),
            rows: Default::default(),
            made: Default::default(),
        })
    }

    pub fn make(&mut self, batch: &mut Batch, origin: Origin, dialect: &Dialect) -> Result<()> {
        let (text, syntax) = (origin.checked_text(&batch.bytes, self.scan.table)?.as_bytes(), &Syntax::new(dialect));
        let mut fields = std::mem::take(&mut self.fields);
        fields.scan(text, syntax);
        let stray_quote =
            dialect.quoting.quote().filter(|_| !fields.regular && !matches!(dialect.quoting, Quoting::Strict(_)));
        let special_bytes = fields.escape.or(stray_quote).map(|byte| [byte, stray_quote.unwrap_or(byte)]);
        let mut is_padded = false;
        let mut begins_specially = [false; 256];
        [b'\\', b' ']
            .into_iter()
            .chain(dialect.quoting.quote())
            .for_each(|byte| begins_specially[usize::from(byte)] = true);
        let empty = Grid {
            batch: batch.bytes.padded(),
            text,
            begins_specially: &begins_specially,
            is_unescaped: fields.escape.is_none(),
            ends: &[],
            rows: &[],
            syntax,
            origin,
            special_bytes,
            is_padded,
        };
        let unsorted = Grid { ends: fields.ends(), ..empty };
        let width = self.scan.width - origin.file.constants.len();
        let (blank, fatal) = self.sort_out_rows(&fields, &unsorted, width);
        if self.scan.bad_rows == BadRows::Pad {
            for row in self.rows.iter_mut().filter(|row| (row.fields as usize) < width) {
                *row = fields.pad(*row, width);
                is_padded = true;
            }
        }

        self.made.clear();
        let grid = Grid { ends: fields.ends(), rows: &self.rows, is_padded, ..empty };
        let out = RecordBuffer { spans: &mut batch.spans, made: &mut self.made, base: batch.bytes.len() };
        project_with_constants(&mut self.projector, &grid, width, &origin.file.constants, out)?;
        batch.bytes.extend(&self.made);
        batch.counts.blank = blank;
        self.fields = fields;
        self.projector.finish(batch)?;
        fatal.map_or(Ok(()), |(offset, failure)| Err(failure.at(self.scan.table, origin.position(offset))))
    }

    /// Divides the rows into good, bad and blank ones, and stops at a fault after which no row can be trusted.
    fn sort_out_rows(&mut self, fields: &Fields, grid: &Grid, width: usize) -> (u64, Option<(usize, Failure)>) {
        let Dialect { trailing_delimiters, skips_spaces, empty_is_text, .. } = *grid.syntax.dialect;
        let delimiter_len = grid.syntax.delimiter.len();
        let expected = if let TrailingDelimiters::Exactly(spare) = trailing_delimiters { width + spare } else { width };
        let mut faults = fields.faults.as_slice();
        let is_usual = fields.regular && expected == width && !skips_spaces && grid.text.len() <= MAX_RECORD_BYTES;
        if is_usual && fields.full_rows(grid.text, width, &mut self.rows) {
            return (0, None);
        }
        let mut blank = 0;
        let mut reject = |row: Row, reason: String| {
            self.projector.reject(grid.origin.position(row.start as usize), reason, grid.line(row));
        };
        self.rows.clear();
        for row in fields.rows(grid.text, expected) {
            let count = row.fields as usize;
            let end = grid.end_of(row, count - 1);
            let len = end - row.start as usize;
            let may_be_blank = len == (count - 1) * delimiter_len || skips_spaces;
            let has_fault = faults.first().is_some_and(|fault| fault.start < end);
            let ends_as_expected = || expected == width || grid.is_empty_from(row, width);
            if count == expected && !may_be_blank && !has_fault && len <= MAX_RECORD_BYTES && ends_as_expected() {
                self.rows.push(row);
            } else if len > MAX_RECORD_BYTES {
                return (blank, Some((row.start as usize, record_too_long(false))));
            } else if has_fault {
                let own;
                (own, faults) = faults.split_at(faults.partition_point(|fault| fault.start < end));
                if let Some(fault) = own.iter().find(|fault| spans_lines(fault, grid.text)) {
                    return (blank, Some((fault.start, explain_fault(fault, grid))));
                }
                reject(row, if skips_spaces { TEXT_AFTER_SPACED_QUOTE } else { TEXT_AFTER_QUOTE }.to_owned());
            } else if grid.is_blank(row) && !(empty_is_text && count == expected) {
                blank += 1;
            } else {
                let fits = match count.cmp(&expected) {
                    Ordering::Less => self.scan.bad_rows == BadRows::Pad,
                    Ordering::Equal => true,
                    Ordering::Greater => trailing_delimiters == TrailingDelimiters::Any,
                };
                if fits && grid.is_empty_from(row, width) {
                    self.rows.push(row);
                } else {
                    reject(row, grid.explain_field_count(row, width, expected));
                }
            }
        }
        (blank, faults.first().map(|fault| (fault.start, explain_fault(fault, grid))))
    }
}

const TEXT_AFTER_QUOTE: &str =
    "text follows a closing quote (use --escape '\\' for \\\" inside quotes, or --quote none if quotes are plain text)";

const TEXT_AFTER_SPACED_QUOTE: &str =
    "text follows a closing quote (name the delimiter with -d if the spaces and quotes after it are plain text)";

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
