//! Encodes one column chunk: as dictionary codes for as long as that pays, and as plain values after that.

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::schema::types::ColumnDescPtr;
use tenon_engine::{KeyTable, Span, hash_padded};
use tenon_scalar::{Buffer, SHORT, retain_without_branching};

use super::bounds::Bounds;
use super::compress::StoredPages;
use super::hybrid;
use super::physical::Physical;
use super::values::{Cells, NULL};

const PAGE_BYTES: usize = 128 << 10;
const PAGE_ROWS: usize = 32 << 10;
/// Rows are added this many at a time, and the limits are checked in between.
const BLOCK_ROWS: usize = 2048;
/// A dictionary is given up if, after this many values, hardly any has come twice.
const TRIAL_VALUES: usize = 2048;
const MAX_HASHED_ENTRIES: usize = 16 << 10;
const MAX_HASHED_BYTES: usize = 512 << 10;
const ANY_WIDTH: u32 = 0;
/// In [`KnownCodes`], a value that has not been written yet.
const UNKNOWN: u32 = NULL - 1;

pub struct ChunkEncoder {
    column: ColumnDescPtr,
    physical: Physical,
    mode: Mode,
    /// Its entries, in the plain encoding.
    dictionary: Buffer,
    entries: usize,
    page: OpenPage,
    pages: StoredPages,
    bounds: Bounds,
    rows: usize,
    nulls: usize,
    spans: Vec<Span>,
}

/// How a value gets into a page.
enum Mode {
    /// It is looked up among the dictionary's entries.
    Hashed(KeyTable),
    /// It is an entry of an input's dictionary, and so differs from the other entries without being compared.
    Adopted,
    Plain,
}

#[derive(Default)]
struct OpenPage {
    rows: usize,
    /// 0 for a null and 1 for a value. The rows after the last null may be left out.
    levels: Vec<u32>,
    codes: Vec<u32>,
    /// The page's body starts here too, once it is closed.
    plain: Buffer,
}

/// For values that many rows share, the code that each has been given in one chunk.
pub struct KnownCodes {
    codes: Vec<u32>,
    /// How many of the values have one.
    known: usize,
    sharing: Sharing,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Sharing {
    /// The values are an input's dictionary, and so differ from each other.
    Dictionary,
    /// Each is first used after all those before it.
    InOrder,
    Any,
}

impl KnownCodes {
    pub fn new(values: usize, sharing: Sharing) -> Self {
        KnownCodes { codes: vec![UNKNOWN; values], known: 0, sharing }
    }

    /// Those of `indices` that have no code yet, each once. They count as null until they are given one.
    fn take_new(&mut self, indices: &[u32]) -> Vec<u32> {
        let mut new = Vec::new();
        if self.sharing == Sharing::InOrder {
            new.extend(self.known as u32..indices.iter().fold(0, |end, &index| end.max(index + 1)));
            self.codes[self.known..][..new.len()].fill(NULL);
        } else if self.known < self.codes.len() {
            let (codes, mut count) = (self.codes.as_mut_slice(), 0);
            new.resize(indices.len(), 0);
            for &index in indices {
                if let Some(code @ &mut UNKNOWN) = codes.get_mut(index as usize) {
                    (*code, new[count]) = (NULL, index);
                    count += 1;
                }
            }
            new.truncate(count);
        }
        self.known += new.len();
        new
    }
}

impl ChunkEncoder {
    /// The library must write the other codecs.
    pub fn supports(compression: Compression) -> bool {
        matches!(compression, Compression::SNAPPY | Compression::ZSTD(_) | Compression::UNCOMPRESSED)
    }

    pub fn new(column: ColumnDescPtr, physical: Physical, compression: Compression) -> Self {
        ChunkEncoder {
            column,
            physical,
            mode: Mode::Hashed(KeyTable::default()),
            dictionary: Buffer::default(),
            entries: 0,
            page: OpenPage::default(),
            pages: StoredPages::new(compression),
            bounds: Bounds::new(physical),
            rows: 0,
            nulls: 0,
            spans: Vec::new(),
        }
    }

    pub fn memory_bytes(&self) -> usize {
        let table = if let Mode::Hashed(table) = &self.mode { table.memory_bytes() } else { 0 };
        table + self.dictionary.len() + self.page.plain.len() + 8 * self.page.rows + self.pages.bytes.len()
    }

    /// Adds a row for each of `indices`, which name some of `cells`.
    pub fn add(&mut self, cells: Cells, indices: &[u32], mut known: Option<&mut KnownCodes>) -> Result<()> {
        match (&self.mode, known.as_ref().is_some_and(|known| known.sharing == Sharing::Dictionary)) {
            (Mode::Hashed(_), true) if self.entries == 0 => self.mode = Mode::Adopted,
            // The input's writer has given up its dictionary here.
            (Mode::Adopted, false) if indices.iter().any(|&index| index != NULL) => self.give_up_dictionary()?,
            _ => {}
        }
        let mut spans = std::mem::take(&mut self.spans);
        for indices in indices.chunks(BLOCK_ROWS) {
            match (&self.mode, &mut known) {
                (Mode::Hashed(_) | Mode::Adopted, Some(known)) => self.add_known(cells, indices, known, &mut spans),
                _ => {
                    spans.clear();
                    cells.locate(indices, &mut spans);
                    self.add_values(cells.bytes, &mut spans)?;
                }
            }
            if matches!(self.mode, Mode::Hashed(_)) && !self.dictionary_pays() {
                self.give_up_dictionary()?;
            } else if self.page.plain.len() >= PAGE_BYTES || self.page.rows >= PAGE_ROWS {
                self.close_page()?;
            }
        }
        self.spans = spans;
        Ok(())
    }

