use serde::{Deserialize, Serialize};

/// How often each build row of a join was matched: never, once, or again.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct MatchBitmap {
    /// Two bits a row: the lower says matched, the upper matched again.
    words: Vec<u64>,
    /// For a dry run, the number of probe rows with each key, under the key's first row.
    hits: Vec<u64>,
}

const MATCHED_BITS: u64 = 0x5555_5555_5555_5555;

impl MatchBitmap {
    pub fn new(rows: usize, count_hits: bool) -> Self {
        MatchBitmap { words: vec![0; rows.div_ceil(32)], hits: vec![0; if count_hits { rows } else { 0 }] }
    }

    /// For prefetching.
    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words
    }

    #[inline]
    pub fn word_of(row: usize) -> usize {
        row / 32
    }

    #[inline]
    pub fn mark(&mut self, row: usize) {
        let (word, bit) = (&mut self.words[row / 32], 1 << (row % 32 * 2));
        *word |= (*word & bit) << 1 | bit;
    }

    #[inline]
    pub fn add_hits(&mut self, row: usize, hits: u64) {
        if let Some(count) = self.hits.get_mut(row) {
            *count += hits;
        }
    }

    #[inline]
    pub fn matched(&self, row: usize) -> bool {
        self.get(row) != 0
    }

    #[inline]
    pub fn matched_again(&self, row: usize) -> bool {
        self.get(row) > 1
    }

    pub fn hits(&self, row: usize) -> u64 {
        self.hits.get(row).copied().unwrap_or(0)
    }

    pub fn count_matched(&self) -> u64 {
        self.words.iter().map(|word| u64::from((word & MATCHED_BITS).count_ones())).sum()
    }

    pub fn merge(&mut self, other: MatchBitmap) {
        if self.words.is_empty() {
            *self = other;
            return;
        }
        for (ours, theirs) in self.words.iter_mut().zip(other.words) {
            *ours |= (*ours & theirs & MATCHED_BITS) << 1 | theirs;
        }
        for (ours, theirs) in self.hits.iter_mut().zip(other.hits) {
            *ours += theirs;
        }
    }

    #[inline]
    fn get(&self, row: usize) -> u64 {
        self.words[row / 32] >> (row % 32 * 2) & 0b11
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_match_in_each_of_two_tasks_is_a_repeated_match() {
        let (mut first, mut second) = (MatchBitmap::new(40, true), MatchBitmap::new(40, true));
        first.mark(33);
        first.mark(2);
        second.mark(33);
        first.add_hits(33, 1);
        second.add_hits(33, 1);
        first.merge(second);
        assert!(first.matched_again(33) && first.matched(2) && !first.matched_again(2) && !first.matched(3));
        assert_eq!((first.count_matched(), first.hits(33)), (2, 2));
    }
}
