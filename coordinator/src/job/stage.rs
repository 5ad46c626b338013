//! Runs one stage: hands its tasks to the dispatcher, and journals and adds up their outcomes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use tenon_model::{Account, Outcome, Piece, Progress, Result, Role, Sides, TableCounts, TaskMetrics, Work};
use tenon_storage::fault_point;

use super::handle::JobHandle;
use super::runner::JobRunner;
use crate::dispatcher::Dispatcher;
use crate::dispatcher::messages::{Accepted, StageTasks, Update};

const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);

pub struct StageRun<'a> {
    pub runner: &'a JobRunner,
    /// The lines of the report.
    pub accounts: &'a [Account],
    pub handle: &'a JobHandle,
    /// What the progress bar says.
    pub activity: &'a str,
}

pub struct FinishedStage {
    /// What the dispatcher and the journal call it. Numbers go on rising when a job is planned again.
    pub number: usize,
    /// The sum of its tasks' outcomes, apart from their metrics.
    pub outcome: Outcome,
    /// In the order of the tasks.
    pub pieces: Vec<(Role, Piece)>,
}

impl StageRun<'_> {
    /// Each task comes with the bytes that it will read. `reads` are the numbers of the stages whose shuffle files are
    /// their inputs. What they count is added to `metrics` as they end.
    pub fn run(&self, tasks: Vec<(Work, u64)>, reads: Vec<usize>, metrics: &mut TaskMetrics) -> Result<FinishedStage> {
        let (tasks, sizes): (Vec<_>, Vec<u64>) = tasks.into_iter().map(|(work, bytes)| (Arc::new(work), bytes)).unzip();
        let mut meter = Meter { read: vec![0; sizes.len()], total: sizes.iter().sum(), sizes, all_read: 0 };
        let mut total = Outcome::default();
        let (job, number, journal) = (
            self.handle.id(),
            self.handle.stages_started.fetch_add(1, Relaxed),
            self.runner.shared().map(|shared| &shared.journal),
        );
        let mut fresh: Vec<Accepted> =
            journal.map_or(Ok(Vec::new()), |journal| journal.open_stage(job, number, &tasks))?;
        let done = fresh.iter().map(|accepted| accepted.winner).collect();
        let mut pieces = vec![Vec::new(); tasks.len()];
        let updates = self.runner.dispatcher.start(job, StageTasks { tasks, reads }, done);
        let (mut ended, mut stalled) = (None, false);
        loop {
            for Accepted { winner, mut outcome } in fresh.drain(..) {
                meter.advance(winner.index, u64::MAX);
                pieces[winner.index] = std::mem::take(&mut outcome.pieces);
                metrics.merge(std::mem::take(&mut outcome.metrics));
                total.merge(*outcome);
            }
            self.show_metrics(metrics);
            if let Some(result) = ended.take() {
                result?;
                break;
            }
            self.handle.show(
                if stalled { Progress::WAITING_FOR_WORKERS } else { self.activity },
                meter.all_read as f64 / meter.total.max(1) as f64,
            );
            let first = loop {
                self.handle.control.check()?;
                match updates.recv_timeout(CANCEL_POLL_INTERVAL) {
                    Err(RecvTimeoutError::Timeout) => {}
                    received => break received.map_err(|_| Dispatcher::crash())?,
                }
            };
            // Whatever has piled up shares one write to the journal.
            for update in std::iter::once(first).chain(updates.try_iter()) {
                match update {
                    Update::Progress(task, bytes) => meter.advance(task, bytes),
                    Update::Accepted(accepted) => fresh.push(accepted),
                    Update::AttemptEnded(record) => self.handle.record(record),
                    Update::UploadBegun(upload) => self.handle.control.announce(upload),
                    Update::Retry => self.handle.report(|report| report.task_retries += 1),
                    Update::Stalled(now) => stalled = now,
                    Update::Ended(result) => ended = Some(result),
                }
            }
            journal.map_or(Ok(()), |journal| journal.add_winners(job, number, &fresh))?;
            if !fresh.is_empty() {
                fault_point::reach("winners-journaled");
            }
        }
        fault_point::reach("stage-ends");
        Ok(FinishedStage { number, outcome: total, pieces: pieces.into_iter().flatten().collect() })
    }

    fn show_metrics(&self, metrics: &TaskMetrics) {
        let tables: Vec<TableCounts> = self.accounts.iter().map(|account| account.counts(metrics)).collect();
        self.handle.report(|report| {
            report.counts =
                Sides::from_fn(|side| tables.get(side as usize).map(|table| table.counts).unwrap_or_default());
            (report.tables, report.rows_written, report.io) = (tables, metrics.rows_written, metrics.io);
            report.counters.clone_from(&metrics.counters);
        });
    }
}

/// How much of a stage's input has been read.
struct Meter {
    sizes: Vec<u64>,
    read: Vec<u64>,
    total: u64,
    all_read: u64,
}

impl Meter {
    fn advance(&mut self, task: usize, bytes: u64) {
        let gained = bytes.min(self.sizes[task]).saturating_sub(self.read[task]);
        self.read[task] += gained;
        self.all_read += gained;
    }
}
