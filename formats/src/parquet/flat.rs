//! Encodes strings and signed integers, the commonest columns, straight from their cells into Snappy pages.
//!
//! The library's writer takes all other columns. It would need these gathered into arrays first, and then compares
//! each value three times, for its dictionary and its statistics, which takes about half as long again.

use arrow_schema::DataType;
use bytes::Bytes;
use hashbrown::HashTable;
use parquet::basic::{Compression, Encoding, Type as PhysicalType};
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::data_type::ByteArray;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;
use tenon_engine::{Span, hash_key};
use tenon_scalar::{Buffer, Padded};

use super::output_schema::DICTIONARY_BYTES;

const PAGE_BYTES: usize = 256 << 10;
const PAGE_ROWS: usize = 32 << 10;
/// A dictionary is given up if, after this many values, hardly any has come twice.
const TRIAL_VALUES: usize = 2048;
const MAX_ENTRIES: usize = 12 << 10;
const MAX_BOUND: usize = 256;
const STRING: usize = 0;

/// One column chunk in the making.
pub struct FlatColumn {
    column: ColumnDescPtr,
    /// The width of an integer in bytes, or `STRING`.
    width: usize,
    /// The numbers of the dictionary's entries. `None` once values are written plain.
    numbers: Option<HashTable<u16>>,
    dictionary: Buffer,
    entries: Vec<Span>,
    ranks: Vec<u128>,
    /// The lowest value and the highest, each with its rank.
    bounds: Option<[(u128, Vec<u8>); 2]>,
    page: OpenPage,
    pages: Pages,
    rows: usize,
    nulls: usize,
}

#[derive(Default)]
struct OpenPage {
    rows: usize,
    null_rows: Vec<usize>,
    numbers: Vec<u32>,
    plain: Buffer,
}

#[derive(Default)]
struct Pages {
    bytes: Vec<u8>,
    uncompressed: usize,
}

/// A value that is not null.
#[derive(Clone, Copy)]
struct Cell<'a> {
    value: Padded<'a>,
    /// Sorts like the value, and tells apart any two values of fewer than 16 bytes.
    rank: u128,
}

impl<'a> Cell<'a> {
    #[inline(always)]
    fn new<const WIDTH: usize>(bytes: &'a [u8], span: Span) -> Self {
        // A decimal's span is wider than its column, and starts with the bytes that matter.
        let value = if WIDTH == STRING { span } else { Span { len: WIDTH as u32, ..span } }.padded_in(bytes);
        let rank = match WIDTH {
            STRING => value.front() & !0xFF | value.len().min(16) as u128,
            _ => (value.front().swap_bytes() << (128 - 8 * WIDTH)) ^ (1 << 127),
        };
        Cell { value, rank }
    }

    #[inline(always)]
    fn is_long(self) -> bool {
        self.value.len() >= 16
    }

    #[inline(always)]
    fn hash(self) -> u64 {
        if self.is_long() {
            return hash_key(&self.value);
        }
        let (high, low) = ((self.rank >> 64) as u64 ^ 0x9E37_79B9_7F4A_7C15, self.rank as u64 ^ 0xD6E8_FEB8_6659_FD93);
        let product = u128::from(high) * u128::from(low);
        product as u64 ^ (product >> 64) as u64
    }

    #[inline(always)]
    fn write_plain<const WIDTH: usize>(self, out: &mut Buffer) {
        if WIDTH == STRING {
            out.extend(&(self.value.len() as u32).to_le_bytes());
        }
        out.append(self.value);
    }
}

impl FlatColumn {
    pub fn new(column: ColumnDescPtr, kind: &DataType, compression: Compression) -> Option<FlatColumn> {
        use DataType::{Binary, Date32, Decimal128, Int32, Int64, Timestamp, Utf8};
        let width = match (column.physical_type(), kind) {
            _ if compression != Compression::SNAPPY => return None,
            (PhysicalType::BYTE_ARRAY, Utf8 | Binary) => STRING,
            (PhysicalType::INT32, Int32 | Date32 | Decimal128(..)) => 4,
            (PhysicalType::INT64, Int64 | Timestamp(..) | Decimal128(..)) => 8,
            _ => return None,
        };
        let numbers = Some(HashTable::new());
        Some(FlatColumn {
            column,
            width,
            numbers,
            dictionary: Default::default(),
            entries: Default::default(),
            ranks: Default::default(),
            bounds: Default::default(),
            page: Default::default(),
            pages: Default::default(),
            rows: Default::default(),
            nulls: Default::default(),
        })
    }

