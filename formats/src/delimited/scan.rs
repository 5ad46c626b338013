//! Finds where every field of a batch ends.
//!
//! The vector path takes 64 bytes at a time and handles text whose quotes all stand where RFC 4180 puts them.
//! Any other batch goes through the plain path, field by field.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, mask8x64, u8x64, u32x8};
use tenon_model::Quoting;

use super::syntax::{Syntax, after_line_end, is_line_end};

const LANES: usize = 64;

/// The fields of a batch of whole records.
#[derive(Default)]
pub struct Fields {
    /// The offset of the delimiter or line end after each field. Only the first `count` are meaningful.
    ends: Vec<u32>,
    count: usize,
    lines: usize,
    pub faults: Vec<Fault>,
    /// Every quote opens a field, closes one, is doubled inside one or is escaped.
    pub regular: bool,
    /// The escape character, if the batch holds one.
    pub escape: Option<u8>,
}

/// A field that does not end as it should.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Fault {
    pub start: usize,
    /// `None` if it never ends.
    pub end: Option<usize>,
}

/// A record: where it starts in the text, and which of the batch's fields are its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Row {
    pub start: u32,
    pub first_field: u32,
    pub fields: u32,
}

impl Fields {
    /// `text` must end with a line end.
    pub fn scan(&mut self, text: &[u8], syntax: &Syntax) {
        self.scan_at(Level::new(), text, syntax);
    }

    pub(super) fn scan_at(&mut self, level: Level, text: &[u8], syntax: &Syntax) {
        self.faults.clear();
        self.escape = syntax.dialect.escape.filter(|_| syntax.has_escapes(text));
        let ends_in_escape = syntax.has_escapes(&text[text.len().saturating_sub(2)..]);
        self.regular = syntax.delimiter.len() == 1
            && !ends_in_escape
            && dispatch!(level, simd => self.scan_vectors(simd, text, syntax));
        if !self.regular {
            self.scan_plainly(text, syntax);
        }
    }

    #[inline(always)]
    pub fn ends(&self) -> &[u32] {
        &self.ends[..self.count]
    }

    /// Puts the records in `rows`, and returns true, if each has `width` fields and not all of those are empty.
    #[inline(never)]
    pub fn full_rows(&self, text: &[u8], width: usize, rows: &mut Vec<Row>) -> bool {
        let (mut start, mut all_full) = (0, self.count == self.lines * width);
        rows.clear();
        rows.extend(self.ends().chunks_exact(width).enumerate().map(|(index, ends)| {
            let (row_start, end) = (start, ends[width - 1] as usize);
            all_full &= is_line_end(text[end]) & (end >= row_start + width);
            start = after_line_end(text, end);
            Row { start: row_start as u32, first_field: (index * width) as u32, fields: width as u32 }
        }));
        all_full
    }

    /// The records, given the number of fields that they are expected to have.
    #[inline(always)]
    pub fn rows<'a>(&'a self, text: &'a [u8], width: usize) -> impl Iterator<Item = Row> + 'a {
        let ends = self.ends();
        let ends_line = |end: &u32| is_line_end(text[*end as usize]);
        let all_as_expected =
            ends.len() == self.lines * width && ends.chunks_exact(width).all(|row| ends_line(&row[width - 1]));
        let (mut start, mut first_field) = (0, 0);
        (0..self.lines).map(move |_| {
            let counted = || ends[first_field..].iter().position(ends_line).map_or(0, |last| last + 1);
            let fields = if all_as_expected { width } else { counted() };
            let row = Row { start: start as u32, first_field: first_field as u32, fields: fields as u32 };
            first_field += fields;
            start = after_line_end(text, ends[first_field - 1] as usize);
            row
        })
    }

    /// Gives a short row `width` fields. Those added start after their own end, which marks them as absent.
    pub fn pad(&mut self, row: Row, width: usize) -> Row {
        let own = row.first_field as usize..(row.first_field + row.fields) as usize;
        let (first_field, line_end) = (self.count, self.ends[own.end - 1]);
        self.ends.truncate(self.count);
        self.ends.extend_from_within(own);
        self.count += width;
        self.ends.resize(self.count, line_end);
        Row { first_field: first_field as u32, fields: width as u32, ..row }
    }

    pub(crate) fn scan_plainly(&mut self, text: &[u8], syntax: &Syntax) {
        self.ends.clear();
        self.lines = 0;
        let mut start = 0;
        while start < text.len() {
            let Some(end) = syntax.field_end(text, start) else {
                self.faults.push(Fault { start, end: None });
                break;
            };
            if end.text_after_quote {
                self.faults.push(Fault { start, end: Some(end.at) });
            }
            self.ends.push(end.at as u32);
            self.lines += usize::from(is_line_end(text[end.at]));
            start = syntax.next_start(text, end.at);
        }
        self.count = self.ends.len();
    }

