//! Runs one task: creates the operators of its stage, and has its source feed them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use tenon_model::{
    BloomFilter, Bounds, BroadcastJoin, Failure, FailureKind, HashJoin, InputFile, MatchBitmap, Operator, OperatorId,
    Outcome, Remedy, Result, Role, Scan, Split, Stage, StageSink, StageSource, Task, Work, WorkInput,
};

use crate::aggregate::partial::PartialAggregate;
use crate::context::TaskContext;
use crate::group::count::CountRows;
use crate::group::limit::PartialLimit;
use crate::group::sort::SortPartitions;
use crate::hash_table::build::{Built, Limit};
use crate::hash_table::key_filter::KeyFilter;
use crate::hash_table::table::JoinHashTable;
use crate::join::build_rows::emit_build_rows;
use crate::join::materialize::{Materializer, Pass};
use crate::join::partitioned::PartitionedJoin;
use crate::join::probe::Probe;
use crate::join::unmatchable::DropUnmatchable;
use crate::output::sink::{RowSinks, column_carrier};
use crate::pipeline::{BatchOperator, OperatorFactory, Pipeline, ThreadState};
use crate::project::ProjectOperator;
use crate::projection::pruning::Pruner;
use crate::sequencer::Sequencer;
use crate::shuffle::file::ShuffleFile;
use crate::shuffle::sink::ShuffleSink;
use crate::shuffle::source::Partitions;
use crate::source::{ReadRequest, Source};

/// What a task needs from its worker.
pub trait TaskInputs: Partitions {
    fn read<'a>(&'a self, request: ReadRequest<'a>) -> Box<dyn Source + 'a>;
    /// The files of a broadcast join's build side, as this worker can read them.
    fn broadcast_files(&self, join: OperatorId) -> Result<Vec<Arc<InputFile>>>;

    /// Takes charge of the shuffle file that the task has made.
    fn keep(&self, file: ShuffleFile);
}

pub struct TaskRun<'a> {
    pub task: &'a Task,
    pub context: TaskContext<'a>,
    pub inputs: &'a dyn TaskInputs,
    /// The hash table of each of the stage's broadcast joins.
    pub tables: &'a BTreeMap<OperatorId, Arc<JoinHashTable>>,
    pub sinks: &'a RowSinks<'a>,
}

/// What the threads share of a stage's joins.
struct Joins<'a> {
    materializers: BTreeMap<OperatorId, Materializer<'a>>,
    tables: &'a BTreeMap<OperatorId, Arc<JoinHashTable>>,
    /// The Bloom filter that the task creates.
    bloom_filter: Vec<AtomicU64>,
}

