//! Reduces what a thread reads before it is shuffled, where the result is the same.

use hashbrown::HashTable;
use tenon_model::{Aggregate, ORDER_FIELD, Result};
use tenon_scalar::{Buffer, write_key};

use super::fold::{FIRST_AGGREGATE_FIELD, State};
use crate::batch::Batch;
use crate::record::{Record, Span};

/// Partial aggregates of the groups seen lately.
pub struct PartialFold<'a> {
    aggregates: &'a [Aggregate],
    max_bytes: usize,
    numbers: HashTable<u32>,
    keys: Buffer,
    groups: Vec<(u64, Span)>,
    states: Vec<State>,
    bytes: usize,
}

impl<'a> PartialFold<'a> {
    pub fn new(aggregates: &'a [Aggregate], max_bytes: usize) -> Self {
        PartialFold {
            aggregates,
            max_bytes,
            numbers: Default::default(),
            keys: Default::default(),
            groups: Default::default(),
            states: Default::default(),
            bytes: 0,
        }
    }

    pub fn add(&mut self, batch: &Batch, send: impl FnMut(u64, Record) -> Result<()>) -> Result<()> {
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
        if self.bytes > self.max_bytes { self.flush(send) } else { Ok(()) }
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

    pub fn flush(&mut self, mut send: impl FnMut(u64, Record) -> Result<()>) -> Result<()> {
        let (mut bytes, mut spans, mut states) = (Buffer::default(), Vec::new(), self.states.drain(..));
        for (hash, key) in self.groups.drain(..) {
            bytes.clear();
            spans.clear();
            let mut field = |write: &mut dyn FnMut(&mut Buffer)| {
                let start = bytes.len();
                write(&mut bytes);
                spans.push(Span::new(start, bytes.len()));
            };
            field(&mut |out| out.extend(key.of(&self.keys)));
            field(&mut |out| write_key(key.of(&self.keys), out));
            states.by_ref().take(self.aggregates.len()).for_each(|state| field(&mut |out| state.store(out)));
            send(hash, Record { bytes: bytes.padded(), spans: &spans })?;
        }
        self.numbers.clear();
        self.keys.clear();
        self.bytes = 0;
        Ok(())
    }
}

/// Drops the records of a batch that cannot be among the first of their group.
#[derive(Default)]
pub struct PartialHead {
    /// For each group, its latest record; and for each record, the one of its group before it.
    latest: HashTable<u32>,
    earlier: Vec<Option<u32>>,
    members: Vec<u32>,
}

impl PartialHead {
    pub fn add(&mut self, batch: &Batch, count: usize, mut send: impl FnMut(u64, Record) -> Result<()>) -> Result<()> {
        let record = |index: u32| batch.record(index as usize);
        self.earlier.clear();
        for (index, (hash, own)) in (0..).zip(batch.records()) {
            let group = self.latest.find_mut(hash, |&other| record(other).padded(0) == own.padded(0));
            let earlier = group.map(|latest| std::mem::replace(latest, index));
            if earlier.is_none() {
                self.latest.insert_unique(hash, index, |&other| batch.hashes[other as usize]);
            }
            self.earlier.push(earlier);
        }
        for latest in self.latest.drain() {
            self.members.clear();
            self.members.extend(std::iter::successors(Some(latest), |&index| self.earlier[index as usize]));
            if self.members.len() > count {
                self.members.select_nth_unstable_by_key(count - 1, |&index| record(index).field(ORDER_FIELD));
            }
            self.members.iter().take(count).try_for_each(|&index| send(batch.hashes[index as usize], record(index)))?;
        }
        Ok(())
    }
}
