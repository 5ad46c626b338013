//! The map side of an aggregation. It numbers the groups of a batch, and then runs one loop for each aggregate.
//!
//! If any aggregate needs all of a group's values, each row is passed on as a group of its own.

use hashbrown::HashTable;
use tenon_model::{Aggregate, Budget, FIRST_STATE_FIELD, ORDER_FIELD, Result};
use tenon_scalar::{Buffer, Padded, write_group_key};

use super::accumulator::{Accumulator, PartialAccumulator};
use super::functions::mergeable_accumulator;
use crate::batch::Batch;
use crate::pipeline::{BatchOperator, Downstream};
use crate::record::{Record, Span};
use crate::shuffle::digest::RoutingDigest;

/// More partial results than this would fall out of the processor's cache.
const MAX_PARTIAL_BYTES: u64 = 24 << 20;
/// Partial results are passed on in batches of this many.
const FLUSHED_GROUPS: usize = 1024;

pub struct PartialAggregate<'a> {
    aggregates: &'a [Aggregate],
    accumulators: Vec<Option<Box<dyn Accumulator + 'a>>>,
    max_bytes: usize,
    groups: GroupTable,
    /// The group of each record of the current batch.
    group_numbers: Vec<u32>,
    results: Batch,
}

/// Numbers keys in the order in which they first occur.
#[derive(Default)]
struct GroupTable {
    numbers: HashTable<u32>,
    /// The hash and the key of each group.
    entries: Vec<(u64, Span)>,
    keys: Buffer,
}

impl GroupTable {
    #[inline(always)]
    fn number(&mut self, hash: u64, key: Padded) -> u32 {
        let found =
            self.numbers.find(hash, |&number| self.entries[number as usize].1.padded_in(self.keys.padded()) == key);
        found.copied().unwrap_or_else(|| self.insert(hash, &key))
    }

    fn insert(&mut self, hash: u64, key: &[u8]) -> u32 {
        let number = self.entries.len() as u32;
        self.keys.extend(key);
        self.entries.push((hash, Span::new(self.keys.len() - key.len(), self.keys.len())));
        self.numbers.insert_unique(hash, number, |&number| self.entries[number as usize].0);
        number
    }

    fn memory_bytes(&self) -> usize {
        self.keys.len() + 32 * self.entries.len()
    }

    fn clear(&mut self) {
        self.numbers.clear();
        self.entries.clear();
        self.keys.clear();
    }
}

impl<'a> PartialAggregate<'a> {
    pub fn new(aggregates: &'a [Aggregate], budget: Budget) -> Self {
        PartialAggregate {
            aggregates,
            accumulators: aggregates.iter().map(mergeable_accumulator).collect(),
            max_bytes: budget.divide(4 * budget.threads).bytes.min(MAX_PARTIAL_BYTES) as usize,
            groups: GroupTable::default(),
            group_numbers: Vec::new(),
            results: Batch { fields: FIRST_STATE_FIELD + aggregates.len(), ..Batch::default() },
        }
    }

    fn update(&mut self, batch: &Batch, group_count: usize) {
        for accumulator in self.accumulators.iter_mut().flatten() {
            accumulator.update(batch, &self.group_numbers, group_count);
        }
    }

    /// Passes on a partial result for each of `groups`, and forgets the states. Each group comes as its hash, its key,
    /// and the record that it stands for if it is a single row.
    fn flush<'r>(
        aggregates: &[Aggregate],
        accumulators: &mut [Option<Box<dyn Accumulator + 'a>>],
        groups: impl Iterator<Item = (u64, Padded<'r>, Option<Record<'r>>)>,
        results: &mut Batch,
        downstream: &mut Downstream,
    ) -> Result<()> {
        for (group, (hash, key, record)) in groups.enumerate() {
            results.hashes.push(hash);
            results.add_field(|out| out.append(key));
            results.add_field(|out| match record {
                Some(record) => out.append(record.padded(ORDER_FIELD)),
                None => write_group_key(&key, out),
            });
            for (aggregate, accumulator) in aggregates.iter().zip(&*accumulators) {
                results.add_field(|out| match (accumulator, record.zip(aggregate.holistic_field())) {
                    (Some(accumulator), _) => accumulator.write_state(group, out),
                    (None, value) => value.into_iter().for_each(|(record, field)| out.append(record.padded(field))),
                });
            }
            if results.len() == FLUSHED_GROUPS {
                downstream.push(results)?;
                results.reset();
            }
        }
        downstream.push(results)?;
        results.reset();
        accumulators.iter_mut().flatten().for_each(|accumulator| accumulator.clear());
        Ok(())
    }
}

impl BatchOperator for PartialAggregate<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        if batch.is_empty() {
            return Ok(());
        }
        RoutingDigest::of_input(batch).add_to(&mut downstream.outcome.routing_digest);
        self.group_numbers.clear();
        if self.accumulators.iter().any(Option::is_none) {
            self.group_numbers.extend(0..batch.len() as u32);
            self.update(batch, batch.len());
            let rows = batch.records().map(|(hash, record)| (hash, record.padded(0), Some(record)));
            return Self::flush(self.aggregates, &mut self.accumulators, rows, &mut self.results, downstream);
        }
        self.group_numbers.extend(batch.records().map(|(hash, record)| self.groups.number(hash, record.padded(0))));
        self.update(batch, self.groups.entries.len());
        let state_bytes =
            self.accumulators.iter().flatten().map(|accumulator| PartialAccumulator::memory_bytes(&**accumulator));
        if self.groups.memory_bytes() + state_bytes.sum::<usize>() > self.max_bytes {
            self.finish(downstream)
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, downstream: &mut Downstream) -> Result<()> {
        let GroupTable { entries, keys, .. } = &self.groups;
        let groups = entries.iter().map(|&(hash, key)| (hash, key.padded_in(keys.padded()), None));
        Self::flush(self.aggregates, &mut self.accumulators, groups, &mut self.results, downstream)?;
        self.groups.clear();
        Ok(())
    }
}
