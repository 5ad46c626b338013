//! Runs a stage graph, one stage after another. This is the only driver, whatever kind of job the graph is for.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytesize::ByteSize;
use tenon_engine::filter_excludes;
use tenon_model::{
    BloomFilter, BroadcastJoin, Capacity, Distribution, Failure, FailureKind, FileFormat, FileSource, InputFile,
    JobSpec, MatchBitmap, OperatorId, Outcome, Packing, Partitioning, Piece, Result, Role, Sink, SinkFormat, Sinks,
    Split, Stage, StageGraph, StageId, StageSink, StageSource, StoredFile, Target, TaskMetrics, Work, WorkInput,
};
use tenon_planner::{Explainer, KeyCounts, ShuffleDecision, ShufflePlanner, Statistics, set_bloom_filter};

use super::checks::check_null_words;
use super::handle::JobHandle;
use super::placement::Placement;
use super::runner::{Deployment, JobRunner};
use super::sampler::Sampler;
use super::stage::{FinishedStage, StageRun};
use super::tasks::{front_of, pack, pairings, split_files, task_bytes};

const INTERMEDIATE_NAME: &str = "the job's intermediate rows";
/// A stage that needs only some rows first reads this much, and then so many times more until it has them.
const FIRST_FRONT: u64 = 1 << 20;
const FRONT_GROWTH: u64 = 16;

pub struct Driver<'a> {
    pub runner: &'a JobRunner,
    pub spec: &'a JobSpec,
    pub handle: &'a JobHandle,
    pub placement: &'a mut Placement,
    pub sampler: Sampler<'a>,
    pub capacity: Capacity,
    /// The sinks of the job's outputs.
    pub sinks: Sinks,
    pub large_buffers: bool,
    pub results: Results,
}

/// What the stages have left so far.
#[derive(Default)]
pub struct Results {
    pub metrics: TaskMetrics,
    pub pieces: BTreeMap<Role, Vec<Piece>>,
    /// For each stage that has ended, its number with the dispatcher and the sum of its tasks' outcomes.
    stages: Vec<(usize, Outcome)>,
    matches: BTreeMap<OperatorId, MatchBitmap>,
    /// The files of each build side that has been broadcast.
    offered: BTreeMap<OperatorId, Vec<Arc<InputFile>>>,
    /// For a stage that builds a Bloom filter, a sample of the keys that it would be applied to.
    probe_keys: BTreeMap<StageId, KeyCounts>,
}

impl Results {
    /// Forgets all but the bytes that were moved, for a job that is planned again.
    pub fn reset(&mut self) {
        *self =
            Results { metrics: TaskMetrics { io: self.metrics.io, ..TaskMetrics::default() }, ..Results::default() };
    }
}

impl<'a> Driver<'a> {
    pub fn run(&mut self, graph: &mut StageGraph) -> Result<()> {
        self.sampler.intermediates.clear();
        for id in 0..graph.stages.len() {
            self.partition(graph, id);
            self.show_stages(graph);
            self.check_measured_sizes(&graph.stages[id])?;
            self.run_stage(graph, id)?;
            check_null_words(&self.results.metrics)?;
            self.pass_on_bloom_filter(graph, id);
        }
        Ok(())
    }

    /// Completes the plan as far as that needs no stage to run, and reports it.
    pub fn explain(&mut self, graph: &mut StageGraph) {
        let reads_table = |stage: &Stage| !matches!(stage.source.files(), Some(FileSource::Intermediate { .. }));
        for id in 0..graph.stages.len() {
            let siblings = graph.consumer_of(id).map(|consumer| graph.inputs_of(consumer)).unwrap_or_default();
            if siblings.iter().all(|&sibling| reads_table(&graph.stages[sibling])) {
                self.partition(graph, id);
            }
        }
        self.show_stages(graph);
    }

