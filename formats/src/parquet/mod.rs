//! Parquet in and out.
//!
//! Each column of a file has a [`ColumnType`]. A table's types are those of its files, merged by name, and whatever is
//! read is converted to them. What a writer said beyond the Parquet schema (a time zone, a dictionary) is a hint for
//! readers, which the output repeats for as long as it is true.

pub mod calendar;
pub mod column;
pub mod convert;
pub mod copy;
pub mod file;

pub mod carried;
pub mod footer;
pub mod hints;
pub mod inspect;
pub mod merge;
pub mod output_schema;
pub mod packed;
pub mod pages;
pub mod pass_through;
pub mod piece;
pub mod prune;
pub mod read;
pub mod row_group;
pub mod rows;
pub mod schema;
pub mod sink;
pub mod types;
pub mod write;
