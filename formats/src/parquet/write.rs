//! Encodes a row group, column by column.

use std::io::Write;

use arrow_array::ArrayRef;
use arrow_schema::FieldRef;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, compute_leaves};
use parquet::errors::Result;
use tenon_engine::{Selection, Span, locate_fields, to_array, to_cells};

use super::copy::RawChunk;
use super::footer::FileWriter;
use super::output_schema::OutputSchema;
use super::pages::{Cells, ChunkEncoder, KnownCodes, Sharing};

/// Rows are turned into columns this many at a time, or fewer if they are wide.
const BLOCK_ROWS: usize = 1024;
const BLOCK_CELLS: usize = 16 << 10;

/// A row group in the making.
pub struct GroupEncoder {
    pub columns: Vec<ColumnWriter>,
    spans: Vec<Span>,
}

pub enum ColumnWriter {
    Pages(Box<ChunkEncoder>),
    /// With a writer for each leaf.
    Library(FieldRef, Vec<ArrowColumnWriter>),
    Finished(Vec<RawChunk>),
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

impl GroupEncoder {
    pub fn new(output: &OutputSchema) -> Result<Self> {
        let mut library_writers = output.factory.create_column_writers(0)?.into_iter();
        let columns = output.schema().fields().iter().enumerate().map(|(column, field)| {
            let leaves = output.leaves(column);
            let writers = library_writers.by_ref().take(leaves.len()).collect();
            match output.physical(column) {
                Some(physical) => {
                    let leaf = output.parquet_schema.column(leaves.start);
                    ColumnWriter::Pages(Box::new(ChunkEncoder::new(leaf, physical, output.compression)))
                }
                None => ColumnWriter::Library(field.clone(), writers),
            }
        });
        Ok(GroupEncoder { columns: columns.collect(), spans: Vec::new() })
    }

    pub fn memory_bytes(&self) -> usize {
        self.columns.iter().map(ColumnWriter::memory_bytes).sum()
    }

    /// Adds rows that hold a cell for each of `columns`, and returns how many they are.
    pub fn add_rows(&mut self, rows: &[u8], columns: &[usize]) -> Result<usize> {
        let width = columns.len().max(1);
        let in_order = Vec::from_iter(0..BLOCK_ROWS.min(BLOCK_CELLS / width + 1) as u32);
        self.spans.resize(in_order.len() * width, Span::NULL);
        let (mut at, mut total) = (0, 0);
        while at < rows.len() {
            let (block, mut end, mut count) = (&rows[at..], 0, 0);
            for row in self.spans.chunks_exact_mut(width) {
                let Some(next) = locate_fields(block, end, row) else { break };
                (end, count) = (next, count + 1);
            }
            assert!(count > 0, "a buffer holds whole rows");
            for (nth, &column) in columns.iter().enumerate() {
                self.columns[column].add(Cells::new(block, &self.spans[nth..], width), &in_order[..count], None)?;
            }
            (at, total) = (at + end, total + count);
        }
        Ok(total)
    }

    /// Adds the output rows of a selection, each of which is one of the `rendered` rows.
    pub fn add_selected(&mut self, rendered: &[u8], selection: &Selection, columns: &[usize]) -> Result<()> {
        let count = selection.rendered as usize;
        if count == selection.len() {
            return self.add_rows(rendered, columns).map(drop);
        }
        self.spans.resize(count * columns.len(), Span::NULL);
        locate_fields(rendered, 0, &mut self.spans).expect("a buffer holds whole rows");
        for (nth, &column) in columns.iter().enumerate() {
            let cells = Cells::new(rendered, &self.spans[nth..], columns.len());
            self.columns[column].add(
                cells,
                &selection.rendered_rows,
                Some(&mut KnownCodes::new(count, Sharing::InOrder)),
            )?;
        }
        Ok(())
    }

    pub fn finish(self, rows: usize) -> Result<Encoded> {
        let mut chunks = Vec::new();
        for mut column in self.columns {
            column.close()?;
            match column {
                ColumnWriter::Finished(raw) => chunks.extend(raw.into_iter().map(Box::new).map(ColumnChunk::Raw)),
                ColumnWriter::Library(_, writers) => {
                    for writer in writers {
                        chunks.push(ColumnChunk::Made(Box::new(writer.close()?)));
                    }
                }
                ColumnWriter::Pages(_) => unreachable!("it has been closed"),
            }
        }
        Ok(Encoded { chunks, rows: rows as u64 })
    }
}

impl ColumnWriter {
    fn memory_bytes(&self) -> usize {
        match self {
            ColumnWriter::Pages(encoder) => encoder.memory_bytes(),
            ColumnWriter::Library(_, writers) => writers.iter().map(ArrowColumnWriter::memory_size).sum(),
            ColumnWriter::Finished(_) => 0,
        }
    }

    /// Adds a row for each of `indices`, which name some of `cells`.
    pub fn add(&mut self, cells: Cells, indices: &[u32], known: Option<&mut KnownCodes>) -> Result<()> {
        let data_type = match self {
            ColumnWriter::Pages(encoder) => return encoder.add(cells, indices, known),
            ColumnWriter::Library(field, _) => field.data_type().clone(),
            ColumnWriter::Finished(_) => unreachable!("a finished column gets no more rows"),
        };
        let mut spans = Vec::new();
        indices.chunks(BLOCK_ROWS).try_for_each(|indices| {
            spans.clear();
            cells.locate(indices, &mut spans);
            self.add_array(&to_array(&data_type, cells.bytes, spans.iter().copied())?)
        })
    }

    pub fn add_array(&mut self, array: &ArrayRef) -> Result<()> {
        if let ColumnWriter::Library(field, writers) = self {
            let leaves = compute_leaves(field, array)?;
            return writers.iter_mut().zip(&leaves).try_for_each(|(writer, leaf)| writer.write(leaf));
        }
        with_cells(array, |cells, indices| self.add(cells, indices, None))?
    }

    /// Frees what the column needed only while it was getting rows.
    pub fn close(&mut self) -> Result<()> {
        *self = match std::mem::replace(self, ColumnWriter::Finished(Vec::new())) {
            ColumnWriter::Pages(encoder) => {
                let (bytes, about) = encoder.close()?;
                ColumnWriter::Finished(vec![RawChunk::InMemory(bytes, about)])
            }
            other => other,
        };
        Ok(())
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

/// Calls `take` with the values of `array` in the form that a decoded page has: cells, and the index of each row's cell.
pub fn with_cells<T>(array: &ArrayRef, take: impl FnOnce(Cells, &[u32]) -> T) -> Result<T> {
    let cells = to_cells(array)?;
    Ok(take(Cells::new(&cells.bytes, &cells.spans, 1), &Vec::from_iter(0..array.len() as u32)))
}
