//! Most values are short. They are copied, tested and compared here with no call and no branch on their length,
//! by handling a fixed number of bytes and ignoring those past the end.

use std::ops::Deref;

/// How many bytes are handled at once.
pub const SHORT: usize = 32;

/// A slice together with whatever follows it in its buffer. With too little padding it still works, only more slowly.
#[derive(Clone, Copy)]
pub struct Padded<'a> {
    from: &'a [u8],
    len: usize,
}

impl<'a> Padded<'a> {
    /// The first `len` bytes of `from`.
    #[inline(always)]
    pub fn new(from: &'a [u8], len: usize) -> Self {
        Padded { from, len }
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.len
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.len == 0
    }

    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        &self.from[..self.len]
    }

    /// Without `count` bytes at each end.
    #[inline(always)]
    pub fn inset(self, count: usize) -> Self {
        Padded { from: &self.from[count..], len: self.len - 2 * count }
    }

    /// Without its first `count` bytes.
    #[inline(always)]
    pub fn after(self, count: usize) -> Self {
        Padded { from: &self.from[count..], len: self.len - count }
    }

    /// The value and its padding, if it is short and has enough.
    #[inline(always)]
    pub fn as_short(self) -> Option<&'a [u8; SHORT]> {
        self.from.first_chunk().filter(|_| self.len <= SHORT)
    }

    /// Copies the value to the front of `target`, and may overwrite up to `SHORT` bytes after it.
    #[inline(always)]
    pub fn copy_to(self, target: &mut [u8]) {
        match (self.as_short(), target.first_chunk_mut()) {
            (Some(source), Some(target)) => *target = *source,
            // The two halves overlap.
            _ if (SHORT..=2 * SHORT).contains(&self.len) => {
                let (source, target, second) = (self.bytes(), &mut target[..self.len], self.len - SHORT);
                target[..SHORT].copy_from_slice(&source[..SHORT]);
                target[second..][..SHORT].copy_from_slice(&source[second..][..SHORT]);
            }
            _ => target[..self.len].copy_from_slice(self.bytes()),
        }
    }

    /// Whether any byte passes `test`, which must not branch if it is to be vectorised.
    #[inline(always)]
    pub fn holds(self, test: impl Fn(u8) -> bool) -> bool {
        let mut rest = self;
        while let Some((chunk, from)) = rest.from.split_first_chunk() {
            if rest.len <= SHORT {
                return among_first(rest.len, chunk, &test);
            } else if among_first(SHORT, chunk, &test) {
                return true;
            }
            rest = Padded { from, len: rest.len - SHORT };
        }
        rest.iter().any(|&byte| test(byte))
    }

    /// Where `byte` first occurs. It looks at eight bytes at a time.
    #[inline(always)]
    pub fn position(self, byte: u8) -> Option<usize> {
        const ONES: u64 = u64::from_le_bytes([1; 8]);
        let found = (0..self.len).step_by(8).find_map(|start| {
            let word = self.word_at(start) ^ (ONES * u64::from(byte));
            let zero_bytes = word.wrapping_sub(ONES) & !word & ONES << 7;
            (zero_bytes != 0).then(|| start + zero_bytes.trailing_zeros() as usize / 8)
        });
        found.filter(|&at| at < self.len)
    }

    /// The first 16 bytes, with zeros for any that are missing, as a number that sorts as they do.
    #[inline(always)]
    pub fn front(self) -> u128 {
        self.low_bytes().swap_bytes()
    }

    /// For a value of fewer than 16 bytes, a number that no other value has: its bytes, and its length above them.
    #[inline(always)]
    pub fn packed(self) -> Option<u128> {
        (self.len < 16).then(|| self.low_bytes() | (self.len as u128) << 120)
    }

    /// Eight bytes from `start` on, as a little-endian number. Those past the value's end are arbitrary.
    #[inline(always)]
    pub fn word_at(self, start: usize) -> u64 {
        match self.from.get(start..start + 8) {
            Some(bytes) => u64::from_le_bytes(bytes.try_into().expect("they are eight")),
            None => filled_up(self.from.get(start..).unwrap_or_default()) as u64,
        }
    }

    /// The first 16 bytes as a little-endian number, with zeros for any that are missing.
    #[inline(always)]
    fn low_bytes(self) -> u128 {
        let bytes = self.from.first_chunk().map_or_else(|| filled_up(self.from), |bytes| u128::from_le_bytes(*bytes));
        bytes & u128::from_le_bytes(*mask_of_first(self.len.min(16)).first_chunk().expect("a mask is longer"))
    }
}

#[cold]
#[inline(never)]
fn filled_up(bytes: &[u8]) -> u128 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u128::from(byte))
}

/// The mask is loaded, not computed, or the compiler would build it a byte at a time.
#[inline(always)]
fn mask_of_first(count: usize) -> &'static [u8] {
    const OURS_THEN_OTHERS: [[u8; SHORT]; 2] = [[0xFF; SHORT], [0; SHORT]];
    &OURS_THEN_OTHERS.as_flattened()[SHORT - count..][..SHORT]
}

#[inline(always)]
fn among_first(count: usize, chunk: &[u8; SHORT], test: impl Fn(u8) -> bool) -> bool {
    let ours = mask_of_first(count);
    (0..SHORT).fold(0, |found, index| found | ours[index] & u8::from(test(chunk[index])).wrapping_neg()) >= 0x80
}

impl PartialEq for Padded<'_> {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (self.from.first_chunk(), other.from.first_chunk()) {
            (Some(ours), Some(theirs)) if self.len <= 16 => {
                let alike_bits = (u128::from_le_bytes(*ours) ^ u128::from_le_bytes(*theirs)).trailing_zeros();
                (self.len == other.len) & (alike_bits as usize >= 8 * self.len)
            }
            _ => self.bytes() == other.bytes(),
        }
    }
}

impl<'a> From<&'a [u8]> for Padded<'a> {
    #[inline(always)]
    fn from(bytes: &'a [u8]) -> Self {
        Padded::new(bytes, bytes.len())
    }
}

impl Deref for Padded<'_> {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        self.bytes()
    }
}

/// Fixed bytes that bring their own padding.
pub struct Literal {
    padded: Vec<u8>,
    len: usize,
}

impl Literal {
    pub fn new(text: &[u8]) -> Self {
        Literal { padded: [text, &[0; SHORT]].concat(), len: text.len() }
    }

    #[inline(always)]
    pub fn get(&self) -> Padded<'_> {
        Padded::new(&self.padded, self.len)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_follows_a_value_never_counts() {
        let text: Vec<u8> = (1..=200).collect();
        for (len, after) in (0..100).flat_map(|len| [0, 1, 15, 31, 100].map(|after| (len, after))) {
            let value = Padded::new(&text[..len + after], len);
            for place in 0..len + after {
                let mut changed = text.clone();
                changed[place] = 0;
                assert_eq!(value.holds(|byte| byte == text[place]), place < len);
                assert_eq!(value.position(text[place]), Some(place).filter(|_| place < len));
                assert_eq!(value == Padded::new(&changed, len), place >= len);
                assert_eq!(value.packed() == Padded::new(&changed, len).packed(), place >= len || len >= 16);
                assert_eq!(value.front() > Padded::new(&changed, len).front(), place < len.min(16));
            }
            assert!(value != Padded::new(&text, len + 1));
            let mut target = vec![0; len + after];
            value.copy_to(&mut target);
            assert_eq!(target[..len], text[..len]);
        }
    }
}
