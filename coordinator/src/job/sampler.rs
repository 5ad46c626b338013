//! Answers the planner's questions about the data, by reading samples of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_engine::JoinHashTable;
use tenon_formats::{Inspected, sample};
use tenon_model::{Estimate, FileFormat, FileSource, InputFile, Sample, SampleSize, Split};
use tenon_planner::Statistics;
use tenon_storage::Store;

const SIZE_SAMPLE: SampleSize = SampleSize { stretches: 4, bytes_each: 64 << 10 };
/// Each stretch of Parquet costs a whole page of every column.
const PARQUET_SIZE_SAMPLE: SampleSize = SampleSize { stretches: 1, bytes_each: 256 << 10 };

pub struct Sampler<'a> {
    pub store: &'a Store,
    pub tables: &'a [Inspected],
    /// The files of the intermediate results that have been written, by their number.
    pub intermediates: BTreeMap<usize, Vec<Arc<InputFile>>>,
}

impl<'a> Sampler<'a> {
    pub fn new(store: &'a Store, tables: &'a [Inspected]) -> Self {
        Sampler { store, tables, intermediates: BTreeMap::new() }
    }

    pub fn stored_bytes(&self, source: &FileSource) -> u64 {
        self.files(source).iter().map(|file| Split::whole(file).stored_bytes()).sum()
    }

    pub fn files(&self, source: &FileSource) -> &[Arc<InputFile>] {
        match source {
            FileSource::Scan(scan) => &self.tables[scan.table].files,
            FileSource::Intermediate { number, .. } => self.intermediates.get(number).map_or(&[], Vec::as_slice),
        }
    }
}

impl Statistics for Sampler<'_> {
    fn estimate(&self, source: &FileSource) -> Estimate {
        let (files, scan) = (self.files(source), source.scan());
        let is_parquet = files.first().is_some_and(|file| matches!(file.format, FileFormat::Parquet(_)));
        let sample = self.sample(source, if is_parquet { PARQUET_SIZE_SAMPLE } else { SIZE_SAMPLE }, 0, &mut |_| {});
        let stored_bytes = self.stored_bytes(source);
        // A sample without a row means very long ones, or a narrow filter.
        let has_filter = !scan.predicates.is_empty();
        let record_bytes =
            if sample.rows == 0 && !has_filter { stored_bytes } else { sample.scale(sample.record_bytes) };

        let (rows, record_bytes) =
            (sample.scale(sample.rows), record_bytes + if scan.passes_columns_through { stored_bytes } else { 0 });
        Estimate {
            stored_bytes,
            rows,
            filtered_rows: sample.scale(sample.filtered_rows),
            record_bytes,
            table_bytes: JoinHashTable::estimate_bytes(rows, record_bytes),
        }
    }

    fn sample(
        &self,
        source: &FileSource,
        size: SampleSize,
        field: usize,
        visit: &mut (dyn FnMut(&[u8]) + Send),
    ) -> Sample {
        sample(self.store, &source.scan(), self.files(source), size, field, visit)
    }
}
