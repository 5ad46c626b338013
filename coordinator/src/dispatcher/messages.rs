//! What jobs and workers say to the dispatcher, and what it tells a job.

use std::sync::{Arc, mpsc as blocking};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tenon_model::{
    Failure, JobId, Notice, Order, Outcome, Result, Upload, Work, WorkerId, WorkerProfile, WorkerStatus,
};
use tokio::sync::{mpsc, oneshot};

use crate::scheduler::protocol::Winner;

/// The tasks of one stage.
pub struct StageTasks {
    pub tasks: Vec<Arc<Work>>,
    /// For each input, the earlier stage whose shuffle files the tasks read.
    pub reads: Vec<usize>,
}

#[derive(Serialize, Deserialize)]
pub struct Accepted {
    pub winner: Winner,
    pub outcome: Box<Outcome>,
}

/// What a job hears about its running stage.
pub enum Update {
    /// A running attempt at this task has read this many bytes.
    Progress(usize, u64),
    Accepted(Accepted),
    AttemptEnded(AttemptRecord),
    UploadBegun(Upload),
    Retry,
    /// Whether the stage is held up by a lack of workers.
    Stalled(bool),
    Ended(Result<()>),
}

pub enum Message {
    Joined(WorkerId, WorkerProfile, mpsc::UnboundedSender<Order>),
    Notice(WorkerId, Notice),
    Lost(WorkerId),
    Expect(JobId),
    Start(JobId, StageTasks, Vec<Winner>, blocking::Sender<Update>),
    End(JobId, blocking::Sender<()>),
    ListWorkers(oneshot::Sender<Vec<WorkerStatus>>),
}

pub fn no_workers() -> Failure {
    Failure::io("no worker came in time; start one with `tenon worker --coordinator URL`")
}

/// An attempt that has ended. Times count from the start of the process.
#[derive(Clone, Copy, Debug)]
pub struct AttemptRecord {
    pub stage: usize,
    pub task: usize,
    pub worker: WorkerId,
    pub started: Duration,
    pub ended: Duration,
    pub succeeded: bool,
}
