//! Reads many dates of the form `2024-01-31` at once, in a loop that the compiler turns into vector instructions.

use crate::calendar::day_number;
use crate::vectorized::vectorized;

const UNREAD: u32 = 1 << 31;

/// Each date as three words: `2024`, `-01-` and `31`. They are zero for one that has not been set.
pub struct ShortDates([Vec<u32>; 3]);

impl ShortDates {
    /// `find` gives the text of each date, if it has one at hand.
    #[inline(always)]
    pub fn new<'a>(count: usize, find: impl Fn(usize) -> Option<&'a [u8]>) -> Self {
        let mut words = [vec![0; count], vec![0; count], vec![0; count]];
        let [years, months, days] = &mut words;
        for (index, ((year, month), day)) in years.iter_mut().zip(months).zip(days).enumerate() {
            if let Some(text) = find(index).and_then(|text| <&[u8; 10]>::try_from(text).ok()) {
                let word = |at: usize| u32::from_le_bytes([text[at], text[at + 1], text[at + 2], text[at + 3]]);
                (*year, *month, *day) = (word(0), word(4), word(6) >> 16);
            }
        }
        ShortDates(words)
    }

    /// Each date's days since 1970. `None` for text of any other form, and for a leap day or a year before 1000, which are
    /// left to the full parser.
    pub fn read(self) -> impl Iterator<Item = Option<i32>> {
        let [mut years, months, days] = self.0;
        vectorized(
            #[inline(always)]
            || {
                for ((year, &month), &day) in years.iter_mut().zip(&months).zip(&days) {
                    *year = read_one(*year, month, day);
                }
            },
        );
        years.into_iter().map(|days| (days != UNREAD).then_some(days as i32))
    }
}

#[inline(always)]
fn read_one(year: u32, month: u32, day: u32) -> u32 {
    /// Two bits for each month: how many days more than 28 it has.
    const EXTRA_DAYS: u32 = 0b11_10_11_10_11_11_10_11_10_11_00_11_00;
    let has_dashes = month & 0xFF00_00FF == u32::from_le_bytes(*b"-\0\0-");
    let [year, rest] = [year, month >> 8 & 0xFFFF | day << 16].map(|word| word ^ u32::from_le_bytes(*b"0000"));
    let are_digits = (year.wrapping_add(0x7676_7676) | year | rest.wrapping_add(0x7676_7676) | rest) & 0x8080_8080 == 0;
    let pair = |word: u32| (word & 0xF) * 10 + (word >> 8 & 0xF);
    let (year, month, day) = (100 * pair(year) + pair(year >> 16), pair(rest), pair(rest >> 16));
    let last_day = 28 + (EXTRA_DAYS >> ((2 * month) & 31) & 3);
    let is_usual =
        has_dashes & are_digits & (year >= 1000) & (month.wrapping_sub(1) < 12) & (day.wrapping_sub(1) < last_day);
    let days = day_number(year as i32, month, day.max(1)) as u32;
    if is_usual { days } else { UNREAD }
}

#[test]
fn the_usual_dates_are_read_as_one_by_one_and_no_others() {
    let read = |text: &[u8]| {
        let days = ShortDates::new(1, |_| Some(text)).read().next().flatten();
        let instant = days.map(|days| i128::from(days) * crate::calendar::NANOSECONDS_PER_DAY);
        assert!(instant.is_none() || instant == crate::date::nanoseconds(text), "{text:?}");
        instant.is_some()
    };
    for year in [1000, 1900, 1969, 2024, 9999] {
        let dates = (0..100 * 100).map(|number| format!("{year}-{:02}-{:02}", number / 100, number % 100));
        assert_eq!(dates.filter(|date| read(date.as_bytes())).count(), 365);
    }
    for (place, byte) in (0..10).flat_map(|place| (0..=255).map(move |byte| (place, byte))) {
        let mut text = *b"2024-11-21";
        text[place] = byte;
        read(&text);
    }
}
