//! Keys: bytes that are equal exactly if their values are.
//!
//! A key is its parts, joined by [`PART_SEPARATOR`]. A part is text, [`NULL_PART`], or an ordinal. An ordinal starts
//! with a tag that UTF-8 never holds, so it equals no text, and a message can show it without knowing the plan.

use std::fmt::Write;

use tenon_model::{Domain, NULL_PART, PART_SEPARATOR, TimeUnit, quoted};

use crate::buffer::Buffer;
use crate::calendar::NANOSECONDS_PER_DAY;
use crate::date::write_day;
use crate::digits::write_scaled;
use crate::ordinal::{INFINITE_INSTANT, float_of_ordinal};
use crate::padded_slice::Padded;
use crate::temporal::write_time_of_day;

const INTEGER: u8 = 0xF5;
/// The scale follows.
const DECIMAL: u8 = 0xF6;
const FLOAT32: u8 = 0xF7;
const FLOAT64: u8 = 0xF8;
const INSTANT: u8 = 0xF9;
const TIME_OF_DAY: u8 = 0xFA;
const DURATION: u8 = 0xFB;
const BOOLEAN: u8 = 0xFC;
/// Added to each digit, since the bytes 0 and 1 would need escaping in a sort.
const DIGIT_OFFSET: u8 = 2;

/// The tag, then the ordinal with its sign in the lowest bit, in digits of seven bits, lowest first.
#[inline(always)]
pub fn write_ordinal_key(ordinal: i128, domain: Domain, out: &mut Buffer) {
    match domain {
        Domain::Scaled(0) => out.push(INTEGER),
        Domain::Scaled(scale) => out.extend(&[DECIMAL, scale + DIGIT_OFFSET]),
        Domain::Float { bits } => out.push(if bits <= 32 { FLOAT32 } else { FLOAT64 }),
        Domain::Instant => out.push(INSTANT),
        Domain::TimeOfDay => out.push(TIME_OF_DAY),
        Domain::Duration(_) => out.push(DURATION),
        Domain::Boolean => out.push(BOOLEAN),
    }
    let mut rest = (ordinal << 1 ^ ordinal >> 127) as u128;
    while rest >> 56 > 0 {
        out.append_word(spread_digits(rest as u64), 8);
        rest >>= 56;
    }
    out.append_word(spread_digits(rest as u64), (64 - (rest as u64).leading_zeros() as usize).div_ceil(7));
}

/// The same key for an integer, as a little-endian word and its length. A length over eight means that it does not fit.
#[inline(always)]
pub fn integer_key_word(ordinal: i128) -> (u64, u32) {
    let bits = (ordinal << 1 ^ ordinal >> 127) as u64 | u64::from(i64::try_from(ordinal).is_err()) << 63;
    let digits = (64 - bits.leading_zeros()).div_ceil(7);
    (spread_digits(bits) << 8 | u64::from(INTEGER), 1 + digits)
}

/// For the key of an integer that is within about a million of zero, a number below 2^21 that no other key has.
#[inline(always)]
pub fn small_integer_index(key: Padded) -> Option<usize> {
    let (word, last_shift) = (key.word_at(0) as u32, (key.len() as u32).wrapping_sub(2) % 4 * 8);
    let digits = (word >> 8).wrapping_sub(u32::from_le_bytes([DIGIT_OFFSET; 4])) & !(u32::MAX << 8 << last_shift);
    // Other bytes can look like such a key, but with a digit of eight bits, or with a needless zero at the end.
    let has_digits = (digits & 0x80_8080 == 0) & (digits >> last_shift != 0);
    let index = digits & 0x7F | digits >> 1 & 0x7F << 7 | digits >> 2 & 0x7F << 14;
    ((word as u8 == INTEGER) & (2..=4).contains(&key.len()) & has_digits).then_some(index as usize)
}

/// Puts each seven of the lowest 56 bits in a byte of their own.
#[inline(always)]
fn spread_digits(bits: u64) -> u64 {
    let halves = bits & 0x0FFF_FFFF | (bits >> 28 & 0x0FFF_FFFF) << 32;
    let quarters = halves & 0x0000_3FFF_0000_3FFF | (halves & 0x0FFF_C000_0FFF_C000) << 2;
    (quarters & 0x007F_007F_007F_007F | (quarters & 0x3F80_3F80_3F80_3F80) << 1) + u64::from_le_bytes([DIGIT_OFFSET; 8])
}

