//! Writes integers and decimals, eight digits at a time.

use crate::buffer::Buffer;

/// `units / 10^decimals`, with all its decimals.
#[inline(always)]
pub fn write_scaled(units: i128, decimals: usize, out: &mut Buffer) {
    if units.unsigned_abs() >= 100_000_000 || decimals >= 8 {
        return write_long(units, decimals, out);
    }
    let digits = eight_digits(units.unsigned_abs() as u32);
    let zeros = ((digits ^ eight_digits(0)).trailing_zeros() as usize / 8).min(7 - decimals);
    if units < 0 {
        out.push(b'-');
    }
    out.append_word(digits >> (8 * zeros), 8 - decimals - zeros);
    if decimals > 0 {
        out.append_word(digits >> (8 * (8 - decimals)) << 8 | u64::from(b'.'), decimals + 1);
    }
}

/// A number below 10^8 as text, its first digit in the lowest byte. Each step splits all lanes of the word at once:
/// into groups of four digits, then two, then one.
#[inline(always)]
pub fn eight_digits(number: u32) -> u64 {
    let fours = u64::from(number / 10_000) | u64::from(number % 10_000) << 32;
    let hundreds = (fours * 10_486) >> 20 & 0x0000_007F_0000_007F;
    let twos = (fours - 100 * hundreds) << 16 | hundreds;
    let tens = (twos * 103) >> 10 & 0x000F_000F_000F_000F;
    (twos - 10 * tens) << 8 | tens | u64::from_le_bytes([b'0'; 8])
}

fn write_long(units: i128, decimals: usize, out: &mut Buffer) {
    let mut room = itoa::Buffer::new();
    let digits = match u64::try_from(units.unsigned_abs()) {
        Ok(small) => room.format(small).as_bytes(),
        Err(_) => room.format(units.unsigned_abs()).as_bytes(),
    };
    if units < 0 {
        out.push(b'-');
    }
    let (whole, fraction) = digits.split_at(digits.len().saturating_sub(decimals));
    out.extend(if whole.is_empty() { b"0" } else { whole });
    if decimals > 0 {
        out.push(b'.');
        out.append_room(decimals - fraction.len()).fill(b'0');
        out.extend(fraction);
    }
}

#[test]
fn short_numbers_are_spelled_like_long_ones() {
    let every_lane = (0..10_000).flat_map(|four| [four, -four, four * 10_000, four * 10_001]);
    for (units, decimals) in every_lane.flat_map(|units| (0..8).map(move |decimals| (units, decimals))) {
        let (mut short, mut long) = (Buffer::default(), Buffer::default());
        write_scaled(units, decimals, &mut short);
        write_long(units, decimals, &mut long);
        assert_eq!(*short, *long);
    }
}
