//! Decides which attempt runs where, and which attempts count.
//!
//! The scheduler is a pure state machine: the time and an event go in, actions come out. It knows stages,
//! tasks, attempts and workers, and nothing of what a task does. It guarantees that
//!
//! - a worker runs one attempt at a time;
//! - a task has one winner, which began exactly where the task before it ended;
//! - a task starts only while all the shuffle files that it reads are on live workers;
//! - a lost shuffle file is replaced only by one with the same rows in each partition;
//! - every job ends, if workers answer or are lost.

pub mod pool;
pub mod protocol;
#[cfg(test)]
mod simulation;
pub mod stage;
#[cfg(test)]
mod stories;

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use tenon_model::{AttemptId, Bounds, FailureKind, JobId, WorkerId};

use self::pool::Pool;
pub use self::protocol::{Action, Cause, Event, Policy, StageShape, TaskId, Winner};
use self::stage::{Candidate, StageState, Verdict};

/// A job that has had this much more time than another gives way to it. Switching more often would thrash the workers'
/// hash table caches.
const FAIRNESS_STEP: Duration = Duration::from_secs(1);

pub struct Scheduler {
    policy: Policy,
    pool: Pool,
    jobs: BTreeMap<JobId, Job>,
    attempts: HashMap<AttemptId, Attempt>,
    next_attempt: u64,
    now: Duration,
    actions: Vec<Action>,
}

struct Attempt {
    task: TaskId,
    worker: WorkerId,
    started: Duration,
}

#[derive(Default)]
struct Job {
    stages: Vec<StageState>,
    /// Its last stage is under way.
    active: bool,
    running: usize,
    time_used: Duration,
    without_workers_since: Option<Duration>,
}

impl Job {
    /// The stage to take a task from: the last, once any lost shuffle files that it needs have been made again.
    fn runnable_stage(&self) -> Option<usize> {
        let last = self.stages.last().filter(|last| self.active && last.has_waiting())?;
        let mut incomplete =
            last.shape.reads.iter().copied().filter(|&read| !self.stages[read].is_available()).peekable();
        match incomplete.peek() {
            None => Some(self.stages.len() - 1),
            Some(_) => incomplete.find(|&read| self.stages[read].has_waiting()),
        }
    }
}

impl Scheduler {
    /// Attempts are numbered from `first_attempt`.
    pub fn new(policy: Policy, first_attempt: u64) -> Self {
        Scheduler {
            policy,
            pool: Default::default(),
            jobs: Default::default(),
            attempts: Default::default(),
            next_attempt: first_attempt,
            now: Default::default(),
            actions: Default::default(),
        }
    }

    pub fn handle(&mut self, now: Duration, event: Event) -> Vec<Action> {
        self.now = now;
        let tick = matches!(event, Event::Tick);
        match event {
            Event::WorkerJoined(worker) => self.pool.add(worker),
            Event::WorkerDraining(worker) => self.pool.drain(worker),
            Event::WorkerLost(worker) => self.lose_worker(worker),
            Event::WorkerHolds(worker, attempts) => {
                self.jobs.values_mut().flat_map(|job| &mut job.stages).for_each(|stage| stage.find(worker, &attempts));
            }
            Event::StageAdded(job, shape, done) => self.add_stage(job, shape, &done),
            Event::JobEnded(job) => {
                self.stop(job);
                self.jobs.remove(&job);
            }
            Event::AttemptEnded { attempt, bounds, routing_digest, failure } => {
                self.end_attempt(attempt, bounds, routing_digest, failure)
            }
            Event::Tick => self.pool.readmit(now),
        }
        self.launch_waiting();
        if tick {
            self.race_stragglers();
            self.give_up_without_workers();
            self.release_drained();
        }
        std::mem::take(&mut self.actions)
    }

    /// The winners of a stage that leaves shuffle files, and the workers that hold them.
    pub fn holders(&self, job: JobId, stage: usize) -> impl Iterator<Item = (WorkerId, AttemptId)> {
        self.jobs.get(&job).into_iter().flat_map(move |job| job.stages[stage].holders())
    }

    pub fn is_busy(&self, worker: WorkerId) -> bool {
        self.pool.attempt_of(worker).is_some()
    }

