//! Drops the rows that a join's [`KeyFilter`] rules out, before any record is made of them.

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, ArrayRef};
use tenon_model::Counts;
use tenon_scalar::retain_without_branching;

use crate::hash_table::key_filter::KeyFilter;

/// Where the filter has dropped less than a quarter of the rows, it is left out this many times.
const PAUSE: u32 = 32;

pub struct KeyScreen<'a> {
    /// One for each part of the key.
    filters: &'a [KeyFilter],
    paused: u32,
    /// The rows that it has dropped, as the probe would have counted them.
    pub dropped: Counts,
}

impl<'a> KeyScreen<'a> {
    pub fn new(filters: &'a [KeyFilter]) -> Self {
        KeyScreen { filters, paused: 0, dropped: Counts::default() }
    }

    /// Whether the next rows are worth testing.
    pub fn is_due(&mut self) -> bool {
        self.paused = self.paused.saturating_sub(1);
        self.paused == 0
    }

    /// `parts` are the ordinals of each part of the key, for all rows.
    pub fn apply(&mut self, parts: &[ArrayRef], selected: &mut Vec<u32>) {
        let all = selected.len();
        for nulls in parts.iter().filter_map(|part| part.nulls()) {
            retain_without_branching(selected, 0, |row| nulls.is_valid(row as usize));
        }
        let with_key = selected.len();
        for (part, filter) in parts.iter().zip(self.filters) {
            let ordinals = &part.as_primitive::<Decimal128Type>().values()[..];
            retain_without_branching(selected, 0, |row| filter.may_hold(ordinals[row as usize]));
        }
        self.dropped.read += (all - selected.len()) as u64;
        self.dropped.null_key += (all - with_key) as u64;
        self.dropped.unmatched += (with_key - selected.len()) as u64;
        self.paused = if 4 * selected.len() > 3 * all { PAUSE } else { 0 };
    }
}
