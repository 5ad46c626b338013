//! Turns the positions that tasks report into line or row numbers.

use tenon_model::{FileFormat, InputFile, Place, Result};
use tenon_storage::Store;

use crate::text::lines::LineCounter;

/// Turns rising offsets in one file into lines, or rows of Parquet.
pub struct Locator<'a> {
    pub file: &'a InputFile,
    lines: Option<LineCounter>,
}

impl<'a> Locator<'a> {
    pub fn open(store: &Store, file: &'a InputFile) -> Result<Self> {
        let is_text = !matches!(file.format, FileFormat::Parquet(_));
        Ok(Locator { file, lines: is_text.then(|| LineCounter::open(store, file)).transpose()? })
    }

    pub fn number_at(&mut self, offset: u64) -> u64 {
        self.lines.as_mut().map_or(offset + 1, |lines| lines.line_at(offset))
    }

    pub fn place_at(&mut self, offset: u64) -> Place {
        let (file, number) = (self.file.stored.name.clone(), self.number_at(offset));
        if self.lines.is_some() { Place::Line { file, line: number } } else { Place::Row { file, row: number } }
    }
}
