//! What the two sides of an aggregation need from an aggregate, and the part that all simple aggregates share.

use tenon_model::{Failure, Result};
use tenon_scalar::Buffer;

use crate::batch::Batch;
use crate::expr::column::Column;

/// The map side: holds one state for each group.
pub trait PartialAccumulator: Send {
    /// Record `n` of the batch belongs to `groups[n]`, which is below `group_count`.
    fn update(&mut self, batch: &Batch, groups: &[u32], group_count: usize);
    fn write_state(&self, group: usize, out: &mut Buffer);
    fn memory_bytes(&self) -> usize;
    fn clear(&mut self);
}

/// The reduce side. It gets all states of one group before any of the next.
pub trait FinalAccumulator {
    fn begin_group(&mut self) -> Result<(), AggregateError>;
    fn merge(&mut self, state: &[u8]) -> Result<(), AggregateError>;
    fn memory_bytes(&self) -> usize;
    /// The results of the groups so far, which it then forgets.
    fn finish(&mut self) -> Result<Column, AggregateError>;
}

pub enum AggregateError {
    /// The sum of the group with this index has too many digits.
    SumTooLarge(usize),
    /// The values of the current group do not fit in one record.
    CollectionTooLarge,
    Other(Failure),
}

impl From<Failure> for AggregateError {
    fn from(failure: Failure) -> Self {
        AggregateError::Other(failure)
    }
}

/// An aggregate whose states can be merged in any order. The methods that change states return how many bytes those
/// have newly allocated.
pub trait Fold: Send {
    type State: Default + Send;

    fn update(&self, states: &mut [Self::State], batch: &Batch, groups: &[u32]) -> usize;
    fn store(&self, state: &Self::State, out: &mut Buffer);
    fn merge(&self, state: &mut Self::State, stored: &[u8]) -> usize;
    fn finish(&self, states: &[Self::State]) -> Result<Column, AggregateError>;
}

/// Both sides of a [`Fold`].
pub trait Accumulator: PartialAccumulator + FinalAccumulator {}

struct States<F: Fold> {
    fold: F,
    states: Vec<F::State>,
    heap_bytes: usize,
}

pub fn accumulator<'a>(fold: impl Fold + 'a) -> Box<dyn Accumulator + 'a> {
    Box::new(States { fold, states: Vec::new(), heap_bytes: 0 })
}

impl<F: Fold> Accumulator for States<F> {}

impl<F: Fold> PartialAccumulator for States<F> {
    fn update(&mut self, batch: &Batch, groups: &[u32], group_count: usize) {
        self.states.resize_with(group_count, Default::default);
        self.heap_bytes += self.fold.update(&mut self.states, batch, groups);
    }

    fn write_state(&self, group: usize, out: &mut Buffer) {
        self.fold.store(&self.states[group], out);
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.states.as_slice()) + self.heap_bytes
    }

    fn clear(&mut self) {
        self.states.clear();
        self.heap_bytes = 0;
    }
}

impl<F: Fold> FinalAccumulator for States<F> {
    fn begin_group(&mut self) -> Result<(), AggregateError> {
        self.states.push(Default::default());
        Ok(())
    }

    fn merge(&mut self, stored: &[u8]) -> Result<(), AggregateError> {
        let state = self.states.last_mut().expect("a group has begun");
        self.heap_bytes += self.fold.merge(state, stored);
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        PartialAccumulator::memory_bytes(self)
    }

    fn finish(&mut self) -> Result<Column, AggregateError> {
        let results = self.fold.finish(&self.states);
        self.clear();
        results
    }
}

/// Calls `visit` with each non-null value of a typed column, and the state of its group.
#[inline(always)]
pub fn for_each_value<T: arrow_array::ArrowPrimitiveType, S>(
    values: &arrow_array::PrimitiveArray<T>,
    states: &mut [S],
    groups: &[u32],
    mut visit: impl FnMut(&mut S, T::Native),
) {
    for (value, &group) in values.iter().zip(groups) {
        if let Some(value) = value {
            visit(&mut states[group as usize], value);
        }
    }
}
