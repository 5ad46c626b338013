//! A Parquet piece in the making. Row groups are numbered in the order of their rows, encoded by any thread, and written
//! in the order of their numbers.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_engine::{Batch, RowEncoder, RowSink, Selection};
use tenon_model::{Cannot, Codec, Failure, Piece, Result};
use tenon_scalar::Buffer;
use tenon_storage::PieceWriter;

use super::footer::FileWriter;
use super::output_schema::{OutputSchema, io_error};
use super::pass_through::{SelectedRows, complete_rows};
use super::row_group::RowGroup;
use super::write::{Encoded, GroupEncoder};
use crate::piece::PieceTarget;

/// Fewer rows than this would make a row group that is mostly dictionaries and metadata.
const MIN_GROUP_ROWS: usize = 16 << 10;
/// Where a join multiplies rows, a row group may get this many, or as many as the input's has.
const MAX_MULTIPLIED_ROWS: usize = 128 << 10;

pub struct ParquetSink<'a> {
    schema: OutputSchema,
    /// The size of the rows that make a row group.
    group_bytes: usize,
    target: PieceTarget<'a>,
    collected: Mutex<Collected>,
    file: Mutex<GroupFile>,
}

/// The whole rows that all threads are collecting for the next row group.
#[derive(Default)]
struct Collected {
    rows: Buffer,
    groups: u64,
    spare: Vec<Buffer>,
}

#[derive(Default)]
struct GroupFile {
    writer: Option<FileWriter<PieceWriter>>,
    appended: u64,
    early: BTreeMap<u64, Encoded>,
}

/// The number and the rows of a row group.
struct FullGroup(u64, Buffer);

impl<'a> ParquetSink<'a> {
    pub fn new(
        target: PieceTarget<'a>,
        codec: Codec,
        passed_through: &[Option<usize>],
        group_bytes: usize,
    ) -> Result<Self> {
        let schema = OutputSchema::new(&target.plan.empty, codec, passed_through).map_err(Failure::io)?;
        Ok(ParquetSink { schema, group_bytes, target, collected: Mutex::default(), file: Mutex::default() })
    }

    /// Adds rows to the next row group, and returns that if it is now full.
    fn collect(&self, rows: &[u8]) -> Option<FullGroup> {
        let collected = &mut *self.collected.lock();
        collected.rows.extend(rows);
        (collected.rows.len() >= self.group_bytes).then(|| collected.take())?
    }

    fn encode(&self, group: Option<FullGroup>) -> Result<()> {
        let Some(FullGroup(number, mut rows)) = group else { return Ok(()) };
        let mut encoder = GroupEncoder::new(&self.schema).map_err(Failure::io)?;
        let count = encoder.add_rows(&rows, &Vec::from_iter(0..encoder.columns.len())).map_err(Failure::io)?;
        rows.clear();
        self.collected.lock().spare.push(rows);
        self.append(number, encoder.finish(count).map_err(Failure::io)?)
    }

    fn append(&self, number: u64, group: Encoded) -> Result<()> {
        let file = &mut *self.file.lock();
        file.early.insert(number, group);
        while let Some(group) = file.early.remove(&file.appended) {
            let writer = match &mut file.writer {
                Some(writer) => writer,
                none => none.insert(
                    self.schema
                        .open(self.target.create()?)
                        .map_err(io_error)
                        .cannot("write", &self.target.plan.name)?,
                ),
            };
            group.append_to(writer).map_err(io_error).cannot("write", &self.target.plan.name)?;
            file.appended += 1;
        }
        Ok(())
    }
}

impl RowSink for ParquetSink<'_> {
    fn encoder(&self) -> Box<dyn RowEncoder + '_> {
        if !self.passes_columns_through() {
            return Box::new(CollectingEncoder { sink: self, full: None });
        }
        Box::new(PassThroughEncoder {
            collecting: CollectingEncoder { sink: self, full: None },
            source: None,
            selection: Selection::default(),
            open: None,
            source_rows: Vec::new(),
            number: 0,
        })
    }

    fn passes_columns_through(&self) -> bool {
        self.schema.passed_through.iter().any(Option::is_some)
    }

    fn finish(&self) -> Result<Option<Piece>> {
        let last = self.collected.lock().take();
        self.encode(last)?;
        let Some(writer) = self.file.lock().writer.take() else { return Ok(None) };
        let name = &self.target.plan.name;
        writer.finish().map_err(io_error).cannot("write", name)?.finish(name).map(Some)
    }
}

