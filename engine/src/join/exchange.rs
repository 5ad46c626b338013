//! The map side of a shuffle.
//!
//! Where a record goes is a pure function of the row and the plan. It must not depend on how the input is cut into
//! batches, which varies with a worker's memory and threads: a task that runs again on another worker has to fill each
//! partition with the same rows, since some reducers have read its first attempt and others will read its second.

use std::sync::atomic::AtomicU64;

use hashbrown::HashTable;
use tenon_model::{AttemptId, Exchange, Filter, Outcome, Result, Routing};
use tenon_storage::fault_point;

use super::bloom;
use super::probe::Joiner;
use crate::record::hash_key;
use crate::run::Context;
use crate::sequencer::Sequencer;
use crate::shuffle::digest::RoutingDigest;
use crate::shuffle::file::{ShuffleFile, ShuffleWriter};
use crate::shuffle::partition::partition_of;
use crate::source::Source;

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
    let sequencer = Sequencer::default();
    let filtering = !to_apply.is_empty();
    let hot_level = u32::from(fault_point::is_armed("misroute-hot-keys"));
    let new_state =
        || (joiner.thread(None, &sequencer), writer.partitioner(), vec![0; hot_keys.len()], RoutingDigest::default());
    let states = context.pool().for_each_batch(source, new_state, |state, batch, batch_number| {
        let (thread, partitioner, hot_rows, digest) = state;
        joiner.begin_batch(plan.side, batch, thread);
        bloom::insert(&to_build, &batch.hashes);

        for (index, (hash, record)) in batch.records().enumerate() {
            if filtering {
                bloom::prefetch_ahead(to_apply, &batch.hashes, index);
            }
            let Some(key) = record.key().filter(|_| !filtering || bloom::may_hold(to_apply, hash)) else {
                joiner.note_unmatched(plan.side, hash, record, thread, batch_number)?;
                continue;
            };
            let row_id = batch.row_ids[index];
            let partition = match hot.find(hash, |&index| hot_keys[index] == key) {
                None => partition_of(hash, 0, partitions),
                Some(&index) => {
                    hot_rows[index] += 1;
                    partitions + partition_of(row_id, hot_level, hot_partitions)
                }
            };
            digest.add(partition, row_id, hash);
            partitioner.push(partition, record)?;
        }
        joiner.end_batch(thread, batch_number)
    })?;

    outcome.hot_rows = vec![0; hot_keys.len()];
    for (thread, partitioner, hot_rows, digest) in states {
        digest.add_to(&mut outcome.routing_digest);
        thread.finish_into(&mut outcome.metrics, &mut Vec::new())?;
        partitioner.finish()?;
        outcome.hot_rows.iter_mut().zip(hot_rows).for_each(|(all, rows)| *all += rows);
    }
    outcome.filter = to_build.into_iter().map(AtomicU64::into_inner).collect();
    writer.finish(Some(attempt))
}
