//! Runs one stage: hands its tasks to the dispatcher, and journals and adds up their outcomes.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use bytesize::ByteSize;
use tenon_model::{
    FileFormat, InputFile, Mode, Outcome, Packing, Progress, Result, Role, Side, Sink, SinkFormat, Sinks, Split, Step,
    TableCounts, Target, Work, counted,
};
use tenon_storage::fault_point;

use super::{Deployment, Run};
use crate::dispatcher::Dispatcher;
use crate::dispatcher::messages::{Accepted, StageTasks, Update};
use crate::planner::tasks::{split_files, task_bytes};

const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(20);

/// A task and the bytes that it will read.
pub(super) type SizedTask = (Work, u64);

/// What a stage that partitions records has left behind.
#[derive(Default)]
pub(super) struct Shuffled {
    pub stage: Option<usize>,
    pub partition_bytes: Vec<u64>,
    pub hot_rows: Vec<u64>,
    pub filter: Vec<u64>,
}

impl Run<'_> {
    pub(super) fn work(&self, step: Step, sinks: &Arc<Sinks>) -> Work {
        Work { step, splits: Vec::new(), sinks: sinks.clone(), large_buffers: self.large_buffers }
    }

    /// Copies of `work` that read all of `files` between them.
    pub(super) fn over_splits(&self, work: Work, files: &[Arc<InputFile>]) -> Result<Vec<SizedTask>> {
        let total = files.iter().map(|file| Split::whole(file).stored_bytes()).sum();
        let sized = split_files(files, self.task_bytes(total))?
            .into_iter()
            .map(|splits| (splits.iter().map(Split::stored_bytes).sum(), splits));
        Ok(sized.map(|(bytes, splits)| (Work { splits, ..work.clone() }, bytes)).collect())
    }

    pub(super) fn task_bytes(&self, total: u64) -> u64 {
        self.spec.tuning.split_size.unwrap_or_else(|| match self.runner.kind {
            // One task on all threads writes one file, which then needs no putting together.
            Deployment::Local { .. } => u64::MAX,
            Deployment::Cluster(_) => task_bytes(total, self.capacity),
        })
    }

    /// The job's sinks, but with the rows going to a later pass.
    pub(super) fn sinks_for_records(&mut self) -> Result<Arc<Sinks>> {
        let folder = self.runner.store.planned(self.placement.holding_folder(self.runner, self.handle)?)?;
        let target = Target::Pieces { folder, is_final: false };
        let mut sinks = Sinks::clone(&self.sinks);
        sinks.insert(
            Role::Rows,
            Sink {
                name: "the job's intermediate rows".to_owned(),
                format: SinkFormat::Records,
                empty: Vec::new(),
                target,
            },
        );
        Ok(Arc::new(sinks))
    }

    /// The records that the last pass has left, as the input of the next.
    pub(super) fn take_records(&mut self) -> Result<Vec<Arc<InputFile>>> {
        let folder = self.placement.holding_folder(self.runner, self.handle)?;
        self.metrics.rows_written = 0;
        let files = self.pieces.remove(&Role::Rows).into_iter().flatten().enumerate().map(|(index, piece)| {
            let stored = tenon_model::StoredFile {
                size: piece.bytes,
                ..self.runner.store.pin_copy("the job's intermediate rows", &folder.join(&piece.name))?
            };
            Ok(Arc::new(InputFile {
                index,
                stored,
                format: FileFormat::Records(piece.frame_starts),
                packing: Packing::default(),
                rows_start: 0,
                field_order: None,
                constants: Vec::new(),
            }))
        });
        files.collect()
    }

    pub(super) fn explain(&self, step: String) {
        self.handle.report(|report| report.plan.push(step));
    }

    pub(super) fn run_shuffling_stage(&mut self, activity: &str, tasks: Vec<SizedTask>) -> Result<Shuffled> {
        fn combine(all: &mut Vec<u64>, more: Vec<u64>, operation: impl Fn(u64, u64) -> u64) {
            all.resize(more.len(), 0);
            all.iter_mut().zip(more).for_each(|(all, more)| *all = operation(*all, more));
        }

        let mut all = Shuffled { stage: Some(self.handle.stages_started.load(Relaxed)), ..Shuffled::default() };
        self.run_stage(activity, tasks, Vec::new(), |outcome| {
            combine(&mut all.partition_bytes, outcome.partition_bytes, |a, b| a + b);
            combine(&mut all.hot_rows, outcome.hot_rows, |a, b| a + b);
            combine(&mut all.filter, outcome.filter, |a, b| a | b);
        })?;
        Ok(all)
    }

    /// Runs the tasks that read shuffle files. `partitions` are the sizes of what they share out.
    pub(super) fn run_reducing_stage(
        &mut self,
        activity: &str,
        tasks: Vec<SizedTask>,
        reads: Vec<Option<usize>>,
        partitions: Vec<u64>,
    ) -> Result<()> {
        *self.handle.partition_bytes.lock() = partitions;
        self.handle.report(|report| report.reduce_task_bytes = tasks.iter().map(|(_, bytes)| *bytes).collect());
        self.run_stage(activity, tasks, reads, drop)
    }

    /// `reads` are the stages whose shuffle files are the tasks' inputs. `gather` is shown each task's outcome.
    pub(super) fn run_stage(
        &mut self,
        activity: &str,
        tasks: Vec<SizedTask>,
        reads: Vec<Option<usize>>,
        mut gather: impl FnMut(Outcome),
    ) -> Result<()> {
        let (tasks, sizes): (Vec<_>, Vec<u64>) = tasks.into_iter().map(|(work, bytes)| (Arc::new(work), bytes)).unzip();
        let mut meter = Meter { read: vec![0; sizes.len()], total: sizes.iter().sum(), sizes, all_read: 0 };
        self.explain(match meter.total {
            0 => activity.to_owned(),
            total => format!("{activity}: {} in {}", ByteSize(total), counted(tasks.len() as u64, "task")),
        });
        if self.spec.mode == Mode::Explain {
            return Ok(());
        }
        let (job, number, journal) = (
            self.handle.id(),
            self.handle.stages_started.fetch_add(1, Relaxed),
            self.runner.shared().map(|shared| &shared.journal),
        );
        let mut fresh: Vec<Accepted> =
            journal.map_or(Ok(Vec::new()), |journal| journal.open_stage(job, number, &tasks))?;
        let done = fresh.iter().map(|accepted| accepted.winner).collect();
        let mut pieces = vec![Default::default(); tasks.len()];
        let updates = self.runner.dispatcher.start(job, StageTasks { tasks, reads }, done);
        let (mut ended, mut stalled) = (None, false);
        loop {
            for Accepted { winner, mut outcome } in fresh.drain(..) {
                meter.advance(winner.index, u64::MAX);
                pieces[winner.index] = std::mem::take(&mut outcome.pieces);
                self.metrics.merge(std::mem::take(&mut outcome.metrics));
                gather(*outcome);
            }
            self.show_metrics();
            if let Some(result) = ended.take() {
                result?;
                break;
            }
            self.handle.show(
                if stalled { Progress::WAITING_FOR_WORKERS } else { activity },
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
        pieces.into_iter().flatten().for_each(|(role, piece)| self.pieces.entry(role).or_default().push(piece));
        Ok(())
    }

    fn show_metrics(&mut self) {
        let tables = (0..self.spec.tables.len()).map(|table| {
            let (account, side) = self.spec.operator_of(table);
            let counts = self.metrics.operator(account).counts;
            TableCounts {
                label: self.spec.label(table),
                counts: counts[side],
                incoming: (side == Side::Right && table > 1).then_some(counts.left),
            }
        });
        let tables: Vec<TableCounts> = tables.collect();
        self.handle.report(|report| {
            report.counts = tenon_model::Sides::from_fn(|side| {
                tables.get(side as usize).map(|table| table.counts).unwrap_or_default()
            });
            (report.tables, report.rows_written, report.io) = (tables, self.metrics.rows_written, self.metrics.io);
            report.counters.clone_from(&self.metrics.counters);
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
