//! Where inputs are found and outputs are put: on a file system, in S3, or through the coordinator.
//!
//! A local run may use any path. On a cluster, paths stay under the data root and the S3 prefixes that the
//! coordinator was started with.

mod commit;
mod content;
mod direct;
pub mod fault_point;
mod file;
mod listing;
mod managed;
mod pages;
mod parts;
mod paths;
mod relay;
mod remote;
mod s3;
mod scratch;
mod store;

pub use commit::delivery::{Delivery, StagedPiece};
pub use commit::destination::Destination;
pub use commit::objects::ObjectDestination;
pub use commit::publication::{Publication, commit, resume_commit};
pub use commit::stream::{Stream, widen_pipe};
pub use content::ContentCache;
pub use direct::{Appender, read_ahead};
pub use file::{OpenFile, PieceWriter};
pub use pages::reserve;
pub use parts::Replace;
pub use paths::{CLUSTER_PREFIX, PRIVATE_FOLDER};
pub use remote::{RemoteStore, Reply};
pub use s3::S3_PREFIX;
pub use scratch::{Scratch, TempFolder, temp_failure};
pub use store::Store;
