//! An open Parquet file, and the guard that turns whatever a damaged one causes into an error.

use std::cell::Cell;
use std::io::{self, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use arrow_schema::{DataType, Field, Schema, TimeUnit};
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Type as PhysicalType;
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::reader::{ChunkReader, Length};
use tenon_model::{Failure, Result, StoredFile};

use crate::store::{OpenFile, Store};

pub struct ParquetFile {
    pub name: String,
    pub bytes: Chunks,
    pub metadata: ArrowReaderMetadata,
}

pub type ParquetReading = ParquetRecordBatchReaderBuilder<Chunks>;

impl ParquetFile {
    pub fn open(store: &Store, stored: &StoredFile) -> Result<ParquetFile> {
        let bytes = Chunks { file: Arc::new(store.open(stored)?), size: stored.size };
        let metadata = guarded(&stored.name, || {
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let metadata = ArrowReaderMetadata::load(&bytes, options.clone())?;
            match with_spark_timestamps(&metadata) {
                Some(schema) => {
                    ArrowReaderMetadata::try_new(metadata.metadata().clone(), options.with_schema(Arc::new(schema)))
                }
                None => Ok(metadata),
            }
        })?;
        Ok(ParquetFile { name: stored.name.clone(), bytes, metadata })
    }

    pub fn groups(&self) -> &[RowGroupMetaData] {
        self.metadata.metadata().row_groups()
    }

    /// Reads `fields`, which are in rising order, of one row group.
    pub fn read(&self, group: usize, fields: &[usize]) -> ParquetReading {
        let projection = ProjectionMask::roots(self.metadata.parquet_schema(), fields.iter().copied());
        ParquetReading::new_with_metadata(self.bytes.clone(), self.metadata.clone())
            .with_row_groups(vec![group])
            .with_projection(projection)
    }

    /// The leaf columns of a field.
    pub fn leaves(&self, field: usize) -> impl Iterator<Item = usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(move |&leaf| schema.get_column_root_idx(leaf) == field)
    }
}

/// Spark keeps microseconds in the old 96-bit timestamps. Read as nanoseconds, its 9999-12-31 would wrap around.
fn with_spark_timestamps(metadata: &ArrowReaderMetadata) -> Option<Schema> {
    metadata
        .metadata()
        .file_metadata()
        .key_value_metadata()?
        .iter()
        .find(|entry| entry.key.starts_with("org.apache.spark"))?;
    let stored = metadata.parquet_schema().root_schema().get_fields();
    let fields = metadata.schema().fields().iter().zip(stored).map(|(field, stored)| match Field::clone(field) {
        field if stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96 => {
            field.with_data_type(DataType::Timestamp(TimeUnit::Microsecond, None))
        }
        field => field,
    });
    Some(Schema::new(fields.collect::<Vec<_>>()))
}

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
    /// Why reading failed. The library flattens errors to text, and a failure's kind decides about retries.
    static READ_FAILURE: Cell<Option<Failure>> = const { Cell::new(None) };
}

/// Decodes from the file called `name`. The decoders trust their input, and can panic on a damaged page.
pub fn guarded<T, E: std::fmt::Display>(name: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !GUARDED.get() {
                usual(panic)
            }
        }));
    });
    let outer = GUARDED.replace(true);
    let decoded = catch_unwind(AssertUnwindSafe(decode));
    GUARDED.set(outer);
    let cause = match decoded {
        Ok(Ok(value)) => return Ok(value),
        Ok(Err(error)) => error.to_string(),
        Err(_) => "a page cannot be decoded".to_owned(),
    };
    Err(READ_FAILURE.take().unwrap_or_else(|| {
        Failure::data(format!("{name} is cut off, damaged or not Parquet ({cause}); get a fresh copy"))
    }))
}

/// Positioned reads, so that threads can share one file.
#[derive(Clone)]
pub struct Chunks {
    pub file: Arc<OpenFile>,
    size: u64,
}

impl Chunks {
    fn fill(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(out, offset).map_err(|failure| {
            READ_FAILURE.set(Some(failure.clone()));
            io::Error::other(failure)
        })
    }
}

impl Length for Chunks {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for Chunks {
    type T = BufReader<Cursor>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(Cursor { chunks: self.clone(), offset: start }))
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        if start.saturating_add(length as u64) > self.size {
            return Err(ParquetError::EOF("it points past its own end".to_owned()));
        }
        let mut bytes = vec![0; length];
        self.fill(&mut bytes, start)?;
        Ok(bytes.into())
    }
}

pub struct Cursor {
    chunks: Chunks,
    offset: u64,
}

impl Read for Cursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.chunks.size.saturating_sub(self.offset).min(out.len() as u64) as usize;
        self.chunks.fill(&mut out[..count], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
