//! The aggregates that keep one of a group's values: `min`, `max`, `first` and `last`.

use std::cmp::Ordering;

use arrow_array::Array;
use tenon_model::{DataType, Domain, Failure, Result};
use tenon_scalar::{Addend, Buffer, NULL_SORT_KEY, Padded};

use super::accumulator::{AggregateError, Fold, for_each_state, for_each_value};
use crate::batch::Batch;
use crate::expr::arrow_types::arrow_type;
use crate::expr::cells::to_array;
use crate::expr::column::{Column, Quotes, Spans};
use crate::expr::ordinals::{from_ordinals, to_ordinals};

/// For a typed column, whose values are their own ranks.
pub struct Extreme<'a> {
    pub column: usize,
    pub is_max: bool,
    pub data_type: &'a DataType,
}

impl Extreme<'_> {
    #[inline(always)]
    fn keep(&self, best: &mut Option<i128>, value: i128) {
        *best = Some(best.map_or(value, |best| if self.is_max { best.max(value) } else { best.min(value) }));
    }
}

impl Fold for Extreme<'_> {
    type State = Option<i128>;

    fn update(&mut self, states: &mut [Option<i128>], batch: &Batch, groups: &[u32]) {
        let domain = Domain::of(self.data_type).expect("the planner ranks other types by their sort keys");
        let ordinals = to_ordinals(&batch.columns[self.column], self.data_type, domain);
        for_each_value(ordinals.values(), ordinals.nulls(), states, groups, |best, value| self.keep(best, value));
    }

    fn store(&self, state: &Option<i128>, out: &mut Buffer) {
        if let Some(units) = *state {
            Addend { units, decimals: 0 }.store(out);
        }
    }

    fn merge(&mut self, state: &mut Option<i128>, stored: Padded) {
        if let Some(other) = Addend::load(&stored) {
            self.keep(state, other.units);
        }
    }

    fn finish(&self, states: &[&Option<i128>]) -> Result<Column, AggregateError> {
        let ordinals = states.iter().copied().collect();
        Ok(Column::Arrow(from_ordinals(&ordinals, self.data_type, |_| unreachable!("each value came from this type"))))
    }
}

/// For any value, with a sort key as its rank. Ties go by the values' bytes, so the order of rows does not matter.
pub struct Pick<'a> {
    pub rank_field: usize,
    pub value_field: usize,
    pub is_max: bool,
    pub data_type: &'a DataType,
    pub heap_bytes: usize,
}

#[derive(Default)]
pub struct PickState {
    /// The rank, then the value. Empty before the first.
    bytes: Vec<u8>,
    rank_len: u32,
    /// The first bytes of the rank, which decide most comparisons.
    prefix: u64,
}

impl Pick<'_> {
    #[inline(always)]
    fn keep(&mut self, best: &mut PickState, rank: Padded, value: &[u8]) {
        let prefix = (rank.front() >> 64) as u64;
        let order = prefix
            .cmp(&best.prefix)
            .then_with(|| (rank.bytes(), value).cmp(&best.bytes.split_at(best.rank_len as usize)));
        if best.rank_len > 0 && order != if self.is_max { Ordering::Greater } else { Ordering::Less } {
            return;
        }
        let before = best.bytes.capacity();
        best.bytes.clear();
        best.bytes.reserve(rank.len() + value.len());
        best.bytes.extend_from_slice(&rank);
        best.bytes.extend_from_slice(value);
        (best.rank_len, best.prefix) = (rank.len() as u32, prefix);
        self.heap_bytes += best.bytes.capacity() - before;
    }
}

impl Fold for Pick<'_> {
    type State = PickState;

    fn update(&mut self, states: &mut [PickState], batch: &Batch, groups: &[u32]) {
        for_each_state(states, groups, |row, state| {
            let record = batch.record(row);
            let rank = record.padded(self.rank_field);
            if !record.spans[self.value_field].is_null() && *rank != [NULL_SORT_KEY] {
                self.keep(state, rank, record.field(self.value_field));
            }
        });
    }

    fn heap_bytes(&self) -> usize {
        self.heap_bytes
    }

    fn clear(&mut self) {
        self.heap_bytes = 0;
    }

    fn store(&self, state: &PickState, out: &mut Buffer) {
        if state.rank_len > 0 {
            out.extend(&state.rank_len.to_le_bytes());
            out.extend(&state.bytes);
        }
    }

    fn merge(&mut self, state: &mut PickState, stored: Padded) {
        let Some((rank_len, bytes)) = stored.split_first_chunk() else { return };
        let (rank, value) = bytes.split_at(u32::from_le_bytes(*rank_len) as usize);
        self.keep(state, rank.into(), value)
    }

    fn finish(&self, states: &[&PickState]) -> Result<Column, AggregateError> {
        let values = Spans::build(states.len(), 0..states.len(), Quotes::UnlessMarked, |group, out| {
            let PickState { bytes, rank_len, .. } = states[group];
            out.extend(&bytes[*rank_len as usize..]);
            *rank_len > 0
        });
        if self.data_type.is_held_as_text() {
            return Ok(Column::Spans(values));
        }
        let array = to_array(&arrow_type(self.data_type), &values.bytes, values.spans.iter().copied());
        Ok(Column::Arrow(array.map_err(Failure::data)?))
    }
}
