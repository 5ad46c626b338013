//! Counts rows or values.

use std::sync::Arc;

use arrow_array::Int64Array;
use tenon_model::Result;
use tenon_scalar::{Buffer, Padded};

use super::accumulator::{AggregateError, Fold, for_each_state};
use crate::batch::Batch;
use crate::expr::column::Column;

pub struct Count {
    /// A field that is empty for a value, and holds a mark for null. With `None`, all rows are counted.
    pub field: Option<usize>,
}

impl Fold for Count {
    type State = i64;

    fn update(&mut self, counts: &mut [i64], batch: &Batch, groups: &[u32]) {
        match self.field {
            None => for_each_state(counts, groups, |_, count| *count += 1),
            Some(field) => for_each_state(counts, groups, |row, count| {
                *count += i64::from(batch.record(row).spans[field].len == 0)
            }),
        }
    }

    /// Stores the count without its leading zeros, since most counts are small.
    #[inline(always)]
    fn store(&self, count: &i64, out: &mut Buffer) {
        out.append_word(*count as u64, 8 - count.leading_zeros() as usize / 8);
    }

    #[inline(always)]
    fn merge(&mut self, count: &mut i64, stored: Padded) {
        *count += stored.iter().rev().fold(0, |sum, &byte| sum << 8 | i64::from(byte));
    }

    fn finish(&self, counts: &[&i64]) -> Result<Column, AggregateError> {
        Ok(Column::Arrow(Arc::new(Int64Array::from_iter_values(counts.iter().map(|&&count| count)))))
    }
}
