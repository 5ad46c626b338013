//! Jobs and workers as clients see them.

use serde::{Deserialize, Serialize};

use crate::failure::Failure;
use crate::ids::{AttemptId, JobId, WorkerId};
use crate::report::Report;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum JobState {
    #[default]
    Running,
    Succeeded,
    Failed,
    Cancelled,
}

impl JobState {
    pub fn name(self) -> &'static str {
        match self {
            JobState::Running => "running",
            JobState::Succeeded => "succeeded",
            JobState::Failed => "failed",
            JobState::Cancelled => "cancelled",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Progress {
    /// What the job is doing, in a few words.
    pub activity: String,
    /// How much of that is done, from 0 to 1.
    pub fraction: f64,
}

impl Progress {
    pub const WAITING_FOR_WORKERS: &str = "waiting for a worker";
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobStatus {
    pub id: JobId,
    pub request_id: String,
    pub title: String,
    pub state: JobState,
    pub progress: Progress,
    pub report: Report,
    pub failure: Option<Failure>,
}

/// What a worker says of itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WorkerProfile {
    pub peer: Peer,
    pub threads: usize,
    pub memory_limit: u64,
    pub runs_programs: bool,
    /// The shuffle files that it still has from an earlier connection.
    pub holds: Vec<(JobId, AttemptId)>,
}

/// Where other workers fetch a worker's shuffle files. Empty in a local run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Peer {
    pub url: String,
    /// The self-signed certificate that it shows there, if it has made its own.
    pub certificate: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct WorkerStatus {
    pub id: WorkerId,
    pub profile: WorkerProfile,
    pub busy: bool,
}
