//! A simulated cluster that checks the scheduler's guarantees at every step, and random scenarios that run on it.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::time::Duration;

use tenon_model::{AttemptId, Bounds, FailureKind, JobId, Result, WorkerId};

use super::Scheduler;
use super::protocol::{Action, Cause, Event, Policy, StageShape, TaskId};

/// Task `n` of a stage truly begins at `n` times this.
const SPLIT: u64 = 100;
pub const WORKER_WAIT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct SimulatedAttempt {
    pub attempt: AttemptId,
    pub task: TaskId,
    pub proven_start: Option<u64>,
    pub cancelled: bool,
}

struct SimulatedJob {
    /// The number of tasks in each stage. All but the last leave shuffle files, which the last reads.
    sizes: Vec<usize>,
    stage: usize,
    winners: HashMap<(usize, usize), AttemptId>,
}

pub struct World {
    scheduler: Scheduler,
    now: Duration,
    pub workers: BTreeMap<u64, Option<SimulatedAttempt>>,
    jobs: BTreeMap<JobId, SimulatedJob>,
    /// The attempts that read the right bytes without failing.
    sound: HashMap<AttemptId, TaskId>,
    pub ended: BTreeMap<u64, Result<(), Cause>>,
    pub launches: usize,
    /// What attempts report from now on.
    pub routing_digest: u64,
}

impl World {
    pub fn new(workers: u64, max_failures: u32) -> World {
        let scheduler = Scheduler::new(Policy { max_failures, worker_wait: WORKER_WAIT, ..Policy::LOCAL }, 1);
        let (now, no_workers, jobs, sound, ended) = Default::default();
        let mut world =
            World { scheduler, now, workers: no_workers, jobs, sound, ended, launches: 0, routing_digest: 1 };
        (0..workers).for_each(|worker| world.join(worker));
        world
    }

    pub fn join(&mut self, worker: u64) {
        self.workers.insert(worker, None);
        self.tell(Event::WorkerJoined(WorkerId(worker)));
    }

    pub fn kill(&mut self, worker: u64) {
        self.workers.remove(&worker);
        self.tell(Event::WorkerLost(WorkerId(worker)));
    }

    pub fn drain(&mut self, worker: u64) {
        self.tell(Event::WorkerDraining(WorkerId(worker)));
    }

    pub fn wait(&mut self, time: Duration) {
        self.now += time;
        self.tell(Event::Tick);
    }

    pub fn submit(&mut self, id: u64, sizes: &[usize]) {
        self.jobs.insert(JobId(id), SimulatedJob { sizes: sizes.to_vec(), stage: 0, winners: HashMap::new() });
        self.tell(self.next_stage(JobId(id)));
    }

    /// Ends a worker's attempt, if it has one. Without a proven start, it began `guess_error` bytes late.
    pub fn end(&mut self, worker: u64, guess_error: u64, failure: Option<FailureKind>) {
        let Some(SimulatedAttempt { attempt, task, proven_start, .. }) =
            self.workers.get_mut(&worker).and_then(Option::take)
        else {
            return;
        };
        let start = SPLIT * task.index as u64;
        let began = (task.index > 0).then(|| proven_start.unwrap_or(start + guess_error));
        if failure.is_none() && began.is_none_or(|began| began == start) {
            self.sound.insert(attempt, task);
        }
        let bounds = Bounds { began, ended: start + SPLIT };
        self.tell(Event::AttemptEnded { attempt, bounds, routing_digest: self.routing_digest, failure });
    }

    pub fn finish(&mut self, worker: u64) {
        self.end(worker, 0, None);
    }

    /// The stage and the index of a worker's task.
    pub fn task_of(&self, worker: u64) -> Option<(usize, usize)> {
        self.workers[&worker].map(|running| (running.task.stage, running.task.index))
    }

    /// Lets every attempt succeed until no job is left.
    pub fn settle(&mut self) {
        for _ in 0..1000 {
            if self.jobs.is_empty() {
                return;
            }
            self.workers.clone().into_keys().for_each(|worker| self.finish(worker));
            self.wait(Duration::from_secs(1));
        }
        panic!("a job never ends");
    }

    fn next_stage(&self, id: JobId) -> Event {
        let SimulatedJob { sizes, stage, .. } = &self.jobs[&id];
        let is_last = stage + 1 == sizes.len();
        let shape = StageShape {
            follows: (0..sizes[*stage]).map(|index| index > 0).collect(),
            reads: (0..*stage).filter(|_| is_last).collect(),
            leaves_shuffle_files: !is_last,
        };
        Event::StageAdded(id, shape, Vec::new())
    }

