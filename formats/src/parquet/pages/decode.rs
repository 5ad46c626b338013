//! Decodes the pages of one column chunk into values and indices.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Encoding;
use parquet::column::page::Page as StoredPage;
use parquet::errors::{ParquetError, Result};

use tenon_scalar::vectorized;

use super::hybrid;
use super::physical::Physical;
use super::values::{NULL, Values};

/// A few bytes can stand for any number of rows. A page with more than this is left to the library, which streams it.
const MAX_ROWS: u32 = 2 << 20;

pub struct Page {
    pub values: Arc<Values>,
    /// For each row, the index of its value, or [`NULL`]. Without any, row `n` has value `n`.
    pub indices: Option<Vec<u32>>,
    /// The values are the chunk's dictionary, which its other pages share.
    pub is_coded: bool,
}

impl Page {
    #[inline(always)]
    pub fn index_of(&self, row: usize) -> u32 {
        self.indices.as_ref().map_or(row as u32, |indices| indices[row])
    }
}

pub struct PageDecoder {
    physical: Physical,
    is_nullable: bool,
    dictionary: Option<Arc<Values>>,
}

impl PageDecoder {
    pub fn new(physical: Physical, is_nullable: bool) -> Self {
        PageDecoder { physical, is_nullable, dictionary: None }
    }

    pub fn set_dictionary(&mut self, page: &StoredPage) -> Result<()> {
        let values = Values::new(self.physical, page.buffer().clone(), page.num_values() as usize)?;
        self.dictionary = Some(Arc::new(values));
        Ok(())
    }

    /// Decodes a data page, or gives `None` if the library must do that.
    pub fn decode(&self, page: &StoredPage) -> Result<Option<Page>> {
        let is_coded = matches!(page.encoding(), Encoding::RLE_DICTIONARY | Encoding::PLAIN_DICTIONARY);
        let has_old_levels =
            matches!(page, StoredPage::DataPage { def_level_encoding, .. } if *def_level_encoding != Encoding::RLE);
        if !is_coded && page.encoding() != Encoding::PLAIN
            || self.is_nullable && has_old_levels
            || page.num_values() > MAX_ROWS
        {
            return Ok(None);
        }
        let rows = page.num_values() as usize;
        let (levels, body) = self.split(page).ok_or_else(|| damaged("null flags"))?;
        let mut levels = if self.is_nullable && !hybrid::is_all_ones(&levels, rows) {
            let levels = hybrid::decode(&levels, 1, rows).filter(|levels| all_below(levels, 2));
            Some(levels.ok_or_else(|| damaged("null flags"))?)
        } else {
            None
        };
        let present = levels.as_ref().map_or(rows, |levels| levels.iter().sum::<u32>() as usize);
        levels.take_if(|_| present == rows);

        if !is_coded || present == 0 {
            let values = Arc::new(Values::new(self.physical, body, present)?);
            let indices = levels.map(|levels| spread(levels, |nth| nth as u32));
            return Ok(Some(Page { values, indices, is_coded: false }));
        }
        let values = self.dictionary.clone().ok_or_else(|| ParquetError::General("a dictionary is missing".into()))?;
        let codes = body.split_first().and_then(|(&bits, packed)| hybrid::decode(packed, bits.into(), present));
        let codes = codes.filter(|codes| all_below(codes, values.count)).ok_or_else(|| damaged("dictionary codes"))?;
        let indices = match levels {
            Some(levels) => spread(levels, |nth| codes[nth.min(present - 1)]),
            None => codes,
        };
        Ok(Some(Page { values, indices: Some(indices), is_coded }))
    }

    /// A page's definition levels, which for a flat column are 0 for a null and 1 for a value, and what follows them.
    fn split(&self, page: &StoredPage) -> Option<(Bytes, Bytes)> {
        let bytes = page.buffer();
        let (start, len) = match *page {
            StoredPage::DataPageV2 { rep_levels_byte_len, def_levels_byte_len, .. } => {
                (rep_levels_byte_len as usize, def_levels_byte_len as usize)
            }
            _ if self.is_nullable => (4, u32::from_le_bytes(*bytes.first_chunk()?) as usize),
            _ => (0, 0),
        };
        (start + len <= bytes.len()).then(|| (bytes.slice(start..start + len), bytes.slice(start + len..)))
    }
}

/// Turns definition levels into indices. `index_of` gives that of the `n`th row that is not null.
fn spread(mut levels: Vec<u32>, index_of: impl Fn(usize) -> u32) -> Vec<u32> {
    let mut nth = 0;
    for level in &mut levels {
        let is_present = *level;
        *level = std::hint::select_unpredictable(is_present == 1, index_of(nth), NULL);
        nth += is_present as usize;
    }
    levels
}

fn all_below(numbers: &[u32], limit: usize) -> bool {
    numbers.is_empty()
        || (vectorized(
            #[inline(always)]
            || numbers.iter().fold(0, |highest, &number| number.max(highest)),
        ) as usize)
            < limit
}

fn damaged(part: &str) -> ParquetError {
    ParquetError::General(format!("the {part} of a page are not valid"))
}
