//! The files that one attempt writes. Each is created by its first row.

use std::collections::BTreeMap;
use std::io::Write;

use parking_lot::Mutex;
use tenon_model::{Cannot, Failure, Piece, Result, Role, Sink, SinkFormat, Target, Task};

use super::groups::ParquetSink;
use crate::format::parquet::OutputSchema;
use crate::run::Context;
use crate::store::PieceWriter;

/// A piece of records can be split about this finely.
const FRAME_INDEX_STEP: u64 = 1 << 20;

pub struct OpenSinks<'a> {
    sinks: Vec<OpenSink<'a>>,
    task: &'a Task,
    context: &'a Context<'a>,
}

struct OpenSink<'a> {
    role: Role,
    plan: &'a Sink,
    /// The piece, and the starts of some of its frames.
    bytes: Mutex<Option<(PieceWriter, Vec<u64>)>>,
    parquet: Option<ParquetSink<'a>>,
}

impl<'a> OpenSinks<'a> {
    pub fn new(task: &'a Task, context: &'a Context<'a>) -> Result<Self> {
        let open = |(index, (&role, plan)): (usize, (&Role, &'a Sink))| {
            let parquet = match &plan.format {
                SinkFormat::Parquet { codec, borrowed } => {
                    let shape = OutputSchema::new(&plan.empty, *codec, borrowed).map_err(Failure::io)?;
                    let create = move || context.store.create_piece(plan, task, index, context.control);
                    Some(ParquetSink::new(&plan.name, shape, context.budget.group_bytes, create))
                }
                _ => None,
            };
            Ok(OpenSink { role, plan, bytes: Mutex::new(None), parquet })
        };
        Ok(OpenSinks { sinks: task.work.sinks.iter().enumerate().map(open).collect::<Result<_>>()?, task, context })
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

    pub(super) fn parquet(&self, index: usize) -> Option<&ParquetSink<'a>> {
        self.sinks[index].parquet.as_ref()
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
                let mut created = self.context.store.create_piece(plan, self.task, index, self.context.control)?;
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

    pub fn finish(&self) -> Result<BTreeMap<Role, Piece>> {
        let mut pieces = BTreeMap::new();
        for sink in &self.sinks {
            let open = match &sink.parquet {
                Some(parquet) => parquet.finish()?.map(|piece| (piece, Vec::new())),
                None => sink.bytes.lock().take(),
            };
            if let Some((piece, frame_starts)) = open {
                pieces.insert(sink.role, Piece { frame_starts, ..piece.finish(&sink.plan.name)? });
            }
        }
        Ok(pieces)
    }
}
