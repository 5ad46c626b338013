//! Finished groups as a table, from which a projection makes the rows of the output.

use arrow_array::ArrayRef;
use tenon_model::{DataType, NULL_PART, PART_SEPARATOR, Position};
use tenon_scalar::{Buffer, Padded, Value, read_ordinal_key};

use crate::expr::column::{Column, Quotes, Spans};
use crate::expr::ordinals::from_ordinals;
use crate::expr::rows::Rows;
use crate::record::Span;

/// The aggregates, then the parts of the key.
pub struct Results {
    pub columns: Vec<Column>,
    pub count: usize,
}

/// Reads keys back into one column for each part.
pub fn key_columns<'a>(keys: impl ExactSizeIterator<Item = Padded<'a>>, types: &[DataType]) -> Vec<Column> {
    let (mut bytes, mut parts) = (Buffer::default(), vec![vec![Span::NULL; keys.len()]; types.len()]);
    for (row, mut key) in keys.enumerate() {
        let mut start = bytes.len();
        bytes.append(key);
        for spans in &mut parts {
            let len = key.position(PART_SEPARATOR).unwrap_or(key.len());
            if len != 1 || key[0] != NULL_PART {
                spans[row] = Span::new(start, start + len);
            }
            (key, start) = (key.after(key.len().min(len + 1)), start + len + 1);
        }
    }
    let bytes = arrow_buffer::Buffer::from_vec(bytes.into_padded_vec());
    let column = |(spans, data_type): (Vec<Span>, &DataType)| {
        let quotes = if *data_type == DataType::Number { Quotes::UnlessFinite } else { Quotes::Always };
        let text = Spans { bytes: bytes.clone(), spans, quotes };
        if data_type.is_held_as_text() {
            return Column::Spans(text);
        }
        let ordinals = (0..text.spans.len()).map(|row| read_ordinal_key(&text.get(row)?)).collect();
        Column::Arrow(from_ordinals(&ordinals, data_type, |_| unreachable!("each key came from this type")))
    };
    parts.into_iter().zip(types).map(column).collect()
}

impl Rows for Results {
    fn count(&self) -> usize {
        self.count
    }

    #[inline]
    fn value<'a>(&'a self, row: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        if let Column::Spans(text) = &self.columns[column] { text.value(row) } else { Value::Null }
    }

    fn array(&self, column: usize) -> Option<&ArrayRef> {
        if let Column::Arrow(array) = &self.columns[column] { Some(array) } else { None }
    }

    fn plain_values(&self, column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        let Column::Spans(text) = &self.columns[column] else { return None };
        text.plain_values()
    }

    fn position(&self, _: usize) -> Position {
        Position::NONE
    }

    fn whole(&self, _: usize) -> Vec<u8> {
        Vec::new()
    }
}
