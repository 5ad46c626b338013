//! Keeps the records that cannot match out of a join's shuffle: those with a null key, and those that the build side's
//! Bloom filter rules out. They are counted and written as unmatched at once.

use std::sync::atomic::AtomicU64;

use tenon_model::{BloomFilter, Result, Side};

use super::bloom;
use super::materialize::Materializer;
use crate::batch::Batch;
use crate::pipeline::{BatchOperator, Downstream};

pub struct DropUnmatchable<'a> {
    materializer: &'a Materializer<'a>,
    side: Side,
    /// The Bloom filter that this task creates. Empty if there is none.
    building: &'a [AtomicU64],
    /// The Bloom filter that it applies. Empty if there is none.
    applied: &'a [u64],
    kept: Vec<u32>,
}

impl<'a> DropUnmatchable<'a> {
    pub fn new(
        materializer: &'a Materializer<'a>,
        side: Side,
        filter: &'a BloomFilter,
        building: &'a [AtomicU64],
    ) -> Self {
        let applied = if let BloomFilter::Apply(words) = filter { words.as_slice() } else { &[] };
        DropUnmatchable { materializer, side, building, applied, kept: Vec::new() }
    }
}

impl BatchOperator for DropUnmatchable<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        downstream.counts(self.materializer.join.id).counts[self.side] += batch.counts;
        bloom::insert(self.building, &batch.hashes);
        let has_filter = !self.applied.is_empty();
        self.kept.clear();
        for (index, (hash, record)) in batch.records().enumerate() {
            if has_filter {
                bloom::prefetch_ahead(self.applied, &batch.hashes, index);
            }
            if !record.spans[0].is_null() && (!has_filter || bloom::may_hold(self.applied, hash)) {
                self.kept.push(index as u32);
            } else {
                downstream.source_row = batch.source_rows.get(index).copied();
                self.materializer.write_unmatched(self.side, hash, record, downstream)?;
            }
        }
        batch.retain(&self.kept);
        downstream.push(batch)
    }
}
