//! The stages of each strategy.

use std::sync::Arc;
use std::sync::mpsc::RecvTimeoutError;
use std::time::Duration;

use bytesize::ByteSize;
use tenon_model::{
    Broadcast, Exchange, Failure, Filter, InputFile, Join, Marks, Mode, Outcome, Progress, Result, Routing, Side,
    Sides, Split, Tally, Work, counted,
};

use super::{Run, SiteKind};
use crate::dispatcher::{Stage, Update};
use crate::planner::tasks::{Shuffled, pack, split_files, task_bytes};

const LOOK_FOR_CANCEL: Duration = Duration::from_millis(20);

/// What an exchange stage has left behind.
#[derive(Default)]
struct Exchanged {
    stage: Option<usize>,
    partition_bytes: Vec<u64>,
    hot_rows: Vec<u64>,
    filter: Vec<u64>,
}

impl Run<'_> {
    pub(super) fn broadcast(&mut self, join: &Arc<Join>) -> Result<()> {
        let (table_side, stream_side) = (join.table_side, join.table_side.other());
        let table = Arc::new(self.offer(table_side)?);
        let tasks =
            self.scan_tasks(stream_side, |splits| Work::Probe { join: join.clone(), table: table.clone(), splits })?;
        let mut marks = Marks::default();
        let activity = format!("stream the {stream_side} side past the table");
        self.run_stage(&activity, tasks, Sides::default(), |outcome| marks.merge(outcome.marks))?;
        let settle = Work::Settle { join: join.clone(), table, marks: Arc::new(marks) };
        self.run_stage(&format!("account for the {table_side} side"), vec![(settle, 0)], Sides::default(), drop)
    }

    pub(super) fn shuffle(&mut self, join: &Arc<Join>) -> Result<()> {
        let plan = self.planner.shuffle(join, true, self.capacity);
        let routing = plan.routing;
        if !routing.hot_keys.is_empty() {
            let keys = counted(routing.hot_keys.len() as u64, "hot key");
            self.explain(format!("spread {keys} over {}", counted(routing.hot_partitions as u64, "more partition")));
        }
        if let Some(words) = plan.filter_words {
            self.explain(format!(
                "keep rows that cannot match out of the shuffle with a Bloom filter of {}",
                ByteSize(8 * words as u64)
            ));
        }
        let table_routing = Routing { hot_partitions: routing.hot_partitions.min(1), ..routing.clone() };
        let mut table =
            self.exchange(join, join.table_side, table_routing, plan.filter_words.map_or(Filter::None, Filter::Build))?;
        let filter =
            if table.filter.is_empty() { Filter::None } else { Filter::Apply(std::mem::take(&mut table.filter)) };
        let stream = self.exchange(join, join.table_side.other(), routing.clone(), filter)?;
        let task_bytes = self.reduce("join the partitions", join, routing, table, stream)?;
        self.handle.status.send_modify(|status| status.report.reduce_task_bytes = task_bytes);
        Ok(())
    }

    /// Fails if a key repeats in a side that the join itself will only stream.
    pub(super) fn check_unique(&mut self, side: Side) -> Result<()> {
        let join = Arc::new(self.planner.uniqueness_check(side));
        let routing = self.planner.shuffle(&join, false, self.capacity).routing;
        let keys = self.exchange(&join, side, routing.clone(), Filter::None)?;
        let checked =
            self.reduce(&format!("look for repeated {side} keys"), &join, routing, keys, Exchanged::default());
        self.tally = Tally { traffic: self.tally.traffic, ..Tally::default() };
        checked.map(drop)
    }

    /// Makes a side's files available to the workers, under the hashes of their content.
    fn offer(&self, side: Side) -> Result<Broadcast> {
        let files = &self.planner.inputs[side].files;
        let (SiteKind::Cluster(shared), Mode::Run | Mode::DryRun) = (&self.site.kind, self.spec.mode) else {
            return Ok(Broadcast { files: files.clone() });
        };
        let offered = files.iter().map(|file| {
            self.handle.control.check()?;
            let mut file = InputFile::clone(file);
            let digest = file.stored.digest.clone().map_or_else(|| self.site.store.digest(&file.stored), Ok)?;
            file.stored.digest = Some(digest.clone());
            shared.broadcasts.lock().insert((digest, self.handle.id()), file.stored.clone());
            Ok(Arc::new(file))
        });
        Ok(Broadcast { files: offered.collect::<Result<_>>()? })
    }

    fn exchange(&mut self, join: &Arc<Join>, side: Side, routing: Routing, filter: Filter) -> Result<Exchanged> {
        let activity = format!("cut the {side} side into {}", counted(routing.partitions as u64, "partition"));
        let exchange = Arc::new(Exchange { side, routing, filter });
        let tasks =
            self.scan_tasks(side, |splits| Work::Exchange { join: join.clone(), exchange: exchange.clone(), splits })?;
        let mut all = Exchanged { stage: Some(self.stages_started), ..Exchanged::default() };
        self.run_stage(&activity, tasks, Sides::default(), |outcome| {
            combine(&mut all.partition_bytes, outcome.partition_bytes, |a, b| a + b);
            combine(&mut all.hot_rows, outcome.hot_rows, |a, b| a + b);
            combine(&mut all.filter, outcome.filter, |a, b| a | b);
        })?;
        Ok(all)
    }

    /// Returns the bytes that each task was given.
    fn reduce(
        &mut self,
        activity: &str,
        join: &Arc<Join>,
        routing: Routing,
        table: Exchanged,
        stream: Exchanged,
    ) -> Result<Vec<u64>> {
        let hot_totals = routing.hot_keys.into_iter().zip(stream.hot_rows).collect();
        let (table_bytes, stream_bytes) = (&table.partition_bytes, &stream.partition_bytes);
        let pairings = Shuffled { partitions: routing.partitions, table_bytes, stream_bytes, hot_totals }.pairings();
        let total = pairings.iter().map(|(_, bytes)| bytes).sum();
        let tasks = pack(pairings, self.task_bytes(total)).into_iter();
        let tasks: Vec<_> =
            tasks.map(|(pairings, bytes)| (Work::Reduce { join: join.clone(), pairings }, bytes)).collect();
        let task_bytes = tasks.iter().map(|(_, bytes)| *bytes).collect();
        let reads = Sides::from_fn(|side| if side == join.table_side { table.stage } else { stream.stage });
        self.run_stage(activity, tasks, reads, drop).map(|()| task_bytes)
    }

    fn scan_tasks(&self, side: Side, work: impl Fn(Vec<Split>) -> Work) -> Result<Vec<(Work, u64)>> {
        let tasks = split_files(&self.planner.inputs[side].files, self.task_bytes(self.planner.stored_bytes(side)))?;
        let sized = tasks.into_iter().map(|splits| (splits.iter().map(Split::stored_bytes).sum(), splits));
        Ok(sized.map(|(bytes, splits)| (work(splits), bytes)).collect())
    }

    fn task_bytes(&self, total: u64) -> u64 {
        self.spec.tuning.split_size.unwrap_or_else(|| match self.site.kind {
            // One task on all threads writes one file, which then needs no putting together.
            SiteKind::Local { .. } => u64::MAX,
            SiteKind::Cluster(_) => task_bytes(total, self.capacity),
        })
    }

    /// Runs tasks, each given with the bytes that it will read, and shows `gather` the outcome of each.
    fn run_stage(
        &mut self,
        activity: &str,
        tasks: Vec<(Work, u64)>,
        reads: Sides<Option<usize>>,
        mut gather: impl FnMut(Outcome),
    ) -> Result<()> {
        let (tasks, sizes): (Vec<_>, Vec<u64>) = tasks.into_iter().map(|(work, bytes)| (Arc::new(work), bytes)).unzip();
        let total: u64 = sizes.iter().sum();
        self.explain(match total {
            0 => activity.to_owned(),
            _ => format!("{activity}: {} in {}", ByteSize(total), counted(tasks.len() as u64, "task")),
        });
        if self.spec.mode == Mode::Explain {
            return Ok(());
        }
        let mut pieces = vec![Default::default(); tasks.len()];
        let (mut read, mut all_read, mut stalled) = (vec![0; tasks.len()], 0, false);
        let updates = self.site.dispatcher.start(self.handle.id(), Stage { tasks, reads });
        self.stages_started += 1;
        loop {
            self.handle.control.check()?;
            let (task, bytes) = match updates.recv_timeout(LOOK_FOR_CANCEL) {
                Err(RecvTimeoutError::Timeout) => continue,
                Err(RecvTimeoutError::Disconnected) => return Err(Failure::cancelled()),
                Ok(Update::Ended(result)) => break result?,
                Ok(Update::Progress(task, bytes)) => (task, bytes),
                Ok(Update::Accepted(task, mut outcome)) => {
                    pieces[task] = std::mem::take(&mut outcome.pieces);
                    self.count(std::mem::take(&mut outcome.tally));
                    gather(*outcome);
                    (task, u64::MAX)
                }
                Ok(Update::Retry) => {
                    self.handle.status.send_modify(|status| status.report.task_retries += 1);
                    continue;
                }
                Ok(Update::Stalled(now)) => {
                    stalled = now;
                    (0, 0)
                }
            };
            let gained =
                bytes.min(sizes.get(task).copied().unwrap_or(0)).saturating_sub(read.get(task).copied().unwrap_or(0));
            read.get_mut(task).into_iter().for_each(|read| *read += gained);
            all_read += gained;
            self.handle.show(
                if stalled { Progress::WAITING_FOR_WORKERS } else { activity },
                all_read as f64 / total.max(1) as f64,
            );
        }
        for (role, piece) in pieces.into_iter().flatten() {
            self.pieces.entry(role).or_default().push(piece);
        }
        Ok(())
    }

    fn count(&mut self, tally: Tally) {
        self.tally.merge(tally);
        let Tally { counts, rows_written, traffic, .. } = self.tally;
        self.handle.status.send_modify(|status| {
            (status.report.counts, status.report.rows_written, status.report.traffic) = (counts, rows_written, traffic);
        });
    }
}

fn combine(all: &mut Vec<u64>, more: Vec<u64>, operation: impl Fn(u64, u64) -> u64) {
    all.resize(more.len(), 0);
    all.iter_mut().zip(more).for_each(|(all, more)| *all = operation(*all, more));
}
