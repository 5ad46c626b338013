//! The front ends. They find the columns that options name, give each comparison its collation, and
//! build the logical plan.

pub mod aggregates;
pub mod as_of;
pub mod catalog;
pub mod collation;
pub mod fixed_type;
pub mod group;
pub mod join;
pub mod keys;
pub mod options;
pub mod output;
pub mod partition_by;
mod pipe;
pub mod predicates;
pub mod result;
pub mod select;
pub mod sql;
