//! One attempt at a task, on a thread of its own, so that no data work runs on tokio's threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tenon_engine::{
    Context, Frames, JoinHashTable, Partitions, ReadRequest, RowSinks, ShuffleFile, Source, TaskInputs,
};
use tenon_formats::{Reading, open_sinks};
use tenon_model::{
    AttemptId, Bounds, Control, Failure, FailureKind, InputFile, JobId, Link, Notice, Outcome, Reduction, Result,
    Split, Step, Task, Upload,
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

    /// Must not be called again once it has given the end.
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
        match &work.step {
            Step::Probe(_) | Step::Settle(..) => {}
            Step::Sort(sort, _)
                if matches!(sort.reduction, Reduction::Pipe(_)) && !self.worker.resources.runs_programs =>
            {
                return (Bounds::default(), Err(Failure::io("this worker was started without --allow-reducers")), None);
            }
            _ => self.worker.tables.lock().make_room(self.worker.budget),
        }
        let is_reduce = !self.task.producers.is_empty();
        fault_point::reach(if is_reduce { "reduce-starts" } else { "map-starts" });
        let (bounds, mut result) = self.context().run(self.task, &self);
        fault_point::reach(if is_reduce { "reduce-ends" } else { "map-ends" });
        if let Ok(outcome) = &mut result {
            outcome.metrics.io.broadcast_bytes = self.broadcast_bytes.into_inner();
            if self.control.check().is_err() {
                outcome
                    .pieces
                    .values()
                    .flat_map(|piece| &piece.upload)
                    .for_each(|upload| self.worker.resources.store.abort(upload));
            }
        }
        tracing::debug!(succeeded = result.is_ok(), "attempt ended");
        (bounds, result, self.shuffle_file.into_inner())
    }

    fn context(&self) -> Context<'_> {
        let Worker { resources, budget, tables, .. } = self.worker;
        let input_bytes = self.task.work.splits.iter().map(Split::stored_bytes).sum();
        let budget = budget.for_work(self.task.work.large_buffers).for_input(input_bytes).less(tables.lock().bytes());
        Context { temp: &resources.temp, budget, control: self.control }
    }

    fn build(&self, link: &Link) -> Result<Arc<JoinHashTable>> {
        let (tables, files) = (&self.worker.tables, self.broadcast_files(link)?);
        tables.lock().make_room(self.worker.budget);
        let table = match self.context().build_table(self, &link.join, &files) {
            Err(Failure { kind: FailureKind::TableTooLarge, .. }) if tables.lock().drop_idle() => {
                self.context().build_table(self, &link.join, &files)
            }
            built => built,
        };
        let table = Arc::new(table?);
        tables.lock().insert(TableKey::new(link), table.clone());
        Ok(table)
    }
}

impl TaskInputs for TaskAttempt<'_> {
    fn read<'a>(&'a self, request: ReadRequest<'a>) -> Box<dyn Source + 'a> {
        Reading { request, store: &self.worker.resources.store, control: self.control }.open()
    }

    fn sinks(&self, group_bytes: usize) -> Result<RowSinks<'_>> {
        let Worker { resources, stream, .. } = self.worker;
        open_sinks(self.task, &resources.store, self.control, stream.as_deref(), group_bytes)
    }
    fn broadcast_files(&self, link: &Link) -> Result<Vec<Arc<InputFile>>> {
        let Some(network) = &self.worker.network else { return Ok(link.files.clone()) };
        let (files, fetched_bytes) =
            network.fetch_broadcast(&link.files, self.worker.resources.temp.path()?, self.waiter)?;
        self.broadcast_bytes.fetch_add(fetched_bytes, Relaxed);
        Ok(files)
    }

    fn tables(&self, links: &[Link]) -> Result<Vec<Arc<JoinHashTable>>> {
        // Holding those that are cached keeps them from making room for the others.
        let cached: Vec<_> = links.iter().map(|link| self.worker.tables.lock().find(&TableKey::new(link))).collect();
        if self.task.work.large_buffers {
            self.worker.tables.lock().make_room(self.worker.budget);
        }
        links.iter().zip(cached).map(|(link, cached)| cached.map_or_else(|| self.build(link), Ok)).collect()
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
