//! Encodes rows of binary cells as row groups.
//!
//! When the probe side of a broadcast join is Parquet, its columns are only *borrowed*: a row holds its number in the
//! input's row group. If every row then comes out exactly once, as in a lookup, those columns are copied still
//! compressed, and are never decoded at all.

use std::io::Write;
use std::sync::Arc;

use arrow_array::{ArrayRef, UInt32Array};
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::errors::{ParquetError, Result};
use tenon_engine::{Span, locate_fields, to_array};

use super::calendar::Calendar;
use super::convert::convert;
use super::copy::RawChunk;
use super::flat::FlatColumn;
use super::footer::FileWriter;
use super::output_schema::OutputSchema;
use super::read::RowGroup;

const BATCH_ROWS: usize = 4096;
/// A row group in the making.
pub struct GroupEncoder<'a> {
    output: &'a OutputSchema,
    writers: Vec<ArrowColumnWriter>,
    /// For each leaf, what takes the place of its writer.
    flat: Vec<Option<FlatColumn>>,
    /// The borrowed row of each row so far, in rising order.
    numbers: Vec<u32>,
    rows: usize,
    spans: Vec<Span>,
}

/// A row group, ready to be appended to a file.
pub struct Encoded {
    chunks: Vec<ColumnChunk>,
    rows: u64,
}

enum ColumnChunk {
    Made(Box<ArrowColumnChunk>),
    Raw(Box<RawChunk>),
}

impl<'a> GroupEncoder<'a> {
    pub fn new(output: &'a OutputSchema) -> Result<Self> {
        let leaves = &output.parquet_schema;
        let flat = leaves.columns().iter().enumerate().map(|(index, leaf)| {
            let column = Some(leaves.get_column_root_idx(index)).filter(|&column| output.borrowed[column].is_none())?;
            let compression = output.properties.compression(leaf.path());
            FlatColumn::new(leaf.clone(), output.schema().field(column).data_type(), compression)
        });
        Ok(GroupEncoder {
            output,
            flat: flat.collect(),
            writers: output.factory.create_column_writers(0)?,
            numbers: Vec::new(),
            rows: 0,
            spans: Vec::new(),
        })
    }

    pub fn memory_bytes(&self) -> usize {
        let flat = self.flat.iter().flatten().map(FlatColumn::memory_bytes).sum::<usize>();
        4 * self.numbers.len() + flat + self.writers.iter().map(ArrowColumnWriter::memory_size).sum::<usize>()
    }

    /// Each row is its borrowed row's number if columns are borrowed, then a cell for each other column.
    pub fn add(&mut self, rows: &[u8]) -> Result<()> {
        let output = self.output;
        let own: Vec<usize> = (0..output.borrowed.len()).filter(|&column| output.borrowed[column].is_none()).collect();
        let skipped = usize::from(output.borrows());
        let cells = skipped + own.len();
        let mut spans = std::mem::take(&mut self.spans);
        spans.resize(cells * (BATCH_ROWS.min((1 << 14) / cells + 1)), Span::NULL);
        let mut at = 0;
        while at < rows.len() {
            let mut count = 0;
            for row in spans.chunks_exact_mut(cells) {
                let Some(end) = locate_fields(rows, at, row) else { break };
                (at, count) = (end, count + 1);
            }
            assert!(count > 0, "a buffer holds whole rows");
            let column_cells = |cell: usize| spans[cell..count * cells].iter().copied().step_by(cells);
            if output.borrows() {
                self.numbers.extend(
                    column_cells(0).filter_map(|cell| cell.of(rows).first_chunk().copied().map(u32::from_le_bytes)),
                );
            }
            for (cell, &column) in (skipped..).zip(&own) {
                let kind = output.schema().field(column).data_type();
                match &mut self.flat[output.leaves(column)] {
                    [Some(flat)] => flat.add(rows, column_cells(cell))?,
                    _ => self.write(column, &to_array(kind, rows, column_cells(cell))?)?,
                }
            }
            self.rows += count;
        }
        self.spans = spans;
        Ok(())
    }

