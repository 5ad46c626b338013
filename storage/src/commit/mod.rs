//! Publishes the pieces that a job has written: by rename on a file system, by completing uploads in S3,
//! or to a stream.

pub mod completion;
pub mod delivery;
pub mod destination;
pub mod objects;
pub mod publication;
pub mod stream;
