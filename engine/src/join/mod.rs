//! The one hash join. Broadcast and shuffle differ only in which records reach it.

mod as_of;
mod bloom;
mod exchange;
mod hints;
mod probe;
mod reduce;
mod settle;

pub use bloom::{filter_excludes, filter_words};
pub(crate) use exchange::exchange;
pub use hints::{NearMiss, find_near_misses};
pub(crate) use probe::{Joiner, Pass};
pub(crate) use reduce::reduce;
