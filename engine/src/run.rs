//! Carries out one task.

use std::sync::Arc;

use tenon_model::{
    Bounds, Control, Failure, FailureKind, InputFile, Join, Link, MatchBitmap, Outcome, Result, Role, Scan, Split,
    Step, Task,
};
use tenon_storage::TempFolder;

use crate::budget::Budget;
use crate::group::SortTask;
use crate::group::scatter::scatter;
use crate::hash_table::JoinHashTable;
use crate::hash_table::build::{Built, Limit};
use crate::join::exchange::exchange;
use crate::join::probe::{Joiner, Pass};
use crate::join::reduce::reduce;
use crate::output::sink::RowSinks;
use crate::output::writer::Writer;
use crate::sequencer::Sequencer;
use crate::shuffle::file::ShuffleFile;
use crate::shuffle::source::Partitions;
use crate::source::{ReadRequest, Source};
use crate::thread_pool::ThreadPool;

/// What a task runs on.
pub struct Context<'a> {
    pub temp: &'a TempFolder,
    pub budget: Budget,
    pub control: &'a Control,
}

/// What a task needs from its worker, beyond the files in the store.
pub trait TaskInputs: Partitions {
    fn read<'a>(&'a self, request: ReadRequest<'a>) -> Box<dyn Source + 'a>;
    fn sinks(&self, group_bytes: usize) -> Result<RowSinks<'_>>;
    /// The files of a broadcast table, as this worker can read them.
    fn broadcast_files(&self, link: &Link) -> Result<Vec<Arc<InputFile>>>;
    fn tables(&self, links: &[Link]) -> Result<Vec<Arc<JoinHashTable>>>;
    /// Takes charge of the shuffle file that the task has made.
    fn keep(&self, file: ShuffleFile);
}

impl<'a> Context<'a> {
    /// The bounds come with a failure too, which counts only if the task began at a true record boundary.
    pub fn run(&self, task: &Task, inputs: &dyn TaskInputs) -> (Bounds, Result<Outcome>) {
        let mut bounds = Bounds::default();
        let outcome = inputs.sinks(self.budget.group_bytes).and_then(|sinks| {
            let mut outcome = self.carry_out(task, &sinks, inputs, &mut bounds)?;
            for (&role, sink) in &sinks {
                outcome.pieces.extend(sink.finish()?.map(|piece| (role, piece)));
            }
            Ok(outcome)
        });
        (bounds, outcome)
    }

