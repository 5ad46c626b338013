//! Counts the rows that go into groups: as matched, or as having a null key if any part of their key is null.

use tenon_model::{NULL_PART, OperatorId, Result};

use crate::batch::Batch;
use crate::pipeline::{BatchOperator, Downstream};

pub struct CountRows(pub OperatorId);

impl BatchOperator for CountRows {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        let null_keys = batch.records().filter(|(_, record)| record.padded(0).holds(|byte| byte == NULL_PART)).count();
        let counts = &mut downstream.counts(self.0).counts.left;
        *counts += batch.counts;
        counts.null_key += null_keys as u64;
        counts.matched += (batch.len() - null_keys) as u64;
        downstream.push(batch)
    }
}
