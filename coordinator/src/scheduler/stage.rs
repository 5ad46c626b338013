//! The tasks of one stage, and the proof that its splits neither skip nor repeat a record.
//!
//! A task that starts in the middle of a file guesses where its first record begins. Its result is a mere
//! candidate until the task before it is accepted and turns out to have ended at that very offset.

use std::collections::BTreeSet;
use std::time::Duration;

use tenon_model::{AttemptId, Bounds, WorkerId};

use super::StageShape;

/// An attempt straggles once it has taken this many times the stage's mean, and at least `SHORTEST_STRAGGLE`.
const STRAGGLE_FACTOR: u32 = 3;
const SHORTEST_STRAGGLE: Duration = Duration::from_secs(3);

pub struct Stage {
    pub shape: StageShape,
    tasks: Vec<Task>,
    waiting: BTreeSet<usize>,
    winners: usize,
    finished_attempts: u32,
    time_taken: Duration,
}

#[derive(Default)]
struct Task {
    /// The attempts whose results are wanted.
    running: Vec<AttemptId>,
    candidate: Option<Candidate>,
    winner: Option<Candidate>,
    /// A winner's rows and counts have been taken. A later one only replaces its shuffle file.
    has_won: bool,
    proven_start: Option<u64>,
    failures: u32,
}

/// An attempt that has run to its end, or to an error in the data.
#[derive(Clone, Copy)]
pub struct Candidate {
    pub attempt: AttemptId,
    pub worker: WorkerId,
    pub bounds: Bounds,
    pub failed: bool,
}

pub enum Verdict {
    Won,
    WonAgain,
    /// It guessed wrong, which is nobody's fault. The task runs again from the proven offset.
    BeganElsewhere,
    Failed,
}

impl Stage {
    pub fn new(shape: StageShape) -> Self {
        let tasks: Vec<Task> = shape.follows.iter().map(|_| Task::default()).collect();
        Stage {
            shape,
            waiting: (0..tasks.len()).collect(),
            tasks,
            winners: 0,
            finished_attempts: 0,
            time_taken: Duration::ZERO,
        }
    }

    pub fn is_complete(&self) -> bool {
        self.winners == self.tasks.len()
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
        task.winner = Some(candidate);
        self.winners += 1;
        let verdict = if std::mem::replace(&mut task.has_won, true) { Verdict::WonAgain } else { Verdict::Won };
        if self.shape.follows.get(index + 1) == Some(&true) {
            self.tasks[index + 1].proven_start = Some(candidate.bounds.ended);
        }
        Some((candidate.attempt, verdict))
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
        let tasks = if self.shape.leaves_shuffle_files { self.tasks.as_slice() } else { &[] };
        tasks.iter().filter_map(|task| task.winner).map(|winner| (winner.worker, winner.attempt))
    }

    /// Queues the tasks whose shuffle files are lost, and returns the workers that held them.
    pub fn lose(&mut self, is_lost: impl Fn(&Candidate) -> bool) -> Vec<WorkerId> {
        let lost = self.requeue_holding(|task| task.winner.take_if(|winner| is_lost(winner)));
        self.winners -= lost.len();
        lost.into_iter().map(|winner| winner.worker).collect()
    }

    pub fn drop_candidates_of(&mut self, worker: WorkerId) -> Vec<AttemptId> {
        let dropped = self.requeue_holding(|task| task.candidate.take_if(|candidate| candidate.worker == worker));
        dropped.into_iter().map(|candidate| candidate.attempt).collect()
    }

    /// Output pieces are in shared storage, so only a stage that leaves shuffle files can lose anything.
    fn requeue_holding(&mut self, take: impl Fn(&mut Task) -> Option<Candidate>) -> Vec<Candidate> {
        let tasks = if self.shape.leaves_shuffle_files { self.tasks.as_mut_slice() } else { &mut [] };
        let taken = tasks
            .iter_mut()
            .enumerate()
            .filter_map(|(index, task)| take(task).inspect(|_| _ = self.waiting.insert(index)));
        taken.collect()
    }

    pub fn is_straggling(&self, index: usize, attempt: AttemptId, taken: Duration) -> bool {
        let patience = self
            .time_taken
            .checked_div(self.finished_attempts)
            .map(|mean| (mean * STRAGGLE_FACTOR).max(SHORTEST_STRAGGLE));
        self.tasks[index].running == [attempt] && patience.is_some_and(|patience| taken > patience)
    }
}
