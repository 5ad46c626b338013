//! How a shuffle is partitioned: the number of partitions, hot keys, the Bloom filter, and the ranges of a sort.

use std::cmp::Reverse;
use std::collections::HashMap;

use bytesize::ByteSize;
use tenon_model::{
    BloomFilter, BroadcastJoin, Capacity, Distribution, DuplicateKeys, Estimate, FileSource, HashJoin, MAX_PARTITIONS,
    ORDER_FIELD, Operator, Partitioning, Routing, Sample, SampleSize, Stage, StageGraph, StageId, StageSink,
    StageSource, counted,
};

use crate::statistics::Statistics;

/// Decides how the inputs of a stage are partitioned. This waits until they are about to run, since it may have to
/// sample what earlier stages have written.
pub struct ShufflePlanner<'a> {
    pub statistics: &'a dyn Statistics,
    pub capacity: Capacity,
    /// The number of partitions that the user has asked for.
    pub partitions: Option<usize>,
}

/// What has been decided about one shuffle.
#[derive(Default)]
pub struct ShuffleDecision {
    pub notes: Vec<String>,
    /// If a Bloom filter is being built, the probe side's keys, to judge whether it is worth applying.
    pub probe_keys: Option<KeyCounts>,
}

impl ShufflePlanner<'_> {
    /// Fills in the partitioning of every stage that shuffles to `consumer`.
    pub fn partition_inputs(&self, graph: &mut StageGraph, consumer: StageId) -> ShuffleDecision {
        match graph.stages[consumer].source.clone() {
            StageSource::PartitionedJoin { join, build, probe } => self.for_join(graph, &join, build, probe),
            StageSource::Sort { sort, inputs } => {
                let count = || {
                    let sizes = inputs.iter().map(|&input| self.output_size(&graph.stages[input]));
                    self.count(sizes.fold(Estimate::default(), Estimate::plus), Estimate::default())
                };
                let partitioning = match &sort.distribution {
                    Distribution::Single => Partitioning::Hash(Routing::hashed(1)),
                    Distribution::ByKey => Partitioning::Hash(Routing::hashed(count())),
                    Distribution::ByRange { sample: Some(scan) } => {
                        self.ranges(&FileSource::Scan(scan.clone()), count())
                    }
                    Distribution::ByRange { sample: None } => self.ranges(files_of(&graph.stages[inputs[0]]), count()),
                };
                for input in inputs {
                    graph.stages[input].sink = StageSink::Shuffle(Some(partitioning.clone()));
                }
                ShuffleDecision::default()
            }
            _ => unreachable!("only joins and sorts read shuffle files"),
        }
    }

    fn for_join(
        &self,
        graph: &mut StageGraph,
        join: &HashJoin,
        build: StageId,
        probe: Option<StageId>,
    ) -> ShuffleDecision {
        let build_size = self.output_size(&graph.stages[build]);
        let probe_size = probe.map(|probe| self.output_size(&graph.stages[probe])).unwrap_or_default();
        let mut routing = Routing::hashed(self.count(build_size, probe_size));
        let mut decision = ShuffleDecision::default();
        if let Some(probe) = probe {
            let sample_keys = || KeyCounts::sample(self.statistics, files_of(&graph.stages[probe]));
            let mut keys = None;
            // Copies of a key's rows could not be accounted for where each finds partners of its own.
            if !matches!(join.duplicates, DuplicateKeys::Nearest(_)) && join.condition.is_none() {
                routing = keys.insert(sample_keys()).routing(routing.partitions);
            }
            if !routing.hot_keys.is_empty() {
                let hot_keys = counted(routing.hot_keys.len() as u64, "hot key");
                let more = counted(routing.hot_partitions as u64, "more partition");
                decision.notes.push(format!("spread {hot_keys} over {more}"));
            }
            if let Some(words) = filter_size(build_size, probe_size, self.capacity) {
                let size = ByteSize(8 * words as u64);
                decision
                    .notes
                    .push(format!("keep rows that cannot match out of the shuffle with a Bloom filter of {size}"));
                decision.probe_keys = Some(keys.unwrap_or_else(sample_keys));
                set_bloom_filter(&mut graph.stages[build], BloomFilter::Build(words));
            }
            graph.stages[probe].sink = StageSink::Shuffle(Some(Partitioning::Hash(routing.clone())));
        }
        // The build rows of all hot keys go to one partition, which is paired with each of the probe side's.
        routing.hot_partitions = routing.hot_partitions.min(1);
        graph.stages[build].sink = StageSink::Shuffle(Some(Partitioning::Hash(routing)));
        decision
    }

    /// Assumes that each row finds one partner in each join on its way.
    fn output_size(&self, stage: &Stage) -> Estimate {
        let mut size = stage.source.files().map(|files| self.statistics.estimate(files)).unwrap_or_default();
        for BroadcastJoin { build_size, .. } in stage.probed_joins() {
            let added = size.rows * (build_size.record_bytes / build_size.rows.max(1));
            size.record_bytes += added;
            size.table_bytes += added;
        }
        size
    }

    fn count(&self, held: Estimate, streamed: Estimate) -> usize {
        self.partitions.unwrap_or_else(|| partition_count(held, streamed, self.capacity))
    }

    /// Cuts the order of some records into ranges of about equal size.
    fn ranges(&self, source: &FileSource, partitions: usize) -> Partitioning {
        /// A bound need not be a whole field, and a long one would make every task's plan large.
        const MAX_BOUND_BYTES: usize = 256;
        let mut seen: Vec<Vec<u8>> = Vec::new();
        if partitions > 1 {
            let size = SampleSize { stretches: (2 * partitions as u64).clamp(8, 512), bytes_each: 8 << 10 };
            self.statistics.sample(source, size, ORDER_FIELD, &mut |order| {
                seen.push(order[..order.len().min(MAX_BOUND_BYTES)].to_vec())
            });
        }
        seen.sort_unstable();
        let mut bounds: Vec<Vec<u8>> =
            (1..partitions).filter_map(|nth| seen.get(nth * seen.len() / partitions).cloned()).collect();
        bounds.dedup();
        Partitioning::Range(bounds)
    }
}

