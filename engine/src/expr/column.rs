//! The values of one expression for a batch of rows.

use arrow_array::Array;
use arrow_array::{ArrayRef, BinaryArray};
use arrow_buffer::NullBuffer;
use tenon_model::DataType;
use tenon_scalar::{Buffer, Padded, Value};

use super::rows::Rows;
use crate::record::Span;

#[derive(Clone)]
pub enum Column {
    /// Text that is still in the input, and is read from there when it is needed. Unless `is_null` is empty, it marks
    /// further rows as null.
    Input {
        index: usize,
        is_null: Vec<bool>,
    },
    Spans(Spans),
    Arrow(ArrayRef),
}

impl Column {
    /// For a column of text or bytes.
    #[inline(always)]
    pub fn value<'a>(&'a self, rows: &'a impl Rows, row: usize, scratch: &'a mut Vec<u8>) -> Value<'a> {
        match self {
            Column::Input { index, is_null } if is_null.get(row) != Some(&true) => rows.value(row, *index, scratch),
            Column::Spans(spans) => spans.value(row),
            _ => Value::Null,
        }
    }

    /// Its text where that is compared or computed with.
    #[inline(always)]
    pub fn operand<'a>(&'a self, rows: &'a impl Rows, row: usize, scratch: &'a mut Vec<u8>) -> Option<Padded<'a>> {
        let is_null = |text: &Padded| text.is_empty() && rows.empty_is_null() && matches!(self, Column::Input { .. });
        self.value(rows, row, scratch).text().filter(|text| !is_null(text))
    }

    /// The column of the input that holds all its values unchanged.
    pub fn whole_input(&self) -> Option<usize> {
        match self {
            Column::Input { index, is_null } if is_null.is_empty() => Some(*index),
            _ => None,
        }
    }

    /// The column of the input that holds this row's value unchanged.
    #[inline(always)]
    pub fn input_index(&self, row: usize) -> Option<usize> {
        match self {
            Column::Input { index, is_null } if is_null.get(row) != Some(&true) => Some(*index),
            _ => None,
        }
    }

    pub fn array(&self) -> &ArrayRef {
        let Column::Arrow(array) = self else { unreachable!("the expression has a type of its own") };
        array
    }
}

/// Text or bytes, as spans of one buffer.
#[derive(Clone)]
pub struct Spans {
    pub bytes: arrow_buffer::Buffer,
    pub spans: Vec<Span>,
    pub quotes: Quotes,
}

/// Whether JSON needs quotes around the values.
#[derive(Clone, Copy)]
pub enum Quotes {
    Always,
    Never,
    /// They are numbers, apart from NaN and the infinities.
    UnlessFinite,
    /// Those that need none start with a mark.
    UnlessMarked,
}

impl Quotes {
    pub fn of(data_type: &DataType) -> Quotes {
        if *data_type == DataType::Number { Quotes::Never } else { Quotes::Always }
    }
}

impl Spans {
    /// What a function may make of one batch, so that its spans can still address it.
    pub const MAX_BYTES: usize = 1 << 30;

    /// Has `write` append the value of each of `rows`, and say whether it has one. The other rows are null.
    #[inline(always)]
    pub fn build(
        count: usize,
        rows: impl Iterator<Item = usize>,
        quotes: Quotes,
        mut write: impl FnMut(usize, &mut Buffer) -> bool,
    ) -> Spans {
        let (mut bytes, mut spans) = (Buffer::default(), vec![Span::NULL; count]);
        bytes.append_room(10 * rows.size_hint().0);
        bytes.clear();
        for row in rows {
            let start = bytes.len();
            if write(row, &mut bytes) {
                spans[row] = Span::new(start, bytes.len());
            }
        }
        Spans { bytes: arrow_buffer::Buffer::from_vec(bytes.into_padded_vec()), spans, quotes }
    }

    /// The values of an array, without a copy.
    pub fn of_binary(array: &BinaryArray) -> Spans {
        let spans = array.value_offsets().windows(2).map(|ends| Span::new(ends[0] as usize, ends[1] as usize));
        Spans { bytes: array.values().clone(), spans: spans.collect(), quotes: Quotes::Always }
            .with_nulls(array.nulls())
    }

    /// An index beyond the values gives null.
    pub fn take(&self, indices: &[u32]) -> Spans {
        let spans = indices.iter().map(|&index| self.spans.get(index as usize).copied().unwrap_or(Span::NULL));
        Spans { bytes: self.bytes.clone(), spans: spans.collect(), quotes: self.quotes }
    }

    pub fn with_nulls(mut self, nulls: Option<&NullBuffer>) -> Spans {
        if let Some(nulls) = nulls {
            (!nulls.inner()).set_indices().for_each(|row| self.spans[row] = Span::NULL);
        }
        self
    }

    #[inline(always)]
    pub fn get(&self, row: usize) -> Option<Padded<'_>> {
        let span = self.spans[row];
        (!span.is_null()).then(|| span.padded_in(&self.bytes))
    }

    /// As in [`Rows`].
    pub fn plain_values(&self) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        let find = |row: usize| Some(self.spans[row]).filter(|span| span.len > 0);
        (!matches!(self.quotes, Quotes::UnlessMarked)).then_some((&self.bytes[..], find))
    }

    #[inline(always)]
    pub fn value(&self, row: usize) -> Value<'_> {
        let Some(text) = self.get(row) else { return Value::Null };
        match self.quotes {
            Quotes::Never => Value::Bare(text),
            Quotes::UnlessFinite if text.last().is_some_and(u8::is_ascii_digit) => Value::Bare(text),
            Quotes::UnlessMarked => Value::from_marked(text.bytes()),
            _ => Value::Text(text),
        }
    }
}
