//! How a shuffle is partitioned: the number of partitions, hot keys, the Bloom filter, and the ranges of a sort.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use tenon_engine::{filter_excludes, filter_words};
use tenon_formats::{Sample, SampleSize, sample};
use tenon_model::{InputFile, MAX_PARTITIONS, ORDER_FIELD, Ranges, Routing, Scan};
use tenon_storage::Store;

use super::strategy::{Capacity, Estimate};

/// A table of this size stays in the processor's cache.
const CACHED_TABLE: u64 = 8 << 20;
const MAX_FILTER: u64 = 32 << 20;
const HOT_KEY_SAMPLE: SampleSize = SampleSize { stretches: 32, bytes_each: 64 << 10 };
const MAX_HOT_KEYS: usize = 256;
/// Fewer sightings than this in a sample may be chance.
const MIN_SIGHTINGS: u64 = 32;

/// `held` is what a thread must hold of each partition, and `streamed` what only passes through.
pub fn partition_count(held: Estimate, streamed: Estimate, capacity: Capacity) -> usize {
    let budget = capacity.budget;
    let to_fit = held.table_bytes.div_ceil((budget.bytes / budget.threads as u64 / 3).max(1));
    let to_stay_cached = held.table_bytes.div_ceil(CACHED_TABLE).min(128);
    let to_keep_busy = (4 * capacity.workers * budget.threads) as u64;
    let wanted = to_fit.max(to_stay_cached).max(to_keep_busy.min((held.record_bytes + streamed.record_bytes) >> 20));
    (wanted as usize).clamp(1, budget.max_partitions().min(MAX_PARTITIONS))
}

/// How often each key occurs in a sample of the side that will be streamed.
pub struct KeyCounts {
    sightings: HashMap<Vec<u8>, u64>,
    sample: Sample,
}

impl KeyCounts {
    pub fn sample(store: &Store, scan: &Scan, files: &[Arc<InputFile>]) -> Self {
        let mut sightings: HashMap<Vec<u8>, u64> = HashMap::new();
        let sample =
            sample(store, scan, files, HOT_KEY_SAMPLE, 0, |key| *sightings.entry(key.to_vec()).or_default() += 1);
        KeyCounts { sightings, sample }
    }

    /// Spreads the keys that would each fill half a partition or more.
    pub fn routing(&self, partitions: usize) -> Routing {
        let Sample { rows, share, .. } = self.sample;
        let fewest = (rows / (2 * partitions as u64)).max(if share < 1.0 { MIN_SIGHTINGS } else { 2 });
        let mut hot: Vec<(Reverse<u64>, &Vec<u8>)> = self
            .sightings
            .iter()
            .filter(|(_, seen)| **seen >= fewest && partitions > 1)
            .map(|(key, seen)| (Reverse(*seen), key))
            .collect();
        hot.sort_unstable();
        hot.truncate(MAX_HOT_KEYS);
        let hot_rows: u64 = hot.iter().map(|(Reverse(seen), _)| seen).sum();
        let hot_partitions = (partitions as u64 * hot_rows).div_ceil(rows.max(1)) as usize;
        Routing { partitions, hot_keys: hot.into_iter().map(|(_, key)| key.clone()).collect(), hot_partitions }
    }

    /// Whether a Bloom filter drops at least an eighth of the rows. Testing it costs a cache miss for each.
    pub fn filter_pays(&self, filter: &[u64]) -> bool {
        let excluded = self.sightings.iter().filter(|(key, _)| filter_excludes(filter, key));
        8 * excluded.map(|(_, seen)| seen).sum::<u64>() >= self.sightings.values().sum()
    }
}

pub fn is_skewed(store: &Store, scan: &Scan, files: &[Arc<InputFile>], capacity: Capacity) -> bool {
    !KeyCounts::sample(store, scan, files).routing(4 * capacity.workers).hot_keys.is_empty()
}

/// The size of a Bloom filter of the table's keys, if the other side is large enough for one to pay.
pub fn filter_size(table: Estimate, stream: Estimate, capacity: Capacity) -> Option<usize> {
    let words = filter_words(table.rows);
    let affordable = 8 * words as u64 <= MAX_FILTER.min(capacity.budget.bytes / 8);
    (affordable && stream.record_bytes >= 2 * table.record_bytes).then_some(words)
}

/// Cuts the order of some records into ranges of about equal size. No two records have the same order field.
pub fn ranges(store: &Store, scan: &Scan, files: &[Arc<InputFile>], partitions: usize) -> Ranges {
    /// A bound need not be a whole field, and a long one would make every task's plan large.
    const MAX_BOUND: usize = 256;
    let mut seen: Vec<Vec<u8>> = Vec::new();
    if partitions > 1 {
        let size = SampleSize { stretches: (2 * partitions as u64).clamp(8, 512), bytes_each: 8 << 10 };
        sample(store, scan, files, size, ORDER_FIELD, |order| seen.push(order[..order.len().min(MAX_BOUND)].to_vec()));
    }
    seen.sort_unstable();
    let mut bounds: Vec<Vec<u8>> =
        (1..partitions).filter_map(|nth| seen.get(nth * seen.len() / partitions).cloned()).collect();
    bounds.dedup();
    Ranges::Bounded(bounds)
}
