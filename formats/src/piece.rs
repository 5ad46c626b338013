//! The file that one attempt writes for one output.

use std::io::Write;

use parking_lot::Mutex;
use tenon_model::{Cannot, Control, Piece, Result, Sink, Target, Task};
use tenon_storage::{PieceWriter, Store, Stream};

/// Where a task's output goes, and what it takes to create a file there.
#[derive(Clone, Copy)]
pub struct PieceTarget<'a> {
    pub plan: &'a Sink,
    /// No two pieces of an attempt have the same.
    pub index: usize,
    /// The `key=value` folders that it belongs in, if the output is partitioned.
    pub folder: Option<&'a str>,
    pub task: &'a Task,
    pub store: &'a Store,
    pub control: &'a Control,
    /// The standard output of a local run.
    pub stream: Option<&'a Stream>,
}

impl PieceTarget<'_> {
    pub fn create(&self) -> Result<PieceWriter> {
        self.store.create_piece(self.plan, self.task, self.index, self.folder, self.control)
    }
}

/// A piece that bytes are simply appended to. It is created by the first of them.
pub struct AppendedPiece<'a> {
    pub target: PieceTarget<'a>,
    file: Mutex<Option<PieceWriter>>,
}

impl<'a> AppendedPiece<'a> {
    pub fn new(target: PieceTarget<'a>) -> Self {
        AppendedPiece { target, file: Mutex::new(None) }
    }

    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        let plan = self.target.plan;
        if bytes.is_empty() {
            return Ok(());
        }
        if plan.target == Target::Stream {
            return self.target.stream.expect("only a local run plans a stream").write(&plan.empty, bytes);
        }
        match &mut *self.file.lock() {
            Some(file) => file.write_all(bytes),
            none => {
                let file = none.insert(self.target.create()?);
                file.write_all(&plan.empty).and_then(|()| file.write_all(bytes))
            }
        }
        .cannot("write", &plan.name)
    }

    pub fn finish(&self) -> Result<Option<Piece>> {
        self.file.lock().take().map(|file| file.finish(&self.target.plan.name)).transpose()
    }
}
