//! The operator that filters records and computes from them. What it does not read, it copies as it has come.
//!
//! For the row `name, price * qty` after a join, the incoming record is `[key, name as a finished cell, price, qty]`.
//! The operator computes `[key, the product as a cell]`, and its template puts the row together from both.

use tenon_model::{Counts, Project, Result, Sides};

use crate::batch::Batch;
use crate::output::sink::RowSinks;
use crate::output::template::CompiledTemplate;
use crate::pipeline::{BatchOperator, Downstream};
use crate::projection::record_rows::RecordEvaluator;

pub struct ProjectOperator<'a> {
    plan: &'a Project,
    evaluator: Option<RecordEvaluator<'a>>,
    template: CompiledTemplate,
    /// For the next operator.
    output: Batch,
}

impl<'a> ProjectOperator<'a> {
    pub fn new(plan: &'a Project, sinks: &RowSinks) -> Self {
        ProjectOperator {
            plan,
            evaluator: plan.evaluation.as_ref().map(RecordEvaluator::new),
            template: CompiledTemplate::new(&plan.template, sinks),
            output: Batch::default(),
        }
    }
}

impl BatchOperator for ProjectOperator<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        let evaluator = self.evaluator.as_mut().filter(|_| !batch.is_empty());
        let mut computed = evaluator.map(|evaluator| evaluator.evaluate(batch)).transpose()?;
        let kept = computed.as_ref().map_or(batch.len(), |computed| computed.len());
        if let Some(id) = self.plan.counted_as {
            let filtered = (batch.len() - kept) as u64;
            let counts = &mut downstream.counts(id).counts.left;
            *counts += Counts { read: batch.counts.read - filtered, ..batch.counts };
            *counts += Counts { matched: kept as u64, filtered, ..Counts::default() };
        }
        let output = &mut self.output;
        output.reset();
        if let Some(computed) = &mut computed {
            output.columns.append(&mut computed.columns);
            downstream.outcome.metrics.note_null_words(std::mem::take(&mut computed.null_words));
        }
        for nth in 0..kept {
            let (row, right) = match &computed {
                Some(computed) => (computed.source_rows[nth] as usize, computed.record(nth)),
                None => (nth, Default::default()),
            };
            let records = Sides { left: batch.record(row), right };
            downstream.source_row = batch.source_rows.get(row).copied();
            if self.template.feeds_operator {
                self.template.add_record(&records, output);
                output.source_rows.extend(downstream.source_row);
            } else {
                downstream.emit(&self.template, &records)?;
            }
        }
        if output.spans.is_empty() {
            return Ok(());
        }
        output.hash_keys();
        output.counts.read = kept as u64;
        downstream.push(output)
    }
}
