//! The one form in which rows are held and moved: a key and some opaque fields.
//!
//! In a hash table, a shuffle file or a spill file each field is stored behind its length: one byte, or a marker and
//! four bytes. In a [`Batch`](crate::Batch) the fields stay wherever they were read, and spans point at them.

use tenon_model::Position;
use tenon_scalar::{Buffer, LONG_MARKER, NULL_MARKER, Padded, SHORT};
use twox_hash::XxHash3_64;

/// The hash of a canonical key. It is the same in every process, since it decides partitions.
pub fn hash_key(key: &[u8]) -> u64 {
    hash_padded(key.into())
}

/// The same hash, faster. A short key takes two multiplications, and no branch on its length.
#[inline(always)]
pub fn hash_padded(key: Padded) -> u64 {
    let fold = |one: u64, other: u64| {
        let product = u128::from(one) * u128::from(other);
        product as u64 ^ (product >> 64) as u64
    };
    let Some(packed) = key.packed() else { return hash_long(&key) };
    let mixed = fold(packed as u64 ^ 0xA076_1D64_78BD_642F, (packed >> 64) as u64 ^ 0xE703_7ED1_A0B4_28DB);
    fold(mixed, 0x9E37_79B9_7F4A_7C15)
}

#[inline(never)]
fn hash_long(key: &[u8]) -> u64 {
    XxHash3_64::oneshot(key)
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub start: u32,
    pub len: u32,
}

impl Span {
    /// The key of a row that can match nothing.
    pub const NULL: Span = Span { start: u32::MAX, len: 0 };

    #[inline(always)]
    pub fn new(start: usize, end: usize) -> Span {
        Span { start: start as u32, len: (end - start) as u32 }
    }

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.start == u32::MAX
    }

    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start as usize..][..self.len as usize]
    }

    #[inline(always)]
    pub fn padded_in(self, bytes: &[u8]) -> Padded<'_> {
        Padded::new(&bytes[self.start as usize..], self.len as usize)
    }
}

/// One record, wherever it lies. Field 0 is the key.
#[derive(Clone, Copy, Default)]
pub struct Record<'a> {
    pub bytes: &'a [u8],
    pub spans: &'a [Span],
}

impl<'a> Record<'a> {
    #[inline(always)]
    pub fn key(self) -> Option<&'a [u8]> {
        let span = self.spans[0];
        (!span.is_null()).then(|| span.of(self.bytes))
    }

    #[inline(always)]
    pub fn field(self, field: usize) -> &'a [u8] {
        self.spans[field].of(self.bytes)
    }

    pub fn position(self, field: usize) -> Position {
        let bytes = self.spans[field].of(self.bytes).try_into().expect("a position is eight bytes");
        Position(u64::from_be_bytes(bytes))
    }

    #[inline(always)]
    pub fn padded(self, field: usize) -> Padded<'a> {
        self.spans[field].padded_in(self.bytes)
    }

    #[inline(always)]
    pub fn stored_len(self) -> usize {
        stored_len(self.spans)
    }

    /// Appends the stored form.
    #[inline(always)]
    pub fn append_to(self, out: &mut Buffer) {
        let end = out.len() + self.stored_len();
        self.store(out.append_room(end - out.len() + SHORT));
        out.truncate(end);
    }

    /// Writes the stored form at the front of `target` and returns its length. May scribble beyond it.
    #[inline(always)]
    pub fn store(self, target: &mut [u8]) -> usize {
        let mut at = 0;
        for span in self.spans {
            if span.is_null() {
                target[at] = NULL_MARKER;
                at += 1;
                continue;
            }
            if span.len < u32::from(NULL_MARKER) {
                target[at] = span.len as u8;
                at += 1;
            } else {
                target[at] = LONG_MARKER;
                target[at + 1..at + 5].copy_from_slice(&span.len.to_le_bytes());
                at += 5;
            }
            span.padded_in(self.bytes).copy_to(&mut target[at..]);
            at += span.len as usize;
        }
        at
    }
}

#[inline(always)]
pub fn stored_len(spans: &[Span]) -> usize {
    spans.iter().map(|span| span.len as usize + if span.len < u32::from(NULL_MARKER) { 1 } else { 5 }).sum()
}

/// Finds the fields of the record stored at `bytes[at..]` and returns where it ends, or `None` if it is cut off.
#[inline(always)]
pub fn locate_fields(bytes: &[u8], mut at: usize, spans: &mut [Span]) -> Option<usize> {
    for span in spans {
        let (start, len) = match *bytes.get(at)? {
            NULL_MARKER => {
                *span = Span::NULL;
                at += 1;
                continue;
            }
            LONG_MARKER => (at + 5, u32::from_le_bytes(*bytes.get(at + 1..)?.first_chunk()?) as usize),
            len => (at + 1, usize::from(len)),
        };
        at = start + len;
        *span = Span::new(start, at);
    }
    (at <= bytes.len()).then_some(at)
}
