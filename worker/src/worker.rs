//! What a worker has: its machine's resources, its cached hash tables and its shuffle files.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_engine::ShuffleFile;
use tenon_model::{AttemptId, Budget, Failure, FailureKind, JobId, Peer, WorkerProfile};
use tenon_storage::{Store, Stream, TempFolder};

use crate::fetch::Network;
use crate::tables::HashTableCache;

/// Facts about the machine.
pub struct Resources {
    pub store: Store,
    pub temp: Arc<TempFolder>,
    pub threads: usize,
    pub memory_limit: u64,
    /// Whether jobs may have it run commands.
    pub runs_programs: bool,
}

pub struct Worker {
    pub(crate) resources: Resources,
    pub(crate) budget: Budget,
    pub(crate) peer: Peer,
    /// The standard output of a local run.
    pub(crate) stream: Option<Arc<Stream>>,
    /// `None` in a local run.
    pub(crate) network: Option<Network>,
    pub(crate) tables: Mutex<HashTableCache>,
    pub(crate) shuffle_files: Mutex<HashMap<AttemptId, (JobId, Arc<ShuffleFile>)>>,
}

impl Worker {
    pub fn local(resources: Resources, stream: Option<Arc<Stream>>) -> Arc<Worker> {
        Arc::new(Worker { stream, ..Worker::new(resources) })
    }

    pub(crate) fn new(resources: Resources) -> Worker {
        let budget = Budget::new(resources.memory_limit, resources.threads);
        Worker {
            resources,
            budget,
            peer: Default::default(),
            stream: None,
            network: None,
            tables: Default::default(),
            shuffle_files: Default::default(),
        }
    }

    pub fn profile(&self) -> WorkerProfile {
        let Resources { memory_limit, runs_programs, .. } = self.resources;
        let holds = self.shuffle_files.lock().iter().map(|(&attempt, (job, _))| (*job, attempt)).collect();
        WorkerProfile { peer: self.peer.clone(), threads: self.budget.threads, memory_limit, runs_programs, holds }
    }

    pub(crate) fn drop_shuffle_files(&self, of_job: JobId) {
        let files: Vec<_> = self.shuffle_files.lock().extract_if(|_, (job, _)| *job == of_job).collect();
        if !files.is_empty() {
            // Deleting large files takes a while.
            tokio::task::spawn_blocking(|| drop(files));
        }
    }

    /// Attempt ids are never reused, so this tells a worker's own files from those of others.
    pub(crate) fn holds_any(&self, attempts: &[AttemptId]) -> bool {
        let held = self.shuffle_files.lock();
        attempts.iter().any(|attempt| held.contains_key(attempt))
    }

    pub(crate) fn held_files(&self, attempts: &[AttemptId]) -> tenon_model::Result<Vec<Arc<ShuffleFile>>> {
        let held = self.shuffle_files.lock();
        let files = attempts.iter().map(|attempt| held.get(attempt).map(|(_, file)| file.clone()));
        files.collect::<Option<_>>().ok_or_else(|| lost(attempts, "its worker no longer has it"))
    }
}

pub fn lost(attempts: &[AttemptId], cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::ShuffleLost(attempts.to_vec()), format!("a shuffle file is lost: {cause}"))
}
