//! The workers, and which of them may be given a task.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tenon_model::{AttemptId, WorkerId};

/// A worker that fails this often in a row is set aside for `TIME_ASIDE`, if there is any other.
const MAX_FAILURES: u32 = 2;
const TIME_ASIDE: Duration = Duration::from_secs(30);

#[derive(Default)]
pub struct Pool {
    workers: BTreeMap<WorkerId, WorkerState>,
    /// Most recently used first, since its cached hash tables are likeliest to be wanted again. Holds no worker that is
    /// draining or set aside.
    idle: VecDeque<WorkerId>,
}

#[derive(Default)]
struct WorkerState {
    attempt: Option<AttemptId>,
    draining: bool,
    failures: u32,
    aside_until: Option<Duration>,
}

impl WorkerState {
    fn is_in_service(&self) -> bool {
        !self.draining && self.aside_until.is_none()
    }
}

impl Pool {
    pub fn add(&mut self, id: WorkerId) {
        self.workers.insert(id, WorkerState::default());
        self.idle.push_back(id);
    }

    pub fn remove(&mut self, id: WorkerId) {
        self.workers.remove(&id);
        self.take_out_of_service(id);
    }

    pub fn drain(&mut self, id: WorkerId) {
        self.workers.entry(id).and_modify(|worker| worker.draining = true);
        self.take_out_of_service(id);
    }

    /// The draining workers that run nothing.
    pub fn drained(&self) -> impl Iterator<Item = WorkerId> {
        self.workers.iter().filter(|(_, worker)| worker.draining && worker.attempt.is_none()).map(|(&id, _)| id)
    }

    pub fn has_usable(&self) -> bool {
        self.workers.values().any(|worker| !worker.draining)
    }

    pub fn next_idle(&self) -> Option<WorkerId> {
        self.idle.front().copied()
    }

    pub fn attempt_of(&self, id: WorkerId) -> Option<AttemptId> {
        self.workers.get(&id)?.attempt
    }

    /// `id` is what `next_idle` gave.
    pub fn occupy(&mut self, id: WorkerId, attempt: AttemptId) {
        self.idle.pop_front();
        self.workers.entry(id).and_modify(|worker| worker.attempt = Some(attempt));
    }

    pub fn vacate(&mut self, id: WorkerId) {
        if let Some(worker) = self.workers.get_mut(&id) {
            worker.attempt = None;
            if worker.is_in_service() {
                self.idle.push_front(id);
            }
        }
    }

    pub fn clear_failures(&mut self, id: WorkerId) {
        self.workers.entry(id).and_modify(|worker| worker.failures = 0);
    }

    pub fn record_failure(&mut self, id: WorkerId, now: Duration) {
        let Some(worker) = self.workers.get_mut(&id) else { return };
        worker.failures += 1;
        if worker.failures >= MAX_FAILURES {
            worker.aside_until = Some(now + TIME_ASIDE);
            self.take_out_of_service(id);
        }
    }

    /// Brings back the workers that have been aside until `now`.
    pub fn readmit(&mut self, now: Duration) {
        for (&id, worker) in &mut self.workers {
            if worker.aside_until.take_if(|until| *until <= now).is_some()
                && worker.attempt.is_none()
                && !worker.draining
            {
                self.idle.push_back(id);
            }
        }
    }

    fn take_out_of_service(&mut self, id: WorkerId) {
        self.idle.retain(|&other| other != id);
        // If all of them fail, the fault is likelier in the job, which should fail soon.
        if !self.workers.values().any(WorkerState::is_in_service) {
            self.readmit(Duration::MAX);
        }
    }
}
