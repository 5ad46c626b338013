//! One row group of an input, and how its columns map to its table's.

use std::sync::Arc;

use parquet::file::metadata::ColumnChunkMetaData;
use tenon_model::InputFile;

use super::calendar::Calendar;
use super::file::{ParquetFile, TypedColumns};
use super::pages::Physical;
use super::types::{ColumnType, Kind};

pub struct RowGroup {
    pub file: Arc<ParquetFile>,
    pub input: Arc<InputFile>,
    pub index: usize,
    /// The table's columns, if the file's must be converted to them.
    pub table: Option<Arc<TypedColumns>>,
    /// The number in the file of its first row.
    pub first_row: u64,
}

impl RowGroup {
    pub fn rows(&self) -> usize {
        self.file.groups()[self.index].num_rows().max(0) as usize
    }

    /// The mean size of a row in uncompressed pages. A value from a dictionary may be far longer than its code.
    pub fn row_bytes(&self) -> usize {
        let about = &self.file.groups()[self.index];
        (about.total_byte_size().max(0) as usize / self.rows().max(1)).min(1 << 30) + 8 * about.num_columns()
    }

    /// Where the file stores a column of its table, if it does.
    pub fn field_of(&self, column: usize) -> Option<usize> {
        Some(self.place_of(column)).filter(|&field| field < self.file.columns.len())
    }

    /// For a column that the file does not store, the value that its `key=value` folder gives, if one does.
    pub fn constant_of(&self, column: usize) -> Option<&str> {
        self.input.constants[self.place_of(column).checked_sub(self.file.columns.len())?].as_deref()
    }

    fn place_of(&self, column: usize) -> usize {
        self.input.field_order.as_ref().map_or(column, |order| order[column])
    }

    /// The table's type for a column that the file stores as `field`.
    pub fn type_of(&self, column: usize, field: usize) -> &ColumnType {
        self.table.as_ref().map_or(&self.file.columns[field].1, |table| &table[column].1)
    }

    /// The chunk of each leaf of a field.
    pub fn chunks(&self, field: usize) -> impl Iterator<Item = &ColumnChunkMetaData> {
        self.file.leaves(field).map(|leaf| self.file.groups()[self.index].column(leaf))
    }

    /// Whether a field's stored values are values of `kind` as they stand.
    pub fn needs_no_conversion(&self, field: usize, kind: &ColumnType) -> bool {
        let (_, own) = &self.file.columns[field];
        own.has_values_like(kind)
            && own.leaves().iter().all(|leaf| leaf.calendar == Calendar::Gregorian && !leaf.is_int96)
    }

    /// A field's only chunk, if its pages can be read as values of `kind` without the library.
    pub fn flat_chunk(&self, field: usize, kind: &ColumnType) -> Option<(&ColumnChunkMetaData, Physical)> {
        let is_flat = matches!(self.file.columns[field].1.kind, Kind::Leaf(_)) && self.needs_no_conversion(field, kind);
        let chunk = self.chunks(field).next().filter(|_| is_flat)?;
        Some((chunk, Physical::of(chunk.column_descr(), &kind.data_type())?))
    }
}
