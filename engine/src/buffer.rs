//! A byte buffer built for appending many short values.

use std::ops::{Deref, DerefMut};

/// A value no longer than this is copied with one fixed-size move instead of a call to `memcpy`.
pub const SHORT: usize = 32;

/// Like `Vec<u8>`, but its spare room is initialised, so that reads can land in it and copies can overshoot.
#[derive(Default)]
pub struct Buffer {
    bytes: Vec<u8>,
    len: usize,
}

impl Buffer {
    #[inline]
    pub fn clear(&mut self) {
        self.len = 0;
    }

    #[inline]
    pub fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
    }

    /// Lengthens the buffer and returns the new bytes, whose content is arbitrary.
    #[inline]
    pub fn append_room(&mut self, count: usize) -> &mut [u8] {
        let start = self.len;
        self.reserve(count);
        self.len += count;
        &mut self.bytes[start..start + count]
    }

    #[inline]
    pub fn push(&mut self, byte: u8) {
        self.append_room(1)[0] = byte;
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.append_room(bytes.len()).copy_from_slice(bytes);
    }

    /// Appends `source[..count]`. Faster than `extend` when `source` goes on beyond that.
    #[inline(always)]
    pub fn extend_from_front(&mut self, source: &[u8], count: usize) {
        self.reserve(count);
        copy_front(source, count, &mut self.bytes[self.len..]);
        self.len += count;
    }

    /// The content, followed by arbitrary bytes that `extend_from_front` may read.
    #[inline]
    pub fn padded(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_vec(mut self) -> Vec<u8> {
        self.bytes.truncate(self.len);
        self.bytes
    }

    /// Gives back the memory that an unusually long record took.
    pub fn release_above(&mut self, capacity: usize) {
        if self.bytes.len() > capacity {
            *self = Buffer::default();
        }
    }

    #[inline(always)]
    fn reserve(&mut self, count: usize) {
        if self.len + count + SHORT > self.bytes.len() {
            self.grow(count);
        }
    }

    #[cold]
    fn grow(&mut self, count: usize) {
        // Spare room is resident memory here, so it grows by less than the usual doubling.
        let needed = self.len + count + SHORT;
        let capacity = needed + (needed / 4).min(4 << 20);
        self.bytes.reserve_exact(capacity - self.bytes.len());
        self.bytes.resize(capacity, 0);
    }
}

/// Copies `source[..count]` to the front of `target`, and may overwrite up to `SHORT` bytes of it in all.
#[inline(always)]
pub fn copy_front(source: &[u8], count: usize, target: &mut [u8]) {
    match (source.first_chunk::<SHORT>(), target.first_chunk_mut::<SHORT>()) {
        (Some(source), Some(target)) if count <= SHORT => *target = *source,
        _ => target[..count].copy_from_slice(&source[..count]),
    }
}

/// The first 16 bytes, with zeros in the place of any that are missing.
#[inline(always)]
pub fn padded_front(bytes: &[u8]) -> [u8; 16] {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    bytes.first_chunk().copied().unwrap_or_else(padded)
}

impl std::fmt::Write for Buffer {
    fn write_str(&mut self, text: &str) -> std::fmt::Result {
        self.extend(text.as_bytes());
        Ok(())
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[..self.len]
    }
}