    /// Among the joins of the stage that was to run next, the one with the largest hash table.
    pub fn largest_broadcast(&self, graph: &StageGraph) -> OperatorId {
        let joins = graph.stages[self.results.stages.len()].broadcast_joins();
        joins.max_by_key(|broadcast| self.table_bytes(broadcast)).expect("only a broadcast can be too large").join.id
    }

    /// The size of a result was only a guess when the job was planned.
    fn table_bytes(&self, broadcast: &BroadcastJoin) -> u64 {
        let is_guessed = matches!(broadcast.build, FileSource::Intermediate { .. });
        if is_guessed { self.sampler.estimate(&broadcast.build) } else { broadcast.build_size }.table_bytes
    }

    /// Fails at once if a result that is to be broadcast has turned out too large.
    fn check_measured_sizes(&self, stage: &Stage) -> Result<()> {
        let mut results = stage.probed_joins().filter(|own| matches!(own.build, FileSource::Intermediate { .. }));
        if self.spec.tuning.strategy.is_none()
            && results.any(|own| self.sampler.stored_bytes(&own.build) > self.capacity.budget.bytes)
        {
            return Err(Failure::new(FailureKind::TableTooLarge, "a result does not fit in memory to be broadcast"));
        }
        Ok(())
    }

    fn explainer(&self) -> Explainer<'a> {
        Explainer {
            spec: self.spec,
            table_names: self.sampler.tables.iter().map(|table| table.info.name.as_str()).collect(),
        }
    }

    fn show_stages(&self, graph: &StageGraph) {
        let stages = self.explainer().summaries(graph);
        self.handle.report(|report| report.stages = stages);
    }

    /// If stage `id` is the first to feed a shuffle, decides how that is partitioned.
    fn partition(&mut self, graph: &mut StageGraph, id: StageId) {
        let Some(consumer) = graph.consumer_of(id).filter(|_| graph.stages[id].sink == StageSink::Shuffle(None)) else {
            return;
        };
        let planner = ShufflePlanner {
            statistics: &self.sampler,
            capacity: self.capacity,
            partitions: self.spec.tuning.partitions,
        };
        let ShuffleDecision { notes, probe_keys } = planner.partition_inputs(graph, consumer);
        self.handle.report(|report| report.plan.extend(notes));
        self.results.probe_keys.extend(probe_keys.map(|keys| (id, keys)));
    }

    /// If stage `id` has built a Bloom filter that pays, has the probe side of its join apply it.
    fn pass_on_bloom_filter(&mut self, graph: &mut StageGraph, id: StageId) {
        let Some(keys) = self.results.probe_keys.remove(&id) else { return };
        let words = std::mem::take(&mut self.results.stages[id].1.bloom_filter);
        let consumer = graph.consumer_of(id).map(|consumer| &graph.stages[consumer].source);
        let Some(&StageSource::PartitionedJoin { probe: Some(probe), .. }) = consumer.filter(|_| !words.is_empty())
        else {
            return;
        };
        if keys.filter_pays(|key| filter_excludes(&words, key)) {
            set_bloom_filter(&mut graph.stages[probe], BloomFilter::Apply(words));
        } else {
            let note = "leave the Bloom filter unused, since nearly all sampled rows pass it";
            self.handle.report(|report| report.plan.push(note.to_owned()));
        }
    }

    /// Makes the new pieces of intermediate results into input files.
    fn load_intermediates(&mut self) -> Result<()> {
        for (&role, pieces) in &self.results.pieces {
            let Role::Intermediate(number) = role else { continue };
            let folder = self.placement.holding_folder(self.runner, self.handle)?;
            let files = self.sampler.intermediates.entry(number).or_default();
            for piece in &pieces[files.len()..] {
                let stored = self.runner.store.pin_copy(INTERMEDIATE_NAME, &folder.join(&piece.name))?;
                files.push(Arc::new(InputFile {
                    index: files.len(),
                    stored: StoredFile { size: piece.bytes, ..stored },
                    format: FileFormat::Records(piece.frame_starts.clone()),
                    packing: Packing::default(),
                    rows_start: 0,
                    field_order: None,
                    constants: Vec::new(),
                }));
            }
        }
        Ok(())
    }

    fn run_stage(&mut self, graph: &StageGraph, id: StageId) -> Result<()> {
        let stage = &graph.stages[id];
        let shared = Work {
            stage: Arc::new(stage.clone()),
            input: WorkInput::Splits(Vec::new()),
            broadcast_files: Arc::new(self.offer_broadcasts(stage)?),
            sinks: Arc::new(self.sinks_of(stage)?),
            large_buffers: self.large_buffers,
        };
        let reads = Vec::from_iter(stage.source.shuffle_inputs().into_iter().map(|input| self.results.stages[input].0));
        let activity = &self.explainer().activity(stage);
        let run = StageRun { runner: self.runner, accounts: &graph.accounts, handle: self.handle, activity };
        let all_bytes = stage.source.files().map_or(0, |source| self.sampler.stored_bytes(source));
        let mut front = stage.enough_rows().map_or(u64::MAX, |_| FIRST_FRONT);
        let FinishedStage { number, mut outcome, pieces } = loop {
            let inputs = self.task_inputs(graph, id, front)?;
            let tasks = inputs.into_iter().map(|(input, bytes)| (Work { input, ..shared.clone() }, bytes)).collect();
            let earlier =
                stage.enough_rows().filter(|_| front < all_bytes).map(|own| (own, self.results.metrics.clone()));
            let finished = run.run(tasks, reads.clone(), &mut self.results.metrics)?;
            let Some(((counter, enough), earlier)) = earlier else { break finished };
            if self.results.metrics.operator(counter).counts.left.matched >= enough {
                let note =
                    format!("stopped early at the limit, after about {} of {}", ByteSize(front), ByteSize(all_bytes));
                self.handle.report(|report| report.plan.push(note));
                break finished;
            }
            (self.results.metrics, front) = (earlier, front.saturating_mul(FRONT_GROWTH));
        };

        for (join, matches) in std::mem::take(&mut outcome.matches) {
            self.results.matches.entry(join).or_default().merge(matches);
        }
        self.results.stages.push((number, outcome));
        let earlier_rows = self.results.pieces.get(&Role::Rows).map_or(0, Vec::len);
        for (role, piece) in pieces {
            self.results.pieces.entry(role).or_default().push(piece);
        }
        if matches!(stage.source, StageSource::PartitionedJoin { .. }) {
            // A shuffle join promises no order, so its pieces go first: the commit does not copy a file's first piece.
            self.results.pieces.entry(Role::Rows).or_default().rotate_left(earlier_rows);
        }
        self.load_intermediates()
    }

    /// Each task's share of the stage's source, with its size in bytes. Of files, only the first `front` bytes are read.
    fn task_inputs(&mut self, graph: &StageGraph, id: StageId, front: u64) -> Result<Vec<(WorkInput, u64)>> {
        let shuffled = |stage: StageId| &self.results.stages[stage].1;
        match &graph.stages[id].source {
            StageSource::BuildRows(broadcast) => {
                Ok(vec![(WorkInput::BuildRows(self.results.matches.remove(&broadcast.join.id).unwrap_or_default()), 0)])
            }
            StageSource::PartitionedJoin { build, probe, .. } => {
                let StageSink::Shuffle(Some(Partitioning::Hash(routing))) = &graph.stages[*build].sink else {
                    unreachable!("a join's inputs are partitioned by hash")
                };
                let no_probe_side = Outcome::default();
                let probe = probe.map_or(&no_probe_side, shuffled);
                let hot_totals = routing.hot_keys.iter().cloned().zip(probe.hot_rows.iter().copied()).collect();
                let pairs =
                    pairings(routing.partitions, &shuffled(*build).partition_bytes, &probe.partition_bytes, hot_totals);
                Ok(self.reduce_tasks(pairs, WorkInput::Pairings))
            }
            StageSource::Sort { inputs, sort } => {
                let is_single = sort.distribution == Distribution::Single;
                let mut sizes = BTreeMap::from_iter(is_single.then_some((0, 0)));
                for (partition, bytes) in
                    inputs.iter().flat_map(|&input| shuffled(input).partition_bytes.iter().enumerate())
                {
                    *sizes.entry(partition).or_default() += bytes;
                }
                Ok(self.reduce_tasks(
                    sizes.into_iter().filter(|(_, bytes)| is_single || *bytes > 0).collect(),
                    WorkInput::Partitions,
                ))
            }
            StageSource::Files(source) => {
                let files = front_of(self.sampler.files(source), front);
                let bytes_of = |splits: &[Split]| splits.iter().map(Split::stored_bytes).sum();
                let task_bytes = self.task_bytes(bytes_of(&files));
                let tasks = split_files(files, task_bytes)?.into_iter();
                Ok(tasks
                    .map(|splits| (bytes_of(&splits), splits))
                    .map(|(bytes, splits)| (WorkInput::Splits(splits), bytes))
                    .collect())
            }
        }
    }

    /// Packs partitions into tasks, and reports the sizes of both.
    fn reduce_tasks<T>(&self, partitions: Vec<(T, u64)>, input: fn(Vec<T>) -> WorkInput) -> Vec<(WorkInput, u64)> {
        let sizes: Vec<u64> = partitions.iter().map(|(_, bytes)| *bytes).collect();
        let tasks = pack(partitions, self.task_bytes(sizes.iter().sum()));
        *self.handle.partition_bytes.lock() = sizes;
        self.handle.report(|report| report.reduce_task_bytes = tasks.iter().map(|(_, bytes)| *bytes).collect());
        tasks.into_iter().map(|(partitions, bytes)| (input(partitions), bytes)).collect()
    }

    fn task_bytes(&self, total: u64) -> u64 {
        self.spec.tuning.split_size.unwrap_or_else(|| match self.runner.kind {
            // One task on all threads writes one file, which then needs no putting together.
            Deployment::Local { .. } => u64::MAX,
            Deployment::Cluster(_) => task_bytes(total, self.capacity),
        })
    }

    fn sinks_of(&mut self, stage: &Stage) -> Result<Sinks> {
        let mut sinks = Sinks::new();
        for role in stage.outputs() {
            if let Role::Intermediate(_) = role {
                let folder = self.runner.store.planned(self.placement.holding_folder(self.runner, self.handle)?)?;
                let target = Target::Pieces { folder, is_final: false };
                let name = INTERMEDIATE_NAME.to_owned();
                sinks.insert(role, Sink { name, format: SinkFormat::Records, empty: Vec::new(), target });
            } else if let Some(sink) = self.sinks.get(&role) {
                sinks.insert(role, sink.clone());
            }
        }
        Ok(sinks)
    }

    /// Makes the files of the stage's broadcast tables available to the workers, under the hashes of their content.
    fn offer_broadcasts(&mut self, stage: &Stage) -> Result<BTreeMap<OperatorId, Vec<Arc<InputFile>>>> {
        let mut offered = BTreeMap::new();
        for BroadcastJoin { join, build, .. } in stage.broadcast_joins() {
            if !self.results.offered.contains_key(&join.id) {
                let files = self.sampler.files(build).iter().map(|file| self.offer(file));
                self.results.offered.insert(join.id, files.collect::<Result<_>>()?);
            }
            offered.insert(join.id, self.results.offered[&join.id].clone());
        }
        Ok(offered)
    }

    fn offer(&self, file: &Arc<InputFile>) -> Result<Arc<InputFile>> {
        let Some(shared) = self.runner.shared() else { return Ok(file.clone()) };
        self.handle.control.check()?;
        let mut file = InputFile::clone(file);
        let digest = file.stored.digest.clone().map_or_else(|| self.runner.store.digest(&file.stored), Ok)?;
        file.stored.digest = Some(digest.clone());
        shared.broadcasts.lock().insert((digest, self.handle.id()), file.stored.clone());
        Ok(Arc::new(file))
    }
}
