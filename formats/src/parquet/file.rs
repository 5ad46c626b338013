//! An open Parquet file, and the guard that turns whatever a damaged one causes into an error.

use std::cell::Cell;
use std::error::Error;
use std::io::{self, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Once};

use arrow_schema::ArrowError;
use bytes::Bytes;
use parquet::arrow::ProjectionMask;
use parquet::arrow::arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder};
use parquet::basic::Encoding;
use parquet::errors::ParquetError;
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, ParquetMetaData, ParquetMetaDataReader, RowGroupMetaData,
};
use parquet::file::reader::{ChunkReader, Length};
use tenon_model::{Failure, FailureKind, Result, StoredFile, quoted};
use tenon_storage::{OpenFile, Store};

use super::convert::convert;
use super::footer::for_reading;
use super::types::{ColumnType, Kind};

pub struct ParquetFile {
    pub name: String,
    pub bytes: FileBytes,
    metadata: ArrowReaderMetadata,
    pub columns: TypedColumns,
}

/// The name and the type of each column.
pub type TypedColumns = Vec<(String, ColumnType)>;

pub type ParquetReading = ParquetRecordBatchReaderBuilder<FileBytes>;

impl ParquetFile {
    pub fn open(store: &Store, stored: &StoredFile) -> Result<ParquetFile> {
        let bytes = FileBytes { file: Arc::new(store.open(stored)?), size: stored.size };
        let (name, mut tail) = (&stored.name, [0; 8]);
        if let Some(start) = stored.size.checked_sub(8) {
            bytes.file.read_exact_at(&mut tail, start)?;
        }
        let footer_len = match tail {
            [len @ .., b'P', b'A', b'R', b'1'] if u64::from(u32::from_le_bytes(len)) + 8 <= stored.size => {
                u32::from_le_bytes(len)
            }
            [.., b'P', b'A', b'R', b'E'] => return Err(encrypted(name, "its footer")),
            _ => {
                return Err(Failure::data(format!(
                    "{name} is cut off or not Parquet, since it has no footer; get a fresh copy"
                )));
            }
        };
        let footer_start = stored.size - 8 - u64::from(footer_len);
        let (metadata, columns) = guarded(name, || {
            let footer = bytes.get_bytes(footer_start, footer_len as usize)?;
            describe(ParquetMetaDataReader::decode_metadata(&footer)?, footer_start)
        })?;
        Ok(ParquetFile { name: stored.name.clone(), bytes, metadata, columns })
    }

