//! Sums and means.

use std::sync::Arc;

use arrow_array::Float64Array;
use arrow_buffer::i256;
use tenon_model::{Addends, DataType, Domain, MEAN_EXTRA_DECIMALS, Result, SumResult};
use tenon_scalar::{Addend, Buffer, write_scaled};

use super::accumulator::{AggregateError, Fold, for_each_value};
use crate::batch::Batch;
use crate::expr::column::{Column, Quotes, Spans};
use crate::expr::ordinals::{as_float64, from_ordinals, to_ordinals};

pub struct ExactSum<'a> {
    pub input: &'a Addends,
    pub result: &'a SumResult,
}

/// `units / 10^decimals`, of `count` numbers. It is wider than any result, so that whether a sum fits does not depend
/// on the order in which its numbers are added.
#[derive(Clone, Copy, Default)]
pub struct ExactState {
    units: i256,
    decimals: u8,
    overflowed: bool,
    count: u64,
}

fn power_of_ten(exponent: u8) -> i256 {
    i256::from(10).wrapping_pow(exponent.into())
}

impl ExactState {
    #[inline(always)]
    fn add(&mut self, units: i256, decimals: u8, count: u64) {
        let sum =
            if decimals == self.decimals { self.units.checked_add(units) } else { self.add_rescaled(units, decimals) };
        self.overflowed |= sum.is_none();
        self.units = sum.unwrap_or_default();
        self.count += count;
    }

    #[inline(never)]
    fn add_rescaled(&mut self, units: i256, decimals: u8) -> Option<i256> {
        let scale_up = |units: i256, by: u8| match units.to_i128().zip(10i128.checked_pow(by.into())) {
            Some((small, factor)) if let Some(scaled) = small.checked_mul(factor) => Some(i256::from_i128(scaled)),
            _ => units.checked_mul(power_of_ten(by)),
        };
        let own_decimals = self.decimals;
        self.decimals = own_decimals.max(decimals);
        scale_up(self.units, self.decimals - own_decimals)?.checked_add(scale_up(units, self.decimals - decimals)?)
    }

    fn total(&self) -> Option<Addend> {
        Some(Addend { units: self.units.to_i128().filter(|_| !self.overflowed)?, decimals: self.decimals })
    }

    /// Rounds half away from zero, to as many decimals as leave it 37 digits.
    fn mean(&self, max_decimals: u8) -> Option<Addend> {
        let mut decimals = (self.decimals + MEAN_EXTRA_DECIMALS).min(max_decimals);
        let mut units = loop {
            let dividend =
                self.units.checked_abs()?.checked_mul(power_of_ten(decimals.saturating_sub(self.decimals)))?;
            let divisor = i256::from_i128(self.count.into()) * power_of_ten(self.decimals.saturating_sub(decimals));
            let rounded = dividend.checked_add(divisor / i256::from(2))? / divisor;
            if rounded < power_of_ten(37) || decimals <= self.decimals {
                break rounded.to_i128().filter(|_| !self.overflowed)?;
            }
            decimals -= 1;
        };
        while decimals > 0 && units % 10 == 0 {
            (units, decimals) = (units / 10, decimals - 1);
        }
        Some(Addend { units: if self.units.is_negative() { -units } else { units }, decimals })
    }
}

