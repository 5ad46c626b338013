//! Carries the columns that pass through across a shuffle, from an input's pages to the output's encoder.

use std::sync::Arc;

use parquet::errors::Result;
use tenon_engine::{ColumnCarrier, ColumnPacker, ColumnSource};
use tenon_scalar::Buffer;

use super::column::ColumnReader;
use super::output_schema::OutputSchema;
use super::packed::HeldColumn;
use super::pages::{KnownCodes, Physical, Sharing};
use super::pass_through::{Picked, SelectedRows, pick};
use super::row_group::RowGroup;
use super::write::{GroupEncoder, with_cells};

/// A dictionary is copied whole if it has at most this many entries, or if any is too long to be copied for each row.
const MAX_COPIED_ENTRIES: usize = 4096;
const MAX_REPEATED_BYTES: usize = 256;

/// The columns of one frame, in the order in which the output has them.
pub struct CarriedColumns(Vec<HeldColumn>);

impl CarriedColumns {
    /// Gives `encoder` these rows of all the columns that pass through.
    pub fn write(&self, rows: &[u32], output: &OutputSchema, encoder: &mut GroupEncoder) -> Result<()> {
        for (held, column) in self.0.iter().zip(output.passed_columns()) {
            let mut known = held.is_coded().then(|| KnownCodes::new(held.value_count(), Sharing::Any));
            encoder.columns[column].add(held.cells(), &indices_of(held, rows), known.as_mut())?;
        }
        Ok(())
    }
}

fn indices_of(column: &HeldColumn, rows: &[u32]) -> Vec<u32> {
    rows.iter().map(|&row| column.indices[row as usize]).collect()
}

fn integer_width(output: &OutputSchema, column: usize) -> Option<usize> {
    output.physical(column).filter(|physical| matches!(physical, Physical::Int32 | Physical::Int64))?.width()
}

impl ColumnCarrier for OutputSchema {
    fn packer(&self) -> Box<dyn ColumnPacker + '_> {
        let new = |column| PackedColumn { integer_width: integer_width(self, column), ..PackedColumn::default() };
        Box::new(Packer { output: self, group: None, columns: self.passed_columns().map(new).collect() })
    }

    fn unpack(&self, mut packed: &[u8], rows: usize) -> Option<ColumnSource> {
        let columns =
            self.passed_columns().map(|column| HeldColumn::unpack(&mut packed, rows, integer_width(self, column)));
        Some(Arc::new(CarriedColumns(columns.collect::<Option<_>>()?)))
    }
}

struct Packer<'a> {
    output: &'a OutputSchema,
    /// What the columns' readers are reading.
    group: Option<Arc<RowGroup>>,
    columns: Vec<PackedColumn>,
}

#[derive(Default)]
struct PackedColumn {
    held: HeldColumn,
    integer_width: Option<usize>,
    reader: Option<ColumnReader>,
    /// Where the held values have the reader's dictionary, if they have it.
    dictionary_start: Option<u32>,
}

impl PackedColumn {
    fn add_stored(&mut self, rows: &[u32]) -> Result<()> {
        let PackedColumn { held, reader, dictionary_start, .. } = self;
        pick(reader.as_mut().expect("the row group has been opened"), rows, |picked| {
            match picked {
                Picked::Page(page, indices)
                    if page.is_coded
                        && (page.values.count <= MAX_COPIED_ENTRIES || page.values.longest > MAX_REPEATED_BYTES) =>
                {
                    let copy = || held.add_values(page.values.cells(), &Vec::from_iter(0..page.values.count as u32));
                    let first = *dictionary_start.get_or_insert_with(copy);
                    held.add_coded_rows(first, indices);
                }
                Picked::Page(page, indices) => held.add_rows(page.values.cells(), indices),
                Picked::Array(array) => with_cells(&array, |cells, indices| held.add_rows(cells, indices))?,
            }
            Ok(())
        })
    }

    fn add_carried(&mut self, carried: &HeldColumn, rows: &[u32]) {
        let first = self.held.add_values(carried.cells(), &Vec::from_iter(0..carried.value_count() as u32));
        self.held.add_coded_rows(first, &indices_of(carried, rows));
    }
}

impl ColumnPacker for Packer<'_> {
    fn add(&mut self, source: &ColumnSource, rows: &[u32]) -> tenon_model::Result<()> {
        // A partition that is too large is split again.
        if let Some(CarriedColumns(carried)) = source.downcast_ref() {
            self.columns.iter_mut().zip(carried).for_each(|(own, carried)| own.add_carried(carried, rows));
            return Ok(());
        }
        let group: Arc<RowGroup> = source.clone().downcast().expect("columns come from a frame or a row group");
        group.file.decode(|| {
            if !self.group.replace(group.clone()).is_some_and(|earlier| Arc::ptr_eq(&earlier, &group)) {
                let selected = SelectedRows { output: self.output, group: &group, rows };
                for (own, (column, field)) in self.columns.iter_mut().zip(selected.fields()) {
                    (own.reader, own.dictionary_start) = (Some(selected.reader(column, field)?), None);
                }
            }
            self.columns.iter_mut().try_for_each(|column| column.add_stored(rows))
        })
    }

    fn memory_bytes(&self) -> usize {
        self.columns.iter().map(|column| column.held.memory_bytes()).sum()
    }

    fn pack(&mut self, rows: &[u32], out: &mut Buffer) {
        self.columns.iter().for_each(|column| column.held.pack(rows, column.integer_width, out));
    }

    fn clear(&mut self) {
        for column in &mut self.columns {
            column.held.clear();
            column.dictionary_start = None;
        }
    }
}
