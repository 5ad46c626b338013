//! Keeps the first records of each group.

use tenon_model::{Budget, ORDER_FIELD, Result, RowRange, Sides};

use tenon_scalar::retain_without_branching;

use super::sorter::Sorter;
use crate::batch::Batch;
use crate::hash_table::table::LOOKAHEAD;
use crate::key_table::KeyTable;
use crate::memory::prefetch;
use crate::output::template::CompiledTemplate;
use crate::pipeline::{BatchOperator, Downstream};
use crate::record::{Record, Span};
use crate::shuffle::digest::RoutingDigest;

/// More than this would fall out of the processor's cache.
const MAX_BYTES: u64 = 16 << 20;

/// Drops the records that cannot be among the first of their group, before they are shuffled.
///
/// A record's *rank* is the start of its order within its group. It is dropped if `count` records with a lower rank have
/// been seen. Otherwise it is passed on, even if later ones will prove that it was not needed.
pub struct PartialLimit {
    count: usize,
    max_bytes: usize,
    groups: KeyTable,
    /// For each group that there is room for, its `count` lowest ranks, as a heap with the highest of them first.
    lowest: Vec<u128>,
    /// For each record of the current batch.
    record_groups: Vec<u32>,
    ranks: Vec<u128>,
    kept: Vec<u32>,
}

impl PartialLimit {
    pub fn new(count: u64, budget: Budget) -> Self {
        PartialLimit {
            count: count.max(1) as usize,
            max_bytes: budget.divide(8 * budget.threads).bytes.min(MAX_BYTES) as usize,
            groups: KeyTable::default(),
            lowest: Vec::new(),
            record_groups: Vec::new(),
            ranks: Vec::new(),
            kept: Vec::new(),
        }
    }
}

/// The order field starts with the encoded key, which is longer than the key itself, and the same for a whole group.
#[inline(always)]
fn rank(record: Record) -> u128 {
    record.padded(ORDER_FIELD).after(record.spans[0].len as usize + 1).front()
}

/// Puts `rank` in the place of the highest one.
fn replace_highest(heap: &mut [u128], rank: u128) {
    let mut at = 0;
    while let Some(child) = (2 * at + 1..heap.len().min(2 * at + 3)).max_by_key(|&child| heap[child])
        && heap[child] > rank
    {
        heap[at] = heap[child];
        at = child;
    }
    heap[at] = rank;
}

impl BatchOperator for PartialLimit {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        RoutingDigest::of_combined(batch).add_to(&mut downstream.outcome.routing_digest);
        let (count, max_groups) = (self.count, self.max_bytes / size_of::<u128>() / self.count);
        if self.groups.len() > max_groups || self.groups.memory_bytes() > self.max_bytes {
            self.groups.clear();
            self.lowest.clear();
        }
        self.groups.number_records(batch, &mut self.record_groups);
        self.lowest.resize(self.groups.len().min(max_groups) * count, u128::MAX);

        let heap_of = |index: u32| (self.record_groups[index as usize] as usize).saturating_mul(count);

        self.ranks.clear();
        self.ranks.extend(batch.records().map(|(_, record)| rank(record)));
        self.kept.clear();
        self.kept.extend(0..batch.len() as u32);
        let may_be_needed = |lowest: &[u128], index: u32| {
            lowest.get(heap_of(index)).is_none_or(|&highest| self.ranks[index as usize] <= highest)
        };
        retain_without_branching(&mut self.kept, 0, |index| {
            let ahead = self.record_groups.get(index as usize + 2 * LOOKAHEAD);
            prefetch(&self.lowest, ahead.map_or(0, |&group| (group as usize).wrapping_mul(count)));
            may_be_needed(&self.lowest, index)
        });
        for &index in &self.kept {
            let rank = self.ranks[index as usize];
            if self.lowest.get(heap_of(index)).is_some_and(|&highest| rank < highest) {
                replace_highest(&mut self.lowest[heap_of(index)..][..count], rank);
            }
        }
        retain_without_branching(&mut self.kept, 0, |index| may_be_needed(&self.lowest, index));
        batch.retain(&self.kept);
        downstream.push(batch)
    }
}

/// Emits those records of each group of a sorted partition that lie in `range`.
pub fn emit_limited(
    sorted: &mut Sorter,
    range: RowRange,
    template: &CompiledTemplate,
    downstream: &mut Downstream,
) -> Result<()> {
    let (mut key, mut seen) = (Vec::new(), 0u64);
    while let Some(record) = sorted.next()? {
        if record.field(0) != key {
            record.field(0).clone_into(&mut key);
            seen = 0;
        }
        seen += 1;
        if seen > range.skip && range.end().is_none_or(|end| seen <= end) {
            let rank = Record { bytes: &seen.to_le_bytes(), spans: &[Span::default(), Span::new(0, 8)] };
            downstream.emit(template, &Sides { left: record, right: rank })?;
        } else {
            downstream.number.check()?;
        }
    }
    Ok(())
}
