//! Tenon's data work: reading, keys, the hash join, shuffle files and publishing. It is synchronous, and knows
//! nothing of the network or of how a job is planned.
//!
//! The join is fast because it parses only the key. The rest of a row stays a span of the bytes that were
//! read, and is copied once, to the output.

mod budget;
mod buffer;
mod content;
mod hints;
mod inspect;
mod key;
mod output;
mod pipeline;
mod probe;
mod publish;
mod record;
mod rejects;
mod run;
mod sample;
mod scratch;
mod shuffle;
mod store;
mod table;
mod text;

pub use budget::Budget;
pub use buffer::Buffer;
pub use content::{ContentCache, Incoming};
pub use hints::{NearMiss, find_near_misses};
pub use inspect::{ColumnRef, Columns, Inspected, inspect, parse_delimiter, parse_quoting};
pub use key::RuleChain;
pub use pipeline::{Control, Crew};
pub use publish::{Delivery, Destination, Stream};
pub use rejects::{REJECTS_HEADER, write_rejects};
pub use run::{Context, Supplies};
pub use sample::{Sample, sample_keys};
pub use scratch::{Scratch, TempFolder, temp_failure};
pub use shuffle::{Frames, Partitions, ShuffleFile, StoredFrames, filter_words};
pub use store::{CLUSTER_PREFIX, PRIVATE_FOLDER, Store, real_path};
pub use table::Table;
pub use text::{LineCounter, write_value};
