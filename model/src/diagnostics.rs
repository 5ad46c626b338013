//! What tasks notice on the way, for checks and hints. All of it merges to the same value in any order,
//! so it does not depend on the strategy or on how the input was split.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::hash::{BuildHasherDefault, Hasher};

use serde::{Deserialize, Serialize};

use crate::ids::ColumnId;
use crate::position::Position;
use crate::side::{Side, Sides};

const HOTTEST_KEYS: usize = 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct JoinDiagnostics {
    /// The keys of unmatched left rows.
    pub misses: KeySample<2048>,
    /// Left rows that were written more than once, and one of their keys.
    pub multiplied_rows: u64,
    pub multiplied: KeySample<1>,
    /// A matched key, such as `NULL`, that other programs use to mean null.
    pub null_lookalike: KeySample<1>,
    /// The earliest row without a partner, where positions are carried. Its key is `None` if null.
    pub first_unmatched: Sides<Option<(Position, Option<Vec<u8>>)>>,
    /// The keys that give the most rows, from a dry run.
    pub hottest: Vec<(u64, Vec<u8>)>,
}

impl JoinDiagnostics {
    pub fn note_unmatched(&mut self, side: Side, position: Position, key: Option<&[u8]>) {
        let first = &mut self.first_unmatched[side];
        if first.as_ref().is_none_or(|(earliest, _)| position < *earliest) {
            *first = Some((position, key.map(<[u8]>::to_vec)));
        }
    }

    pub fn note_hot(&mut self, mut rows: u64, key: &[u8]) {
        // A key that is joined in pieces is noted once for each.
        if let Some(earlier) = self.hottest.iter().position(|(_, other)| other == key) {
            rows += self.hottest.remove(earlier).0;
        }
        let place = self.hottest.partition_point(|(more, other)| (Reverse(*more), &other[..]) < (Reverse(rows), key));
        if place < HOTTEST_KEYS {
            self.hottest.insert(place, (rows, key.to_vec()));
            self.hottest.truncate(HOTTEST_KEYS);
        }
    }

    pub fn merge(&mut self, other: JoinDiagnostics) {
        self.misses.merge(other.misses);
        self.multiplied_rows += other.multiplied_rows;
        self.multiplied.merge(other.multiplied);
        self.null_lookalike.merge(other.null_lookalike);
        for side in Side::BOTH {
            if let Some((position, key)) = &other.first_unmatched[side] {
                self.note_unmatched(side, *position, key.as_deref());
            }
        }
        other.hottest.iter().for_each(|(rows, key)| self.note_hot(*rows, key));
    }
}

/// The `N` distinct keys with the smallest hashes, and how many rows had each: a uniform sample of keys.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeySample<const N: usize> {
    /// It holds up to twice as many, so that it need not be cut back after every new key.
    by_hash: HashMap<u64, (Vec<u8>, u64), BuildHasherDefault<Rehasher>>,
    ceiling: u64,
}

impl<const N: usize> Default for KeySample<N> {
    fn default() -> Self {
        KeySample { by_hash: HashMap::default(), ceiling: u64::MAX }
    }
}

impl<const N: usize> KeySample<N> {
    /// Longer keys are passed over, which bounds the sample's size.
    const MAX_KEY: usize = 1024;

    #[inline]
    pub fn add(&mut self, hash: u64, key: &[u8], rows: u64) {
        if hash <= self.ceiling && key.len() <= Self::MAX_KEY {
            self.insert(hash, key, rows);
        }
    }

    fn insert(&mut self, hash: u64, key: &[u8], rows: u64) {
        self.by_hash.entry(hash).or_insert_with(|| (key.to_vec(), 0)).1 += rows;
        if self.by_hash.len() >= 2 * N {
            self.ceiling = self.smallest_hashes()[N - 1];
            self.by_hash.retain(|&hash, _| hash <= self.ceiling);
        }
    }

    fn smallest_hashes(&self) -> Vec<u64> {
        let mut hashes = Vec::from_iter(self.by_hash.keys().copied());
        hashes.sort_unstable();
        hashes.truncate(N);
        hashes
    }

    pub fn merge(&mut self, other: Self) {
        other.by_hash.iter().for_each(|(&hash, (key, rows))| self.add(hash, key, *rows));
    }

    /// Each sampled key with its number of rows.
    pub fn iter(&self) -> impl Iterator<Item = (&[u8], u64)> {
        self.smallest_hashes().into_iter().map(|hash| &self.by_hash[&hash]).map(|(key, rows)| (key.as_slice(), *rows))
    }

    pub fn example(&self) -> Option<&[u8]> {
        self.iter().next().map(|(key, _)| key)
    }
}

/// For keys that are hashes already. The smallest ones all start with zeros, so it still spreads their bits.
#[derive(Default)]
struct Rehasher(u64);

impl Hasher for Rehasher {
    fn write_u64(&mut self, hash: u64) {
        self.0 = hash.wrapping_mul(0x9E37_79B9_7F4A_7C15);
    }

    fn write(&mut self, _: &[u8]) {
        unreachable!("its keys are numbers")
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

/// Counts the kinds of values in a text column whose greatest value the job picks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NullWordWatch {
    /// The column of an input that it watches.
    pub column: Option<ColumnId>,
    /// Numbers, dates and times.
    pub quantities: u64,
    /// Values that are neither quantities nor null words.
    pub other_words: u64,
    /// The first word such as `NA`.
    pub first_word: Option<(Position, String)>,
}

impl NullWordWatch {
    /// The first null word, if it stands among quantities. Among words, `NA` may well be Namibia.
    pub fn misplaced_word(&self) -> Option<&(Position, String)> {
        self.first_word.as_ref().filter(|_| self.quantities > 0 && self.quantities >= self.other_words)
    }

    pub fn merge(&mut self, other: NullWordWatch) {
        self.quantities += other.quantities;
        self.other_words += other.other_words;
        self.first_word = self.first_word.take().into_iter().chain(other.first_word).min();
    }
}
