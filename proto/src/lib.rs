//! Tenon on the wire: the generated gRPC code, its conversion to plain types, and every transport setting.

mod convert;
mod tls;
mod token;
mod transport;
#[allow(clippy::large_enum_variant, clippy::doc_markdown)]
pub mod v1;

use bytes::Bytes;
use prost::Message;
use prost_reflect::{DescriptorPool, DynamicMessage};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tenon_model::{Failure, Result};
use tonic::Status;

pub use self::convert::errors::{failure_of, status_of};
pub use self::tls::Identity;
pub use self::token::{Guard, Token, random_text};
pub use self::transport::{
    CHUNK_BYTES, Connection, Listener, MAX_MESSAGE_BYTES, Remote, Sender, Streamed, stream_from_thread,
};

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

pub fn pack(value: &impl Serialize) -> Bytes {
    postcard::to_stdvec(value).expect("the task model has no type that postcard cannot write").into()
}

pub fn unpack<T: DeserializeOwned>(body: &[u8]) -> Result<T, Status> {
    postcard::from_bytes(body).map_err(|error| Status::invalid_argument(format!("a message cannot be read: {error}")))
}

/// A request in the JSON form that grpcurl takes.
pub fn request_json(request: &v1::SubmitJobRequest) -> Result<String> {
    let pool = DescriptorPool::decode(DESCRIPTORS).map_err(Failure::io)?;
    let descriptor = pool.get_message_by_name("tenon.v1.SubmitJobRequest").expect("the message is in the protos");
    let message = DynamicMessage::decode(descriptor, request.encode_to_vec().as_slice()).map_err(Failure::io)?;
    serde_json::to_string_pretty(&message).map_err(Failure::io)
}
