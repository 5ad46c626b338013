//! Parquet in and out.
//!
//! Each column of a file has a [`ColumnType`]. A table's types are those of its files, merged by name, and whatever is
//! read is converted to them. What a writer said beyond the Parquet schema (a time zone, a dictionary) is a hint for
//! readers, which the output repeats for as long as it is true.

mod cells;
mod convert;
mod copy;
mod file;
mod flat;
mod footer;
mod hints;
mod merge;
mod plain;
mod read;
mod schema;
mod shape;
mod types;
mod write;

pub use file::ParquetFile;
pub use footer::FileWriter;
pub use read::{ParquetSource, RowGroup};
pub use schema::{OutputField, empty_file};
pub use shape::{OutputSchema, concatenate, io_error};
pub use types::ColumnType;
pub use write::{Encoded, GroupEncoder};
