//! Turns rows into records.

pub mod encoder;
pub mod field;
pub mod filter;
pub mod projector;
