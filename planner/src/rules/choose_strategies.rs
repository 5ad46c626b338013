//! Chooses for each join between broadcast and shuffle, and which side its hash table is built from.

use bytesize::ByteSize;
use tenon_model::{
    Capacity, Estimate, FileSource, How, Operator, OperatorId, Result, Side, Sides, StageGraph, Strategy, TableInfo,
};

use crate::cardinality::Cardinality;
use crate::logical::{Join, JoinStrategy, LogicalPlan};
use crate::lower::graph_builder::label_of;
use crate::lower::stages::lower;
use crate::partitioning::is_skewed;
use crate::statistics::Statistics;

/// A right side below this is always broadcast if it fits, which keeps the left side's order.
const SMALL_SIDE: u64 = 64 << 20;
/// Fewer rows than this are not worth sampling for hot keys.
const MIN_SKEWED_ROWS: u64 = 100_000;

/// What a field of a record is taken to hold before it can be sampled, and what a hash table adds to each record.
const FIELD_BYTES: u64 = 12;
const ENTRY_BYTES: u64 = 20;

/// What the choice depends on.
pub struct StrategyContext<'a> {
    pub tables: &'a [TableInfo],
    pub statistics: &'a dyn Statistics,
    pub capacity: Capacity,
    /// What the user has asked for.
    pub forced: Option<Strategy>,
    /// The joins whose build side has turned out too large to broadcast.
    pub too_large: &'a [OperatorId],
}

/// Returns a sentence for each join that gives the choice and its reason.
pub fn choose_strategies(
    plan: &mut LogicalPlan,
    context: &StrategyContext,
    cardinality: &Cardinality,
) -> Result<Vec<String>> {
    if plan.joins().next().is_none() {
        return Ok(Vec::new());
    }
    let restores_order =
        plan.nodes().iter().any(|node| matches!(node, LogicalPlan::Sort { keys, .. } if keys.is_empty()));
    let chooser = Chooser { context, cardinality, trial: lower(plan, context.capacity.budget)?, restores_order };
    let mut notes = Vec::new();
    plan.rewrite_up(&mut |node| {
        if let LogicalPlan::Join(join) = node {
            join.strategy = chooser.strategy(join);
            notes.push(chooser.reason(join));
        }
    });
    Ok(notes)
}

struct Chooser<'a> {
    context: &'a StrategyContext<'a>,
    cardinality: &'a Cardinality<'a>,
    /// The plan with every join as a shuffle. What an input's records hold is known only from a lowered plan.
    trial: StageGraph,
    restores_order: bool,
}