    /// Returns false, with the fields in disorder, if a quote stands anywhere unusual.
    #[inline(always)]
    fn scan_vectors<S: Simd>(&mut self, simd: S, text: &[u8], syntax: &Syntax) -> bool {
        let quoting = syntax.dialect.quoting;
        // UTF-8 never holds 0xFF or 0xFE: one is the quote of a dialect that has none, the other is padding.
        let [delimiter, quote, feed, carriage] =
            [syntax.delimiter[0], quoting.quote().unwrap_or(0xFF), b'\n', b'\r'].map(|byte| u8x64::splat(simd, byte));
        let (chunks, remainder) = text.as_chunks::<LANES>();
        let mut last_chunk = [0xFE; LANES];
        last_chunk[..remainder.len()].copy_from_slice(remainder);

        let (mut count, mut lines) = (0, 0);
        let (mut misplaced, mut quoted_breaks) = (0, 0);
        let escape = self.escape.map(|byte| u8x64::splat(simd, byte));
        // What the byte before the chunk was, in bit 0; `inside` is all ones or all zeros.
        let (mut after_special, mut after_closing, mut after_carriage, mut after_escape, mut inside) =
            (1, 0, 0, 0, 0u64);
        for index in 0..=chunks.len() {
            let bytes = u8x64::from_slice(simd, chunks.get(index).unwrap_or(&last_chunk));
            let [mut delimiters, mut quotes] =
                [bytes.simd_eq(delimiter).to_bitmask(), bytes.simd_eq(quote).to_bitmask()];
            let [mut feeds, mut carriages] = [bytes.simd_eq(feed).to_bitmask(), bytes.simd_eq(carriage).to_bitmask()];
            if let Some(escape) = escape {
                let plain = !escaped(bytes.simd_eq(escape).to_bitmask(), &mut after_escape);
                [delimiters, quotes, feeds, carriages] =
                    [delimiters & plain, quotes & plain, feeds & plain, carriages & plain];
            }
            let special = delimiters | quotes | feeds | carriages;

            let quoted = prefix_xor(quotes) ^ inside;
            let (opening, closing) = (quotes & quoted, quotes & !quoted);
            misplaced |= opening & !(special << 1 | after_special) | (closing << 1 | after_closing) & !special;
            quoted_breaks |= (feeds | carriages) & quoted;

            let line_ends = (carriages | feeds & !(carriages << 1 | after_carriage)) & !quoted;
            lines += line_ends.count_ones() as usize;
            if self.ends.len() < count + LANES {
                self.ends.resize(count + count / 4 + 16 * LANES, 0);
            }
            let room = self.ends[count..].first_chunk_mut().expect("room was just made");
            count += write_offsets(simd, delimiters & !quoted | line_ends, (index * LANES) as u32, room);

            (after_special, after_closing, after_carriage) = (special >> 63, closing >> 63, carriages >> 63);
            inside = ((quoted as i64) >> 63) as u64;
        }
        (self.count, self.lines) = (count, lines);
        misplaced == 0 && inside == 0 && (quoted_breaks == 0 || matches!(quoting, Quoting::Strict(_)))
    }
}

/// The bytes that follow an escape which is not itself escaped. `carry` is whether the first byte does.
#[inline(always)]
fn escaped(escapes: u64, carry: &mut u64) -> u64 {
    let mut escaped = std::mem::take(carry);
    let mut rest = escapes & !escaped;
    while rest != 0 {
        let first = rest & rest.wrapping_neg();
        (escaped, *carry, rest) = (escaped | first << 1, first >> 63, rest & !(first | first << 1));
    }
    escaped
}

/// Bit `n` of the result is the parity of bits `0..=n`.
#[inline(always)]
fn prefix_xor(mut bits: u64) -> u64 {
    for shift in [1, 2, 4, 8, 16, 32] {
        bits ^= bits << shift;
    }
    bits
}

/// Writes `base` plus the index of each set bit, and returns how many there are. It writes in fixed-size
/// groups, overshooting, because a branch for each bit would be mispredicted all the time.
#[inline(always)]
fn write_offsets<S: Simd>(simd: S, bits: u64, base: u32, room: &mut [u32; LANES]) -> usize {
    let count = bits.count_ones() as usize;
    if has_byte_compress(simd) {
        let lanes = u8x64::from_fn(simd, |lane| lane as u8);
        let offsets = simd.compress_u8x64(lanes, mask8x64::from_bitmask(simd, bits));
        let (low, high) = simd.widen_u8x64(offsets);
        let (first, second) = simd.widen_u16x32(low);
        (first + base).store_slice(&mut room[..16]);
        if count > 16 {
            let (third, fourth) = simd.widen_u16x32(high);
            (second + base).store_slice(&mut room[16..32]);
            (third + base).store_slice(&mut room[32..48]);
            (fourth + base).store_slice(&mut room[48..]);
        }
    } else {
        let mut written = 0;
        for (index, byte) in bits.to_le_bytes().into_iter().enumerate() {
            let offsets = u32x8::from_slice(simd, &SET_BITS[usize::from(byte)]) + (base + 8 * index as u32);
            offsets.store_slice(&mut room[written..written + 8]);
            written += byte.count_ones() as usize;
        }
    }
    count
}

/// For each byte, the indexes of its set bits, followed by zeros.
static SET_BITS: [[u32; 8]; 256] = {
    let (mut table, mut index) = ([[0; 8]; 256], 0usize);
    while index < 256 * 8 {
        let (byte, bit) = (index / 8, index % 8);
        if byte >> bit & 1 == 1 {
            table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u32;
        }
        index += 1;
    }
    table
};

#[inline(always)]
fn has_byte_compress<S: Simd>(_simd: S) -> bool {
    #[cfg(target_arch = "x86_64")]
    return _simd.level().as_avx512().is_some();
    #[cfg(not(target_arch = "x86_64"))]
    false
}
