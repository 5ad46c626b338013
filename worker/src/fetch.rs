//! A worker's connections for data, and the broadcast files that it pulls over them.

use std::collections::{HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tenon_model::{Control, Failure, InputFile, Peer, Result, StoredFile};
use tenon_proto::v1::FetchBroadcastRequest;
use tenon_proto::v1::cluster_client::ClusterClient;
use tenon_proto::{Connection, Remote, Token, failure_of};
use tenon_storage::ContentCache;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tonic::Status;

/// The name in a certificate that a worker has made for itself. Peers trust that one certificate, not the name.
pub const SELF_SIGNED_NAME: &str = "worker.tenon.invalid";
const MAX_PEER_CONNECTIONS: usize = 128;

/// Lets a task's thread wait for a call, until the task is cancelled.
pub struct Waiter {
    pub runtime: Handle,
    cancelled: CancellationToken,
    control: Arc<Control>,
}

impl Waiter {
    pub fn new(cancelled: CancellationToken, control: Arc<Control>) -> Self {
        Waiter { runtime: Handle::current(), cancelled, control }
    }

    pub fn wait<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
        explain: impl Fn(&Status) -> Failure,
    ) -> Result<T> {
        let answer = self.runtime.block_on(self.cancelled.run_until_cancelled(call));
        self.control.note_progress();
        answer.ok_or_else(Failure::cancelled)?.map_err(|status| explain(&status))
    }
}

pub struct Network {
    /// Separate from the control connection, whose pings must not queue behind data.
    pub coordinator: Connection,
    pub token: Token,
    /// The CA certificate for peers whose certificates are not self-signed.
    pub authority: Option<String>,
    pub broadcasts: ContentCache,
    pub window: u32,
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

    pub fn connection_to(&self, peer: &Peer) -> Result<Connection> {
        let mut peers = self.peers.lock();
        if let Some(connection) = peers.get(peer) {
            return Ok(connection.clone());
        }
        let remote = match &peer.certificate {
            Some(own) => Remote::new(&peer.url, Some(own), Some(SELF_SIGNED_NAME)),
            None => Remote::new(&peer.url, self.authority.as_deref().filter(|_| peer.url.starts_with("https")), None),
        };
        if peers.len() >= MAX_PEER_CONNECTIONS {
            peers.extract_if(|_, _| true).next();
        }
        Ok(peers.entry(peer.clone()).or_insert(remote?.with_window(self.window).connection(&self.token)).clone())
    }
}
