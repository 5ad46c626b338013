//! Text in lines, and delimited text above all: finding its records and fields, and writing values so that they read back the same.

pub(crate) mod boundary;
mod field;
mod lines;
mod records;
mod scan;
mod source;
mod syntax;
#[cfg(test)]
mod tests;
mod unpack;

pub(crate) use boundary::last_boundary;
pub(crate) use field::{Backslashes, Unwritable, backslashes_in, value_of, write_value};
pub use lines::LineCounter;
pub(crate) use lines::count_line_ends;
pub(crate) use records::{Origin, record_too_long};
pub(crate) use scan::Fields;
pub(crate) use source::TextSource;
pub(crate) use syntax::{Syntax, after_line_end, is_line_end};
pub(crate) use unpack::{Text, find_packing, not_valid};
