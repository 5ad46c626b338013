//! Tests a join's further condition, between *match* and *materialize*: of the build rows with a probe row's key, only
//! those that pass are its partners.

use tenon_model::{JoinCondition, Result, Side};

use super::materialize::arrange;
use crate::batch::Batch;
use crate::hash_table::table::{JoinHashTable, Partners};
use crate::output::sink::RowSinks;
use crate::output::template::CompiledTemplate;
use crate::projection::record_rows::RecordEvaluator;
use crate::record::Span;
use crate::sequencer::BatchNumber;

/// Pairs are tested in batches of at most about this size.
const TESTED_BYTES: usize = 128 << 10;
/// Once so many pairs have passed, the probe rows after them wait until these have been written.
const MAX_PASSED: usize = 64 << 10;

pub struct PairFilter<'a> {
    condition: &'a JoinCondition,
    probe_side: Side,
    operands: CompiledTemplate,
    evaluator: RecordEvaluator<'a>,
    /// The pairs that wait to be tested: their operands, and each one's probe row and build row.
    waiting: Batch,
    pairs: Vec<(usize, u64)>,
    /// The build rows that have passed, and how many those are for each probe row.
    passed: Vec<u64>,
    counts: Vec<usize>,
}

impl<'a> PairFilter<'a> {
    pub fn new(condition: &'a JoinCondition, probe_side: Side) -> Self {
        PairFilter {
            condition,
            probe_side,
            operands: CompiledTemplate::new(&condition.operands, &RowSinks::new()),
            evaluator: RecordEvaluator::new(&condition.test),
            waiting: Batch::default(),
            pairs: Vec::new(),
            passed: Vec::new(),
            counts: Vec::new(),
        }
    }

    /// `candidates` are those of the batch's rows from `first` on. Returns the partners of some or all of these rows.
    pub fn partners(
        &mut self,
        batch: &Batch,
        first: usize,
        table: &JoinHashTable,
        candidates: &[Option<Partners>],
        number: &BatchNumber,
    ) -> Result<Vec<Option<Partners<'_>>>> {
        let mut spans = vec![Span::NULL; table.fields];
        self.passed.clear();
        self.counts.clear();
        for (nth, own) in candidates.iter().enumerate() {
            if self.passed.len() > MAX_PASSED {
                break;
            }
            self.counts.push(0);
            for offset in own.iter().flat_map(Partners::offsets) {
                let records =
                    arrange(self.probe_side, batch.record(first + nth), table.entry(offset, &mut spans).record);
                self.operands.add_record(&records, &mut self.waiting);
                self.pairs.push((nth, offset as u64));
                if self.waiting.bytes.len() + 8 * self.waiting.spans.len() > TESTED_BYTES {
                    number.check()?;
                    self.test_waiting()?;
                    if self.condition.picks_one && self.counts[nth] > 0 {
                        break;
                    }
                }
            }
        }
        self.test_waiting()?;
        let mut rest = self.passed.as_slice();
        let partners = |&count: &usize| {
            let (&first, later) = rest.split_off(..count)?.split_first()?;
            Some(Partners { first: first as usize, later })
        };
        Ok(self.counts.iter().map(partners).collect())
    }

    fn test_waiting(&mut self) -> Result<()> {
        if self.pairs.is_empty() {
            return Ok(());
        }
        for &pair in &self.evaluator.evaluate(&self.waiting)?.source_rows {
            let (nth, offset) = self.pairs[pair as usize];
            if !self.condition.picks_one || self.counts[nth] == 0 {
                self.counts[nth] += 1;
                self.passed.push(offset);
            }
        }
        self.waiting.reset();
        self.pairs.clear();
        Ok(())
    }
}
