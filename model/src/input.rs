//! Inputs as the planner found them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::dialect::Dialect;

pub const MAX_RECORD_BYTES: usize = 64 << 20;
pub const MAX_COLUMNS: usize = 65_536;
pub const MAX_FILES: usize = 1_000_000;
pub const MAX_PARTITIONS: usize = 16_384;

/// A file with its size and version pinned, so that a change during the job is noticed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    /// What the user calls it.
    pub name: String,
    /// Relative to the data root on a cluster, or an `s3://` URL.
    pub path: String,
    pub size: u64,
    /// Nanoseconds since 1970. A file that is named by its content has no need of it.
    pub modified: Option<i128>,
    /// What pins an object in S3.
    pub etag: Option<String>,
    /// The BLAKE3 hash of the content in hex, where it is known.
    pub digest: Option<String>,
    /// How many of the folders in `name` lie below the folder, or the literal part of the glob, that named the table.
    pub folders_below_root: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    Gzip,
    Zstd,
    Bzip2,
}

impl Compression {
    pub fn extension(self) -> &'static str {
        match self {
            Compression::Gzip => ".gz",
            Compression::Zstd => ".zst",
            Compression::Bzip2 => ".bz2",
        }
    }

    pub fn of_file(name: &str) -> Option<Compression> {
        let name = name.to_ascii_lowercase();
        match name.rsplit_once('.')?.1 {
            "gz" | "gzip" => Some(Compression::Gzip),
            "zst" | "zstd" => Some(Compression::Zstd),
            "bz2" | "bzip2" => Some(Compression::Bzip2),
            _ => None,
        }
    }
}

/// The compression and the encoding that must be undone to get a file's UTF-8 text.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Packing {
    pub compression: Option<Compression>,
    /// The name of an encoding other than UTF-8.
    pub encoding: Option<String>,
}

impl Packing {
    /// Whether offsets in the text are offsets in the file, so that the file can be split.
    pub fn is_plain(&self) -> bool {
        *self == Packing::default()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileFormat {
    Delimited(Dialect),
    /// The names of the table's columns, apart from those that folders give.
    JsonLines(Arc<Vec<String>>),
    /// With the table's schema as a Parquet file of no rows, if this file's values must be converted to it.
    Parquet(Option<Arc<Vec<u8>>>),
    /// What an earlier stage of the same job has written: frames of records, some of which start at these offsets.
    Records(Vec<u64>),
}

/// A file and all that it takes to read its rows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct InputFile {
    /// Its place among its table's files.
    pub index: usize,
    pub stored: StoredFile,
    pub format: FileFormat,
    pub packing: Packing,
    /// The offset in the text where rows begin.
    pub rows_start: u64,
    /// For each column of the table, the field that holds it here. `None` if they are in the table's order.
    pub field_order: Option<Vec<usize>>,
    /// Fields after its stored ones that are the same in every row, such as the values of its `key=value` folders.
    pub constants: Vec<Option<String>>,
}

/// A stretch of a file. Of text it holds the records that *end* in it, so its first record may start before
/// `start`. Of other formats it holds the row groups or frames that start in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Split {
    pub file: Arc<InputFile>,
    pub start: u64,
    /// `None` runs to the end of the file. In a packed file, reading ends soon after this many stored bytes.
    pub end: Option<u64>,
}

impl Split {
    pub fn whole(file: &Arc<InputFile>) -> Self {
        Split { file: file.clone(), start: file.rows_start, end: None }
    }

    /// Whether its first record can only be found by guess, or from the split before.
    pub fn starts_mid_file(&self) -> bool {
        self.start > self.file.rows_start
            && matches!(self.file.format, FileFormat::Delimited(_) | FileFormat::JsonLines(_))
    }

    pub fn stored_bytes(&self) -> u64 {
        let start = if self.file.packing.is_plain() { self.start } else { 0 };
        self.end.unwrap_or(self.file.stored.size).saturating_sub(start)
    }
}
