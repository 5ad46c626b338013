//! Single values: how they are parsed, normalised, ordered and written. The planner applies this code to literals
//! and the engine to rows, so the two always agree. Nothing here does I/O.

mod buffer;
mod cell;
mod date;
mod delimited;
mod digits;
mod expected;
mod function;
mod number;
mod order;
mod padded_slice;
mod sum;
#[cfg(test)]
mod tests;
mod value;

pub use buffer::Buffer;
pub use cell::{LONG_MARKER, NULL_MARKER, write_cell, write_length};
pub use date::write_day;
pub use delimited::{Unwritable, write_value};
pub use digits::write_scaled;
pub use expected::Expected;
pub use function::RuleChain;
pub use number::is_number;
pub use order::{Collation, instant, instant_bytes, read_instant, tolerance, write_key};
pub use padded_slice::{Literal, Padded, SHORT};
pub use sum::{Sum, TOO_LARGE};
pub use value::{BARE_MARK, Value, write_json_string};
