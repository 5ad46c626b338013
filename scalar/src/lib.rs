//! Single values: how they are parsed, normalised, ordered and written. The planner applies this code to literals
//! and the engine to rows, so the two always agree. Nothing here does I/O.

mod addend;
mod arithmetic;
mod buffer;
mod calendar;
mod cell;
mod date;
mod delimited;
mod digits;
mod expected;
mod function;
mod instant;
mod key;
mod null_word;
mod number;
mod order;
mod ordinal;
mod padded_slice;
mod retain;
mod short_dates;
mod short_numbers;
mod temporal;
#[cfg(test)]
mod tests;
mod text_function;
mod value;
mod vectorized;

pub use addend::{Addend, MAX_DECIMALS, TOO_LARGE};
pub use arithmetic::{ArithmeticError, apply_to_floats};
pub use buffer::Buffer;
pub use calendar::{
    NANOSECONDS_PER_DAY, add_to_instant, extract_from_instant, format_instant, period_of, truncate_instant,
};
pub use cell::{LONG_MARKER, NULL_MARKER, write_cell, write_length};
pub use date::{DateBucket, format_has_time, write_day};
pub use delimited::{Unwritable, special_bytes, write_value};
pub use digits::write_scaled;
pub use expected::Expected;
pub use function::{FunctionChain, compile_pattern};
pub use instant::{INSTANT_DECIMALS, instant, instant_bytes, instant_of_nanoseconds, read_instant, tolerance};
pub use key::{
    integer_key_word, key_parts, read_ordinal_key, show_key, small_integer_index, write_instant,
    write_key_part_as_text, write_ordinal_key,
};
pub use null_word::{is_null_word, is_quantity};
pub use number::{canonical, is_number, trim};
pub use order::{NULL_SORT_KEY, compare_text, write_group_key, write_ordinal_sort_key, write_sort_key};
pub use ordinal::{
    INFINITE_INSTANT, expected_in, float_of_ordinal, float_ordinal, parse_ordinal, parse_storable_ordinal,
};
pub use padded_slice::{Literal, Padded, SHORT};
pub use retain::retain_without_branching;
pub use short_dates::ShortDates;
pub use short_numbers::ShortNumbers;
pub use temporal::{write_interval, write_time_of_day, write_timestamp};
pub use text_function::{apply_to_text, measure_text};
pub use value::{BARE_MARK, Value, write_json_string};
pub use vectorized::vectorized;
