//! The jobs that a coordinator knows: those under way, and a bounded history.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenon_model::{Failure, Input, JobId, JobSpec, JobState, JobStatus, Result};
use tenon_planner::{check, find_tables};
use tenon_proto::{status_of, v1};
use tenon_storage::Scratch;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tonic::Status;

use crate::commit::Handover;
use crate::job::handle::JobHandle;
use crate::job::runner::{JobRunner, Shared};
use crate::journal;
use crate::metrics::Metrics;

const MAX_RUNNING: usize = 32;
const MAX_UNFINISHED: usize = 1000;
const MAX_FINISHED: usize = 1000;
const HANDOVER_KEPT: Duration = Duration::from_secs(3600);
/// After a restart, workers have this long to come back with their shuffle files before those are made again.
const RETURN_OF_WORKERS: Duration = Duration::from_millis(1500);

pub struct Registry {
    pub runner: JobRunner,
    pub shared: Arc<Shared>,
    pub metrics: Metrics,
    runtime: Handle,
    jobs: Mutex<BTreeMap<JobId, Entry>>,
    /// Held from checking a request to recording it, which waits for the disk.
    admission: Mutex<()>,
    turns: Semaphore,
}

struct Entry {
    handle: Arc<JobHandle>,
    /// Tells a retry from another request with the same id.
    fingerprint: u64,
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

fn spec_of(request: &v1::SubmitJobRequest) -> Result<JobSpec> {
    let mut spec = JobSpec::try_from(request.clone())?;
    find_tables(&mut spec).map(|()| spec)
}

fn fingerprint(request: &v1::SubmitJobRequest) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(prost::Message::encode_to_vec(request))
}

impl Registry {
    /// Takes up whatever the journal holds. Blocks.
    pub fn recover(runner: JobRunner, shared: Arc<Shared>, runtime: Handle) -> Result<Arc<Self>> {
        let registry = Arc::new(Registry {
            runner,
            shared,
            metrics: Default::default(),
            runtime,
            jobs: Default::default(),
            admission: Default::default(),
            turns: Semaphore::new(MAX_RUNNING),
        });
        for entry in registry.shared.journal.load()? {
            registry.recover_job(entry)?;
        }
        Scratch::sweep(&registry.runner.jobs_folder());
        Ok(registry)
    }

    fn recover_job(
        self: &Arc<Self>,
        journal::JournalEntry { id, request, status, commit, ended, folders, mut uploads }: journal::JournalEntry,
    ) -> Result<()> {
        let mut adopted =
            folders.into_iter().filter_map(|(purpose, path)| Some((purpose, Scratch::adopt(&path)?))).collect();
        let Some(status) = status else {
            let spec = spec_of(&request)?;
            let handle = self.enter(id, &request, &spec, self.claims_of(&spec).unwrap_or_default());
            (*handle.adopted.lock(), *handle.uploads.lock()) = (adopted, uploads);
            tracing::info!(job = %id, "job resumes");
            self.runner.dispatcher.expect(id);
            self.runtime.spawn(self.clone().run(spec, handle, RETURN_OF_WORKERS));
            return Ok(());
        };
        let handle = Arc::new(JobHandle::new(status));
        if let Some(commit) = commit.as_ref().filter(|_| !ended) {
            tracing::info!(job = %id, "job completes its commit");
            let status = handle.conclusion(commit.resume(&self.runner.store, &mut uploads).err());
            uploads.iter().for_each(|upload| self.runner.store.abort(upload));
            self.shared.journal.end_job(&status, &[])?;
            handle.status.send_replace(status);
        }
        let commit = commit.filter(|_| handle.status.borrow().state == JobState::Succeeded);
        let handover = commit.map(|commit| (Instant::now(), Arc::new(commit.into_handover(&mut adopted))));
        self.jobs.lock().insert(
            id,
            Entry { handle, fingerprint: fingerprint(&request), claims: Vec::new(), uploads: Vec::new(), handover },
        );
        Ok(())
    }

