//! Adds the values of a text file's `key=value` folders to each of its rows.

use tenon_engine::{Projector, RecordBuffer, Rows, Span};
use tenon_model::{CellFormat, Position, Result};
use tenon_scalar::{Padded, Value};

/// For `rows` that hold the first `stored` columns. `constants` are the others.
#[inline(always)]
pub fn project_with_constants<R: Rows>(
    projector: &mut Projector,
    rows: &R,
    stored: usize,
    constants: &[Option<String>],
    out: RecordBuffer,
) -> Result<()> {
    if constants.is_empty() {
        projector.project(rows, out).map(drop)
    } else {
        projector.project(&WithConstants { rows, stored, constants }, out).map(drop)
    }
}

struct WithConstants<'a, R> {
    rows: &'a R,
    stored: usize,
    constants: &'a [Option<String>],
}

impl<R: Rows> Rows for WithConstants<'_, R> {
    fn count(&self) -> usize {
        self.rows.count()
    }

    #[inline(always)]
    fn value<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Value<'a> {
        match column.checked_sub(self.stored) {
            None => self.rows.value(row, column, scratch),
            Some(index) => {
                self.constants[index].as_ref().map_or(Value::Null, |text| Value::Text(text.as_bytes().into()))
            }
        }
    }

    #[inline(always)]
    fn position(&self, row: usize) -> Position {
        self.rows.position(row)
    }

    fn whole(&self, row: usize) -> Vec<u8> {
        self.rows.whole(row)
    }

    #[inline(always)]
    fn empty_is_null(&self) -> bool {
        self.rows.empty_is_null()
    }

    fn plain_values(&self, column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        if column < self.stored { self.rows.plain_values(column) } else { None }
    }

    fn lies_in_batch(&self) -> bool {
        self.rows.lies_in_batch()
    }

    fn cells_span(&self, first: usize, count: usize, format: &CellFormat) -> Option<impl Fn(usize) -> Option<Span>> {
        if first + count <= self.stored { self.rows.cells_span(first, count, format) } else { None }
    }

    #[inline(always)]
    fn raw(&self, row: usize, column: usize) -> Option<Padded<'_>> {
        if column < self.stored { self.rows.raw(row, column) } else { None }
    }

    fn has_format(&self, form: &CellFormat) -> bool {
        self.rows.has_format(form)
    }
}
