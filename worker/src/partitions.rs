//! A task's partitions, from this worker's own files and from the others'. Calls are made ahead of need, so
//! that the next frames are already arriving while these are being joined.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tenon_engine::{Buffer, Frames, StoredFrames};
use tenon_model::{AttemptId, Failure, Producer, Result, Task};
use tenon_proto::v1::shuffle_client::ShuffleClient;
use tenon_proto::v1::{FetchPartitionRequest, FetchPartitionResponse};
use tenon_proto::{MOST_MESSAGE_BYTES, failure_of};
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};

use crate::fetch::{Network, Waiter};
use crate::{Worker, lost};

pub const STREAMS_AHEAD: usize = 3;

type Call = AbortOnDropHandle<Result<Response<Streaming<FetchPartitionResponse>>, Status>>;

/// One producer's share of one partition of one input.
#[derive(Clone, Copy, PartialEq)]
struct Share {
    input: usize,
    partition: usize,
    producer: usize,
}

pub struct Puller<'a> {
    worker: &'a Worker,
    task: &'a Task,
    waiter: &'a Waiter,
    /// The shares on other workers, in the order in which they will be read.
    upcoming: Mutex<VecDeque<(Share, Option<Call>)>>,
}

impl<'a> Puller<'a> {
    pub fn new(worker: &'a Worker, task: &'a Task, waiter: &'a Waiter) -> Self {
        let puller = Puller { worker, task, waiter, upcoming: Mutex::default() };
        let shares = task
            .work
            .step
            .reads(task.producers.len())
            .into_iter()
            .flat_map(|(input, partition)| puller.shares(input, partition));
        let upcoming = shares.filter(|&share| puller.network_for(share).is_some()).map(|share| (share, None)).collect();
        *puller.upcoming.lock() = upcoming;
        puller
    }

    pub fn open(&self, input: usize, partition: usize) -> Box<dyn Frames + '_> {
        Box::new(PartitionFrames { puller: self, waiting: self.shares(input, partition).into_iter(), current: None })
    }

    /// Reducers start at different producers, so that they do not all queue at one.
    fn shares(&self, input: usize, partition: usize) -> Vec<Share> {
        let count = self.task.producers[input].len();
        (0..count).map(|nth| Share { input, partition, producer: (nth + partition) % count }).collect()
    }

    fn producer(&self, share: Share) -> &'a Producer {
        &self.task.producers[share.input][share.producer]
    }

    fn network_for(&self, share: Share) -> Option<&'a Network> {
        self.worker.network.as_ref().filter(|_| !self.worker.holds_any(&self.producer(share).attempts))
    }

    fn open_share(&self, share: Share) -> Result<Box<dyn Frames + 'a>> {
        let producer = self.producer(share);
        let Some(network) = self.network_for(share) else {
            let files = self.worker.held_files(&producer.attempts)?;
            return Ok(Box::new(StoredFrames::of_partition(files, share.partition).reading_ahead()));
        };
        let mut upcoming = self.upcoming.lock();
        let ahead = upcoming.iter().position(|(other, _)| *other == share).and_then(|index| upcoming.remove(index)?.1);
        let call = ahead.map_or_else(|| self.call(network, share), Ok)?;
        for (share, call) in upcoming.iter_mut().take(STREAMS_AHEAD).filter(|(_, call)| call.is_none()) {
            *call = Some(self.call(network, *share)?);
        }
        drop(upcoming);
        let answer = async { call.await.unwrap_or_else(|error| Err(Status::internal(error.to_string()))) };
        let frames = self.waiter.wait(answer, |status| unreachable_producer(producer, status))?.into_inner();
        Ok(Box::new(RemoteFrames { producer, waiter: self.waiter, frames, received: 0 }))
    }

    fn call(&self, network: &Network, share: Share) -> Result<Call> {
        let (producer, _in_runtime) = (self.producer(share), self.waiter.runtime.enter());
        let mut client =
            ShuffleClient::new(network.connection_to(&producer.peer)?).max_decoding_message_size(MOST_MESSAGE_BYTES);
        let request = FetchPartitionRequest {
            attempts: producer.attempts.iter().map(|attempt| attempt.0).collect(),
            partition: share.partition as u32,
        };
        Ok(AbortOnDropHandle::new(tokio::spawn(async move { client.fetch_partition(request).await })))
    }
}

struct PartitionFrames<'p, 'a> {
    puller: &'p Puller<'a>,
    waiting: std::vec::IntoIter<Share>,
    current: Option<Box<dyn Frames + 'a>>,
}

impl Frames for PartitionFrames<'_, '_> {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<Option<AttemptId>>> {
        loop {
            if let Some(maker) = self.current.as_mut().map(|frames| frames.next(out)).transpose()?.flatten() {
                return Ok(Some(maker));
            }
            self.current = self.waiting.next().map(|share| self.puller.open_share(share)).transpose()?;
            if self.current.is_none() {
                return Ok(None);
            }
        }
    }
}

struct RemoteFrames<'a> {
    producer: &'a Producer,
    waiter: &'a Waiter,
    frames: Streaming<FetchPartitionResponse>,
    received: u64,
}

impl Frames for RemoteFrames<'_> {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<Option<AttemptId>>> {
        let producer = self.producer;
        let mut receive = || self.waiter.wait(self.frames.message(), |status| unreachable_producer(producer, status));
        match receive()? {
            Some(FetchPartitionResponse { attempt, frame, frames_sent: None }) => {
                self.received += 1;
                out.extend(&frame);
                Ok(Some(Some(AttemptId(attempt))))
            }
            // Reading to the very end spares the server a reset stream.
            Some(end) if end.frames_sent == Some(self.received) => receive().map(|_| None),
            _ => Err(lost(&producer.attempts, "its stream was cut off")),
        }
    }
}

fn unreachable_producer(producer: &Producer, status: &Status) -> Failure {
    lost(&producer.attempts, failure_of(status, &producer.peer.url).message)
}