fn files_of(stage: &Stage) -> &FileSource {
    stage.source.files().expect("a shuffle that is sampled reads files")
}

pub fn set_bloom_filter(stage: &mut Stage, filter: BloomFilter) {
    if let Some(Operator::DropUnmatchable { bloom_filter, .. }) = stage.operators.last_mut() {
        *bloom_filter = filter;
    }
}

/// A hash table of this size stays in the processor's cache.
const CACHED_TABLE: u64 = 8 << 20;
const MAX_FILTER: u64 = 32 << 20;
const HOT_KEY_SAMPLE: SampleSize = SampleSize { stretches: 32, bytes_each: 64 << 10 };
const MAX_HOT_KEYS: usize = 256;
/// Fewer sightings than this in a sample may be chance.
const MIN_SIGHTINGS: u64 = 32;

/// `held` is what a thread must hold of each partition, and `streamed` what only passes through.
fn partition_count(held: Estimate, streamed: Estimate, capacity: Capacity) -> usize {
    let budget = capacity.budget;
    let to_fit = held.table_bytes.div_ceil((budget.bytes / budget.threads as u64 / 3).max(1));
    let to_stay_cached = held.table_bytes.div_ceil(CACHED_TABLE).min(128);
    let to_keep_busy = (4 * capacity.workers * budget.threads) as u64;
    let wanted = to_fit.max(to_stay_cached).max(to_keep_busy.min((held.record_bytes + streamed.record_bytes) >> 20));
    (wanted as usize).clamp(1, budget.max_partitions().min(MAX_PARTITIONS))
}

/// How often each key occurs in a sample.
pub struct KeyCounts {
    sightings: HashMap<Vec<u8>, u64>,
    sample: Sample,
}

impl KeyCounts {
    fn sample(statistics: &dyn Statistics, source: &FileSource) -> Self {
        let source = if let FileSource::Scan(scan) = source { &FileSource::Scan(scan.keys_only()) } else { source };
        let mut sightings: HashMap<Vec<u8>, u64> = HashMap::new();
        let sample =
            statistics.sample(source, HOT_KEY_SAMPLE, 0, &mut |key| *sightings.entry(key.to_vec()).or_default() += 1);
        KeyCounts { sightings, sample }
    }

    /// Spreads the keys that would each fill half a partition or more.
    fn routing(&self, partitions: usize) -> Routing {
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
    pub fn filter_pays(&self, excludes: impl Fn(&[u8]) -> bool) -> bool {
        let excluded = self.sightings.iter().filter(|(key, _)| excludes(key));
        8 * excluded.map(|(_, seen)| seen).sum::<u64>() >= self.sightings.values().sum()
    }
}

pub fn is_skewed(statistics: &dyn Statistics, source: &FileSource, capacity: Capacity) -> bool {
    !KeyCounts::sample(statistics, source).routing(4 * capacity.workers).hot_keys.is_empty()
}

/// The size in words of a Bloom filter of the build side's keys, if the probe side is large enough for one to pay.
fn filter_size(build: Estimate, probe: Estimate, capacity: Capacity) -> Option<usize> {
    let words = (build.rows * BITS_PER_KEY).div_ceil(64).max(1);
    let affordable = 8 * words <= MAX_FILTER.min(capacity.budget.bytes / 8);
    (affordable && probe.record_bytes >= 2 * build.record_bytes).then_some(words as usize)
}

/// Lets through about 1% of the keys that are not in the filter.
const BITS_PER_KEY: u64 = 12;
