//! Tenon's data work: reading, keys, the hash join, sorting, shuffle files and publishing. It is synchronous,
//! and knows nothing of gRPC or of how a job is planned.
//!
//! It is fast because it parses only the key. The rest of a row stays a span of the bytes that were read, and
//! is copied once, to the output.

mod budget;
mod buffer;
mod content;
pub mod fault_point;
mod format;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod group;
mod hash_table;
mod inspect;
mod join;
mod key;
mod memory;
mod output;
mod padded_slice;
mod pipeline;
mod record;
mod run;
mod sample;
mod scratch;
mod shuffle;
mod store;

pub use budget::Budget;
pub use buffer::Buffer;
pub use content::{ContentCache, Incoming};
pub use format::parquet::{ColumnType, OutputField, empty_file};
pub use format::{Locator, Value, check_scan};
pub use hash_table::JoinHashTable;
pub use inspect::{ColumnRef, Columns, Inspected, Inspection, TableFormat, parse_delimiter, parse_quoting};
pub use join::{NearMiss, filter_excludes, filter_words, find_near_misses};
pub use key::{RuleChain, instant, is_number, tolerance};
pub use output::{
    Delivery, Destination, ObjectDestination, Publication, StagedPiece, Stream, commit, compress, resume_commit,
    widen_pipe, write_rejects,
};
pub use pipeline::{Control, ThreadPool};
pub use run::{Context, TaskInputs};
pub use sample::{Sample, SampleSize, sample};
pub use scratch::{Scratch, TempFolder, temp_failure};
pub use shuffle::{FrameProducer, Frames, Partitions, ShuffleFile, StoredFrames};
pub use store::{CLUSTER_PREFIX, PRIVATE_FOLDER, RemoteStore, Reply, S3_PREFIX, Store};
