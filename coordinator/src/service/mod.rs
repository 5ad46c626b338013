//! The coordinator's gRPC services. All but health need the token.

pub mod cluster;
pub mod files;
pub mod jobs;
pub mod state;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tenon_model::{Failure, Result};
use tenon_proto::v1::cluster_server::ClusterServer;
use tenon_proto::v1::files_server::FilesServer;
use tenon_proto::v1::jobs_server::JobsServer;
use tenon_proto::v1::workers_server::WorkersServer;
use tenon_proto::{DESCRIPTORS, Identity, Listener, MAX_MESSAGE_BYTES, Token};
use tenon_storage::{ContentCache, PRIVATE_FOLDER, Store, TempFolder};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;
use tonic::service::interceptor::InterceptedService;

use self::state::Service;
use crate::dispatcher::Dispatcher;
use crate::job::runner::{Deployment, JobRunner, Shared};
use crate::journal::Journal;
use crate::registry::Registry;
use crate::scheduler::protocol::Policy;
use crate::web;

const UPLOAD_CACHE_BYTES: u64 = 20 << 30;
/// A client has this long between uploading a file and submitting the job that needs it.
const UPLOAD_GRACE: Duration = Duration::from_secs(3600);
const TIDY_EVERY: Duration = Duration::from_secs(60);
const USUAL_HTTP: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 7071);
const MAX_FAILURES_OF_A_TASK: u32 = 8;

pub struct Settings {
    pub data_root: PathBuf,
    pub state_dir: Option<PathBuf>,
    pub s3_prefixes: Vec<String>,
    pub listen: SocketAddr,
    /// Where to serve the web page. `None` for the usual place, if that is free.
    pub http: Option<SocketAddr>,
    pub token: Token,
    pub identity: Option<Identity>,
    pub plaintext: bool,
    pub worker_wait: Duration,
    pub task_timeout: Duration,
    /// The build of Tenon that workers must run.
    pub build: &'static str,
}

/// Serves until `stop` is cancelled.
pub async fn serve(settings: Settings, stop: CancellationToken) -> Result<()> {
    let store = Store::confined_to(&settings.data_root, &settings.s3_prefixes)?;
    let listener = Listener::bind(settings.listen, settings.identity.as_ref(), settings.plaintext)?;
    let web_address = settings.http.unwrap_or(USUAL_HTTP);
    let web_listener = match Listener::bind(web_address, settings.identity.as_ref(), settings.plaintext) {
        Err(failure) if settings.http.is_none() => {
            tracing::warn!("no web page: {failure}; choose an address with --http");
            None
        }
        bound => Some(bound?.with_http1()),
    };
    let private = store.path(PRIVATE_FOLDER);
    let (journal, uploads) = (
        Journal::open(settings.state_dir.as_deref(), settings.build)?,
        ContentCache::new(private.join("uploads"), UPLOAD_CACHE_BYTES),
    );
    let shared = Arc::new(Shared { journal, uploads, broadcasts: Default::default() });
    // Counting from the clock keeps attempt ids apart from those of an earlier run.
    let first_attempt = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
    let dispatcher = Dispatcher::spawn(
        Policy {
            max_failures: MAX_FAILURES_OF_A_TASK,
            worker_wait: settings.worker_wait,
            task_timeout: settings.task_timeout,
        },
        first_attempt,
    );
    let runner = JobRunner {
        store,
        dispatcher,
        temp: Arc::new(TempFolder::new(private)),
        kind: Deployment::Cluster(shared.clone()),
    };
    let runtime = tokio::runtime::Handle::current();
    let registry =
        tokio::task::spawn_blocking(|| Registry::recover(runner, shared, runtime)).await.map_err(Failure::io)??;
    let service = Service { registry };

    tracing::info!(address = %listener.address, "listening");
    let page = web::router(service.registry.clone(), settings.token.clone(), settings.identity.is_some())?;
    let serve_page = async {
        let listener = web_listener?;
        tracing::info!(address = %listener.address, "web page");
        Some(listener.serve(page.into()).await)
    };
    let served = tokio::select! {
            Some(served) = serve_page => served,
            served = listener.serve(service.routes(&settings.token)?) => served,
            () = service.tidy_forever() => Ok(()),
            () = stop.cancelled() => Ok(()),
    () = service.registry.runner.dispatcher.stopped() => Err(Dispatcher::crash()),
        };
    service.registry.runner.temp.remove();
    if service.registry.shared.journal.is_durable {
        if let Err(failure) = &served {
            tracing::error!(%failure, "stopping");
        }
        // Unwinding would fail the jobs and remove their folders, which the next coordinator is to take up.
        std::process::exit(served.is_err().into());
    }
    service.registry.shut_down().await;
    served
}

impl Service {
    fn routes(&self, token: &Token) -> Result<Routes> {
        let reflection = || {
            let builder =
                tonic_reflection::server::Builder::configure().register_encoded_file_descriptor_set(DESCRIPTORS);
            builder.register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let guard = || token.guard();
        Ok(Routes::new(tonic_health::server::health_reporter().1)
            .add_service(InterceptedService::new(
                JobsServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
                guard(),
            ))
            .add_service(InterceptedService::new(
                FilesServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
                guard(),
            ))
            .add_service(InterceptedService::new(
                ClusterServer::new(self.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES),
                guard(),
            ))
            .add_service(InterceptedService::new(WorkersServer::new(self.clone()), guard()))
            .add_service(InterceptedService::new(reflection().build_v1().map_err(Failure::io)?, guard()))
            .add_service(InterceptedService::new(reflection().build_v1alpha().map_err(Failure::io)?, guard())))
    }

    async fn tidy_forever(&self) {
        loop {
            tokio::time::sleep(TIDY_EVERY).await;
            let _ = self
                .blocking(|service| {
                    service.registry.shared.uploads.trim(&service.registry.tidy(), UPLOAD_GRACE);
                    Ok(())
                })
                .await;
        }
    }
}