    /// Runs `decode` on the file's pages, and says as exactly as it can why that has failed.
    pub fn decode<T, E: Error + 'static>(&self, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
        guarded(&self.name, decode).map_err(|failure| {
            match self.encrypted_column().filter(|_| failure.kind == FailureKind::Data) {
                Some(column) => encrypted(&self.name, &format!("the column {}", quoted(&column))),
                None => failure,
            }
        })
    }

    /// An encrypted page header starts with its length, in four bytes. A plain one has a Thrift tag in the third.
    fn encrypted_column(&self) -> Option<String> {
        let is_encrypted = |chunk: &&ColumnChunkMetaData| {
            let (mut length, start) =
                ([0; 4], chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()) as u64);
            start.saturating_add(4) < self.bytes.size
                && self.bytes.file.read_exact_at(&mut length, start).is_ok()
                && (28..1 << 16).contains(&u32::from_le_bytes(length))
        };
        self.groups().first()?.columns().iter().find(is_encrypted).map(|chunk| chunk.column_path().string())
    }

    /// Whether the footer shows that a column has no value in any row.
    pub fn is_all_null(&self, field: usize) -> bool {
        let is_flat = matches!(self.columns[field].1.kind, Kind::Leaf(_));
        self.groups().iter().all(|group| {
            let nulls = || group.column(self.leaves(field).next()?).statistics()?.null_count_opt();
            group.num_rows() == 0 || is_flat && nulls() == Some(group.num_rows() as u64)
        })
    }

    /// The average size of a column's values, if its first row group stores each of them in full.
    pub fn plain_value_bytes(&self, field: usize) -> Option<u64> {
        let group = self.groups().first().filter(|_| matches!(self.columns[field].1.kind, Kind::Leaf(_)))?;
        let chunk = group.column(self.leaves(field).next()?);
        let is_plain = chunk.encodings().all(|encoding| matches!(encoding, Encoding::PLAIN | Encoding::RLE));
        u64::try_from(chunk.uncompressed_size().checked_div(group.num_rows())?).ok().filter(|_| is_plain)
    }

    /// Reads a column with INT96 times until it finds one that microseconds cannot hold.
    pub fn has_nanoseconds(&self, field: usize) -> bool {
        let (_, kind) = &self.columns[field];
        let converted = self.decode(|| {
            for group in 0..self.groups().len() {
                for batch in self.read(group, &[field]).build()? {
                    convert(batch?.column(0), kind, kind)?;
                }
            }
            Ok::<_, ArrowError>(())
        });
        // The job will report any other failure, if it reads this column.
        converted.is_err_and(|failure| failure.kind == FailureKind::NeedsFullInspection)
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

/// How the library is to read a file, and what its columns are.
fn describe(stored: ParquetMetaData, footer_start: u64) -> Result<(ArrowReaderMetadata, TypedColumns), ParquetError> {
    let stored = Arc::new(stored);
    let readable = for_reading(&stored, footer_start)?.map_or_else(|| stored.clone(), Arc::new);
    let metadata = ArrowReaderMetadata::try_new(readable, ArrowReaderOptions::new().with_skip_arrow_metadata(true))?;
    let columns = ColumnType::of_file(&stored, metadata.schema().fields());
    Ok((metadata, columns))
}

/// The footer and the columns of what `empty_file` has made.
pub fn read_schema(empty: &[u8]) -> Result<(FileMetaData, TypedColumns), ParquetError> {
    let stored = ParquetMetaDataReader::new().parse_and_finish(&Bytes::copy_from_slice(empty))?;
    Ok((stored.file_metadata().clone(), describe(stored, 0)?.1))
}

fn encrypted(name: &str, part: &str) -> Failure {
    Failure::data(format!("in {name}, {part} is encrypted, and Tenon cannot decrypt it; write a decrypted copy"))
}

thread_local! {
    static GUARDED: Cell<bool> = const { Cell::new(false) };
    /// Why reading failed. The library flattens errors to text, and a failure's kind decides about retries.
    static READ_FAILURE: Cell<Option<Failure>> = const { Cell::new(None) };
}

/// Decodes from the file called `name`. The decoders trust their input, and can panic on a damaged page.
pub fn guarded<T, E: Error + 'static>(name: &str, decode: impl FnOnce() -> Result<T, E>) -> Result<T> {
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
        Ok(Err(error)) => {
            let mut causes = std::iter::successors(Some(&error as &dyn Error), |&cause| cause.source());
            if let Some(own) = causes.find_map(|cause| cause.downcast_ref::<Failure>()) {
                return Err(Failure { message: format!("in {name}, {}", own.message), ..own.clone() });
            }
            error.to_string()
        }
        Err(_) => "a page cannot be decoded".to_owned(),
    };
    Err(READ_FAILURE.take().unwrap_or_else(|| {
        Failure::data(if cause.contains("CRC") {
    format!("{name} is damaged ({cause}); get a fresh copy")
} else {
    format!(
        "cannot decode {name} ({cause}); if another tool reads it, it uses something that Tenon's Parquet library \
         does not support, so have that tool write a copy; otherwise it is corrupt"
    )
})
    }))
}

/// Positioned reads, so that threads can share one file.
#[derive(Clone)]
pub struct FileBytes {
    pub file: Arc<OpenFile>,
    size: u64,
}

impl FileBytes {
    fn fill(&self, out: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(out, offset).map_err(|failure| {
            READ_FAILURE.set(Some(failure.clone()));
            io::Error::other(failure)
        })
    }
}

impl Length for FileBytes {
    fn len(&self) -> u64 {
        self.size
    }
}

impl ChunkReader for FileBytes {
    type T = BufReader<FileCursor>;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self::T> {
        Ok(BufReader::new(FileCursor { chunks: self.clone(), offset: start }))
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

pub struct FileCursor {
    chunks: FileBytes,
    offset: u64,
}

impl Read for FileCursor {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let count = self.chunks.size.saturating_sub(self.offset).min(out.len() as u64) as usize;
        self.chunks.fill(&mut out[..count], self.offset)?;
        self.offset += count as u64;
        Ok(count)
    }
}
