//! Turns rows into records.

pub mod encoder;
pub mod field;

pub mod key_screen;
pub mod part;
pub mod projector;
pub mod pruning;
pub mod record_rows;
pub mod sharing;
