//! A Parquet piece in the making. Row groups are numbered in the order of their rows, encoded by any thread, and written
//! in the order of their numbers.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use parquet::errors::Result as ParquetResult;
use tenon_model::{Cannot, Codec, Failure, Piece, Result};
use tenon_scalar::Buffer;
use tenon_storage::PieceWriter;

use super::footer::FileWriter;
use super::output_schema::{OutputSchema, io_error};
use super::write::{Encoded, GroupEncoder};
use crate::piece::PieceTarget;

/// A row group of shuffled rows is closed at this many.
const UNORDERED_GROUP_ROWS: usize = 256 << 10;

pub struct ParquetPiece<'a> {
    pub(super) schema: OutputSchema,
    /// The size of the rows that make a row group.
    pub(super) group_bytes: usize,
    target: PieceTarget<'a>,
    collected: Mutex<Collected>,
    /// Row groups for rows whose order is not promised, while no thread is adding to them. Each comes with its row count.
    unordered: Mutex<Vec<(GroupEncoder, usize)>>,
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
pub(super) struct FullGroup(u64, Buffer);

impl<'a> ParquetPiece<'a> {
    pub fn new(
        target: PieceTarget<'a>,
        codec: Codec,
        passed_through: &[Option<usize>],
        group_bytes: usize,
    ) -> Result<Self> {
        let schema = OutputSchema::new(&target.plan.empty, codec, passed_through).map_err(Failure::io)?;
        Ok(ParquetPiece {
            schema,
            group_bytes,
            target,
            collected: Mutex::default(),
            unordered: Mutex::default(),
            file: Mutex::default(),
        })
    }

    /// Adds rows to the next row group, and returns that if it is now full.
    pub(super) fn collect(&self, rows: &[u8]) -> Option<FullGroup> {
        let collected = &mut *self.collected.lock();
        collected.rows.extend(rows);
        (collected.rows.len() >= self.group_bytes).then(|| collected.take())?
    }

    /// The number for a row group that comes after all rows so far, and a row group of those that have been collected.
    pub(super) fn reserve_number(&self) -> (u64, Option<FullGroup>) {
        let collected = &mut *self.collected.lock();
        let earlier = collected.take();
        (collected.next_number(), earlier)
    }

    /// Has `add` give a row group `count` more rows.
    pub(super) fn add_unordered(
        &self,
        count: usize,
        add: impl FnOnce(&mut GroupEncoder) -> ParquetResult<()>,
    ) -> Result<()> {
        let open = self.unordered.lock().pop();
        let (mut encoder, rows) =
            open.map_or_else(|| GroupEncoder::new(&self.schema).map(|new| (new, 0)), Ok).map_err(Failure::io)?;
        add(&mut encoder).map_err(Failure::io)?;
        if rows + count < UNORDERED_GROUP_ROWS && encoder.memory_bytes() < 2 * self.group_bytes {
            self.unordered.lock().push((encoder, rows + count));
            return Ok(());
        }
        self.close_unordered(encoder, rows + count)
    }

    fn close_unordered(&self, encoder: GroupEncoder, rows: usize) -> Result<()> {
        let encoded = encoder.finish(rows).map_err(Failure::io)?;
        let number = self.collected.lock().next_number();
        self.append(number, encoded)
    }

    pub(super) fn encode(&self, group: Option<FullGroup>) -> Result<()> {
        let Some(FullGroup(number, mut rows)) = group else { return Ok(()) };
        let mut encoder = GroupEncoder::new(&self.schema).map_err(Failure::io)?;
        let count = encoder.add_rows(&rows, &Vec::from_iter(0..encoder.columns.len())).map_err(Failure::io)?;
        rows.clear();
        self.collected.lock().spare.push(rows);
        self.append(number, encoder.finish(count).map_err(Failure::io)?)
    }

    pub(super) fn close(&self) -> Result<Option<Piece>> {
        let last = self.collected.lock().take();
        self.encode(last)?;
        let unordered = std::mem::take(&mut *self.unordered.lock());
        unordered.into_iter().try_for_each(|(encoder, rows)| self.close_unordered(encoder, rows))?;
        let Some(writer) = self.file.lock().writer.take() else { return Ok(None) };
        let name = &self.target.plan.name;
        writer.finish().map_err(io_error).cannot("write", name)?.finish(name).map(Some)
    }

    pub(super) fn append(&self, number: u64, group: Encoded) -> Result<()> {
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
