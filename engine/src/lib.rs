//! The execution engine: expressions, the hash join, aggregation, sorting and shuffle files. It is synchronous, and
//! knows nothing of file formats, of gRPC or of how a job is planned.
//!
//! Joins of text are fast because only the key is parsed. The rest of a row stays a span of the bytes that were read,
//! and is copied once, to the output.

mod aggregate;
mod batch;
mod context;
mod expr;
mod group;
mod hash_table;
mod join;
mod key_table;
mod memory;
mod output;
mod pipeline;
mod project;
mod projection;
mod record;
mod sequencer;
mod shuffle;
mod source;
mod task;
mod thread_pool;

pub use batch::{Batch, ColumnSource};
pub use context::TaskContext;
pub use expr::arrow_types::{arrow_type, time_unit, type_of_leaf};
pub use expr::cells::{to_array, to_cells};
pub use expr::display::text_of_value;
pub use expr::rows::{Codes, Rows};
pub use hash_table::table::JoinHashTable;
pub use join::bloom::filter_excludes;
pub use key_table::KeyTable;
pub use output::selection::Selection;
pub use output::sink::{FolderSink, RowEncoder, RowSink, RowSinks};
pub use projection::field::RecordBuffer;
pub use projection::projector::Projector;
pub use projection::pruning::Pruner;
pub use record::{Record, Span, hash_key, hash_padded, locate_fields};
pub use sequencer::{BatchNumber, Sequencer};
pub use shuffle::carrier::{ColumnCarrier, ColumnPacker};
pub use shuffle::file::{FrameProducer, ShuffleFile, seal};
pub use shuffle::source::{FrameSource, Frames, Partitions, decode};
pub use shuffle::stored::StoredFrames;
pub use source::{ReadRequest, Reader, Source};
pub use task::{TaskInputs, TaskRun, build_hash_table};
pub use thread_pool::ThreadPool;
