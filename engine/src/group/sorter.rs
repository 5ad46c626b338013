//! The one external sorter. It orders records by the bytes of one field: in memory while they fit, and
//! otherwise as sorted runs on disk that are merged.

use std::sync::Arc;

use parking_lot::Mutex;
use tenon_model::{Budget, Control, IoMetrics, Result};
use tenon_scalar::{Buffer, Padded};
use tenon_storage::TempFolder;

use crate::memory::prefetch;
use crate::record::{Record, Span, locate_fields, stored_len};
use crate::shuffle::file::{ShuffleFile, ShuffleWriter, lost};
use crate::shuffle::source::{Frames, decode};
use crate::shuffle::stored::StoredFrames;
use crate::source::Source;
use crate::thread_pool::ThreadPool;

/// Each run is an open file while it is merged.
const MAX_RUNS_AT_ONCE: usize = 12;
const PREFETCH_AHEAD: usize = 8;

pub struct Sorter<'a> {
    by: usize,
    budget: Budget,
    temp: &'a TempFolder,
    control: &'a Control,
    arena: Buffer,
    entries: Vec<SortEntry>,
    /// The length of the prefix that the sort fields of all entries share.
    common: usize,
    given: usize,
    spans: Vec<Span>,
    runs: Vec<Arc<ShuffleFile>>,
    merge: Option<Merge>,
}

/// Most comparisons are decided by the bytes kept here, with no visit to the arena.
#[derive(Clone, Copy)]
struct SortEntry {
    front: [u64; 2],
    offset: usize,
}

impl<'a> Sorter<'a> {
    pub fn new(fields: usize, by: usize, budget: Budget, temp: &'a TempFolder, control: &'a Control) -> Self {
        Sorter {
            by,
            budget,
            temp,
            control,
            arena: Default::default(),
            entries: Default::default(),
            common: 0,
            given: 0,
            spans: vec![Span::NULL; fields],
            runs: Default::default(),
            merge: None,
        }
    }

    #[inline]
    pub fn add(&mut self, record: Record) -> Result<()> {
        let (offset, field) = (self.arena.len(), record.field(self.by));
        record.append_to(&mut self.arena);
        // Until the sort, an entry says where its field is.
        let field_start = offset + stored_len(&record.spans[..=self.by]) - field.len();
        self.common = match self.entries.first() {
            None => field.len(),
            Some(first) => self.arena[first.front[0] as usize..][..self.common]
                .iter()
                .zip(field)
                .take_while(|(a, b)| a == b)
                .count(),
        };
        self.entries.push(SortEntry { front: [field_start as u64, field.len() as u64], offset });
        if (self.arena.len() + size_of_val(self.entries.as_slice())) as u64 > self.budget.bytes {
            self.spill()
        } else {
            Ok(())
        }
    }

    pub fn add_all(&mut self, source: &dyn Source) -> Result<()> {
        let (pool, sorter) = (ThreadPool { threads: 1, control: self.control }, Mutex::new(self));
        pool.for_each_batch(
            source,
            || (),
            |(), batch, _| {
                let mut sorter = sorter.lock();
                batch.records().try_for_each(|(_, record)| sorter.add(record))
            },
        )
        .map(drop)
    }

    /// After this, `next` gives the records in order.
    pub fn sort(&mut self, io: &mut IoMetrics) -> Result<()> {
        if self.runs.is_empty() {
            self.sort_entries();
            return Ok(());
        }
        self.spill()?;
        (self.arena, self.entries) = Default::default();
        let mut merged = 0;
        while self.runs.len() - merged > MAX_RUNS_AT_ONCE {
            self.merge = Some(Merge::new(&self.runs[merged..][..MAX_RUNS_AT_ONCE], self.spans.len(), self.by)?);
            self.write_run()?;
            merged += MAX_RUNS_AT_ONCE;
        }
        io.sorted_runs += self.runs.len() as u64;
        io.spill_bytes += self.runs.iter().flat_map(|run| run.partition_bytes()).sum::<u64>();
        self.merge = Some(Merge::new(&std::mem::take(&mut self.runs)[merged..], self.spans.len(), self.by)?);
        Ok(())
    }

