//! One attempt at a task, on a thread of its own, so that no data work runs on tokio's threads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tenon_engine::{
    Frames, JoinHashTable, Partitions, ReadRequest, ShuffleFile, Source, TaskContext, TaskInputs, TaskRun,
    build_hash_table,
};
use tenon_formats::{Reading, open_sinks};
use tenon_model::{
    AttemptId, Bounds, BroadcastJoin, Control, Failure, FailureKind, InputFile, JobId, Notice, OperatorId, Outcome,
    Result, Split, Task, Upload,
};
use tenon_storage::fault_point;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::fetch::Waiter;
use crate::partitions::Puller;
use crate::tables::TableKey;
use crate::worker::Worker;

type Ending = (Bounds, Result<Outcome>, Option<ShuffleFile>);

pub struct RunningAttempt {
    pub id: AttemptId,
    pub job: JobId,
    worker: Arc<Worker>,
    control: Arc<Control>,
    cancelled: CancellationToken,
    uploads: mpsc::UnboundedReceiver<Upload>,
    thread: JoinHandle<Ending>,
}

impl RunningAttempt {
    pub fn start(worker: &Arc<Worker>, task: Task) -> RunningAttempt {
        let (id, job, control, cancelled) =
            (task.attempt, task.job, Arc::<Control>::default(), CancellationToken::new());
        let (begun, uploads) = mpsc::unbounded_channel();
        control.on_upload(move |upload| drop(begun.send(upload)));
        let shared = (worker.clone(), control.clone(), Waiter::new(cancelled.clone(), control.clone()));
        let thread = tokio::task::spawn_blocking(move || {
            let ((worker, control, waiter), task) = (&shared, &task);
            TaskAttempt {
                worker,
                task,
                control,
                waiter,
                puller: Puller::new(worker, task, waiter),
                broadcast_bytes: Default::default(),
                shuffle_file: Default::default(),
            }
            .run()
        });
        RunningAttempt { id, job, worker: worker.clone(), control, cancelled, uploads, thread }
    }

    pub fn cancel(&self) {
        self.control.cancel();
        self.cancelled.cancel();
    }

    /// `None` if it has done nothing since the last call.
    pub fn progress(&self) -> Option<Notice> {
        self.control.take_progress().then(|| Notice::Progress { attempt: self.id, bytes: self.control.bytes_read() })
    }

    /// Must not be called again after it has reported the attempt's end.
    pub async fn next_notice(&mut self) -> Notice {
        let crashed = |error| {
            (Bounds::default(), Err(Failure::io(format!("a task crashed ({error}); please report this"))), None)
        };
        let (bounds, result, shuffle_file) = tokio::select! {
            biased;
            Some(upload) = self.uploads.recv() => return Notice::UploadBegun { attempt: self.id, upload },
            ending = &mut self.thread => ending.unwrap_or_else(crashed),
        };
        let result = self.control.check().and(result).map(Box::new);
        if let (Ok(_), Some(file)) = (&result, shuffle_file) {
            self.worker.shuffle_files.lock().insert(self.id, (self.job, Arc::new(file)));
        }
        Notice::Ended { attempt: self.id, bounds, result }
    }
}

struct TaskAttempt<'a> {
    worker: &'a Worker,
    task: &'a Task,
    control: &'a Control,
    waiter: &'a Waiter,
    puller: Puller<'a>,
    broadcast_bytes: AtomicU64,
    shuffle_file: Mutex<Option<ShuffleFile>>,
}

