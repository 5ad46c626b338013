//! The file format of shuffles and spills: frames of stored records, each ending in its XXH3 checksum.
//!
//! The frames of all partitions lie in the order in which they filled. The index stays in memory, since a
//! shuffle file is of no use once its process has gone.

use std::io::Write;
use std::path::Path;

use parking_lot::Mutex;
use tempfile::{NamedTempFile, TempPath};
use tenon_model::{AttemptId, Budget, Failure, FailureKind, Result};
use tenon_scalar::Buffer;
use tenon_storage::{Appender, TempFolder, temp_failure};
use twox_hash::XxHash3_64;

use super::carrier::{ColumnCarrier, ColumnPacker};
use crate::batch::Batch;
use crate::memory::{CACHE_LINE, prefetch};
use crate::record::{Record, stored_len};

const CHECKSUM_BYTES: usize = 8;

#[derive(Clone, Copy)]
pub struct Frame {
    pub(super) offset: u64,
    pub len: u32,
    pub rows: u32,
}

/// A finished file. It is deleted when dropped.
pub struct ShuffleFile {
    pub(super) producer: FrameProducer,
    pub(super) path: TempPath,
    partitions: Vec<Vec<Frame>>,
    pub(super) bypasses_cache: bool,
    /// The usual size of a frame. A long record makes one larger.
    pub(super) frame_bytes: usize,
}

impl ShuffleFile {
    pub fn partition_bytes(&self) -> Vec<u64> {
        self.partitions.iter().map(|frames| frames.iter().map(|frame| u64::from(frame.len)).sum()).collect()
    }

    pub(crate) fn frames(&self, partition: usize) -> &[Frame] {
        self.partitions.get(partition).map_or(&[], Vec::as_slice)
    }
}

/// What to report when frames made by `producer` cannot be read.
pub fn lost(producer: FrameProducer, cause: impl std::fmt::Display) -> Failure {
    match producer {
        Some(attempt) => {
            Failure::new(FailureKind::ShuffleLost(vec![attempt]), format!("a shuffle file is lost: {cause}"))
        }
        None => Failure::io(format!("a temporary file is lost: {cause}")),
    }
}

/// Makes stored records into a frame by appending their checksum.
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
    path: TempPath,
    bypasses_cache: bool,
    frame_bytes: usize,
    written: Mutex<Written>,
}

struct Written {
    file: Appender,
    bytes: u64,
    partitions: Vec<Vec<Frame>>,
}

impl<'a> ShuffleWriter<'a> {
    pub fn create(temp: &'a TempFolder, partitions: usize, budget: Budget) -> Result<Self> {
        let (folder, bypasses_cache) = (temp.path()?, budget.bypasses_cache);
        let made = NamedTempFile::with_prefix_in("shuffle-", folder).map_err(|error| temp_failure(folder, &error))?;
        let (file, path) = made.into_parts();
        let file = Appender::new(file, if bypasses_cache { 0 } else { u64::MAX });
        let written = Mutex::new(Written { file, bytes: 0, partitions: vec![Vec::new(); partitions] });
        Ok(ShuffleWriter { folder, path, bypasses_cache, frame_bytes: budget.frame_bytes(partitions), written })
    }

    pub fn partitioner(&self) -> Partitioner<'_> {
        let buffers = self.written.lock().partitions.iter().map(|_| Default::default()).collect();
        Partitioner { writer: self, buffers, columns: None }
    }

    /// For batches whose passed-through columns go along, if there is a `carrier`.
    pub fn partitioner_with<'p>(&'p self, carrier: Option<&'p dyn ColumnCarrier>) -> Partitioner<'p> {
        let partitioner = self.partitioner();
        let rows_of = vec![Vec::new(); partitioner.buffers.len()];
        let columns =
            carrier.map(|carrier| WaitingColumns { packer: carrier.packer(), rows_of, rows: 0, record_bytes: 0 });
        Partitioner { columns, ..partitioner }
    }

    pub fn finish(self, producer: FrameProducer) -> Result<ShuffleFile> {
        let ShuffleWriter { folder, path, bypasses_cache, frame_bytes, written } = self;
        let Written { file, partitions, .. } = written.into_inner();
        file.finish().map_err(|error| temp_failure(folder, &error))?;
        Ok(ShuffleFile { producer, path, partitions, bypasses_cache, frame_bytes })
    }
}

