//! The values of a dictionary or of a plain page, left in the bytes that they were stored in.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use arrow_array::{ArrayRef, BinaryArray, make_array};
use arrow_buffer::{ArrowNativeType, BooleanBuffer, Buffer, NullBuffer};
use arrow_data::ArrayData;
use arrow_schema::DataType;
use bytes::Bytes;
use parquet::errors::{ParquetError, Result};
use tenon_engine::Span;
use tenon_scalar::{Padded, SHORT, vectorized};

use super::physical::{Physical, read_decimal, strings};

/// The index of a row that has no value.
pub const NULL: u32 = u32::MAX;

const SMALL_DICTIONARY_BYTES: usize = 4 << 10;

pub struct Values {
    physical: Physical,
    bytes: Bytes,
    /// Where each value is, unless they have a fixed width.
    spans: Vec<Span>,
    pub count: usize,
    /// The length of the longest string.
    pub longest: usize,
    array: OnceLock<ArrayRef>,
}

/// Values in the form of binary cells, wherever they lie.
#[derive(Clone, Copy)]
pub struct Cells<'a> {
    pub bytes: &'a [u8],
    places: Places<'a>,
}

#[derive(Clone, Copy)]
enum Places<'a> {
    /// They follow each other, and have this width.
    Packed(u32),
    /// That of value `n` is at `n * stride`.
    Spans { spans: &'a [Span], stride: usize },
}

impl<'a> Cells<'a> {
    /// Every `stride`th span is one of the values.
    pub fn new(bytes: &'a [u8], spans: &'a [Span], stride: usize) -> Self {
        Cells { bytes, places: Places::Spans { spans, stride } }
    }

    /// Appends the span of each value that `indices` name.
    #[inline(always)]
    pub fn locate(self, indices: &[u32], out: &mut Vec<Span>) {
        match self.places {
            Places::Packed(len) => out.extend(
                indices.iter().map(|&index| if index == NULL { Span::NULL } else { Span { start: index * len, len } }),
            ),
            Places::Spans { spans, stride } => out
                .extend(indices.iter().map(|&index| spans.get(index as usize * stride).copied().unwrap_or(Span::NULL))),
        }
    }
}

impl Values {
    /// Reads `count` values in the plain encoding.
    pub fn new(physical: Physical, mut bytes: Bytes, count: usize) -> Result<Values> {
        let too_few = || ParquetError::General("a page has fewer values than it says".into());
        let mut spans = Vec::new();
        match (physical, physical.width()) {
            (Physical::Decimal(len), _) => {
                let stored = bytes.get(..count * len).ok_or_else(too_few)?.chunks_exact(len);
                bytes =
                    stored.map(|value| read_decimal(value).to_le_bytes()).collect::<Vec<_>>().into_flattened().into();
            }
            (_, Some(width)) => _ = bytes.get(..count * width).ok_or_else(too_few)?,
            (_, None) => {
                spans.reserve(count.min(bytes.len() / 4));
                spans.extend(strings(&bytes).take(count).map(|value| Span::new(value.start, value.end)));
                spans.get(..count).ok_or_else(too_few)?;
            }
        }
        let longest = vectorized(
            #[inline(always)]
            || spans.iter().fold(0, |longest, span| span.len.max(longest)),
        ) as usize;
        if physical == Physical::Text && !is_utf8(&bytes, &spans, longest) {
            return Err(ParquetError::General("a string is not UTF-8".into()));
        }
        // A value is quickest to copy and compare if some bytes follow it, and a small dictionary is mostly end.
        if !spans.is_empty() && bytes.len() < SMALL_DICTIONARY_BYTES {
            bytes = [&bytes[..], &[0; 2 * SHORT]].concat().into();
        }
        Ok(Values { physical, bytes, spans, count, longest, array: OnceLock::new() })
    }

