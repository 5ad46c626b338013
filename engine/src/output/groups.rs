//! A Parquet piece in the making. Rows are collected in order, and whoever completes a row group encodes it while
//! the others go on collecting.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use tenon_model::{Cannot, Failure, Result};

use crate::buffer::Buffer;
use crate::format::parquet::{Encoded, FileWriter, GroupEncoder, OutputSchema, io_error};
use crate::store::PieceWriter;

pub struct ParquetSink<'a> {
    pub shape: OutputSchema,
    /// The size of the rows that make a row group.
    pub group_bytes: usize,
    name: &'a str,
    create: Box<dyn Fn() -> Result<PieceWriter> + Sync + 'a>,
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
pub struct FullGroup(u64, Buffer);

impl<'a> ParquetSink<'a> {
    /// `create` is called for the first row group.
    pub fn new(
        name: &'a str,
        shape: OutputSchema,
        group_bytes: usize,
        create: impl Fn() -> Result<PieceWriter> + Sync + 'a,
    ) -> Self {
        ParquetSink {
            shape,
            group_bytes,
            name,
            create: Box::new(create),
            collected: Mutex::default(),
            file: Mutex::default(),
        }
    }

    /// Adds rows to the next row group, and returns that if it is now full.
    pub fn collect(&self, rows: &[u8]) -> Option<FullGroup> {
        let collected = &mut *self.collected.lock();
        collected.rows.extend(rows);
        (collected.rows.len() >= self.group_bytes).then(|| collected.take())
    }

    pub fn encode(&self, FullGroup(number, mut rows): FullGroup) -> Result<()> {
        let mut encoder = GroupEncoder::new(&self.shape).map_err(Failure::io)?;
        encoder.add(&rows).map_err(Failure::io)?;
        rows.clear();
        self.collected.lock().spare.push(rows);
        self.append(Some(number), encoder.finish(None, 0)?)
    }

    /// Writes row groups in the order of their numbers. One without a number comes next.
    pub fn append(&self, number: Option<u64>, group: Encoded) -> Result<()> {
        let file = &mut *self.file.lock();
        file.early.insert(number.unwrap_or(file.appended), group);
        while let Some(group) = file.early.remove(&file.appended) {
            let writer = match &mut file.writer {
                Some(writer) => writer,
                none => none.insert(self.shape.open((self.create)()?).map_err(io_error).cannot("write", self.name)?),
            };
            group.append_to(writer).map_err(io_error).cannot("write", self.name)?;
            file.appended += 1;
        }
        Ok(())
    }

    /// `None` if it has had no rows.
    pub fn finish(&self) -> Result<Option<PieceWriter>> {
        let last = self.collected.lock().take();
        if !last.1.is_empty() {
            self.encode(last)?;
        }
        self.file.lock().writer.take().map(FileWriter::finish).transpose().map_err(io_error).cannot("write", self.name)
    }
}

impl Collected {
    fn take(&mut self) -> FullGroup {
        self.groups += 1;
        FullGroup(self.groups - 1, std::mem::replace(&mut self.rows, self.spare.pop().unwrap_or_default()))
    }
}
