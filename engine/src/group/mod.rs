//! Grouping and ordering.

pub mod combine;
pub mod count;
pub mod fold;
pub mod limit;
pub mod pipe;
pub mod sort;
pub mod sorter;
