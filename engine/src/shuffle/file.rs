//! The file format of shuffles and spills: frames of stored records, each ending in its XXH3 checksum.
//!
//! The frames of all partitions lie in the order in which they filled. The index stays in memory, since a
//! shuffle file is of no use once its process has gone.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tenon_model::{AttemptId, Failure, FailureKind, Result};
use twox_hash::XxHash3_64;

use super::source::Frames;
use crate::buffer::Buffer;
use crate::record::Record;
use crate::scratch::temp_failure;

const CHECKSUM_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Frame {
    offset: u64,
    pub len: u32,
    pub rows: u32,
}

/// A finished file. It is deleted when dropped.
pub struct ShuffleFile {
    /// The attempt that can make it again. `None` for a spill.
    maker: Option<AttemptId>,
    path: TempPath,
    partitions: Vec<Vec<Frame>>,
}

impl ShuffleFile {
    pub fn partition_bytes(&self) -> Vec<u64> {
        self.partitions.iter().map(|frames| frames.iter().map(|frame| u64::from(frame.len)).sum()).collect()
    }

    pub(crate) fn frames(&self, partition: usize) -> &[Frame] {
        self.partitions.get(partition).map_or(&[], Vec::as_slice)
    }
}

/// What to report when frames made by `maker` cannot be read.
pub fn lost(maker: Option<AttemptId>, cause: impl std::fmt::Display) -> Failure {
    match maker {
        Some(attempt) => {
            Failure::new(FailureKind::ShuffleLost(vec![attempt]), format!("a shuffle file is lost: {cause}"))
        }
        None => Failure::io(format!("a temporary file is lost: {cause}")),
    }
}

/// Makes stored records a frame.
pub fn seal(records: &mut Buffer) {
    let checksum = XxHash3_64::oneshot(records);
    records.extend(&checksum.to_le_bytes());
}

/// The records of a frame, if it is whole.
pub fn verify(frame: &[u8]) -> Option<&[u8]> {
    let (records, checksum) = frame.split_last_chunk::<CHECKSUM_BYTES>()?;
    (XxHash3_64::oneshot(records) == u64::from_le_bytes(*checksum)).then_some(records)
}

/// A file that several threads are filling.
pub struct ShuffleWriter<'a> {
    folder: &'a Path,
    frame_bytes: usize,
    written: Mutex<(NamedTempFile, u64, Vec<Vec<Frame>>)>,
}

impl<'a> ShuffleWriter<'a> {
    pub fn create(folder: &'a Path, partitions: usize, frame_bytes: usize) -> Result<Self> {
        let file = NamedTempFile::with_prefix_in("shuffle-", folder).map_err(|error| temp_failure(folder, &error))?;
        Ok(ShuffleWriter { folder, frame_bytes, written: Mutex::new((file, 0, vec![Vec::new(); partitions])) })
    }

    pub fn partitioner(&self) -> Partitioner<'_> {
        let buffers = self.written.lock().2.iter().map(|_| Default::default()).collect();
        Partitioner { writer: self, buffers }
    }

    pub fn finish(self, maker: Option<AttemptId>) -> ShuffleFile {
        let (file, _, partitions) = self.written.into_inner();
        ShuffleFile { maker, path: file.into_temp_path(), partitions }
    }
}

/// One thread's unfinished frames, with the number of rows in each.
pub struct Partitioner<'a> {
    writer: &'a ShuffleWriter<'a>,
    buffers: Vec<(Buffer, u32)>,
}

impl Partitioner<'_> {
    #[inline(always)]
    pub fn push(&mut self, partition: usize, record: Record) -> Result<()> {
        let (buffer, rows) = &mut self.buffers[partition];
        record.append_to(buffer);
        *rows += 1;
        if buffer.len() >= self.writer.frame_bytes { self.write_frame(partition) } else { Ok(()) }
    }

    pub fn finish(mut self) -> Result<()> {
        (0..self.buffers.len()).try_for_each(|partition| self.write_frame(partition))
    }

    #[cold]
    fn write_frame(&mut self, partition: usize) -> Result<()> {
        let (buffer, rows) = &mut self.buffers[partition];
        if *rows == 0 {
            return Ok(());
        }
        seal(buffer);
        {
            let (file, offset, partitions) = &mut *self.writer.written.lock();
            file.as_file().write_all(buffer).map_err(|error| temp_failure(self.writer.folder, &error))?;
            partitions[partition].push(Frame { offset: *offset, len: buffer.len() as u32, rows: std::mem::take(rows) });
            *offset += buffer.len() as u64;
        }
        buffer.clear();
        buffer.release_above(2 * self.writer.frame_bytes + 1024);
        Ok(())
    }
}

/// Frames of files on this machine. Only one file is open at a time.
pub struct StoredFrames {
    waiting: std::vec::IntoIter<(Arc<ShuffleFile>, Vec<Frame>)>,
    current: Option<(Arc<ShuffleFile>, std::vec::IntoIter<Frame>)>,
    open: Option<File>,
}

impl StoredFrames {
    pub fn of_partition(files: impl IntoIterator<Item = Arc<ShuffleFile>>, partition: usize) -> Self {
        Self::new(files.into_iter().map(|file| (file.clone(), file.frames(partition).to_vec())).collect())
    }

    pub(crate) fn new(frames: Vec<(Arc<ShuffleFile>, Vec<Frame>)>) -> Self {
        StoredFrames { waiting: frames.into_iter(), current: None, open: None }
    }

    /// Gives up the open file until the next frame is read.
    pub fn close(&mut self) {
        self.open = None;
    }
}

impl Frames for StoredFrames {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<Option<AttemptId>>> {
        loop {
            if let Some((file, frames)) = &mut self.current
                && let Some(frame) = frames.next()
            {
                let open = self.open.take().map_or_else(|| File::open(&file.path), Ok);
                let read = open.and_then(|open| {
                    self.open.insert(open).read_exact_at(out.append_room(frame.len as usize), frame.offset)
                });
                return read.map(|()| Some(file.maker)).map_err(|error| lost(file.maker, error));
            }
            let Some((file, frames)) = self.waiting.next() else { return Ok(None) };
            (self.current, self.open) = (Some((file, frames.into_iter())), None);
        }
    }
}