    fn dictionary_pays(&self) -> bool {
        let values = self.rows + self.page.codes.len() - self.nulls;
        let is_futile = values >= TRIAL_VALUES && self.entries > values - values / 50;
        !is_futile && self.entries <= MAX_HASHED_ENTRIES && self.dictionary.len() <= MAX_HASHED_BYTES
    }

    fn give_up_dictionary(&mut self) -> Result<()> {
        self.mode = Mode::Plain;
        self.close_page()
    }

    fn add_known(&mut self, cells: Cells, indices: &[u32], known: &mut KnownCodes, spans: &mut Vec<Span>) {
        let mut new = known.take_new(indices);
        if !new.is_empty() {
            spans.clear();
            cells.locate(&new, spans);
            let mut is_present = spans.iter().map(|span| !span.is_null());
            new.retain(|_| is_present.next() == Some(true));
            spans.retain(|span| !span.is_null());
            let mut codes = Vec::new();
            self.find_codes(cells.bytes, spans, &mut codes);
            new.into_iter().zip(codes).for_each(|(index, code)| known.codes[index as usize] = code);
        }
        let (start, codes) = (self.page.codes.len(), known.codes.as_slice());
        self.page.codes.extend(indices.iter().map(|&index| codes.get(index as usize).copied().unwrap_or(NULL)));
        let OpenPage { rows, levels, codes, .. } = &mut self.page;
        if codes[start..].contains(&NULL) {
            levels.resize(*rows, 1);
            levels.extend(codes[start..].iter().map(|&code| u32::from(code != NULL)));
            retain_without_branching(codes, start, |code| code != NULL);
        }
        *rows += indices.len();
    }

    fn add_values(&mut self, bytes: &[u8], spans: &mut Vec<Span>) -> Result<()> {
        let (has_nulls, len) =
            spans.iter().fold((false, 0), |sum, span| (sum.0 | span.is_null(), sum.1 + span.len as usize));
        if len > 8 * PAGE_BYTES && spans.len() > 1 && matches!(self.mode, Mode::Plain) {
            let mut later = spans.split_off(spans.len() / 2);
            self.add_values(bytes, spans)?;
            self.close_page()?;
            return self.add_values(bytes, &mut later);
        }
        let earlier_rows = self.page.rows;
        self.page.rows += spans.len();
        if has_nulls {
            self.page.levels.resize(earlier_rows, 1);
            self.page.levels.extend(spans.iter().map(|span| u32::from(!span.is_null())));
            retain_without_branching(spans, 0, |span| !span.is_null());
        }
        if let Mode::Plain = self.mode {
            write_plain(self.physical, bytes, spans, len, &mut self.page.plain);
        } else {
            let mut codes = std::mem::take(&mut self.page.codes);
            self.find_codes(bytes, spans, &mut codes);
            self.page.codes = codes;
        }
        Ok(())
    }

    /// Appends the code of each value to `codes`, and adds those that are new to the dictionary.
    fn find_codes(&mut self, bytes: &[u8], spans: &[Span], codes: &mut Vec<u32>) {
        let mut new = Vec::new();
        let new = if let Mode::Hashed(table) = &mut self.mode {
            let start = codes.len();
            codes.resize(start + spans.len(), 0);
            match self.physical.width() {
                Some(4) => number_values::<4>(table, bytes, spans, &mut codes[start..]),
                Some(8) => number_values::<8>(table, bytes, spans, &mut codes[start..]),
                _ => number_values::<ANY_WIDTH>(table, bytes, spans, &mut codes[start..]),
            }
            for (&span, &code) in spans.iter().zip(&codes[start..]).take_while(|_| table.len() > self.entries) {
                if code as usize == self.entries + new.len() {
                    new.push(span);
                }
            }
            &new
        } else {
            codes.extend(self.entries as u32..(self.entries + spans.len()) as u32);
            spans
        };
        write_plain(self.physical, bytes, new, new.iter().map(|span| span.len as usize).sum(), &mut self.dictionary);
        self.entries += new.len();
    }

