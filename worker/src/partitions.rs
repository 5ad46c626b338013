//! A task's partitions, from this worker's own files and from the others'. Calls are made ahead of need, so
//! that the next frames are already arriving while these are being joined.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tenon_engine::{FrameProducer, Frames, StoredFrames};
use tenon_model::{AttemptId, Failure, Producer, Result, Task};
use tenon_proto::v1::shuffle_client::ShuffleClient;
use tenon_proto::v1::{FetchPartitionRequest, FetchPartitionResponse};
use tenon_proto::{MAX_MESSAGE_BYTES, failure_of};
use tenon_scalar::Buffer;
use tokio_util::task::AbortOnDropHandle;
use tonic::{Response, Status, Streaming};

use crate::fetch::{Network, Waiter};
use crate::worker::{Worker, lost};

pub const STREAMS_AHEAD: usize = 3;

type Call = AbortOnDropHandle<Result<Response<Streaming<FetchPartitionResponse>>, Status>>;

/// One producer's portion of one partition of one input.
#[derive(Clone, Copy, PartialEq)]
struct Portion {
    input: usize,
    partition: usize,
    producer: usize,
}

pub struct Puller<'a> {
    worker: &'a Worker,
    task: &'a Task,
    waiter: &'a Waiter,
    /// The portions on other workers, in the order in which they will be read.
    upcoming: Mutex<VecDeque<(Portion, Option<Call>)>>,
}

impl<'a> Puller<'a> {
    pub fn new(worker: &'a Worker, task: &'a Task, waiter: &'a Waiter) -> Self {
        let puller = Puller { worker, task, waiter, upcoming: Mutex::default() };
        let portions =
            task.work.shuffle_reads().into_iter().flat_map(|(input, partition)| puller.portions(input, partition));
        let upcoming =
            portions.filter(|&portion| puller.network_for(portion).is_some()).map(|portion| (portion, None)).collect();
        *puller.upcoming.lock() = upcoming;
        puller
    }

    pub fn open(&self, input: usize, partition: usize) -> Box<dyn Frames + '_> {
        Box::new(PartitionFrames { puller: self, waiting: self.portions(input, partition).into_iter(), current: None })
    }

    /// Reducers start at different producers, so that they do not all queue at one.
    fn portions(&self, input: usize, partition: usize) -> Vec<Portion> {
        // A join that only looks for duplicate keys has no probe side.
        let count = self.task.producers.get(input).map_or(0, Vec::len);
        (0..count).map(|nth| Portion { input, partition, producer: (nth + partition) % count }).collect()
    }

    fn producer(&self, portion: Portion) -> &'a Producer {
        &self.task.producers[portion.input][portion.producer]
    }

    fn network_for(&self, portion: Portion) -> Option<&'a Network> {
        self.worker.network.as_ref().filter(|_| !self.worker.holds_any(&self.producer(portion).attempts))
    }

    fn open_portion(&self, portion: Portion) -> Result<Box<dyn Frames + 'a>> {
        let producer = self.producer(portion);
        let Some(network) = self.network_for(portion) else {
            let files = self.worker.held_files(&producer.attempts)?;
            return Ok(Box::new(StoredFrames::of_partition(files, portion.partition).reading_ahead()));
        };
        let mut upcoming = self.upcoming.lock();
        let ahead =
            upcoming.iter().position(|(other, _)| *other == portion).and_then(|index| upcoming.remove(index)?.1);
        let call = ahead.map_or_else(|| self.call(network, portion), Ok)?;
        for (portion, call) in upcoming.iter_mut().take(STREAMS_AHEAD).filter(|(_, call)| call.is_none()) {
            *call = Some(self.call(network, *portion)?);
        }
        drop(upcoming);
        let answer = async { call.await.unwrap_or_else(|error| Err(Status::internal(error.to_string()))) };
        let frames = self.waiter.wait(answer, |status| unreachable_producer(producer, status))?.into_inner();
        Ok(Box::new(RemoteFrames { producer, waiter: self.waiter, frames, received: 0 }))
    }

    fn call(&self, network: &Network, portion: Portion) -> Result<Call> {
        let (producer, _in_runtime) = (self.producer(portion), self.waiter.runtime.enter());
        let mut client =
            ShuffleClient::new(network.connection_to(&producer.peer)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let request = FetchPartitionRequest {
            attempts: producer.attempts.iter().map(|attempt| attempt.0).collect(),
            partition: portion.partition as u32,
        };
        Ok(AbortOnDropHandle::new(tokio::spawn(async move { client.fetch_partition(request).await })))
    }
}

struct PartitionFrames<'p, 'a> {
    puller: &'p Puller<'a>,
    waiting: std::vec::IntoIter<Portion>,
    current: Option<Box<dyn Frames + 'a>>,
}

impl Frames for PartitionFrames<'_, '_> {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<FrameProducer>> {
        loop {
            if let Some(maker) = self.current.as_mut().map(|frames| frames.next(out)).transpose()?.flatten() {
                return Ok(Some(maker));
            }
            self.current = self.waiting.next().map(|portion| self.puller.open_portion(portion)).transpose()?;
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
    fn next(&mut self, out: &mut Buffer) -> Result<Option<FrameProducer>> {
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
