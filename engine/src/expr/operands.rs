//! The text of the selected rows of a column, wherever it lies. Functions read it from here, so that each is compiled
//! once and not once for every format.

use tenon_scalar::{Buffer, Padded};

use super::column::Column;
use super::rows::Rows;
use crate::record::Span;

/// Marks the start of a span as one in `made`.
const MADE: u32 = 1 << 31;

pub struct TextOperands<'a> {
    found: &'a [u8],
    /// The values that do not stand in the input as they are.
    made: Buffer,
    spans: Vec<Span>,
}

impl<'a> TextOperands<'a> {
    pub fn gather(column: &'a Column, rows: &'a impl Rows, selected: &[u32]) -> Self {
        let (mut made, mut scratch) = (Buffer::default(), Vec::new());
        let mut make = |row: usize| {
            let Some(text) = column.operand(rows, row, &mut scratch) else { return Span::NULL };
            made.append(text);
            Span { start: (made.len() - text.len()) as u32 | MADE, len: text.len() as u32 }
        };
        let (found, spans) = match column {
            Column::Spans(spans) if let Some(plain) = spans.plain_values() => find_all(plain, selected, &mut make),
            _ if let Some(plain) = column.whole_input().and_then(|index| rows.plain_values(index)) => {
                find_all(plain, selected, &mut make)
            }
            _ => find_all((&[], |_| None), selected, &mut make),
        };
        TextOperands { found, made, spans }
    }

    pub fn of_dictionary((found, spans): (&'a [u8], &[Span])) -> Self {
        TextOperands { found, made: Buffer::default(), spans: spans.to_vec() }
    }

    /// The text of the `nth` selected row.
    #[inline(always)]
    pub fn get(&self, nth: usize) -> Option<Padded<'_>> {
        let span = self.spans[nth];
        if span.start < MADE {
            return Some(span.padded_in(self.found));
        }
        (!span.is_null()).then(|| Span { start: span.start & !MADE, ..span }.padded_in(self.made.padded()))
    }
}

#[inline(never)]
fn find_all<'a>(
    (bytes, find): (&'a [u8], impl Fn(usize) -> Option<Span>),
    selected: &[u32],
    make: &mut dyn FnMut(usize) -> Span,
) -> (&'a [u8], Vec<Span>) {
    (bytes, selected.iter().map(|&row| find(row as usize).unwrap_or_else(|| make(row as usize))).collect())
}

/// An input of a function.
pub enum Operand<'a> {
    /// By the place of a row among the selected ones.
    Text(TextOperands<'a>),
    /// By row.
    Array(&'a arrow_array::ArrayRef),
}

impl<'a> Operand<'a> {
    pub fn of(column: &'a Column, rows: &'a impl Rows, selected: &[u32]) -> Self {
        match column {
            Column::Arrow(array) => Operand::Array(array),
            text => Operand::Text(TextOperands::gather(text, rows, selected)),
        }
    }

    pub fn array(&self) -> &'a arrow_array::ArrayRef {
        let Operand::Array(array) = self else { unreachable!("the operand is compiled as an array") };
        array
    }

    pub fn text(&self) -> &TextOperands<'a> {
        let Operand::Text(text) = self else { unreachable!("the operand is compiled as text") };
        text
    }
}
