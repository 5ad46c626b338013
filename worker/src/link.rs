//! A worker as a process of its own: it serves its shuffle files and stays attached to the coordinator.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tenon_model::{Failure, Notice, Peer, Result};
use tenon_proto::v1::AttachRequest;
use tenon_proto::v1::cluster_client::ClusterClient;
use tenon_proto::v1::shuffle_server::ShuffleServer;
use tenon_proto::{Identity, Listener, MAX_MESSAGE_BYTES, Remote, Token, failure_of, pack, unpack};
use tenon_storage::ContentCache;
use tokio::sync::mpsc;
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::{Code, Status};
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::fetch::{Network, SELF_SIGNED_NAME};
use crate::orders::Disconnect;
use crate::partitions::STREAMS_AHEAD;
use crate::shuffle_service::ShuffleService;
use crate::worker::{Resources, Worker};

const BROADCAST_CACHE_BYTES: u64 = 4 << 30;
const MAX_WINDOW: u64 = 32 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const MAX_PAUSE: Duration = Duration::from_secs(1);

/// How a worker joins a cluster.
pub struct Membership {
    pub coordinator: Remote,
    pub token: Token,
    pub authority: Option<String>,
    pub listen: SocketAddr,
    pub advertise: Option<String>,
    /// Serves health alone, without TLS, since probes cannot check a self-signed certificate.
    pub health_listen: Option<SocketAddr>,
    pub identity: Option<Identity>,
    pub plaintext: bool,
    /// Must be the coordinator's.
    pub build: &'static str,
}

/// Works until it is refused, or until `drain` is cancelled and the coordinator has no more need of it.
pub async fn run(resources: Resources, membership: Membership, drain: CancellationToken) -> Result<()> {
    let Membership { coordinator, token, authority, listen, advertise, health_listen, identity, plaintext, build } =
        membership;
    // The coordinator hands this certificate to the other workers, so TLS between them needs no set-up.
    let makes_its_own = identity.is_none() && coordinator.uses_tls();
    let own = makes_its_own.then(|| Identity::self_signed(&[SELF_SIGNED_NAME.to_owned()])).transpose()?;
    let identity = identity.or(own.clone());
    let listener = Listener::bind(listen, identity.as_ref(), plaintext)?;
    let scheme = if identity.is_some() { "https" } else { "http" };
    let url = format!("{scheme}://{}", advertise.unwrap_or_else(|| listener.address.to_string()));
    tracing::info!(address = %listener.address, "listening");

    let window = (resources.memory_limit / 64).clamp(1 << 20, MAX_WINDOW);
    let broadcasts = ContentCache::new(resources.temp.path()?.join("broadcast"), BROADCAST_CACHE_BYTES);
    let network = Network {
        coordinator: coordinator.connection(&token),
        token: token.clone(),
        authority,
        broadcasts,
        window: window as u32,
        peers: Default::default(),
    };
    let peer = Peer { url, certificate: own.map(|own| own.certificate) };
    let worker = {
        let local = Worker::new(resources);
        let windows = window * (local.budget.threads + STREAMS_AHEAD) as u64;
        Arc::new(Worker {
            peer,
            network: Some(network),
            budget: local.budget.less(windows.min(local.budget.bytes / 2)),
            ..local
        })
    };

    let (health, health_service) = tonic_health::server::health_reporter();
    let probes = async {
        let Some(address) = health_listen else { return std::future::pending().await };
        Listener::bind(address, None, true)?.serve(Routes::new(health_service.clone())).await
    };
    let routes = Routes::new(health_service.clone())
        .add_service(ShuffleServer::with_interceptor(ShuffleService::new(worker.clone()), token.guard()));
    let link = Link { worker, coordinator, token, health, drain, build };
    tokio::select! {
        served = listener.serve(routes) => served,
        served = probes => served,
        left = link.stay_attached() => left,
    }
}

struct Link {
    worker: Arc<Worker>,
    coordinator: Remote,
    token: Token,
    health: HealthReporter,
    drain: CancellationToken,
    build: &'static str,
}

impl Link {
    async fn stay_attached(&self) -> Result<()> {
        let mut pause = FIRST_PAUSE;
        while !self.drain.is_cancelled() {
            self.health.set_service_status("", ServingStatus::NotServing).await;
            match self.attach().await {
                Ok(Disconnect::Released) => break,
                Ok(Disconnect::Disconnected) => {
                    tracing::warn!("lost the coordinator; connecting again");
                    pause = FIRST_PAUSE;
                }
                Err(status) if matches!(status.code(), Code::Unauthenticated | Code::FailedPrecondition) => {
                    return Err(Failure::io(format!("the coordinator refuses this worker: {}", status.message())));
                }
                Err(status) if pause == FIRST_PAUSE => {
                    tracing::warn!("{}; trying again", failure_of(&status, &self.coordinator.url))
                }
                Err(_) => {}
            }
            self.drain.run_until_cancelled(tokio::time::sleep(pause)).await;
            pause = (2 * pause).min(MAX_PAUSE);
        }
        Ok(())
    }

    async fn attach(&self) -> Result<Disconnect, Status> {
        let (notices, outgoing) = mpsc::unbounded_channel();
        let _ = notices.send(AttachRequest { version: self.build.to_owned(), body: pack(&self.worker.profile()) });
        let notify = |notice: Notice| drop(notices.send(AttachRequest { version: String::new(), body: pack(&notice) }));
        let mut client =
            ClusterClient::new(self.coordinator.connection(&self.token)).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let mut incoming = client.attach(UnboundedReceiverStream::new(outgoing)).await?.into_inner();
        tracing::info!(coordinator = self.coordinator.url, "attached");
        self.health.set_service_status("", ServingStatus::Serving).await;

        let (orders, received) = mpsc::unbounded_channel();
        let relay = async {
            while let Ok(Some(message)) = incoming.message().await
                && let Ok(order) = unpack(&message.body)
            {
                let _ = orders.send(order);
            }
            drop(orders);
            // An attempt that is stuck keeps the worker from attaching again, and probes should see that.
            self.health.set_service_status("", ServingStatus::NotServing).await;
            std::future::pending().await
        };
        let announce_drain = async {
            self.drain.cancelled().await;
            tracing::info!("draining");
            notify(Notice::Draining);
            std::future::pending().await
        };
        tokio::select! {
            parting = self.worker.serve(received, notify) => Ok(parting),
            never = relay => never,
            never = announce_drain => never,
        }
    }
}
