//! File formats. Nothing outside this module, its inspector and the sinks knows one from another.

mod assemble;
pub mod carried;
mod constants;
mod filter;
pub mod json;
pub mod parquet;
mod segment;
pub mod text;
mod value;

use tenon_model::{Bounds, FileFormat, InputFile, Place, Result, Scan, Split};

pub use self::assemble::{Assembler, Assembly, Rows};
pub use self::value::{Value, write_json_string};
use crate::pipeline::{Control, Source};
use crate::store::Store;

/// What to read, and with what.
#[derive(Clone, Copy)]
pub struct Reading<'a> {
    pub scan: &'a Scan,
    /// All of one format.
    pub splits: &'a [Split],
    pub proven_start: Option<u64>,
    pub store: &'a Store,
    pub control: &'a Control,
    /// How large a batch may grow, where the format leaves a choice.
    pub batch_bytes: usize,
    /// About how many times its own size a batch will give. Text is then cut finer, since threads can work side by
    /// side only while what they give fits their buffers.
    pub growth: u64,
}

pub trait SplitSource: Source {
    /// Where reading began and ended, for the formats in which that takes proof.
    fn bounds(&self) -> Bounds {
        Bounds::default()
    }
}

impl<'a> Reading<'a> {
    pub fn new(
        scan: &'a Scan,
        splits: &'a [Split],
        store: &'a Store,
        control: &'a Control,
        batch_bytes: usize,
    ) -> Self {
        Reading { scan, splits, proven_start: None, store, control, batch_bytes, growth: 1 }
    }

    /// Hands the source to `consume`, and notes its `bounds` whether that succeeds or not.
    pub fn feed<T>(self, bounds: &mut Bounds, consume: impl FnOnce(&dyn Source) -> T) -> T {
        let source = self.open();
        let consumed = consume(&*source);
        *bounds = source.bounds();
        consumed
    }

    pub fn open(self) -> Box<dyn SplitSource + 'a> {
        match self.splits.first().map(|split| &split.file.format) {
            Some(FileFormat::Parquet(_)) => Box::new(parquet::ParquetSource::new(self)),
            Some(FileFormat::Records(_)) => Box::new(carried::source(self)),
            _ => Box::new(text::TextSource::new(self)),
        }
    }
}

/// Finds what is wrong with a scan's rules and literals, before any task does.
pub fn check_scan(scan: &Scan) -> Result<()> {
    Assembler::new(scan).map(drop)
}

/// Turns rising offsets in one file into lines, or rows of Parquet.
pub struct Locator<'a> {
    pub file: &'a InputFile,
    lines: Option<text::LineCounter>,
}

impl<'a> Locator<'a> {
    pub fn open(store: &Store, file: &'a InputFile) -> Result<Self> {
        let is_text = !matches!(file.format, FileFormat::Parquet(_));
        Ok(Locator { file, lines: is_text.then(|| text::LineCounter::open(store, file)).transpose()? })
    }

    pub fn number_at(&mut self, offset: u64) -> u64 {
        self.lines.as_mut().map_or(offset + 1, |lines| lines.line_at(offset))
    }

    pub fn place_at(&mut self, offset: u64) -> Place {
        let (file, number) = (self.file.stored.name.clone(), self.number_at(offset));
        if self.lines.is_some() { Place::Line { file, line: number } } else { Place::Row { file, row: number } }
    }
}