impl Fold for ExactSum<'_> {
    type State = ExactState;

    fn update(&self, states: &mut [ExactState], batch: &Batch, groups: &[u32]) -> usize {
        match self.input {
            Addends::Field(field) => {
                for ((_, record), &group) in batch.records().zip(groups) {
                    if let Some(Addend { units, decimals }) = Addend::load(record.field(*field)) {
                        states[group as usize].add(i256::from_i128(units), decimals, 1);
                    }
                }
            }
            Addends::Column { column, data_type } => {
                let domain = Domain::of(data_type).expect("the planner sums other types as text");
                let decimals = if let Domain::Scaled(scale) = domain { scale } else { 0 };
                for_each_value(
                    &to_ordinals(&batch.columns[*column], data_type, domain),
                    states,
                    groups,
                    |state, units| state.add(i256::from_i128(units), decimals, 1),
                );
            }
        }
        0
    }

    /// A sum of no numbers is empty, and one of a single number is stored as that. Others take 42 bytes.
    fn store(&self, state: &ExactState, out: &mut Buffer) {
        match (state.count, state.total()) {
            (0, _) => {}
            (1, Some(only)) => only.store(out),
            _ => {
                out.extend(&state.units.to_le_bytes());
                out.extend(&state.count.to_le_bytes());
                out.extend(&[state.decimals, state.overflowed.into()]);
            }
        }
    }

    fn merge(&self, state: &mut ExactState, stored: &[u8]) -> usize {
        if let Some((units, [count @ .., decimals, overflowed])) = stored.split_first_chunk() {
            let count = u64::from_le_bytes(count.try_into().expect("a count is eight bytes"));
            state.add(i256::from_le_bytes(*units), *decimals, count);
            state.overflowed |= *overflowed != 0;
        } else if let Some(Addend { units, decimals }) = Addend::load(stored) {
            state.add(i256::from_i128(units), decimals, 1);
        }
        0
    }

    fn finish(&self, states: &[ExactState]) -> Result<Column, AggregateError> {
        let result = |(group, state): (usize, &ExactState)| match self.result {
            _ if state.count == 0 => Ok(None),
            SumResult::Total(_) => state.total().map(Some).ok_or(AggregateError::SumTooLarge(group)),
            SumResult::Mean { max_decimals } => {
                state.mean(*max_decimals).map(Some).ok_or(AggregateError::SumTooLarge(group))
            }
        };
        let results = states.iter().enumerate().map(result).collect::<Result<Vec<_>, _>>()?;
        match self.result {
            SumResult::Total(data_type) if *data_type != DataType::Number => {
                let mut too_large = None;
                let ordinals = results.iter().map(|sum| sum.map(|sum| sum.units)).collect();
                let array = from_ordinals(&ordinals, data_type, |group| too_large = too_large.or(Some(group)));
                too_large.map_or(Ok(Column::Arrow(array)), |group| Err(AggregateError::SumTooLarge(group)))
            }
            _ => Ok(Column::Spans(Spans::build(results.len(), 0..results.len(), Quotes::Never, |group, out| {
                results[group].map(|sum| write_scaled(sum.units, sum.decimals.into(), out)).is_some()
            }))),
        }
    }
}

pub struct FloatSum {
    pub column: usize,
    pub is_mean: bool,
}

/// A compensated sum (Neumaier's): `error` collects what each addition has rounded away. That keeps the result all but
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

    fn update(&self, states: &mut [FloatState], batch: &Batch, groups: &[u32]) -> usize {
        for_each_value(&as_float64(&batch.columns[self.column]), states, groups, |state, value| state.add(value, 1));
        0
    }

    fn store(&self, state: &FloatState, out: &mut Buffer) {
        out.extend([state.sum.to_le_bytes(), state.error.to_le_bytes(), state.count.to_le_bytes()].as_flattened());
    }

    fn merge(&self, state: &mut FloatState, stored: &[u8]) -> usize {
        let &[sum, error, count] = stored.as_chunks().0 else { unreachable!("a state is three words") };
        state.add(f64::from_le_bytes(sum), u64::from_le_bytes(count));
        state.error += f64::from_le_bytes(error);
        0
    }

    fn finish(&self, states: &[FloatState]) -> Result<Column, AggregateError> {
        let result = |state: &FloatState| {
            // An infinite sum makes its error NaN.
            let total = if state.sum.is_finite() { state.sum + state.error } else { state.sum };
            (state.count > 0).then(|| if self.is_mean { total / state.count as f64 } else { total })
        };
        Ok(Column::Arrow(Arc::new(states.iter().map(result).collect::<Float64Array>())))
    }
}
