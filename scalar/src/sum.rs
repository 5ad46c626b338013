//! Exact sums of decimals.

use tenon_model::Result;

use crate::buffer::Buffer;
use crate::digits::write_scaled;
use crate::expected::Expected;
use crate::number::Decimal;

const MAX_DECIMALS: u8 = 30;
/// A mean has this many decimals more than its values, less any zeros at the end.
const MEAN_EXTRA_DECIMALS: u8 = 12;
pub const TOO_LARGE: Expected = "a number of at most 38 digits, of which at most 30 are decimals";

/// `units / 10^decimals`, of `count` numbers. It keeps the decimals of the longest: 1.50 + 2 is 3.50.
#[derive(Clone, Copy, Default)]
pub struct Sum {
    units: i128,
    decimals: u8,
    count: u64,
}

impl Sum {
    #[inline]
    pub fn parse(text: &[u8]) -> Result<Sum, Expected> {
        if let Some(sum) = Self::parse_short(text) {
            return Ok(sum);
        }
        let text = text.trim_ascii();
        let number = Decimal::parse(text, b'.').ok_or("a number")?;
        let written = text
            .rsplit(|&byte| byte == b'.')
            .next()
            .filter(|last| last.len() < text.len() && last.iter().all(u8::is_ascii_digit));
        let decimals =
            written.map_or(0, |decimals| decimals.len() as i64).min(MAX_DECIMALS.into()).max(-number.exponent);
        let units = number.exactly_in_units(-decimals).filter(|_| decimals <= MAX_DECIMALS.into());
        Ok(Sum { units: units.ok_or(TOO_LARGE)?, decimals: decimals as u8, count: 1 })
    }

    #[inline(always)]
    fn parse_short(text: &[u8]) -> Option<Sum> {
        let digits = text.strip_prefix(b"-").unwrap_or(text);
        let (mut units, mut point) = (0i64, None);
        for (index, byte) in digits.iter().enumerate().take(19) {
            match byte {
                b'0'..=b'9' if index < 18 => units = units * 10 + i64::from(byte - b'0'),
                b'.' if point.is_none() && index < 18 => point = Some(index),
                _ => return None,
            }
        }
        let decimals = point.map_or(0, |point| digits.len() - point - 1) as u8;
        let units = if digits.len() < text.len() { -units } else { units };
        (digits.len() > usize::from(point.is_some())).then_some(Sum { units: units.into(), decimals, count: 1 })
    }

    /// `None` if the result has too many digits.
    #[inline]
    pub fn plus(self, other: Sum) -> Option<Sum> {
        let decimals = self.decimals.max(other.decimals);
        let scaled = |sum: Sum| match decimals - sum.decimals {
            0 => Some(sum.units),
            shift => sum.units.checked_mul(10i128.pow(shift.into())),
        };
        Some(Sum { units: scaled(self)?.checked_add(scaled(other)?)?, decimals, count: self.count + other.count })
    }

    /// One small number takes 9 bytes, and anything else 25.
    #[inline]
    pub fn store(self, out: &mut Buffer) {
        out.push(self.decimals);
        match i64::try_from(self.units) {
            Ok(units) if self.count == 1 => out.extend(&units.to_le_bytes()),
            _ => {
                out.extend(&self.units.to_le_bytes());
                out.extend(&self.count.to_le_bytes());
            }
        }
    }

    /// Anything that `store` did not write, such as the mark of a null, is the sum of no numbers.
    #[inline]
    pub fn load(bytes: &[u8]) -> Sum {
        let Some((&decimals, rest)) = bytes.split_first() else { return Sum::default() };
        match (rest.first_chunk(), rest.last_chunk()) {
            (Some(units), Some(count)) => {
                Sum { units: i128::from_le_bytes(*units), decimals, count: u64::from_le_bytes(*count) }
            }
            (None, Some(units)) => Sum { units: i64::from_le_bytes(*units).into(), decimals, count: 1 },
            _ => Sum::default(),
        }
    }

    /// Returns false if there were no numbers.
    pub fn write_total(self, out: &mut Buffer) -> bool {
        write_scaled(self.units, self.decimals.into(), out);
        self.count > 0
    }

    /// Rounds half away from zero. Returns false if there were no numbers.
    pub fn write_mean(self, out: &mut Buffer) -> bool {
        if self.count == 0 {
            return false;
        }
        let count = u128::from(self.count);
        let (mut units, mut remainder) = (self.units.unsigned_abs() / count, self.units.unsigned_abs() % count);
        let mut decimals = self.decimals;
        while decimals < self.decimals + MEAN_EXTRA_DECIMALS && units < 10u128.pow(36) {
            (units, remainder, decimals) = (units * 10 + remainder * 10 / count, remainder * 10 % count, decimals + 1);
        }
        units += u128::from(2 * remainder >= count);
        while decimals > 0 && units % 10 == 0 {
            (units, decimals) = (units / 10, decimals - 1);
        }
        write_scaled(if self.units < 0 { (units as i128).wrapping_neg() } else { units as i128 }, decimals.into(), out);
        true
    }
}
