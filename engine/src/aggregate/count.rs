//! `count`, and the aggregates that need all of a group's values in one place: `count_distinct` and `collect`.

use std::sync::Arc;

use arrow_array::Int64Array;
use tenon_model::{IoMetrics, MAX_RECORD_BYTES, NULL_PART, Result};
use tenon_scalar::Buffer;

use super::accumulator::{AggregateError, FinalAccumulator, Fold};
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::expr::column::{Column, Quotes, Spans};
use crate::group::sorter::Sorter;
use crate::record::{Record, Span};

pub struct Count {
    /// The field that is empty unless the value is null. With `None`, all rows are counted.
    pub field: Option<usize>,
}

impl Fold for Count {
    type State = i64;

    fn update(&self, counts: &mut [i64], batch: &Batch, groups: &[u32]) -> usize {
        for ((_, record), &group) in batch.records().zip(groups) {
            counts[group as usize] += i64::from(self.field.is_none_or(|field| record.spans[field].len == 0));
        }
        0
    }

    /// Stores the count without its leading zeros, since most counts are small.
    fn store(&self, count: &i64, out: &mut Buffer) {
        out.append_word(*count as u64, 8 - count.leading_zeros() as usize / 8);
    }

    fn merge(&self, count: &mut i64, stored: &[u8]) -> usize {
        *count += stored.iter().rev().fold(0, |sum, &byte| sum << 8 | i64::from(byte));
        0
    }

    fn finish(&self, counts: &[i64]) -> Result<Column, AggregateError> {
        Ok(Column::Arrow(Arc::new(Int64Array::from(counts.to_vec()))))
    }
}

/// Sorts the keys of a group's values, so that any number of them can be counted.
pub struct CountDistinct<'a> {
    values: Sorter<'a>,
    counts: Vec<i64>,
    last: Buffer,
}

impl<'a> CountDistinct<'a> {
    pub fn new(TaskContext { temp, budget, control }: TaskContext<'a>) -> Self {
        CountDistinct { values: Sorter::new(1, 0, budget, temp, control), counts: Vec::new(), last: Buffer::default() }
    }

    fn end_group(&mut self) -> Result<()> {
        let Some(count) = self.counts.last_mut() else { return Ok(()) };
        self.values.sort(&mut IoMetrics::default())?;
        while let Some(value) = self.values.next()? {
            if *count == 0 || value.field(0) != &*self.last {
                self.last.clear();
                self.last.extend(value.field(0));
                *count += 1;
            }
        }
        self.values.clear();
        Ok(())
    }
}

impl FinalAccumulator for CountDistinct<'_> {
    fn begin_group(&mut self) -> Result<(), AggregateError> {
        self.end_group()?;
        self.counts.push(0);
        Ok(())
    }

    fn merge(&mut self, key: &[u8]) -> Result<(), AggregateError> {
        if key != [NULL_PART] {
            self.values.add(Record { bytes: key, spans: &[Span::new(0, key.len())] })?;
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        size_of_val(self.counts.as_slice())
    }

    fn finish(&mut self) -> Result<Column, AggregateError> {
        self.end_group()?;
        Ok(Column::Arrow(Arc::new(Int64Array::from(std::mem::take(&mut self.counts)))))
    }
}

/// Each value comes as JSON, followed by the mark of a null if it is one.
#[derive(Default)]
pub struct Collect {
    /// The arrays, one after another. Each is closed again after every value.
    text: Buffer,
    spans: Vec<Span>,
}

impl FinalAccumulator for Collect {
    fn begin_group(&mut self) -> Result<(), AggregateError> {
        self.spans.push(Span::new(self.text.len(), self.text.len() + 2));
        self.text.extend(b"[]");
        Ok(())
    }

    fn merge(&mut self, value: &[u8]) -> Result<(), AggregateError> {
        let Some(array) = self.spans.last_mut().filter(|_| value.last() != Some(&NULL_PART)) else { return Ok(()) };
        self.text.truncate(self.text.len() - 1);
        if array.len > 2 {
            self.text.push(b',');
        }
        self.text.extend(value);
        self.text.push(b']');
        *array = Span::new(array.start as usize, self.text.len());
        if array.len as usize > MAX_RECORD_BYTES { Err(AggregateError::CollectionTooLarge) } else { Ok(()) }
    }

    fn memory_bytes(&self) -> usize {
        self.text.len()
    }

    fn finish(&mut self) -> Result<Column, AggregateError> {
        let Collect { text, spans } = std::mem::take(self);
        Ok(Column::Spans(Spans {
            bytes: arrow_buffer::Buffer::from_vec(text.into_padded_vec()),
            spans,
            quotes: Quotes::Never,
        }))
    }
}
