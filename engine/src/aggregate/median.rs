//! The median, found by sorting the values of all groups: in memory while they fit, and otherwise on disk.

use std::sync::Arc;

use arrow_array::Float64Array;
use tenon_model::{IoMetrics, Result};
use tenon_scalar::{float_of_ordinal, float_ordinal};

use super::accumulator::{AggregateError, FinalAccumulator};
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::expr::column::Column;
use crate::group::sorter::Sorter;
use crate::record::{Record, Span};

pub struct Median<'a> {
    /// Each record is one big-endian number: the group above the value's ordinal, made unsigned.
    values: Sorter<'a>,
    /// For each group.
    counts: Vec<u64>,
    /// For each group. Empty until the first is finished.
    medians: Vec<Option<f64>>,
}

const ORDINAL_OFFSET: i128 = 1 << 63;

impl<'a> Median<'a> {
    pub fn new(TaskContext { temp, budget, control }: TaskContext<'a>) -> Self {
        Median { values: Sorter::new(1, 0, budget, temp, control), counts: Vec::new(), medians: Vec::new() }
    }

    fn find_medians(&mut self) -> Result<()> {
        self.values.sort(&mut IoMetrics::default())?;
        for &count in &self.counts {
            let mut middle = Vec::new();
            for place in 0..count {
                let record = self.values.next()?.expect("every value has been counted");
                if place == (count - 1) / 2 || place == count / 2 {
                    let bits = u64::from_be_bytes(*record.field(0).last_chunk().expect("a record ends in its value"));
                    middle.push(float_of_ordinal(i128::from(bits) - ORDINAL_OFFSET));
                }
            }
            self.medians.push(middle.into_iter().reduce(f64::midpoint));
        }
        Ok(())
    }
}

impl FinalAccumulator for Median<'_> {
    fn merge(&mut self, batch: &Batch, field: usize, groups: &[u32], group_count: usize) -> Result<(), AggregateError> {
        self.counts.resize(group_count, 0);
        for ((_, record), &group) in
            batch.records().zip(groups).filter(|((_, record), _)| !record.spans[field].is_null())
        {
            let value = f64::from_le_bytes(*record.field(field).first_chunk().expect("the field holds a float"));
            let bytes = (i128::from(group) << 64 | (float_ordinal(value) + ORDINAL_OFFSET)).to_be_bytes();
            self.values.add(Record { bytes: &bytes, spans: &[Span::new(4, 16)] })?;
            self.counts[group as usize] += 1;
        }
        Ok(())
    }

    /// The values have a budget of their own.
    fn memory_bytes(&self) -> usize {
        self.counts.len() * size_of::<(u64, Option<f64>)>()
    }

    fn finish(&mut self, groups: &[u32]) -> Result<Column, AggregateError> {
        if self.medians.is_empty() {
            self.find_medians()?;
        }
        Ok(Column::Arrow(Arc::new(Float64Array::from_iter(groups.iter().map(|&group| self.medians[group as usize])))))
    }

    fn clear(&mut self) {
        self.values.clear();
        self.counts.clear();
        self.medians.clear();
    }
}
