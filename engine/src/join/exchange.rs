//! The map side of a shuffle. Where a record goes depends only on the input, never on timing, so a task that
//! runs again fills its partitions with the same records.

use std::sync::atomic::AtomicU64;

use hashbrown::HashTable;
use tenon_model::{AttemptId, Exchange, Filter, Outcome, Result, Routing};

use super::bloom;
use super::probe::Joiner;
use crate::pipeline::{Source, Turnstile};
use crate::record::{Block, hash_key};
use crate::run::Context;
use crate::shuffle::{ShuffleFile, ShuffleWriter, partition_of};

/// The rows that a filter is tried on before it is applied to a block.
const FILTER_TRIAL_ROWS: usize = 64;

pub fn exchange(
    context: &Context,
    joiner: &Joiner,
    plan: &Exchange,
    source: &dyn Source,
    attempt: AttemptId,
    outcome: &mut Outcome,
) -> Result<ShuffleFile> {
    let Routing { partitions, ref hot_keys, hot_partitions } = plan.routing;
    let mut hot = HashTable::new();
    for (index, key) in hot_keys.iter().enumerate() {
        hot.insert_unique(hash_key(key), index, |&index| hash_key(&hot_keys[index]));
    }
    let (to_build, to_apply): (Vec<AtomicU64>, &[u64]) = match &plan.filter {
        Filter::None => (Vec::new(), &[]),
        Filter::Build(words) => ((0..*words).map(|_| AtomicU64::new(0)).collect(), &[]),
        Filter::Apply(words) => (Vec::new(), words),
    };
    let writer = ShuffleWriter::create(context.temp, partitions + hot_partitions, context.budget)?;
    let turns = Turnstile::default();
    let new_state = || (joiner.lane(None, &turns), writer.partitioner(), vec![0; hot_keys.len()]);
    let states = context.crew().for_each_block(source, new_state, |(lane, partitioner, hot_rows), block, ticket| {
        joiner.begin_block(plan.side, block, lane);
        bloom::insert(&to_build, &block.hashes);
        let filtering = filter_pays(to_apply, block);
        let mut hot_turn =
            block.hashes.iter().take(8).fold(ticket.number, |sum, hash| sum.wrapping_add(*hash)) as usize >> 1;
        for (index, (hash, record)) in block.records().enumerate() {
            if filtering {
                bloom::prefetch_ahead(to_apply, &block.hashes, index);
            }
            let Some(key) = record.key().filter(|_| !filtering || bloom::may_hold(to_apply, hash)) else {
                joiner.note_unmatched(plan.side, hash, record, lane, ticket)?;
                continue;
            };
            let partition = match hot.find(hash, |&index| hot_keys[index] == key) {
                None => partition_of(hash, 0, partitions),
                Some(&index) => {
                    hot_rows[index] += 1;
                    hot_turn += 1;
                    partitions + hot_turn % hot_partitions
                }
            };
            partitioner.push(partition, record)?;
        }
        joiner.end_block(lane, ticket)
    })?;

    outcome.hot_rows = vec![0; hot_keys.len()];
    for (lane, partitioner, hot_rows) in states {
        lane.finish_into(&mut outcome.tally, &mut Vec::new())?;
        partitioner.finish()?;
        outcome.hot_rows.iter_mut().zip(hot_rows).for_each(|(all, rows)| *all += rows);
    }
    outcome.filter = to_build.into_iter().map(AtomicU64::into_inner).collect();
    writer.finish(Some(attempt))
}

/// A test costs a cache miss for every row, which is wasted where nearly all of them pass.
fn filter_pays(words: &[u64], block: &Block) -> bool {
    let trial = block.hashes.iter().step_by(block.hashes.len() / FILTER_TRIAL_ROWS + 1);
    !words.is_empty() && 8 * trial.clone().filter(|&&hash| !bloom::may_hold(words, hash)).count() >= trial.count()
}
