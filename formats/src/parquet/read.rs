//! Reads Parquet splits. Threads claim slices of row groups, and decode only the columns that the scan uses.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::ArrowError;
use parking_lot::Mutex;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use tenon_engine::{Batch, BatchNumber, Projector, Reader, RecordBuffer, Rows, Source, text_of_value};
use tenon_model::{Failure, FileFormat, Fragment, InputFile, Position, Result, Split};
use tenon_scalar::Value;

use super::convert::convert;
use super::file::{ParquetFile, TypedColumns, read_schema};
use super::types::ColumnType;
use crate::reading::Reading;

/// This many rows are decoded and made into records together, while they are in the processor's cache.
const BATCH_ROWS: usize = 2048;
/// What a row costs a batch besides its values: spans, a hash, a probe's candidate.
const ROW_OVERHEAD: u64 = 40;
/// The batch size when records hold only row numbers. A thread then need not wait for its turn to write until the row
/// group ends, so batches can be small.
const BATCH_OF_ROW_NUMBERS: usize = 256 << 10;

/// The row group that a batch comes from.
pub struct RowGroup {
    pub file: Arc<ParquetFile>,
    pub input: Arc<InputFile>,
    pub index: usize,
    /// The table's columns, if the file's must be converted to them.
    table: Option<Arc<TypedColumns>>,
    /// The number in the file of its first row.
    first_row: u64,
}

impl RowGroup {
    pub fn rows(&self) -> usize {
        self.file.groups()[self.index].num_rows().max(0) as usize
    }

    pub fn field_of(&self, column: usize) -> usize {
        field_of(&self.input, column)
    }
}

fn field_of(input: &InputFile, column: usize) -> usize {
    input.field_order.as_ref().map_or(column, |order| order[column])
}

struct Slice {
    group: Arc<RowGroup>,
    rows: Range<usize>,
    stored_bytes_per_row: f64,
}

pub struct ParquetSource<'a> {
    reading: Reading<'a>,
    /// The columns of the table that the scan reads.
    columns: BTreeSet<usize>,
    whole_groups: bool,
    cursor: Mutex<(&'a [Split], VecDeque<Slice>)>,
}

impl<'a> ParquetSource<'a> {
    pub fn new(reading: Reading<'a>) -> Self {
        let scan = reading.request.scan;
        let whole_groups =
            scan.projection.fields.iter().flatten().any(|fragment| matches!(fragment, Fragment::RowNumber(_)));
        ParquetSource {
            reading,
            columns: scan.columns_read(),
            whole_groups,
            cursor: Mutex::new((reading.request.splits, VecDeque::new())),
        }
    }

    fn slices_of(&self, split: &Split) -> Result<VecDeque<Slice>> {
        let file = Arc::new(ParquetFile::open(self.reading.store, &split.file.stored)?);
        let table = match &split.file.format {
            FileFormat::Parquet(Some(schema)) => Some(Arc::new(read_schema(schema).map_err(Failure::io)?.1)),
            _ => None,
        };
        let leaves: Vec<usize> =
            self.fields_in(&split.file, &file).into_iter().flat_map(|field| file.leaves(field)).collect();
        let (mut slices, mut first_row, mut offset) = (VecDeque::new(), 0, 0u64);
        for (index, about) in file.groups().iter().enumerate() {
            // Offsets are summed from sizes, so that every row group belongs to one split whatever the footer says.
            let stored_bytes = about.compressed_size().max(0) as u64;
            let start = offset.min(split.file.stored.size - 1);
            let group = Arc::new(RowGroup {
                file: file.clone(),
                input: split.file.clone(),
                index,
                table: table.clone(),
                first_row,
            });
            let rows = group.rows();
            (first_row, offset) = (first_row + rows as u64, offset.saturating_add(stored_bytes));
            if rows == 0 || !(split.start..split.end.unwrap_or(u64::MAX)).contains(&start) {
                continue;
            }
            let value_bytes = leaves
                .iter()
                .filter_map(|&leaf| about.columns().get(leaf))
                .map(|chunk| chunk.uncompressed_size().max(8 * chunk.num_values()));
            let batch_bytes = value_bytes.fold(0i64, i64::saturating_add).max(0) as u64 + ROW_OVERHEAD * rows as u64;
            let count = if self.whole_groups {
                1
            } else {
                batch_bytes.div_ceil(self.reading.request.batch_bytes as u64).clamp(1, 1024) as usize
            };
            let stored_bytes_per_row = stored_bytes as f64 / rows as f64;
            let step = rows.div_ceil(count);
            slices.extend((0..rows).step_by(step).map(|start| Slice {
                group: group.clone(),
                rows: start..rows.min(start + step),
                stored_bytes_per_row,
            }));
        }
        Ok(slices)
    }

    /// The stored fields that are needed, in rising order.
    fn fields_in(&self, input: &InputFile, file: &ParquetFile) -> Vec<usize> {
        let stored = file.columns.len();
        let mut fields: Vec<usize> =
            self.columns.iter().map(|&column| field_of(input, column)).filter(|&field| field < stored).collect();
        fields.sort_unstable();
        fields
    }
}

impl Source for ParquetSource<'_> {
    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(ParquetReader {
            source: self,
            projector: Projector::new(self.reading.request.scan)?,
            slice: None,
            batches: None,
        }))
    }
}

