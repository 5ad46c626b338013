//! Values as bytes that sort: numbers by value, then other text by its bytes.

use tenon_model::{Result, Rule, TimeKind};

use crate::buffer::Buffer;
use crate::date::nanoseconds;
use crate::expected::Expected;
use crate::number::Decimal;

const NEGATIVE: u8 = 1;
const ZERO: u8 = 2;
const POSITIVE: u8 = 3;
const TEXT: u8 = 4;

/// An instant counts in units of 10^-18, of one or of a second.
pub const INSTANT_DECIMALS: i64 = 18;

/// How the values that some rules give are ordered.
#[derive(Clone, Copy, PartialEq)]
pub enum Collation {
    NumbersFirst,
    Bytes,
    /// As bytes without the closing Z, which would put 10:20:30 after 10:20:30.5.
    Dates,
}

impl Collation {
    pub fn after(rules: &[Rule]) -> Self {
        match rules.last() {
            Some(Rule::Date { .. } | Rule::DateBucket(_)) => Collation::Dates,
            _ if rules.contains(&Rule::Text) => Collation::Bytes,
            _ => Collation::NumbersFirst,
        }
    }

    /// No result is the start of another, so more can follow, and inverting the bytes reverses the order.
    #[inline]
    pub fn write(self, value: &[u8], descending: bool, out: &mut Buffer) {
        let start = out.len();
        match self {
            Collation::NumbersFirst if let Some(number) = Decimal::parse(value.trim_ascii(), b'.') => {
                write_number(&number, out)
            }
            Collation::Dates => write_text(value.strip_suffix(b"Z").unwrap_or(value), out),
            _ => write_text(value, out),
        }
        if descending {
            invert(&mut out[start..]);
        }
    }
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

/// A key as bytes that more can follow. Keys need only come together, so their order is that of their bytes.
#[inline]
pub fn write_key(key: &[u8], out: &mut Buffer) {
    if key.iter().all(|&byte| byte > 1) {
        out.extend(key);
    } else {
        key.iter().for_each(|&byte| if byte > 1 { out.push(byte) } else { out.extend(&[1, byte + 1]) });
    }
    out.push(0);
}

/// A number, or a date that cannot be misread, as the time of an as-of join.
pub fn instant(value: &[u8], kind: Option<TimeKind>) -> Result<i128, Expected> {
    match Decimal::parse(value.trim_ascii(), b'.') {
        Some(_) if kind == Some(TimeKind::Date) => Err("a date, as the other times are"),
        None if kind == Some(TimeKind::Number) => Err("a number, as the other times are"),
        Some(number) => {
            number.exactly_in_units(-INSTANT_DECIMALS).ok_or("a number below 10^20 with at most 18 decimals")
        }
        None => nanoseconds(value)
            .map(|nanoseconds| nanoseconds * 1_000_000_000)
            .ok_or("a number, or a date that cannot be misread"),
    }
}

pub fn instant_bytes(instant: i128) -> [u8; 16] {
    (instant as u128 ^ 1 << 127).to_be_bytes()
}

/// The instant that a field starts with, as a number that keeps its order and its differences.
#[inline]
pub fn read_instant(field: &[u8]) -> u128 {
    field.first_chunk().map_or(0, |bytes| u128::from_be_bytes(*bytes))
}

/// How far apart two instants may be: a number, or a time such as `5m` or `2 days`.
pub fn tolerance(text: &str) -> Option<u128> {
    let nanoseconds = || {
        let span: jiff::Span = text.parse().ok()?;
        Some(span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos() * 1_000_000_000)
    };
    Decimal::parse(text.as_bytes(), b'.')
        .map_or_else(nanoseconds, |number| number.exactly_in_units(-INSTANT_DECIMALS))?
        .try_into()
        .ok()
}
