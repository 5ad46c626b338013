//! The plain types that every part of Tenon shares. Nothing here does I/O or knows the wire.
//!
//! A job starts as a [`JobSpec`], is planned into [`Work`], runs as [`Task`]s whose [`Outcome`]s add up
//! to a [`Report`], and ends well or with a [`Failure`].

mod budget;
mod control;
mod diagnostics;
mod dialect;
mod display;
mod estimate;
mod failure;
mod foreign;
mod ids;
mod input;
mod join;
mod key;
mod layout;
mod match_bitmap;
mod names;
mod remedy;
mod report;
mod side;
mod sort;
mod spec;
mod stage;
mod status;
mod task;

pub use budget::*;
pub use control::*;
pub use diagnostics::*;
pub use dialect::*;
pub use display::*;
pub use estimate::*;
pub use failure::*;
pub use foreign::*;
pub use ids::*;
pub use input::*;
pub use join::*;
pub use key::*;
pub use layout::*;
pub use match_bitmap::*;
pub use names::*;
pub use remedy::*;
pub use report::*;
pub use side::*;
pub use sort::*;
pub use spec::*;
pub use stage::*;
pub use status::*;
pub use task::*;