    fn tell(&mut self, event: Event) {
        let mut events = VecDeque::from([event]);
        while let Some(event) = events.pop_front() {
            let actions = self.scheduler.handle(self.now, event);
            events.extend(actions.into_iter().filter_map(|action| self.apply(action)));
        }
    }

    fn apply(&mut self, action: Action) -> Option<Event> {
        match action {
            Action::Launch { worker, attempt, task, proven_start } => {
                let slot = self.workers.get_mut(&worker.0).expect("only a live worker gets a task");
                let before = slot.replace(SimulatedAttempt { attempt, task, proven_start, cancelled: false });
                assert!(before.is_none(), "a worker has two tasks");
                assert!(proven_start.is_none_or(|start| start == SPLIT * task.index as u64));
                self.check_inputs(task);
                self.launches += 1;
            }
            Action::Cancel { worker, attempt } => {
                let running = self.workers.get_mut(&worker.0)?.as_mut().expect("only a running attempt is cancelled");
                assert_eq!(running.attempt, attempt);
                running.cancelled = true;
            }
            Action::Accept(id, winner) => {
                let task = self.sound.get(&winner.attempt).expect("only a sound attempt wins");
                assert_eq!((task.job, task.index), (id, winner.index));
                let before = self.jobs.get_mut(&id)?.winners.insert((task.stage, task.index), winner.attempt);
                assert_eq!(before, None, "a task has two winners");
            }
            Action::StageDone(id) => {
                let job = self.jobs.get_mut(&id)?;
                job.stage += 1;
                assert_eq!(job.winners.len(), job.sizes[..job.stage].iter().sum::<usize>(), "a stage ends early");
                return Some(if job.stage < job.sizes.len() { self.next_stage(id) } else { self.close(id, Ok(())) });
            }
            Action::StageFailed(id, cause) => return Some(self.close(id, Err(cause))),
            Action::Release(worker) => {
                assert!(self.workers.remove(&worker.0).flatten().is_none(), "a busy worker is released");
            }
            Action::Discard(_) | Action::Retry(_) => {}
        }
        None
    }

    fn check_inputs(&self, task: TaskId) {
        let sizes = &self.jobs[&task.job].sizes;
        for (stage, &size) in sizes[..task.stage].iter().enumerate().filter(|_| task.stage + 1 == sizes.len()) {
            let holders = self.scheduler.holders(task.job, stage);
            let live = holders.filter(|(worker, _)| self.workers.contains_key(&worker.0));
            assert_eq!(live.count(), size, "a task starts without its shuffle files");
        }
    }

    fn close(&mut self, id: JobId, result: Result<(), Cause>) -> Event {
        self.jobs.remove(&id);
        assert!(self.ended.insert(id.0, result).is_none(), "a job ends twice");
        Event::JobEnded(id)
    }

    /// One of the shuffle files that a worker's task may be reading.
    fn some_input_of(&self, worker: u64, random: &mut fastrand::Rng) -> Option<AttemptId> {
        let task = self.workers.get(&worker)?.filter(|running| running.task.stage > 0)?.task;
        random.choice(self.scheduler.holders(task.job, 0).collect::<Vec<_>>()).map(|(_, attempt)| attempt)
    }
}

#[test]
fn random_faults_break_no_promise() {
    for seed in 0..4000 {
        let mut random = fastrand::Rng::with_seed(seed);
        // Half of the scenarios never give up on a job, and in those every job must succeed.
        let is_patient = seed % 2 == 0;
        let mut world = World::new(3, if is_patient { u32::MAX } else { 3 });
        let mut submitted = 0;
        for step in 3..random.u64(10..200) {
            let worker = random.choice(world.workers.clone().into_keys()).unwrap_or_default();
            match random.u8(..24) {
                0 | 1 => {
                    world.submit(step, &(0..random.u8(1..4)).map(|_| random.usize(..7)).collect::<Vec<_>>());
                    submitted += 1;
                }
                2 | 3 => world.join(step),
                4 => world.kill(worker),
                5 => world.drain(worker),
                6 | 7 => world.wait(Duration::from_millis(random.u64(..if is_patient { 250 } else { 30_000 }))),
                8 => world.end(worker, 0, Some(FailureKind::Io)),
                9 if !is_patient => world.end(worker, random.u64(..2), Some(FailureKind::Data)),
                10 if let Some(lost) = world.some_input_of(worker, &mut random) => {
                    world.end(worker, 0, Some(FailureKind::ShuffleLost(vec![lost])));
                }
                11 | 12 => world.end(worker, 1, None),
                _ => world.finish(worker),
            }
        }
        world.join(1000);
        world.settle();
        assert_eq!(world.ended.len(), submitted, "seed {seed}");
        assert!(!is_patient || world.ended.values().all(Result::is_ok), "seed {seed}: {:?}", world.ended);
    }
}
