//! The reduce side of an aggregation: merges the partial results of each group, and emits the final ones.
//!
//! A partition's groups are merged in a hash table. If they do not fit there, or if an aggregate needs its values in
//! order, the records are sorted first, and the table then holds only a few groups at a time.

use tenon_model::{Counts, FIRST_STATE_FIELD, Failure, FinalAggregate, MAX_RECORD_BYTES, Remedy, Result};
use tenon_scalar::{TOO_LARGE, show_key};

use super::accumulator::{AggregateError, FinalAccumulator};
use super::functions::final_accumulator;
use super::results::{Results, key_columns};
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::group::sorter::Sorter;
use crate::key_table::KeyTable;
use crate::output::template::CompiledTemplate;
use crate::pipeline::Downstream;
use crate::projection::field::RecordBuffer;
use crate::projection::projector::Projector;
use crate::record::hash_padded;

/// Sorted records are merged, and results are written, in batches of about this size.
const BATCH_BYTES: usize = 128 << 10;
/// Up to this many groups are written in the order of their keys, so that a small result is the same on every run.
const MAX_SORTED_GROUPS: usize = 1024;

pub struct GroupMerger<'a> {
    plan: &'a FinalAggregate,
    groups: KeyTable,
    accumulators: Vec<Box<dyn FinalAccumulator + 'a>>,
    /// The group of each record of the current batch.
    record_groups: Vec<u32>,
    projector: Projector<'a>,
    results: Batch,
}

impl<'a> GroupMerger<'a> {
    /// `context` has the memory that the holistic aggregates may take together.
    pub fn new(plan: &'a FinalAggregate, context: TaskContext<'a>) -> Result<Self> {
        let holistic = plan.aggregates.iter().filter_map(|aggregate| aggregate.holistic_field()).count();
        let context = TaskContext { budget: context.budget.divide(holistic.max(1)), ..context };
        Ok(GroupMerger {
            plan,
            groups: KeyTable::default(),
            accumulators: plan.aggregates.iter().map(|aggregate| final_accumulator(aggregate, context)).collect(),
            record_groups: Vec::new(),
            projector: Projector::new(&plan.results)?,
            results: Batch::default(),
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.groups.memory_bytes() + self.accumulators.iter().map(|own| own.memory_bytes()).sum::<usize>()
    }

    pub fn merge(&mut self, batch: &Batch) -> Result<()> {
        self.groups.number_records(batch, &mut self.record_groups);
        let merged = (FIRST_STATE_FIELD..).zip(&mut self.accumulators).try_for_each(|(field, accumulator)| {
            accumulator.merge(batch, field, &self.record_groups, self.groups.len())
        });
        merged.map_err(|error| self.explain(error, &[]))
    }

    /// Merges records in which all of one group come together, and emits their results.
    pub fn merge_sorted(
        &mut self,
        sorted: &mut Sorter,
        template: &CompiledTemplate,
        downstream: &mut Downstream,
    ) -> Result<()> {
        let mut batch = Batch { fields: FIRST_STATE_FIELD + self.accumulators.len(), ..Batch::default() };
        let (mut last_key, mut is_full) = (Vec::new(), false);
        while let Some(record) = sorted.next()? {
            let ends_results = is_full && record.field(0) != last_key;
            if ends_results || batch.bytes.len() + 8 * batch.spans.len() > BATCH_BYTES {
                batch.hash_keys();
                self.merge(&batch)?;
                batch.reset();
                is_full = !ends_results && self.memory_bytes() > BATCH_BYTES;
                downstream.number.check()?;
            }
            if ends_results {
                self.emit_results(template, downstream)?;
            } else if is_full {
                record.field(0).clone_into(&mut last_key);
            }
            (0..batch.fields).for_each(|field| batch.add_field(|out| out.append(record.padded(field))));
        }
        batch.hash_keys();
        self.merge(&batch)?;
        self.emit_results(template, downstream)
    }

    /// Writes the result of every group, and forgets the groups.
    pub fn emit_results(&mut self, template: &CompiledTemplate, downstream: &mut Downstream) -> Result<()> {
        if self.plan.key_types.is_empty() && self.groups.is_empty() {
            // The aggregates of no rows have a result too.
            self.groups.number_all(|_| b""[..].into(), |_, key| hash_padded(key), &mut [0]);
            self.merge(&Batch { fields: 1, ..Batch::default() })?;
        }
        let mut groups = Vec::from_iter(0..self.groups.len() as u32);
        if groups.len() <= MAX_SORTED_GROUPS {
            groups.sort_unstable_by_key(|&group| self.groups.key(group).1.bytes());
        }
        for groups in groups.chunks((BATCH_BYTES * groups.len() / self.memory_bytes().max(1)).max(1)) {
            downstream.number.check()?;
            let finished: Result<Vec<_>, _> = self.accumulators.iter_mut().map(|own| own.finish(groups)).collect();
            let mut columns = finished.map_err(|error| self.explain(error, groups))?;
            columns.extend(key_columns(groups.iter().map(|&group| self.groups.key(group).1), &self.plan.key_types));

            let batch = &mut self.results;
            batch.reset();
            let out = RecordBuffer { spans: &mut batch.spans, made: &mut batch.bytes, base: 0 };
            self.projector.project(&Results { columns, count: groups.len() }, out)?;
            self.projector.finish(batch)?;
            if let Some(id) = self.plan.counted_as {
                downstream.counts(id).counts.left += Counts { matched: batch.len() as u64, ..batch.counts };
            }
            batch.records().try_for_each(|(_, record)| downstream.emit_one(template, record))?;
        }
        self.groups.clear();
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.clear());
        Ok(())
    }

    /// `finishing` are the groups whose results were being made.
    fn explain(&self, error: AggregateError, finishing: &[u32]) -> Failure {
        let key = |group: u32| show_key(&self.groups.key(group).1);
        match error {
            AggregateError::SumTooLarge(nth) => Failure::data(format!(
                "the sum of the group {} is too large to be exact: it must be {TOO_LARGE}, and fit its type",
                key(finishing[nth])
            ))
            .with_remedy(Remedy::CastResult),
            AggregateError::CollectionTooLarge(group) => {
                let (key, limit) = (key(group), MAX_RECORD_BYTES >> 20);
                Failure::data(format!("collect() of the group {key} is over {limit} MiB, the limit for a record"))
                    .with_remedy(Remedy::LimitOrPipeGroup)
            }
            AggregateError::Other(failure) => failure,
        }
    }
}
