//! The aggregates that need all of a group's values in one place: `count_distinct` and `collect`.

use std::sync::Arc;

use arrow_array::Int64Array;
use tenon_model::{IoMetrics, MAX_RECORD_BYTES, NULL_PART, Result};
use tenon_scalar::Buffer;

use super::accumulator::{AggregateError, FinalAccumulator};
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::expr::column::{Column, Quotes, Spans};
use crate::group::sorter::Sorter;
use crate::key_table::KeyTable;
use crate::record::{Record, Span};

/// Finds the distinct *pairs* of a group's number and a value: in a hash table while they fit, and otherwise by sorting.
pub struct CountDistinct<'a> {
    pairs: KeyTable,
    max_bytes: usize,
    /// The pairs that have been moved out of the table. The same one may be here several times.
    overflow: Sorter<'a>,
    has_overflowed: bool,
    /// For each group. Empty until the first is finished.
    counts: Vec<i64>,
    group_count: usize,
    latest: Batch,
}

impl<'a> CountDistinct<'a> {
    pub fn new(TaskContext { temp, budget, control }: TaskContext<'a>) -> Self {
        CountDistinct {
            pairs: KeyTable::default(),
            max_bytes: budget.bytes as usize / 2,
            overflow: Sorter::new(1, 0, budget.divide(2), temp, control),
            has_overflowed: false,
            counts: Vec::new(),
            group_count: 0,
            latest: Batch { fields: 1, ..Batch::default() },
        }
    }

    fn move_to_overflow(&mut self) -> Result<()> {
        for (_, pair) in self.pairs.keys() {
            self.overflow.add(Record { bytes: &pair, spans: &[Span::new(0, pair.len())] })?;
        }
        self.pairs.clear();
        self.has_overflowed = true;
        Ok(())
    }

    fn count(&mut self) -> Result<Vec<i64>> {
        let mut counts = vec![0; self.group_count];
        let mut count = |pair: &[u8]| {
            counts[u32::from_le_bytes(*pair.first_chunk().expect("a pair starts with its group")) as usize] += 1;
        };
        if self.has_overflowed {
            self.move_to_overflow()?;
            self.overflow.sort(&mut IoMetrics::default())?;
            let mut last = Vec::new();
            while let Some(pair) = self.overflow.next()? {
                if pair.field(0) != last {
                    pair.field(0).clone_into(&mut last);
                    count(&last);
                }
            }
        }
        self.pairs.keys().for_each(|(_, pair)| count(&pair));
        Ok(counts)
    }
}

impl FinalAccumulator for CountDistinct<'_> {
    fn merge(&mut self, batch: &Batch, field: usize, groups: &[u32], group_count: usize) -> Result<(), AggregateError> {
        self.group_count = group_count;
        self.latest.reset();
        for ((_, record), group) in
            batch.records().zip(groups).filter(|((_, record), _)| record.field(field) != [NULL_PART])
        {
            self.latest.add_field(|out| {
                out.extend(&group.to_le_bytes());
                out.append(record.padded(field));
            });
        }
        self.latest.hash_keys();
        self.pairs.number_records(&self.latest, &mut Vec::new());
        if self.pairs.memory_bytes() > self.max_bytes {
            self.move_to_overflow()?;
        }
        Ok(())
    }

    /// The pairs have a budget of their own.
    fn memory_bytes(&self) -> usize {
        self.group_count * size_of::<i64>()
    }

    fn finish(&mut self, groups: &[u32]) -> Result<Column, AggregateError> {
        if self.counts.is_empty() {
            self.counts = self.count()?;
        }
        Ok(Column::Arrow(Arc::new(Int64Array::from_iter_values(
            groups.iter().map(|&group| self.counts[group as usize]),
        ))))
    }

    fn clear(&mut self) {
        self.pairs.clear();
        self.overflow.clear();
        self.counts.clear();
        (self.has_overflowed, self.group_count) = (false, 0);
    }
}

/// Each value comes as JSON, followed by the mark of a null if it is one. All values of a group come together.
#[derive(Default)]
pub struct Collect {
    /// The arrays, one after another. Each is closed again after every value.
    text: Buffer,
    spans: Vec<Span>,
}

impl FinalAccumulator for Collect {
    fn merge(&mut self, batch: &Batch, field: usize, groups: &[u32], _: usize) -> Result<(), AggregateError> {
        for ((_, record), &group) in batch.records().zip(groups) {
            if group as usize == self.spans.len() {
                self.spans.push(Span::new(self.text.len(), self.text.len() + 2));
                self.text.extend(b"[]");
            }
            let (array, value) = (&mut self.spans[group as usize], record.field(field));
            if value.last() == Some(&NULL_PART) {
                continue;
            }
            self.text.truncate(self.text.len() - 1);
            if array.len > 2 {
                self.text.push(b',');
            }
            self.text.extend(value);
            self.text.push(b']');
            *array = Span::new(array.start as usize, self.text.len());
            if array.len as usize > MAX_RECORD_BYTES {
                return Err(AggregateError::CollectionTooLarge(group));
            }
        }
        Ok(())
    }

    fn memory_bytes(&self) -> usize {
        self.text.len()
    }

    fn finish(&mut self, groups: &[u32]) -> Result<Column, AggregateError> {
        Ok(Column::Spans(Spans::build(groups.len(), 0..groups.len(), Quotes::Never, |nth, out| {
            out.extend(self.spans.get(groups[nth] as usize).map_or(b"[]", |array| array.of(&self.text)));
            true
        })))
    }

    fn clear(&mut self) {
        *self = Collect::default();
    }
}