impl TaskAttempt<'_> {
    fn run(self) -> Ending {
        let Task { job, stage, index, attempt, ref work, .. } = *self.task;
        let _job = tracing::info_span!("job", id = %job).entered();
        let _task = tracing::info_span!("task", stage, index).entered();
        let _attempt = tracing::info_span!("attempt", id = %attempt).entered();
        if work.stage.runs_program() && !self.worker.resources.runs_programs {
            return (Bounds::default(), Err(Failure::io("this worker was started without --allow-reducers")), None);
        }
        if work.stage.broadcast_joins().next().is_none() {
            self.worker.tables.lock().make_room(self.worker.budget);
        }
        let is_reduce = !self.task.producers.is_empty();
        fault_point::reach(if is_reduce { "reduce-starts" } else { "map-starts" });
        let mut bounds = Bounds::default();
        let mut result = self.run_pipeline(&mut bounds);
        fault_point::reach(if is_reduce { "reduce-ends" } else { "map-ends" });
        if let Ok(outcome) = &mut result {
            outcome.metrics.io.broadcast_bytes = self.broadcast_bytes.into_inner();
            if self.control.check().is_err() {
                outcome
                    .pieces
                    .iter()
                    .flat_map(|(_, piece)| &piece.upload)
                    .for_each(|upload| self.worker.resources.store.abort(upload));
            }
        }
        tracing::debug!(succeeded = result.is_ok(), "attempt ended");
        (bounds, result, self.shuffle_file.into_inner())
    }

    fn run_pipeline(&self, bounds: &mut Bounds) -> Result<Outcome> {
        let tables = self.hash_tables()?;
        let (task, context) = (self.task, self.context());
        let Worker { resources, stream, .. } = self.worker;
        let sinks = open_sinks(task, &resources.store, self.control, stream.as_deref(), context.budget.group_bytes)?;
        TaskRun { task, context, inputs: self, tables: &tables, sinks: &sinks }.run(bounds)
    }

    /// The hash table of each of the stage's broadcast joins.
    fn hash_tables(&self) -> Result<BTreeMap<OperatorId, Arc<JoinHashTable>>> {
        let work = &self.task.work;
        let key = |join: &BroadcastJoin| TableKey::new(join, &work.broadcast_files[&join.join.id]);
        // Taking the cached tables first keeps them from being evicted to make room for the others.
        let cached: Vec<_> =
            work.stage.broadcast_joins().map(|join| self.worker.tables.lock().find(&key(join))).collect();
        if work.large_buffers || work.stage.shuffles() {
            self.worker.tables.lock().make_room(self.worker.budget);
        }
        let tables = work.stage.broadcast_joins().zip(cached).map(|(broadcast, cached)| {
            Ok((broadcast.join.id, cached.map_or_else(|| self.build(broadcast, key(broadcast)), Ok)?))
        });
        tables.collect()
    }

    /// Its budget leaves out the memory of the hash tables that the worker holds.
    fn context(&self) -> TaskContext<'_> {
        let Worker { resources, budget, tables, .. } = self.worker;
        let input_bytes = self.task.work.splits().iter().map(Split::stored_bytes).sum();
        let budget = budget.for_work(self.task.work.large_buffers).for_input(input_bytes).less(tables.lock().bytes());
        TaskContext { temp: &resources.temp, budget, control: self.control }
    }

    fn build(&self, join: &BroadcastJoin, key: TableKey) -> Result<Arc<JoinHashTable>> {
        let (tables, files) = (&self.worker.tables, self.broadcast_files(join.join.id)?);
        tables.lock().make_room(self.worker.budget);
        let build = || build_hash_table(join, &files, self, self.context());
        let table = match build() {
            Err(Failure { kind: FailureKind::TableTooLarge, .. }) if tables.lock().drop_idle() => build(),
            built => built,
        };
        let table = Arc::new(table?);
        tables.lock().insert(key, table.clone());
        Ok(table)
    }
}

impl TaskInputs for TaskAttempt<'_> {
    fn read<'a>(&'a self, request: ReadRequest<'a>) -> Box<dyn Source + 'a> {
        Reading { request, store: &self.worker.resources.store, control: self.control }.open()
    }

    fn broadcast_files(&self, join: OperatorId) -> Result<Vec<Arc<InputFile>>> {
        let planned = &self.task.work.broadcast_files[&join];
        let Some(network) = &self.worker.network else { return Ok(planned.clone()) };
        let (files, fetched_bytes) =
            network.fetch_broadcast(planned, self.worker.resources.temp.path()?, self.waiter)?;
        self.broadcast_bytes.fetch_add(fetched_bytes, Relaxed);
        Ok(files)
    }

    fn keep(&self, file: ShuffleFile) {
        *self.shuffle_file.lock() = Some(file);
    }
}

impl Partitions for TaskAttempt<'_> {
    fn open(&self, input: usize, partition: usize) -> Result<Box<dyn Frames + '_>> {
        Ok(self.puller.open(input, partition))
    }
}
