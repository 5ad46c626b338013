//! The times of an as-of join, as integers that keep their order and their differences.

use tenon_model::{Result, TimeKind};

use crate::date::nanoseconds;
use crate::expected::Expected;
use crate::number::Decimal;
use crate::ordinal::parse_duration;

/// An instant counts in units of 10^-18: of a second for a date, and of 1 for a plain number.
pub const INSTANT_DECIMALS: i64 = 18;

/// A number, or a date that cannot be misread, as the time of an as-of join.
pub fn instant(value: &[u8], kind: Option<TimeKind>) -> Result<i128, Expected> {
    match Decimal::parse(value.trim_ascii(), b'.') {
        Some(_) if kind == Some(TimeKind::Date) => Err("a date, as the other times are"),
        None if kind == Some(TimeKind::Number) => Err("a number, as the other times are"),
        Some(number) => {
            number.exactly_in_units(-INSTANT_DECIMALS).ok_or("a number below 10^20 with at most 18 decimals")
        }
        None => nanoseconds(value).map(instant_of_nanoseconds).ok_or("a number, or a date that cannot be misread"),
    }
}

pub fn instant_of_nanoseconds(nanoseconds: i128) -> i128 {
    nanoseconds.saturating_mul(1_000_000_000)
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
    let nanoseconds = || parse_duration(text).map(instant_of_nanoseconds);
    Decimal::parse(text.as_bytes(), b'.')
        .map_or_else(nanoseconds, |number| number.exactly_in_units(-INSTANT_DECIMALS))?
        .try_into()
        .ok()
}
