//! Serves this worker's shuffle files to the others.

use std::sync::Arc;

use bytes::Bytes;
use tenon_engine::{Buffer, Frames, StoredFrames};
use tenon_model::AttemptId;
use tenon_proto::v1::shuffle_server::Shuffle;
use tenon_proto::v1::{FetchPartitionRequest, FetchPartitionResponse};
use tenon_proto::{Streamed, stream_from_thread};
use tokio::sync::Semaphore;
use tonic::{Request, Response, Status};

use crate::Worker;

/// Bounds the memory, threads and open files that serving takes.
const MOST_STREAMS: usize = 32;

pub struct ShuffleService {
    worker: Arc<Worker>,
    streams: Arc<Semaphore>,
}

impl ShuffleService {
    pub fn new(worker: Arc<Worker>) -> Self {
        ShuffleService { worker, streams: Arc::new(Semaphore::new(MOST_STREAMS)) }
    }
}

#[tonic::async_trait]
impl Shuffle for ShuffleService {
    type FetchPartitionStream = Streamed<FetchPartitionResponse>;

    async fn fetch_partition(
        &self,
        request: Request<FetchPartitionRequest>,
    ) -> Result<Response<Self::FetchPartitionStream>, Status> {
        let FetchPartitionRequest { attempts, partition } = request.into_inner();
        let attempts: Vec<AttemptId> = attempts.into_iter().map(AttemptId).collect();
        let files = self.worker.held_files(&attempts).map_err(|_| Status::not_found("its worker no longer has it"))?;
        let permit = self.streams.clone().acquire_owned().await;
        Ok(Response::new(stream_from_thread(move |send| {
            let _permit = permit;
            let (mut frames, mut frame, mut sent) =
                (StoredFrames::of_partition(files, partition as usize), Buffer::default(), 0);
            while let Some(maker) = frames.next(&mut frame)? {
                let frame = Bytes::from_owner(std::mem::take(&mut frame));
                send(FetchPartitionResponse { attempt: maker.unwrap_or_default().0, frame, frames_sent: None })?;
                sent += 1;
            }
            send(FetchPartitionResponse { frames_sent: Some(sent), ..Default::default() })
        })))
    }
}
