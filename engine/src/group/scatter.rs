//! The map side of a group or a sort.

use tenon_model::{AttemptId, NULL_PART, ORDER_FIELD, Outcome, Ranges, Reduction, Result, Scatter, Tally};

use super::combine::{PartialFold, PartialHead};
use crate::output::{OpenSinks, Writer};
use crate::pipeline::{Source, Turnstile};
use crate::record::{Block, Record};
use crate::run::Context;
use crate::short::Padded;
use crate::shuffle::{RoutingDigest, ShuffleFile, ShuffleWriter, partition_of};

/// More partial aggregates than this would fall out of the processor's cache.
const MOST_PARTIAL_BYTES: u64 = 24 << 20;

enum Combiner<'a> {
    None,
    Head(PartialHead, usize),
    Fold(PartialFold<'a>),
}

pub fn scatter(
    context: &Context,
    plan: &Scatter,
    source: &dyn Source,
    sinks: &OpenSinks,
    attempt: AttemptId,
    outcome: &mut Outcome,
) -> Result<ShuffleFile> {
    let (crew, budget) = (context.crew(), context.budget);
    let router = Router::new(&plan.ranges);
    let file = ShuffleWriter::create(context.temp, plan.ranges.count(), budget)?;
    let turns = Turnstile::default();
    let new_state = || {
        let combiner = match &plan.combine {
            Some(Reduction::Head(count)) => Combiner::Head(PartialHead::default(), *count as usize),
            Some(Reduction::Fold(aggregates)) => Combiner::Fold(PartialFold::new(
                aggregates,
                (budget.divide(4 * budget.threads).bytes).min(MOST_PARTIAL_BYTES) as usize,
            )),
            Some(Reduction::Pipe(_)) | None => Combiner::None,
        };
        (combiner, file.partitioner(), Writer::new(sinks, Some(&turns)), Tally::default(), RoutingDigest::default())
    };
    let states = crew.for_each_block(source, new_state, |state, block, ticket| {
        let (combiner, partitioner, writer, tally, digest) = state;
        plan.account.inspect(|&account| count_rows(block, account, tally));
        writer.begin_block(plan.scan.table, block);
        // What a combiner sends depends on the blocks, so the digest is of the rows that go into it.
        for ((hash, record), &row_id) in block.records().zip(&block.row_ids) {
            let partition = router.partition(hash, record);
            digest.add(partition, row_id, hash);
            if matches!(combiner, Combiner::None) {
                partitioner.push(partition, record)?;
            }
        }
        let send = |hash: u64, record: Record| partitioner.push(router.partition(hash, record), record);
        match combiner {
            Combiner::None => {}
            Combiner::Head(head, count) => head.add(block, *count, send)?,
            Combiner::Fold(fold) => fold.add(block, send)?,
        }
        if sinks.is_empty() { Ok(()) } else { writer.end_block(ticket) }
    })?;
    for (combiner, mut partitioner, _, counted, digest) in states {
        if let Combiner::Fold(mut fold) = combiner {
            fold.flush(|hash, record| partitioner.push(router.partition(hash, record), record))?;
        }
        partitioner.finish()?;
        digest.add_to(&mut outcome.routing_digest);
        outcome.tally.merge(counted);
    }
    file.finish(Some(attempt))
}

/// A row that finds a group counts as matched, and one in a group of null keys as such.
fn count_rows(block: &Block, account: usize, tally: &mut Tally) {
    let counts = &mut tally.account(account).counts.left;
    let null_keys =
        block.records().filter(|(_, record)| record.padded(0).holds(|byte| byte == NULL_PART)).count() as u64;
    *counts += block.counts;
    counts.null_key += null_keys;
    counts.matched += block.hashes.len() as u64 - null_keys;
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
