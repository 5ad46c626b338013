//! Grouping and ordering.

pub mod count;
pub mod limit;
pub mod pipe;
pub mod sort;
pub mod sorter;
