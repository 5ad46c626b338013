//! Answers the planner's questions about the data, by reading samples of it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_engine::JoinHashTable;
use tenon_formats::{Inspected, sample};
use tenon_model::{
    Estimate, Expr, FileFormat, FileSource, Fragment, InputFile, Projection, Sample, SampleSize, Scan, Split,
};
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
    /// The samples that have been taken of tables for their size. The planner asks about one scan many times.
    sizes: Mutex<Vec<(Scan, Sample)>>,
}

impl<'a> Sampler<'a> {
    pub fn new(store: &'a Store, tables: &'a [Inspected]) -> Self {
        Sampler { store, tables, intermediates: BTreeMap::new(), sizes: Mutex::default() }
    }

    fn size_sample(&self, source: &FileSource) -> Sample {
        let FileSource::Scan(scan) = source else { return self.sample(source, SIZE_SAMPLE, 0, &mut |_| {}) };
        let is_parquet = self.files(source).first().is_some_and(|file| matches!(file.format, FileFormat::Parquet(_)));
        let ((scan, known_bytes), size) = if is_parquet {
            (without_known_sizes(scan, &self.tables[scan.table].value_bytes), PARQUET_SIZE_SAMPLE)
        } else {
            ((scan.clone(), 0), SIZE_SAMPLE)
        };
        let mut sizes = self.sizes.lock();
        let sample = sizes.iter().find(|(other, _)| *other == scan).map(|(_, sample)| *sample).unwrap_or_else(|| {
            let sample = self.sample(&FileSource::Scan(scan.clone()), size, 0, &mut |_| {});
            sizes.push((scan, sample));
            sample
        });
        Sample { record_bytes: sample.record_bytes + sample.rows * known_bytes, ..sample }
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
        let (scan, sample) = (source.scan(), self.size_sample(source));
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

/// Leaves out the values whose type or file says about how long they are, since sampling one takes decompressing a whole
/// page. Also returns what they add to each record.
fn without_known_sizes(scan: &Scan, value_bytes: &[Option<u64>]) -> (Scan, u64) {
    const VALUE_BYTES: u64 = 9;
    let (mut unknown, mut known_bytes) = (Vec::new(), scan.fields() as u64);
    for fragment in scan.projection.fields.iter().flatten() {
        match fragment {
            Fragment::Literal(bytes) => known_bytes += bytes.len() as u64,
            Fragment::Value(Expr::Column(column), _)
                if column.data_type.is_string()
                    && let Some(Some(bytes)) = value_bytes.get(column.index) =>
            {
                known_bytes += bytes
            }
            Fragment::Value(expr, _) if !expr.data_type().is_numeric() && !expr.data_type().is_instant() => {
                unknown.push(vec![fragment.clone()])
            }
            // It repeats the key.
            Fragment::GroupKey => unknown.extend(unknown.first().cloned()),
            _ => known_bytes += VALUE_BYTES,
        }
    }
    let Scan { table, width, bad_rows, predicates, .. } = scan.clone();
    let projection = Projection::of([vec![Vec::new()], unknown].concat());
    (Scan { table, width, bad_rows, predicates, projection, ..Scan::default() }, known_bytes)
}
