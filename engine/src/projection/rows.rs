//! The input of a projection: rows, as a format's reader holds them.

use tenon_model::{Dialect, Form, Position, Scan};
use tenon_scalar::{Buffer, Expected, Padded, Value};

use crate::record::Span;

/// Some rows, as a format's reader has them. The methods with a default are short cuts that it may offer.
pub trait Rows {
    fn count(&self) -> usize;
    fn value<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Value<'a>;
    fn position(&self, row: usize) -> Position;
    /// The row as the rejects file shows it.
    fn whole(&self, row: usize) -> Vec<u8>;

    fn empty_is_null(&self) -> bool {
        false
    }

    /// The bytes of a value in its own Parquet type.
    #[inline(always)]
    fn native<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Option<Padded<'a>> {
        self.value(row, column, scratch).text()
    }

    fn number_in_group(&self, row: usize) -> u32 {
        row as u32
    }

    /// Where the batch already holds a value that is neither null nor empty, exactly as it is.
    fn value_span(&self, _row: usize, _column: usize) -> Option<Span> {
        None
    }

    /// For a row, where the batch already holds `count` columns from `first` on as `dialect` would write them.
    fn stretch(&self, _first: usize, _count: usize, _dialect: &Dialect) -> Option<impl Fn(usize) -> Option<Span>> {
        None::<fn(usize) -> Option<Span>>
    }

    /// A field that can be copied to an output of the rows' own form.
    fn raw(&self, _row: usize, _column: usize) -> Option<Padded<'_>> {
        None
    }

    fn has_form(&self, _form: &Form) -> bool {
        false
    }
}

/// Where records go: their spans, and the bytes that had to be made, which will lie at `base` in the batch.
pub struct Assembly<'a> {
    pub spans: &'a mut Vec<Span>,
    pub made: &'a mut Buffer,
    pub base: usize,
}

impl Assembly<'_> {
    #[inline(always)]
    pub fn span_from(&self, start: usize) -> Span {
        Span::new(self.base + start, self.base + self.made.len())
    }
}

/// The column that could not be read, and what was expected in it.
pub type Unreadable = (usize, Expected);

/// The text of a value where it is compared or added up. There `--null` counts, and so does `""` in delimited text.
#[inline(always)]
pub fn compared<'v>(scan: &Scan, rows: &impl Rows, value: Value<'v>) -> Option<Padded<'v>> {
    let is_null = |text: &Padded| {
        text.is_empty() && rows.empty_is_null() || scan.nulls.iter().any(|null| null.as_bytes() == text.bytes())
    };
    value.text().filter(|text| !is_null(text))
}
