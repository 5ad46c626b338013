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

    /// The value and its padding, if it is short and has enough.
    #[inline(always)]
    pub fn as_short(self) -> Option<&'a [u8; SHORT]> {
        self.from.first_chunk().filter(|_| self.len <= SHORT)
    }

    /// Copies them to the front of `target`, and may overwrite up to `SHORT` bytes of it in all.
    #[inline(always)]
    pub fn copy_to(self, target: &mut [u8]) {
        match (self.as_short(), target.first_chunk_mut()) {
            (Some(source), Some(target)) => *target = *source,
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

    /// The first 16 bytes, with zeros for any that are missing, as a number that sorts as they do.
    #[inline(always)]
    pub fn front(self) -> u128 {
        #[cold]
        #[inline(never)]
        fn filled_up(bytes: &[u8]) -> u128 {
            u128::from_be_bytes(std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0)))
        }
        let bytes = self.from.first_chunk().map_or_else(|| filled_up(self.from), |bytes| u128::from_be_bytes(*bytes));
        bytes & !u128::MAX.unbounded_shr(8 * self.len.min(16) as u32)
    }
}

/// The mask is loaded, not computed, or the compiler would build it a byte at a time.
#[inline(always)]
fn among_first(count: usize, chunk: &[u8; SHORT], test: impl Fn(u8) -> bool) -> bool {
    const OURS_THEN_OTHERS: [[u8; SHORT]; 2] = [[0xFF; SHORT], [0; SHORT]];
    let ours = &OURS_THEN_OTHERS.as_flattened()[SHORT - count..][..SHORT];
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
                assert_eq!(value == Padded::new(&changed, len), place >= len);
                assert_eq!(value.front() > Padded::new(&changed, len).front(), place < len.min(16));
            }
            assert!(value != Padded::new(&text, len + 1));
            let mut target = vec![0; len + after];
            value.copy_to(&mut target);
            assert_eq!(target[..len], text[..len]);
        }
    }
}
