//! Access to the data root through the coordinator, for a worker that has not mounted it.

use std::ops::Range;

use bytes::Bytes;
use tenon_model::{StoredFile, Upload};
use tenon_proto::v1::cluster_client::ClusterClient;
use tenon_proto::v1::{ReadRangeRequest, WritePieceRequest};
use tenon_proto::{Connection, MAX_MESSAGE_BYTES, failure_of, pack};
use tenon_storage::{RemoteStore, Reply};

pub struct Relay(ClusterClient<Connection>);

impl Relay {
    pub fn new(coordinator: Connection) -> Self {
        Relay(ClusterClient::new(coordinator).max_decoding_message_size(MAX_MESSAGE_BYTES))
    }
}

impl RemoteStore for Relay {
    fn read(&self, file: &StoredFile, range: Range<u64>) -> Reply<Bytes> {
        let (mut client, request) =
            (self.0.clone(), ReadRangeRequest { file: pack(file), start: range.start, end: range.end });
        Box::pin(async move {
            Ok(client
                .read_range(request)
                .await
                .map_err(|status| failure_of(&status, "the coordinator"))?
                .into_inner()
                .data)
        })
    }

    fn begin(&self, _: &str) -> Reply<String> {
        Box::pin(async { Ok(String::new()) })
    }

    fn put(&self, upload: &Upload, _: usize, offset: u64, data: Bytes) -> Reply<String> {
        let (mut client, request) = (self.0.clone(), WritePieceRequest { path: upload.path.clone(), offset, data });
        Box::pin(async move {
            client
                .write_piece(request)
                .await
                .map(|_| String::new())
                .map_err(|status| failure_of(&status, "the coordinator"))
        })
    }

    /// There is nothing to abort: the piece is removed with its job's folder.
    fn abort(&self, _: &Upload) -> Reply<()> {
        Box::pin(async { Ok(()) })
    }
}
