//! Carries out what the scheduler decides. One tokio task owns both, and everything else sends it messages.

pub mod messages;
pub mod state;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc as blocking};

use tenon_model::{Failure, JobId, Notice, Order, WorkerId, WorkerProfile, WorkerStatus};
use tokio::sync::{mpsc, oneshot};

use self::messages::{Message, StageTasks, Update};
use self::state::DispatcherState;
use crate::scheduler::Scheduler;
use crate::scheduler::protocol::{Policy, Winner};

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
        tokio::spawn(DispatcherState::new(Scheduler::new(policy, first_attempt), policy.task_timeout).run(inbox));
        Dispatcher { messages, next_worker: Arc::new(AtomicU64::new(1)), policy }
    }

    /// Returns only if the dispatcher's task has panicked, after which no job can make progress.
    pub async fn stopped(&self) {
        self.messages.closed().await;
    }

    pub fn crash() -> Failure {
        Failure::io("the scheduler has crashed; please report this")
    }

    pub fn attach(&self, profile: WorkerProfile) -> (WorkerLink, mpsc::UnboundedReceiver<Order>) {
        let id = WorkerId(self.next_worker.fetch_add(1, Relaxed));
        let (orders, received) = mpsc::unbounded_channel();
        let _ = self.messages.send(Message::Joined(id, profile, orders));
        (WorkerLink { id, messages: self.messages.clone() }, received)
    }

    /// Keeps the shuffle files of a job that is about to resume from being thrown away.
    pub fn expect(&self, job: JobId) {
        let _ = self.messages.send(Message::Expect(job));
    }

    /// `done` are the tasks that had won before a restart.
    pub fn start(&self, job: JobId, stage: StageTasks, done: Vec<Winner>) -> blocking::Receiver<Update> {
        let (updates, received) = blocking::channel();
        let _ = self.messages.send(Message::Start(job, stage, done, updates));
        received
    }

    /// Stops the job's attempts and frees its shuffle files. The channel closes once none of them is running.
    pub fn end(&self, job: JobId) -> blocking::Receiver<()> {
        let (stopping, stopped) = blocking::channel();
        let _ = self.messages.send(Message::End(job, stopping));
        stopped
    }

    pub fn workers(&self) -> oneshot::Receiver<Vec<WorkerStatus>> {
        let (reply, received) = oneshot::channel();
        let _ = self.messages.send(Message::ListWorkers(reply));
        received
    }
}
