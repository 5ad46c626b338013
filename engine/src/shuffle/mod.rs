//! Shuffle files: records in partitions, on their way to the tasks that will join or sort them.

mod digest;
mod file;
mod source;
mod stored;

pub(crate) use digest::RoutingDigest;
pub use file::ShuffleFile;
pub(crate) use file::{Frame, ShuffleWriter, lost, seal};
pub use source::{FrameProducer, Frames, Partitions};
pub(crate) use source::{FrameSource, decode};
pub use stored::StoredFrames;

use crate::hash_table::home;

/// The partition of a hash. Each `level` of splitting mixes it anew, and none correlates with a table's slots.
#[inline(always)]
pub(crate) fn partition_of(hash: u64, level: u32, partitions: usize) -> usize {
    let mixed = (hash ^ u64::from(level + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    home((mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93), partitions)
}
