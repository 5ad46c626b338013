//! Delimited text: finding a file's dialect and header, and then its records and fields.

pub mod boundary;
pub mod escapes;
pub mod field;
pub mod header;
pub mod inspect;
pub mod parser;
pub mod scan;
pub mod sniffer;
pub mod syntax;
#[cfg(test)]
mod tests;