struct ParquetReader<'a, 'b> {
    source: &'a ParquetSource<'b>,
    projector: Projector<'a>,
    /// The rows of the claim that are still to come.
    slice: Option<Slice>,
    batches: Option<ParquetRecordBatchReader>,
}

impl Reader for ParquetReader<'_, '_> {
    fn claim(&mut self, _: &mut Batch) -> Result<bool> {
        let (splits, slices) = &mut *self.source.cursor.lock();
        while slices.is_empty()
            && let Some(split) = splits.split_off_first()
        {
            *slices = self.source.slices_of(split)?;
        }
        (self.slice, self.batches) = (slices.pop_front(), None);
        Ok(self.slice.is_some())
    }

    fn fill(&mut self, batch: &mut Batch, _: &BatchNumber) -> Result<()> {
        let (source, Some(Slice { group, rows, stored_bytes_per_row })) = (self.source, &mut self.slice) else {
            return Ok(());
        };
        let (file, fields) = (&group.file, source.fields_in(&group.input, &group.file));
        let max_bytes = if source.whole_groups {
            BATCH_OF_ROW_NUMBERS.min(source.reading.request.batch_bytes)
        } else {
            2 * source.reading.request.batch_bytes
        };
        let batches = match &mut self.batches {
            Some(batches) => batches,
            none => {
                let reading = file.read(group.index, &fields).with_batch_size(BATCH_ROWS);
                let reading = if rows.len() < group.rows() {
                    reading.with_offset(rows.start).with_limit(rows.len())
                } else {
                    reading
                };
                none.insert(file.decode(|| reading.build())?)
            }
        };
        let first = rows.start;
        while rows.start < rows.end && batch.bytes.len() + 8 * batch.spans.len() < max_bytes {
            let decoded = file.decode(|| {
                let batch = batches.next().unwrap_or_else(|| {
                    Err(ArrowError::ParquetError("a row group has fewer rows than it says".into()))
                })?;
                Decoded::new(&batch, &fields, source, group, rows.start)
            })?;
            self.projector
                .project(&decoded, RecordBuffer { spans: &mut batch.spans, made: &mut batch.bytes, base: 0 })?;
            rows.start += decoded.count;
        }
        source.reading.control.add_bytes_read(((rows.start - first) as f64 * *stored_bytes_per_row).ceil() as u64);
        batch.continues = rows.start < rows.end;
        batch.encoded_columns = source.whole_groups.then(|| group.clone() as _);
        if !batch.continues {
            file.bytes.file.check_unchanged()?;
        }
        self.projector.finish(batch)
    }
}

#[derive(Clone, Copy)]
enum ColumnSource<'a> {
    /// The column is not read, or the file lacks it.
    Absent,
    /// Its place among the decoded arrays.
    Decoded(usize),
    /// The value of a `key=value` folder.
    Folder(&'a str),
}

struct Decoded<'a> {
    /// For each column of the table.
    origins: Vec<ColumnSource<'a>>,
    arrays: Vec<(ArrayRef, &'a ColumnType)>,
    group: &'a RowGroup,
    first: usize,
    count: usize,
}

impl<'a> Decoded<'a> {
    fn new(
        batch: &RecordBatch,
        fields: &[usize],
        source: &ParquetSource,
        group: &'a RowGroup,
        first: usize,
    ) -> Result<Self, ArrowError> {
        let stored = &group.file.columns;
        let constants = &group.input.constants;
        let mut origins = vec![ColumnSource::Absent; source.reading.request.scan.width];
        let mut arrays = Vec::new();
        for &column in &source.columns {
            let field = group.field_of(column);
            origins[column] = match fields.binary_search(&field) {
                Ok(index) => {
                    let (_, own) = &stored[field];
                    let kind = group.table.as_ref().map_or(own, |table| &table[column].1);
                    arrays.push((convert(batch.column(index), own, kind)?, kind));
                    ColumnSource::Decoded(arrays.len() - 1)
                }
                Err(_) => constants[field - stored.len()].as_deref().map_or(ColumnSource::Absent, ColumnSource::Folder),
            };
        }
        Ok(Decoded { origins, arrays, group, first, count: batch.num_rows() })
    }
}

impl Rows for Decoded<'_> {
    fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    fn value<'a>(&'a self, _: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        if let ColumnSource::Folder(text) = self.origins[column] {
            Value::Text(text.as_bytes().into())
        } else {
            Value::Null
        }
    }

    fn array(&self, column: usize) -> Option<&ArrayRef> {
        if let ColumnSource::Decoded(index) = self.origins[column] { Some(&self.arrays[index].0) } else { None }
    }

    fn position(&self, row: usize) -> Position {
        Position::new(self.group.input.index, self.group.first_row + (self.first + row) as u64)
    }

    /// Only the columns that the job has read.
    fn whole(&self, row: usize) -> Vec<u8> {
        let values = self.origins.iter().map(|origin| match *origin {
            ColumnSource::Absent => Vec::new(),
            ColumnSource::Decoded(index) => {
                text_of_value(&self.arrays[index].0, &self.arrays[index].1.logical_type(), row)
            }
            ColumnSource::Folder(text) => text.into(),
        });
        values.collect::<Vec<_>>().join(&b","[..])
    }

    #[inline(always)]
    fn encoded_row(&self, row: usize) -> u32 {
        (self.first + row) as u32
    }
}
