//! The least and the greatest value of a column chunk, for its statistics.

use parquet::data_type::{ByteArray, FixedLenByteArray};
use parquet::file::statistics::{Statistics, ValueStatistics};
use tenon_scalar::{Padded, vectorized};

use super::physical::{Physical, read_decimal, strings};

/// Longer strings are not worth their place in the footer.
const MAX_STRING_BYTES: usize = 256;

pub struct Bounds {
    physical: Physical,
    /// For numbers. A float counts as an integer that has the same order.
    numbers: Option<[i128; 2]>,
    strings: Option<[Vec<u8>; 2]>,
}

impl Bounds {
    pub fn new(physical: Physical) -> Self {
        Bounds { physical, numbers: None, strings: None }
    }

    /// Takes in values in the plain encoding.
    pub fn widen(&mut self, plain: &[u8]) {
        let narrow = || plain.as_chunks().0.iter().map(|&bytes| i32::from_le_bytes(bytes));
        let wide = || plain.as_chunks().0.iter().map(|&bytes| i64::from_le_bytes(bytes));
        match self.physical {
            Physical::Int32 => self.widen_numbers(narrow()),
            Physical::Int64 => self.widen_numbers(wide()),
            Physical::Float32 => self.widen_numbers(narrow().map(flip_if_negative_32)),
            Physical::Float64 => self.widen_numbers(wide().map(flip_if_negative_64)),
            Physical::Decimal(len) => self.widen_numbers(plain.chunks_exact(len).map(read_decimal)),
            Physical::Text | Physical::Binary => self.widen_strings(plain),
        }
    }

    fn widen_numbers<T: Copy + Ord + Into<i128>>(&mut self, mut numbers: impl Iterator<Item = T>) {
        let Some(first) = numbers.next() else { return };
        let widen = |(low, high): (T, T), next: T| (low.min(next), high.max(next));
        let (low, high) = vectorized(
            #[inline(always)]
            || numbers.fold((first, first), widen),
        );
        let (low, high) = (low.into(), high.into());
        self.numbers = Some(self.numbers.map_or([low, high], |earlier| [low.min(earlier[0]), high.max(earlier[1])]));
    }

    fn widen_strings(&mut self, plain: &[u8]) {
        // The first eight bytes decide most comparisons.
        let prefix = |text: Padded| (text.front() >> 64) as u64;
        let mut strings = strings(plain).map(|text| Padded::new(&plain[text.start..], text.len()));
        let Some(first) = strings.next() else { return };
        let [mut low, mut high] = [(prefix(first), first.bytes()); 2];
        for text in strings {
            let next = (prefix(text), text.bytes());
            if next.0 <= low.0 || next.0 >= high.0 {
                (low, high) = (low.min(next), high.max(next));
            }
        }
        let [least, greatest] = self.strings.as_ref().map_or([low.1, high.1], |[low, high]| [low, high]);
        self.strings = Some([low.1.min(least).to_vec(), high.1.max(greatest).to_vec()]);
    }

    pub fn into_statistics(self, nulls: usize) -> Statistics {
        fn of<T>(bounds: Option<[T; 2]>, nulls: usize) -> ValueStatistics<T> {
            let (low, high) = bounds.map(|[low, high]| (low, high)).unzip();
            ValueStatistics::new(low, high, None, Some(nulls as u64), false)
        }
        // Readers differ on where NaN sorts, so a chunk that has one gets no bounds. A bound of zero covers both signs.
        let floats = |read: fn(i128) -> f64| {
            let [low, high] =
                self.numbers.map(|both| both.map(read)).filter(|both| !both.iter().any(|end| end.is_nan()))?;
            Some([if low == 0.0 { -0.0 } else { low }, if high == 0.0 { 0.0 } else { high }])
        };
        match self.physical {
            Physical::Int32 => of(self.numbers.map(|both| both.map(|end| end as i32)), nulls).into(),
            Physical::Int64 => of(self.numbers.map(|both| both.map(|end| end as i64)), nulls).into(),
            Physical::Float32 => {
                let bounds = floats(|end| f32::from_bits(flip_if_negative_32(end as i32) as u32).into());
                of(bounds.map(|both| both.map(|end| end as f32)), nulls).with_nan_count(bounds.map(|_| 0)).into()
            }
            Physical::Float64 => {
                let bounds = floats(|end| f64::from_bits(flip_if_negative_64(end as i64) as u64));
                of(bounds, nulls).with_nan_count(bounds.map(|_| 0)).into()
            }
            Physical::Decimal(len) => {
                let stored = |end: i128| FixedLenByteArray::from(end.to_be_bytes()[16 - len..].to_vec());
                of(self.numbers.map(|both| both.map(stored)), nulls).into()
            }
            Physical::Text | Physical::Binary => {
                let short = self.strings.filter(|both| both.iter().all(|end| end.len() <= MAX_STRING_BYTES));
                of(short.map(|both| both.map(ByteArray::from)), nulls).into()
            }
        }
    }
}

/// Between the bits of a float and an integer that sorts as it does, in either direction.
fn flip_if_negative_32(bits: i32) -> i32 {
    bits ^ (bits >> 31 & i32::MAX)
}

fn flip_if_negative_64(bits: i64) -> i64 {
    bits ^ (bits >> 63 & i64::MAX)
}
