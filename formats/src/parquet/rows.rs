//! Some rows of a row group, as the engine reads them.

use std::cell::OnceCell;
use std::ops::Range;
use std::rc::Rc;

use arrow_array::ArrayRef;
use arrow_schema::DataType;
use tenon_engine::{Codes, Rows, Span, text_of_value};
use tenon_model::Position;
use tenon_scalar::Value;

use super::column::{ColumnReader, Segment};
use super::pages::Page;
use super::row_group::RowGroup;
use super::types::ColumnType;

pub struct ParquetRows<'a> {
    group: &'a RowGroup,
    /// In the row group.
    rows: Range<usize>,
    /// Those of `rows` that it holds, counted from their start, unless it holds them all.
    picks: Option<Rc<[u32]>>,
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
    /// In the page.
    rows: Range<usize>,
    picks: Option<Rc<[u32]>>,
    picked_indices: OnceCell<Vec<u32>>,
}

impl PageRows<'_> {
    /// The index of each row's value. Without any, the values are those of `rows`.
    #[inline(always)]
    fn indices(&self) -> Option<&[u32]> {
        let Some(picks) = &self.picks else { return Some(&self.page.indices.as_ref()?[self.rows.clone()]) };
        let index_of = |&row: &u32| self.page.index_of(self.rows.start + row as usize);
        Some(self.picked_indices.get_or_init(|| picks.iter().map(index_of).collect()))
    }

    #[inline(always)]
    fn index_finder(&self) -> impl Fn(usize) -> u32 {
        let (first, indices) = (self.rows.start, self.indices());
        move |row| indices.map_or((first + row) as u32, |indices| indices[row])
    }

    fn to_array(&self, data_type: &DataType) -> ArrayRef {
        let indices = self.indices();
        self.page.values.to_array(indices.map_or(self.rows.clone(), |indices| 0..indices.len()), indices, data_type)
    }
}

impl<'a> ParquetRows<'a> {
    /// `read` are the columns that are read, each with a reader that stands at all of `rows`, if the file stores it.
    pub fn new(
        group: &'a RowGroup,
        rows: Range<usize>,
        width: usize,
        read: &'a [(usize, Option<ColumnReader>)],
    ) -> Self {
        Self::with_picks(group, rows, None, width, read)
    }

    /// Only columns that are read as pages can have `picks`.
    fn with_picks(
        group: &'a RowGroup,
        rows: Range<usize>,
        picks: Option<Rc<[u32]>>,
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
                    let rows = rows.start - first..rows.end - first;
                    let own = PageRows { page, rows, picks: picks.clone(), picked_indices: OnceCell::new() };
                    if kind.data_type() == DataType::Utf8 {
                        ColumnRows::Text(own)
                    } else {
                        ColumnRows::Typed(own, kind, OnceCell::new())
                    }
                }
            };
        }
        ParquetRows { group, rows, picks, columns, read }
    }

    /// Counted from the start of `rows`.
    fn offset_of(&self, row: usize) -> usize {
        self.picks.as_ref().map_or(row, |picks| picks[row] as usize)
    }
}

impl Rows for ParquetRows<'_> {
    fn count(&self) -> usize {
        self.picks.as_ref().map_or(self.rows.len(), |picks| picks.len())
    }

    #[inline(always)]
    fn value<'a>(&'a self, row: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        match &self.columns[column] {
            ColumnRows::Text(own) => own.page.values.string(own.index_finder()(row)).map_or(Value::Null, Value::Text),
            ColumnRows::Constant(text) => Value::Text(text.as_bytes().into()),
            _ => Value::Null,
        }
    }

    fn array(&self, column: usize) -> Option<&ArrayRef> {
        match &self.columns[column] {
            ColumnRows::Typed(own, kind, array) => Some(array.get_or_init(|| own.to_array(&kind.data_type()))),
            ColumnRows::Array(array, _) => Some(array),
            _ => None,
        }
    }

    fn plain_values(&self, column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        let ColumnRows::Text(own) = &self.columns[column] else { return None };
        let (index_of, spans) = (own.index_finder(), own.page.values.string_spans());
        let find = move |row: usize| spans.get(index_of(row) as usize).copied().filter(|span| span.len > 0);
        Some((own.page.values.cells().bytes, find))
    }

    fn first(&self, count: usize) -> Option<Self> {
        let (rows, picks) = match &self.picks {
            Some(picks) => (self.rows.clone(), Some(picks[..count].into())),
            None => (self.rows.start..self.rows.start + count, None),
        };
        Some(ParquetRows::with_picks(self.group, rows, picks, self.columns.len(), self.read))
    }

    fn pick(&self, rows: &[u32]) -> Option<Self> {
        let picks = || rows.iter().map(|&row| self.offset_of(row as usize) as u32).collect();
        (!self.columns.iter().any(|column| matches!(column, ColumnRows::Array(..)))).then(|| {
            ParquetRows::with_picks(self.group, self.rows.clone(), Some(picks()), self.columns.len(), self.read)
        })
    }

    fn dictionary(&self, column: usize) -> Option<&ArrayRef> {
        let ColumnRows::Typed(PageRows { page, .. }, kind, _) = &self.columns[column] else { return None };
        (page.is_coded && 3 * page.values.count <= self.group.rows()).then(|| page.values.as_array(|| kind.data_type()))
    }

    fn text_dictionary(&self, column: usize) -> Option<(&[u8], &[Span])> {
        let ColumnRows::Text(PageRows { page, .. }) = &self.columns[column] else { return None };
        page.is_coded.then(|| (page.values.cells().bytes, page.values.string_spans()))
    }

    fn codes(&self, column: usize) -> Option<Codes<'_>> {
        let (ColumnRows::Text(own) | ColumnRows::Typed(own, ..)) = &self.columns[column] else { return None };
        let of_rows = own.page.is_coded.then(|| own.indices())??;
        Some(Codes { of_rows, dictionary_len: own.page.values.count })
    }

    fn position(&self, row: usize) -> Position {
        Position::new(self.group.input.index, self.group.first_row + (self.rows.start + self.offset_of(row)) as u64)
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
