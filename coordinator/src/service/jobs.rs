//! What clients call to run jobs and to list workers.

use std::time::Duration;

use tenon_model::{JobId, JobState};
use tenon_proto::v1::jobs_server::Jobs;
use tenon_proto::v1::workers_server::Workers;
use tenon_proto::{Streamed, v1};
use tokio::sync::mpsc;
use tonic::{Request, Response, Status};

use super::state::{Answer, Service};

const USUAL_PAGE: usize = 50;
const MAX_PAGE: usize = 200;
const FASTEST_UPDATES: Duration = Duration::from_millis(100);

#[tonic::async_trait]
impl Jobs for Service {
    type WatchJobStream = Streamed<v1::WatchJobResponse>;

    async fn submit_job(&self, request: Request<v1::SubmitJobRequest>) -> Answer<v1::SubmitJobResponse> {
        self.blocking(|service| Ok(service.registry.submit(request.into_inner()))).await?.map(Response::new)
    }

    async fn get_job(&self, request: Request<v1::GetJobRequest>) -> Answer<v1::GetJobResponse> {
        let job = self.registry.find(JobId(request.get_ref().id))?.status.borrow().clone();
        Ok(Response::new(v1::GetJobResponse { job: Some(job.into()) }))
    }

    async fn list_jobs(&self, request: Request<v1::ListJobsRequest>) -> Answer<v1::ListJobsResponse> {
        let v1::ListJobsRequest { page_size, page_token } = request.into_inner();
        let size = if page_size == 0 { USUAL_PAGE } else { MAX_PAGE.min(page_size as usize) };
        let before = if page_token.is_empty() { Ok(u64::MAX) } else { page_token.parse() };
        let before = before.map_err(|_| Status::invalid_argument("the page token is not one that ListJobs gave"))?;
        let mut jobs = self.registry.list(JobId(before), size + 1);
        let next_page_token = if jobs.len() > size { jobs[size - 1].id.to_string() } else { String::new() };
        jobs.truncate(size);
        Ok(Response::new(v1::ListJobsResponse { jobs: jobs.into_iter().map(Into::into).collect(), next_page_token }))
    }

    async fn watch_job(&self, request: Request<v1::WatchJobRequest>) -> Answer<Self::WatchJobStream> {
        let handle = self.registry.find(JobId(request.get_ref().id))?;
        let (sender, receiver) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut changes = handle.status.subscribe();
            loop {
                let job = changes.borrow_and_update().clone();
                let ended = job.state != JobState::Running;
                if sender.send(Ok(v1::WatchJobResponse { job: Some(job.into()) })).await.is_err() || ended {
                    return;
                }
                let _ = tokio::time::timeout(FASTEST_UPDATES, handle.ended()).await;
                tokio::select! {
                    _ = changes.changed() => {}
                    () = sender.closed() => return,
                }
            }
        });
        Ok(Response::new(receiver.into()))
    }

    async fn cancel_job(&self, request: Request<v1::CancelJobRequest>) -> Answer<v1::CancelJobResponse> {
        let handle = self.registry.find(JobId(request.get_ref().id))?;
        handle.cancel();
        Ok(Response::new(v1::CancelJobResponse { job: Some(handle.ended().await.into()) }))
    }
}

#[tonic::async_trait]
impl Workers for Service {
    async fn list_workers(&self, _: Request<v1::ListWorkersRequest>) -> Answer<v1::ListWorkersResponse> {
        let workers = self.registry.runner.dispatcher.workers().await.unwrap_or_default();
        Ok(Response::new(v1::ListWorkersResponse { workers: workers.into_iter().map(Into::into).collect() }))
    }
}