    #[inline]
    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        if let Some(merge) = &mut self.merge {
            self.control.check()?;
            return merge.next();
        }
        if let Some(ahead) = self.entries.get(self.given + PREFETCH_AHEAD) {
            (0..3).for_each(|line| prefetch(&self.arena, ahead.offset + 64 * line));
        }
        let Some(entry) = self.entries.get(self.given) else { return Ok(None) };
        self.given += 1;
        let bytes = &self.arena.padded()[entry.offset..];
        locate_fields(bytes, 0, &mut self.spans);
        Ok(Some(Record { bytes, spans: &self.spans }))
    }

    /// Keeps its memory for the next records.
    pub fn clear(&mut self) {
        self.arena.clear();
        self.entries.clear();
        (self.given, self.merge) = (0, None);
    }

    fn sort_entries(&mut self) {
        for entry in &mut self.entries {
            let (start, len) = (entry.front[0] as usize + self.common, entry.front[1] as usize - self.common);
            let front = Padded::new(&self.arena.padded()[start..], len).front();
            entry.front = [(front >> 64) as u64, front as u64];
        }
        self.entries.sort_unstable_by_key(|entry| u128::from(entry.front[0]) << 64 | u128::from(entry.front[1]));
        let field_at = |offset: usize| {
            let (bytes, mut span, mut at) = (&self.arena[offset..], [Span::NULL], 0);
            (0..=self.by).for_each(|_| at = locate_fields(bytes, at, &mut span).unwrap_or(at));
            span[0].of(bytes)
        };
        for ties in self.entries.chunk_by_mut(|a, b| a.front == b.front).filter(|ties| ties.len() > 1) {
            ties.sort_unstable_by_key(|entry| field_at(entry.offset));
        }
    }

    #[cold]
    fn spill(&mut self) -> Result<()> {
        self.sort_entries();
        self.write_run()
    }

    /// Writes whatever `next` gives as one more run.
    fn write_run(&mut self) -> Result<()> {
        // A merge holds a frame of each run.
        let writer = ShuffleWriter::create(self.temp, 1, self.budget.divide(MAX_RUNS_AT_ONCE))?;
        let mut partitioner = writer.partitioner();
        while let Some(record) = self.next()? {
            partitioner.push(0, record)?;
        }
        partitioner.finish()?;
        drop(partitioner);
        self.runs.push(Arc::new(writer.finish(None)?));
        self.clear();
        Ok(())
    }
}

struct Merge {
    /// Ordered by their current records. Runs that have ended are removed.
    cursors: Vec<RunCursor>,
    by: usize,
    started: bool,
}

struct RunCursor {
    frames: StoredFrames,
    frame: Buffer,
    spans: Vec<Span>,
    fields: usize,
    /// The first span of the current record.
    at: usize,
}

impl RunCursor {
    fn record(&self) -> Record<'_> {
        Record { bytes: self.frame.padded(), spans: &self.spans[self.at..][..self.fields] }
    }

    /// Returns false at the end of the run.
    fn advance(&mut self) -> Result<bool> {
        self.at += self.fields;
        if self.at < self.spans.len() {
            return Ok(true);
        }
        self.frame.clear();
        self.at = 0;
        let more = self.frames.next(&mut self.frame)?.is_some();
        if more {
            decode(&self.frame, self.fields, &mut self.spans).ok_or_else(|| lost(None, "it is damaged"))?;
        }
        Ok(more)
    }
}

impl Merge {
    fn new(runs: &[Arc<ShuffleFile>], fields: usize, by: usize) -> Result<Merge> {
        let mut cursors = Vec::new();
        for run in runs {
            let mut cursor = RunCursor {
                frames: StoredFrames::of_partition([run.clone()], 0),
                frame: Buffer::default(),
                spans: Vec::new(),
                fields,
                at: 0,
            };
            if cursor.advance()? {
                cursors.push(cursor);
            }
        }
        cursors.sort_by(|a, b| a.record().field(by).cmp(b.record().field(by)));
        Ok(Merge { cursors, by, started: false })
    }

    fn next(&mut self) -> Result<Option<Record<'_>>> {
        if std::mem::replace(&mut self.started, true)
            && let [first, others @ ..] = self.cursors.as_mut_slice()
        {
            if first.advance()? {
                let place =
                    others.partition_point(|other| other.record().field(self.by) < first.record().field(self.by));
                self.cursors[..=place].rotate_left(1);
            } else {
                self.cursors.remove(0);
            }
        }
        Ok(self.cursors.first().map(RunCursor::record))
    }
}
