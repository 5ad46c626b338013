//! Variances, standard deviations and correlations.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, Float64Array};
use tenon_model::Statistic;
use tenon_scalar::{Buffer, Padded};

use super::accumulator::{AggregateError, Fold, for_each_state};
use crate::batch::Batch;
use crate::expr::column::Column;

pub struct Moments {
    pub columns: [usize; 2],
    pub statistic: Statistic,
}

/// It sums the products of deviations from the means so far. Plain sums of squares would cancel where the values are
/// large and close together.
#[derive(Clone, Copy, Default)]
pub struct MomentsState {
    count: f64,
    means: [f64; 2],
    squares: [f64; 2],
    products: f64,
}

impl MomentsState {
    /// By the formula of Chan, Golub and LeVeque.
    #[inline(always)]
    fn add(&mut self, other: MomentsState) {
        let share = other.count / (self.count + other.count);
        let (weight, gaps) = (self.count * share, [0, 1].map(|axis| other.means[axis] - self.means[axis]));
        for (axis, gap) in gaps.into_iter().enumerate() {
            self.means[axis] += gap * share;
            self.squares[axis] += other.squares[axis] + gap * weight * gap;
        }
        self.products += other.products + gaps[0] * weight * gaps[1];
        self.count += other.count;
    }
}

impl Fold for Moments {
    type State = MomentsState;

    fn update(&mut self, states: &mut [MomentsState], batch: &Batch, groups: &[u32]) {
        let [xs, ys] = self.columns.map(|column| batch.columns[column].as_primitive::<Float64Type>());
        for_each_state(states, groups, |row, state| {
            if xs.is_valid(row) && ys.is_valid(row) {
                state.add(MomentsState { count: 1.0, means: [xs.value(row), ys.value(row)], ..Default::default() });
            }
        });
    }

    /// The state of one row is stored as only its two values.
    fn store(&self, &MomentsState { count, means, squares, products }: &MomentsState, out: &mut Buffer) {
        let words = [means[0], means[1], count, squares[0], squares[1], products].map(f64::to_le_bytes);
        out.extend(words[..if count > 1.0 { 6 } else { 2 * count as usize }].as_flattened());
    }

    fn merge(&mut self, state: &mut MomentsState, stored: Padded) {
        let word = |index: usize| stored.as_chunks().0.get(index).copied().map(f64::from_le_bytes);
        if let Some((x, y)) = word(0).zip(word(1)) {
            let [square_x, square_y, products] = [3, 4, 5].map(|index| word(index).unwrap_or(0.0));
            state.add(MomentsState {
                count: word(2).unwrap_or(1.0),
                means: [x, y],
                squares: [square_x, square_y],
                products,
            });
        }
    }

    fn finish(&self, states: &[&MomentsState]) -> Result<Column, AggregateError> {
        let result = |&&MomentsState { count, squares, products, .. }: &&MomentsState| {
            let covariance =
                |of_sample: bool| Some(count - f64::from(of_sample)).filter(|&n| n > 0.0).map(|n| products / n);
            match self.statistic {
                Statistic::Covariance { of_sample } => covariance(of_sample),
                Statistic::StandardDeviation { of_sample } => covariance(of_sample).map(f64::sqrt),
                Statistic::Correlation => (!squares.contains(&0.0))
                    .then(|| (products / squares[0].sqrt() / squares[1].sqrt()).clamp(-1.0, 1.0)),
            }
        };
        Ok(Column::Arrow(Arc::new(states.iter().map(result).collect::<Float64Array>())))
    }
}
