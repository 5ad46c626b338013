//! How a shuffle is partitioned: the number of partitions, hot keys and the Bloom filter.

use std::cmp::Reverse;
use std::collections::HashMap;

use tenon_engine::{Sample, filter_words};
use tenon_model::{MAX_PARTITIONS, Routing};

use super::strategy::{Capacity, Estimate};

/// A table of this size stays in the processor's cache.
const CACHED_TABLE: u64 = 8 << 20;
const LARGEST_FILTER: u64 = 32 << 20;
const MOST_HOT_KEYS: usize = 256;
/// Fewer sightings than this in a sample may be chance.
const FEWEST_SIGHTINGS: u64 = 32;

pub fn partition_count(table: Estimate, stream: Estimate, capacity: Capacity) -> usize {
    let budget = capacity.budget;
    let to_fit = table.table_bytes.div_ceil((budget.bytes / budget.threads as u64 / 2).max(1));
    let to_stay_cached = table.table_bytes.div_ceil(CACHED_TABLE).min(128);
    let to_keep_busy = (4 * capacity.workers * budget.threads) as u64;
    let wanted = to_fit.max(to_stay_cached).max(to_keep_busy.min((table.record_bytes + stream.record_bytes) >> 20));
    (wanted as usize).clamp(1, budget.most_partitions().min(MAX_PARTITIONS))
}

/// Spreads the keys that would each fill half a partition or more. `sightings` counts the keys of `sample`.
pub fn route(partitions: usize, sample: Sample, sightings: HashMap<Vec<u8>, u64>) -> Routing {
    let fewest = (sample.rows / (2 * partitions as u64)).max(if sample.share < 1.0 { FEWEST_SIGHTINGS } else { 2 });
    let mut hot: Vec<(Reverse<u64>, Vec<u8>)> = sightings
        .into_iter()
        .filter(|(_, seen)| *seen >= fewest && partitions > 1)
        .map(|(key, seen)| (Reverse(seen), key))
        .collect();
    hot.sort_unstable();
    hot.truncate(MOST_HOT_KEYS);
    let hot_rows: u64 = hot.iter().map(|(Reverse(seen), _)| seen).sum();
    let hot_partitions = (partitions as u64 * hot_rows).div_ceil(sample.rows.max(1)) as usize;
    Routing { partitions, hot_keys: hot.into_iter().map(|(_, key)| key).collect(), hot_partitions }
}

/// The size of a Bloom filter of the table's keys, if the other side is large enough for one to pay.
pub fn filter_size(table: Estimate, stream: Estimate, capacity: Capacity) -> Option<usize> {
    let words = filter_words(table.rows);
    let affordable = 8 * words as u64 <= LARGEST_FILTER.min(capacity.budget.bytes / 8);
    (affordable && stream.record_bytes >= 2 * table.record_bytes).then_some(words)
}
