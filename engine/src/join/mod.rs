//! The one hash join. Broadcast and shuffle differ only in which records reach it.

pub mod as_of;
pub mod bloom;
pub mod build_rows;
pub mod condition;
pub mod materialize;
pub mod partitioned;
pub mod probe;
pub mod unmatchable;
