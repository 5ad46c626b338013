//! Dates and instants as canonical text: ISO 8601 in UTC, and midnight as just its date.

use std::io::Write;

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, date};
use jiff::fmt::strtime::{self, BrokenDownTime};
use jiff::fmt::temporal::Pieces;
use jiff::tz::{Offset, TimeZone};
use tenon_model::{Failure, Result, quoted};

use crate::buffer::Buffer;
use crate::calendar::{NANOSECONDS_PER_DAY, day_number};
use crate::digits::eight_digits;
use crate::expected::Expected;

/// Besides ISO 8601: the year comes first, or the month is a word.
const UNMISTAKABLE_DATES: [&str; 9] =
    ["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%b %d, %Y", "%B %d, %Y", "%Y年%m月%d日"];
const TIMES: [&str; 3] = ["", " %H:%M:%S%.f", " %H:%M"];

pub struct DateParser {
    format: Option<String>,
    has_full_year: bool,
    standard: bool,
}

impl DateParser {
    pub fn new(format: Option<String>, standard: bool) -> Result<Self> {
        format.as_deref().map_or(Ok(()), check_format)?;
        let has_full_year =
            format.as_ref().is_some_and(|format| ["Y", "F", "G"].iter().any(|field| has_field(format, field)));
        Ok(DateParser { format, has_full_year, standard })
    }

    pub fn canonical(&self, text: &str, out: &mut Vec<u8>) -> Result<(), Expected> {
        if self.format.is_none() && plain_day(text.as_bytes()).is_some() {
            out.extend_from_slice(text.as_bytes());
            return Ok(());
        }
        let parsed = self.format.as_ref().and_then(|format| strtime::parse(format, text).ok());
        // %Y also takes two digits, and would read 24 as the year 24.
        let year = parsed.as_ref().and_then(|time| time.year().or(time.iso_week_year())).filter(|_| self.has_full_year);
        if year.is_some_and(|year| (0..1000).contains(&year) && !text.contains(&format!("{year:04}"))) {
            return Err("a date with a year of four digits (%y reads one of two)");
        }
        let by_format = parsed.and_then(|time| to_utc(&time));
        let utc =
            by_format.or_else(|| self.standard.then(|| read_standard(text)).flatten()).ok_or(match self.format {
                Some(_) => "a date in the given format",
                None => "a date that cannot be misread (give its format, as in date(COLUMN,'%d/%m/%Y'))",
            })?;
        write(utc, out);
        Ok(())
    }
}

fn has_field(format: &str, letter: &str) -> bool {
    format
        .split('%')
        .skip(1)
        .any(|field| field.trim_start_matches(|flag: char| !flag.is_ascii_alphabetic()).starts_with(letter))
}

/// Whether a format can read a time of day or a zone, or only gives whole days.
pub fn format_has_time(format: &str) -> bool {
    let print = |hour: i8, fraction: i32| {
        let time = date(2023, 11, 23)
            .at(hour, hour, hour, fraction)
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(hour)));
        strtime::format(format, &time.ok()?).ok()
    };
    print(1, 0) != print(14, 123_456_789)
}

/// Refuses a format that reads a field and then drops it, as `%Y-%W` does: a week without a weekday names no day.
fn check_format(format: &str) -> Result<()> {
    let print = |time: DateTime| strtime::format(format, &time.to_zoned_datetime(TimeZone::UTC).ok()?).ok();
    let sample = date(2023, 11, 23).at(17, 38, 49, 123_456_789);
    let Some(text) = print(sample).filter(|_| format.contains('%')) else {
        return Err(Failure::usage(format!("{} is not a date format such as '%d/%m/%Y'", quoted(format))));
    };
    let parsed = strtime::parse(format, &text)
        .map_err(|error| Failure::usage(format!("the format {} cannot read dates: {error}", quoted(format))))?;
    if to_utc(&parsed).and_then(print) == Some(text) {
        return Ok(());
    }
    Err(Failure::usage(format!(
        "the fields of the date format {} do not add up to a date, so some would be lost; a day needs its month and year, \
         a week its weekday (as in '%G-%V-%u'), and a minute its hour",
        quoted(format)
    )))
}

/// `2024-03-01`, which is by far the commonest spelling and already canonical.
#[inline]
fn plain_day(text: &[u8]) -> Option<Date> {
    let &[a, b, c, d, b'-', e, f, b'-', g, h] = text else { return None };
    let digits = [a, b, c, d, e, f, g, h].map(|digit| i16::from(digit.wrapping_sub(b'0')));
    let [a, b, c, d, e, f, g, h] = Some(digits).filter(|digits| digits.iter().all(|&digit| digit < 10))?;
    Date::new(1000 * a + 100 * b + 10 * c + d, (10 * e + f) as i8, (10 * g + h) as i8).ok()
}

/// The time since 1970 of a date that cannot be misread.
#[inline]
pub fn nanoseconds(text: &[u8]) -> Option<i128> {
    let Some(day) = plain_day(text) else {
        return Some(
            read_standard(str::from_utf8(text).ok()?.trim())?.duration_since(date(1970, 1, 1).into()).as_nanos(),
        );
    };
    Some(i128::from(day_number(day.year().into(), day.month() as u32, day.day() as u32)) * NANOSECONDS_PER_DAY)
}

