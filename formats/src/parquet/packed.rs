//! A column in memory, and the compact form in which some of its rows cross a shuffle.
//!
//! That form is a number for each row, bit-packed, with 0 for null. What the others mean depends on the column's tag:
//!
//! | Tag | The number, less one, is | It is followed by |
//! | --- | --- | --- |
//! | `CODED` | The index of an entry | The entries, as a `PLAIN` column |
//! | `OFFSETS` | The distance from the least integer | That integer |
//! | `PLAIN` | The length of the value | The bytes of the values |

use tenon_engine::Span;
use tenon_scalar::{Buffer, Padded};

use super::pages::{Cells, NULL, hybrid};

const CODED: u8 = 0;
const OFFSETS: u8 = 1;
const PLAIN: u8 = 2;
/// Rows are sent as codes if each value serves at least this many of them.
const MIN_ROWS_PER_ENTRY: usize = 16;

/// Values, and for each row the index of its own.
#[derive(Default)]
pub struct HeldColumn {
    bytes: Buffer,
    spans: Vec<Span>,
    pub indices: Vec<u32>,
}

impl HeldColumn {
    pub fn cells(&self) -> Cells<'_> {
        Cells::new(self.bytes.padded(), &self.spans, 1)
    }

    pub fn value_count(&self) -> usize {
        self.spans.len()
    }

    /// Whether each of its values serves many rows, as a dictionary's entries do.
    pub fn is_coded(&self) -> bool {
        self.spans.len() * MIN_ROWS_PER_ENTRY <= self.indices.len()
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + size_of_val(self.spans.as_slice()) + size_of_val(self.indices.as_slice())
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.indices.clear();
    }

    /// Copies the values that `indices` name, and returns the index that the first has here.
    pub fn add_values(&mut self, cells: Cells, indices: &[u32]) -> u32 {
        let (first, mut bytes) = (self.spans.len(), std::mem::take(&mut self.bytes));
        cells.locate(indices, &mut self.spans);
        for span in self.spans[first..].iter_mut().filter(|span| !span.is_null()) {
            let start = bytes.len() as u32;
            bytes.append(span.padded_in(cells.bytes));
            span.start = start;
        }
        self.bytes = bytes;
        first as u32
    }

    /// Adds a row for each of `indices`, which name some of `cells`.
    pub fn add_rows(&mut self, cells: Cells, indices: &[u32]) {
        let first = self.add_values(cells, indices);
        self.indices.extend(first..self.spans.len() as u32);
    }

    /// The same for values that it holds already, from the index `first` on.
    pub fn add_coded_rows(&mut self, first: u32, indices: &[u32]) {
        self.indices.extend(indices.iter().map(|&index| index.saturating_add(first)));
    }

    /// Appends some rows in the compact form. `integer_width` is given if the values are signed integers of so many bytes.
    pub fn pack(&self, rows: &[u32], integer_width: Option<usize>, out: &mut Buffer) {
        let indices = Vec::from_iter(rows.iter().map(|&row| self.indices[row as usize]));
        let mut spans = Vec::new();
        let repeats_long_values =
            |spans: &[Span]| spans.iter().map(|span| span.len as usize).sum::<usize>() > 2 * self.bytes.len();
        if self.spans.len() * MIN_ROWS_PER_ENTRY > rows.len() {
            self.cells().locate(&indices, &mut spans);
        }
        if spans.is_empty() || integer_width.is_none() && repeats_long_values(&spans) {
            write_numbers(CODED, &Vec::from_iter(indices.iter().map(|index| index.wrapping_add(1))), out);
            out.extend(&(self.spans.len() as u32).to_le_bytes());
            return self.pack_plain(&self.spans, out);
        }
        if integer_width.and_then(|width| self.pack_offsets(&spans, width, out)).is_none() {
            self.pack_plain(&spans, out);
        }
    }

    /// `None` if the integers lie too far apart.
    fn pack_offsets(&self, spans: &[Span], width: usize, out: &mut Buffer) -> Option<()> {
        let (bytes, unused_bits) = (self.bytes.padded(), 64 - 8 * width);
        let read =
            |span: &Span| (Padded::from(bytes).word_at(span.start as usize) as i64) << unused_bits >> unused_bits;
        let any = read(spans.iter().find(|span| !span.is_null())?);
        let integers = Vec::from_iter(spans.iter().map(|span| if span.is_null() { any } else { read(span) }));
        let (low, high) = integers.iter().fold((any, any), |(low, high), &next| (low.min(next), high.max(next)));
        u32::try_from(high.abs_diff(low)).ok()?.checked_add(1)?;
        let offset = |(&integer, span): (&i64, &Span)| if span.is_null() { 0 } else { (integer - low) as u32 + 1 };
        write_numbers(OFFSETS, &Vec::from_iter(integers.iter().zip(spans).map(offset)), out);
        out.extend(&low.to_le_bytes());
        Some(())
    }

    fn pack_plain(&self, spans: &[Span], out: &mut Buffer) {
        write_numbers(PLAIN, &Vec::from_iter(spans.iter().map(|span| span.len + u32::from(!span.is_null()))), out);
        spans.iter().filter(|span| !span.is_null()).for_each(|span| out.append(span.padded_in(self.bytes.padded())));
    }

    /// Takes a column of so many rows from the front of `packed`.
    pub fn unpack(packed: &mut &[u8], rows: usize, integer_width: Option<usize>) -> Option<HeldColumn> {
        let (tag, numbers) = read_numbers(packed, rows)?;
        let mut column = HeldColumn::default();
        match tag {
            CODED => {
                let entries = u32::from_le_bytes(take(packed)?) as usize;
                packed.first().filter(|&&tag| tag == PLAIN)?;
                column = HeldColumn::unpack(packed, entries, None)?;
                column.indices = numbers.into_iter().map(|number| number.wrapping_sub(1)).collect();
                return column
                    .indices
                    .iter()
                    .all(|&index| index == NULL || (index as usize) < entries)
                    .then_some(column);
            }
            OFFSETS => {
                let (low, len) = (i64::from_le_bytes(take(packed)?).wrapping_sub(1), integer_width? as u32);
                let words = column.bytes.append_room(8 * rows).as_chunks_mut().0.iter_mut().zip(&numbers);
                words.for_each(|(word, &number)| *word = low.wrapping_add(number.into()).to_le_bytes());
                let span = |(row, &number): (usize, &u32)| {
                    if number == 0 { Span::NULL } else { Span { start: 8 * row as u32, len } }
                };
                column.spans.extend(numbers.iter().enumerate().map(span));
            }
            _ => {
                let mut end = 0;
                column.spans.extend(numbers.iter().map(|&number| {
                    let start = end;
                    end += number.saturating_sub(1) as usize;
                    if number == 0 { Span::NULL } else { Span::new(start, end) }
                }));
                column.bytes.extend(packed.split_off(..end)?);
            }
        }
        column.indices.extend(0..rows as u32);
        Some(column)
    }
}

/// The tag, the bits of a number, the length of the packed numbers, and those.
fn write_numbers(tag: u8, numbers: &[u32], out: &mut Buffer) {
    let bits = numbers.iter().fold(1, |all, number| all | number).ilog2() as usize + 1;
    out.extend(&[tag, bits as u8, 0, 0, 0, 0]);
    let start = out.len();
    hybrid::encode(numbers, bits, out);
    let len = (out.len() - start) as u32;
    out[start - 4..start].copy_from_slice(&len.to_le_bytes());
}

fn read_numbers(packed: &mut &[u8], count: usize) -> Option<(u8, Vec<u32>)> {
    let [tag, bits, len @ ..] = take::<6>(packed)?;
    Some((tag, hybrid::decode(packed.split_off(..u32::from_le_bytes(len) as usize)?, bits.into(), count)?))
}

fn take<const N: usize>(packed: &mut &[u8]) -> Option<[u8; N]> {
    packed.split_off(..N)?.try_into().ok()
}
