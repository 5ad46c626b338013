//! Carries out one task.

use std::sync::Arc;

use tenon_model::{
    Bounds, Broadcast, Failure, FailureKind, Join, Marks, Outcome, Result, Role, Side, Split, Task, Work,
};

use crate::budget::Budget;
use crate::output::Sinks;
use crate::pipeline::{Control, Crew, Turnstile};
use crate::probe::{Joiner, Pass};
use crate::publish::Stream;
use crate::scratch::TempFolder;
use crate::shuffle::{Partitions, ShuffleFile, exchange, reduce};
use crate::store::Store;
use crate::table::{Built, Limit, Table};
use crate::text::TextSource;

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
    /// The broadcast side's files, as this worker can read them.
    fn broadcast_files(&self, files: &Broadcast) -> Result<Broadcast>;
    fn table(&self, join: &Join, files: &Broadcast) -> Result<Arc<Table>>;
    /// Takes charge of the shuffle file that the task has made.
    fn keep(&self, file: ShuffleFile);
}

impl Context<'_> {
    /// The bounds come with a failure too, which counts only if the task began at a true record boundary.
    pub fn run(&self, task: &Task, supplies: &dyn Supplies) -> (Bounds, Result<Outcome>) {
        let join = task.work.join();
        let side = match &*task.work {
            Work::Exchange { exchange, .. } => exchange.side,
            _ => join.table_side.other(),
        };
        let source =
            TextSource::new(&join.scans[side], task.work.splits(), task.proven_start, self.store, self.control);
        let sinks = Sinks::new(&join.sinks, task.attempt, self.store, self.stream);
        let outcome = self.carry_out(task, &source, &sinks, supplies);
        (source.bounds(), outcome.map(|outcome| Outcome { pieces: sinks.into_pieces(), ..outcome }))
    }

    fn carry_out(&self, task: &Task, source: &TextSource, sinks: &Sinks, supplies: &dyn Supplies) -> Result<Outcome> {
        let join = task.work.join();
        let joiner = Joiner::new(join, sinks, !matches!(*task.work, Work::Reduce { .. }));
        let mut outcome = Outcome::default();
        match &*task.work {
            Work::Probe { table, .. } => {
                let table = supplies.table(join, table)?;
                outcome.marks = joiner.probe(&table, source, self.crew(), Pass::First, &mut outcome.tally)?;
            }
            Work::Settle { table: files, marks, .. } => {
                let table = supplies.table(join, files)?;
                let mut all_marks = Marks::new(table.rows, join.count_hits);
                all_marks.merge(Marks::clone(marks));
                joiner.settle(&table, all_marks, self.crew(), &mut outcome.tally)?;
                if table.counts.rejected > 0 && sinks.has(Role::Rejects(Some(join.table_side))) {
                    self.write_rejects(join, join.table_side, &supplies.broadcast_files(files)?, sinks)?;
                }
            }
            Work::Exchange { exchange: plan, .. } => {
                let place = (self.temp.path()?, task.attempt);
                supplies.keep(exchange(&joiner, plan, source, (self.crew(), self.budget), place, &mut outcome)?);
            }
            Work::Reduce { pairings, .. } => {
                reduce(
                    &joiner,
                    pairings,
                    supplies,
                    (self.control, self.budget),
                    self.temp.path()?,
                    &mut outcome.tally,
                )?;
            }
        }
        Ok(outcome)
    }

    pub fn build_table(&self, join: &Join, files: &Broadcast) -> Result<Table> {
        let side = join.table_side;
        let splits: Vec<Split> = files.files.iter().map(Split::whole).collect();
        let source = TextSource::new(&join.scans[side], &splits, None, self.store, self.control);
        match Table::build(join, &source, self.crew(), Limit::Bytes(self.budget.bytes))? {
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
    fn write_rejects(&self, join: &Join, side: Side, files: &Broadcast, sinks: &Sinks) -> Result<()> {
        let splits: Vec<Split> = files.files.iter().map(Split::whole).collect();
        let source = TextSource::new(&join.scans[side], &splits, None, self.store, self.control);
        let turns = Turnstile::default();
        self.crew().for_each_block(
            &source,
            || sinks.writer(Some(&turns)),
            |writer, block, ticket| {
                writer.write_rejects(side, block);
                writer.end_block(ticket)
            },
        )?;
        Ok(())
    }

    fn crew(&self) -> Crew<'_> {
        Crew { threads: self.budget.threads, control: self.control }
    }
}
