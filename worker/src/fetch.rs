//! What a task pulls over the network: broadcast files from the coordinator, and partitions from other workers.

use std::collections::{HashMap, HashSet};
use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_engine::{Buffer, ContentCache, Frames, StoredFrames};
use tenon_model::{AttemptId, Failure, FailureKind, InputFile, Peer, Producer, Result, StoredFile};
use tenon_proto::v1::cluster_client::ClusterClient;
use tenon_proto::v1::shuffle_client::ShuffleClient;
use tenon_proto::v1::{FetchBroadcastRequest, FetchPartitionRequest, FetchPartitionResponse};
use tenon_proto::{Connection, MOST_MESSAGE_BYTES, Remote, Token, failure_of};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::{Status, Streaming};

use crate::Worker;

/// The name in a certificate that a worker has made for itself. Peers trust that one certificate, not the name.
pub const SELF_SIGNED_NAME: &str = "worker.tenon.invalid";
const MOST_PEER_CONNECTIONS: usize = 128;

/// Lets a task's thread wait for a call, until the task is cancelled.
pub struct Waiter {
    runtime: Handle,
    cancelled: CancellationToken,
}

impl Waiter {
    pub fn new(cancelled: CancellationToken) -> Self {
        Waiter { runtime: Handle::current(), cancelled }
    }

    fn wait<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
        explain: impl Fn(&Status) -> Failure,
    ) -> Result<T> {
        let answer = self.runtime.block_on(self.cancelled.run_until_cancelled(call));
        answer.ok_or_else(Failure::cancelled)?.map_err(|status| explain(&status))
    }
}

pub struct Network {
    /// Not the connection of the link, whose pings must not queue behind data.
    pub coordinator: Connection,
    pub token: Token,
    /// Vouches for peers whose certificates are not their own making.
    pub authority: Option<String>,
    pub broadcasts: ContentCache,
    pub peers: Mutex<HashMap<Peer, Connection>>,
}

impl Network {
    /// Returns the files as they lie in the cache, and how many bytes had to be fetched.
    pub fn fetch_broadcast(
        &self,
        broadcast: &[Arc<InputFile>],
        drafts: &Path,
        waiter: &Waiter,
    ) -> Result<(Vec<Arc<InputFile>>, u64)> {
        let (mut files, mut in_use, mut fetched_bytes) = (Vec::new(), HashSet::new(), 0);
        for file in broadcast {
            let digest = file.stored.digest.clone().unwrap_or_default();
            if !self.broadcasts.touch(&digest)? {
                self.fetch_file(&digest, drafts, waiter)?;
                fetched_bytes += file.stored.size;
            }
            let path = self.broadcasts.path(&digest)?.to_string_lossy().into_owned();
            let stored = StoredFile { path, modified: None, ..file.stored.clone() };
            files.push(Arc::new(InputFile { stored, ..InputFile::clone(file) }));
            in_use.insert(digest);
        }
        if fetched_bytes > 0 {
            self.broadcasts.trim(&in_use, Duration::ZERO);
        }
        Ok((files, fetched_bytes))
    }

    fn fetch_file(&self, digest: &str, drafts: &Path, waiter: &Waiter) -> Result<()> {
        let explain = |status: &Status| failure_of(status, "the coordinator");
        let mut client = ClusterClient::new(self.coordinator.clone());
        let request = FetchBroadcastRequest { digest: digest.to_owned() };
        let mut chunks = waiter.wait(client.fetch_broadcast(request), explain)?.into_inner();
        let mut incoming = self.broadcasts.receive(digest, drafts)?;
        while let Some(chunk) = waiter.wait(chunks.message(), explain)? {
            incoming.write(&chunk.data)?;
        }
        incoming.finish(false)
    }

    fn connection_to(&self, peer: &Peer, waiter: &Waiter) -> Result<Connection> {
        let mut peers = self.peers.lock();
        if let Some(connection) = peers.get(peer) {
            return Ok(connection.clone());
        }
        let remote = match &peer.certificate {
            Some(own) => Remote::new(&peer.url, Some(own), Some(SELF_SIGNED_NAME)),
            None => Remote::new(&peer.url, self.authority.as_deref().filter(|_| peer.url.starts_with("https")), None),
        };
        if peers.len() >= MOST_PEER_CONNECTIONS {
            peers.extract_if(|_, _| true).next();
        }
        let _in_runtime = waiter.runtime.enter();
        Ok(peers.entry(peer.clone()).or_insert(remote?.connection(&self.token)).clone())
    }
}

pub fn lost(attempts: &[AttemptId], cause: impl Display) -> Failure {
    Failure::new(FailureKind::ShuffleLost(attempts.to_vec()), format!("a shuffle file is lost: {cause}"))
}

/// One partition, from each producer in turn.
pub struct PartitionFrames<'a> {
    worker: &'a Worker,
    waiter: &'a Waiter,
    partition: usize,
    waiting: Vec<&'a Producer>,
    current: Option<Box<dyn Frames + 'a>>,
}

impl<'a> PartitionFrames<'a> {
    pub fn new(worker: &'a Worker, producers: &'a [Producer], partition: usize, waiter: &'a Waiter) -> Self {
        // Reducers start at different producers, so that they do not all queue at one.
        let mut waiting: Vec<&Producer> = producers.iter().collect();
        waiting.rotate_left(partition % producers.len().max(1));
        PartitionFrames { worker, waiter, partition, waiting, current: None }
    }

    fn open(&self, producer: &'a Producer) -> Result<Box<dyn Frames + 'a>> {
        let Some(network) = self.worker.network.as_ref().filter(|_| !self.worker.holds_any(&producer.attempts)) else {
            return Ok(Box::new(StoredFrames::of_partition(
                self.worker.held_files(&producer.attempts)?,
                self.partition,
            )));
        };
        let mut client = ShuffleClient::new(network.connection_to(&producer.peer, self.waiter)?)
            .max_decoding_message_size(MOST_MESSAGE_BYTES);
        let attempts = producer.attempts.iter().map(|attempt| attempt.0).collect();
        let call = client.fetch_partition(FetchPartitionRequest { attempts, partition: self.partition as u32 });
        let frames = self.waiter.wait(call, |status| unreachable_producer(producer, status))?.into_inner();
        Ok(Box::new(RemoteFrames { producer, waiter: self.waiter, frames, received: 0 }))
    }
}

impl Frames for PartitionFrames<'_> {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<Option<AttemptId>>> {
        loop {
            if let Some(maker) = self.current.as_mut().map(|frames| frames.next(out)).transpose()?.flatten() {
                return Ok(Some(maker));
            }
            self.current = None;
            let Some(producer) = self.waiting.pop() else { return Ok(None) };
            self.current = Some(self.open(producer)?);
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
