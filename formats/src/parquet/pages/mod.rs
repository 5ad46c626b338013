//! Reads and writes the pages of flat columns, without turning their values into arrays.
//!
//! A page is decoded only as far as its *values* and, for each row, the *index* of its value:
//!
//! ```text
//! rows       "b"  "a"  null  "b"
//! values     "a"  "b"                 the dictionary, or the page's own plain values
//! indices     1    0   NULL   1
//! ```
//!
//! Dropping or repeating rows then only picks among the indices, and a dictionary's entries are looked at once each. The
//! library's reader and writer would copy every value into an array, and then hash it to find the same dictionary again.
//! They still do everything else: page headers, checksums, decompression, nested columns and the rarer encodings.

mod bounds;
mod compress;
mod decode;
mod encode;
#[cfg(any(test, feature = "fuzz"))]
pub mod fuzz;
pub mod hybrid;
mod physical;

mod values;

pub use decode::{Page, PageDecoder};
pub use encode::{ChunkEncoder, KnownCodes, Sharing};
pub use physical::Physical;
pub use values::{Cells, NULL, Values};
