//! Chooses for each join between broadcast and shuffle, and which side its hash table is built from.

use bytesize::ByteSize;
use tenon_model::{Capacity, Estimate, Multiple, OperatorId, Result, Side, Sides, StageSource, Strategy, TableInfo};

use crate::logical::{Join, JoinStrategy, LogicalPlan};
use crate::lower::stages::lower;
use crate::partitioning::is_skewed;
use crate::statistics::Statistics;

/// A right side below this is always broadcast if it fits, which keeps the left side's order.
const SMALL_SIDE: u64 = 64 << 20;
/// Fewer rows than this are not worth sampling for hot keys.
const MIN_SKEWED_ROWS: u64 = 100_000;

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
pub fn choose_strategies(plan: &mut LogicalPlan, context: &StrategyContext) -> Result<Vec<String>> {
    if plan.joins().next().is_none() {
        return Ok(Vec::new());
    }
    // What a table's records hold, and so their size, is known only from a lowered plan.
    let trial = lower(plan, context.capacity.budget)?;
    let source = |table: usize| StageSource::Scan(trial.scan_of(table).expect("each table has a scan").clone());
    let mut table_sizes: Vec<Estimate> =
        (1..context.tables.len()).map(|table| context.statistics.estimate(&source(table))).collect();
    // If all the others are broadcast whatever its size, it is enough to count the first table's rows. That is much
    // quicker for a format that stores columns apart.
    let others = table_sizes.iter().copied().fold(Estimate::default(), Estimate::plus);
    let only_probes =
        context.forced != Some(Strategy::Shuffle) && context.too_large.is_empty() && is_small(others, context.capacity);
    let first = trial.scan_of(0).expect("each table has a scan");
    table_sizes.insert(
        0,
        context.statistics.estimate(&StageSource::Scan(if only_probes { first.keys_only() } else { first.clone() })),
    );
    let restores_order =
        plan.nodes().iter().any(|node| matches!(node, LogicalPlan::Sort { keys, .. } if keys.is_empty()));

    let mut notes = Vec::new();
    let mut free = context.capacity;
    plan.rewrite_up(&mut |node| {
        let LogicalPlan::Join(join) = node else { return };
        // Rows that are already joined are taken to be about as many as those of their first table.
        let tables = Sides::from_fn(|side| join.inputs[side].first_table());
        let sizes = Sides::from_fn(|side| table_sizes[tables[side]]);
        let is_too_large = context.too_large.contains(&join.id);
        let forced = if is_too_large { Some(Strategy::Shuffle) } else { context.forced };
        let mut strategy = choose(forced, sizes, !restores_order && may_build_left(join), free);

        // Only the probe side's hot keys can be spread over reducers.
        let skewed = |side: Side| is_skewed(context.statistics, &source(tables[side]), context.capacity);
        if (strategy.distribution, strategy.build_side) == (Strategy::Shuffle, Side::Left)
            && sizes.left.rows > MIN_SKEWED_ROWS
            && skewed(Side::Left)
            && !skewed(Side::Right)
        {
            strategy.build_side = Side::Right;
        }

        let name = &context.tables[tables[strategy.build_side]].name;
        let hash_table_bytes = sizes[strategy.build_side].table_bytes;
        let needs = format!(
            "{name} needs about {} of memory ({} available)",
            ByteSize(hash_table_bytes),
            ByteSize(free.budget.bytes)
        );
        notes.push(match (strategy.distribution, forced) {
            _ if is_too_large => format!("shuffle join: {name} turned out too large to broadcast"),
            (Strategy::Broadcast, Some(_)) => format!("broadcast join, as asked for: {needs}"),
            (Strategy::Broadcast, None) => format!("broadcast join: {needs}"),
            (Strategy::Shuffle, Some(_)) => format!("shuffle join, as asked for: {name} is the build side"),
            (Strategy::Shuffle, None) if hash_table_bytes > free.budget.bytes => format!("shuffle join: {needs}"),
            (Strategy::Shuffle, None) => {
                format!(
                    "shuffle join: sending {name} to {} workers would move more than shuffling both sides",
                    free.workers
                )
            }
        });
        // Broadcast joins that follow each other share one pipeline, and so its memory.
        free.budget = match strategy.distribution {
            Strategy::Broadcast => free.budget.less(hash_table_bytes),
            Strategy::Shuffle => context.capacity.budget,
        };
        join.strategy = strategy;
    });
    Ok(notes)
}

/// Picking among a key's right rows, or refusing them, needs them together in a hash table.
fn may_build_left(join: &Join) -> bool {
    matches!(join.inputs.left, LogicalPlan::Scan(_))
        && join.multiple == Multiple::All
        && !join.checks.unique.right
        && join.as_of.is_none()
}

fn is_small(size: Estimate, capacity: Capacity) -> bool {
    size.stored_bytes < SMALL_SIDE && size.table_bytes <= capacity.budget.bytes
}

fn choose(forced: Option<Strategy>, sizes: Sides<Estimate>, may_build_left: bool, capacity: Capacity) -> JoinStrategy {
    let fits = |side: Side| sizes[side].table_bytes <= capacity.budget.bytes;
    let may_broadcast = forced != Some(Strategy::Shuffle);
    let right_is_small = may_broadcast && is_small(sizes.right, capacity);
    let left_is_better =
        2 * sizes.left.table_bytes < sizes.right.table_bytes || may_broadcast && fits(Side::Left) && !fits(Side::Right);
    let build_side = if may_build_left && left_is_better && !right_is_small { Side::Left } else { Side::Right };

    let broadcast_bytes = sizes[build_side].stored_bytes * capacity.workers as u64;
    let moves_less = broadcast_bytes <= sizes.left.stored_bytes + sizes.right.stored_bytes;
    let best = if fits(build_side) && (right_is_small || moves_less) { Strategy::Broadcast } else { Strategy::Shuffle };
    JoinStrategy { distribution: forced.unwrap_or(best), build_side, sizes }
}

#[cfg(test)]
mod tests {
    use tenon_model::Budget;

    use super::*;

    fn chosen(mebibytes: [u64; 2], may_build_left: bool, workers: usize) -> (Strategy, Side) {
        let [left, right] =
            mebibytes.map(|size| Estimate { stored_bytes: size << 20, table_bytes: size << 20, ..Default::default() });
        let capacity = Capacity { workers, budget: Budget::new(1 << 30, 2) };
        let choice = choose(None, Sides { left, right }, may_build_left, capacity);
        (choice.distribution, choice.build_side)
    }

    #[test]
    fn sizes_decide() {
        assert_eq!(chosen([1, 63], true, 100), (Strategy::Broadcast, Side::Right));
        assert_eq!(chosen([1, 500], true, 4), (Strategy::Broadcast, Side::Left));
        assert_eq!(chosen([1, 5000], false, 1), (Strategy::Shuffle, Side::Right));
        assert_eq!(chosen([500, 500], true, 1), (Strategy::Broadcast, Side::Right));
        assert_eq!(chosen([500, 500], true, 8), (Strategy::Shuffle, Side::Right));
        assert_eq!(chosen([2000, 9000], true, 1), (Strategy::Shuffle, Side::Left));
    }
}
