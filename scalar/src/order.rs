//! Sort keys: values as bytes that sort as they do.
//!
//! No sort key is the start of another, so more can follow it, and inverting its bytes reverses the order.

use std::cell::RefCell;
use std::cmp::Ordering;

use tenon_model::Collation;

use crate::buffer::Buffer;
use crate::number::Decimal;
use crate::padded_slice::Padded;

const NEGATIVE_INFINITY: u8 = 1;
const NEGATIVE: u8 = 2;
const ZERO: u8 = 3;
const POSITIVE: u8 = 4;
const INFINITY: u8 = 5;
const NOT_A_NUMBER: u8 = 6;
const TEXT: u8 = 7;
/// Nulls come last, in either direction.
pub const NULL_SORT_KEY: u8 = 0xFF;

/// For a collation of text.
#[inline]
pub fn write_sort_key(text: &[u8], collation: Collation, descending: bool, out: &mut Buffer) {
    let start = out.len();
    match (collation, text) {
        (Collation::Bytes, _) => write_text(text, out),
        _ if let Some(number) = Decimal::parse(text.trim_ascii(), b'.') => write_number(&number, out),
        (Collation::Number, b"-inf") => out.push(NEGATIVE_INFINITY),
        (Collation::Number, b"inf") => out.push(INFINITY),
        (Collation::Number, b"NaN") => out.push(NOT_A_NUMBER),
        _ => write_text(text, out),
    }
    if descending {
        invert(&mut out[start..]);
    }
}

/// The order of the sort keys of two texts.
#[inline(always)]
pub fn compare_text(one: &[u8], other: &[u8], collation: Collation) -> Ordering {
    // The first test rules out words, and the second dates.
    let is_no_number =
        |text: &[u8]| matches!(text, [b'A'..=b'M' | b'O'..=b'h' | b'j'.., ..] | [_, _, _, b'0'..=b'9', b'-', ..]);
    if collation == Collation::Bytes || is_no_number(one) && is_no_number(other) {
        return one.cmp(other);
    }
    compare_sort_keys(one, other, collation)
}

fn compare_sort_keys(one: &[u8], other: &[u8], collation: Collation) -> Ordering {
    thread_local!(static KEYS: RefCell<Buffer> = RefCell::default());
    KEYS.with_borrow_mut(|keys| {
        keys.clear();
        write_sort_key(one, collation, false, keys);
        let middle = keys.len();
        write_sort_key(other, collation, false, keys);
        keys[..middle].cmp(&keys[middle..])
    })
}

/// A byte for the sign and the length, then the ordinal's significant bytes, highest first.
#[inline]
pub fn write_ordinal_sort_key(ordinal: i128, descending: bool, out: &mut Buffer) {
    let ordinal = if descending { !ordinal } else { ordinal };
    let len = 16 - (ordinal ^ ordinal >> 127).leading_zeros() as usize / 8;
    let end = out.len() + 1 + len;
    out.push(if ordinal < 0 { 0x7F - len as u8 } else { 0x80 + len as u8 });
    out.extend(&ordinal.unbounded_shl(128 - 8 * len as u32).to_be_bytes());
    out.truncate(end);
}

#[inline]
fn write_text(text: &[u8], out: &mut Buffer) {
    let room = out.append_room(text.len() + 2);
    room[0] = TEXT;
    // UTF-8 ends at 0xF4, so adding one frees zero to end the text.
    room[1..].iter_mut().zip(text).for_each(|(target, byte)| *target = byte.saturating_add(1));
    room[text.len() + 1] = 0;
}

/// The sign, the position of the decimal point, then two digits to a byte.
#[inline]
fn write_number(number: &Decimal, out: &mut Buffer) {
    let count = number.whole.len() + number.fraction.len();
    if count == 0 {
        return out.push(ZERO);
    }
    out.push(if number.negative { NEGATIVE } else { POSITIVE });
    let start = out.len();
    match count as i64 + number.exponent {
        point @ -126..=126 => out.push((point + 128) as u8),
        point => {
            out.push(if point < 0 { 0 } else { 0xFF });
            out.extend(&(point as u64 ^ 1 << 63).to_be_bytes());
        }
    }
    let mut digits = number.whole.iter().chain(number.fraction).map(|digit| digit - b'0' + 1);
    for pair in out.append_room(count / 2 + 1) {
        *pair = digits.next().unwrap_or(0) << 4 | digits.next().unwrap_or(0);
    }
    if number.negative {
        invert(&mut out[start..]);
    }
}

#[inline]
fn invert(bytes: &mut [u8]) {
    bytes.iter_mut().for_each(|byte| *byte = !*byte);
}

/// Encodes a key so that more bytes can follow it. Equal keys need only be adjacent, so keys sort by their bytes.
#[inline(always)]
pub fn write_group_key(key: Padded, out: &mut Buffer) {
    if !key.holds(|byte| byte <= 1) {
        out.append(key);
    } else {
        key.iter().for_each(|&byte| if byte > 1 { out.push(byte) } else { out.extend(&[1, byte + 1]) });
    }
    out.push(0);
}
