//! Writes times in ISO 8601.

use std::fmt::Write;

use tenon_model::TimeUnit;

use crate::buffer::Buffer;
use crate::date::write_day;

/// ISO 8601 for any year. DuckDB and PostgreSQL store `infinity` as the largest number.
pub fn write_timestamp(ticks: i64, unit: TimeUnit, is_utc: bool, out: &mut Buffer) {
    if ticks == i64::MAX || ticks <= -i64::MAX {
        return out.extend(if ticks > 0 { b"infinity" } else { b"-infinity" });
    }
    let ticks_per_day = 86_400 * unit.per_second();
    write_day(ticks.div_euclid(ticks_per_day), out);
    out.push(b'T');
    write_time_of_day(ticks.rem_euclid(ticks_per_day), unit, out);
    out.extend(if is_utc { b"Z" } else { b"" });
}

/// With as many of 0, 3, 6 and 9 decimals as it needs. The end of a day is `24:00:00`.
pub fn write_time_of_day(ticks: i64, unit: TimeUnit, out: &mut Buffer) {
    let (seconds, fraction) = (ticks.div_euclid(unit.per_second()), ticks.rem_euclid(unit.per_second()));
    let _ = write!(
        out,
        "{:02}:{:02}:{:02}",
        seconds.div_euclid(3600),
        seconds.rem_euclid(3600) / 60,
        seconds.rem_euclid(60)
    );
    let _ = match fraction * (1_000_000_000 / unit.per_second()) {
        0 => Ok(()),
        nanoseconds if nanoseconds % 1_000_000 == 0 => write!(out, ".{:03}", nanoseconds / 1_000_000),
        nanoseconds if nanoseconds % 1000 == 0 => write!(out, ".{:06}", nanoseconds / 1000),
        nanoseconds => write!(out, ".{nanoseconds:09}"),
    };
}

/// Months, days and milliseconds as an ISO 8601 duration: `P14M3DT0.500S`.
pub fn write_interval(bytes: &[u8], out: &mut Buffer) {
    let [months, days, milliseconds] = [0, 1, 2].map(|index| u32::from_le_bytes(bytes.as_chunks().0[index]));
    let _ = write!(out, "P{months}M{days}DT{}.{:03}S", milliseconds / 1000, milliseconds % 1000);
}
