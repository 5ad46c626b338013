//! Carries out what the scheduler decides. One tokio task owns both, and everything else sends it messages.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use tenon_model::{
    AttemptId, Failure, JobId, Notice, Order, Outcome, Producer, Result, Sides, Task, Work, WorkerId, WorkerProfile,
    WorkerStatus,
};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;

use crate::scheduler::{Action, Cause, Event, Policy, Scheduler, StageShape, TaskId};

const TICK: Duration = Duration::from_millis(250);

/// The tasks of one stage.
pub struct Stage {
    pub tasks: Vec<Arc<Work>>,
    /// For each side, the earlier stage whose shuffle files the tasks read.
    pub reads: Sides<Option<usize>>,
}

/// What a job hears about its running stage.
pub enum Update {
    /// A running attempt at this task has read this many bytes.
    Progress(usize, u64),
    Accepted(usize, Box<Outcome>),
    Retry,
    /// Whether the stage is held up by a lack of workers.
    Stalled(bool),
    Ended(Result<()>),
}

enum Message {
    Joined(WorkerId, WorkerProfile, mpsc::UnboundedSender<Order>),
    Notice(WorkerId, Notice),
    Lost(WorkerId),
    Start(JobId, Stage, blocking::Sender<Update>),
    End(JobId),
    ListWorkers(oneshot::Sender<Vec<WorkerStatus>>),
}

#[derive(Clone)]
pub struct Dispatcher {
    messages: mpsc::UnboundedSender<Message>,
    next_worker: Arc<AtomicU64>,
    pub policy: Policy,
}

/// A worker's place in the pool, which it leaves when this is dropped.
pub struct WorkerLink {
    id: WorkerId,
    messages: mpsc::UnboundedSender<Message>,
}

impl WorkerLink {
    pub fn notify(&self, notice: Notice) {
        let _ = self.messages.send(Message::Notice(self.id, notice));
    }
}

impl Drop for WorkerLink {
    fn drop(&mut self) {
        let _ = self.messages.send(Message::Lost(self.id));
    }
}

impl Dispatcher {
    /// Runs until the last handle and the last worker link are dropped.
    pub fn spawn(policy: Policy, first_attempt: u64) -> Self {
        let (messages, inbox) = mpsc::unbounded_channel();
        let (workers, jobs, running, results) = Default::default();
        tokio::spawn(
            State { scheduler: Scheduler::new(policy, first_attempt), workers, jobs, running, results }.run(inbox),
        );
        Dispatcher { messages, next_worker: Arc::new(AtomicU64::new(1)), policy }
    }

    pub fn attach(&self, profile: WorkerProfile) -> (WorkerLink, mpsc::UnboundedReceiver<Order>) {
        let id = WorkerId(self.next_worker.fetch_add(1, Relaxed));
        let (orders, received) = mpsc::unbounded_channel();
        let _ = self.messages.send(Message::Joined(id, profile, orders));
        (WorkerLink { id, messages: self.messages.clone() }, received)
    }

    pub fn start(&self, job: JobId, stage: Stage) -> blocking::Receiver<Update> {
        let (updates, received) = blocking::channel();
        let _ = self.messages.send(Message::Start(job, stage, updates));
        received
    }

    /// Stops the job's tasks and frees its shuffle files. Its running stage, if any, hears nothing more.
    pub fn end(&self, job: JobId) {
        let _ = self.messages.send(Message::End(job));
    }

    pub fn workers(&self) -> oneshot::Receiver<Vec<WorkerStatus>> {
        let (reply, received) = oneshot::channel();
        let _ = self.messages.send(Message::ListWorkers(reply));
        received
    }
}

struct State {
    scheduler: Scheduler,
    workers: BTreeMap<WorkerId, (WorkerProfile, mpsc::UnboundedSender<Order>)>,
    jobs: HashMap<JobId, Job>,
    running: HashMap<AttemptId, (WorkerId, TaskId)>,
    /// Results that the scheduler has not yet accepted or discarded.
    results: HashMap<AttemptId, (JobId, Result<Box<Outcome>>)>,
}

struct Job {
    stages: Vec<Stage>,
    updates: blocking::Sender<Update>,
}

