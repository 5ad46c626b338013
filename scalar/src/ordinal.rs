//! Ordinals: the 128-bit integers by which values of a fixed width are compared. See [`Domain`].

use tenon_model::Domain;

use crate::addend::Addend;
use crate::calendar::NANOSECONDS_PER_DAY;
use crate::date::nanoseconds;
use crate::expected::Expected;
use crate::number::{Decimal, trim};

/// The ordinal of a date or a timestamp of `infinity`. It is beyond that of any other.
pub const INFINITE_INSTANT: i128 = 10i128.pow(37);

/// The bits of floats of one sign sort as their magnitudes do.
#[inline]
pub fn float_ordinal(value: f64) -> i128 {
    let magnitude = i128::from(if value.is_nan() { f64::NAN } else { value }.abs().to_bits());
    if value < 0.0 { -magnitude } else { magnitude }
}

#[inline]
pub fn float_of_ordinal(ordinal: i128) -> f64 {
    f64::from_bits(ordinal.unsigned_abs() as u64 | u64::from(ordinal < 0) << 63)
}

/// Reads text as a value of the domain, if it is exactly one.
pub fn parse_ordinal(text: &[u8], domain: Domain) -> Option<i128> {
    let text = trim(text);
    let as_str = || str::from_utf8(text).ok();
    match domain {
        Domain::Scaled(scale) => match Addend::parse_short(text) {
            Some(Addend { units, decimals }) if decimals <= scale => {
                units.checked_mul(10i128.pow((scale - decimals).into()))
            }
            _ => Decimal::parse(text, b'.')?.exactly_in_units(-i64::from(scale)),
        },
        Domain::Float { bits } => parse_float(as_str()?, bits).map(float_ordinal),
        Domain::Instant => match text {
            b"infinity" => Some(INFINITE_INSTANT),
            b"-infinity" => Some(-INFINITE_INSTANT),
            _ => nanoseconds(text),
        },
        Domain::TimeOfDay if text == b"24:00:00" => Some(NANOSECONDS_PER_DAY),
        // The library would also take a whole timestamp, or an offset, and drop the rest.
        Domain::TimeOfDay if text.get(2) != Some(&b':') || text.iter().any(|byte| !b"0123456789:.".contains(byte)) => {
            None
        }
        Domain::TimeOfDay => {
            let time: jiff::civil::Time = as_str()?.parse().ok()?;
            Some(time.duration_since(jiff::civil::Time::midnight()).as_nanos())
        }
        Domain::Duration(unit) => match Decimal::parse(text, b'.') {
            Some(ticks) => ticks.exactly_in_units(-i64::from(unit.nanoseconds().ilog10())),
            None => parse_duration(as_str()?),
        },
        Domain::Boolean => {
            let is = |words: [&str; 3]| words.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text));
            is(["true", "t", "1"]).then_some(1).or(is(["false", "f", "0"]).then_some(0))
        }
    }
}

/// Like [`parse_ordinal`], for a value that will be stored. A leap second and the time `24:00:00` can be compared with
/// other times, but no column can hold them.
pub fn parse_storable_ordinal(text: &[u8], domain: Domain) -> Option<i128> {
    let has_leap_second = || text.windows(6).any(|part| matches!(part, [b':', _, _, b':', b'6', b'0']));
    parse_ordinal(text, domain).filter(|&ordinal| match domain {
        Domain::TimeOfDay => ordinal < NANOSECONDS_PER_DAY && !has_leap_second(),
        Domain::Instant => !has_leap_second(),
        _ => true,
    })
}

/// A fraction is rounded to the nearest float, as everywhere. A whole number must keep all its digits, since it may be
/// an id, and no number may become infinite or zero.
fn parse_float(text: &str, bits: u8) -> Option<f64> {
    let value = if bits <= 32 { f64::from(text.parse::<f32>().ok()?) } else { text.parse().ok()? };
    let digits = text.trim_start_matches(['-', '+']).trim_start_matches('0');
    let is_exact = if value.abs() >= 1e7 && digits.bytes().all(|byte| byte.is_ascii_digit()) {
        format!("{:.0}", value.abs()) == digits
    } else if value.is_infinite() || value == 0.0 {
        Decimal::parse(text.as_bytes(), b'.').is_none_or(|number| number.whole.is_empty() && number.fraction.is_empty())
    } else {
        true
    };
    is_exact.then_some(value)
}

/// The nanoseconds of a time such as `5m` or `2 days`.
pub fn parse_duration(text: &str) -> Option<i128> {
    let span: jiff::Span = text.parse().ok()?;
    Some(span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?.as_nanos())
}

/// What text must be for [`parse_ordinal`] to read it.
pub fn expected_in(domain: Domain) -> Expected {
    match domain {
        Domain::Scaled(_) | Domain::Float { .. } => "a number",
        Domain::Instant => "a date that cannot be misread (give its format, as in date(COLUMN,'%d/%m/%Y'))",
        Domain::TimeOfDay => "a time of day, such as 14:30:00",
        Domain::Duration(_) => "a duration, such as 90s",
        Domain::Boolean => "true or false",
    }
}
