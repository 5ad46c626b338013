//! Chooses between broadcast and shuffle, and which side becomes the table. A pure function of sizes.

use bytesize::ByteSize;
use serde::{Deserialize, Serialize};
use tenon_model::{Budget, Estimate, Side, Sides, Strategy};

/// A right side below this is always broadcast if it fits, which keeps the left side's order.
const SMALL_SIDE: u64 = 64 << 20;

/// What the job will run on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Capacity {
    pub workers: usize,
    /// That of the smallest worker.
    pub budget: Budget,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Choice {
    pub strategy: Strategy,
    pub build_side: Side,
    pub table_bytes: u64,
    pub probe_row_bytes: u64,
    pub reason: String,
}

impl Choice {
    /// For a plan that is only made to measure its records.
    pub fn trial() -> Choice {
        Choice {
            strategy: Strategy::Shuffle,
            build_side: Side::Right,
            table_bytes: 0,
            probe_row_bytes: 0,
            reason: String::new(),
        }
    }
}

pub fn choose(
    wanted: Option<Strategy>,
    sizes: &Sides<Estimate>,
    left_may_be_table: bool,
    capacity: Capacity,
) -> Choice {
    let fits = |side: Side| sizes[side].table_bytes <= capacity.budget.bytes;
    let small_right = sizes.right.stored_bytes < SMALL_SIDE && fits(Side::Right) && wanted != Some(Strategy::Shuffle);
    let left_is_better = 2 * sizes.left.table_bytes < sizes.right.table_bytes
        || wanted != Some(Strategy::Shuffle) && fits(Side::Left) && !fits(Side::Right);
    let side = if left_may_be_table && left_is_better && !small_right { Side::Left } else { Side::Right };

    let (table, memory) = (ByteSize(sizes[side].table_bytes), ByteSize(capacity.budget.bytes));
    let copied_bytes = sizes[side].stored_bytes * capacity.workers as u64;
    let (strategy, reason) = match wanted {
        Some(strategy) => (strategy, "it was asked for".to_owned()),
        None if !fits(side) => (
            Strategy::Shuffle,
            format!("a table of the {side} side would take about {table}, and {memory} is free for one"),
        ),
        None if small_right || copied_bytes <= sizes.left.stored_bytes + sizes.right.stored_bytes => (
            Strategy::Broadcast,
            format!("a table of the {side} side takes about {table} of the {memory} that is free for one"),
        ),
        None => {
            let workers = capacity.workers;
            (
                Strategy::Shuffle,
                format!("sending the {side} side to {workers} workers would move more than shuffling both"),
            )
        }
    };
    let probe_row_bytes = sizes[side.other()].stored_bytes / sizes[side.other()].rows.max(1);
    Choice { strategy, build_side: side, table_bytes: sizes[side].table_bytes, probe_row_bytes, reason }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(mebibytes: [u64; 2], left_may_be_table: bool, workers: usize) -> (Strategy, Side) {
        let [left, right] =
            mebibytes.map(|size| Estimate { stored_bytes: size << 20, table_bytes: size << 20, ..Default::default() });
        let capacity = Capacity { workers, budget: Budget::new(1 << 30, 2) };
        let choice = choose(None, &Sides { left, right }, left_may_be_table, capacity);
        (choice.strategy, choice.build_side)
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
