//! The probe operator, and the first half of its work: *match* finds the build rows of each probe row. The second half,
//! *materialize*, makes output rows of them.
//!
//! ```text
//! probe keys     build rows            partners of each probe row     output of a left join
//! 0: b           #0 a   #1 b   #2 b    0: #1, #2                      (0, #1), (0, #2)
//! 1: x                                 1: none                        (1, null)
//! 2: a                                 2: #0                          (2, #0)
//! ```
//!
//! The probe also marks the build rows in a [`MatchBitmap`]. When every probe row has been seen, on whichever worker,
//! the bitmaps are merged, and the rows without a mark are the build side's unmatched rows.

use std::ops::Range;

use tenon_model::{AsOf, Counts, DuplicateKeys, MatchBitmap, Result};

use super::as_of::{narrow_candidates, nearest_in_table};
use super::condition::PairFilter;
use super::materialize::{MatchedChunk, Materializer, Pass, ProbeScratch};
use crate::batch::Batch;
use crate::hash_table::table::{JoinHashTable, LOOKAHEAD, Partners, Slot};
use crate::memory::prefetch;
use crate::pipeline::{BatchOperator, Downstream};

/// The two halves take turns on this many rows, so that a build row is still cached when it is copied.
const CHUNK_ROWS: usize = 64;
/// A condition is tested for more rows at once, since each evaluation has a fixed cost.
const CONDITION_CHUNK_ROWS: usize = 2048;
/// Rows that take no more than this are in the cache already, and are not prefetched.
const MAX_CACHED_BYTES: usize = 32 << 10;
/// The bitmap of more rows than this does not stay in the cache.
const MAX_CACHED_MARKS: usize = 1 << 20;
/// What the shared records of a batch give is held all at once, so their partners must not be larger than this.
const MAX_SHARED_ROW_BYTES: usize = 512;

pub struct Probe<'a> {
    table: &'a JoinHashTable,
    materializer: &'a Materializer<'a>,
    pass: Pass,
    matches: MatchBitmap,
    /// For each row of the batch, the slot that is probably its key's.
    candidates: Vec<Slot>,
    /// For each row of the chunk.
    partners: Vec<Option<Partners<'a>>>,
    /// For each shared record of the batch, how many rows have it.
    sharers: Vec<u32>,
    pair_filter: Option<PairFilter<'a>>,
    scratch: ProbeScratch,
}

impl<'a> Probe<'a> {
    pub fn new(table: &'a JoinHashTable, materializer: &'a Materializer<'a>, pass: Pass) -> Self {
        let join = materializer.join;
        Probe {
            table,
            materializer,
            pass,
            matches: MatchBitmap::new(table.rows, join.count_hits),
            candidates: Vec::new(),
            partners: Vec::new(),
            sharers: Vec::new(),
            pair_filter: join.condition.as_ref().map(|condition| PairFilter::new(condition, join.probe_side())),
            scratch: ProbeScratch::new(table),
        }
    }

    /// Finds the partners of `rows`.
    #[inline(never)]
    fn match_rows(&mut self, batch: &Batch, rows: Range<usize>, as_of: Option<(AsOf, usize)>) {
        let (table, candidates) = (self.table, self.candidates.as_slice());

        let is_large = table.rows * table.row_bytes > MAX_CACHED_BYTES;
        self.partners.clear();
        for row in rows {
            if let Some(&ahead) = candidates.get(row + LOOKAHEAD).filter(|_| is_large) {
                table.prefetch_candidate(ahead);
                table.prefetch_run(candidates[row + LOOKAHEAD / 4]);
            }
            if candidates[row].is_empty() {
                self.partners.push(None);
                continue;
            }
            let record = batch.record(row);
            let slot = record.key().and_then(|_| table.confirm(candidates[row], batch.hashes[row], record.padded(0)));
            let partners = match as_of {
                None => slot.map(|slot| table.partners(slot)),
                Some((as_of, field)) => slot
                    .and_then(|slot| nearest_in_table(as_of, table, slot, record.field(field), &mut self.scratch.spans))
                    .map(|first| Partners { first, later: &[] }),
            };
            if let Some(partners) = partners.filter(|_| table.rows > MAX_CACHED_MARKS) {
                prefetch(self.matches.words(), MatchBitmap::word_of(table.number_at(partners.first)));
            }
            self.partners.push(partners);
        }
    }
    /// Joins each shared record once, and then gives its output row to all the rows that have it.
    fn probe_shared(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        self.sharers.resize(batch.len(), 0);
        let sharers = self.sharers.as_mut_slice();
        batch.record_numbers.iter().for_each(|&record| sharers[record as usize] += 1);

        let record_numbers = (0..batch.len() as u32).collect();
        let source_rows = std::mem::replace(&mut batch.source_rows, record_numbers);
        let begun = downstream.writer.begin_shared();
        self.probe(batch, downstream)?;
        self.sharers.clear();
        batch.source_rows = source_rows;
        downstream.writer.end_shared(begun, batch, downstream.number)
    }

