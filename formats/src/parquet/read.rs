//! Reads Parquet splits. Threads claim slices of row groups, and decode only the pages that the scan needs.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_engine::{Batch, BatchNumber, Projector, Pruner, ReadRequest, Reader, RecordBuffer, Source};
use tenon_model::{Counts, Failure, FileFormat, Result, Split};

use super::column::ColumnReader;
use super::file::{ParquetFile, read_schema};
use super::prune::skipped_counts;
use super::row_group::RowGroup;
use super::rows::ParquetRows;
use crate::reading::Reading;

/// This many rows are made into records together, while they are in the processor's cache.
const STEP_ROWS: usize = 2048;
/// The same where most rows need no record of their own, because they share one or are dropped.
const LONG_STEP_ROWS: usize = 8192;
/// What a row costs a batch besides its values: spans, a hash, a probe's candidate.
const ROW_OVERHEAD: u64 = 40;
/// The size of the records of a small batch.
const SMALL_BATCH_BYTES: usize = 384 << 10;
const SHUFFLED_BATCH_BYTES: usize = 1 << 20;
/// A batch whose rows share records is long enough once it has this many rows for each record.
const ROWS_PER_RECORD: usize = 16;
/// Threads share a row group that has more rows than this, even where its batches are small.
const MAX_SLICE_ROWS: usize = 2 << 20;

struct Slice {
    group: Arc<RowGroup>,
    rows: Range<usize>,
    stored_bytes_per_row: f64,
    /// What its rows count as, if they need not be read.
    skipped: Option<Counts>,
}

pub struct ParquetSource<'a> {
    reading: Reading<'a>,
    /// The columns of the table that the scan reads. The first `filtered_columns` are those that its predicates compare.
    columns: Vec<usize>,
    filtered_columns: usize,
    cursor: Mutex<(&'a [Split], VecDeque<Slice>)>,
}

impl<'a> ParquetSource<'a> {
    pub fn new(reading: Reading<'a>) -> Self {
        let (all, filtered) = (reading.request.scan.columns_read(), reading.request.scan.columns_filtered());
        ParquetSource {
            reading,
            columns: filtered.iter().chain(all.difference(&filtered)).copied().collect(),
            filtered_columns: filtered.len(),
            cursor: Mutex::new((reading.request.splits, VecDeque::new())),
        }
    }

    fn slices_of(&self, split: &Split) -> Result<VecDeque<Slice>> {
        let file = Arc::new(ParquetFile::open(self.reading.store, &split.file.stored)?);
        let table = match &split.file.format {
            FileFormat::Parquet(Some(schema)) => Some(Arc::new(read_schema(schema).map_err(Failure::io)?.1)),
            _ => None,
        };
        let ReadRequest { scan, key_filters, .. } = self.reading.request;
        let (mut slices, mut first_row, mut offset) = (VecDeque::new(), 0, 0u64);
        for (index, about) in file.groups().iter().enumerate() {
            // Offsets are summed from sizes, so that every row group belongs to one split whatever the footer says.
            let stored_bytes = about.compressed_size().max(0) as u64;
            let start = offset.min(split.file.stored.size - 1);
            let (file, input, table) = (file.clone(), split.file.clone(), table.clone());
            let group = Arc::new(RowGroup { file, input, index, table, first_row });
            let rows = group.rows();
            (first_row, offset) = (first_row + rows as u64, offset.saturating_add(stored_bytes));
            if rows == 0 || !(split.start..split.end.unwrap_or(u64::MAX)).contains(&start) {
                continue;
            }
            let skipped = skipped_counts(&group, &Pruner { scan, key_filters });
            let step = rows.div_ceil(if skipped.is_some() { 1 } else { self.slice_count(&group) });
            slices.extend((0..rows).step_by(step).map(|start| Slice {
                group: group.clone(),
                rows: start..rows.min(start + step),
                stored_bytes_per_row: stored_bytes as f64 / rows as f64,
                skipped,
            }));
        }
        Ok(slices)
    }

    /// Unless batches can be small, a slice is one batch, so that it can be made before its turn has come.
    fn slice_count(&self, group: &RowGroup) -> usize {
        let ReadRequest { batch_bytes, prefers_small_batches, .. } = self.reading.request;
        let count = if prefers_small_batches {
            group.rows().div_ceil(MAX_SLICE_ROWS)
        } else {
            let fields = self.columns.iter().filter_map(|&column| group.field_of(column));
            let value_bytes = fields
                .flat_map(|field| group.chunks(field))
                .map(|chunk| chunk.uncompressed_size().max(chunk.num_values().saturating_mul(8)));
            let bytes = value_bytes.fold(0i64, i64::saturating_add).max(0) as u64;
            bytes.saturating_add(ROW_OVERHEAD.saturating_mul(group.rows() as u64)).div_ceil(batch_bytes as u64) as usize
        };
        count.clamp(1, 1024)
    }

