//! The plain types that every part of Tenon shares. Nothing here does I/O or knows the wire.
//!
//! A job starts as a [`JobSpec`], is planned into a [`StageGraph`], runs as [`Task`]s whose [`Outcome`]s add up to a
//! [`Report`], and ends well or with a [`Failure`].

mod aggregate;
mod budget;
mod collation;
mod control;
mod data_type;
mod diagnostics;
mod dialect;
mod display;
mod estimate;
mod expr;
mod expr_display;
mod failure;
mod foreign;
mod ids;
mod input;
mod join;
mod match_bitmap;
mod output;
mod partition_folder;
mod position;
mod projection;
mod remedy;
mod report;
mod scalar_function;
mod schema;
mod side;
mod sort;
mod spec;
mod stage;
mod status;
mod task;

pub use aggregate::*;
pub use budget::*;
pub use collation::*;
pub use control::*;
pub use data_type::*;
pub use diagnostics::*;
pub use dialect::*;
pub use display::*;
pub use estimate::*;
pub use expr::*;
pub use failure::*;
pub use foreign::*;
pub use ids::*;
pub use input::*;
pub use join::*;
pub use match_bitmap::*;
pub use output::*;
pub use partition_folder::*;
pub use position::*;
pub use projection::*;
pub use remedy::*;
pub use report::*;
pub use scalar_function::*;
pub use schema::*;
pub use side::*;
pub use sort::*;
pub use spec::*;
pub use stage::*;
pub use status::*;
pub use task::*;