    pub fn memory_bytes(&self) -> usize {
        let table = size_of::<(Span, u128, [u16; 2])>() * self.entries.capacity();
        table + self.dictionary.len() + self.page.plain.len() + 4 * self.page.rows + self.pages.bytes.len()
    }

    /// `cells` are spans of `bytes`, and few enough that the numbers of their entries fit 16 bits.
    pub fn add(&mut self, bytes: &[u8], cells: impl Iterator<Item = Span>) -> Result<()> {
        match self.width {
            4 => self.add_cells::<4>(bytes, cells),
            8 => self.add_cells::<8>(bytes, cells),
            _ => self.add_cells::<STRING>(bytes, cells),
        }
        let (values, distinct) = (self.rows + self.page.rows, self.entries.len());
        let is_futile = values >= TRIAL_VALUES && distinct > values - values / 50;
        if self.numbers.is_some() && (is_futile || distinct > MAX_ENTRIES || self.dictionary.len() > DICTIONARY_BYTES) {
            self.close_page()?;
            self.numbers = None;
        }
        if self.page.plain.len() < PAGE_BYTES && self.page.rows < PAGE_ROWS { Ok(()) } else { self.close_page() }
    }

    fn add_cells<const WIDTH: usize>(&mut self, bytes: &[u8], cells: impl Iterator<Item = Span>) {
        for span in cells {
            self.page.rows += 1;
            if span.is_null() {
                self.page.null_rows.push(self.page.rows - 1);
                continue;
            }
            let cell = Cell::new::<WIDTH>(bytes, span);
            if let Some(numbers) = &self.numbers {
                let found = numbers.find(cell.hash(), |&number| {
                    self.ranks[usize::from(number)] == cell.rank
                        && (!cell.is_long() || *self.entries[usize::from(number)].of(&self.dictionary) == *cell.value)
                });
                let number = found.copied().unwrap_or_else(|| self.add_entry::<WIDTH>(cell));
                self.page.numbers.push(number.into());
            } else {
                cell.write_plain::<WIDTH>(&mut self.page.plain);
                if self.bounds.as_ref().is_none_or(|[low, high]| cell.rank <= low.0 || cell.rank >= high.0) {
                    self.widen_bounds(cell.rank, &cell.value);
                }
            }
        }
    }

    #[inline(never)]
    fn add_entry<const WIDTH: usize>(&mut self, cell: Cell) -> u16 {
        let number = u16::try_from(self.entries.len()).expect("a dictionary is given up long before");
        cell.write_plain::<WIDTH>(&mut self.dictionary);
        self.entries.push(Span::new(self.dictionary.len() - cell.value.len(), self.dictionary.len()));
        self.ranks.push(cell.rank);
        self.widen_bounds(cell.rank, &cell.value);
        let rehash =
            |&number: &u16| Cell::new::<WIDTH>(self.dictionary.padded(), self.entries[usize::from(number)]).hash();
        self.numbers.as_mut().map(|numbers| numbers.insert_unique(cell.hash(), number, rehash));
        number
    }

    #[inline(never)]
    fn widen_bounds(&mut self, rank: u128, value: &[u8]) {
        let [low, high] = self.bounds.get_or_insert_with(|| [(rank, value.to_vec()), (rank, value.to_vec())]);
        for (bound, beyond) in [(low, std::cmp::Ordering::Less), (high, std::cmp::Ordering::Greater)] {
            if (rank, value).cmp(&(bound.0, &bound.1)) == beyond {
                bound.0 = rank;
                value.clone_into(&mut bound.1);
            }
        }
    }

