//! Carries out one task.

use std::sync::Arc;

use tenon_model::{
    Bounds, Failure, FailureKind, InputFile, Join, Link, Marks, Outcome, Result, Role, Scan, Split, Step, Task,
};

use crate::budget::Budget;
use crate::format::Reading;
use crate::group::{SortTask, scatter};
use crate::join::{Joiner, Pass, exchange, reduce};
use crate::output::{OpenSinks, Stream, Writer};
use crate::pipeline::{Control, Crew, Source, Turnstile};
use crate::scratch::TempFolder;
use crate::shuffle::{Partitions, ShuffleFile};
use crate::store::Store;
use crate::table::{Built, Limit, Table};

/// What a task runs on.
pub struct Context<'a> {
    pub store: &'a Store,
    pub temp: &'a TempFolder,
    pub budget: Budget,
    pub control: &'a Control,
    /// The standard output of a local run.
    pub stream: Option<&'a Stream>,
}

/// What a task needs from its worker, beyond the files in the store.
pub trait Supplies: Partitions {
    /// The files of a broadcast table, as this worker can read them.
    fn broadcast_files(&self, link: &Link) -> Result<Vec<Arc<InputFile>>>;
    fn tables(&self, links: &[Link]) -> Result<Vec<Arc<Table>>>;
    /// Takes charge of the shuffle file that the task has made.
    fn keep(&self, file: ShuffleFile);
}

impl<'a> Context<'a> {
    /// The bounds come with a failure too, which counts only if the task began at a true record boundary.
    pub fn run(&self, task: &Task, supplies: &dyn Supplies) -> (Bounds, Result<Outcome>) {
        let mut bounds = Bounds::default();
        let outcome = OpenSinks::new(task, self).and_then(|sinks| {
            let outcome = self.carry_out(task, &sinks, supplies, &mut bounds)?;
            Ok(Outcome { pieces: sinks.finish()?, ..outcome })
        });
        (bounds, outcome)
    }

    fn carry_out(
        &self,
        task: &Task,
        sinks: &OpenSinks,
        supplies: &dyn Supplies,
        bounds: &mut Bounds,
    ) -> Result<Outcome> {
        let (crew, mut outcome) = (self.crew(), Outcome::default());

        let chain = |links| {
            let joins = <[Link]>::iter(links).map(|link| &link.join);
            let mut links: Vec<(&Join, Arc<Table>)> = joins.zip(supplies.tables(links)?).collect();
            let (first, table) = links.remove(0);
            Ok::<_, Failure>((Joiner::new(first, sinks, true).followed_by(&links), table))
        };
        let mut shuffle_file = None;
        match &task.work.step {
            Step::Probe(links) => {
                let (joiner, table) = chain(links)?;
                let scan = &joiner.join.scans[joiner.join.table_side.other()];
                outcome.marks = Reading { growth: joiner.growth(&table), ..self.reading_splits(scan, task) }
                    .feed(bounds, |source| joiner.probe(&table, source, crew, Pass::First, &mut outcome.tally))?;
            }
            Step::Settle(links, marks) => {
                let (joiner, table) = chain(links)?;
                let mut all_marks = Marks::new(table.rows, joiner.join.count_hits);
                all_marks.merge(Marks::clone(marks));
                outcome.marks = joiner.settle(&table, all_marks, crew, &mut outcome.tally)?;
                let scan = &joiner.join.scans[joiner.join.table_side];
                if table.counts.rejected > 0 && sinks.index_of(Role::Rejects(Some(scan.table))).is_some() {
                    self.write_rejects(scan, &supplies.broadcast_files(&links[0])?, sinks)?;
                }
            }
            Step::Exchange(join, plan) => {
                let joiner = Joiner::new(join, sinks, true);
                let run = |source: &dyn Source| exchange(self, &joiner, plan, source, task.attempt, &mut outcome);
                let scan = Scan { identifies_rows: true, ..join.scans[plan.side].clone() };
                shuffle_file = Some(self.reading_splits(&scan, task).feed(bounds, run)?);
            }
            Step::Reduce(join, pairings) => {
                reduce(self, &Joiner::new(join, sinks, false), pairings, supplies, &mut outcome.tally)?;
            }
            Step::Scatter(plan) => {
                let run = |source: &dyn Source| scatter(self, plan, source, sinks, task.attempt, &mut outcome);
                let scan = Scan { identifies_rows: true, ..plan.scan.clone() };
                shuffle_file = Some(self.reading_splits(&scan, task).feed(bounds, run)?);
            }
            Step::Sort(plan, partitions) => {
                let sort = SortTask { context: self, plan, input: supplies, inputs: task.producers.len(), sinks };
                sort.run(partitions, &mut outcome.tally)?;
            }
        }
        if let Some(file) = shuffle_file {
            outcome.partition_bytes = file.partition_bytes();
            outcome.tally.traffic.shuffle_bytes = outcome.partition_bytes.iter().sum();
            supplies.keep(file);
        }
        Ok(outcome)
    }

    pub fn build_table(&self, join: &Join, files: &[Arc<InputFile>]) -> Result<Table> {
        let side = join.table_side;
        let splits: Vec<Split> = files.iter().map(Split::whole).collect();
        let source = self.reading(&join.scans[side], &splits).open();
        match Table::build(join, &*source, self.crew(), Limit::Bytes(self.budget.bytes))? {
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
    fn write_rejects(&self, scan: &Scan, files: &[Arc<InputFile>], sinks: &OpenSinks) -> Result<()> {
        let (splits, turns) = (files.iter().map(Split::whole).collect::<Vec<_>>(), Turnstile::default());
        let written = self.crew().for_each_block(
            &*self.reading(scan, &splits).open(),
            || Writer::new(sinks, Some(&turns)),
            |writer, block, ticket| {
                writer.begin_block(scan.table, block);
                writer.end_block(ticket)
            },
        );
        written.map(drop)
    }

    fn reading_splits<'s>(&'s self, scan: &'s Scan, task: &'s Task) -> Reading<'s> {
        Reading { proven_start: task.proven_start, ..self.reading(scan, &task.work.splits) }
    }

    fn reading<'s>(&'s self, scan: &'s Scan, splits: &'s [Split]) -> Reading<'s> {
        Reading::new(scan, splits, self.store, self.control, self.budget.group_bytes)
    }

    pub(crate) fn crew(&self) -> Crew<'a> {
        Crew { threads: self.budget.threads, control: self.control }
    }
}