impl Chooser<'_> {
    fn strategy(&self, join: &Join) -> JoinStrategy {
        let (forced, sizes) = (self.forced(join), self.sizes(join));
        let free = Sides::from_fn(|build_side| self.free(join, build_side));
        let fits = |side: Side| sizes[side].table_bytes <= free[side].budget.bytes;
        let may_broadcast = forced != Some(Strategy::Shuffle);
        let right_is_small = may_broadcast && is_small(sizes.right, free.right);
        let left_is_better = 2 * sizes.left.table_bytes < sizes.right.table_bytes
            || may_broadcast && fits(Side::Left) && !fits(Side::Right);
        let keeps_order = self.restores_order || join.is_fixed && right_is_small;
        let mut build_side =
            if may_build_left(join) && left_is_better && !keeps_order { Side::Left } else { Side::Right };
        let broadcast_bytes = sizes[build_side].stored_bytes * free.right.workers as u64;
        let moves_less = broadcast_bytes <= sizes.left.stored_bytes + sizes.right.stored_bytes;
        let is_broadcast = fits(build_side) && (is_small(sizes[build_side], free[build_side]) || moves_less);
        let distribution = forced.unwrap_or(if is_broadcast { Strategy::Broadcast } else { Strategy::Shuffle });
        // Only the probe side's hot keys can be spread over reducers.
        let skewed = |side: Side| is_skewed(self.context.statistics, self.source(join, side), self.context.capacity);
        if (distribution, build_side) == (Strategy::Shuffle, Side::Left)
            && sizes.left.rows > MIN_SKEWED_ROWS
            && skewed(Side::Left)
            && !skewed(Side::Right)
        {
            build_side = Side::Right;
        }
        JoinStrategy { distribution, build_side, sizes }
    }

    fn forced(&self, join: &Join) -> Option<Strategy> {
        if self.context.too_large.contains(&join.id) { Some(Strategy::Shuffle) } else { self.context.forced }
    }

    /// Broadcast joins that follow each other share one pipeline, and so its memory.
    fn free(&self, join: &Join, build_side: Side) -> Capacity {
        let capacity = self.context.capacity;
        Capacity { budget: capacity.budget.less(hash_table_bytes(&join.inputs[build_side.other()])), ..capacity }
    }

    fn source(&self, join: &Join, side: Side) -> &FileSource {
        let shuffles_it = |operator: &Operator| matches!(operator, Operator::DropUnmatchable { join: own, side: own_side, .. } if (own.id, *own_side) == (join.id, side));
        let stage = self.trial.stages.iter().find(|stage| stage.operators.iter().any(shuffles_it));
        stage.and_then(|stage| stage.source.files()).expect("the trial shuffles both sides of every join")
    }

    fn sizes(&self, join: &Join) -> Sides<Estimate> {
        let size = |side: Side, only_rows: bool| match (self.source(join, side), &join.inputs[side]) {
            (FileSource::Scan(scan), _) if only_rows => {
                self.context.statistics.estimate(&FileSource::Scan(scan.keys_only()))
            }
            (table @ FileSource::Scan(_), _) => self.context.statistics.estimate(table),
            // Rows that options have joined are taken to be about as many as those of their first table.
            (_, LogicalPlan::Join(below)) if below.is_fixed => below.strategy.sizes.left,
            (&FileSource::Intermediate { fields, .. }, input) => {
                let rows = self.cardinality.rows(input).min(1e15) as u64;
                let bytes = rows * fields as u64 * FIELD_BYTES;
                Estimate {
                    stored_bytes: bytes,
                    rows,
                    filtered_rows: 0,
                    record_bytes: bytes,
                    table_bytes: bytes + rows * ENTRY_BYTES,
                }
            }
        };
        let right = size(Side::Right, false);
        // If the right side is broadcast whatever the left one's size, it is enough to count the left rows. That is much
        // quicker for a format that stores columns apart.
        let only_probes = self.forced(join) != Some(Strategy::Shuffle)
            && is_small(right, self.free(join, Side::Right))
            && (join.is_fixed || join.kind == How::Inner);
        Sides { left: size(Side::Left, only_probes), right }
    }

    fn reason(&self, join: &Join) -> String {
        let JoinStrategy { distribution, build_side, sizes } = join.strategy;
        let (build, free) = (&join.inputs[build_side], self.free(join, build_side));
        let name =
            build.as_scan().map_or_else(|| label_of(build), |table| self.context.tables[table.scan.table].name.clone());
        let bytes = sizes[build_side].table_bytes;
        let needs =
            format!("{name} needs about {} of memory ({} available)", ByteSize(bytes), ByteSize(free.budget.bytes));
        match (distribution, self.context.forced) {
            _ if self.context.too_large.contains(&join.id) => {
                format!("shuffle join: {name} turned out too large to broadcast")
            }
            (Strategy::Broadcast, Some(_)) => format!("broadcast join, as asked for: {needs}"),
            (Strategy::Broadcast, None) => format!("broadcast join: {needs}"),
            (Strategy::Shuffle, Some(_)) => format!("shuffle join, as asked for: {name} is the build side"),
            (Strategy::Shuffle, None) if bytes > free.budget.bytes => format!("shuffle join: {needs}"),
            (Strategy::Shuffle, None) => {
                format!(
                    "shuffle join: sending {name} to {} workers would move more than shuffling both sides",
                    free.workers
                )
            }
        }
    }
}

/// The memory that the hash tables of a plan's last pipeline take.
fn hash_table_bytes(plan: &LogicalPlan) -> u64 {
    match plan {
        LogicalPlan::Join(join) if join.strategy.distribution == Strategy::Broadcast => {
            let JoinStrategy { build_side, sizes, .. } = join.strategy;
            sizes[build_side].table_bytes.saturating_add(hash_table_bytes(&join.inputs[build_side.other()]))
        }
        LogicalPlan::Filter { .. } | LogicalPlan::Union { .. } => {
            plan.inputs().into_iter().map(hash_table_bytes).max().unwrap_or(0)
        }
        _ => 0,
    }
}

/// Picking among a key's right rows, or refusing them, needs them together in a hash table.
fn may_build_left(join: &Join) -> bool {
    let is_table = matches!(join.inputs.left, LogicalPlan::Scan(_));
    // The order of a query's inner joins has already put the smaller input on the right.
    let is_free = if join.is_fixed { is_table } else { join.kind != How::Inner };
    is_free && join.takes_all_pairs() && !join.checks.unique.right
}

fn is_small(size: Estimate, capacity: Capacity) -> bool {
    size.stored_bytes < SMALL_SIDE && size.table_bytes <= capacity.budget.bytes
}
