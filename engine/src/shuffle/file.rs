//! The file format of shuffles and spills: frames of stored records, each ending in its XXH3 checksum.
//!
//! The frames of all partitions lie in the order in which they filled. The index stays in memory, since a
//! shuffle file is of no use once its process has gone.

use std::io::Write;
use std::path::Path;

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tenon_model::{Failure, FailureKind, Result};
use twox_hash::XxHash3_64;

use super::source::Maker;
use crate::budget::Budget;
use crate::buffer::Buffer;
use crate::memory::prefetch;
use crate::record::Record;
use crate::scratch::{TempFolder, temp_failure};
use crate::store::Appender;

const CHECKSUM_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Frame {
    pub(super) offset: u64,
    pub len: u32,
    pub rows: u32,
}

/// A finished file. It is deleted when dropped.
pub struct ShuffleFile {
    pub(super) maker: Maker,
    pub(super) path: TempPath,
    partitions: Vec<Vec<Frame>>,
    /// What lies beyond this is only on disk.
    pub(super) cached_bytes: u64,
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
pub fn lost(maker: Maker, cause: impl std::fmt::Display) -> Failure {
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
    budget: Budget,
    path: TempPath,
    written: Mutex<(Appender, u64, Vec<Vec<Frame>>)>,
}

impl<'a> ShuffleWriter<'a> {
    pub fn create(temp: &'a TempFolder, partitions: usize, budget: Budget) -> Result<Self> {
        let folder = temp.path()?;
        let file = NamedTempFile::with_prefix_in("shuffle-", folder).map_err(|error| temp_failure(folder, &error))?;
        let (file, path) = file.into_parts();
        let written = Mutex::new((Appender::new(file, budget.cached_bytes), 0, vec![Vec::new(); partitions]));
        Ok(ShuffleWriter { folder, budget, path, written })
    }

    pub fn partitioner(&self) -> Partitioner<'_> {
        let buffers: Vec<_> = self.written.lock().2.iter().map(|_| Default::default()).collect();
        Partitioner { writer: self, frame_bytes: self.budget.frame_bytes(buffers.len()), buffers }
    }

    pub fn finish(self, maker: Maker) -> Result<ShuffleFile> {
        let (file, _, partitions) = self.written.into_inner();
        file.finish().map_err(|error| temp_failure(self.folder, &error))?;
        Ok(ShuffleFile { maker, path: self.path, partitions, cached_bytes: self.budget.cached_bytes })
    }
}

/// One thread's unfinished frames, with the number of rows in each.
pub struct Partitioner<'a> {
    writer: &'a ShuffleWriter<'a>,
    frame_bytes: usize,
    buffers: Vec<(Buffer, u32)>,
}

impl Partitioner<'_> {
    #[inline(always)]
    pub fn push(&mut self, partition: usize, record: Record) -> Result<()> {
        let (buffer, rows) = &mut self.buffers[partition];
        record.append_to(buffer);
        *rows += 1;
        // The processor cannot follow this many streams by itself.
        (1..=3).for_each(|line| prefetch(buffer, buffer.len() + 64 * line));
        if buffer.len() >= self.frame_bytes { self.write_frame(partition) } else { Ok(()) }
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
            file.write_all(buffer).map_err(|error| temp_failure(self.writer.folder, &error))?;
            partitions[partition].push(Frame { offset: *offset, len: buffer.len() as u32, rows: std::mem::take(rows) });
            *offset += buffer.len() as u64;
            if *offset >= self.writer.budget.cached_bytes {
                self.frame_bytes = self.writer.budget.disk_frame_bytes(partitions.len());
            }
        }
        buffer.clear();
        buffer.release_above(2 * self.frame_bytes + 1024);
        Ok(())
    }
}