    fn close_page(&mut self) -> Result<()> {
        let OpenPage { rows, levels, codes, plain } = &mut self.page;
        if *rows == 0 {
            return Ok(());
        }
        self.bounds.widen(plain);
        self.nulls += levels.len() - levels.iter().sum::<u32>() as usize;
        // A page of nothing but nulls may come before the dictionary has any entry.
        let encoding = if codes.is_empty() { Encoding::PLAIN } else { Encoding::RLE_DICTIONARY };
        if !codes.is_empty() {
            let bits = (self.entries - 1).max(1).ilog2() as usize + 1;
            plain.push(bits as u8);
            hybrid::encode(codes, bits, plain);
        }
        if self.column.max_def_level() > 0 {
            prepend_levels(levels, *rows, plain);
        }
        self.pages.add(plain, |buf| Page::DataPage {
            buf,
            num_values: *rows as u32,
            encoding,
            def_level_encoding: Encoding::RLE,
            rep_level_encoding: Encoding::RLE,
            statistics: None,
        })?;
        self.rows += std::mem::take(rows);
        levels.clear();
        codes.clear();
        plain.clear();
        Ok(())
    }

    /// The chunk, and what says where its pages are in it.
    pub fn close(mut self) -> Result<(Bytes, ColumnChunkMetaData)> {
        self.close_page()?;
        let mut chunk = StoredPages::new(self.pages.compression);
        let mut encodings = vec![Encoding::PLAIN, Encoding::RLE];
        if self.entries > 0 {
            let (num_values, encoding) = (self.entries as u32, Encoding::PLAIN);
            chunk.add(&self.dictionary, |buf| Page::DictionaryPage { buf, num_values, encoding, is_sorted: false })?;
            encodings.push(Encoding::RLE_DICTIONARY);
            self.bounds.widen(&self.dictionary);
        }
        let about = ColumnChunkMetaData::builder(self.column)
            .set_compression(chunk.compression)
            .set_encodings(encodings)
            .set_num_values(self.rows as i64)
            .set_total_compressed_size((chunk.bytes.len() + self.pages.bytes.len()) as i64)
            .set_total_uncompressed_size((chunk.uncompressed_len + self.pages.uncompressed_len) as i64)
            .set_dictionary_page_offset((self.entries > 0).then_some(0))
            .set_data_page_offset(chunk.bytes.len() as i64)
            .set_statistics(self.bounds.into_statistics(self.nulls));
        self.pages.bytes.splice(..0, chunk.bytes);
        Ok((self.pages.bytes.into(), about.build()?))
    }
}

/// `WIDTH` is that of the column's values, or [`ANY_WIDTH`]. A decimal's cell may be wider than its column, and then starts
/// with the bytes that matter.
#[inline(never)]
fn number_values<const WIDTH: u32>(table: &mut KeyTable, bytes: &[u8], spans: &[Span], codes: &mut [u32]) {
    let value = |span: Span| if WIDTH == ANY_WIDTH { span } else { Span { len: WIDTH, ..span } }.padded_in(bytes);
    table.number_all(
        #[inline(always)]
        |index| value(spans[index]),
        #[inline(always)]
        |_, value| hash_padded(value),
        codes,
    );
}

/// Puts a page's definition levels, behind their length, in front of its `body`.
fn prepend_levels(levels: &mut Vec<u32>, rows: usize, body: &mut Buffer) {
    let mut encoded = Buffer::default();
    if levels.is_empty() {
        hybrid::encode_run(1, 1, rows, &mut encoded);
    } else {
        levels.resize(rows, 1);
        hybrid::encode(levels, 1, &mut encoded);
    }
    let (prefix, len) = ([&(encoded.len() as u32).to_le_bytes(), &encoded[..]].concat(), body.len());
    body.append_room(prefix.len());
    body.copy_within(..len, prefix.len());
    body[..prefix.len()].copy_from_slice(&prefix);
}

/// Appends values in the plain encoding. `len` is the sum of their lengths.
#[inline(always)]
fn write_plain(physical: Physical, bytes: &[u8], spans: &[Span], len: usize, out: &mut Buffer) {
    #[inline(always)]
    fn copy<const WIDTH: usize>(bytes: &[u8], spans: &[Span], out: &mut Buffer) {
        for (target, span) in out.append_room(WIDTH * spans.len()).as_chunks_mut::<WIDTH>().0.iter_mut().zip(spans) {
            target.copy_from_slice(&bytes[span.start as usize..span.start as usize + WIDTH]);
        }
    }
    match physical {
        Physical::Int32 | Physical::Float32 => copy::<4>(bytes, spans, out),
        Physical::Int64 | Physical::Float64 => copy::<8>(bytes, spans, out),
        Physical::Decimal(width) => {
            for (target, span) in out.append_room(width * spans.len()).chunks_exact_mut(width).zip(spans) {
                target.iter_mut().rev().zip(span.of(bytes)).for_each(|(target, &byte)| *target = byte);
            }
        }
        Physical::Text | Physical::Binary => {
            let end = out.len() + 4 * spans.len() + len;
            let mut room = out.append_room(end - out.len() + SHORT);
            for span in spans {
                let (length, value) = room.split_first_chunk_mut().expect("there is room for all");
                *length = span.len.to_le_bytes();
                span.padded_in(bytes).copy_to(value);
                room = &mut value[span.len as usize..];
            }
            out.truncate(end);
        }
    }
}
