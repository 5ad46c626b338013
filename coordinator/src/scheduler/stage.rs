//! The tasks of one stage, and the proof that its splits neither skip nor repeat a record.
//!
//! A task that starts in the middle of a file guesses where its first record begins. Its result is a mere
//! candidate until the task before it is accepted and turns out to have ended at that very offset.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use tenon_model::{AttemptId, Bounds, WorkerId};

use super::protocol::{StageShape, Winner};

/// An attempt straggles once it has taken this many times the stage's mean, and at least `SHORTEST_STRAGGLE`.
const STRAGGLE_FACTOR: u32 = 3;
const SHORTEST_STRAGGLE: Duration = Duration::from_secs(3);

pub struct StageState {
    pub shape: StageShape,
    tasks: Vec<TaskState>,
    /// Tasks to run: those that have never won while the stage is under way, and later those whose files are lost.
    waiting: BTreeSet<usize>,
    /// Tasks that have won and whose shuffle files are lost. They join `waiting` once the stage is done.
    lost: BTreeSet<usize>,
    won: usize,
    available: usize,
    finished_attempts: u32,
    time_taken: Duration,
}

#[derive(Default)]
struct TaskState {
    /// The attempts whose results are wanted.
    running: Vec<AttemptId>,
    candidate: Option<Candidate>,
    /// The first accepted attempt, whose rows and counts are used. A later one only replaces its shuffle file.
    winner: Option<AttemptId>,
    /// The winner's digest. A later attempt may replace the shuffle file only if its digest is the same.
    routing_digest: u64,
    /// The worker that has the winner's shuffle file.
    holder: Option<WorkerId>,
    proven_start: Option<u64>,
    failures: u32,
}

/// An attempt that has run to its end, or to an error in the data.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub bounds: Bounds,
    pub routing_digest: u64,
    pub failed: bool,
}

pub enum Verdict {
    Won(Winner),
    WonAgain,
    /// It ran again and sent rows elsewhere, so its file cannot be combined with what was made from the winner's.
    Differs,
    /// It guessed wrong, which is nobody's fault. The task runs again from the proven offset.
    BeganElsewhere,
    Failed,
}

impl StageState {
    /// `done` are the tasks that had won before a restart.
    pub fn new(shape: StageShape, done: &[Winner]) -> Self {
        let tasks: Vec<TaskState> = shape.follows.iter().map(|_| TaskState::default()).collect();
        let mut stage = StageState {
            shape,
            waiting: (0..tasks.len()).collect(),
            tasks,
            lost: Default::default(),
            won: 0,
            available: 0,
            finished_attempts: 0,
            time_taken: Default::default(),
        };
        for winner in done {
            stage.waiting.remove(&winner.index);
            stage.lost.extend(stage.shape.leaves_shuffle_files.then_some(winner.index));
            stage.accept(*winner);
        }
        stage
    }

    /// Whether every task has won.
    pub fn is_done(&self) -> bool {
        self.won == self.tasks.len()
    }

    /// Whether every task's shuffle file can be read.
    pub fn is_available(&self) -> bool {
        self.available == self.tasks.len()
    }

    /// Returns whether it is the task's first winner.
    fn accept(&mut self, Winner { index, attempt, ended, routing_digest }: Winner) -> bool {
        self.tasks[index].routing_digest = routing_digest;
        if self.shape.follows.get(index + 1) == Some(&true) {
            self.tasks[index + 1].proven_start = Some(ended);
        }
        let is_first = self.tasks[index].winner.replace(attempt).is_none();
        self.won += usize::from(is_first);
        if self.is_done() {
            self.waiting.append(&mut self.lost);
        }
        is_first
    }

    /// Takes note that a worker has the shuffle files of these attempts after all.
    pub fn find(&mut self, worker: WorkerId, attempts: &HashSet<AttemptId>) {
        for (index, task) in self
            .tasks
            .iter_mut()
            .enumerate()
            .filter(|(_, task)| task.winner.is_some_and(|winner| attempts.contains(&winner)))
        {
            if self.waiting.remove(&index) || self.lost.remove(&index) {
                task.holder = Some(worker);
                self.available += 1;
            }
        }
    }

    pub fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn take_waiting(&mut self) -> usize {
        self.waiting.pop_first().expect("a runnable stage has a waiting task")
    }

    /// Returns the task's proven start, if it has one.
    pub fn start(&mut self, index: usize, attempt: AttemptId) -> Option<u64> {
        self.tasks[index].running.push(attempt);
        self.tasks[index].proven_start
    }