    fn add_stage(&mut self, id: JobId, shape: StageShape, done: &[Winner]) {
        let job = self.jobs.entry(id).or_default();
        job.stages.push(StageState::new(shape, done));
        job.active = true;
        self.finish_stage_if_done(id);
    }

    fn launch_waiting(&mut self) {
        while let Some(worker) = self.pool.next_idle() {
            let runnable = self.jobs.iter_mut().filter_map(|(&id, job)| Some((id, job.runnable_stage()?, job)));
            let neediest =
                runnable.min_by_key(|(_, _, job)| (job.running, job.time_used.as_millis() / FAIRNESS_STEP.as_millis()));
            let Some((id, stage, job)) = neediest else { return };
            let index = job.stages[stage].take_waiting();
            self.launch(worker, TaskId { job: id, stage, index });
        }
    }

    fn launch(&mut self, worker: WorkerId, task: TaskId) {
        let attempt = AttemptId(self.next_attempt);
        self.next_attempt += 1;
        let job = self.jobs.get_mut(&task.job).expect("only a live job has tasks to launch");
        job.running += 1;
        let proven_start = job.stages[task.stage].start(task.index, attempt);
        self.pool.occupy(worker, attempt);
        self.attempts.insert(attempt, Attempt { task, worker, started: self.now });
        self.actions.push(Action::Launch { worker, attempt, task, proven_start });
    }

    /// Frees the attempt's worker, and returns the attempt if its result is still wanted.
    fn retire(&mut self, id: AttemptId) -> Option<Attempt> {
        let attempt = self.attempts.remove(&id)?;
        self.pool.vacate(attempt.worker);
        let job = self.jobs.get_mut(&attempt.task.job)?;
        job.running -= 1;
        job.time_used += self.now - attempt.started;
        job.stages[attempt.task.stage].stop(attempt.task.index, id).then_some(attempt)
    }

    fn end_attempt(&mut self, id: AttemptId, bounds: Bounds, routing_digest: u64, failure: Option<FailureKind>) {
        let Some(Attempt { task, worker, started }) = self.retire(id) else {
            return self.actions.push(Action::Discard(id));
        };
        match failure {
            None | Some(FailureKind::Data) => {
                self.pool.clear_failures(worker);
                let candidate = Candidate { attempt: id, worker, bounds, routing_digest, failed: failure.is_some() };
                let took = self.now - started;
                let rivals = self.stage(task).propose(task.index, candidate, took);
                self.cancel(rivals);
                self.judge(task);
            }
            Some(FailureKind::Io | FailureKind::Cancelled) => {
                self.pool.record_failure(worker, self.now);
                self.retry(task, Cause::Attempt(id));
            }
            Some(FailureKind::Program) => self.retry(task, Cause::Attempt(id)),
            Some(FailureKind::ShuffleLost(lost)) => {
                let job = self.jobs.get_mut(&task.job).expect("the attempt was wanted");
                let holders: Vec<WorkerId> =
                    job.stages.iter_mut().flat_map(|stage| stage.lose(|_, attempt| lost.contains(&attempt))).collect();
                // Finding out about a bad disk one file at a time would use up the reader's attempts.
                job.stages.iter_mut().for_each(|stage| drop(stage.lose(|holder, _| holders.contains(&holder))));
                // If another attempt has reported the loss already, this task is not to blame for meeting it too.
                if let Some(&holder) = holders.first() {
                    self.pool.record_failure(holder, self.now);
                    self.retry(task, Cause::Attempt(id));
                } else {
                    self.stage(task).requeue(task.index);
                    self.actions.extend([Action::Retry(task.job), Action::Discard(id)]);
                }
            }
            // No other attempt would do better.
            Some(_) => self.fail(task.job, Cause::Attempt(id)),
        }
    }

    /// Settles the task's candidate, and those of the tasks after it that were waiting for its proof.
    fn judge(&mut self, mut task: TaskId) {
        while let Some((attempt, verdict)) = self.stage(task).judge(task.index) {
            match verdict {
                Verdict::Won(winner) => self.actions.push(Action::Accept(task.job, winner)),
                Verdict::Differs => {
                    self.actions.push(Action::Discard(attempt));
                    return self.fail(task.job, Cause::ShuffleDiffers);
                }
                Verdict::WonAgain | Verdict::BeganElsewhere => self.actions.push(Action::Discard(attempt)),
                Verdict::Failed => return self.fail(task.job, Cause::Attempt(attempt)),
            }
            task.index += 1;
        }
        self.finish_stage_if_done(task.job);
    }

