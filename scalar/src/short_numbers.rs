//! Reads many short decimal numbers at once.
//!
//! Each number's last 16 bytes are first copied out as two words. One loop without a branch then reads all of them, and
//! the compiler turns that loop into vector instructions.

use crate::addend::Addend;
use crate::vectorized::vectorized;

const ONES: u64 = u64::from_le_bytes([1; 8]);
/// In place of a number's decimals, if it is not of the usual form.
const UNREAD: u64 = u8::MAX as u64;

/// The usual form has at most 16 bytes: digits with at most one point among them, and perhaps a minus sign before those.
pub struct ShortNumbers {
    /// The last eight bytes of each text, and then its units.
    last: Vec<u64>,
    /// The eight bytes before those, and then its decimals.
    earlier: Vec<u64>,
    /// Zero for a number that has not been set.
    lengths: Vec<u32>,
}

impl ShortNumbers {
    pub fn new(count: usize) -> Self {
        ShortNumbers { last: vec![0; count], earlier: vec![0; count], lengths: vec![0; count] }
    }

    /// Sets the text of each number for which `find` gives a start and a length in `bytes`.
    #[inline(always)]
    pub fn set_all(&mut self, bytes: &[u8], find: impl Fn(usize) -> Option<(u32, u32)>) {
        for (index, ((last, earlier), length)) in
            self.last.iter_mut().zip(&mut self.earlier).zip(&mut self.lengths).enumerate()
        {
            if let Some((start, len)) = find(index)
                && let Some(window) = bytes.get(..start as usize + len as usize).and_then(<[u8]>::last_chunk::<16>)
            {
                let window = u128::from_le_bytes(*window);
                (*earlier, *last, *length) = (window as u64, (window >> 64) as u64, len);
            }
        }
    }

    /// Each number, or `None` where its text was not set or is not of the usual form.
    pub fn read(mut self) -> impl Iterator<Item = Option<Addend>> {
        vectorized(
            #[inline(always)]
            || read_all(&mut self.last, &mut self.earlier, &self.lengths),
        );
        let addend = |(units, decimals): (u64, u64)| {
            (decimals != UNREAD).then_some(Addend { units: (units as i64).into(), decimals: decimals as u8 })
        };
        self.last.into_iter().zip(self.earlier).map(addend)
    }
}

#[inline(always)]
fn read_all(last: &mut [u64], earlier: &mut [u64], lengths: &[u32]) {
    for ((last, earlier), &len) in last.iter_mut().zip(earlier).zip(lengths) {
        (*last, *earlier) = read_one(*earlier, *last, len.into());
    }
}

/// The units and the decimals of the `len` bytes that end two words. A word's first byte is its lowest.
#[inline(always)]
fn read_one(high: u64, low: u64, len: u64) -> (u64, u64) {
    let all_if = |condition: bool| u64::from(condition).wrapping_neg();
    let choose = |mask: u64, one: u64, other: u64| one & mask | other & !mask;
    let last_bytes = |count: u64| u64::MAX << ((64 - 8 * count) & 63) & all_if(count > 0);

    let first = choose(all_if(len > 8), high, low) >> (len.wrapping_neg() % 8 * 8) & 0xFF;
    let is_negative = all_if(first == u64::from(b'-'));
    let unsigned_len = len.wrapping_add(is_negative).min(16);
    // Digits become their values, and whatever comes before the number becomes zeros.
    let low = (low ^ (ONES * u64::from(b'0'))) & last_bytes(unsigned_len.min(8));
    let high = (high ^ (ONES * u64::from(b'0'))) & last_bytes(unsigned_len.saturating_sub(8));

    // The lowest bit of each byte that is no digit. There may be one such byte, the point.
    let others = |word: u64| (word.wrapping_add(ONES * (0x80 - 10)) | word) >> 7 & ONES;
    let (low_point, high_point) = (others(low), others(high));
    let is_point_or_none = |word: u64, at: u64| {
        (at & at.wrapping_sub(1) == 0) & ((word ^ (ONES * u64::from(b'.' ^ b'0'))) & (at << 8).wrapping_sub(at) == 0)
    };
    let (in_low, in_high) = (all_if(low_point != 0), all_if(high_point != 0));
    let is_usual = is_point_or_none(low, low_point)
        & is_point_or_none(high, high_point)
        & (in_low & in_high == 0)
        & (len.wrapping_sub(1) < 16)
        & (unsigned_len > (in_low | in_high) & 1);

    // The digits before the point move up to close its gap.
    let (low_after, high_after) = (!(low_point << 8).wrapping_sub(1), !(high_point << 8).wrapping_sub(1));
    let closed_low = choose(in_low, low & low_after | (low << 8 | high >> 56) & !low_after, low);
    let closed_high = choose(in_low | in_high, high & high_after | high << 8 & !high_after, high);
    let decimals = ((low_after & ONES) + (high_after & ONES)).wrapping_mul(ONES) >> 56;

    let units = number_of(closed_high).wrapping_mul(100_000_000).wrapping_add(number_of(closed_low));
    ((units ^ is_negative).wrapping_sub(is_negative), choose(all_if(is_usual), decimals + (in_high & 8), UNREAD))
}

/// The number whose digits are a word's bytes. Each step joins neighbours: digits to pairs, those to fours, and those to all.
#[inline(always)]
fn number_of(digits: u64) -> u64 {
    let pairs = digits.wrapping_mul(10 << 8 | 1) >> 8 & 0x00FF_00FF_00FF_00FF;
    let fours = pairs.wrapping_mul(100 << 16 | 1) >> 16 & 0x0000_FFFF_0000_FFFF;
    fours.wrapping_mul(10_000 << 32 | 1) >> 32
}

#[test]
fn the_usual_numbers_are_read_as_one_by_one_and_no_others() {
    let parts =
        ["", "0", "7", "007", "1234567", "12345678", "987654321", "9999999999999999", "x", "é", ":", "/", ".", "-"];
    let (mut bytes, mut places) = (vec![b'9'; 16], Vec::new());
    for (whole, fraction) in parts.iter().flat_map(|whole| parts.map(|fraction| (whole, fraction))) {
        for (sign, point) in [("", ""), ("-", "."), ("", "."), ("-", "")] {
            let text = format!("{sign}{whole}{point}{fraction}");
            places.push((bytes.len() as u32, text.len() as u32));
            bytes.extend(text.bytes());
        }
    }
    let mut numbers = ShortNumbers::new(places.len());
    numbers.set_all(&bytes, |index| Some(places[index]));
    for (read, &(start, len)) in numbers.read().zip(&places) {
        let text = &bytes[start as usize..][..len as usize];
        let expected = Addend::parse_short(text).filter(|_| len <= 16);
        assert_eq!(read, expected, "{}", String::from_utf8_lossy(text));
    }
}
