//! The reduce side of an aggregation: merges the sorted partial results of each group, and emits the final ones.

use arrow_array::ArrayRef;
use tenon_model::{
    DataType, FIRST_STATE_FIELD, Failure, FinalAggregate, MAX_RECORD_BYTES, NULL_PART, Position, Remedy, Result,
};
use tenon_scalar::{Buffer, TOO_LARGE, Value, key_parts, read_ordinal_key, show_key};

use super::accumulator::{AggregateError, FinalAccumulator};
use super::functions::final_accumulator;
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::expr::column::{Column, Quotes, Spans};
use crate::expr::ordinals::from_ordinals;
use crate::expr::rows::Rows;
use crate::group::sorter::Sorter;
use crate::output::template::CompiledTemplate;
use crate::pipeline::Downstream;
use crate::projection::field::RecordBuffer;
use crate::projection::projector::Projector;
use crate::record::Span;

/// Results are evaluated and written in batches of about this size.
const RESULT_BATCH_BYTES: usize = 64 << 10;

pub struct GroupMerger<'a> {
    plan: &'a FinalAggregate,
    accumulators: Vec<Box<dyn FinalAccumulator + 'a>>,
    /// The keys of the groups whose results are not yet written.
    key_bytes: Buffer,
    keys: Vec<Span>,
    projector: Projector<'a>,
    batch: Batch,
}

impl<'a> GroupMerger<'a> {
    /// `context` has the memory that all the aggregates may take together.
    pub fn new(plan: &'a FinalAggregate, context: TaskContext<'a>) -> Result<Self> {
        let context = TaskContext { budget: context.budget.divide(plan.aggregates.len().max(1)), ..context };
        Ok(GroupMerger {
            plan,
            accumulators: plan.aggregates.iter().map(|aggregate| final_accumulator(aggregate, context)).collect(),
            key_bytes: Buffer::default(),
            keys: Vec::new(),
            projector: Projector::new(&plan.results)?,
            batch: Batch::default(),
        })
    }

    pub fn run(mut self, sorted: &mut Sorter, template: &CompiledTemplate, downstream: &mut Downstream) -> Result<()> {
        while let Some(record) = sorted.next()? {
            let key = record.padded(0);
            let is_new = self.keys.last().is_none_or(|last| last.padded_in(self.key_bytes.padded()) != key);
            if is_new {
                let state_bytes: usize = self.accumulators.iter().map(|accumulator| accumulator.memory_bytes()).sum();
                if self.key_bytes.len() + 8 * self.keys.len() + state_bytes > RESULT_BATCH_BYTES {
                    self.emit_results(template, downstream)?;
                }
                self.keys.push(Span::new(self.key_bytes.len(), self.key_bytes.len() + key.len()));
                self.key_bytes.append(key);
            }
            let merged = (FIRST_STATE_FIELD..).zip(&mut self.accumulators).try_for_each(|(field, accumulator)| {
                if is_new {
                    accumulator.begin_group()?;
                }
                accumulator.merge(record.field(field))
            });
            merged.map_err(|error| self.explain(error))?;
        }
        self.emit_results(template, downstream)
    }

    fn emit_results(&mut self, template: &CompiledTemplate, downstream: &mut Downstream) -> Result<()> {
        downstream.number.check()?;
        let mut columns = self.key_columns();
        let results: Result<Vec<_>, _> = self.accumulators.iter_mut().map(|accumulator| accumulator.finish()).collect();
        columns.extend(results.map_err(|error| self.explain(error))?);

        let batch = &mut self.batch;
        batch.reset();
        let results = Results { columns, count: self.keys.len() };
        self.projector.project(&results, RecordBuffer { spans: &mut batch.spans, made: &mut batch.bytes, base: 0 })?;
        self.projector.finish(batch)?;
        self.keys.clear();
        self.key_bytes.clear();
        batch.records().try_for_each(|(_, record)| downstream.emit_one(template, record))
    }

    /// Reads the keys back into one column for each part.
    fn key_columns(&self) -> Vec<Column> {
        let count = self.keys.len();
        let mut remaining: Vec<_> = self.keys.iter().map(|key| key_parts(key.of(&self.key_bytes))).collect();
        let column = |data_type: &DataType| {
            let parts: Vec<&[u8]> = remaining.iter_mut().map(|parts| parts.next().unwrap_or_default()).collect();
            if !data_type.is_held_as_text() {
                let ordinals = parts.into_iter().map(read_ordinal_key).collect();
                return Column::Arrow(from_ordinals(&ordinals, data_type, |_| {
                    unreachable!("each key came from this type")
                }));
            }
            let quotes = if *data_type == DataType::Number { Quotes::UnlessFinite } else { Quotes::Always };
            Column::Spans(Spans::build(count, 0..count, quotes, |group, out| {
                out.extend(parts[group]);
                parts[group] != [NULL_PART]
            }))
        };
        self.plan.key_types.iter().map(column).collect()
    }

    fn explain(&self, error: AggregateError) -> Failure {
        let key = |group: usize| show_key(self.keys[group].of(&self.key_bytes));
        match error {
            AggregateError::SumTooLarge(group) => Failure::data(format!(
                "the sum of the group {} is too large to be exact: it must be {TOO_LARGE}, and fit its type",
                key(group)
            ))
            .with_remedy(Remedy::CastResult),
            AggregateError::CollectionTooLarge => {
                let (key, limit) = (key(self.keys.len() - 1), MAX_RECORD_BYTES >> 20);
                Failure::data(format!("collect() of the group {key} is over {limit} MiB, the limit for a record"))
                    .with_remedy(Remedy::LimitOrPipeGroup)
            }
            AggregateError::Other(failure) => failure,
        }
    }
}

/// Finished groups, as a table: the parts of the key, then the aggregates.
struct Results {
    columns: Vec<Column>,
    count: usize,
}

impl Rows for Results {
    fn count(&self) -> usize {
        self.count
    }

    #[inline]
    fn value<'a>(&'a self, row: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        if let Column::Spans(text) = &self.columns[column] { text.value(row) } else { Value::Null }
    }

    fn array(&self, column: usize) -> Option<&ArrayRef> {
        if let Column::Arrow(array) = &self.columns[column] { Some(array) } else { None }
    }

    fn position(&self, _: usize) -> Position {
        Position::NONE
    }

    fn whole(&self, _: usize) -> Vec<u8> {
        Vec::new()
    }
}