/// `None` if the part is text or null.
#[inline(always)]
pub fn read_ordinal_key(part: &[u8]) -> Option<i128> {
    let ([DECIMAL, _, digits @ ..] | [INTEGER..=BOOLEAN, digits @ ..]) = part else { return None };
    if digits.len() <= 9 {
        let bits = digits.iter().rev().fold(0u64, |bits, digit| bits << 7 | u64::from(digit - DIGIT_OFFSET));
        return Some(((bits >> 1) as i64 ^ -((bits & 1) as i64)).into());
    }
    let bits = digits.iter().rev().fold(0u128, |bits, digit| bits << 7 | u128::from(digit - DIGIT_OFFSET));
    Some((bits >> 1) as i128 ^ -((bits & 1) as i128))
}

pub fn key_parts(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == PART_SEPARATOR)
}

/// Writes a part that is not null as text.
pub fn write_key_part_as_text(part: &[u8], out: &mut Buffer) {
    let Some(ordinal) = read_ordinal_key(part) else { return out.extend(part) };
    match part[0] {
        INTEGER => write_scaled(ordinal, 0, out),
        DECIMAL => write_scaled(ordinal, (part[1] - DIGIT_OFFSET).into(), out),
        FLOAT32 => _ = write!(out, "{:?}", float_of_ordinal(ordinal) as f32),
        FLOAT64 => _ = write!(out, "{:?}", float_of_ordinal(ordinal)),
        INSTANT => write_instant(ordinal, out),
        TIME_OF_DAY => write_time_of_day(ordinal as i64, TimeUnit::Nanosecond, out),
        DURATION => {
            write_scaled(ordinal, 9, out);
            out.push(b's');
        }
        _ => _ = write!(out, "{}", ordinal != 0),
    }
}

/// As `date()` writes it: in UTC, and midnight as just its date.
pub fn write_instant(instant: i128, out: &mut Buffer) {
    if instant.abs() == INFINITE_INSTANT {
        return out.extend(if instant > 0 { b"infinity" } else { b"-infinity" });
    }
    write_day(instant.div_euclid(NANOSECONDS_PER_DAY) as i64, out);
    if let time @ 1.. = instant.rem_euclid(NANOSECONDS_PER_DAY) {
        out.push(b'T');
        write_time_of_day(time as i64, TimeUnit::Nanosecond, out);
        out.push(b'Z');
    }
}

/// A key as a message shows it: `"7"`, or `("7", null)`.
pub fn show_key(key: &[u8]) -> String {
    let show = |part: &[u8]| {
        if part == [NULL_PART] {
            return "null".to_owned();
        }
        let mut text = Buffer::default();
        write_key_part_as_text(part, &mut text);
        quoted(&String::from_utf8_lossy(&text))
    };
    let parts: Vec<String> = key_parts(key).map(show).collect();
    if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) }
}

#[test]
fn an_integers_key_is_the_same_as_a_word() {
    for ordinal in (0..100).flat_map(|bit| [1 << bit, (1 << bit) - 1, -1 << bit, (-1 << bit) - 1]) {
        let (mut key, (word, len)) = (Buffer::default(), integer_key_word(ordinal));
        write_ordinal_key(ordinal, Domain::Scaled(0), &mut key);
        assert_eq!(word.to_le_bytes().get(..len as usize), Some(&key[..]).filter(|key| key.len() <= 8));
    }
}

#[test]
fn only_small_integers_have_an_index_and_no_two_the_same() {
    let index_of = |parts: &[i128]| {
        let mut key = Buffer::default();
        for &part in parts {
            write_ordinal_key(part, Domain::Scaled(0), &mut key);
            key.push(PART_SEPARATOR);
        }
        small_integer_index(Padded::new(key.padded(), key.len() - 1))
    };
    for integer in (1..1 << 20).step_by(37).chain([63, 64, 8191, 8192]) {
        assert_eq!(
            [index_of(&[integer]), index_of(&[-integer])],
            [Some(2 * integer as usize), Some(2 * integer as usize - 1)]
        );
    }
    assert_eq!([index_of(&[1 << 20]), index_of(&[0, 0]), index_of(&[1, 0]), index_of(&[0, 1])], [None; 4]);
    assert_eq!(small_integer_index([INTEGER, 5, DIGIT_OFFSET][..].into()), None);
}
