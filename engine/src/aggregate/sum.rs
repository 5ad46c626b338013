//! Exact sums and means. A sum is a 64-bit integer and a number of decimals, and widens when that overflows.

use std::num::NonZeroU32;

use arrow_array::Array;
use arrow_buffer::{ArrowNativeType, i256};
use tenon_model::{DataType, Domain, MEAN_EXTRA_DECIMALS, Result, SumResult};
use tenon_scalar::{Addend, Buffer, Padded, write_scaled};

use super::accumulator::{AggregateError, Fold, for_each_state, for_each_value};
use crate::batch::Batch;
use crate::expr::addends::addends;
use crate::expr::column::{Column, Quotes, Spans};
use crate::expr::ordinals::{from_ordinals, native_values, to_ordinals};

/// As far as 64 bits hold them.
const POWERS_OF_TEN: [i64; 19] = {
    let (mut powers, mut exponent) = ([1; 19], 1);
    while exponent < powers.len() {
        powers[exponent] = 10 * powers[exponent - 1];
        exponent += 1;
    }
    powers
};

pub struct ExactSum<'a> {
    pub column: usize,
    /// `None` if the column holds addends.
    pub data_type: Option<&'a DataType>,
    pub result: &'a SumResult,
    pub carried: Carried,
}

/// `units / 10^decimals`, the sum of `count` numbers, plus whatever did not fit there. It is kept small, since with many
/// groups the time goes to cache misses.
#[derive(Default)]
#[repr(align(16))]
pub struct ExactState {
    units: i64,
    count: u16,
    decimals: u8,
    /// The place of the rest among the carried sums, counted from 1.
    carried: Option<NonZeroU32>,
}

/// The parts of sums that have outgrown their states.
#[derive(Default)]
pub struct Carried(Vec<WideSum>);

/// It is wider than any result, so that whether a sum fits does not depend on the order in which its numbers are added.
#[derive(Clone, Copy, Default)]
struct WideSum {
    units: i256,
    count: u64,
    decimals: u8,
    overflowed: bool,
}

impl ExactState {
    /// Adds the sum of `count` numbers.
    #[inline(always)]
    fn add(&mut self, addend: Addend, count: u16, carried: &mut Carried) {
        if self.try_add(addend, count).is_none() {
            std::hint::cold_path();
            self.widen_and_add(addend.units, addend.decimals, count, carried);
        }
    }

    #[inline(always)]
    fn try_add(&mut self, Addend { units, decimals }: Addend, count: u16) -> Option<()> {
        let factor = POWERS_OF_TEN.get(usize::from(self.decimals.wrapping_sub(decimals)))?;
        self.try_add_units(i64::try_from(units).ok()?.checked_mul(*factor)?, count)
    }

    #[inline(always)]
    fn try_add_units(&mut self, units: i64, count: u16) -> Option<()> {
        (self.units, self.count) = (self.units.checked_add(units)?, self.count.checked_add(count)?);
        Some(())
    }

    /// Makes room for more decimals or more digits.
    #[inline(never)]
    fn widen_and_add(&mut self, units: i128, decimals: u8, count: u16, carried: &mut Carried) {
        let factor = POWERS_OF_TEN.get(usize::from(decimals.wrapping_sub(self.decimals)));
        if let Some(scaled) = factor.and_then(|&factor| self.units.checked_mul(factor)) {
            (self.units, self.decimals) = (scaled, decimals);
            if self.try_add(Addend { units, decimals }, count).is_some() {
                return;
            }
        }
        self.carry(WideSum { units: i256::from_i128(units), count: count.into(), decimals, overflowed: false }, carried)
    }

    /// Moves all it has, and `more`, into its carried sum.
    fn carry(&mut self, more: WideSum, carried: &mut Carried) {
        let sum = self.whole(carried).plus(more);
        let place = self.carried.get_or_insert_with(|| {
            carried.0.push(sum);
            NonZeroU32::new(carried.0.len() as u32).expect("there is at least that one")
        });
        carried.0[place.get() as usize - 1] = sum;
        (self.units, self.count, self.decimals) = (0, 0, sum.decimals);
    }

    fn whole(&self, carried: &Carried) -> WideSum {
        let own =
            WideSum { units: self.units.into(), count: self.count.into(), decimals: self.decimals, overflowed: false };
        self.carried.map_or(own, |place| carried.0[place.get() as usize - 1].plus(own))
    }

    fn is_empty(&self) -> bool {
        self.count == 0 && self.carried.is_none()
    }

    #[inline(always)]
    fn total(&self, carried: &Carried) -> Option<Addend> {
        if self.carried.is_none() {
            return Some(Addend { units: self.units.into(), decimals: self.decimals });
        }
        let WideSum { units, decimals, overflowed, .. } = self.whole(carried);
        Some(Addend { units: units.to_i128().filter(|_| !overflowed)?, decimals })
    }
}

fn power_of_ten(exponent: u8) -> i256 {
    POWERS_OF_TEN
        .get(usize::from(exponent))
        .map_or_else(|| i256::from(10).wrapping_pow(exponent.into()), |&power| power.into())
}

impl WideSum {
    fn plus(self, other: WideSum) -> WideSum {
        let decimals = self.decimals.max(other.decimals);
        let scaled = |sum: WideSum| match decimals - sum.decimals {
            0 => Some(sum.units),
            more => sum.units.checked_mul(power_of_ten(more)),
        };
        let units = scaled(self).zip(scaled(other)).and_then(|(ours, theirs)| ours.checked_add(theirs));
        let overflowed = self.overflowed || other.overflowed || units.is_none();
        WideSum { units: units.unwrap_or_default(), count: self.count + other.count, decimals, overflowed }
    }