    /// `lender` is the row group that columns are borrowed from. Copies of its chunks may take `room` bytes of memory.
    pub fn finish(mut self, lender: Option<&Arc<RowGroup>>, mut room: u64) -> tenon_model::Result<Encoded> {
        let output = self.output;
        let mut copied: Vec<Option<RawChunk>> = self.writers.iter().map(|_| None).collect();
        if let Some(lender) = lender {
            let each_once = self.numbers.iter().copied().eq(0..lender.rows() as u32);
            for (column, borrowed) in output.borrowed.iter().enumerate() {
                let Some(field) = borrowed.map(|borrowed| lender.field_of(borrowed)) else { continue };
                match each_once.then(|| self.copy_chunks(column, lender, field, &mut room)).flatten() {
                    Some(chunks) => copied[output.leaves(column)]
                        .iter_mut()
                        .zip(chunks)
                        .for_each(|(place, chunk)| *place = Some(chunk)),
                    None => lender.file.decode(|| self.take_rows(column, lender, field))?,
                }
            }
        }
        let chunks = self.writers.into_iter().zip(self.flat).zip(copied).map(|choices| match choices {
            (_, Some(copied)) => Ok(ColumnChunk::Raw(Box::new(copied))),
            ((_, Some(flat)), None) => {
                flat.close().map(|(bytes, about)| ColumnChunk::Raw(Box::new(RawChunk::InMemory(bytes, about))))
            }
            ((writer, None), None) => writer.close().map(Box::new).map(ColumnChunk::Made),
        });
        Ok(Encoded { chunks: chunks.collect::<Result<_>>().map_err(tenon_model::Failure::io)?, rows: self.rows as u64 })
    }

    /// The chunks of all of a borrowed column's leaves, if none of its values needs converting.
    fn copy_chunks(&self, column: usize, lender: &RowGroup, field: usize, room: &mut u64) -> Option<Vec<RawChunk>> {
        let (output, file) = (self.output, &lender.file);
        let (_, own) = &file.columns[field];
        if !own.has_values_like(&output.types[column])
            || own.leaves().iter().any(|leaf| leaf.calendar != Calendar::Gregorian)
        {
            return None;
        }
        let leaves = output.leaves(column).zip(file.leaves(field)).map(|(ours, theirs)| {
            let (leaf, chunk) = (output.parquet_schema.column(ours), file.groups()[lender.index].column(theirs));
            let compression = output.properties.compression(leaf.path());
            RawChunk::copy(&file.bytes, chunk, leaf, compression, room)
        });
        leaves.collect()
    }

    /// Decodes a borrowed column, and writes the rows of it that were asked for.
    fn take_rows(&mut self, column: usize, lender: &RowGroup, field: usize) -> Result<()> {
        let numbers = std::mem::take(&mut self.numbers);
        let (mut rest, mut first) = (numbers.as_slice(), numbers[0]);
        let span = (numbers[numbers.len() - 1] - first) as usize + 1;
        for batch in lender
            .file
            .read(lender.index, &[field])
            .with_batch_size(BATCH_ROWS)
            .with_offset(first as usize)
            .with_limit(span)
            .build()?
        {
            let batch = batch?;
            let (array, end) = (batch.column(0), first + batch.num_rows() as u32);
            let wanted = rest.split_off(..rest.partition_point(|&number| number < end)).unwrap_or_default();
            for wanted in wanted.chunks(BATCH_ROWS) {
                let indices = UInt32Array::from_iter_values(wanted.iter().map(|number| number - first));
                let taken = arrow_select::take::take(array, &indices, None)?;
                self.write(column, &convert(&taken, &lender.file.columns[field].1, &self.output.types[column])?)?;
            }
            first = end;
        }
        let complete = rest.is_empty();
        self.numbers = numbers;
        if complete { Ok(()) } else { Err(ParquetError::General("a column has fewer rows than its row group".into())) }
    }

    fn write(&mut self, column: usize, array: &ArrayRef) -> Result<()> {
        let leaves = compute_leaves(self.output.schema().field(column), array)?;
        self.writers[self.output.leaves(column)]
            .iter_mut()
            .zip(&leaves)
            .try_for_each(|(writer, leaf)| writer.write(leaf))
    }
}

impl Encoded {
    pub fn append_to<W: Write + Send>(self, file: &mut FileWriter<W>) -> Result<()> {
        let mut group = file.next_row_group()?;
        for chunk in self.chunks {
            match chunk {
                ColumnChunk::Made(chunk) => chunk.append_to_row_group(&mut group)?,
                ColumnChunk::Raw(chunk) => chunk.append_to(&mut group, self.rows)?,
            }
        }
        group.close().map(drop)
    }
}
