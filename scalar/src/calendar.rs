//! Arithmetic on instants, which are nanoseconds since 1970 in UTC.

use jiff::civil::{DateTime, date};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Span};
use tenon_model::DatePart;

const SECOND: i128 = 1_000_000_000;
pub const NANOSECONDS_PER_DAY: i128 = 86_400 * SECOND;
/// 1970 began on a Thursday.
const FIRST_MONDAY: i128 = 4 * NANOSECONDS_PER_DAY;

/// `None` outside the years -9999 to 9999.
fn civil(instant: i128) -> Option<DateTime> {
    DateTime::from(date(1970, 1, 1)).checked_add(SignedDuration::try_from_nanos_i128(instant)?).ok()
}

/// The days since 1970, by Howard Hinnant's algorithm.
#[inline]
pub fn day_number(year: i32, month: u32, day: u32) -> i32 {
    // Years that start in March have their leap day last. The 25 added eras keep every year above zero.
    let year = (year + 25 * 400 - i32::from(month <= 2)) as u32;
    let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    (365 * year + year / 4 - year / 100 + year / 400 + day_of_year) as i32 - 25 * 146_097 - 719_468
}

/// The length of a part, in one of the two measures that do not convert.
enum Length {
    Nanoseconds(i128),
    Months(i128),
}

fn length(part: DatePart) -> Length {
    Length::Nanoseconds(match part {
        DatePart::Microsecond => 1000,
        DatePart::Millisecond => 1_000_000,
        DatePart::Second | DatePart::Epoch => SECOND,
        DatePart::Minute => 60 * SECOND,
        DatePart::Hour => 3600 * SECOND,
        DatePart::Day | DatePart::DayOfWeek | DatePart::IsoDayOfWeek | DatePart::DayOfYear => NANOSECONDS_PER_DAY,
        DatePart::Week => 7 * NANOSECONDS_PER_DAY,
        DatePart::Month => return Length::Months(1),
        DatePart::Quarter => return Length::Months(3),
        DatePart::Year => return Length::Months(12),
    })
}

pub fn add_to_instant(instant: i128, count: i128, part: DatePart) -> Option<i128> {
    let time = civil(instant)?;
    let later = match length(part) {
        Length::Nanoseconds(each) => time.checked_add(SignedDuration::try_from_nanos_i128(count.checked_mul(each)?)?),
        Length::Months(each) => {
            time.checked_add(Span::new().try_months(i64::try_from(count.checked_mul(each)?).ok()?).ok()?)
        }
    };
    Some(instant + later.ok()?.duration_since(time).as_nanos())
}

/// Numbers the years, weeks or other parts in order, and gives the number of the one that holds the instant.
pub fn period_of(instant: i128, part: DatePart) -> Option<i128> {
    let time = civil(instant)?;
    Some(match length(part) {
        Length::Nanoseconds(each) => (instant - FIRST_MONDAY).div_euclid(each),
        Length::Months(each) => (12 * i128::from(time.year()) + i128::from(time.month()) - 1).div_euclid(each),
    })
}

pub fn truncate_instant(instant: i128, part: DatePart) -> Option<i128> {
    let period = period_of(instant, part)?;
    Some(match length(part) {
        Length::Nanoseconds(each) => FIRST_MONDAY + period * each,
        Length::Months(each) => {
            let (year, month) = ((period * each).div_euclid(12), (period * each).rem_euclid(12) + 1);
            i128::from(day_number(year as i32, month as u32, 1)) * NANOSECONDS_PER_DAY
        }
    })
}

pub fn extract_from_instant(instant: i128, part: DatePart) -> Option<i128> {
    let time = civil(instant)?;
    let within_minute = || i128::from(time.second()) * SECOND + i128::from(time.subsec_nanosecond());
    Some(match part {
        DatePart::Microsecond => within_minute() / 1000,
        DatePart::Millisecond => within_minute() / 1_000_000,
        DatePart::Second => time.second().into(),
        DatePart::Epoch => instant.div_euclid(SECOND),
        DatePart::Minute => time.minute().into(),
        DatePart::Hour => time.hour().into(),
        DatePart::Day => time.day().into(),
        DatePart::DayOfWeek => time.weekday().to_sunday_zero_offset().into(),
        DatePart::IsoDayOfWeek => time.weekday().to_monday_one_offset().into(),
        DatePart::DayOfYear => time.day_of_year().into(),
        DatePart::Week => time.date().iso_week_date().week().into(),
        DatePart::Month => time.month().into(),
        DatePart::Quarter => ((time.month() + 2) / 3).into(),
        DatePart::Year => time.year().into(),
    })
}

/// `None` also if the format is not one of `strftime`.
pub fn format_instant(instant: i128, format: &str) -> Option<String> {
    let time = civil(instant)?;
    match time.to_zoned_datetime(TimeZone::UTC) {
        Ok(zoned) => jiff::fmt::strtime::format(format, &zoned).ok(),
        // The last day of 9999 has no zoned time.
        Err(_) => jiff::fmt::strtime::format(format, time).ok(),
    }
}

#[test]
fn day_numbers_agree_with_the_library() {
    for day in date(-9999, 1, 1).series(Span::new().days(97)) {
        let days = day.duration_since(date(1970, 1, 1)).as_hours() / 24;
        assert_eq!(i64::from(day_number(day.year().into(), day.month() as u32, day.day() as u32)), days, "{day}");
    }
}