    /// Rounds half away from zero, to as many decimals as leave it 37 digits.
    fn mean(&self, max_decimals: u8) -> Option<Addend> {
        const TOO_MANY_DIGITS: i256 = i256::from_i128(10i128.pow(37));
        let mut decimals = (self.decimals + MEAN_EXTRA_DECIMALS).min(max_decimals);
        let mut units = loop {
            let dividend =
                self.units.checked_abs()?.checked_mul(power_of_ten(decimals.saturating_sub(self.decimals)))?;
            let divisor = i256::from_i128(self.count.into()) * power_of_ten(self.decimals.saturating_sub(decimals));
            let rounded = dividend.checked_add(divisor >> 1u8)? / divisor;
            if rounded < TOO_MANY_DIGITS || decimals <= self.decimals {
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

/// Adds typed values, which all have the same decimals.
#[inline(never)]
fn add_all<T: ArrowNativeType + Into<i128>>(
    values: &dyn Array,
    decimals: u8,
    states: &mut [ExactState],
    groups: &[u32],
    carried: &mut Carried,
) {
    for_each_value(
        &native_values::<T>(values),
        values.nulls(),
        states,
        groups,
        #[inline(always)]
        |state, units| {
            let narrow = i64::try_from(units.into()).ok().filter(|_| state.decimals == decimals);
            if narrow.and_then(|units| state.try_add_units(units, 1)).is_none() {
                std::hint::cold_path();
                state.widen_and_add(units.into(), decimals, 1, carried);
            }
        },
    );
}

impl Fold for ExactSum<'_> {
    type State = ExactState;

    fn update(&mut self, states: &mut [ExactState], batch: &Batch, groups: &[u32]) {
        let (column, carried) = (&batch.columns[self.column], &mut self.carried);
        let Some(data_type) = self.data_type else {
            let addend = addends(column);
            return for_each_state(
                states,
                groups,
                #[inline(always)]
                |row, state| {
                    if let Some(addend) = addend(row) {
                        state.add(addend, 1, carried);
                    }
                },
            );
        };
        let domain = Domain::of(data_type).expect("the planner sums other types as text");
        let decimals = if let Domain::Scaled(scale) = domain { scale } else { 0 };
        match data_type {
            DataType::Integer { signed: true, bits: 32 } => add_all::<i32>(column, 0, states, groups, carried),
            &DataType::INT64 => add_all::<i64>(column, 0, states, groups, carried),
            _ => add_all::<i128>(&to_ordinals(column, data_type, domain), decimals, states, groups, carried),
        }
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(self.carried.0.as_slice())
    }

    fn clear(&mut self) {
        self.carried.0.clear();
    }

    /// A sum of no numbers is empty. Others take 9 bytes and as many as their count needs, or 42 if they are wide.
    #[inline(always)]
    fn store(&self, state: &ExactState, out: &mut Buffer) {
        if state.carried.is_some() {
            let WideSum { units, count, decimals, overflowed } = state.whole(&self.carried);
            out.extend(&units.to_le_bytes());
            out.extend(&count.to_le_bytes());
            out.extend(&[decimals, overflowed.into()]);
        } else if state.count > 0 {
            out.extend(&state.units.to_le_bytes());
            let rest = u64::from(state.count) << 8 | u64::from(state.decimals);
            out.append_word(rest, 8 - rest.leading_zeros() as usize / 8);
        }
    }

    #[inline(always)]
    fn merge(&mut self, state: &mut ExactState, stored: Padded) {
        if let Some(packed) = stored.packed() {
            let (units, rest) = (packed as i64, (packed >> 64) as u64);
            return state.add(
                Addend { units: units.into(), decimals: rest as u8 },
                (rest >> 8) as u16,
                &mut self.carried,
            );
        }
        let Some((units, [count @ .., decimals, overflowed])) = stored.split_first_chunk() else {
            unreachable!("a long state is a wide sum")
        };
        let count = u64::from_le_bytes(count.try_into().expect("a count is eight bytes"));
        state.carry(
            WideSum { units: i256::from_le_bytes(*units), count, decimals: *decimals, overflowed: *overflowed != 0 },
            &mut self.carried,
        )
    }

    fn finish(&self, states: &[&ExactState]) -> Result<Column, AggregateError> {
        let mut results = Vec::with_capacity(states.len());
        for (nth, state) in states.iter().enumerate() {
            results.push(match self.result {
                _ if state.is_empty() => None,
                SumResult::Total(_) => Some(state.total(&self.carried).ok_or(AggregateError::SumTooLarge(nth))?),
                SumResult::Mean { max_decimals } => {
                    Some(state.whole(&self.carried).mean(*max_decimals).ok_or(AggregateError::SumTooLarge(nth))?)
                }
            });
        }
        match self.result {
            SumResult::Total(data_type) if *data_type != DataType::Number => {
                let mut too_large = None;
                let ordinals = results.iter().map(|sum| sum.map(|sum| sum.units)).collect();
                let array = from_ordinals(&ordinals, data_type, |nth| too_large = too_large.or(Some(nth)));
                too_large.map_or(Ok(Column::Arrow(array)), |nth| Err(AggregateError::SumTooLarge(nth)))
            }
            _ => Ok(Column::Spans(Spans::build(results.len(), 0..results.len(), Quotes::Never, |nth, out| {
                results[nth].map(|sum| write_scaled(sum.units, sum.decimals.into(), out)).is_some()
            }))),
        }
    }
}