    fn carry_out(
        &self,
        task: &Task,
        sinks: &RowSinks,
        inputs: &dyn TaskInputs,
        bounds: &mut Bounds,
    ) -> Result<Outcome> {
        let (pool, mut outcome) = (self.pool(), Outcome::default());

        let chain = |links| {
            let joins = <[Link]>::iter(links).map(|link| &link.join);
            let mut links: Vec<(&Join, Arc<JoinHashTable>)> = joins.zip(inputs.tables(links)?).collect();
            let (first, table) = links.remove(0);
            Ok::<_, Failure>((Joiner::new(first, sinks, true).followed_by(&links), table))
        };
        let mut shuffle_file = None;
        match &task.work.step {
            Step::Probe(links) => {
                let (joiner, table) = chain(links)?;
                let scan = &joiner.join.scans[joiner.join.build_side.other()];
                let request = ReadRequest { growth: joiner.growth(&table), ..self.reading_splits(scan, task) };
                outcome.matches = feed(inputs.read(request), bounds, |source| {
                    joiner.probe(&table, source, pool, Pass::First, &mut outcome.metrics)
                })?;
            }
            Step::Settle(links, matches) => {
                let (joiner, table) = chain(links)?;
                let mut all_marks = MatchBitmap::new(table.rows, joiner.join.count_hits);
                all_marks.merge(MatchBitmap::clone(matches));
                outcome.matches = joiner.settle(&table, all_marks, pool, &mut outcome.metrics)?;
                let scan = &joiner.join.scans[joiner.join.build_side];
                if table.counts.rejected > 0 && sinks.contains_key(&Role::Rejects(Some(scan.table))) {
                    self.write_rejects(inputs, scan, &inputs.broadcast_files(&links[0])?, sinks)?;
                }
            }
            Step::Exchange(join, plan) => {
                let joiner = Joiner::new(join, sinks, true);
                let run = |source: &dyn Source| exchange(self, &joiner, plan, source, task.attempt, &mut outcome);
                let scan = Scan { identifies_rows: true, ..join.scans[plan.side].clone() };
                shuffle_file = Some(feed(inputs.read(self.reading_splits(&scan, task)), bounds, run)?);
            }
            Step::Reduce(join, pairings) => {
                reduce(self, &Joiner::new(join, sinks, false), pairings, inputs, &mut outcome.metrics)?;
            }
            Step::Scatter(plan) => {
                let run = |source: &dyn Source| scatter(self, plan, source, sinks, task.attempt, &mut outcome);
                let scan = Scan { identifies_rows: true, ..plan.scan.clone() };
                shuffle_file = Some(feed(inputs.read(self.reading_splits(&scan, task)), bounds, run)?);
            }
            Step::Sort(plan, partitions) => {
                let sort = SortTask { context: self, plan, input: inputs, inputs: task.producers.len(), sinks };
                sort.run(partitions, &mut outcome.metrics)?;
            }
        }
        if let Some(file) = shuffle_file {
            outcome.partition_bytes = file.partition_bytes();
            outcome.metrics.io.shuffle_bytes = outcome.partition_bytes.iter().sum();
            inputs.keep(file);
        }
        Ok(outcome)
    }

    pub fn build_table(&self, inputs: &dyn TaskInputs, join: &Join, files: &[Arc<InputFile>]) -> Result<JoinHashTable> {
        let side = join.build_side;
        let splits: Vec<Split> = files.iter().map(Split::whole).collect();
        let source = inputs.read(self.reading(&join.scans[side], &splits));
        match JoinHashTable::build(join, &*source, self.pool(), Limit::Bytes(self.budget.bytes))? {
            Built::Table(table) => Ok(*table),
            Built::Refused { .. } => Err(Failure::new(
                FailureKind::TableTooLarge,
                format!(
                    "the {side} side does not fit in memory to be broadcast; use --strategy auto or raise --memory-limit"
                ),
            )),
        }
    }

    /// A table does not hold its skipped rows, which could be any number, so they are found again.
    fn write_rejects(
        &self,
        inputs: &dyn TaskInputs,
        scan: &Scan,
        files: &[Arc<InputFile>],
        sinks: &RowSinks,
    ) -> Result<()> {
        let (splits, sequencer) = (files.iter().map(Split::whole).collect::<Vec<_>>(), Sequencer::default());
        let written = self.pool().for_each_batch(
            &*inputs.read(self.reading(scan, &splits)),
            || Writer::new(sinks, Some(&sequencer)),
            |writer, batch, batch_number| {
                writer.begin_batch(scan.table, batch);
                writer.end_batch(batch_number)
            },
        );
        written.map(drop)
    }

    fn reading_splits<'s>(&'s self, scan: &'s Scan, task: &'s Task) -> ReadRequest<'s> {
        ReadRequest { proven_start: task.proven_start, ..self.reading(scan, &task.work.splits) }
    }

    fn reading<'s>(&'s self, scan: &'s Scan, splits: &'s [Split]) -> ReadRequest<'s> {
        ReadRequest::new(scan, splits, self.budget.group_bytes)
    }

    pub(crate) fn pool(&self) -> ThreadPool<'a> {
        ThreadPool { threads: self.budget.threads, control: self.control }
    }
}

/// Hands the source to `consume`, and notes its `bounds` whether that succeeds or not.
fn feed<T>(source: Box<dyn Source + '_>, bounds: &mut Bounds, consume: impl FnOnce(&dyn Source) -> T) -> T {
    let consumed = consume(&*source);
    *bounds = source.bounds();
    consumed
}
