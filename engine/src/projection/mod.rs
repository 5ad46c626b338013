//! Turns rows into records.

pub mod assemble;
pub mod filter;
pub mod rows;
pub mod segment;
