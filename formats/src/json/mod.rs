//! JSON Lines.

pub mod fast_path;
pub mod inspect;
pub mod parser;
