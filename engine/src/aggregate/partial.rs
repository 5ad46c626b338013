//! The map side of an aggregation. It folds the rows that one thread reads into partial results, so that fewer records are
//! shuffled.
//!
//! It *bypasses* its table, and passes on each record as a group of its own, while that table does not reduce the rows, or
//! if an aggregate needs all of a group's values.

use std::ops::Range;

use tenon_model::{Aggregate, Budget, FIRST_STATE_FIELD, ORDER_FIELD, Result};

use super::accumulator::{Accumulator, PartialAccumulator};
use super::functions::mergeable_accumulator;
use crate::batch::Batch;
use crate::key_table::KeyTable;
use crate::pipeline::{BatchOperator, Downstream};
use crate::record::Span;
use crate::shuffle::digest::RoutingDigest;

/// More partial results than this would fall out of the processor's cache.
const MAX_PARTIAL_BYTES: u64 = 24 << 20;
/// Partial results are passed on in batches of this many.
const FLUSHED_GROUPS: usize = 1024;
/// A full table has not paid if it has more than this many groups for every 100 records.
const MAX_GROUPS_PER_100: usize = 70;
/// It is then bypassed for this many times the records that it has taken, before it is tried again.
const BYPASS_FACTOR: usize = 32;

pub struct PartialAggregate<'a> {
    aggregates: &'a [Aggregate],
    /// `None` for a holistic aggregate.
    accumulators: Vec<Option<Box<dyn Accumulator + 'a>>>,
    max_bytes: usize,
    groups: KeyTable,
    /// How many records have gone into the table, and how many are still to bypass it.
    taken: usize,
    to_bypass: usize,
    /// The group of each record of the current batch, and of each row if those are more.
    record_groups: Vec<u32>,
    row_groups: Vec<u32>,
    results: Batch,
}

impl<'a> PartialAggregate<'a> {
    pub fn new(aggregates: &'a [Aggregate], budget: Budget) -> Self {
        let accumulators: Vec<_> = aggregates.iter().map(mergeable_accumulator).collect();
        PartialAggregate {
            aggregates,
            to_bypass: if accumulators.iter().any(Option::is_none) { usize::MAX } else { 0 },
            accumulators,
            max_bytes: budget.divide(4 * budget.threads).bytes.min(MAX_PARTIAL_BYTES) as usize,
            groups: KeyTable::default(),
            taken: 0,
            record_groups: Vec::new(),
            row_groups: Vec::new(),
            results: Batch { fields: FIRST_STATE_FIELD + aggregates.len(), ..Batch::default() },
        }
    }

    fn update(&mut self, batch: &Batch, group_count: usize) {
        let (of_records, of_rows) = (self.record_groups.as_slice(), &mut self.row_groups);
        of_rows.clear();
        of_rows.extend(batch.record_numbers.iter().map(|&record| of_records[record as usize]));
        for accumulator in self.accumulators.iter_mut().flatten() {
            accumulator.update(batch, if batch.shares_records() { of_rows } else { of_records }, group_count);
        }
    }

    fn bypass(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        self.to_bypass = self.to_bypass.saturating_sub(batch.len());
        self.record_groups.clear();
        self.record_groups.extend(0..batch.len() as u32);
        self.update(batch, batch.len());

        // The results take over the batch's bytes, so that keys and values need not be copied.
        let results = &mut self.results;
        std::mem::swap(&mut results.bytes, &mut batch.bytes);
        results.hashes.extend(&batch.hashes);
        results.spans.resize(batch.len() * results.fields, Span::default());
        let order = self.aggregates.iter().any(Aggregate::needs_order).then_some((ORDER_FIELD, ORDER_FIELD));
        let values =
            (FIRST_STATE_FIELD..).zip(self.aggregates).filter_map(|(to, own)| Some((to, own.holistic_field()?)));
        for (to, from) in [(0, 0)].into_iter().chain(order).chain(values) {
            let records = results.spans.chunks_exact_mut(results.fields).zip(batch.spans.chunks_exact(batch.fields));
            records.for_each(|(result, record)| result[to] = record[from]);
        }
        self.pass_on(0..batch.len(), downstream)?;
        std::mem::swap(&mut self.results.bytes, &mut batch.bytes);
        self.clear_states();
        Ok(())
    }

    /// Passes on the results, which lack only the states of these groups.
    fn pass_on(&mut self, groups: Range<usize>, downstream: &mut Downstream) -> Result<()> {
        for (field, accumulator) in (FIRST_STATE_FIELD..).zip(&self.accumulators) {
            accumulator.iter().for_each(|own| own.write_states(groups.clone(), &mut self.results, field));
        }
        downstream.push(&mut self.results)?;
        self.results.reset();
        Ok(())
    }

    fn clear_states(&mut self) {
        self.accumulators.iter_mut().flatten().for_each(|accumulator| PartialAccumulator::clear(&mut **accumulator));
    }

    fn memory_bytes(&self) -> usize {
        let states =
            self.accumulators.iter().flatten().map(|accumulator| PartialAccumulator::memory_bytes(&**accumulator));
        self.groups.memory_bytes() + states.sum::<usize>()
    }
}

impl BatchOperator for PartialAggregate<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        RoutingDigest::of_combined(batch).add_to(&mut downstream.outcome.routing_digest);
        if self.to_bypass > 0 {
            return self.bypass(batch, downstream);
        }
        self.groups.number_records(batch, &mut self.record_groups);
        self.update(batch, self.groups.len());
        self.taken += batch.len();
        if self.memory_bytes() <= self.max_bytes {
            return Ok(());
        }
        if 100 * self.groups.len() > MAX_GROUPS_PER_100 * self.taken {
            self.to_bypass = BYPASS_FACTOR * self.taken;
        }
        self.finish(downstream)
    }

    fn finish(&mut self, downstream: &mut Downstream) -> Result<()> {
        for first in (0..self.groups.len()).step_by(FLUSHED_GROUPS) {
            let (groups, results) = (first..self.groups.len().min(first + FLUSHED_GROUPS), &mut self.results);
            for (hash, key) in groups.clone().map(|group| self.groups.key(group as u32)) {
                results.hashes.push(hash);
                results.add_field(|out| out.append(key));
                results.spans.resize(results.len() * results.fields, Span::default());
            }
            self.pass_on(groups, downstream)?;
        }
        self.groups.clear();
        self.taken = 0;
        self.clear_states();
        Ok(())
    }
}