impl TaskRun<'_> {
    /// `bounds` are set even if the task fails. A failure counts only if the task began at a true record boundary.
    pub fn run(&self, bounds: &mut Bounds) -> Result<Outcome> {
        let stage = &*self.task.work.stage;
        let joins = self.prepare_joins(stage);
        let shuffle = match &stage.sink {
            StageSink::Shuffle(partitioning) => {
                let partitioning = partitioning.as_ref().expect("a shuffle is partitioned before its stage starts");
                let passes_through = stage.source.files().is_some_and(|files| files.scan().passes_columns_through);
                let carrier = column_carrier(self.sinks).filter(|_| passes_through);
                Some(ShuffleSink::create(partitioning, self.context, !stage.combines(), carrier)?)
            }
            StageSink::Write(_) | StageSink::Discard => None,
        };

        let mut operators: Vec<_> = stage.operators.iter().map(|operator| self.factory(operator, &joins)).collect();
        operators.extend(shuffle.as_ref().map(|sink| factory(move || sink.for_thread())));
        let is_ordered = !matches!(stage.source, StageSource::PartitionedJoin { .. });
        let mut outcome = self.feed(&Pipeline { operators, sinks: self.sinks, is_ordered }, &joins, bounds)?;

        outcome.bloom_filter = joins.bloom_filter.into_iter().map(AtomicU64::into_inner).collect();
        if let Some(sink) = shuffle {
            let file = sink.finish(self.task.attempt)?;
            outcome.partition_bytes = file.partition_bytes();
            outcome.metrics.io.shuffle_bytes = outcome.partition_bytes.iter().sum();
            self.inputs.keep(file);
        }
        for (&role, sink) in self.sinks {
            outcome.pieces.extend(sink.finish()?.map(|piece| (role, piece)));
        }
        Ok(outcome)
    }

    fn prepare_joins<'s>(&'s self, stage: &'s Stage) -> Joins<'s> {
        let mut joins: Vec<&HashJoin> = stage.broadcast_joins().map(|broadcast| &broadcast.join).collect();
        let mut filter_words = 0;
        if let StageSource::PartitionedJoin { join, .. } = &stage.source {
            joins.push(join);
        }
        for operator in &stage.operators {
            if let Operator::DropUnmatchable { join, bloom_filter, .. } = operator {
                joins.push(join);
                if let BloomFilter::Build(words) = bloom_filter {
                    filter_words = *words;
                }
            }
        }
        Joins {
            materializers: joins.into_iter().map(|join| (join.id, Materializer::new(join, self.sinks))).collect(),
            tables: self.tables,
            bloom_filter: (0..filter_words).map(|_| AtomicU64::new(0)).collect(),
        }
    }

    fn factory<'s>(&'s self, operator: &'s Operator, joins: &'s Joins) -> OperatorFactory<'s> {
        let budget = self.context.budget;
        match operator {
            Operator::Probe(broadcast) => {
                let id = &broadcast.join.id;
                factory(move || Probe::new(&joins.tables[id], &joins.materializers[id], Pass::First))
            }
            Operator::DropUnmatchable { join, side, bloom_filter } => factory(move || {
                DropUnmatchable::new(&joins.materializers[&join.id], *side, bloom_filter, &joins.bloom_filter)
            }),
            Operator::Project(project) => {
                let sinks = self.sinks;
                factory(move || ProjectOperator::new(project, sinks))
            }
            Operator::CountRows { id, .. } => factory(move || CountRows(*id)),
            Operator::PartialLimit(count) => factory(move || PartialLimit::new(*count, budget)),
            Operator::PartialAggregate(aggregates) => factory(move || PartialAggregate::new(aggregates, budget)),
        }
    }

    /// Runs the stage's source.
    fn feed(&self, pipeline: &Pipeline, joins: &Joins, bounds: &mut Bounds) -> Result<Outcome> {
        let Work { stage, input, .. } = &*self.task.work;
        match (&stage.source, input) {
            (StageSource::BuildRows(broadcast), WorkInput::BuildRows(matches)) => {
                let (id, scan) = (&broadcast.join.id, &broadcast.build.scan());
                let table = &joins.tables[id];
                let mut all_matches = MatchBitmap::new(table.rows, broadcast.join.count_hits);
                all_matches.merge(matches.clone());
                if table.counts.rejected > 0 && self.sinks.contains_key(&Role::Rejects(Some(scan.table))) {
                    self.write_rejects(*id, scan)?;
                }
                emit_build_rows(&joins.materializers[id], table, &all_matches, pipeline, self.context.pool())
            }
            (StageSource::PartitionedJoin { join, .. }, WorkInput::Pairings(pairings)) => {
                let materializer = &joins.materializers[&join.id];
                PartitionedJoin { materializer, pipeline, context: self.context }.run(pairings, self.inputs)
            }
            (StageSource::Sort { sort, inputs }, WorkInput::Partitions(partitions)) => {
                SortPartitions { sort, pipeline, context: self.context, inputs: self.inputs, input_count: inputs.len() }
                    .run(partitions)
            }
            (source, _) => {
                let scan = source.files().expect("only files are split").scan().into_owned();
                // A dry run writes no result, and so needs none of the columns.
                let passes_columns_through = scan.passes_columns_through && self.sinks.contains_key(&Role::Rows);
                let aggregates =
                    matches!(stage.operators[..], [Operator::CountRows { .. }, Operator::PartialAggregate(_)]);
                let scan = &Scan {
                    identifies_rows: stage.shuffles() && !stage.combines(),
                    passes_columns_through,
                    shares_records: aggregates && scan.fields() == 1 || passes_columns_through && only_looks_up(stage),
                    ..scan
                };
                let source = self.inputs.read(ReadRequest {
                    proven_start: self.task.proven_start,
                    growth: growth(stage, joins),
                    prefers_small_batches: passes_columns_through || self.sinks.is_empty(),
                    key_filters: key_filters(stage, scan, joins),
                    ..ReadRequest::new(scan, self.task.work.splits(), self.context.budget.group_bytes)
                });
                let outcome = self.scan(scan, &*source, pipeline);
                *bounds = source.bounds();
                outcome
            }
        }
    }

    fn scan(&self, scan: &Scan, source: &dyn Source, pipeline: &Pipeline) -> Result<Outcome> {
        let sequencer = Sequencer::default();
        let threads = self.context.pool().for_each_batch(
            source,
            || pipeline.for_thread(&sequencer),
            |thread, batch, number| {
                thread.writer.begin_batch(scan.table, batch);
                thread.process(number, |downstream| {
                    downstream.outcome.metrics.note_null_words(std::mem::take(&mut batch.null_words));
                    downstream.push(batch)
                })
            },
        )?;
        ThreadState::finish_all(threads, self.context.control)
    }

    /// A hash table does not hold its skipped rows, which could be any number, so they are found again.
    fn write_rejects(&self, join: OperatorId, scan: &Scan) -> Result<()> {
        let splits: Vec<Split> = self.inputs.broadcast_files(join)?.iter().map(Split::whole).collect();
        let source = self.inputs.read(ReadRequest::new(scan, &splits, self.context.budget.group_bytes));
        self.scan(scan, &*source, &Pipeline { operators: Vec::new(), sinks: self.sinks, is_ordered: true }).map(drop)
    }
}

