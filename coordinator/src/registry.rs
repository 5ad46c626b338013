//! The jobs that a coordinator knows: those under way, and a bounded history.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenon_model::{Failure, Input, JobId, JobState, JobStatus, JoinSpec, Mode, Output};
use tenon_proto::status_of;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::job::{Handover, JobHandle, Site};
use crate::planner::Planner;

const MOST_RUNNING: usize = 32;
const MOST_UNFINISHED: usize = 1000;
const MOST_FINISHED: usize = 1000;
const HANDOVER_KEPT: Duration = Duration::from_secs(3600);

pub struct Registry {
    pub site: Site,
    jobs: Mutex<BTreeMap<JobId, Entry>>,
    turns: Semaphore,
}

struct Entry {
    handle: Arc<JobHandle>,
    request_id: String,
    /// Until the job ends: the outputs that no other job may write, and the uploads that must stay.
    claims: Vec<PathBuf>,
    uploads: Vec<String>,
    handover: Option<(Instant, Arc<Handover>)>,
}

impl Entry {
    fn is_finished(&self) -> bool {
        self.handle.status.borrow().state != JobState::Running
    }
}

impl Registry {
    pub fn new(site: Site) -> Self {
        Registry { site, jobs: Mutex::default(), turns: Semaphore::new(MOST_RUNNING) }
    }

    pub fn submit(self: &Arc<Self>, request_id: String, spec: JoinSpec) -> Result<JobStatus, Status> {
        Planner::check(&spec).map_err(status_of)?;
        let mut claims = Vec::new();
        for output in spec.outputs.values().filter(|_| spec.mode == Mode::Run) {
            if let Output::Path(name) = output {
                claims.push(self.site.store.resolve(name).map_err(status_of)?);
            }
        }

        let mut jobs = self.jobs.lock();
        if let Some(earlier) = jobs.values().find(|job| !request_id.is_empty() && job.request_id == request_id) {
            return Ok(earlier.handle.status.borrow().clone());
        }
        if jobs.values().filter(|job| !job.is_finished()).count() >= MOST_UNFINISHED {
            return Err(Status::resource_exhausted(format!(
                "{MOST_UNFINISHED} jobs are waiting already; submit it later"
            )));
        }
        let overlaps =
            |other: &PathBuf| claims.iter().any(|claim| claim.starts_with(other) || other.starts_with(claim));
        if let Some((rival, _)) = jobs.iter().find(|(_, job)| job.claims.iter().any(overlaps)) {
            return Err(Status::already_exists(format!(
                "job {rival} is writing the same output; wait for it, or choose another"
            )));
        }
        let id = JobId(jobs.last_key_value().map_or(1, |(last, _)| last.0 + 1));
        let handle = Arc::new(JobHandle::new(id, spec.title()));
        let uploads = [&spec.inputs.left, &spec.inputs.right].into_iter().flat_map(|input| match input {
            Input::Copies(copies) => copies.as_slice(),
            Input::Path(_) => &[],
        });
        let uploads = uploads.map(|copy| copy.id.clone()).collect();
        jobs.insert(id, Entry { handle: handle.clone(), request_id, claims, uploads, handover: None });
        let status = handle.status.borrow().clone();
        tokio::spawn(self.clone().run(spec, handle));
        Ok(status)
    }

    async fn run(self: Arc<Self>, spec: JoinSpec, handle: Arc<JobHandle>) {
        let id = handle.id();
        tracing::info!(job = %id, title = ?spec.title(), "job submitted");
        handle.show("waiting for other jobs", 0.0);
        let turn = handle.cancelled.run_until_cancelled(self.turns.acquire()).await;
        let (registry, running) = (self.clone(), handle.clone());
        let result = match turn {
            None => Err(Failure::cancelled()),
            Some(_turn) => tokio::task::spawn_blocking(move || registry.site.run(&spec, &running))
                .await
                .unwrap_or_else(|error| Err(Failure::io(format!("the job crashed ({error}); please report this")))),
        };
        self.site.dispatcher.end(id);
        match &result {
            Ok(_) => tracing::info!(job = %id, "job succeeded"),
            Err(failure) => tracing::info!(job = %id, %failure, "job failed"),
        }

        let mut jobs = self.jobs.lock();
        let entry = jobs.get_mut(&id).expect("an unfinished job is never forgotten");
        (entry.claims, entry.uploads) = Default::default();
        let failure = result.map(|handover| entry.handover = Some((Instant::now(), Arc::new(handover)))).err();
        handle.conclude(failure);
        let finished: Vec<JobId> = jobs.iter().filter(|(_, job)| job.is_finished()).map(|(&id, _)| id).collect();
        finished.iter().rev().skip(MOST_FINISHED).for_each(|old| drop(jobs.remove(old)));
    }

    pub fn find(&self, id: JobId) -> Result<Arc<JobHandle>, Status> {
        self.jobs
            .lock()
            .get(&id)
            .map(|job| job.handle.clone())
            .ok_or_else(|| Status::not_found(format!("there is no job {id}")))
    }

    /// The newest `count` jobs with an id below `before`.
    pub fn list(&self, before: JobId, count: usize) -> Vec<JobStatus> {
        self.jobs.lock().range(..before).rev().take(count).map(|(_, job)| job.handle.status.borrow().clone()).collect()
    }

    pub fn handover(&self, id: JobId) -> Option<Arc<Handover>> {
        Some(self.jobs.lock().get(&id)?.handover.as_ref()?.1.clone())
    }

    /// Deletes a job's kept outputs. Blocks.
    pub fn release(&self, id: JobId) {
        let handover = self.jobs.lock().get_mut(&id).and_then(|job| job.handover.take());
        drop(handover);
    }

    /// Deletes the outputs that no client has come for, and returns the uploads that are in use. Blocks.
    pub fn tidy(&self) -> HashSet<String> {
        let mut jobs = self.jobs.lock();
        let expired: Vec<_> = jobs
            .values_mut()
            .filter_map(|job| job.handover.take_if(|(since, _)| since.elapsed() > HANDOVER_KEPT))
            .collect();
        let in_use = jobs.values().flat_map(|job| job.uploads.iter().cloned()).collect();
        drop(jobs);
        drop(expired);
        in_use
    }

    /// Cancels every job, and waits until each has cleaned up.
    pub async fn shut_down(&self) {
        let handles: Vec<_> = self.jobs.lock().values().map(|job| job.handle.clone()).collect();
        handles.iter().for_each(|handle| handle.cancel());
        for handle in handles {
            handle.ended().await;
        }
    }
}
