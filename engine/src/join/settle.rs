//! Accounts for a table's own rows, once all the records that could match them have been past.

use tenon_model::{Marks, Result, Side, Tally};

use super::probe::{Joiner, Lane};
use crate::pipeline::{Crew, Ticket, Turnstile};
use crate::record::hash_key;
use crate::table::Table;

/// How other programs spell null. When these match, someone has probably forgotten `--null`.
const NULL_LOOKALIKES: [&[u8]; 3] = [b"\\N", b"NULL", b"null"];

impl Joiner<'_> {
    /// Returns the marks that the rows it writes have made in later links' tables.
    pub fn settle(&self, table: &Table, mut marks: Marks, crew: Crew, tally: &mut Tally) -> Result<Vec<Marks>> {
        let (side, account) = (self.join.table_side, tally.account(self.join.account));
        for key in NULL_LOOKALIKES {
            if table.find(key).is_some_and(|slot| marks.matched(table.number_at(table.first_row(slot)))) {
                account.evidence.null_lookalike.add(hash_key(key), key, 1);
            }
        }
        let mut counts = table.counts;
        counts.matched = table.count_matched(&marks);
        let without_partner = table.rows as u64 - counts.matched - counts.superseded;
        let unmatched_matter = !self.unmatched[side].is_empty() || self.position_field[side].is_some();
        let must_visit = side == Side::Left || self.join.count_hits || unmatched_matter && without_partner > 0;
        if !must_visit {
            counts.unmatched = without_partner - counts.null_key;
            account.counts[side] += counts;
            return Ok(Vec::new());
        }

        table.spread_marks(&mut marks);
        counts.null_key = 0;
        account.counts[side] += counts;
        let turns = Turnstile::default();
        let settle_chunk = |lane: &mut Lane, chunk: &_, ticket: &Ticket| {
            table.visit(chunk, |entry| {
                let (record, key) = (entry.record, entry.record.key().unwrap_or_default());
                if !marks.matched(entry.number) {
                    return self.note_unmatched(side, hash_key(key), record, lane, ticket);
                }
                if side == Side::Left && self.pair.is_some() && marks.matched_again(entry.number) {
                    self.note_multiplied(hash_key(key), record, lane);
                }
                if marks.hits(entry.number) > 0 {
                    let rows = self.rows_of_key(table, key, marks.hits(entry.number));
                    self.account(lane).evidence.note_hot(rows, key);
                }
                self.matched[side].iter().try_for_each(|layout| self.emit_alone(layout, record, lane, ticket))
            })?;
            self.end_block(lane, ticket)
        };
        let mut later_marks = Vec::new();
        let lanes = crew.for_each(&table.chunks, || self.lane(None, &turns), settle_chunk)?;
        lanes.into_iter().try_for_each(|lane| lane.finish_into(tally, &mut later_marks)).map(|()| later_marks)
    }

    /// How many rows a key gives, or for a join without pairs, how many left rows have it.
    fn rows_of_key(&self, table: &Table, key: &[u8], hits: u64) -> u64 {
        let own_rows = table.find(key).map_or(1, |slot| 1 + table.later_rows(slot).len() as u64);
        match self.join.table_side {
            _ if self.pair.is_some() => hits * own_rows,
            Side::Left => own_rows,
            Side::Right => hits,
        }
    }
}
