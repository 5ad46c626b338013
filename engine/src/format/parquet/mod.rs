//! Parquet in and out.
//!
//! The engine works with the types that a file's Parquet schema gives. What its writer said beyond that (a time
//! zone, a dictionary) is only a hint for readers, and is handed on to the output as such.

mod cells;
mod file;
mod flat;
mod plain;
mod read;
mod schema;
mod shape;
mod write;

pub use file::ParquetFile;
pub use read::{ParquetSource, RowGroup};
pub use schema::{ColumnType, OutputField, empty_file};
pub use shape::{Shape, concatenate, io_error};
pub use write::{Encoded, GroupEncoder};
