//! Counts the rows that go into groups: as matched, or as having a null key if any part of their key is null.

use tenon_model::{Counts, NULL_PART, OperatorId, Result};

use crate::batch::Batch;
use crate::pipeline::{BatchOperator, Downstream};
use crate::record::Record;

pub struct CountRows(pub OperatorId);

impl BatchOperator for CountRows {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        let has_null = |record: Record| record.key().is_none() || record.padded(0).holds(|byte| byte == NULL_PART);
        let null_keys = if batch.has_whole_keys {
            0
        } else if batch.shares_records() {
            let is_null: Vec<bool> = batch.records().map(|(_, record)| has_null(record)).collect();
            batch.record_numbers.iter().filter(|&&record| is_null[record as usize]).count()
        } else {
            batch.records().filter(|&(_, record)| has_null(record)).count()
        };
        let counts = &mut downstream.counts(self.0).counts.left;
        *counts += batch.counts;
        counts.null_key += null_keys as u64;
        counts.matched += (batch.rows() - null_keys) as u64;
        batch.counts = Counts { read: batch.rows() as u64, ..Counts::default() };
        downstream.push(batch)
    }
}
