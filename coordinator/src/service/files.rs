//! A client's own files: its uploads, and the outputs that wait for it.

use std::io::{self, BufWriter, Write};

use tenon_formats::merge_pieces;
use tenon_model::{Cannot, Failure, JobId, Result};
use tenon_proto::v1::files_server::Files;
use tenon_proto::{CHUNK_BYTES, Sender, Streamed, failure_of, status_of, stream_from_thread, v1};
use tenon_storage::Delivery;
use tokio::runtime::Handle;
use tonic::{Request, Response, Status, Streaming};

use super::state::{Answer, Service};

#[tonic::async_trait]
impl Files for Service {
    type DownloadStream = Streamed<v1::DownloadResponse>;

    async fn find_missing(&self, request: Request<v1::FindMissingRequest>) -> Answer<v1::FindMissingResponse> {
        let missing = self.blocking(|service| {
            let digests = request.into_inner().digests.into_iter();
            digests
                .filter_map(|digest| {
                    service.registry.shared.uploads.touch(&digest).map(|found| (!found).then_some(digest)).transpose()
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
                let begin =
                    || service.registry.shared.uploads.receive(&chunk.digest, service.registry.runner.temp.path()?);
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
        let (role, v1::DownloadRequest { job_id, as_parts, .. }) =
            (request.get_ref().plain_role().map_err(status_of)?, request.into_inner());
        let handover =
            self.registry.handover(JobId(job_id)).filter(|handover| handover.deliveries().contains_key(&role));
        let handover = handover.ok_or_else(|| {
            Status::not_found(format!(
                "the output of job {job_id} has been collected or has expired; to run it again, use a new request id"
            ))
        })?;
        Ok(Response::new(stream_from_thread(move |send| send_delivery(&handover.deliveries()[&role], as_parts, send))))
    }

    async fn release(&self, request: Request<v1::ReleaseRequest>) -> Answer<v1::ReleaseResponse> {
        let registry = self.registry.clone();
        tokio::task::spawn_blocking(move || registry.release(JobId(request.get_ref().job_id)));
        Ok(Response::new(v1::ReleaseResponse {}))
    }
}

fn send_delivery(delivery: &Delivery, as_parts: bool, send: &mut Sender<v1::DownloadResponse>) -> Result<()> {
    if !as_parts && delivery.pieces.iter().any(|piece| piece.folder.is_some()) {
        return Err(Failure::usage("a partitioned output cannot be downloaded as one file; set as_parts"));
    }
    let mut out = BufWriter::with_capacity(CHUNK_BYTES, Chunks { part: 0, folder: None, send });
    let mut write = || {
        if !as_parts || delivery.pieces.is_empty() {
            delivery.write_whole(merge_pieces, &mut out)?;
        }
        for (part, piece) in (0..).zip(delivery.pieces.iter().filter(|_| as_parts)) {
            out.flush()?;
            out.get_mut().part = part;
            out.get_mut().folder.clone_from(&piece.folder);
            io::copy(&mut piece.open()?, &mut out)?;
        }
        out.flush()
    };
    write().cannot("send", "the output")?;
    let Chunks { part, send, .. } = out.get_mut();
    send(v1::DownloadResponse { part: *part, extension: delivery.extension.clone(), last: true, ..Default::default() })
}

struct Chunks<'a, 'b> {
    part: u32,
    folder: Option<String>,
    send: &'a mut Sender<'b, v1::DownloadResponse>,
}

impl Write for Chunks<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let data = bytes[..bytes.len().min(CHUNK_BYTES)].to_vec();
        let (count, folder) = (data.len(), self.folder.clone());
        (self.send)(v1::DownloadResponse { part: self.part, folder, data: data.into(), ..Default::default() })
            .map(|()| count)
            .map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
