//! File formats. Each has a folder with its inspection, its reader and its writer.
//!
//! A reader offers its rows to the engine through the trait `Rows`, and a writer takes them through `RowSink`.

mod delimited;
mod folders;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
mod inspect;
mod inspection;
mod intermediate;
mod json;
mod locate;
mod options;
mod parquet;
mod partitions;
mod piece;
mod read;
mod reading;
mod rejects;
mod sample;
mod sink;
mod text;
mod write;

pub use inspection::{Certainty, Inspected, Inspection};
pub use locate::{Locator, first_row};
pub use parquet::output_schema::merge_pieces;
pub use reading::Reading;
pub use rejects::write_rejects;
pub use sample::sample;
pub use write::{open_sinks, plan_sink};
