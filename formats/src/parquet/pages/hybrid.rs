//! Parquet's hybrid of run-length encoding and bit packing, in which pages hold null flags and dictionary codes.

use tenon_scalar::{Buffer, vectorized};

/// Numbers are packed in groups of eight, so a group of `n`-bit numbers takes `n` bytes.
const GROUP: usize = 8;

/// The version of a function that is compiled for this number of bits, from 1 to 32.
macro_rules! for_bits {
    ($function:ident, $bits:expr) => {
        for_bits!(@ $function, $bits, 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    };
    (@ $function:ident, $bits:expr, $($each:literal)*) => {
        [$($function::<$each>),*][$bits - 1]
    };
}

/// Whether the first `count` one-bit numbers are a single run of ones, as in a page without nulls.
pub fn is_all_ones(mut bytes: &[u8], count: usize) -> bool {
    read_varint(&mut bytes).is_some_and(|header| header & 1 == 0 && header >> 1 >= count) && bytes.first() == Some(&1)
}

/// `None` if the bytes do not hold that many numbers.
pub fn decode(mut bytes: &[u8], bits: usize, count: usize) -> Option<Vec<u32>> {
    let mut numbers = vec![0; count + GROUP];
    let mut filled = if bits == 0 { count } else { 0 };
    while filled < count {
        let header = read_varint(&mut bytes).filter(|_| bits <= 32)?;
        if header & 1 == 0 {
            let number =
                bytes.split_off(..bits.div_ceil(8))?.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte));
            let end = count.min(filled + (header >> 1));
            numbers[filled..end].fill(number);
            filled = end;
        } else {
            let wanted = (GROUP * (header >> 1)).min(count - filled);
            // Some writers cut the last group short.
            bytes.get(..(wanted * bits).div_ceil(8))?;
            let groups = wanted.div_ceil(GROUP);
            for_bits!(unpack, bits)(bytes, &mut numbers[filled..].as_chunks_mut().0[..groups]);
            (bytes, filled) = (bytes.get(groups * bits..).unwrap_or_default(), filled + wanted);
        }
    }
    numbers.truncate(count);
    Some(numbers)
}

fn unpack<const BITS: usize>(bytes: &[u8], groups: &mut [[u32; GROUP]]) {
    vectorized(
        #[inline(always)]
        || {
            for (index, group) in groups.iter_mut().enumerate() {
                let rest = &bytes[index * BITS..];
                *group = match rest.first_chunk() {
                    Some(window) => unpack_group::<BITS>(window),
                    None => unpack_group::<BITS>(&padded(rest)),
                };
            }
        },
    )
}

/// Each number is cut out of eight bytes, which may reach beyond its group. Narrow numbers share those bytes.
#[inline(always)]
fn unpack_group<const BITS: usize>(window: &[u8; 40]) -> [u32; GROUP] {
    let sharing = if BITS <= 8 {
        8
    } else if BITS <= 14 {
        4
    } else {
        1
    };
    let mut group = [0; GROUP];
    for (nth, number) in group.iter_mut().enumerate() {
        let first_byte = nth / sharing * sharing * BITS / 8;
        let word = u64::from_le_bytes(*window[first_byte..].first_chunk().expect("the window is long enough"));
        *number = (word >> (nth * BITS - 8 * first_byte) & ((1 << BITS) - 1)) as u32;
    }
    group
}

#[cold]
#[inline(never)]
fn padded(bytes: &[u8]) -> [u8; 40] {
    std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0))
}

/// Writes `count` numbers of at most `bits` bits, which are all `number`.
pub fn encode_run(number: u32, bits: usize, count: usize, out: &mut Buffer) {
    write_varint(count << 1, out);
    out.extend(&number.to_le_bytes()[..bits.div_ceil(8)]);
}

/// Writes numbers of at most `bits` bits. A stretch becomes a run if all its numbers are equal, and is packed otherwise.
pub fn encode(numbers: &[u32], bits: usize, out: &mut Buffer) {
    // Its header takes one byte. Some readers hold a packed stretch in a buffer of 512 numbers.
    const STRETCH: usize = 63 * GROUP;
    for stretch in numbers.chunks(STRETCH) {
        if stretch.iter().all(|&number| number == stretch[0]) {
            encode_run(stretch[0], bits, stretch.len(), out);
            continue;
        }
        let (groups, rest) = stretch.as_chunks();
        write_varint(stretch.len().div_ceil(GROUP) << 1 | 1, out);
        for_bits!(pack, bits)(groups, out);
        if !rest.is_empty() {
            for_bits!(pack, bits)(&[std::array::from_fn(|nth| rest.get(nth).copied().unwrap_or(0))], out);
        }
    }
}

fn pack<const BITS: usize>(groups: &[[u32; GROUP]], out: &mut Buffer) {
    let end = out.len() + groups.len() * BITS;
    let room = out.append_room(groups.len() * BITS + 8);
    for (index, group) in groups.iter().enumerate() {
        let mut words = [0u64; 5];
        for (nth, &number) in group.iter().enumerate() {
            let shifted = u128::from(number) << (nth * BITS % 64);
            words[nth * BITS / 64] |= shifted as u64;
            words[nth * BITS / 64 + 1] |= (shifted >> 64) as u64;
        }
        let target = &mut room[index * BITS..][..BITS.next_multiple_of(8)];
        target.as_chunks_mut().0.iter_mut().zip(words).for_each(|(bytes, word)| *bytes = word.to_le_bytes());
    }
    out.truncate(end);
}

fn read_varint(bytes: &mut &[u8]) -> Option<usize> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x80 == 0)?;
    Some(bytes.split_off(..=last)?.iter().rev().fold(0, |number, byte| number << 7 | usize::from(byte & 0x7F)))
}

pub fn write_varint(mut number: usize, out: &mut Buffer) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[test]
fn numbers_of_every_width_come_back() {
    for (bits, count) in (1..=32).flat_map(|bits| [0, 1, 7, 8, 9, 504, 505, 2000].map(|count| (bits, count))) {
        let number =
            |nth: u32| (if (500..1100).contains(&nth) { 3 } else { nth }).wrapping_mul(0x9E37_79B9) >> (32 - bits);
        let (numbers, mut bytes) = (Vec::from_iter((0..count).map(number)), Buffer::default());
        encode(&numbers, bits, &mut bytes);
        assert_eq!(decode(&bytes, bits, numbers.len()), Some(numbers), "{bits} {count}");
        assert_eq!(decode(&bytes, bits, count as usize + GROUP), None);
    }
}
