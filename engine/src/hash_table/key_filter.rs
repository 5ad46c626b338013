//! What a scan can know of a hash table's typed keys, so that it makes no records of rows that cannot match.

use std::ops::RangeInclusive;

/// The table's ordinals lie in a range, and each sets one bit. Another ordinal finds its bit set about one time in twenty.
pub struct KeyFilter {
    pub range: RangeInclusive<i128>,
    bits: Vec<u64>,
    shift: u32,
}

impl KeyFilter {
    const BITS_PER_KEY: usize = 16;

    /// A filter that holds no key yet, and has room for so many.
    pub fn new(keys: usize) -> Self {
        let bits = (Self::BITS_PER_KEY * keys).max(1 << 16).next_power_of_two();
        KeyFilter {
            range: RangeInclusive::new(i128::MAX, i128::MIN),
            bits: vec![0; bits / 64],
            shift: 64 - bits.ilog2(),
        }
    }

    pub fn insert(&mut self, ordinal: i128) {
        let bit = self.bit_of(ordinal);
        self.bits[bit / 64] |= 1 << (bit % 64);
        self.range = ordinal.min(*self.range.start())..=ordinal.max(*self.range.end());
    }

    #[inline(always)]
    pub fn may_hold(&self, ordinal: i128) -> bool {
        let bit = self.bit_of(ordinal);
        self.bits[bit / 64] >> (bit % 64) & 1 == 1
    }

    #[inline(always)]
    fn bit_of(&self, ordinal: i128) -> usize {
        ((ordinal as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) >> self.shift) as usize
    }
}
