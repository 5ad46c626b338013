//! Reduce-side joins: records are hash-partitioned into shuffle files, and partitions are joined pair by pair.

mod bloom;
mod exchange;
mod file;
mod reduce;
mod source;

pub use bloom::filter_words;
pub(crate) use exchange::exchange;
pub use file::{ShuffleFile, StoredFrames};
pub(crate) use reduce::reduce;
pub use source::{Frames, Partitions};
