//! Accounts for a table's own rows, once all the records that could match them have been past.

use tenon_model::{MatchBitmap, Result, Side, TaskMetrics};

use super::probe::{Joiner, ThreadState};
use crate::hash_table::JoinHashTable;
use crate::record::hash_key;
use crate::sequencer::{BatchNumber, Sequencer};
use crate::thread_pool::ThreadPool;

/// How other programs spell null. When these match, someone has probably forgotten `--null`.
const NULL_LOOKALIKES: [&[u8]; 3] = [b"\\N", b"NULL", b"null"];

impl Joiner<'_> {
    /// Returns the matches that the rows it writes have made in later links' tables.
    pub fn settle(
        &self,
        table: &JoinHashTable,
        mut matches: MatchBitmap,
        pool: ThreadPool,
        metrics: &mut TaskMetrics,
    ) -> Result<Vec<MatchBitmap>> {
        let (side, account) = (self.join.build_side, metrics.operator(self.join.id));
        for key in NULL_LOOKALIKES {
            if table.find(key).is_some_and(|slot| matches.matched(table.number_at(table.first_row(slot)))) {
                account.diagnostics.null_lookalike.add(hash_key(key), key, 1);
            }
        }
        let mut counts = table.counts;
        counts.matched = table.count_matched(&matches);
        let without_partner = table.rows as u64 - counts.matched - counts.superseded;
        let unmatched_matter = !self.unmatched[side].is_empty() || self.position_field[side].is_some();
        let must_visit = side == Side::Left || self.join.count_hits || unmatched_matter && without_partner > 0;
        if !must_visit {
            counts.unmatched = without_partner - counts.null_key;
            account.counts[side] += counts;
            return Ok(Vec::new());
        }

        table.spread_marks(&mut matches);
        counts.null_key = 0;
        account.counts[side] += counts;
        let sequencer = Sequencer::default();
        let settle_chunk = |thread: &mut ThreadState, chunk: &_, batch_number: &BatchNumber| {
            table.visit(chunk, |entry| {
                let (record, key) = (entry.record, entry.record.key().unwrap_or_default());
                if !matches.matched(entry.number) {
                    return self.note_unmatched(side, hash_key(key), record, thread, batch_number);
                }
                if side == Side::Left && self.pair.is_some() && matches.matched_again(entry.number) {
                    self.note_multiplied(hash_key(key), record, thread);
                }
                if matches.hits(entry.number) > 0 {
                    let rows = self.rows_of_key(table, key, matches.hits(entry.number));
                    self.operator(thread).diagnostics.note_hot(rows, key);
                }
                self.matched[side].iter().try_for_each(|layout| self.emit_alone(layout, record, thread, batch_number))
            })?;
            self.end_batch(thread, batch_number)
        };
        let mut later_marks = Vec::new();
        let threads = pool.for_each(&table.chunks, || self.thread(None, &sequencer), settle_chunk)?;
        threads.into_iter().try_for_each(|thread| thread.finish_into(metrics, &mut later_marks)).map(|()| later_marks)
    }

    /// How many rows a key gives, or for a join without pairs, how many left rows have it.
    fn rows_of_key(&self, table: &JoinHashTable, key: &[u8], hits: u64) -> u64 {
        let own_rows = table.find(key).map_or(1, |slot| 1 + table.later_rows(slot).len() as u64);
        match self.join.build_side {
            _ if self.pair.is_some() => hits * own_rows,
            Side::Left => own_rows,
            Side::Right => hits,
        }
    }
}
