//! The dispatcher's own task: it turns messages into the scheduler's events, and its actions into orders and updates.

use std::collections::{BTreeMap, HashMap};
use std::sync::mpsc as blocking;
use std::time::Duration;

use tenon_model::{
    AttemptId, Failure, FailureKind, JobId, Notice, Order, Outcome, Producer, Result, Task, WorkerId, WorkerProfile,
    WorkerStatus,
};
use tenon_storage::fault_point;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::messages::{Accepted, AttemptRecord, Message, StageTasks, Update, no_workers};
use crate::scheduler::Scheduler;
use crate::scheduler::protocol::{Action, Cause, Event, StageShape, TaskId};

const TICK: Duration = Duration::from_millis(250);

pub(super) struct DispatcherState {
    scheduler: Scheduler,
    workers: BTreeMap<WorkerId, (WorkerProfile, mpsc::UnboundedSender<Order>)>,
    jobs: HashMap<JobId, DispatchedJob>,
    running: HashMap<AttemptId, Running>,
    /// Results that the scheduler has not yet accepted or discarded.
    results: HashMap<AttemptId, (JobId, Result<Box<Outcome>>)>,
    stopping: Vec<(JobId, blocking::Sender<()>)>,
    since: Instant,
    task_timeout: Duration,
}

#[derive(Default)]
struct DispatchedJob {
    stages: Vec<StageTasks>,
    updates: Option<blocking::Sender<Update>>,
}

#[derive(Clone, Copy)]
struct Running {
    worker: WorkerId,
    task: TaskId,
    started: Duration,
    last_progress: Duration,
}

impl DispatcherState {
    pub(super) fn new(scheduler: Scheduler, task_timeout: Duration) -> DispatcherState {
        DispatcherState {
            scheduler,
            workers: BTreeMap::new(),
            jobs: HashMap::new(),
            running: HashMap::new(),
            results: HashMap::new(),
            stopping: Vec::new(),
            since: Instant::now(),
            task_timeout,
        }
    }

