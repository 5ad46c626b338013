//! Keeps the first records of each group.

use hashbrown::HashTable;
use tenon_model::{ORDER_FIELD, Result};

use super::sorter::Sorter;
use crate::batch::Batch;
use crate::output::template::CompiledTemplate;
use crate::pipeline::{BatchOperator, Downstream};
use crate::shuffle::digest::RoutingDigest;

/// Drops the records of a batch that cannot be among the first of their group, before they are shuffled.
#[derive(Default)]
pub struct PartialLimit {
    count: usize,
    /// For each group, its latest record; and for each record, the one of its group before it.
    latest: HashTable<u32>,
    earlier: Vec<Option<u32>>,
    members: Vec<u32>,
    kept: Vec<u32>,
}

impl PartialLimit {
    pub fn new(count: u64) -> Self {
        PartialLimit { count: count as usize, ..PartialLimit::default() }
    }
}

impl BatchOperator for PartialLimit {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        RoutingDigest::of_input(batch).add_to(&mut downstream.outcome.routing_digest);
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
        let mut is_kept = vec![false; batch.len()];
        for latest in self.latest.drain() {
            self.members.clear();
            self.members.extend(std::iter::successors(Some(latest), |&index| self.earlier[index as usize]));
            if self.members.len() > self.count {
                self.members.select_nth_unstable_by_key(self.count - 1, |&index| record(index).field(ORDER_FIELD));
            }
            self.members.iter().take(self.count).for_each(|&index| is_kept[index as usize] = true);
        }
        self.kept.clear();
        self.kept.extend((0..batch.len() as u32).filter(|&index| is_kept[index as usize]));
        batch.retain(&self.kept);
        downstream.push(batch)
    }
}

/// Emits the first `count` records of each group of a sorted partition, or all of them.
pub fn emit_limited(
    sorted: &mut Sorter,
    count: Option<u64>,
    template: &CompiledTemplate,
    downstream: &mut Downstream,
) -> Result<()> {
    let (mut key, mut seen) = (Vec::new(), 0);
    while let Some(record) = sorted.next()? {
        if count.is_some() && record.field(0) != key {
            record.field(0).clone_into(&mut key);
            seen = 0;
        }
        seen += 1;
        if count.is_none_or(|count| seen <= count) {
            downstream.emit_one(template, record)?;
        } else {
            downstream.number.check()?;
        }
    }
    Ok(())
}
