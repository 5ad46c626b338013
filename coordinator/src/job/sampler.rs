//! Answers the planner's questions about the data, by reading samples of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_engine::JoinHashTable;
use tenon_formats::{Inspected, sample};
use tenon_model::{Estimate, FileFormat, InputFile, Sample, SampleSize, Split, StageSource};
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

    pub fn files(&self, source: &StageSource) -> &[Arc<InputFile>] {
        match source {
            StageSource::Scan(scan) => &self.tables[scan.table].files,
            StageSource::Intermediate { number, .. } => self.intermediates.get(number).map_or(&[], Vec::as_slice),
            _ => &[],
        }
    }
}

impl Statistics for Sampler<'_> {
    fn estimate(&self, source: &StageSource) -> Estimate {
        let files = self.files(source);
        let is_parquet = files.first().is_some_and(|file| matches!(file.format, FileFormat::Parquet(_)));
        let sample = self.sample(source, if is_parquet { PARQUET_SIZE_SAMPLE } else { SIZE_SAMPLE }, 0, &mut |_| {});
        let stored_bytes = files.iter().map(|file| Split::whole(file).stored_bytes()).sum();
        // A sample without a row means very long ones, or a narrow filter.
        let has_filter = source.scan().is_some_and(|scan| !scan.predicates.is_empty());
        let record_bytes =
            if sample.rows == 0 && !has_filter { stored_bytes } else { sample.scale(sample.record_bytes) };
        let passes_through = source.scan().is_some_and(|scan| scan.passes_columns_through);
        let (rows, record_bytes) =
            (sample.scale(sample.rows), record_bytes + if passes_through { stored_bytes } else { 0 });
        Estimate { stored_bytes, rows, record_bytes, table_bytes: JoinHashTable::estimate_bytes(rows, record_bytes) }
    }

    fn sample(
        &self,
        source: &StageSource,
        size: SampleSize,
        field: usize,
        visit: &mut (dyn FnMut(&[u8]) + Send),
    ) -> Sample {
        let Some(scan) = source.scan() else { return Sample::default() };
        sample(self.store, &scan, self.files(source), size, field, visit)
    }
}
