//! Takes the columns that pass through from an input's row group, for the rows that a join has selected.
//!
//! If every row comes out exactly once, as in a lookup, a column's chunk is copied still compressed. Otherwise its pages
//! are decoded as far as values and indices, and the selected indices go to the output's encoder.

use std::sync::Arc;

use arrow_array::UInt32Array;
use parquet::errors::Result;
use tenon_engine::{Record, Selection, Span, locate_fields};
use tenon_scalar::Buffer;

use super::column::{ColumnReader, Segment};
use super::copy::RawChunk;
use super::output_schema::OutputSchema;
use super::pages::{Cells, KnownCodes, Page, Sharing};
use super::row_group::RowGroup;
use super::write::{ColumnWriter, GroupEncoder, with_cells};

/// Indices are picked this many at a time, so that they stay in the processor's cache.
const BLOCK_ROWS: usize = 4096;

/// Some rows of an input's row group, in their order there. A row may come several times.
#[derive(Clone, Copy)]
pub struct SelectedRows<'a> {
    pub output: &'a OutputSchema,
    pub group: &'a Arc<RowGroup>,
    pub rows: &'a [u32],
}

/// Some of the selected values of one column.
pub enum Picked<'a> {
    /// With the index of each among the page's values.
    Page(&'a Page, &'a [u32]),
    Array(arrow_array::ArrayRef),
}

impl SelectedRows<'_> {
    /// Gives `encoder` all the columns that pass through. Copies of whole chunks may take `room` bytes of memory.
    pub fn write(self, encoder: &mut GroupEncoder, mut room: u64) -> tenon_model::Result<()> {
        let is_whole = self.rows.len() == self.group.rows() && self.rows.iter().copied().eq(0..self.rows.len() as u32);
        for (column, field) in self.fields() {
            let writer = &mut encoder.columns[column];
            match is_whole.then(|| self.copy_chunks(column, field, &mut room)).flatten() {
                Some(chunks) => *writer = ColumnWriter::Finished(chunks),
                None => self.group.file.decode(|| self.gather(column, field, writer))?,
            }
        }
        Ok(())
    }

    /// Each output column that passes through, with the field that stores it.
    pub fn fields(self) -> impl Iterator<Item = (usize, usize)> {
        let field = move |column: usize| self.group.field_of(self.output.passed_through[column]?);
        self.output
            .passed_columns()
            .map(move |column| (column, field(column).expect("every file stores such a column")))
    }

    /// The chunks of all of a column's leaves, if none of its values needs converting.
    fn copy_chunks(self, column: usize, field: usize, room: &mut u64) -> Option<Vec<RawChunk>> {
        let SelectedRows { output, group, .. } = self;
        let leaves = output.leaves(column).zip(group.chunks(field)).map(|(leaf, chunk)| {
            RawChunk::copy(&group.file.bytes, chunk, output.parquet_schema.column(leaf), output.compression, room)
        });
        group.needs_no_conversion(field, &output.types[column]).then(|| leaves.collect())?
    }

    fn gather(self, column: usize, field: usize, writer: &mut ColumnWriter) -> Result<()> {
        let mut known = None;
        pick(&mut self.reader(column, field)?, self.rows, |picked| match (picked, &mut *writer) {
            (Picked::Page(page, indices), ColumnWriter::Pages(encoder)) => {
                // Where few rows are selected, most entries would be used once, and the encoder may do better.
                let keeps_dictionary = page.is_coded && 2 * page.values.count <= self.rows.len();
                let known = keeps_dictionary
                    .then(|| known.get_or_insert_with(|| KnownCodes::new(page.values.count, Sharing::Dictionary)));
                encoder.add(page.values.cells(), indices, known)
            }
            (Picked::Array(array), writer) => writer.add_array(&array),
            (Picked::Page(..), _) => unreachable!("pages are read only for a column that is written as pages"),
        })?;
        writer.close()
    }

    /// It gives pages only if their values are stored as the output stores them.
    pub fn reader(self, column: usize, field: usize) -> Result<ColumnReader> {
        let kind = &self.output.types[column];
        let stored = self.group.flat_chunk(field, kind).map(|(_, physical)| physical);
        ColumnReader::new(self.group, field, kind, stored == self.output.physical(column))
    }
}

