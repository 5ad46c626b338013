//! Which partition a hash belongs to.

use crate::hash_table::table::home;

/// The partition of a hash. Each `level` of splitting mixes it anew, and none correlates with a table's slots.
#[inline(always)]
pub fn partition_of(hash: u64, level: u32, partitions: usize) -> usize {
    let mixed = (hash ^ u64::from(level + 1).wrapping_mul(0x9E37_79B9_7F4A_7C15)).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    home((mixed ^ mixed >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93), partitions)
}