/// The ISO spelling of a number of days since 1970, by Howard Hinnant's algorithm, which has no limit on years.
#[inline]
pub fn write_day(days: i64, out: &mut Buffer) {
    let since_march_of_year_0 = days + 719_468;
    let (era, day_of_era) =
        (since_march_of_year_0.div_euclid(146_097), since_march_of_year_0.rem_euclid(146_097) as u32);
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let (month, day) = ((months_since_march + 2) % 12 + 1, day_of_year - (153 * months_since_march + 2) / 5 + 1);
    match 400 * era + i64::from(year_of_era) + i64::from(month <= 2) {
        year @ 0..=9999 => {
            let [y0, y1, y2, y3, m0, m1, d0, d1] = eight_digits(year as u32 * 10_000 + month * 100 + day).to_le_bytes();
            out.extend(&[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1]);
        }
        year => out.extend(format!("{year:+07}-{month:02}-{day:02}").as_bytes()),
    }
}

fn read_standard(text: &str) -> Option<DateTime> {
    // Without its dashes, 20120112 could as well be the 20th of December 0112.
    if text.as_bytes().get(4) == Some(&b'-')
        && let Ok(pieces) = Pieces::parse(text.strip_suffix(" UTC").unwrap_or(text))
    {
        let local = pieces.date().to_datetime(pieces.time().unwrap_or(Time::midnight()));
        let zone_alone = pieces.time_zone_annotation().is_some() && pieces.offset().is_none();
        return if zone_alone { None } else { shift(local, pieces.to_numeric_offset()) };
    }
    let mut formats = UNMISTAKABLE_DATES.iter().flat_map(|date| TIMES.map(|time| format!("{date}{time}")));
    // %Y also takes two digits, and 01/02/03 can be read in three ways.
    formats.find_map(|format| to_utc(&strtime::parse(format, text).ok().filter(|time| time.year() >= Some(1000))?))
}

fn to_utc(time: &BrokenDownTime) -> Option<DateTime> {
    if let Some(instant) = time.timestamp() {
        let fraction = SignedDuration::from_nanos(time.subsec_nanosecond().unwrap_or(0).into());
        let instant =
            if instant.as_second() < 0 { instant.checked_sub(fraction) } else { instant.checked_add(fraction) };
        return Some(Offset::UTC.to_datetime(instant.ok()?));
    }
    if time.iana_time_zone().is_some() {
        return Some(Offset::UTC.to_datetime(time.to_zoned_datetime().ok()?.timestamp()));
    }
    let names_no_day = time.day().is_none() && time.day_of_year().is_none() && time.weekday().is_none();
    let day = if names_no_day { Date::new(time.year()?, time.month().unwrap_or(1), 1) } else { time.to_date() };
    shift(day.ok()?.to_datetime(time.to_time().ok()?), time.offset())
}

fn shift(local: DateTime, offset: Option<Offset>) -> Option<DateTime> {
    offset.map_or(Some(local), |offset| local.checked_sub(SignedDuration::from_secs(offset.seconds().into())).ok())
}

fn write(utc: DateTime, out: &mut Vec<u8>) {
    let _ = if utc.time() == Time::midnight() { write!(out, "{}", utc.date()) } else { write!(out, "{utc}Z") };
}

pub enum DateBucket {
    /// Counted from `origin`.
    Seconds { width: i64, origin: DateTime },
    /// Counted from January 1970.
    Months(i64),
}

impl DateBucket {
    pub fn new(width: &str) -> Result<Self> {
        Self::parse(width).ok_or_else(|| {
            let units = "seconds, minutes, hours, days, weeks, months, quarters or years";
            Failure::usage(format!("the bucket width {} is not a whole number of {units}", quoted(width)))
        })
    }

    fn parse(width: &str) -> Option<Self> {
        let (count, unit) = width.split_at(width.find(|character: char| !character.is_ascii_digit())?);
        let count = i64::from(count.parse::<u32>().ok().filter(|&count| count > 0)?);
        let seconds = |each: i64, origin: Date| DateBucket::Seconds { width: count * each, origin: origin.into() };
        let (epoch, first_monday) = (date(1970, 1, 1), date(1970, 1, 5));
        Some(match unit.trim() {
            "s" | "second" | "seconds" => seconds(1, epoch),
            "m" | "minute" | "minutes" => seconds(60, epoch),
            "h" | "hour" | "hours" => seconds(3600, epoch),
            "d" | "day" | "days" => seconds(86_400, epoch),
            "w" | "week" | "weeks" => seconds(7 * 86_400, first_monday),
            "month" | "months" => DateBucket::Months(count),
            "quarter" | "quarters" => DateBucket::Months(3 * count),
            "y" | "year" | "years" => DateBucket::Months(12 * count),
            _ => return None,
        })
    }

    pub fn is_whole_days(&self) -> bool {
        !matches!(self, DateBucket::Seconds { width, .. } if width % 86_400 != 0)
    }

    pub fn start_of(&self, canonical: &str, out: &mut Vec<u8>) -> Result<(), Expected> {
        let utc = canonical.trim_end_matches('Z').parse().ok();
        write(utc.and_then(|utc| self.start(utc)).ok_or("a date whose bucket starts after the year -9999")?, out);
        Ok(())
    }

    fn start(&self, utc: DateTime) -> Option<DateTime> {
        match *self {
            DateBucket::Seconds { width, origin } => {
                let seconds = utc.duration_since(origin).as_nanos().div_euclid(1_000_000_000) as i64;
                origin.checked_add(SignedDuration::from_secs(seconds - seconds.rem_euclid(width))).ok()
            }
            DateBucket::Months(width) => {
                let months = (i64::from(utc.year()) - 1970) * 12 + i64::from(utc.month()) - 1;
                let start = months - months.rem_euclid(width);
                let year = (1970 + start.div_euclid(12)).try_into().ok()?;
                Date::new(year, start.rem_euclid(12) as i8 + 1, 1).ok().map(DateTime::from)
            }
        }
    }
}
