//! What workers call.

use std::net::SocketAddr;
use std::pin::Pin;

use tenon_model::{JobId, Result, WorkerProfile, quoted};
use tenon_proto::v1::cluster_server::Cluster;
use tenon_proto::{CHUNK_BYTES, Streamed, pack, stream_from_thread, unpack, v1};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tokio_stream::{Stream, StreamExt};
use tonic::{Request, Response, Status, Streaming};

use super::state::{Answer, Service};

#[tonic::async_trait]
impl Cluster for Service {
    type AttachStream = Pin<Box<dyn Stream<Item = Result<v1::AttachResponse, Status>> + Send>>;
    type FetchBroadcastStream = Streamed<v1::FetchBroadcastResponse>;

    async fn attach(&self, request: Request<Streaming<v1::AttachRequest>>) -> Answer<Self::AttachStream> {
        let caller = request.remote_addr();
        let mut notices = request.into_inner();
        let hello = notices.message().await?.unwrap_or_default();
        let build = self.registry.shared.journal.build;
        if hello.version != build {
            let theirs = quoted(&hello.version);
            return Err(Status::failed_precondition(format!(
                "it is version {theirs} and the coordinator is {build}; run one version everywhere"
            )));
        }
        let mut profile: WorkerProfile = unpack(&hello.body)?;
        profile.peer.url = reachable_url(profile.peer.url, caller);
        let (link, orders) = self.registry.runner.dispatcher.attach(profile);
        tokio::spawn(async move {
            while let Ok(Some(message)) = notices.message().await
                && let Ok(notice) = unpack(&message.body)
            {
                link.notify(notice);
            }
        });
        let orders = UnboundedReceiverStream::new(orders).map(|order| Ok(v1::AttachResponse { body: pack(&order) }));
        Ok(Response::new(Box::pin(orders)))
    }

    async fn fetch_broadcast(&self, request: Request<v1::FetchBroadcastRequest>) -> Answer<Self::FetchBroadcastStream> {
        let digest = request.into_inner().digest;
        let any_job = (digest.clone(), JobId(0))..=(digest, JobId(u64::MAX));
        let file = self.registry.shared.broadcasts.lock().range(any_job).next_back().map(|(_, file)| file.clone());
        let file = file.ok_or_else(|| Status::unavailable("no running job broadcasts that file"))?;
        let store = self.registry.runner.store.clone();
        Ok(Response::new(stream_from_thread(move |send| {
            store.read_in_chunks(&file, CHUNK_BYTES, |data, _| send(v1::FetchBroadcastResponse { data: data.into() }))
        })))
    }

    async fn read_range(&self, request: Request<v1::ReadRangeRequest>) -> Answer<v1::ReadRangeResponse> {
        let v1::ReadRangeRequest { file, start, end } = request.into_inner();
        let file = unpack(&file)?;
        let data = self.blocking(move |service| service.registry.runner.store.relay_read(&file, start..end)).await?;
        Ok(Response::new(v1::ReadRangeResponse { data: data.into() }))
    }

    async fn write_piece(&self, request: Request<v1::WritePieceRequest>) -> Answer<v1::WritePieceResponse> {
        let v1::WritePieceRequest { path, offset, data } = request.into_inner();
        self.blocking(move |service| service.registry.runner.store.relay_write(&path, offset, &data)).await?;
        Ok(Response::new(v1::WritePieceResponse {}))
    }
}

/// A worker that listens on every interface is reached at the address that it called from.
fn reachable_url(url: String, caller: Option<SocketAddr>) -> String {
    let replaced = url.split_once("://").zip(caller).and_then(|((scheme, address), caller)| {
        let listening = address.parse::<SocketAddr>().ok().filter(|address| address.ip().is_unspecified())?;
        Some(format!("{scheme}://{}", SocketAddr::new(caller.ip().to_canonical(), listening.port())))
    });
    replaced.unwrap_or(url)
}
