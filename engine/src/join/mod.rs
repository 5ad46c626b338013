//! The one hash join. Broadcast and shuffle differ only in which records reach it.

pub mod as_of;
pub mod bloom;
pub mod exchange;
pub mod probe;
pub mod reduce;
pub mod settle;