fn factory<'a, O: BatchOperator + 'a>(create: impl Fn() -> O + Sync + 'a) -> OperatorFactory<'a> {
    Box::new(move || Box::new(create()))
}

/// Whether the stage is a single probe, whose rows go nowhere but to the result.
fn only_looks_up(stage: &Stage) -> bool {
    let [Operator::Probe(broadcast)] = &stage.operators[..] else { return false };
    broadcast.join.unmatched[broadcast.join.probe_side()].iter().all(|template| template.output == Some(Role::Rows))
}

/// If the stage starts with a probe that only counts its unmatched rows, filters of the keys that can match.
fn key_filters<'a>(stage: &Stage, scan: &Scan, joins: &'a Joins) -> &'a [KeyFilter] {
    /// Making the filter takes a pass over the table, which for a larger one costs more than it is likely to save.
    const MAX_ROWS: usize = 1 << 20;
    let Some(Operator::Probe(broadcast)) = stage.operators.first() else { return &[] };
    let (join, table) = (&broadcast.join, &joins.tables[&broadcast.join.id]);
    // A row whose position is carried may have to be named for having no partner.
    let only_counts =
        join.unmatched[join.probe_side()].is_empty() && join.inputs[join.probe_side()].position_field.is_none();
    let key = Pruner::typed_key(scan).filter(|_| only_counts && table.rows <= MAX_ROWS);
    key.map_or(&[], |parts| table.key_filters(parts.len()))
}

/// About how many times its own size a scanned row gives, if it has partners in every join of the stage.
fn growth(stage: &Stage, joins: &Joins) -> u64 {
    let Some(first) = stage.probed_joins().next() else { return 1 };
    let row_bytes = first.probe_row_bytes.max(1) as f64;
    let (mut rows, mut bytes_each) = (1.0, row_bytes);
    for broadcast in stage.probed_joins().filter(|broadcast| broadcast.join.pair.is_some()) {
        let table = &joins.tables[&broadcast.join.id];
        rows *= table.partners_per_key;
        bytes_each += table.row_bytes as f64;
    }
    (rows * bytes_each / row_bytes).max(1.0) as u64
}

pub fn build_hash_table(
    broadcast: &BroadcastJoin,
    files: &[Arc<InputFile>],
    inputs: &dyn TaskInputs,
    context: TaskContext,
) -> Result<JoinHashTable> {
    let splits: Vec<Split> = files.iter().map(Split::whole).collect();
    let scan = broadcast.build.scan();
    let source = inputs.read(ReadRequest::new(&scan, &splits, context.budget.group_bytes));
    match JoinHashTable::build(&broadcast.join, &*source, context.pool(), Limit::Bytes(context.budget.bytes))? {
        Built::Table(table) => Ok(*table),
        Built::Refused { .. } => {
            let cause = format!("the {} side does not fit in memory to be broadcast", broadcast.join.build_side);
            Err(Failure::new(FailureKind::TableTooLarge, cause).with_remedy(Remedy::ShuffleOrMoreMemory))
        }
    }
}
