//! Some rows of a row group, as the engine reads them.

use std::cell::OnceCell;
use std::ops::Range;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use tenon_engine::{Codes, Rows, Span, text_of_value};
use tenon_model::Position;
use tenon_scalar::Value;

use super::column::{ColumnReader, Segment};
use super::pages::{Page, Values};
use super::row_group::RowGroup;
use super::types::ColumnType;

pub struct ParquetRows<'a> {
    group: &'a RowGroup,
    /// In the row group.
    rows: Range<usize>,
    /// For each column of the table.
    columns: Vec<ColumnRows<'a>>,
    read: &'a [(usize, Option<ColumnReader>)],
}

enum ColumnRows<'a> {
    /// The column is not read, or the file lacks it.
    Absent,
    /// The value of a `key=value` folder.
    Constant(&'a str),
    /// Text is read where it lies in its page.
    Text(PageRows<'a>),
    /// Other values become an array when one is first asked for.
    Typed(PageRows<'a>, &'a ColumnType, OnceCell<ArrayRef>),
    Array(ArrayRef, &'a ColumnType),
}

struct PageRows<'a> {
    page: &'a Page,
    values: &'a Values,
    /// In the page.
    rows: Range<usize>,
}

impl<'a> ParquetRows<'a> {
    /// `read` are the columns that are read, each with a reader that stands at all of `rows`, if the file stores it.
    pub fn new(
        group: &'a RowGroup,
        rows: Range<usize>,
        width: usize,
        read: &'a [(usize, Option<ColumnReader>)],
    ) -> Self {
        let mut columns: Vec<_> = (0..width).map(|_| ColumnRows::Absent).collect();
        for (column, reader) in read {
            columns[*column] = match reader.as_ref().and_then(|reader| Some((reader.segment()?, &reader.kind))) {
                None => group.constant_of(*column).map_or(ColumnRows::Absent, ColumnRows::Constant),
                Some(((Segment::Array(array), first), kind)) => {
                    ColumnRows::Array(array.slice(rows.start - first, rows.len()), kind)
                }
                Some(((Segment::Page(page), first), kind)) => {
                    let own = PageRows { page, values: &page.values, rows: rows.start - first..rows.end - first };
                    if kind.data_type() == DataType::Utf8 {
                        ColumnRows::Text(own)
                    } else {
                        ColumnRows::Typed(own, kind, OnceCell::new())
                    }
                }
            };
        }
        ParquetRows { group, rows, columns, read }
    }
}

impl Rows for ParquetRows<'_> {
    fn count(&self) -> usize {
        self.rows.len()
    }

    #[inline(always)]
    fn value<'a>(&'a self, row: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        match &self.columns[column] {
            ColumnRows::Text(PageRows { page, values, rows }) => {
                values.string(page.index_of(rows.start + row)).map_or(Value::Null, Value::Text)
            }
            ColumnRows::Constant(text) => Value::Text(text.as_bytes().into()),
            _ => Value::Null,
        }
    }

    fn array(&self, column: usize) -> Option<&ArrayRef> {
        match &self.columns[column] {
            ColumnRows::Typed(PageRows { page, values, rows }, kind, array) => {
                Some(array.get_or_init(|| values.to_array(rows.clone(), page.indices.as_deref(), &kind.data_type())))
            }
            ColumnRows::Array(array, _) => Some(array),
            _ => None,
        }
    }

    fn plain_values(&self, column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        let ColumnRows::Text(PageRows { page, values, rows }) = &self.columns[column] else { return None };
        let (first, spans) = (rows.start, values.string_spans());
        let find =
            move |row: usize| spans.get(page.index_of(first + row) as usize).copied().filter(|span| span.len > 0);
        Some((values.cells().bytes, find))
    }

    fn first(&self, count: usize) -> Option<Self> {
        Some(ParquetRows::new(self.group, self.rows.start..self.rows.start + count, self.columns.len(), self.read))
    }

    fn dictionary(&self, column: usize) -> Option<&ArrayRef> {
        let ColumnRows::Typed(PageRows { page, values, .. }, kind, _) = &self.columns[column] else { return None };
        (page.is_coded && 3 * values.count <= self.group.rows()).then(|| values.as_array(|| kind.data_type()))
    }

    fn codes(&self, column: usize) -> Option<Codes<'_>> {
        let (ColumnRows::Text(own) | ColumnRows::Typed(own, ..)) = &self.columns[column] else { return None };
        let indices = own.page.indices.as_ref().filter(|_| own.page.is_coded)?;
        Some(Codes { of_rows: &indices[own.rows.clone()], dictionary_len: own.values.count })
    }

    fn position(&self, row: usize) -> Position {
        Position::new(self.group.input.index, self.group.first_row + (self.rows.start + row) as u64)
    }

    /// Only the columns that the job has read.
    fn whole(&self, row: usize) -> Vec<u8> {
        let values = self.columns.iter().enumerate().map(|(column, own)| match (own, self.array(column)) {
            (ColumnRows::Typed(_, kind, _) | ColumnRows::Array(_, kind), Some(array)) => {
                text_of_value(array, &kind.logical_type(), row)
            }
            _ => self.value(row, column, &mut Vec::new()).bytes().to_vec(),
        });
        values.collect::<Vec<_>>().join(&b","[..])
    }

    fn first_source_row(&self) -> u32 {
        self.rows.start as u32
    }
}
