//! From records to published files: layouts render rows, writers carry them to an attempt's sinks, and a
//! finished job's pieces are published.

mod commit;
mod completion;
mod compress;
mod delivery;
mod groups;
mod layout;
mod objects;
mod publish;
mod rejects;
mod sinks;
mod stream;
mod writer;

pub use commit::{Publication, commit, resume_commit};
pub use compress::compress;
pub use delivery::{Delivery, StagedPiece};
pub(crate) use layout::CompiledTemplate;
pub use objects::ObjectDestination;
pub use publish::Destination;
pub(crate) use publish::part_name;
pub use rejects::write_rejects;
pub(crate) use sinks::OpenSinks;
pub use stream::{Stream, widen_pipe};
pub(crate) use writer::Writer;
