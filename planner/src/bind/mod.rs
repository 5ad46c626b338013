//! The front ends. They find the columns that options name, give each comparison its collation, and
//! build the logical plan.

pub mod aggregates;
pub mod as_of;
pub mod catalog;
pub mod collation;
pub mod group;
pub mod join;
pub mod keys;
pub mod output;
pub mod predicates;
pub mod select;