    fn close_page(&mut self) -> Result<()> {
        let OpenPage { rows, null_rows, numbers, plain } = &mut self.page;
        if *rows == 0 {
            return Ok(());
        }
        let mut body = Buffer::default();
        if self.column.max_def_level() > 0 {
            body.extend(&[0; 4]);
            if null_rows.is_empty() {
                write_varint(*rows << 1, &mut body);
                body.push(1);
            } else {
                let mut levels = vec![1; *rows];
                null_rows.iter().for_each(|&row| levels[row] = 0);
                write_packed(&levels, 1, &mut body);
            }
            let length = body.len() as u32 - 4;
            body[..4].copy_from_slice(&length.to_le_bytes());
        }
        // A page of nothing but nulls may come before the dictionary has any entry.
        let encoding = if numbers.is_empty() {
            body.extend(plain);
            Encoding::PLAIN
        } else {
            let bits = (self.entries.len() - 1).max(1).ilog2() as usize + 1;
            body.push(bits as u8);
            write_packed(numbers, bits, &mut body);
            Encoding::RLE_DICTIONARY
        };
        self.pages.add(&body, |buf| Page::DataPage {
            buf,
            num_values: *rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.rows += std::mem::take(rows);
        self.nulls += null_rows.drain(..).len();
        numbers.clear();
        plain.clear();
        Ok(())
    }

    /// The chunk, and what says where its pages are in it.
    pub fn close(mut self) -> Result<(Bytes, ColumnChunkMetaData)> {
        self.close_page()?;
        let (mut chunk, num_values) = (Pages::default(), self.entries.len() as u32);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        if num_values > 0 {
            let encoding = Encoding::PLAIN;
            chunk.add(&self.dictionary, |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })?;
            encodings.push(Encoding::RLE_DICTIONARY);
        }
        let about = ColumnChunkMetaData::builder(self.column.clone())
            .set_compression(Compression::SNAPPY)
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size((chunk.bytes.len() + self.pages.bytes.len()) as i64)
            .set_total_uncompressed_size((chunk.uncompressed + self.pages.uncompressed) as i64)
            .set_dictionary_page_offset((num_values > 0).then_some(0))
            .set_data_page_offset(chunk.bytes.len() as i64)
            .set_statistics(self.statistics());
        self.pages.bytes.splice(..0, chunk.bytes);
        Ok((self.pages.bytes.into(), about.build()?))
    }

    fn statistics(&self) -> Statistics {
        fn of<T>(column: &FlatColumn, read: impl Fn(&[u8]) -> Option<T>) -> [Option<T>; 2] {
            let bounds = column.bounds.as_ref().filter(|both| both.iter().all(|bound| bound.1.len() <= MAX_BOUND));
            [0, 1].map(|end| read(&bounds?[end].1))
        }
        let nulls = Some(self.nulls as u64);
        match self.width {
            4 => {
                let [low, high] = of(self, |bytes| bytes.first_chunk().copied().map(i32::from_le_bytes));
                Statistics::int32(low, high, None, nulls, false)
            }
            8 => {
                let [low, high] = of(self, |bytes| bytes.first_chunk().copied().map(i64::from_le_bytes));
                Statistics::int64(low, high, None, nulls, false)
            }
            _ => {
                let [low, high] = of(self, |bytes| Some(ByteArray::from(bytes.to_vec())));
                Statistics::byte_array(low, high, None, nulls, false)
            }
        }
    }
}

impl Pages {
    fn add(&mut self, body: &[u8], page: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let packed = snap::raw::Encoder::new().compress_vec(body)?;
        let mut sink = TrackedWrite::new(&mut self.bytes);
        let page = CompressedPage::new(page(packed.into()), body.len());
        self.uncompressed += SerializedPageWriter::new(&mut sink).write_page(page)?.uncompressed_size;
        sink.into_inner().map(drop)
    }
}

fn write_varint(mut number: usize, out: &mut Buffer) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// One bit-packed run of Parquet's hybrid encoding. Repeats are left to Snappy.
fn write_packed(numbers: &[u32], bits: usize, out: &mut Buffer) {
    let groups = numbers.len().div_ceil(8);
    write_varint(groups << 1 | 1, out);
    let end = out.len() + groups * bits;
    let (mut word, mut filled) = (0u64, 0);
    for &number in numbers {
        (word, filled) = (word | u64::from(number) << filled, filled + bits);
        if filled >= 32 {
            out.extend(&(word as u32).to_le_bytes());
            (word, filled) = (word >> 32, filled - 32);
        }
    }
    out.extend(&word.to_le_bytes()[..filled.div_ceil(8)]);
    out.append_room(end - out.len()).fill(0);
}
