//! Chooses the reader for some splits.

use tenon_engine::Source;
use tenon_model::FileFormat;

use crate::intermediate::read_intermediate;
use crate::parquet::read::ParquetSource;
use crate::reading::Reading;
use crate::text::source::TextSource;

impl<'a> Reading<'a> {
    pub fn open(self) -> Box<dyn Source + 'a> {
        match self.request.splits.first().map(|split| &split.file.format) {
            Some(FileFormat::Parquet(_)) => Box::new(ParquetSource::new(self)),
            Some(FileFormat::Records(_)) => Box::new(read_intermediate(self)),
            _ => Box::new(TextSource::new(self)),
        }
    }
}
