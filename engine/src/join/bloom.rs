//! A Bloom filter that keeps a key's bits in one word, so a test costs one memory access.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::hash_table::table::{LOOKAHEAD, home};
use crate::memory::prefetch;
use crate::record::hash_key;

#[inline(always)]
fn bits(hash: u64) -> u64 {
    (0..5).fold(0, |bits, nth| bits | 1 << (hash >> (6 * nth) & 63))
}

/// Does nothing if `words` is empty, which means that there is no filter.
pub fn insert(words: &[AtomicU64], hashes: &[u64]) {
    for (index, &hash) in hashes.iter().enumerate().take_while(|_| !words.is_empty()) {
        prefetch_ahead(words, hashes, index);
        words[home(hash, words.len())].fetch_or(bits(hash), Relaxed);
    }
}

/// Prefetches the word of a hash that comes a little after `hashes[index]`.
#[inline(always)]
pub fn prefetch_ahead<W>(words: &[W], hashes: &[u64], index: usize) {
    hashes.get(index + LOOKAHEAD).inspect(|&&hash| prefetch(words, home(hash, words.len())));
}

/// Whether the filter proves that `key` was not put in it.
pub fn filter_excludes(words: &[u64], key: &[u8]) -> bool {
    !may_hold(words, hash_key(key))
}

#[inline(always)]
pub fn may_hold(words: &[u64], hash: u64) -> bool {
    !words[home(hash, words.len())] & bits(hash) == 0
}
