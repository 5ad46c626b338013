//! Exact decimals of any length, as canonical text.

use std::io::Write;

use tenon_model::{Failure, Result, quoted};

use crate::expected::Expected;

/// Up to this many zeros are written out. Beyond it the exponent stays, so `1e999999999` costs nothing.
const MAX_ZEROS: i64 = 40;

/// `±digits × 10^exponent`. The digits are `whole` then `fraction`, with no zero at either end; zero has none.
pub struct Decimal<'a> {
    pub negative: bool,
    pub whole: &'a [u8],
    pub fraction: &'a [u8],
    pub exponent: i64,
}

impl<'a> Decimal<'a> {
    #[inline]
    pub fn parse(text: &'a [u8], decimal_mark: u8) -> Option<Self> {
        let (negative, unsigned) = match text {
            [sign @ (b'-' | b'+'), rest @ ..] => (*sign == b'-', rest),
            _ => (false, text),
        };
        let (mut whole, rest) = split_digits(unsigned);
        let (mut fraction, rest) = rest.strip_prefix(&[decimal_mark]).map_or((&[][..], rest), split_digits);
        let written_exponent: i64 = match rest {
            _ if whole.is_empty() && fraction.is_empty() => return None,
            [] => 0,
            [b'e' | b'E', exponent @ ..] => str::from_utf8(exponent).ok()?.parse().ok()?,
            _ => return None,
        };
        if written_exponent.unsigned_abs() > 1 << 62 {
            return None;
        }
        fraction = without_trailing_zeros(fraction);
        let mut exponent = written_exponent - fraction.len() as i64;
        if fraction.is_empty() {
            let significant = without_trailing_zeros(whole);
            exponent += (whole.len() - significant.len()) as i64;
            whole = significant;
        }
        whole = without_leading_zeros(whole);
        if whole.is_empty() {
            fraction = without_leading_zeros(fraction);
        }
        if whole.is_empty() && fraction.is_empty() {
            exponent = 0;
        }
        Some(Decimal { negative, whole, fraction, exponent })
    }

    fn write(&self, out: &mut Vec<u8>) {
        let digits = (self.whole.len() + self.fraction.len()) as i64;
        if digits == 0 {
            return out.push(b'0');
        }
        if self.negative {
            out.push(b'-');
        }
        let start = out.len();
        out.extend_from_slice(self.whole);
        out.extend_from_slice(self.fraction);
        let before_point = digits + self.exponent;
        let zeros = |count: i64| std::iter::repeat_n(b'0', count as usize);
        if self.exponent > MAX_ZEROS || before_point < -MAX_ZEROS {
            let _ = write!(out, "e{}", self.exponent);
        } else if self.exponent >= 0 {
            out.extend(zeros(self.exponent));
        } else if before_point > 0 {
            out.insert(start + before_point as usize, b'.');
        } else {
            out.splice(start..start, b"0.".iter().copied().chain(zeros(-before_point)));
        }
    }

    /// The value in units of `10^exponent`, if it is a whole number of them and that fits.
    pub fn exactly_in_units(&self, exponent: i64) -> Option<i128> {
        self.floor_in_units(exponent).filter(|_| self.exponent >= exponent)
    }

    /// The value in units of `10^exponent`, rounded down, if that fits.
    fn floor_in_units(&self, exponent: i64) -> Option<i128> {
        let digits = self.whole.len() + self.fraction.len();
        if digits == 0 {
            return Some(0);
        }
        let dropped = (exponent - self.exponent).clamp(0, digits as i64) as usize;
        let mut kept = self.whole.iter().chain(self.fraction).take(digits - dropped);
        let units = kept.try_fold(0i128, |sum, digit| sum.checked_mul(10)?.checked_add(i128::from(digit - b'0')))?;
        let units = units.checked_mul(10i128.checked_pow((self.exponent - exponent).max(0).try_into().ok()?)?)?;
        Some(if self.negative { -units - i128::from(dropped > 0) } else { units })
    }
}

#[inline]
pub fn canonical(text: &[u8], decimal_mark: u8, out: &mut Vec<u8>) -> Result<(), Expected> {
    if matches!(text, [b'1'..=b'9', ..]) && text.len() <= MAX_ZEROS as usize && text.iter().all(u8::is_ascii_digit) {
        out.extend_from_slice(text);
        return Ok(());
    }
    let expected = match decimal_mark {
        b'.' if text.contains(&b',') => "a number (number(COLUMN,',') reads a decimal comma)",
        b'.' => "a number",
        _ => "a number with a decimal comma",
    };
    Decimal::parse(text, decimal_mark).ok_or(expected)?.write(out);
    Ok(())
}

pub struct NumberBucket {
    units: i128,
    exponent: i64,
}

impl NumberBucket {
    pub fn new(width: &str) -> Result<Self> {
        Decimal::parse(width.as_bytes(), b'.')
            .and_then(|width| {
                Some(NumberBucket { units: width.floor_in_units(width.exponent)?, exponent: width.exponent })
            })
            .filter(|bucket| bucket.units > 0)
            .ok_or_else(|| Failure::usage(format!("the bucket width {} is not a number above zero", quoted(width))))
    }

    pub fn start_of(&self, number: &[u8], out: &mut Vec<u8>) -> Result<(), Expected> {
        let start = Decimal::parse(number, b'.')
            .and_then(|number| number.floor_in_units(self.exponent))
            .and_then(|units| units.checked_sub(units.rem_euclid(self.units)))
            .ok_or("a number whose bucket has at most 38 digits")?;
        canonical(format!("{start}e{}", self.exponent).as_bytes(), b'.', out)
    }
}

fn split_digits(text: &[u8]) -> (&[u8], &[u8]) {
    text.split_at(text.iter().take_while(|byte| byte.is_ascii_digit()).count())
}

fn without_leading_zeros(digits: &[u8]) -> &[u8] {
    &digits[digits.iter().take_while(|&&digit| digit == b'0').count()..]
}

fn without_trailing_zeros(digits: &[u8]) -> &[u8] {
    &digits[..digits.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)]
}

#[inline]
pub fn trim(value: &[u8]) -> &[u8] {
    if value.first().is_some_and(u8::is_ascii_graphic) && value.last().is_some_and(u8::is_ascii_graphic) {
        return value;
    }
    str::from_utf8(value).map_or(value, |text| text.trim().as_bytes())
}

/// Whether `value` is what `number()` reads.
pub fn is_number(value: &[u8]) -> bool {
    Decimal::parse(trim(value), b'.').is_some()
}
