//! A byte buffer built for appending many short values.

use std::ops::{Deref, DerefMut};

use crate::padded_slice::{Literal, Padded, SHORT};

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
    #[inline(always)]
    pub fn append_room(&mut self, count: usize) -> &mut [u8] {
        let start = self.len;
        self.reserve(count);
        self.len += count;
        &mut self.bytes[start..start + count]
    }

    #[inline(always)]
    pub fn push(&mut self, byte: u8) {
        self.append_room(1)[0] = byte;
    }

    #[inline(always)]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.append_room(bytes.len()).copy_from_slice(bytes);
    }

    /// Like `extend`, but faster for a short value.
    #[inline(always)]
    pub fn append(&mut self, value: Padded) {
        let start = self.len;
        match (value.as_short(), self.bytes.get_mut(start..start + 2 * SHORT)) {
            (Some(source), Some(room)) => {
                room[..SHORT].copy_from_slice(source);
                self.len = start + value.len();
            }
            _ => {
                value.copy_to(self.append_room(value.len() + SHORT));
                self.len -= SHORT;
            }
        }
    }

    /// For a literal that is often empty.
    #[inline(always)]
    pub fn append_any(&mut self, literal: &Literal) {
        if !literal.get().is_empty() {
            self.append(literal.get());
        }
    }

    /// Appends the lowest `count` bytes of `word`, lowest first.
    #[inline(always)]
    pub fn append_word(&mut self, word: u64, count: usize) {
        let end = self.len + count;
        self.extend(&word.to_le_bytes());
        self.truncate(end);
    }

    /// The content, followed by arbitrary bytes, for a [`Padded`].
    #[inline]
    pub fn padded(&self) -> &[u8] {
        &self.bytes
    }

    pub fn into_vec(mut self) -> Vec<u8> {
        self.bytes.truncate(self.len);
        self.bytes
    }

    /// The content, followed by arbitrary bytes.
    pub fn into_padded_vec(self) -> Vec<u8> {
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
            // Passing only the bytes lets a local buffer's length stay in a register.
            self.bytes = grown(std::mem::take(&mut self.bytes), self.len + count + SHORT);
        }
    }
}

#[cold]
#[inline(never)]
fn grown(mut bytes: Vec<u8>, needed: usize) -> Vec<u8> {
    // Spare room is resident memory here, so it grows by less than the usual doubling.
    let capacity = needed + (needed / 4).min(4 << 20);
    bytes.reserve_exact(capacity - bytes.len());
    bytes.resize(capacity, 0);
    bytes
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