/// Adds its rows to the row group that all threads share.
struct CollectingEncoder<'a, 'b> {
    sink: &'a ParquetSink<'b>,
    full: Option<FullGroup>,
}

impl RowEncoder for CollectingEncoder<'_, '_> {
    fn encode(&mut self, _: &mut Buffer) -> Result<()> {
        Ok(())
    }

    fn append(&mut self, rows: &[u8]) -> Result<()> {
        self.full = self.sink.collect(rows);
        Ok(())
    }

    fn after_append(&mut self) -> Result<()> {
        self.sink.encode(self.full.take())
    }
}

/// Makes a row group of its own from what is selected of each input row group. If that is only a few rows, it completes
/// them and has them collected.
struct PassThroughEncoder<'a, 'b> {
    collecting: CollectingEncoder<'a, 'b>,
    source: Option<Arc<RowGroup>>,
    /// What goes with the rendered rows that come next.
    selection: Selection,
    /// Its own row group. So far only the rendered columns have values.
    open: Option<GroupEncoder>,
    /// The rows that the other columns will get.
    source_rows: Vec<u32>,
    /// That of its row group, once it has one.
    number: u64,
}

impl RowEncoder for PassThroughEncoder<'_, '_> {
    fn begin_batch(&mut self, batch: &Batch) {
        self.source = batch.source.clone().and_then(|source| source.downcast().ok());
    }

    fn select(&mut self, selection: &mut Selection) {
        if !selection.is_empty() {
            std::mem::swap(&mut self.selection, selection);
        }
    }

    fn absorb(&mut self, rows: &mut Buffer) -> Result<bool> {
        let (sink, Some(source)) = (self.collecting.sink, &self.source) else { return Ok(false) };
        let group = match &mut self.open {
            Some(group) => group,
            none => none.insert(GroupEncoder::new(&sink.schema).map_err(Failure::io)?),
        };
        group.add_selected(rows, &self.selection, &sink.schema.rendered_columns()).map_err(Failure::io)?;
        self.source_rows.extend(&self.selection.source_rows);
        self.selection.clear();
        rows.clear();
        Ok(group.memory_bytes() + size_of_val(&self.source_rows[..]) < 4 * sink.group_bytes
            && self.source_rows.len() <= source.rows().max(MAX_MULTIPLIED_ROWS))
    }

    fn encode(&mut self, rows: &mut Buffer) -> Result<()> {
        let (sink, count) = (self.collecting.sink, self.selection.len());
        let is_few =
            |source: &Arc<RowGroup>| count < MIN_GROUP_ROWS && count * source.row_bytes() < sink.group_bytes / 2;
        if self.open.is_some() || count > 0 && !self.source.as_ref().is_none_or(is_few) {
            return self.absorb(rows).map(drop);
        }
        complete_rows(&sink.schema, self.source.as_ref(), &self.selection, rows)?;
        self.selection.clear();
        Ok(())
    }

    fn append(&mut self, rows: &[u8]) -> Result<()> {
        if self.open.is_none() {
            return self.collecting.append(rows);
        }
        // The rows that have been collected come first.
        let collected = &mut *self.collecting.sink.collected.lock();
        self.collecting.full = collected.take();
        self.number = collected.next_number();
        Ok(())
    }

    fn after_append(&mut self) -> Result<()> {
        self.collecting.after_append()?;
        let (sink, Some((mut encoder, group))) = (self.collecting.sink, self.open.take().zip(self.source.as_ref()))
        else {
            return Ok(());
        };
        SelectedRows { output: &sink.schema, group, rows: &self.source_rows }
            .write(&mut encoder, 2 * sink.group_bytes as u64)?;
        let encoded = encoder.finish(self.source_rows.len()).map_err(Failure::io)?;
        self.source_rows.clear();
        sink.append(self.number, encoded)
    }
}

impl Collected {
    fn next_number(&mut self) -> u64 {
        self.groups += 1;
        self.groups - 1
    }

    /// `None` if there are no rows.
    fn take(&mut self) -> Option<FullGroup> {
        (!self.rows.is_empty()).then(|| {
            FullGroup(self.next_number(), std::mem::replace(&mut self.rows, self.spare.pop().unwrap_or_default()))
        })
    }
}
