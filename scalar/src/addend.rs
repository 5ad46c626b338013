//! Numbers in text, read for an exact sum.

use tenon_model::Result;

use crate::buffer::Buffer;
use crate::expected::Expected;
use crate::number::Decimal;

pub const MAX_DECIMALS: u8 = 30;
pub const TOO_LARGE: Expected = "a number of at most 38 digits, of which at most 30 are decimals";

/// `units / 10^decimals`. The decimals are those that were written, since 1.50 + 2 is 3.50.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Addend {
    pub units: i128,
    pub decimals: u8,
}

impl Addend {
    #[inline]
    pub fn parse(text: &[u8]) -> Result<Addend, Expected> {
        Self::parse_short(text).map_or_else(|| Self::parse_long(text.trim_ascii()), Ok)
    }

    fn parse_long(text: &[u8]) -> Result<Addend, Expected> {
        let number = Decimal::parse(text, b'.').ok_or("a number")?;
        let fraction = text.rsplit(|&byte| byte == b'.').next();
        let written = fraction.filter(|last| last.len() < text.len() && last.iter().all(u8::is_ascii_digit));
        let decimals =
            written.map_or(0, |decimals| decimals.len() as i64).min(MAX_DECIMALS.into()).max(-number.exponent);
        let units = number.exactly_in_units(-decimals).filter(|_| decimals <= MAX_DECIMALS.into());
        Ok(Addend { units: units.ok_or(TOO_LARGE)?, decimals: decimals as u8 })
    }

    /// Reads the usual case: at most 18 characters, with no exponent and no space.
    #[inline(always)]
    pub fn parse_short(text: &[u8]) -> Option<Addend> {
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
        (digits.len() > usize::from(point.is_some())).then_some(Addend { units: units.into(), decimals })
    }

    /// The decimals, then the units in 8 bytes or in 16.
    #[inline]
    pub fn store(self, out: &mut Buffer) {
        out.push(self.decimals);
        match i64::try_from(self.units) {
            Ok(units) => out.extend(&units.to_le_bytes()),
            Err(_) => out.extend(&self.units.to_le_bytes()),
        }
    }

    /// `None` for anything that `store` did not write, such as the mark of a null.
    #[inline]
    pub fn load(bytes: &[u8]) -> Option<Addend> {
        let (&decimals, rest) = bytes.split_first()?;
        let units = match rest.first_chunk() {
            Some(long) => i128::from_le_bytes(*long),
            None => i64::from_le_bytes(*rest.first_chunk()?).into(),
        };
        Some(Addend { units, decimals })
    }
}
