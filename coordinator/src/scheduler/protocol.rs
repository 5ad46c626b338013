//! What the scheduler is told, and what it asks for.

use serde::{Deserialize, Serialize};
use std::collections::HashSet;
use std::time::Duration;
use tenon_model::{AttemptId, Bounds, FailureKind, JobId, WorkerId};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    /// How often a task may fail before its job does.
    pub max_failures: u32,
    /// How long a job waits while there is no worker.
    pub worker_wait: Duration,
    /// How long an attempt may go without progress before its worker is given up.
    pub task_timeout: Duration,
}

impl Policy {
    /// A local run has no retries and no task timeout. A second attempt would use the same disk and repeat the rows
    /// already streamed, and the output's reader may pause for ever.
    pub const LOCAL: Policy = Policy { max_failures: 1, worker_wait: Duration::MAX, task_timeout: Duration::MAX };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct TaskId {
    pub job: JobId,
    pub stage: usize,
    pub index: usize,
}

#[derive(Clone, Debug, Default)]
pub struct StageShape {
    /// For each task, whether it starts where the one before it ends.
    pub follows: Vec<bool>,
    /// The earlier stages whose shuffle files it reads.
    pub reads: Vec<usize>,
    pub leaves_shuffle_files: bool,
}

/// The accepted attempt of a stage's task, and where in its file it ended.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Winner {
    pub index: usize,
    pub attempt: AttemptId,
    pub ended: u64,
    pub routing_digest: u64,
}

#[derive(Clone, Debug)]
pub enum Event {
    WorkerJoined(WorkerId),
    /// The worker still has the shuffle files of these attempts, from before it reconnected or the coordinator
    /// restarted.
    WorkerHolds(WorkerId, HashSet<AttemptId>),
    WorkerDraining(WorkerId),
    WorkerLost(WorkerId),
    /// Starts a job's next stage. The one before it is done or has failed. Some tasks may have won before a restart.
    StageAdded(JobId, StageShape, Vec<Winner>),
    JobEnded(JobId),
    AttemptEnded {
        attempt: AttemptId,
        bounds: Bounds,
        routing_digest: u64,
        failure: Option<FailureKind>,
    },
    Tick,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    Launch {
        worker: WorkerId,
        attempt: AttemptId,
        task: TaskId,
        proven_start: Option<u64>,
    },
    Cancel {
        worker: WorkerId,
        attempt: AttemptId,
    },
    /// The attempt is its task's winner.
    Accept(JobId, Winner),
    /// The attempt's result does not count. It may only have made lost shuffle files again.
    Discard(AttemptId),
    /// A task will run again because something failed.
    Retry(JobId),
    StageDone(JobId),
    StageFailed(JobId, Cause),
    /// A draining worker is no longer needed.
    Release(WorkerId),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cause {
    Attempt(AttemptId),
    /// A map task ran again, and its partitions differ from those of its winner.
    ShuffleDiffers,
    WorkersKeptDying,
    NoWorkers,
}