    /// Accounts for the further rows of the chunk's shared records, and returns how many of them have matched.
    fn count_repeats(&mut self, batch: &Batch, first: usize, downstream: &mut Downstream) -> u64 {
        let mut matched = 0;
        for ((index, partners), &sharers) in (first..).zip(&self.partners).zip(&self.sharers[first..]) {
            let (side, rows) = (self.materializer.join.probe_side(), u64::from(sharers - 1));
            match partners {
                Some(partners) => {
                    self.table.mark(*partners, rows, &mut self.matches);
                    matched += rows;
                }
                None => self.materializer.count_unmatched(
                    side,
                    [(batch.hashes[index], batch.record(index), rows)].into_iter(),
                    downstream,
                ),
            }
        }
        matched
    }

    /// Joins some of the batch's rows from `first` on, and returns how many.
    fn probe_with_condition(
        &mut self,
        batch: &Batch,
        first: usize,
        counts: &mut Counts,
        downstream: &mut Downstream,
    ) -> Result<usize> {
        self.match_rows(batch, first..batch.len().min(first + CONDITION_CHUNK_ROWS), None);
        let (table, filter) = (self.table, self.pair_filter.as_mut().expect("the join has a condition"));
        let partners = filter.partners(batch, first, table, &self.partners, downstream.number)?;
        let chunk = MatchedChunk { batch, first, table, partners: &partners, pass: self.pass };
        self.materializer.write_chunk(chunk, &mut self.scratch, downstream)?;
        for own in partners.iter().flatten() {
            own.offsets().for_each(|offset| self.matches.mark(table.number_at(offset)));
            counts.matched += 1;
        }
        Ok(partners.len())
    }

    fn probe(&mut self, batch: &Batch, downstream: &mut Downstream) -> Result<()> {
        let join = self.materializer.join;
        let side = join.probe_side();
        self.table.find_candidates(&batch.hashes, &mut self.candidates);
        let as_of = match (join.duplicates, join.inputs[side].time_field) {
            (DuplicateKeys::Nearest(as_of), Some(field)) => Some((as_of, field)),
            _ => None,
        };
        if let Some((as_of, field)) = as_of {
            narrow_candidates(as_of, self.table, batch, field, &mut self.candidates);
        }
        let mut counts = batch.counts;
        let mut first = 0;
        while first < batch.len() {
            if self.pair_filter.is_some() {
                first += self.probe_with_condition(batch, first, &mut counts, downstream)?;
                continue;
            }
            self.match_rows(batch, first..batch.len().min(first + CHUNK_ROWS), as_of);
            let chunk = MatchedChunk { batch, first, table: self.table, partners: &self.partners, pass: self.pass };
            self.materializer.write_chunk(chunk, &mut self.scratch, downstream)?;
            // Marking reads each build row's number, which is in the cache now that the row has been copied.
            for &partners in self.partners.iter().flatten() {
                self.table.mark(partners, 1, &mut self.matches);
                counts.matched += 1;
            }
            if batch.shares_records() {
                counts.matched += self.count_repeats(batch, first, downstream);
            }
            first += CHUNK_ROWS;
        }
        if self.pass == Pass::First {
            downstream.counts(join.id).counts[side] += counts;
        }
        Ok(())
    }
}

impl BatchOperator for Probe<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        if batch.shares_records() {
            if !self.table.has_repeated_keys() && self.table.row_bytes <= MAX_SHARED_ROW_BYTES {
                return self.probe_shared(batch, downstream);
            }
            batch.unshare();
        }
        self.probe(batch, downstream)
    }

    fn finish(&mut self, downstream: &mut Downstream) -> Result<()> {
        downstream.outcome.matches.insert(self.materializer.join.id, std::mem::take(&mut self.matches));
        Ok(())
    }
}