    fn finish_stage_if_done(&mut self, id: JobId) {
        if self.jobs.get(&id).is_some_and(|job| job.active && job.stages.last().is_some_and(StageState::is_done)) {
            self.stop(id);
            self.actions.push(Action::StageDone(id));
        }
    }

    fn retry(&mut self, task: TaskId, cause: Cause) {
        if self.stage(task).count_failure(task.index) >= self.policy.max_failures {
            return self.fail(task.job, cause);
        }
        self.stage(task).requeue(task.index);
        self.actions.push(Action::Retry(task.job));
        if let Cause::Attempt(attempt) = cause {
            self.actions.push(Action::Discard(attempt));
        }
    }

    fn fail(&mut self, job: JobId, cause: Cause) {
        self.stop(job);
        self.actions.push(Action::StageFailed(job, cause));
    }

    /// Cancels whatever the job is running.
    fn stop(&mut self, id: JobId) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        job.active = false;
        if job.running > 0 {
            let running = job.stages.iter_mut().flat_map(StageState::abandon_running).collect();
            self.cancel(running);
        }
    }

    fn cancel(&mut self, attempts: Vec<AttemptId>) {
        let cancels =
            attempts.into_iter().map(|attempt| Action::Cancel { worker: self.attempts[&attempt].worker, attempt });
        self.actions.extend(cancels);
    }

    /// The one path for a worker that has gone, however that was noticed.
    fn lose_worker(&mut self, worker: WorkerId) {
        let interrupted = self.pool.attempt_of(worker).and_then(|attempt| self.retire(attempt));
        self.pool.remove(worker);
        for stage in self.jobs.values_mut().flat_map(|job| &mut job.stages) {
            self.actions.extend(stage.drop_candidates_of(worker).into_iter().map(Action::Discard));
            stage.lose(|holder, _| holder == worker);
        }
        if let Some(attempt) = interrupted {
            self.retry(attempt.task, Cause::WorkersKeptDying);
        }
    }

    /// Gives idle workers a second attempt at tasks that are taking far longer than their peers did.
    fn race_stragglers(&mut self) {
        if self.pool.next_idle().is_none() {
            return;
        }
        let is_straggler = |id: AttemptId, Attempt { task, started, .. }: &Attempt| {
            self.jobs.get(&task.job).is_some_and(|job| {
                let stage = &job.stages[task.stage];
                let has_input = stage.shape.reads.iter().all(|&read| job.stages[read].is_available());
                has_input && stage.is_straggling(task.index, id, self.now - *started)
            })
        };
        let stragglers = self.attempts.iter().filter(|(id, attempt)| is_straggler(**id, attempt));
        let mut tasks: Vec<TaskId> = stragglers.map(|(_, attempt)| attempt.task).collect();
        tasks.sort_unstable();
        for task in tasks {
            let Some(worker) = self.pool.next_idle() else { return };
            self.launch(worker, task);
        }
    }

    fn give_up_without_workers(&mut self) {
        let (mut expired, has_workers) = (Vec::new(), self.pool.has_usable());
        for (&id, job) in &mut self.jobs {
            let waits = job.active && job.running == 0 && !has_workers;
            job.without_workers_since = waits.then(|| job.without_workers_since.unwrap_or(self.now));
            expired.extend(
                job.without_workers_since.filter(|since| self.now - *since >= self.policy.worker_wait).map(|_| id),
            );
        }
        expired.into_iter().for_each(|job| self.fail(job, Cause::NoWorkers));
    }

    fn release_drained(&mut self) {
        // With nobody left to read them, shuffle files are no reason to stay.
        let is_needed = |worker| {
            let mut stages = self.jobs.values().flat_map(|job| &job.stages);
            self.pool.has_usable() && stages.any(|stage| stage.holders().any(|(holder, _)| holder == worker))
        };
        let released: Vec<WorkerId> = self.pool.drained().filter(|&worker| !is_needed(worker)).collect();
        for worker in released {
            self.lose_worker(worker);
            self.actions.push(Action::Release(worker));
        }
    }

    fn stage(&mut self, task: TaskId) -> &mut StageState {
        &mut self.jobs.get_mut(&task.job).expect("the task's job is live").stages[task.stage]
    }
}
