//! A Parquet piece in the making. Rows are collected in order, and whoever completes a row group encodes it while
//! the others go on collecting.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_engine::{Batch, RowEncoder, RowSink};
use tenon_model::{Cannot, Codec, Failure, Piece, Result};
use tenon_scalar::Buffer;
use tenon_storage::PieceWriter;

use super::footer::FileWriter;
use super::output_schema::{OutputSchema, io_error};
use super::read::RowGroup;
use super::write::{Encoded, GroupEncoder};
use crate::piece::PieceTarget;

pub struct ParquetSink<'a> {
    schema: OutputSchema,
    /// The size of the rows that make a row group.
    group_bytes: usize,
    target: PieceTarget<'a>,
    collected: Mutex<Collected>,
    file: Mutex<GroupFile>,
}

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

/// The rows of a row group, and its place among the others.
struct FullGroup(u64, Buffer);

impl<'a> ParquetSink<'a> {
    pub fn new(target: PieceTarget<'a>, codec: Codec, borrowed: &[Option<usize>], group_bytes: usize) -> Result<Self> {
        let schema = OutputSchema::new(&target.plan.empty, codec, borrowed).map_err(Failure::io)?;
        Ok(ParquetSink { schema, group_bytes, target, collected: Mutex::default(), file: Mutex::default() })
    }

    /// Adds rows to the next row group, and returns that if it is now full.
    fn collect(&self, rows: &[u8]) -> Option<FullGroup> {
        let collected = &mut *self.collected.lock();
        collected.rows.extend(rows);
        (!rows.is_empty() && collected.rows.len() >= self.group_bytes).then(|| collected.take())
    }

    fn encode(&self, FullGroup(number, mut rows): FullGroup) -> Result<()> {
        let mut encoder = GroupEncoder::new(&self.schema).map_err(Failure::io)?;
        encoder.add(&rows).map_err(Failure::io)?;
        rows.clear();
        self.collected.lock().spare.push(rows);
        self.append(Some(number), encoder.finish(None, 0)?)
    }

    /// Writes row groups in the order of their numbers. One without a number comes next.
    fn append(&self, number: Option<u64>, group: Encoded) -> Result<()> {
        let file = &mut *self.file.lock();
        file.early.insert(number.unwrap_or(file.appended), group);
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
        if self.schema.borrows() {
            Box::new(BorrowingEncoder { sink: self, lender: None, open: None, encoded: None })
        } else {
            Box::new(CollectingEncoder { sink: self, full: None })
        }
    }

    fn finish(&self) -> Result<Option<Piece>> {
        let last = self.collected.lock().take();
        if !last.1.is_empty() {
            self.encode(last)?;
        }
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
        self.full.take().map_or(Ok(()), |group| self.sink.encode(group))
    }
}

/// Makes a row group of its own from each input row group that it borrows columns from.
struct BorrowingEncoder<'a, 'b> {
    sink: &'a ParquetSink<'b>,
    lender: Option<Arc<RowGroup>>,
    open: Option<GroupEncoder<'a>>,
    encoded: Option<Encoded>,
}

impl RowEncoder for BorrowingEncoder<'_, '_> {
    fn begin_batch(&mut self, batch: &Batch) {
        self.lender = batch.encoded_columns.clone().and_then(|columns| columns.downcast().ok());
    }

    fn absorb(&mut self, rows: &mut Buffer) -> Result<bool> {
        if rows.is_empty() {
            return Ok(true);
        }
        let group = match &mut self.open {
            Some(group) => group,
            none => none.insert(GroupEncoder::new(&self.sink.schema).map_err(Failure::io)?),
        };
        group.add(rows).map_err(Failure::io)?;
        rows.clear();
        Ok(group.memory_bytes() < 4 * self.sink.group_bytes)
    }

    fn encode(&mut self, rows: &mut Buffer) -> Result<()> {
        self.absorb(rows)?;
        let room = 2 * self.sink.group_bytes as u64;
        self.encoded = self.open.take().map(|group| group.finish(self.lender.as_ref(), room)).transpose()?;
        Ok(())
    }

    fn append(&mut self, _: &[u8]) -> Result<()> {
        self.encoded.take().map_or(Ok(()), |group| self.sink.append(None, group))
    }
}

impl Collected {
    fn take(&mut self) -> FullGroup {
        self.groups += 1;
        FullGroup(self.groups - 1, std::mem::replace(&mut self.rows, self.spare.pop().unwrap_or_default()))
    }
}
