//! The map side of a group or a sort.

use tenon_model::{AttemptId, NULL_PART, ORDER_FIELD, Outcome, Ranges, Reduction, Result, Scatter, TaskMetrics};
use tenon_scalar::Padded;

use super::combine::{PartialFold, PartialHead};
use crate::batch::Batch;
use crate::output::sink::RowSinks;
use crate::output::writer::Writer;
use crate::record::Record;
use crate::run::Context;
use crate::sequencer::Sequencer;
use crate::shuffle::digest::RoutingDigest;
use crate::shuffle::file::{ShuffleFile, ShuffleWriter};
use crate::shuffle::partition::partition_of;
use crate::source::Source;

/// More partial aggregates than this would fall out of the processor's cache.
const MAX_PARTIAL_BYTES: u64 = 24 << 20;

enum Combiner<'a> {
    None,
    Head(PartialHead, usize),
    Fold(PartialFold<'a>),
}

pub fn scatter(
    context: &Context,
    plan: &Scatter,
    source: &dyn Source,
    sinks: &RowSinks,
    attempt: AttemptId,
    outcome: &mut Outcome,
) -> Result<ShuffleFile> {
    let (pool, budget) = (context.pool(), context.budget);
    let router = Router::new(&plan.ranges);
    let file = ShuffleWriter::create(context.temp, plan.ranges.count(), budget)?;
    let sequencer = Sequencer::default();
    let new_state = || {
        let combiner = match &plan.combine {
            Some(Reduction::Head(count)) => Combiner::Head(PartialHead::default(), *count as usize),
            Some(Reduction::Fold(aggregates)) => Combiner::Fold(PartialFold::new(
                aggregates,
                (budget.divide(4 * budget.threads).bytes).min(MAX_PARTIAL_BYTES) as usize,
            )),
            Some(Reduction::Pipe(_)) | None => Combiner::None,
        };
        (
            combiner,
            file.partitioner(),
            Writer::new(sinks, Some(&sequencer)),
            TaskMetrics::default(),
            RoutingDigest::default(),
        )
    };
    let states = pool.for_each_batch(source, new_state, |state, batch, batch_number| {
        let (combiner, partitioner, writer, metrics, digest) = state;
        plan.id.inspect(|&account| count_rows(batch, account, metrics));
        writer.begin_batch(plan.scan.table, batch);
        // What a combiner sends depends on the batches, so the digest is of the rows that go into it.
        for ((hash, record), &row_id) in batch.records().zip(&batch.row_ids) {
            let partition = router.partition(hash, record);
            digest.add(partition, row_id, hash);
            if matches!(combiner, Combiner::None) {
                partitioner.push(partition, record)?;
            }
        }
        let send = |hash: u64, record: Record| partitioner.push(router.partition(hash, record), record);
        match combiner {
            Combiner::None => {}
            Combiner::Head(head, count) => head.add(batch, *count, send)?,
            Combiner::Fold(fold) => fold.add(batch, send)?,
        }
        if sinks.is_empty() { Ok(()) } else { writer.end_batch(batch_number) }
    })?;
    for (combiner, mut partitioner, _, counted, digest) in states {
        if let Combiner::Fold(mut fold) = combiner {
            fold.flush(|hash, record| partitioner.push(router.partition(hash, record), record))?;
        }
        partitioner.finish()?;
        digest.add_to(&mut outcome.routing_digest);
        outcome.metrics.merge(counted);
    }
    file.finish(Some(attempt))
}

/// A row that finds a group counts as matched, and one in a group of null keys as such.
fn count_rows(batch: &Batch, account: usize, metrics: &mut TaskMetrics) {
    let counts = &mut metrics.operator(account).counts.left;
    let null_keys =
        batch.records().filter(|(_, record)| record.padded(0).holds(|byte| byte == NULL_PART)).count() as u64;
    *counts += batch.counts;
    counts.null_key += null_keys;
    counts.matched += batch.hashes.len() as u64 - null_keys;
}

struct Router<'a> {
    ranges: &'a Ranges,
    /// The first bytes of each bound, which decide most searches without a branch.
    fronts: Vec<u128>,
}

impl<'a> Router<'a> {
    fn new(ranges: &'a Ranges) -> Self {
        let fronts = if let Ranges::Bounded(bounds) = ranges {
            bounds.iter().map(|bound| Padded::from(&bound[..]).front()).collect()
        } else {
            Vec::new()
        };
        Router { ranges, fronts }
    }

    #[inline(always)]
    fn partition(&self, hash: u64, record: Record) -> usize {
        match self.ranges {
            Ranges::Hashed(count) => partition_of(hash, 0, *count),
            Ranges::Bounded(bounds) => {
                let (order, ours) = (record.field(ORDER_FIELD), record.padded(ORDER_FIELD).front());
                let below = self.fronts.partition_point(|&bound| bound < ours);
                if self.fronts.get(below) == Some(&ours) {
                    below + bounds[below..].partition_point(|bound| bound.as_slice() <= order)
                } else {
                    below
                }
            }
        }
    }
}