/// One thread's unfinished frames, with the number of rows in each.
pub struct Partitioner<'a> {
    writer: &'a ShuffleWriter<'a>,
    buffers: Vec<(Buffer, u32)>,
    columns: Option<WaitingColumns<'a>>,
}

/// The passed-through columns of the unfinished frames. These frames are all written at the same time.
struct WaitingColumns<'a> {
    packer: Box<dyn ColumnPacker + 'a>,
    /// For each partition, which of the packer's rows are its own.
    rows_of: Vec<Vec<u32>>,
    rows: u32,
    record_bytes: usize,
}

impl Partitioner<'_> {
    /// Sends each record of the batch to its one of `partitions`.
    pub fn push_batch(&mut self, batch: &Batch, partitions: &[u32]) -> Result<()> {
        let mut records = batch.records().zip(partitions).map(|((_, record), &partition)| (partition as usize, record));
        let Some((columns, source)) = self.columns.as_mut().zip(batch.source.as_ref()) else {
            return records.try_for_each(|(partition, record)| self.push(partition, record));
        };
        columns.packer.add(source, &batch.source_rows)?;
        columns.record_bytes += stored_len(&batch.spans);
        for (partition, record) in records {
            let (buffer, rows) = &mut self.buffers[partition];
            record.append_to(buffer);
            *rows += 1;
            columns.rows_of[partition].push(columns.rows);
            columns.rows += 1;
        }
        let is_full =
            columns.record_bytes + columns.packer.memory_bytes() >= self.writer.frame_bytes * self.buffers.len();
        if is_full { self.finish() } else { Ok(()) }
    }
    #[inline(always)]
    pub fn push(&mut self, partition: usize, record: Record) -> Result<()> {
        let (buffer, rows) = &mut self.buffers[partition];
        record.append_to(buffer);
        *rows += 1;
        // The hardware prefetcher cannot follow writes to this many partitions.
        (1..=3).for_each(|line| prefetch(buffer, buffer.len() + CACHE_LINE * line));
        if buffer.len() >= self.writer.frame_bytes { self.write_frame(partition) } else { Ok(()) }
    }

    pub fn finish(&mut self) -> Result<()> {
        (0..self.buffers.len()).try_for_each(|partition| self.write_frame(partition))?;
        if let Some(columns) = &mut self.columns {
            columns.packer.clear();
            (columns.rows, columns.record_bytes) = (0, 0);
        }
        Ok(())
    }

    #[cold]
    fn write_frame(&mut self, partition: usize) -> Result<()> {
        let (buffer, rows) = &mut self.buffers[partition];
        if *rows == 0 {
            return Ok(());
        }
        if let Some(WaitingColumns { packer, rows_of, .. }) = &mut self.columns {
            let record_bytes = buffer.len() as u32;
            packer.pack(&rows_of[partition], buffer);
            buffer.extend(&record_bytes.to_le_bytes());
            rows_of[partition].clear();
        }
        seal(buffer);
        {
            let Written { file, bytes: offset, partitions } = &mut *self.writer.written.lock();
            file.write_all(buffer).map_err(|error| temp_failure(self.writer.folder, &error))?;
            partitions[partition].push(Frame { offset: *offset, len: buffer.len() as u32, rows: std::mem::take(rows) });
            *offset += buffer.len() as u64;
        }
        buffer.clear();
        buffer.release_above(2 * self.writer.frame_bytes + 1024);
        Ok(())
    }
}

/// The attempt that can make a frame again. A spill has none.
pub type FrameProducer = Option<AttemptId>;
