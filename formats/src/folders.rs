//! Writes a partitioned output: one piece for each `key=value` folder.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use tenon_engine::{FolderSink, RowEncoder, RowSink};
use tenon_model::{Failure, Piece, Result, check_folder_count, quoted};

use crate::piece::PieceTarget;
use crate::sink::open_sink;

/// What common file systems allow.
const MAX_NAME_BYTES: usize = 255;

/// It writes nothing itself, and opens the sinks that do.
pub struct Folders<'a> {
    target: PieceTarget<'a>,
    group_bytes: usize,
    opened: AtomicUsize,
    /// It stays empty, and shows the engine how the folders' sinks want their rows.
    pattern: Box<dyn RowSink + 'a>,
}

impl<'a> Folders<'a> {
    pub fn new(target: PieceTarget<'a>, group_bytes: usize) -> Result<Self> {
        Ok(Folders { target, group_bytes, opened: AtomicUsize::new(0), pattern: open_sink(target, group_bytes)? })
    }
}

impl RowSink for Folders<'_> {
    fn encoder(&self) -> Box<dyn RowEncoder + '_> {
        self.pattern.encoder()
    }

    fn folders(&self) -> Option<&dyn FolderSink> {
        Some(self)
    }

    fn finish(&self) -> Result<Option<Piece>> {
        Ok(None)
    }
}

impl FolderSink for Folders<'_> {
    fn open<'a>(&'a self, folder: &'a str) -> Result<Box<dyn RowSink + 'a>> {
        if let Some(name) = folder.split('/').find(|name| name.len() > MAX_NAME_BYTES) {
            return Err(Failure::data(format!(
                "the folder name {} is longer than {MAX_NAME_BYTES} bytes; give --partition-by shorter values",
                quoted(name)
            )));
        }
        let earlier = self.opened.fetch_add(1, Relaxed);
        check_folder_count(earlier + 1)?;
        let index = self.target.task.work.sinks.len() + earlier;
        open_sink(PieceTarget { index, folder: Some(folder), ..self.target }, self.group_bytes)
    }
}
