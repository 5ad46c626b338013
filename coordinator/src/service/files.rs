use std::fs::File;
use std::io::Read;

use tenon_engine::Delivery;
use tenon_model::{Cannot, Failure, JobId, Result, Role};
use tenon_proto::v1::files_server::Files;
use tenon_proto::{CHUNK_BYTES, Streamed, WireEnum, failure_of, status_of, stream_from_thread, v1};
use tokio::runtime::Handle;
use tonic::{Request, Response, Status, Streaming};

use super::Service;

type Answer<T> = Result<Response<T>, Status>;

#[tonic::async_trait]
impl Files for Service {
    type DownloadStream = Streamed<v1::DownloadResponse>;

    async fn find_missing(&self, request: Request<v1::FindMissingRequest>) -> Answer<v1::FindMissingResponse> {
        let missing = self.blocking(|service| {
            let digests = request.into_inner().digests.into_iter();
            digests
                .filter_map(|digest| {
                    service.files.uploads.touch(&digest).map(|found| (!found).then_some(digest)).transpose()
                })
                .collect()
        });
        Ok(Response::new(v1::FindMissingResponse { digests: missing.await? }))
    }

    async fn upload(&self, request: Request<Streaming<v1::UploadRequest>>) -> Answer<v1::UploadResponse> {
        let (mut chunks, runtime) = (request.into_inner(), Handle::current());
        let received = self.blocking(move |service| {
            let mut current = None;
            while let Some(chunk) =
                runtime.block_on(chunks.message()).map_err(|status| failure_of(&status, "the client"))?
            {
                let begin = || service.files.uploads.receive(&chunk.digest, service.registry.site.temp.path()?);
                let mut incoming = current.take().map_or_else(begin, Ok)?;
                incoming.write(&chunk.data)?;
                if chunk.last {
                    incoming.finish(true)?;
                } else {
                    current = Some(incoming);
                }
            }
            // A cancelled upload looks like a clean end.
            current.map_or(Ok(()), |_| Err(Failure::usage("the upload ended in the middle of a file")))
        });
        received.await.map(|()| Response::new(v1::UploadResponse {}))
    }

    async fn download(&self, request: Request<v1::DownloadRequest>) -> Answer<Self::DownloadStream> {
        let v1::DownloadRequest { job_id, role, as_parts } = request.into_inner();
        let role = Role::from_wire(role).map_err(status_of)?;
        let handover =
            self.registry.handover(JobId(job_id)).filter(|handover| handover.deliveries().contains_key(&role));
        let handover = handover.ok_or_else(|| Status::not_found(format!("job {job_id} keeps no such output")))?;
        Ok(Response::new(stream_from_thread(move |send| send_delivery(&handover.deliveries()[&role], as_parts, send))))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Answer<v1::ReleaseResponse> {
        let registry = self.registry.clone();
        tokio::task::spawn_blocking(move || registry.release(JobId(request.get_ref().job_id)));
        Ok(Response::new(v1::ReleaseResponse {}))
    }
}

fn send_delivery(
    delivery: &Delivery,
    as_parts: bool,
    send: &mut dyn FnMut(v1::DownloadResponse) -> Result<()>,
) -> Result<()> {
    let mut part = 0;
    let stretch = |part: usize, data: Vec<u8>| v1::DownloadResponse {
        part: part as u32,
        data: data.into(),
        ..Default::default()
    };
    for (index, piece) in delivery.pieces.iter().enumerate() {
        part = if as_parts { index } else { 0 };
        let opened = if as_parts || index == 0 { File::open(piece) } else { delivery.open_rows(piece) };
        let file = opened.cannot("read", piece.display())?;
        loop {
            let mut data = Vec::with_capacity(CHUNK_BYTES);
            if (&file).take(CHUNK_BYTES as u64).read_to_end(&mut data).cannot("read", piece.display())? == 0 {
                break;
            }
            send(stretch(part, data))?;
        }
    }
    let rest = if delivery.pieces.is_empty() { delivery.header.clone() } else { Vec::new() };
    send(v1::DownloadResponse { extension: delivery.extension.clone(), last: true, ..stretch(part, rest) })
}
