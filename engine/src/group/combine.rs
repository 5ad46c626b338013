//! Reduces what a thread reads before it is shuffled, where the result is the same.

use hashbrown::HashTable;
use tenon_model::{Aggregate, Budget, Result};
use tenon_scalar::{Buffer, write_key};

use super::fold::{FIRST_AGGREGATE_FIELD, State};
use crate::batch::Batch;
use crate::pipeline::{BatchOperator, Downstream};
use crate::record::Span;
use crate::shuffle::digest::RoutingDigest;

/// More partial aggregates than this would fall out of the processor's cache.
const MAX_PARTIAL_BYTES: u64 = 24 << 20;

/// Partial aggregates of the groups seen lately.
pub struct PartialAggregate<'a> {
    aggregates: &'a [Aggregate],
    max_bytes: usize,
    numbers: HashTable<u32>,
    keys: Buffer,
    groups: Vec<(u64, Span)>,
    states: Vec<State>,
    bytes: usize,
}

impl<'a> PartialAggregate<'a> {
    pub fn new(aggregates: &'a [Aggregate], budget: Budget) -> Self {
        let max_bytes = budget.divide(4 * budget.threads).bytes.min(MAX_PARTIAL_BYTES) as usize;
        PartialAggregate {
            aggregates,
            max_bytes,
            numbers: Default::default(),
            keys: Default::default(),
            groups: Default::default(),
            states: Default::default(),
            bytes: 0,
        }
    }

    fn add(&mut self, batch: &Batch) -> Result<()> {
        let width = self.aggregates.len();
        for (hash, record) in batch.records() {
            let key = record.padded(0);
            let found = self
                .numbers
                .find(hash, |&number| self.groups[number as usize].1.padded_in(self.keys.padded()) == key)
                .copied();
            let number = found.unwrap_or_else(|| self.open_group(hash, &key)) as usize;
            for (index, (state, &aggregate)) in
                self.states[number * width..][..width].iter_mut().zip(self.aggregates).enumerate()
            {
                self.bytes += state.absorb(aggregate, record.field(FIRST_AGGREGATE_FIELD + index), &key)?;
            }
        }
        Ok(())
    }

    fn open_group(&mut self, hash: u64, key: &[u8]) -> u32 {
        let number = self.groups.len() as u32;
        self.keys.extend(key);
        self.groups.push((hash, Span::new(self.keys.len() - key.len(), self.keys.len())));
        self.states.extend(self.aggregates.iter().copied().map(State::new));
        self.numbers.insert_unique(hash, number, |&number| self.groups[number as usize].0);
        self.bytes += key.len() + 32 + size_of::<State>() * self.aggregates.len();
        number
    }
}

impl BatchOperator for PartialAggregate<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        RoutingDigest::of_input(batch).add_to(&mut downstream.outcome.routing_digest);
        self.add(batch)?;
        if self.bytes > self.max_bytes { self.finish(downstream) } else { Ok(()) }
    }

    fn finish(&mut self, downstream: &mut Downstream) -> Result<()> {
        let mut states = self.states.drain(..);
        let mut batch = Batch { fields: FIRST_AGGREGATE_FIELD + self.aggregates.len(), ..Batch::default() };
        for groups in self.groups.chunks(1024) {
            for &(hash, key) in groups {
                let mut field = |write: &mut dyn FnMut(&mut Buffer)| {
                    let start = batch.bytes.len();
                    write(&mut batch.bytes);
                    batch.spans.push(Span::new(start, batch.bytes.len()));
                };
                field(&mut |out| out.extend(key.of(&self.keys)));
                field(&mut |out| write_key(key.of(&self.keys), out));
                states.by_ref().take(self.aggregates.len()).for_each(|state| field(&mut |out| state.store(out)));
                batch.hashes.push(hash);
            }
            downstream.push(&mut batch)?;
            batch.reset();
        }
        self.groups.clear();
        self.numbers.clear();
        self.keys.clear();
        self.bytes = 0;
        Ok(())
    }
}
