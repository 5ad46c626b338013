//! Shuffle files: records in partitions, on their way to the tasks that will join or sort them.

pub mod carrier;
pub mod digest;
pub mod file;
pub mod partition;
pub mod sink;
pub mod source;
pub mod stored;