    /// Blocks until the request is in the journal.
    pub fn submit(self: &Arc<Self>, request: v1::SubmitJobRequest) -> Result<v1::SubmitJobResponse, Status> {
        let spec = spec_of(&request).map_err(status_of)?;
        let claims = check(&spec).and_then(|()| self.claims_of(&spec)).map_err(status_of)?;
        let _admission = self.admission.lock();
        let jobs = self.jobs.lock();
        // A job that has failed gives its id up, so that a scheduler's retry runs.
        let mut with_same_id = jobs.iter().filter(|(_, job)| {
            let status = job.handle.status.borrow();
            status.request_id == request.request_id && matches!(status.state, JobState::Running | JobState::Succeeded)
        });
        if let Some((id, earlier)) = with_same_id.next().filter(|_| !request.request_id.is_empty()) {
            return match earlier.fingerprint == fingerprint(&request) {
                true => Ok(v1::SubmitJobResponse {
                    job: Some(earlier.handle.status.borrow().clone().into()),
                    replayed: true,
                }),
                false => Err(Status::already_exists(format!(
                    "the request id belongs to job {id}, which is a different job; choose another"
                ))),
            };
        }
        if jobs.values().filter(|job| !job.is_finished()).count() >= MAX_UNFINISHED {
            return Err(Status::resource_exhausted(format!(
                "{MAX_UNFINISHED} jobs are waiting already; submit it later"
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
        drop(jobs);

        self.shared.journal.add_job(id, &request).map_err(status_of)?;
        let handle = self.enter(id, &request, &spec, claims);
        let status = handle.status.borrow().clone();
        tracing::info!(job = %id, title = ?status.title, "job submitted");
        self.runtime.spawn(self.clone().run(spec, handle, Duration::ZERO));
        Ok(v1::SubmitJobResponse { job: Some(status.into()), replayed: false })
    }

    fn claims_of(&self, spec: &JobSpec) -> Result<Vec<PathBuf>> {
        spec.published_outputs().into_iter().map(|name| self.runner.store.claim(name)).collect()
    }

    fn enter(&self, id: JobId, request: &v1::SubmitJobRequest, spec: &JobSpec, claims: Vec<PathBuf>) -> Arc<JobHandle> {
        let (request_id, fingerprint) = (request.request_id.clone(), fingerprint(request));
        let handle =
            Arc::new(JobHandle::new(JobStatus { id, request_id, title: spec.title(), ..JobStatus::default() }));
        let copies =
            spec.inputs().flat_map(|input| if let Input::Copies(copies) = input { copies.as_slice() } else { &[] });
        let uploads = copies.map(|copy| copy.id.clone()).collect();
        self.jobs.lock().insert(id, Entry { handle: handle.clone(), fingerprint, claims, uploads, handover: None });
        handle
    }

    async fn run(self: Arc<Self>, spec: JobSpec, handle: Arc<JobHandle>, delay: Duration) {
        handle.show("waiting for its turn", 0.0);
        let since = Instant::now();
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        let turn = handle.cancelled.run_until_cancelled(self.turns.acquire()).await;
        let (registry, running) = (self.clone(), handle.clone());
        let result = match turn {
            None => Err(Failure::cancelled()),
            Some(_turn) => tokio::task::spawn_blocking(move || registry.runner.run(&spec, &running))
                .await
                .unwrap_or_else(|error| Err(Failure::io(format!("the job crashed ({error}); please report this")))),
        };
        let registry = self.clone();
        let _ = tokio::task::spawn_blocking(move || registry.conclude(&handle, result, since.elapsed())).await;
    }

    fn conclude(&self, handle: &JobHandle, result: Result<Handover>, took: Duration) {
        let status = handle.conclusion(result.as_ref().err().cloned());
        self.runner.dispatcher.end(status.id);
        handle.adopted.lock().clear();
        match &status.failure {
            None => tracing::info!(job = %status.id, "job succeeded"),
            Some(failure) => tracing::info!(job = %status.id, %failure, "job failed"),
        }
        self.metrics.count_job(&status, took);
        let finished = |jobs: &BTreeMap<JobId, Entry>| {
            jobs.iter().rev().filter(|(_, job)| job.is_finished()).map(|(&id, _)| id).collect::<Vec<_>>()
        };
        let forgotten: Vec<JobId> = finished(&self.jobs.lock()).into_iter().skip(MAX_FINISHED - 1).collect();
        if let Err(failure) = self.shared.journal.end_job(&status, &forgotten) {
            tracing::error!(job = %status.id, %failure, "the end of the job is not in the journal");
        }

        let mut jobs = self.jobs.lock();
        forgotten.iter().for_each(|old| drop(jobs.remove(old)));
        let entry = jobs.get_mut(&status.id).expect("an unfinished job is never forgotten");
        (entry.claims, entry.uploads) = Default::default();
        entry.handover = result.ok().map(|handover| (Instant::now(), Arc::new(handover)));
        handle.status.send_replace(status);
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
