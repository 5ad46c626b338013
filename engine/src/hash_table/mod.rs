//! The hash table of every join: its layout, how it is built, and what it does with duplicate keys.

pub mod build;
pub mod duplicates;
pub mod key_filter;
pub mod table;