/// Calls `each` with the values of some rows, in order.
pub fn pick(reader: &mut ColumnReader, rows: &[u32], mut each: impl FnMut(Picked) -> Result<()>) -> Result<()> {
    let (mut rest, mut indices) = (rows, Vec::new());
    while let Some(&next) = rest.first() {
        let end = reader.seek(next as usize)?.end;
        let count = rest[..rest.len().min(BLOCK_ROWS)].partition_point(|&row| (row as usize) < end);
        let (segment, first) = reader.segment().expect("a segment has been found");
        let rows = rest.split_off(..count).unwrap_or_default().iter().map(|&row| row - first as u32);
        indices.clear();
        match segment {
            Segment::Page(Page { indices: Some(all), .. }) => indices.extend(rows.map(|row| all[row as usize])),
            _ => indices.extend(rows),
        }
        each(match segment {
            Segment::Page(page) => Picked::Page(page, &indices),
            Segment::Array(array) => {
                Picked::Array(arrow_select::take::take(array, &UInt32Array::from(indices.clone()), None)?)
            }
        })?;
    }
    Ok(())
}

/// Replaces `rendered` by whole rows, which have a cell for every column. Without a `group`, the rows have not come from
/// the input whose columns pass through, and those are null. Returns false, having changed nothing, if the values
/// that it takes from the group are more than `max_bytes`.
pub fn complete_rows(
    output: &OutputSchema,
    group: Option<&Arc<RowGroup>>,
    selection: &Selection,
    rendered: &mut Buffer,
    max_bytes: usize,
) -> tenon_model::Result<bool> {
    let (width, own) = (output.types.len(), output.rendered_columns());
    let mut own_spans = vec![Span::NULL; selection.rendered as usize * own.len()];
    locate_fields(rendered, 0, &mut own_spans).expect("a buffer holds whole rows");
    let mut spans = vec![Span::NULL; selection.len() * width];
    for (row, &number) in spans.chunks_exact_mut(width).zip(&selection.rendered_rows) {
        own.iter().zip(&own_spans[number as usize * own.len()..]).for_each(|(&column, &span)| row[column] = span);
    }

    let (mut bytes, mut taken) = (Buffer::default(), 0);
    bytes.extend(rendered);
    if let Some(group) = group {
        let selected = SelectedRows { output, group, rows: &selection.source_rows };
        for (column, field) in selected.fields() {
            let mut places = spans[column..].iter_mut().step_by(width);
            let mut copy = |cells: Cells, indices: &[u32]| {
                let mut found = Vec::new();
                cells.locate(indices, &mut found);
                taken += found.iter().map(|span| span.len as usize).sum::<usize>();
                for (span, place) in
                    found.into_iter().zip(&mut places).filter(|(span, _)| !span.is_null() && taken <= max_bytes)
                {
                    *place = Span::new(bytes.len(), bytes.len() + span.len as usize);
                    bytes.append(span.padded_in(cells.bytes));
                }
                Ok(())
            };
            group.file.decode(|| {
                pick(&mut selected.reader(column, field)?, selected.rows, |picked| match picked {
                    Picked::Page(page, indices) => copy(page.values.cells(), indices),
                    Picked::Array(array) => with_cells(&array, &mut copy)?,
                })
            })?;
        }
    }
    if taken <= max_bytes {
        rendered.clear();
        spans.chunks_exact(width).for_each(|spans| Record { bytes: bytes.padded(), spans }.append_to(rendered));
    }
    Ok(taken <= max_bytes)
}
