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
    filter: &'a KeyFilter,
    paused: u32,
    /// The rows that it has dropped, as the probe would have counted them.
    pub dropped: Counts,
}

impl<'a> KeyScreen<'a> {
    pub fn new(filter: &'a KeyFilter) -> Self {
        KeyScreen { filter, paused: 0, dropped: Counts::default() }
    }

    /// Whether the next rows are worth testing.
    pub fn is_due(&mut self) -> bool {
        self.paused = self.paused.saturating_sub(1);
        self.paused == 0
    }

    /// `keys` are the ordinals of all rows.
    pub fn apply(&mut self, keys: &ArrayRef, selected: &mut Vec<u32>) {
        let all = selected.len();
        if let Some(nulls) = keys.nulls() {
            retain_without_branching(selected, 0, |row| nulls.is_valid(row as usize));
        }
        let (with_key, keys, filter) =
            (selected.len(), &keys.as_primitive::<Decimal128Type>().values()[..], self.filter);
        retain_without_branching(selected, 0, |row| filter.may_hold(keys[row as usize]));
        self.dropped.read += (all - selected.len()) as u64;
        self.dropped.null_key += (all - with_key) as u64;
        self.dropped.unmatched += (with_key - selected.len()) as u64;
        self.paused = if 4 * selected.len() > 3 * all { PAUSE } else { 0 };
    }
}
