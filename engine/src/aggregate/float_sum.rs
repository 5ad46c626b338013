//! Sums and means of floats.

use std::sync::Arc;

use arrow_array::{Array, Float64Array};
use tenon_model::Result;
use tenon_scalar::{Buffer, Padded};

use super::accumulator::{AggregateError, Fold, for_each_value};
use crate::batch::Batch;
use crate::expr::column::Column;
use crate::expr::ordinals::as_float64;

pub struct FloatSum {
    pub column: usize,
    pub is_mean: bool,
}

/// A compensated sum (by Knuth's TwoSum): `error` collects what each addition has rounded away. That keeps the result all but
/// independent of the order of the numbers.
#[derive(Clone, Copy, Default)]
pub struct FloatState {
    sum: f64,
    error: f64,
    count: u64,
}

impl FloatState {
    #[inline(always)]
    fn add(&mut self, value: f64, count: u64) {
        let sum = self.sum + value;
        let added = sum - self.sum;
        self.error += (self.sum - (sum - added)) + (value - added);
        self.sum = sum;
        self.count += count;
    }
}

impl Fold for FloatSum {
    type State = FloatState;

    fn update(&mut self, states: &mut [FloatState], batch: &Batch, groups: &[u32]) {
        let floats = as_float64(&batch.columns[self.column]);
        for_each_value(floats.values(), floats.nulls(), states, groups, |state, value| state.add(value, 1));
    }

    /// A sum of one number is stored as only that.
    #[inline(always)]
    fn store(&self, state: &FloatState, out: &mut Buffer) {
        out.extend(&state.sum.to_le_bytes());
        if state.count != 1 {
            out.extend([state.error.to_le_bytes(), state.count.to_le_bytes()].as_flattened());
        }
    }

    #[inline(always)]
    fn merge(&mut self, state: &mut FloatState, stored: Padded) {
        match *stored.as_chunks().0 {
            [only] => state.add(f64::from_le_bytes(only), 1),
            [sum, error, count] => {
                state.add(f64::from_le_bytes(sum), u64::from_le_bytes(count));
                state.error += f64::from_le_bytes(error);
            }
            _ => unreachable!("a state is one word or three"),
        }
    }

    fn finish(&self, states: &[&FloatState]) -> Result<Column, AggregateError> {
        let result = |state: &&FloatState| {
            // An infinite sum makes its error NaN.
            let total = if state.sum.is_finite() { state.sum + state.error } else { state.sum };
            (state.count > 0).then(|| if self.is_mean { total / state.count as f64 } else { total })
        };
        Ok(Column::Arrow(Arc::new(states.iter().map(result).collect::<Float64Array>())))
    }
}
