//! Grouping and ordering.

pub mod count;
mod folders;
pub mod limit;
pub mod pipe;
pub mod sort;
pub mod sorter;
