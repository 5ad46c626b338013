//! The input of expressions: a batch of rows, as a format's reader holds them.

use arrow_array::ArrayRef;
use tenon_model::{CellFormat, Position};
use tenon_scalar::{Padded, Value};

use crate::record::Span;

/// A column that is stored as indices into a dictionary. One beyond the dictionary stands for null.
#[derive(Clone, Copy)]
pub struct Codes<'a> {
    pub of_rows: &'a [u32],
    pub dictionary_len: usize,
}

/// Each column is either text, which is read one value at a time, or typed, and then an Arrow array. The methods from
/// `plain_values` on are short cuts that a format may offer.
pub trait Rows {
    fn count(&self) -> usize;
    fn position(&self, row: usize) -> Position;
    /// The row as the rejects file shows it.
    fn whole(&self, row: usize) -> Vec<u8>;

    /// A value of a column that has no array. `scratch` is room for one that must be unescaped.
    fn value<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Value<'a>;

    fn array(&self, _column: usize) -> Option<&ArrayRef> {
        None
    }

    /// Whether empty text counts as null wherever it is compared or computed with.
    fn empty_is_null(&self) -> bool {
        false
    }

    /// The number of the first row in the batch's source.
    fn first_source_row(&self) -> u32 {
        0
    }

    /// Only the first rows, if that spares converting the others.
    fn first(&self, _count: usize) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// Only these rows, if that spares converting the others.
    fn pick(&self, _rows: &[u32]) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// Some bytes, and where they hold each entry that a text column's codes stand for.
    fn text_dictionary(&self, _column: usize) -> Option<(&[u8], &[Span])> {
        None
    }

    /// The entries that a typed column's codes stand for, if they are few enough that each is worth converting.
    fn dictionary(&self, _column: usize) -> Option<&ArrayRef> {
        None
    }

    /// All rows of one batch must have the same dictionary.
    fn codes(&self, _column: usize) -> Option<Codes<'_>> {
        None
    }

    /// Some bytes, and for a row, where they hold its value exactly as it is. Any row may be missing there, and one whose
    /// value is null or empty always is.
    fn plain_values(&self, _column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        None::<(_, fn(usize) -> Option<Span>)>
    }

    /// Whether the bytes of `plain_values` are the batch's own, so that a record can point at them.
    fn lies_in_batch(&self) -> bool {
        false
    }

    /// For a row, where the batch already holds `count` columns from `first` on, as `format` would write them.
    fn cells_span(&self, _first: usize, _count: usize, _format: &CellFormat) -> Option<impl Fn(usize) -> Option<Span>> {
        None::<fn(usize) -> Option<Span>>
    }

    /// Whether the rows' own cells are in this format, so that `raw` can be copied.
    fn has_format(&self, _format: &CellFormat) -> bool {
        false
    }

    /// A cell as it stands in the input.
    fn raw(&self, _row: usize, _column: usize) -> Option<Padded<'_>> {
        None
    }
}
