//! From records to published files: layouts render rows, writers carry them to an attempt's sinks, and a
//! finished job's pieces are published.

mod compress;
mod layout;
mod objects;
mod publish;
mod rejects;
mod sinks;
mod writer;

pub use compress::compress;
pub(crate) use layout::Layout;
pub use objects::{Completion, ObjectDestination};
pub(crate) use publish::part_name;
pub use publish::{Delivery, Destination, Move, StagedPiece, Stream, widen_pipe};
pub use rejects::write_rejects;
pub(crate) use sinks::OpenSinks;
pub(crate) use writer::Writer;
