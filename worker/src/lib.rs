//! A worker runs one task at a time, on all its threads. It takes orders from a channel and does not care whether
//! they come from the same process or over gRPC.

mod attempt;
mod fetch;
mod link;
mod partitions;
mod relay;
mod shuffle_service;
mod tables;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_engine::{Budget, ShuffleFile, Store, Stream, TempFolder};
use tenon_model::{AttemptId, Failure, FailureKind, JobId, Notice, Order, Peer, WorkerProfile};
use tokio::sync::mpsc::UnboundedReceiver;

use self::attempt::RunningAttempt;
use self::fetch::Network;
pub use self::link::{Membership, run};
pub use self::relay::Relay;
use self::tables::HashTableCache;

const PROGRESS_EVERY: Duration = Duration::from_millis(100);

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
    resources: Resources,
    budget: Budget,
    peer: Peer,
    /// The standard output of a local run.
    stream: Option<Arc<Stream>>,
    /// `None` in a local run.
    network: Option<Network>,
    tables: Mutex<HashTableCache>,
    shuffle_files: Mutex<HashMap<AttemptId, (JobId, Arc<ShuffleFile>)>>,
}

/// Why a worker has stopped taking orders.
#[derive(Debug, PartialEq)]
pub enum Parting {
    Released,
    Disconnected,
}

impl Worker {
    pub fn local(resources: Resources, stream: Option<Arc<Stream>>) -> Arc<Worker> {
        Arc::new(Worker { stream, ..Worker::new(resources) })
    }

    fn new(resources: Resources) -> Worker {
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

    /// Carries out orders until they end. No attempt is running when this returns.
    pub async fn obey(self: &Arc<Self>, mut orders: UnboundedReceiver<Order>, notify: impl Fn(Notice)) -> Parting {
        let mut running: Option<RunningAttempt> = None;
        let parting = loop {
            let order = match &mut running {
                None => orders.recv().await,
                Some(current) => tokio::select! {
                    order = orders.recv() => order,
                    () = tokio::time::sleep(PROGRESS_EVERY) => {
                        current.progress().into_iter().for_each(&notify);
                        continue;
                    }
                    notice = current.next_notice() => {
                        running.take_if(|_| matches!(notice, Notice::Ended { .. }));
                        notify(notice);
                        continue;
                    }
                },
            };
            match order {
                Some(Order::Run(task)) => running = Some(RunningAttempt::start(self, task)),
                Some(Order::Cancel(attempt)) => {
                    running.iter().filter(|current| current.id == attempt).for_each(RunningAttempt::cancel)
                }
                Some(Order::EndJob(job)) => {
                    running.iter().filter(|current| current.job == job).for_each(RunningAttempt::cancel);
                    self.drop_shuffle_files(job);
                }
                Some(Order::Leave) => break Parting::Released,
                None => break Parting::Disconnected,
            }
        };
        if let Some(mut current) = running {
            current.cancel();
            while !matches!(current.next_notice().await, Notice::Ended { .. }) {}
        }
        parting
    }

    fn drop_shuffle_files(&self, of_job: JobId) {
        let files: Vec<_> = self.shuffle_files.lock().extract_if(|_, (job, _)| *job == of_job).collect();
        if !files.is_empty() {
            // Deleting large files takes a while.
            tokio::task::spawn_blocking(|| drop(files));
        }
    }

    /// Attempt ids are never reused, so this tells a worker's own files from those of others.
    fn holds_any(&self, attempts: &[AttemptId]) -> bool {
        let held = self.shuffle_files.lock();
        attempts.iter().any(|attempt| held.contains_key(attempt))
    }

    fn held_files(&self, attempts: &[AttemptId]) -> tenon_model::Result<Vec<Arc<ShuffleFile>>> {
        let held = self.shuffle_files.lock();
        let files = attempts.iter().map(|attempt| held.get(attempt).map(|(_, file)| file.clone()));
        files.collect::<Option<_>>().ok_or_else(|| lost(attempts, "its worker no longer has it"))
    }
}

fn lost(attempts: &[AttemptId], cause: impl std::fmt::Display) -> Failure {
    Failure::new(FailureKind::ShuffleLost(attempts.to_vec()), format!("a shuffle file is lost: {cause}"))
}
