//! The coordinator's API, in plain types.

use std::time::{Duration, Instant};

use tenon_model::{Failure, JobId, JobState, JobStatus, Result};
use tenon_proto::v1::files_client::FilesClient;
use tenon_proto::v1::jobs_client::JobsClient;
use tenon_proto::v1::workers_client::WorkersClient;
use tenon_proto::{Connection, MOST_MESSAGE_BYTES, failure_of, v1};
use tonic::{Code, Status};

use crate::args::ClientArgs;

/// How long a watcher waits for a coordinator that has gone away to come back.
const RECONNECT_PATIENCE: Duration = Duration::from_secs(60);
const RECONNECT_PAUSE: Duration = Duration::from_millis(200);

#[derive(Clone)]
pub struct Client {
    connection: Connection,
    name: String,
}

impl Client {
    pub fn new(args: &ClientArgs) -> Result<Client> {
        let remote = args.remote()?;
        Ok(Client {
            connection: remote.connection(&args.token(&remote)?),
            name: format!("the coordinator at {}", remote.url),
        })
    }

    pub fn explain(&self, status: Status) -> Failure {
        failure_of(&status, &self.name)
    }

    pub fn files(&self) -> FilesClient<Connection> {
        FilesClient::new(self.connection.clone()).max_decoding_message_size(MOST_MESSAGE_BYTES)
    }

    fn jobs(&self) -> JobsClient<Connection> {
        JobsClient::new(self.connection.clone()).max_decoding_message_size(MOST_MESSAGE_BYTES)
    }

    fn job(&self, answer: Result<Option<v1::Job>, Status>) -> Result<JobStatus> {
        answer.map_err(|status| self.explain(status))?.unwrap_or_default().try_into()
    }

    pub async fn submit(&self, request: v1::SubmitJobRequest) -> Result<JobStatus> {
        self.job(self.jobs().submit_job(request).await.map(|answer| answer.into_inner().job))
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

    /// Shows `observe` each state of a job but the last, which it returns. Once it has seen the job, it outlasts
    /// a broken connection.
    pub async fn watch(&self, id: JobId, mut observe: impl FnMut(JobStatus)) -> Result<JobStatus> {
        let mut last_heard: Option<Instant> = None;
        loop {
            let broken = match self.jobs().watch_job(v1::WatchJobRequest { id: id.0 }).await {
                Err(status) => status,
                Ok(mut answer) => {
                    let status = loop {
                        match answer.get_mut().message().await {
                            Ok(Some(update)) => match self.job(Ok(update.job))? {
                                job if job.state == JobState::Running => observe(job),
                                job => return Ok(job),
                            },
                            Ok(None) => break Status::unavailable("it stopped answering"),
                            Err(status) => break status,
                        }
                    };
                    last_heard = Some(Instant::now());
                    status
                }
            };
            let is_final = matches!(broken.code(), Code::NotFound | Code::Unauthenticated);
            if is_final || last_heard.is_none_or(|heard| heard.elapsed() > RECONNECT_PATIENCE) {
                return Err(self.explain(broken));
            }
            tokio::time::sleep(RECONNECT_PAUSE).await;
        }
    }

    pub async fn workers(&self) -> Result<Vec<v1::Worker>> {
        let answer = WorkersClient::new(self.connection.clone()).list_workers(v1::ListWorkersRequest {}).await;
        Ok(answer.map_err(|status| self.explain(status))?.into_inner().workers)
    }
}
