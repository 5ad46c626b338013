//! The input of expressions: a batch of rows, as a format's reader holds them.

use arrow_array::ArrayRef;
use tenon_model::{CellFormat, Position};
use tenon_scalar::{Padded, Value};

use crate::record::Span;

/// Each column is either text, which is read one value at a time, or typed, and then an Arrow array. The methods from
/// `value_span` on are short cuts that a format may offer.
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

    /// The row's number among the batch's encoded columns.
    fn encoded_row(&self, row: usize) -> u32 {
        row as u32
    }

    /// Where the batch already holds a value that is neither null nor empty, exactly as it is.
    fn value_span(&self, _row: usize, _column: usize) -> Option<Span> {
        None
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