    fn is_full(&self, batch: &Batch, rows: usize, group: &RowGroup) -> bool {
        let ReadRequest { scan, batch_bytes, prefers_small_batches, .. } = self.reading.request;
        let max_bytes = if prefers_small_batches { SMALL_BATCH_BYTES.min(batch_bytes) } else { 2 * batch_bytes };
        // A shuffle holds a batch's rows of all the columns that pass through.
        let is_shuffled = scan.passes_columns_through && scan.identifies_rows;
        is_shuffled && rows * group.row_bytes() >= batch_bytes.min(SHUFFLED_BATCH_BYTES)
            || batch.bytes.len() + 8 * batch.spans.len() >= max_bytes
            || rows > ROWS_PER_RECORD * batch.spans.len() / scan.fields()
    }
}

impl Source for ParquetSource<'_> {
    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        let projector = Projector::new(self.reading.request.scan)?.with_key_filters(self.reading.request.key_filters);
        Ok(Box::new(ParquetReader { source: self, projector, slice: None, columns: Vec::new(), last_kept: 0 }))
    }
}

struct ParquetReader<'a, 'b> {
    source: &'a ParquetSource<'b>,
    projector: Projector<'a>,
    /// The rows of the claim that are still to come.
    slice: Option<Slice>,
    /// Each of the source's columns, with its reader if the file stores it. Empty until the slice is begun.
    columns: Vec<(usize, Option<ColumnReader>)>,
    /// The rows that the last step kept, scaled to a long step.
    last_kept: usize,
}

impl Reader for ParquetReader<'_, '_> {
    fn claim(&mut self, _: &mut Batch) -> Result<bool> {
        let (splits, slices) = &mut *self.source.cursor.lock();
        while slices.is_empty()
            && let Some(split) = splits.split_off_first()
        {
            *slices = self.source.slices_of(split)?;
        }
        self.slice = slices.pop_front();
        Ok(self.slice.is_some())
    }

    fn fill(&mut self, batch: &mut Batch, _: &BatchNumber) -> Result<()> {
        let Some(mut slice) = self.slice.take() else { return Ok(()) };
        let (reading, first, mut kept) = (self.source.reading, slice.rows.start, 0);
        if slice.skipped.is_some() {
            slice.rows.start = slice.rows.end;
        }
        while !slice.rows.is_empty() && !self.source.is_full(batch, kept, &slice.group) {
            kept += self.step(&mut slice, batch)?;
        }
        reading.control.add_bytes_read(((slice.rows.start - first) as f64 * slice.stored_bytes_per_row).ceil() as u64);
        batch.continues = !slice.rows.is_empty();
        batch.source = reading.request.scan.passes_columns_through.then(|| slice.group.clone() as _);
        if !batch.continues {
            self.columns.clear();
            slice.group.file.bytes.file.check_unchanged()?;
        }
        self.projector.finish(batch)?;
        batch.counts += slice.skipped.unwrap_or_default();
        self.slice = Some(slice);
        Ok(())
    }
}

impl ParquetReader<'_, '_> {
    /// Adds the next rows of the slice to the batch, and returns how many of them the scan keeps.
    fn step(&mut self, slice: &mut Slice, batch: &mut Batch) -> Result<usize> {
        let (group, scan) = (&slice.group, self.source.reading.request.scan);
        if self.columns.is_empty() {
            for &column in &self.source.columns {
                let open =
                    |field| group.file.decode(|| ColumnReader::new(group, field, group.type_of(column, field), true));
                self.columns.push((column, group.field_of(column).map(open).transpose()?));
            }
        }
        let step_rows = if scan.shares_records || self.last_kept < STEP_ROWS { LONG_STEP_ROWS } else { STEP_ROWS };
        let wanted = slice.rows.start..slice.rows.end.min(slice.rows.start + step_rows);

        // Rows that fail a filter tend to follow each other, and the other columns' pages for them need not be decoded.
        let filtered = &mut self.columns[..self.source.filtered_columns];
        if self.last_kept == 0 && !filtered.is_empty() {
            let rows = seek(group, filtered, wanted.clone())?;
            if self.projector.filters_out_all(&ParquetRows::new(group, rows.clone(), scan.width, filtered))? {
                slice.rows.start = rows.end;
                return Ok(0);
            }
        }
        let rows = seek(group, &mut self.columns, wanted)?;
        slice.rows.start = rows.end;
        let count = rows.len();
        let out = RecordBuffer { spans: &mut batch.spans, made: &mut batch.bytes, base: 0 };
        let kept = self.projector.project(&ParquetRows::new(group, rows, scan.width, &self.columns), out)?;
        self.last_kept = kept * LONG_STEP_ROWS / count;
        Ok(kept)
    }
}

/// Brings the readers to the start of `wanted`, and returns as much of it as all their segments hold.
fn seek(group: &RowGroup, columns: &mut [(usize, Option<ColumnReader>)], wanted: Range<usize>) -> Result<Range<usize>> {
    let mut readers = columns.iter_mut().filter_map(|(_, reader)| reader.as_mut());
    group.file.decode(|| {
        readers.try_fold(wanted, |rows, reader| reader.seek(rows.start).map(|own| rows.start..rows.end.min(own.end)))
    })
}
