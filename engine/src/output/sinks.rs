//! The files that one attempt writes. Each is created by its first row.

use std::collections::BTreeMap;
use std::io::Write;

use parking_lot::Mutex;
use parquet::file::writer::SerializedFileWriter;
use tenon_model::{Cannot, Failure, Piece, Result, Role, Sink, SinkFormat, Target, Task};

use crate::buffer::Buffer;
use crate::format::parquet::{Encoded, GroupEncoder, Shape};
use crate::run::Context;
use crate::store::PieceWriter;

/// A piece of records can be split about this finely.
const FRAME_INDEX_STEP: u64 = 1 << 20;

pub struct OpenSinks<'a> {
    sinks: Vec<OpenSink<'a>>,
    task: &'a Task,
    context: &'a Context<'a>,
    pub(super) group_bytes: usize,
}

struct OpenSink<'a> {
    role: Role,
    plan: &'a Sink,
    /// The piece, and the starts of some of its frames.
    bytes: Mutex<Option<(PieceWriter, Vec<u64>)>>,
    parquet: Option<ParquetSink>,
}

/// Rows are collected in order. Whoever completes a row group encodes it, while the others go on collecting.
struct ParquetSink {
    shape: Shape,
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
    writer: Option<SerializedFileWriter<PieceWriter>>,
    appended: u64,
    early: BTreeMap<u64, Encoded>,
}

/// The rows of a row group, and its place among the others.
pub(super) struct FullGroup(u64, Buffer);

impl<'a> OpenSinks<'a> {
    pub fn new(task: &'a Task, context: &'a Context<'a>) -> Result<Self> {
        let open = |(&role, plan): (&Role, &'a Sink)| {
            let shape = match &plan.format {
                SinkFormat::Parquet { codec, borrowed } => {
                    Some(Shape::new(&plan.empty, *codec, borrowed).map_err(Failure::io)?)
                }
                _ => None,
            };
            let parquet = shape.map(|shape| ParquetSink { shape, collected: Mutex::default(), file: Mutex::default() });
            Ok(OpenSink { role, plan, bytes: Mutex::new(None), parquet })
        };
        Ok(OpenSinks {
            sinks: task.work.sinks.iter().map(open).collect::<Result<_>>()?,
            task,
            context,
            group_bytes: context.budget.group_bytes,
        })
    }

    pub fn index_of(&self, role: Role) -> Option<usize> {
        self.sinks.iter().position(|sink| sink.role == role)
    }

    pub fn is_empty(&self) -> bool {
        self.sinks.is_empty()
    }

    pub(super) fn count(&self) -> usize {
        self.sinks.len()
    }

    pub(super) fn plan(&self, index: usize) -> &Sink {
        self.sinks[index].plan
    }

    pub(super) fn shape(&self, index: usize) -> Option<&Shape> {
        self.sinks[index].parquet.as_ref().map(|parquet| &parquet.shape)
    }

    pub(super) fn write(&self, index: usize, bytes: &[u8]) -> Result<()> {
        let OpenSink { plan, bytes: piece, .. } = &self.sinks[index];
        if plan.target == Target::Stream {
            return self.context.stream.expect("only a local run plans a stream").write(&plan.empty, bytes);
        }
        let mut piece = piece.lock();
        let (piece, frame_starts) = match &mut *piece {
            Some(open) => open,
            None => {
                let mut created = self.create(index)?;
                created.write_all(&plan.empty).cannot("write", &plan.name)?;
                piece.insert((created, Vec::new()))
            }
        };
        if plan.format == SinkFormat::Records
            && frame_starts.last().is_none_or(|last| piece.written() >= last + FRAME_INDEX_STEP)
        {
            frame_starts.push(piece.written());
        }
        piece.write_all(bytes).cannot("write", &plan.name)
    }

    /// Adds rows to a Parquet sink's next row group, and returns that if it is now full.
    pub(super) fn collect(&self, index: usize, rows: &[u8], is_last: bool) -> Option<FullGroup> {
        let collected = &mut *self.parquet(index).collected.lock();
        collected.rows.extend(rows);
        (collected.rows.len() >= if is_last { 1 } else { self.group_bytes }).then(|| {
            collected.groups += 1;
            FullGroup(
                collected.groups - 1,
                std::mem::replace(&mut collected.rows, collected.spare.pop().unwrap_or_default()),
            )
        })
    }

    pub(super) fn encode(&self, index: usize, FullGroup(number, mut rows): FullGroup) -> Result<()> {
        let sink = self.parquet(index);
        let mut encoder = GroupEncoder::new(&sink.shape).map_err(Failure::io)?;
        encoder.add(&rows).map_err(Failure::io)?;
        rows.clear();
        sink.collected.lock().spare.push(rows);
        self.append(index, Some(number), encoder.finish(None)?)
    }

    /// Writes row groups in the order of their numbers. One without a number comes next.
    pub(super) fn append(&self, index: usize, number: Option<u64>, group: Encoded) -> Result<()> {
        let sink = self.parquet(index);
        let file = &mut *sink.file.lock();
        file.early.insert(number.unwrap_or(file.appended), group);
        while let Some(group) = file.early.remove(&file.appended) {
            let writer = match &mut file.writer {
                Some(writer) => writer,
                none => {
                    none.insert(sink.shape.open(self.create(index)?).map_err(|error| self.unwritable(index, &error))?)
                }
            };
            group.append_to(writer).map_err(|error| self.unwritable(index, &error))?;
            file.appended += 1;
        }
        Ok(())
    }

    pub fn finish(&self) -> Result<BTreeMap<Role, Piece>> {
        let mut pieces = BTreeMap::new();
        for (index, sink) in self.sinks.iter().enumerate() {
            let mut open = sink.bytes.lock().take();
            if let Some(parquet) = &sink.parquet {
                self.collect(index, &[], true).map_or(Ok(()), |last| self.encode(index, last))?;
                let closed = parquet.file.lock().writer.take().map(SerializedFileWriter::into_inner).transpose();
                open = closed.map_err(|error| self.unwritable(index, &error))?.map(|piece| (piece, Vec::new()));
            }
            if let Some((piece, frame_starts)) = open {
                pieces.insert(sink.role, Piece { frame_starts, ..piece.finish(&sink.plan.name)? });
            }
        }
        Ok(pieces)
    }

    fn parquet(&self, index: usize) -> &ParquetSink {
        self.sinks[index].parquet.as_ref().expect("only a Parquet sink has row groups")
    }

    fn create(&self, index: usize) -> Result<PieceWriter> {
        self.context.store.create_piece(self.plan(index), self.task, index, self.context.control)
    }

    fn unwritable(&self, index: usize, error: &parquet::errors::ParquetError) -> Failure {
        Failure::io(format!("cannot write {}: {error}", self.plan(index).name))
    }
}
