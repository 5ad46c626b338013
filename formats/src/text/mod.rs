//! What all formats of lines share: compression, encodings, splitting into batches, and writing.

pub mod compress;
pub mod constants;
pub mod head;
pub mod lines;
pub mod origin;
pub mod sink;
pub mod source;
pub mod unpack;