    pub fn cells(&self) -> Cells<'_> {
        match self.physical.width() {
            Some(width) => Cells { bytes: &self.bytes, places: Places::Packed(width as u32) },
            None => Cells::new(&self.bytes, &self.spans, 1),
        }
    }

    pub fn string_spans(&self) -> &[Span] {
        &self.spans
    }

    /// For text or bytes.
    #[inline(always)]
    pub fn string(&self, index: u32) -> Option<Padded<'_>> {
        self.spans.get(index as usize).map(|span| span.padded_in(&self.bytes))
    }

    /// All of them. The array is made only once.
    pub fn as_array(&self, data_type: impl FnOnce() -> DataType) -> &ArrayRef {
        self.array.get_or_init(|| self.to_array(0..self.count, None, &data_type()))
    }

    /// The values that `indices` name, or without any, those of `range`. Strings become an array of bytes.
    pub fn to_array(&self, range: Range<usize>, indices: Option<&[u32]>, data_type: &DataType) -> ArrayRef {
        let (len, indices) = (range.len(), indices.map(|indices| &indices[range.clone()]));
        let buffer = match (self.physical.width(), data_type.primitive_width()) {
            (Some(4), Some(16)) => self.gather(range, indices, |bytes| i128::from(i32::from_le_bytes(bytes))),
            (Some(8), Some(16)) => self.gather(range, indices, |bytes| i128::from(i64::from_le_bytes(bytes))),
            (Some(4), _) => self.gather(range, indices, i32::from_le_bytes),
            (Some(8), _) => self.gather(range, indices, i64::from_le_bytes),
            (Some(_), _) => self.gather(range, indices, i128::from_le_bytes),
            (None, _) => {
                let index = |nth: usize| indices.map_or((range.start + nth) as u32, |indices| indices[nth]);
                let strings = (0..len).map(|nth| self.string(index(nth)).map(Padded::bytes));
                return Arc::new(strings.collect::<BinaryArray>());
            }
        };
        let nulls = indices.and_then(|indices| {
            vectorized(
                #[inline(always)]
                || nulls_of(indices),
            )
        });
        let data = ArrayData::builder(data_type.clone()).len(len).add_buffer(buffer).nulls(nulls).build();
        make_array(data.expect("the buffer has the type's width"))
    }

    fn gather<const WIDTH: usize, T: ArrowNativeType>(
        &self,
        range: Range<usize>,
        indices: Option<&[u32]>,
        read: impl Fn([u8; WIDTH]) -> T,
    ) -> Buffer {
        let values = &self.bytes.as_chunks().0[..self.count];
        Buffer::from_vec(match (indices, values.len().checked_sub(1)) {
            (None, _) => values[range].iter().map(|&value| read(value)).collect(),
            (Some(indices), Some(last)) => {
                let mut gathered = vec![T::default(); indices.len()];
                vectorized(
                    #[inline(always)]
                    || {
                        gathered
                            .iter_mut()
                            .zip(indices)
                            .for_each(|(value, &index)| *value = read(values[last.min(index as usize)]))
                    },
                );
                gathered
            }
            (Some(indices), None) => vec![T::default(); indices.len()],
        })
    }
}

#[inline(always)]
fn nulls_of(indices: &[u32]) -> Option<NullBuffer> {
    if indices.iter().fold(0, |highest, &index| index.max(highest)) != NULL {
        return None;
    }
    let word =
        |chunk: &[u32]| (0..).zip(chunk).fold(0u64, |bits, (bit, &index)| bits | u64::from(index != NULL) << bit);
    let (chunks, rest) = indices.as_chunks::<64>();
    let mut words = vec![word(rest); chunks.len() + 1];
    words.iter_mut().zip(chunks).for_each(|(bits, chunk)| *bits = word(chunk));
    Some(NullBuffer::new(BooleanBuffer::new(Buffer::from_vec(words), 0, indices.len())))
}

/// Lengths below 128 are ASCII themselves, and then the whole page can be checked at once.
fn is_utf8(bytes: &[u8], spans: &[Span], longest: usize) -> bool {
    let is_valid = |bytes| simdutf8::basic::from_utf8(bytes).is_ok();
    let end = spans.last().map_or(0, |last| (last.start + last.len) as usize);
    if longest < 128 { is_valid(&bytes[..end]) } else { spans.iter().all(|span| is_valid(span.of(bytes))) }
}