impl State {
    async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        let start = Instant::now();
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            let event = tokio::select! {
                message = inbox.recv() => match message {
                    Some(message) => self.receive(message),
                    None => return,
                },
                _ = ticks.tick() => {
                    self.jobs.keys().for_each(|&job| self.tell(job, Update::Stalled(self.workers.is_empty())));
                    Some(Event::Tick)
                }
            };
            for action in event.map(|event| self.scheduler.handle(start.elapsed(), event)).unwrap_or_default() {
                self.carry_out(action);
            }
        }
    }

    fn receive(&mut self, message: Message) -> Option<Event> {
        match message {
            Message::Joined(id, profile, orders) => {
                tracing::info!(worker = %id, address = ?profile.peer.url, threads = profile.threads, "worker joined");
                self.workers.insert(id, (profile, orders));
                Some(Event::WorkerJoined(id))
            }
            Message::Lost(id) => {
                self.workers.remove(&id)?;
                tracing::info!(worker = %id, "worker left");
                self.running.retain(|_, (worker, _)| *worker != id);
                Some(Event::WorkerLost(id))
            }
            Message::Notice(worker, notice) => self.hear(worker, notice),
            Message::Start(id, stage, updates) => {
                let shape = StageShape {
                    follows: stage
                        .tasks
                        .iter()
                        .map(|work| work.splits().first().is_some_and(|split| split.starts_mid_file()))
                        .collect(),
                    reads: stage.reads.left.into_iter().chain(stage.reads.right).collect(),
                    leaves_shuffle_files: stage
                        .tasks
                        .first()
                        .is_some_and(|work| matches!(**work, Work::Exchange { .. })),
                };
                let mut stages = self.jobs.remove(&id).map_or_else(Vec::new, |job| job.stages);
                stages.push(stage);
                self.jobs.insert(id, Job { stages, updates });
                Some(Event::StageAdded(id, shape))
            }
            Message::End(id) => {
                self.jobs.remove(&id)?;
                self.results.retain(|_, (job, _)| *job != id);
                self.workers.keys().for_each(|&worker| self.order(worker, Order::EndJob(id)));
                Some(Event::JobEnded(id))
            }
            Message::ListWorkers(reply) => {
                let status = |(&id, (profile, _)): (_, &(WorkerProfile, _))| WorkerStatus {
                    id,
                    profile: profile.clone(),
                    busy: self.scheduler.is_busy(id),
                };
                let _ = reply.send(self.workers.iter().map(status).collect());
                None
            }
        }
    }

    fn hear(&mut self, worker: WorkerId, notice: Notice) -> Option<Event> {
        let task_of =
            |attempt| self.running.get(&attempt).filter(|(runner, _)| *runner == worker).map(|(_, task)| *task);
        match notice {
            Notice::Draining => Some(Event::WorkerDraining(worker)),
            Notice::Progress { attempt, bytes } => {
                let task = task_of(attempt)
                    .filter(|task| self.jobs.get(&task.job).is_some_and(|job| task.stage + 1 == job.stages.len()))?;
                self.tell(task.job, Update::Progress(task.index, bytes));
                None
            }
            Notice::Ended { attempt, bounds, result } => {
                let task = task_of(attempt)?;
                self.running.remove(&attempt);
                let failure = result.as_ref().err().map(|failure| {
                    tracing::info!(job = %task.job, %attempt, %worker, %failure, "attempt failed");
                    failure.kind.clone()
                });
                self.results.insert(attempt, (task.job, result));
                Some(Event::AttemptEnded { attempt, bounds, failure })
            }
        }
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Launch { worker, attempt, task, proven_start } => {
                let stage = &self.jobs[&task.job].stages[task.stage];
                let producers = Sides::from_fn(|side| {
                    stage.reads[side].map(|read| self.producers(task.job, read)).unwrap_or_default()
                });
                let work = stage.tasks[task.index].clone();
                tracing::debug!(job = %task.job, stage = task.stage, task = task.index, %attempt, %worker, "launch");
                self.running.insert(attempt, (worker, task));
                self.order(worker, Order::Run(Task { job: task.job, attempt, work, proven_start, producers }));
            }
            Action::Cancel { worker, attempt } => self.order(worker, Order::Cancel(attempt)),
            Action::Accept { attempt, task } => {
                if let Some((_, Ok(outcome))) = self.results.remove(&attempt) {
                    self.tell(task.job, Update::Accepted(task.index, outcome));
                }
            }
            Action::Discard(attempt) => drop(self.results.remove(&attempt)),
            Action::Retry(job) => self.tell(job, Update::Retry),
            Action::StageDone(job) => self.tell(job, Update::Ended(Ok(()))),
            Action::StageFailed(job, cause) => {
                let failure = match cause {
                    Cause::Attempt(attempt) => self.results.remove(&attempt).and_then(|(_, result)| result.err()),
                    Cause::WorkersKeptDying => {
                        Some(Failure::io("every worker that tried one of the tasks was lost; see the workers' logs"))
                    }
                    Cause::NoWorkers => None,
                };
                self.tell(job, Update::Ended(Err(failure.unwrap_or_else(no_workers))));
            }
            Action::Release(worker) => {
                self.order(worker, Order::Leave);
                self.workers.remove(&worker);
            }
        }
    }

    fn producers(&self, job: JobId, stage: usize) -> Vec<Producer> {
        let mut by_worker: BTreeMap<WorkerId, Vec<AttemptId>> = BTreeMap::new();
        self.scheduler
            .holders(job, stage)
            .for_each(|(worker, attempt)| by_worker.entry(worker).or_default().push(attempt));
        by_worker
            .into_iter()
            .map(|(worker, attempts)| Producer { peer: self.workers[&worker].0.peer.clone(), attempts })
            .collect()
    }

    fn order(&self, worker: WorkerId, order: Order) {
        // If the worker has gone, word of that is on its way.
        let _ = self.workers.get(&worker).map(|(_, orders)| orders.send(order));
    }

    fn tell(&self, job: JobId, update: Update) {
        let _ = self.jobs.get(&job).map(|job| job.updates.send(update));
    }
}

pub fn no_workers() -> Failure {
    Failure::io("no worker came in time; start one with `tenon worker --coordinator URL`")
}
