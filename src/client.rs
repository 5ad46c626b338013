//! The coordinator's API, in plain types.

use std::cell::Cell;
use std::error::Error;
use std::time::{Duration, Instant};

use tenon_model::{Failure, JobId, JobState, JobStatus, Result};
use tenon_proto::v1::files_client::FilesClient;
use tenon_proto::v1::jobs_client::JobsClient;
use tenon_proto::v1::workers_client::WorkersClient;
use tenon_proto::{Connection, MAX_MESSAGE_BYTES, Remote, Token, failure_of, v1};
use tonic::{Code, Status};

/// How long a client waits for a coordinator that has gone away to come back.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

pub struct Client {
    connection: Connection,
    name: String,
    /// When a call that had reached the coordinator last broke off. `None` until one has reached it.
    last_heard: Cell<Option<Instant>>,
}

/// Why a call failed: on its way, which another try may mend, or for good.
pub enum CallError {
    Status(Status),
    Final(Failure),
}

impl From<Status> for CallError {
    fn from(status: Status) -> Self {
        CallError::Status(status)
    }
}

impl From<Failure> for CallError {
    fn from(failure: Failure) -> Self {
        CallError::Final(failure)
    }
}

impl Client {
    pub fn new(remote: &Remote, token: &Token) -> Client {
        let name = format!("the coordinator at {}", remote.url);
        Client { connection: remote.connection(token), name, last_heard: Cell::new(None) }
    }

    fn explain(&self, status: Status) -> Failure {
        failure_of(&status, &self.name)
    }

    pub fn note_answer(&self) {
        self.last_heard.set(Some(Instant::now()));
    }

    /// Repeats `call` while a coordinator that was there before is away. One that never was is an error at once.
    pub async fn with_retries<T>(&self, mut call: impl AsyncFnMut() -> Result<T, CallError>) -> Result<T> {
        let mut away_since: Option<Instant> = None;
        loop {
            let status = match call().await {
                Ok(value) => return Ok(value).inspect(|_| self.note_answer()),
                Err(CallError::Final(failure)) => return Err(failure),
                Err(CallError::Status(status)) => status,
            };
            let is_away = status.source().is_some() || status.code() == Code::Unavailable;
            let Some(heard) = self.last_heard.get().filter(|_| is_away) else { return Err(self.explain(status)) };
            let since = *away_since.insert(away_since.filter(|since| *since > heard).unwrap_or_else(Instant::now));
            if since.elapsed() > RECONNECT_TIMEOUT {
                return Err(self.explain(status));
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    pub fn files(&self) -> FilesClient<Connection> {
        FilesClient::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn jobs(&self) -> JobsClient<Connection> {
        JobsClient::new(self.connection.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    fn job(&self, answer: Result<Option<v1::Job>, Status>) -> Result<JobStatus> {
        answer.map_err(|status| self.explain(status))?.unwrap_or_default().try_into()
    }

    /// The request's id makes it safe to repeat. Also returns whether an earlier request had made the job.
    pub async fn submit(&self, request: v1::SubmitJobRequest) -> Result<(JobStatus, bool)> {
        // Only after one answer is a coordinator waited for, and it may die between starting the job and saying so.
        self.workers().await?;
        self.note_answer();
        let answer =
            self.with_retries(async || Ok(self.jobs().submit_job(request.clone()).await?.into_inner())).await?;
        Ok((self.job(Ok(answer.job))?, answer.replayed))
    }

    pub async fn get(&self, id: JobId) -> Result<JobStatus> {
        self.job(self.jobs().get_job(v1::GetJobRequest { id: id.0 }).await.map(|answer| answer.into_inner().job))
    }

    pub async fn cancel(&self, id: JobId) -> Result<JobStatus> {
        self.job(self.jobs().cancel_job(v1::CancelJobRequest { id: id.0 }).await.map(|answer| answer.into_inner().job))
    }

    pub async fn list(&self) -> Result<Vec<JobStatus>> {
        let (mut jobs, mut page_token) = (Vec::new(), String::new());
        loop {
            let page = self.jobs().list_jobs(v1::ListJobsRequest { page_size: 200, page_token }).await;
            let page = page.map_err(|status| self.explain(status))?.into_inner();
            jobs.extend(page.jobs);
            if page.next_page_token.is_empty() {
                return jobs.into_iter().map(TryInto::try_into).collect();
            }
            page_token = page.next_page_token;
        }
    }

    /// Shows `observe` each state of a job but the last, which it returns.
    pub async fn watch(&self, id: JobId, mut observe: impl FnMut(JobStatus)) -> Result<JobStatus> {
        let mut request_id = None;
        self.with_retries(async || {
            let mut updates = self.jobs().watch_job(v1::WatchJobRequest { id: id.0 }).await?.into_inner();
            while let Some(update) = updates.message().await? {
                let job = self.job(Ok(update.job))?;
                self.note_answer();
                if *request_id.get_or_insert_with(|| job.request_id.clone()) != job.request_id {
                    return Err(Failure::io(
                        "the coordinator has restarted without --state-dir, and has forgotten the job",
                    )
                    .into());
                }
                if job.state != JobState::Running {
                    return Ok(job);
                }
                observe(job);
            }
            Err(Status::unavailable("it stopped answering").into())
        })
        .await
    }

    pub async fn workers(&self) -> Result<Vec<v1::Worker>> {
        let answer = WorkersClient::new(self.connection.clone()).list_workers(v1::ListWorkersRequest {}).await;
        Ok(answer.map_err(|status| self.explain(status))?.into_inner().workers)
    }
}
