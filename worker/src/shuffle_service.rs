//! Serves this worker's shuffle files to the others.

use std::sync::Arc;

use bytes::Bytes;
use tenon_engine::{Frames, StoredFrames};
use tenon_model::{AttemptId, Failure, Result};
use tenon_proto::v1::shuffle_server::Shuffle;
use tenon_proto::v1::{FetchPartitionRequest, FetchPartitionResponse};
use tenon_proto::{Streamed, status_of};
use tenon_scalar::Buffer;
use tokio::sync::{Semaphore, mpsc};
use tonic::{Request, Response, Status};

use crate::worker::Worker;

/// Bounds the threads and open files that serving takes. A stream that waits for its reader takes neither.
const MAX_READS: usize = 16;
const FRAMES_IN_A_READ: usize = 4;

pub struct ShuffleService {
    worker: Arc<Worker>,
    reads: Arc<Semaphore>,
}

impl ShuffleService {
    pub fn new(worker: Arc<Worker>) -> Self {
        ShuffleService { worker, reads: Arc::new(Semaphore::new(MAX_READS)) }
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
        let ((sender, receiver), reads) = (mpsc::channel(1), self.reads.clone());
        tokio::spawn(async move {
            let end = send_frames(StoredFrames::of_partition(files, partition as usize), &reads, &sender).await;
            let _ = sender
                .send(
                    end.map(|sent| FetchPartitionResponse { frames_sent: Some(sent), ..Default::default() })
                        .map_err(status_of),
                )
                .await;
        });
        Ok(Response::new(receiver.into()))
    }
}

async fn send_frames(
    mut frames: StoredFrames,
    reads: &Semaphore,
    sender: &mpsc::Sender<Result<FetchPartitionResponse, Status>>,
) -> Result<u64> {
    let mut sent = 0;
    loop {
        let permit = reads.acquire().await;
        let read;
        (read, frames) = tokio::task::spawn_blocking(|| (read_some(&mut frames), frames)).await.map_err(Failure::io)?;
        drop(permit);
        let read = read?;
        let is_last = read.len() < FRAMES_IN_A_READ;
        for frame in read {
            sender.send(Ok(frame)).await.map_err(|_| Failure::cancelled())?;
            sent += 1;
        }
        if is_last {
            return Ok(sent);
        }
    }
}

fn read_some(frames: &mut StoredFrames) -> Result<Vec<FetchPartitionResponse>> {
    let next = || {
        let mut frame = Buffer::default();
        let producer = frames.next(&mut frame).transpose()?;
        Some(producer.map(|producer| FetchPartitionResponse {
            attempt: producer.unwrap_or_default().0,
            frame: Bytes::from_owner(frame),
            frames_sent: None,
        }))
    };
    let read = std::iter::from_fn(next).take(FRAMES_IN_A_READ).collect();
    frames.close();
    read
}
