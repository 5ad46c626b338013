//! What others can see of a job, and do to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use parking_lot::Mutex;
use tenon_model::{Control, Failure, FailureKind, JobId, JobState, JobStatus, Progress, Report, Upload};
use tenon_storage::Scratch;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::dispatcher::messages::AttemptRecord;

const MAX_ATTEMPTS_SHOWN: usize = 2000;

pub struct JobHandle {
    pub status: watch::Sender<JobStatus>,
    pub(super) control: Control,
    pub(crate) cancelled: CancellationToken,
    /// It may be too late to cancel the job.
    pub is_publishing: AtomicBool,
    pub(super) stages_started: AtomicUsize,
    /// The scratch folders that the job had before a restart, by their purpose.
    pub(crate) adopted: Mutex<BTreeMap<String, Scratch>>,
    /// Every upload to S3 that the job has begun.
    pub(crate) uploads: Arc<Mutex<Vec<Upload>>>,
    pub(crate) attempts: Mutex<Vec<AttemptRecord>>,
    /// The partition sizes of the latest shuffle.
    pub(crate) partition_bytes: Mutex<Vec<u64>>,
}

impl JobHandle {
    pub fn new(status: JobStatus) -> Self {
        JobHandle {
            status: watch::Sender::new(status),
            control: Default::default(),
            cancelled: Default::default(),
            is_publishing: Default::default(),
            stages_started: Default::default(),
            adopted: Default::default(),
            uploads: Default::default(),
            attempts: Default::default(),
            partition_bytes: Default::default(),
        }
    }

    pub fn id(&self) -> JobId {
        self.status.borrow().id
    }

    pub fn cancel(&self) {
        self.control.cancel();
        self.cancelled.cancel();
    }

    /// The job's last status, once it has ended.
    pub async fn ended(&self) -> JobStatus {
        let _ = self.status.subscribe().wait_for(|status| status.state != JobState::Running).await;
        self.status.borrow().clone()
    }

    pub(crate) fn show(&self, activity: &str, fraction: f64) {
        self.status.send_modify(|status| status.progress = Progress { activity: activity.to_owned(), fraction });
    }

    pub(super) fn report(&self, change: impl FnOnce(&mut Report)) {
        self.status.send_modify(|status| change(&mut status.report));
    }

    pub(super) fn record(&self, attempt: AttemptRecord) {
        let mut attempts = self.attempts.lock();
        if attempts.len() < MAX_ATTEMPTS_SHOWN {
            attempts.push(attempt);
        }
    }

    /// The status of the job if it ended now, with this failure or none.
    pub(crate) fn conclusion(&self, failure: Option<Failure>) -> JobStatus {
        let state = match &failure {
            None => JobState::Succeeded,
            Some(Failure { kind: FailureKind::Cancelled, .. }) => JobState::Cancelled,
            Some(_) => JobState::Failed,
        };
        JobStatus { state, progress: Progress::default(), failure, ..self.status.borrow().clone() }
    }
}