    pub(super) async fn run(mut self, mut inbox: mpsc::UnboundedReceiver<Message>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                message = inbox.recv() => match message {
                    Some(message) => self.receive(message),
                    None => return,
                },
                _ = ticks.tick() => {
                    self.jobs.keys().for_each(|&job| self.tell(job, Update::Stalled(self.workers.is_empty())));
                    assert!(!fault_point::is_armed("dispatcher-panics"));
                    self.give_up_stuck_workers();
                    self.handle(Event::Tick);
                }
            }
            self.stopping.retain(|(job, _)| self.running.values().any(|running| running.task.job == *job));
        }
    }

    fn handle(&mut self, event: Event) {
        self.scheduler.handle(self.since.elapsed(), event).into_iter().for_each(|action| self.carry_out(action));
    }

    fn receive(&mut self, message: Message) {
        match message {
            Message::Joined(id, mut profile, orders) => {
                tracing::info!(worker = %id, address = ?profile.peer.url, threads = profile.threads, "worker joined");
                profile
                    .holds
                    .retain(|(job, _)| self.jobs.contains_key(job) || orders.send(Order::EndJob(*job)).is_err());
                self.workers.insert(id, (profile, orders));
                self.offer_held_files(id);
                self.handle(Event::WorkerJoined(id));
            }
            Message::Lost(id) => {
                if self.workers.remove(&id).is_some() {
                    tracing::info!(worker = %id, "worker left");
                    let interrupted: Vec<_> = self.running.extract_if(|_, running| running.worker == id).collect();
                    interrupted.into_iter().for_each(|(_, running)| self.record(running, false));
                    self.handle(Event::WorkerLost(id));
                }
            }
            Message::Notice(worker, notice) => self.hear(worker, notice),
            Message::Expect(id) => drop(self.jobs.insert(id, DispatchedJob::default())),
            Message::Start(id, stage, done, updates) => {
                let shape = StageShape {
                    follows: stage
                        .tasks
                        .iter()
                        .map(|work| work.splits().first().is_some_and(|split| split.starts_mid_file()))
                        .collect(),
                    reads: stage.reads.clone(),
                    leaves_shuffle_files: stage.tasks.first().is_some_and(|work| work.stage.shuffles()),
                };
                let (job, resumes) = (self.jobs.entry(id).or_default(), !done.is_empty());
                job.stages.push(stage);
                job.updates = Some(updates);
                self.handle(Event::StageAdded(id, shape, done));
                if resumes {
                    self.workers
                        .keys()
                        .copied()
                        .collect::<Vec<_>>()
                        .into_iter()
                        .for_each(|worker| self.offer_held_files(worker));
                }
            }
            Message::End(id, stopping) => {
                if self.jobs.remove(&id).is_some() {
                    self.results.retain(|_, (job, _)| *job != id);
                    self.workers.keys().for_each(|&worker| self.order(worker, Order::EndJob(id)));
                    self.handle(Event::JobEnded(id));
                }
                self.stopping.push((id, stopping));
            }
            Message::ListWorkers(reply) => {
                let status = |(&id, (profile, _)): (_, &(WorkerProfile, _))| WorkerStatus {
                    id,
                    profile: profile.clone(),
                    busy: self.scheduler.is_busy(id),
                };
                let _ = reply.send(self.workers.iter().map(status).collect());
            }
        }
    }

    /// A thread that hangs cannot be cancelled. Once disconnected, its worker attaches again only if the attempt ends.
    fn give_up_stuck_workers(&mut self) {
        let now = self.since.elapsed();
        let stuck = self.running.values().filter(|running| now - running.last_progress > self.task_timeout);
        for Running { worker, task, .. } in stuck.copied().collect::<Vec<_>>() {
            tracing::warn!(job = %task.job, %worker, "a task has made no progress within --task-timeout");
            self.receive(Message::Lost(worker));
        }
    }

    fn offer_held_files(&mut self, worker: WorkerId) {
        let holds = &self.workers[&worker].0.holds;
        if !holds.is_empty() {
            self.handle(Event::WorkerHolds(worker, holds.iter().map(|(_, attempt)| *attempt).collect()));
        }
    }

    fn hear(&mut self, worker: WorkerId, notice: Notice) {
        let running = |attempt| self.running.get(&attempt).copied().filter(|running| running.worker == worker);
        match notice {
            Notice::Draining => self.handle(Event::WorkerDraining(worker)),
            Notice::UploadBegun { attempt, upload } => {
                running(attempt).inspect(|running| self.tell(running.task.job, Update::UploadBegun(upload)));
            }
            Notice::Progress { attempt, bytes } => {
                let Some(current @ Running { task, .. }) = running(attempt) else { return };
                self.running.insert(attempt, Running { last_progress: self.since.elapsed(), ..current });
                if self.jobs.get(&task.job).is_some_and(|job| task.stage + 1 == job.stages.len()) {
                    self.tell(task.job, Update::Progress(task.index, bytes));
                }
            }
            Notice::Ended { attempt, bounds, result } => {
                let Some(running) = running(attempt) else { return };
                self.running.remove(&attempt);
                self.record(running, result.is_ok());
                let failure = result.as_ref().err().map(|failure| {
                    tracing::info!(job = %running.task.job, %attempt, %worker, %failure, "attempt failed");
                    failure.kind.clone()
                });
                let routing_digest = result.as_ref().map_or(0, |outcome| outcome.routing_digest);
                self.results.insert(attempt, (running.task.job, result));
                self.handle(Event::AttemptEnded { attempt, bounds, routing_digest, failure });
            }
        }
    }

    fn record(&self, Running { worker, task, started, .. }: Running, succeeded: bool) {
        let record = AttemptRecord {
            stage: task.stage,
            task: task.index,
            worker,
            started,
            ended: self.since.elapsed(),
            succeeded,
        };
        self.tell(task.job, Update::AttemptEnded(record));
    }

    fn carry_out(&mut self, action: Action) {
        match action {
            Action::Launch { worker, attempt, task, proven_start } => {
                let stage = &self.jobs[&task.job].stages[task.stage];
                let producers = stage.reads.iter().map(|&read| self.producers(task.job, read)).collect();
                let (work, TaskId { job, stage, index }) = (stage.tasks[task.index].clone(), task);
                let number =
                    self.jobs[&job].stages[..stage].iter().map(|earlier| earlier.tasks.len()).sum::<usize>() + index;
                tracing::debug!(%job, stage, task = index, %attempt, %worker, "launch");
                let started = self.since.elapsed();
                self.running.insert(attempt, Running { worker, task, started, last_progress: started });
                self.order(
                    worker,
                    Order::Run(Task { job, stage, index, number, attempt, work, proven_start, producers }),
                );
            }
            Action::Cancel { worker, attempt } => self.order(worker, Order::Cancel(attempt)),
            Action::Accept(job, winner) => {
                if let Some((_, Ok(outcome))) = self.results.remove(&winner.attempt) {
                    self.tell(job, Update::Accepted(Accepted { winner, outcome }));
                }
            }
            Action::Discard(attempt) => drop(self.results.remove(&attempt)),
            Action::Retry(job) => self.tell(job, Update::Retry),
            Action::StageDone(job) => self.tell(job, Update::Ended(Ok(()))),
            Action::StageFailed(job, cause) => {
                let failure = match cause {
                    Cause::Attempt(attempt) => self.results.remove(&attempt).and_then(|(_, result)| result.err()),
                    Cause::ShuffleDiffers => Some(Failure::new(
                        FailureKind::ShuffleDiffers,
                        "a task that ran again partitioned its rows differently; check that the inputs do not change, and otherwise report this",
                    )),
                    Cause::WorkersKeptDying => Some(Failure::io(
                        "every worker that tried one of the tasks was lost, or made no progress within --task-timeout; see the logs",
                    )),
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
        // If the worker has gone, a message that says so is already on its way.
        let _ = self.workers.get(&worker).map(|(_, orders)| orders.send(order));
    }

    fn tell(&self, job: JobId, update: Update) {
        let _ = self.jobs.get(&job).and_then(|job| job.updates.as_ref()).map(|updates| updates.send(update));
    }
}
