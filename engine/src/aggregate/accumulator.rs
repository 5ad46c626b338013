//! What the two sides of an aggregation need from an aggregate, and the part that all simple aggregates share.
//!
//! Both sides number the groups of a batch, and then run one loop for each aggregate. Row `n` of the batch belongs to
//! `groups[n]`, which is below `group_count`.

use std::ops::Range;

use arrow_buffer::NullBuffer;
use tenon_model::{Failure, Result};
use tenon_scalar::{Buffer, Padded};

use crate::batch::Batch;
use crate::expr::column::Column;
use crate::memory::prefetch;
use crate::record::Span;

/// States that take more than this are prefetched, this many rows ahead.
const CACHED_BYTES: usize = 256 << 10;
const LOOKAHEAD: usize = 48;

/// The map side: folds rows into one state for each group.
pub trait PartialAccumulator: Send {
    fn update(&mut self, batch: &Batch, groups: &[u32], group_count: usize);
    /// Makes the states of `groups` into one field of the batch's records.
    fn write_states(&self, groups: Range<usize>, batch: &mut Batch, field: usize);
    fn memory_bytes(&self) -> usize;
    fn clear(&mut self);
}

/// The reduce side: merges the states that one field of the records holds.
pub trait FinalAccumulator: Send {
    fn merge(&mut self, batch: &Batch, field: usize, groups: &[u32], group_count: usize) -> Result<(), AggregateError>;
    fn memory_bytes(&self) -> usize;
    /// The results of some groups. No state is merged after this until it is cleared.
    fn finish(&mut self, groups: &[u32]) -> Result<Column, AggregateError>;
    fn clear(&mut self);
}

pub enum AggregateError {
    /// The sum of the group at this place among those being finished has too many digits.
    SumTooLarge(usize),
    /// The values of this group do not fit in one record.
    CollectionTooLarge(u32),
    Other(Failure),
}

impl From<Failure> for AggregateError {
    fn from(failure: Failure) -> Self {
        AggregateError::Other(failure)
    }
}

/// An aggregate whose states can be merged in any order. It may keep parts of its states itself.
pub trait Fold: Send {
    type State: Default + Send;

    fn update(&mut self, states: &mut [Self::State], batch: &Batch, groups: &[u32]);
    fn store(&self, state: &Self::State, out: &mut Buffer);
    fn merge(&mut self, state: &mut Self::State, stored: Padded);
    fn finish(&self, states: &[&Self::State]) -> Result<Column, AggregateError>;

    /// What its states take besides their own size.
    fn heap_bytes(&self) -> usize {
        0
    }

    /// All its states have been dropped.
    fn clear(&mut self) {}
}

/// Both sides of a [`Fold`].
pub trait Accumulator: PartialAccumulator + FinalAccumulator {}

struct States<F: Fold> {
    fold: F,
    states: Vec<F::State>,
}

pub fn accumulator<'a>(fold: impl Fold + 'a) -> Box<dyn Accumulator + 'a> {
    Box::new(States { fold, states: Vec::new() })
}

impl<F: Fold> Accumulator for States<F> {}

impl<F: Fold> PartialAccumulator for States<F> {
    fn update(&mut self, batch: &Batch, groups: &[u32], group_count: usize) {
        self.states.resize_with(group_count, Default::default);
        self.fold.update(&mut self.states, batch, groups);
    }

    fn write_states(&self, groups: Range<usize>, batch: &mut Batch, field: usize) {
        for (state, record) in self.states[groups].iter().zip(batch.spans.chunks_exact_mut(batch.fields)) {
            let start = batch.bytes.len();
            self.fold.store(state, &mut batch.bytes);
            record[field] = Span::new(start, batch.bytes.len());
        }
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice()) + self.fold.heap_bytes()
    }

    fn clear(&mut self) {
        self.states.clear();
        self.fold.clear();
    }
}

impl<F: Fold> FinalAccumulator for States<F> {
    fn merge(&mut self, batch: &Batch, field: usize, groups: &[u32], group_count: usize) -> Result<(), AggregateError> {
        self.states.resize_with(group_count, Default::default);
        for_each_state(
            &mut self.states,
            groups,
            #[inline(always)]
            |row, state| {
                self.fold.merge(state, batch.record(row).padded(field));
            },
        );
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        PartialAccumulator::memory_bytes(self)
    }

    fn finish(&mut self, groups: &[u32]) -> Result<Column, AggregateError> {
        self.fold.finish(&Vec::from_iter(groups.iter().map(|&group| &self.states[group as usize])))
    }

    fn clear(&mut self) {
        PartialAccumulator::clear(self);
    }
}

/// Calls `visit` with each value that is not null, and the state of its group.
#[inline(always)]
pub fn for_each_value<T: Copy, S>(
    values: &[T],
    nulls: Option<&NullBuffer>,
    states: &mut [S],
    groups: &[u32],
    mut visit: impl FnMut(&mut S, T),
) {
    match nulls {
        None => for_each_state(
            states,
            groups,
            #[inline(always)]
            |row, state| visit(state, values[row]),
        ),
        Some(nulls) => nulls.valid_indices().for_each(|row| {
            prefetch(states, groups.get(row + LOOKAHEAD).map_or(0, |&group| group as usize));
            visit(&mut states[groups[row] as usize], values[row])
        }),
    }
}

/// Calls `visit` with each row and the state of its group.
#[inline(always)]
pub fn for_each_state<S>(states: &mut [S], groups: &[u32], mut visit: impl FnMut(usize, &mut S)) {
    let ahead = groups.get(LOOKAHEAD..).filter(|_| size_of_val(states) > CACHED_BYTES).unwrap_or_default();
    for (row, (&group, &later)) in groups.iter().zip(ahead).enumerate() {
        prefetch(states, later as usize);
        visit(row, &mut states[group as usize]);
    }
    for row in ahead.len()..groups.len() {
        visit(row, &mut states[groups[row] as usize]);
    }
}
