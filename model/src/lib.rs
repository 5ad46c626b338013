//! The plain types that every part of Tenon shares. Nothing here does I/O or knows the wire.
//!
//! A job starts as a [`JobSpec`], is planned into [`Work`], runs as [`Task`]s whose [`Outcome`]s add up
//! to a [`Report`], and ends well or with a [`Failure`].

mod dialect;
mod evidence;
mod failure;
mod foreign;
mod ids;
mod input;
mod key;
mod layout;
mod marks;
mod plan;
mod report;
mod side;
mod spec;
mod status;
mod task;
mod words;

pub use dialect::*;
pub use evidence::*;
pub use failure::*;
pub use foreign::*;
pub use ids::*;
pub use input::*;
pub use key::*;
pub use layout::*;
pub use marks::*;
pub use plan::*;
pub use report::*;
pub use side::*;
pub use spec::*;
pub use status::*;
pub use task::*;
pub use words::*;