    /// Returns whether the attempt's result was still wanted.
    pub fn stop(&mut self, index: usize, attempt: AttemptId) -> bool {
        let running = &mut self.tasks[index].running;
        running.iter().position(|&other| other == attempt).map(|place| running.swap_remove(place)).is_some()
    }

    pub fn abandon_running(&mut self) -> Vec<AttemptId> {
        let mut abandoned = Vec::new();
        for (index, task) in self.tasks.iter_mut().enumerate().filter(|(_, task)| !task.running.is_empty()) {
            abandoned.append(&mut task.running);
            self.waiting.insert(index);
        }
        abandoned
    }

    /// Returns the task's other attempts, which are no longer wanted.
    pub fn propose(&mut self, index: usize, candidate: Candidate, took: Duration) -> Vec<AttemptId> {
        self.finished_attempts += 1;
        self.time_taken += took;
        self.tasks[index].candidate = Some(candidate);
        std::mem::take(&mut self.tasks[index].running)
    }

    /// Decides on a task's candidate, if it has one and the proof is in.
    pub fn judge(&mut self, index: usize) -> Option<(AttemptId, Verdict)> {
        let task = self.tasks.get_mut(index)?;
        let candidate = task.candidate.take_if(|_| !self.shape.follows[index] || task.proven_start.is_some())?;
        if candidate.bounds.began.is_some_and(|began| Some(began) != task.proven_start) {
            self.waiting.insert(index);
            return Some((candidate.attempt, Verdict::BeganElsewhere));
        }
        if candidate.failed {
            return Some((candidate.attempt, Verdict::Failed));
        }
        let Candidate { attempt, bounds: Bounds { ended, .. }, routing_digest, .. } = candidate;
        if task.winner.is_some() && task.routing_digest != routing_digest {
            return Some((attempt, Verdict::Differs));
        }
        task.holder = Some(candidate.worker).filter(|_| self.shape.leaves_shuffle_files);
        self.available += 1;
        let winner = Winner { index, attempt, ended, routing_digest };
        Some((attempt, if self.accept(winner) { Verdict::Won(winner) } else { Verdict::WonAgain }))
    }

    /// Queues a task, unless another of its attempts is still running.
    pub fn requeue(&mut self, index: usize) {
        if self.tasks[index].running.is_empty() {
            self.waiting.insert(index);
        }
    }

    pub fn count_failure(&mut self, index: usize) -> u32 {
        self.tasks[index].failures += 1;
        self.tasks[index].failures
    }

    pub fn holders(&self) -> impl Iterator<Item = (WorkerId, AttemptId)> {
        self.tasks.iter().filter_map(|task| task.holder.zip(task.winner))
    }

    /// Takes note of lost shuffle files, and returns the workers that held them. They are made again only if needed.
    pub fn lose(&mut self, is_lost: impl Fn(WorkerId, AttemptId) -> bool) -> Vec<WorkerId> {
        let (is_done, mut holders) = (self.is_done(), Vec::new());
        for (index, task) in self.tasks.iter_mut().enumerate() {
            if let Some(holder) =
                task.holder.take_if(|holder| task.winner.is_some_and(|winner| is_lost(*holder, winner)))
            {
                (if is_done { &mut self.waiting } else { &mut self.lost }).insert(index);
                self.available -= 1;
                holders.push(holder);
            }
        }
        holders
    }

    /// Output pieces are in shared storage, so only a candidate with a shuffle file goes with its worker.
    pub fn drop_candidates_of(&mut self, worker: WorkerId) -> Vec<AttemptId> {
        let mut dropped = Vec::new();
        for (index, task) in self.tasks.iter_mut().enumerate().filter(|_| self.shape.leaves_shuffle_files) {
            if let Some(candidate) = task.candidate.take_if(|candidate| candidate.worker == worker) {
                self.waiting.insert(index);
                dropped.push(candidate.attempt);
            }
        }
        dropped
    }

    pub fn is_straggling(&self, index: usize, attempt: AttemptId, taken: Duration) -> bool {
        let timeout = self
            .time_taken
            .checked_div(self.finished_attempts)
            .map(|mean| (mean * STRAGGLE_FACTOR).max(SHORTEST_STRAGGLE));
        self.tasks[index].running == [attempt] && timeout.is_some_and(|timeout| taken > timeout)
    }
}
