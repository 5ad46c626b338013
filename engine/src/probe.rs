//! The one hash join. Broadcast and shuffle differ only in which records reach it.

use tenon_model::{Join, Marks, Result, Side, Sides, Tally};

use crate::output::{Layout, Sinks, Writer};
use crate::pipeline::{Crew, Source, Ticket, Turnstile};
use crate::record::{Block, Record, Span, hash_key};
use crate::table::{LOOKAHEAD, Slot, Table};

/// How other programs spell null. When these match, someone has probably forgotten `--null`.
const NULL_LOOKALIKES: [&[u8]; 3] = [b"\\N", b"NULL", b"null"];

/// A join and the sinks of one attempt at it.
pub struct Joiner<'a> {
    pub join: &'a Join,
    sinks: &'a Sinks<'a>,
    /// Write rows in the order of the records that give them.
    ordered: bool,
    pair: Option<Layout>,
    matched: Sides<Option<Layout>>,
    unmatched: Sides<Vec<Layout>>,
    position_field: Sides<Option<usize>>,
}

/// What one thread has written and counted.
pub struct Lane<'a> {
    pub writer: Writer<'a>,
    pub tally: Tally,
}

impl Lane<'_> {
    /// Takes note of what reading found in a block of `side`.
    pub fn begin_block(&mut self, side: Side, block: &Block) {
        self.tally.counts[side] += block.counts;
        self.writer.write_rejects(side, block);
    }

    pub fn finish_into(mut self, tally: &mut Tally) -> Result<()> {
        self.writer.flush()?;
        self.tally.rows_written += self.writer.rows_written;
        tally.merge(self.tally);
        Ok(())
    }
}

/// Whether streamed records are meeting their partners for the first time.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    First,
    /// They have been accounted for, and only give more pairs.
    Again,
}

struct Prober<'a> {
    lane: Lane<'a>,
    marks: Marks,
    candidates: Vec<Slot>,
    spans: Vec<Span>,
}

impl<'a> Joiner<'a> {
    pub fn new(join: &'a Join, sinks: &'a Sinks<'a>, ordered: bool) -> Self {
        Joiner {
            join,
            sinks,
            ordered,
            pair: join.pair.as_ref().map(|template| sinks.prepare(template)),
            matched: Sides::from_fn(|side| join.matched[side].as_ref().map(|template| sinks.prepare(template))),
            unmatched: Sides::from_fn(|side| {
                join.unmatched[side].iter().map(|template| sinks.prepare(template)).collect()
            }),
            position_field: Sides::from_fn(|side| join.scans[side].position_field()),
        }
    }

    pub fn lane<'l>(&'l self, turns: &'l Turnstile) -> Lane<'l> {
        Lane { writer: self.sinks.writer(self.ordered.then_some(turns)), tally: Tally::default() }
    }

    /// Streams `source` past `table`, and returns which of the table's keys it matched.
    pub fn probe(
        &self,
        table: &Table,
        source: &dyn Source,
        crew: Crew,
        pass: Pass,
        tally: &mut Tally,
    ) -> Result<Marks> {
        let turns = Turnstile::default();
        let new_prober = || Prober {
            lane: self.lane(&turns),
            marks: Marks::new(table.rows, self.join.count_hits),
            candidates: Vec::new(),
            spans: vec![Span::NULL; table.fields],
        };
        let probers = crew.for_each_block(source, new_prober, |prober, block, ticket| {
            self.probe_block(table, prober, block, pass, ticket)?;
            prober.lane.writer.end_block(ticket)
        })?;
        let mut marks = Marks::default();
        for prober in probers {
            marks.merge(prober.marks);
            prober.lane.finish_into(tally)?;
        }
        Ok(marks)
    }

    fn probe_block(
        &self,
        table: &Table,
        prober: &mut Prober,
        block: &Block,
        pass: Pass,
        ticket: &Ticket,
    ) -> Result<()> {
        let Prober { lane, marks, candidates, spans } = prober;
        let side = self.join.table_side.other();
        let alone = self.matched[side].as_ref().filter(|_| pass == Pass::First);
        let mut matched = 0;
        lane.begin_block(side, block);
        table.find_candidates(&block.hashes, candidates);
        for (index, (hash, record)) in block.records().enumerate() {
            if let Some(&ahead) = candidates.get(index + LOOKAHEAD) {
                table.prefetch_candidate(ahead);
            }
            let Some(slot) = record.key().and_then(|key| table.confirm(candidates[index], hash, key)) else {
                self.note_unmatched(side, hash, record, lane, ticket)?;
                continue;
            };
            matched += 1;
            let first = table.entry(table.first_row(slot), spans);
            marks.mark(first.number);
            if let Some(layout) = &self.pair {
                lane.writer.write(layout, arrange(side, record, first.record), ticket)?;
                let later_rows = table.later_rows(slot);
                if !later_rows.is_empty() {
                    if side == Side::Left && pass == Pass::First {
                        note_multiplied(hash, record, &mut lane.tally);
                    }
                    self.write_later_pairs(table, later_rows, record, spans, lane, ticket)?;
                }
            } else if let Some(layout) = alone {
                lane.writer.write_alone(layout, record, ticket)?;
            }
        }
        if pass == Pass::First {
            lane.tally.counts[side].matched += matched;
        }
        Ok(())
    }

    fn write_later_pairs(
        &self,
        table: &Table,
        offsets: &[u64],
        record: Record,
        spans: &mut [Span],
        lane: &mut Lane,
        ticket: &Ticket,
    ) -> Result<()> {
        const AHEAD: usize = 8;
        let Some(layout) = self.pair.as_ref().filter(|layout| !layout.is_only_counted()) else {
            lane.writer.rows_written += offsets.len() as u64;
            return Ok(());
        };
        offsets.iter().take(AHEAD).for_each(|&offset| table.prefetch_row(offset as usize));
        for (index, &offset) in offsets.iter().enumerate() {
            if let Some(&ahead) = offsets.get(index + AHEAD) {
                table.prefetch_row(ahead as usize);
            }
            let partner = table.entry(offset as usize, spans).record;
            lane.writer.write(layout, arrange(self.join.table_side.other(), record, partner), ticket)?;
        }
        Ok(())
    }

    /// Counts and writes a record that has no partner.
    pub fn note_unmatched(
        &self,
        side: Side,
        hash: u64,
        record: Record,
        lane: &mut Lane,
        ticket: &Ticket,
    ) -> Result<()> {
        let Tally { counts, evidence, .. } = &mut lane.tally;
        match record.key() {
            None => counts[side].null_key += 1,
            Some(key) => {
                counts[side].unmatched += 1;
                if side == Side::Left {
                    evidence.misses.add(hash, key, 1);
                }
            }
        }
        if let Some(field) = self.position_field[side] {
            evidence.note_unmatched(side, record.position(field), record.key());
        }
        self.unmatched[side].iter().try_for_each(|layout| lane.writer.write_alone(layout, record, ticket))
    }

    /// Accounts for the table's own rows, given all the marks that its keys will get.
    pub fn settle(&self, table: &Table, mut marks: Marks, crew: Crew, tally: &mut Tally) -> Result<()> {
        let side = self.join.table_side;
        for key in NULL_LOOKALIKES {
            if table.find(key).is_some_and(|slot| marks.matched(table.number_at(table.first_row(slot)))) {
                tally.evidence.null_lookalike.add(hash_key(key), key, 1);
            }
        }
        table.spread_marks(&mut marks);
        let mut counts = table.counts;
        counts.matched = marks.count_matched();
        let without_partner = table.rows as u64 - counts.matched - counts.superseded;
        let unmatched_matter = !self.unmatched[side].is_empty() || self.position_field[side].is_some();
        let must_visit = side == Side::Left || self.join.count_hits || unmatched_matter && without_partner > 0;
        if !must_visit {
            counts.unmatched = without_partner - counts.null_key;
            tally.counts[side] += counts;
            return Ok(());
        }

        counts.null_key = 0;
        tally.counts[side] += counts;
        let turns = Turnstile::default();
        let settle_chunk = |lane: &mut Lane, chunk: &_, ticket: &Ticket| {
            table.visit(chunk, |entry| {
                let (record, key) = (entry.record, entry.record.key().unwrap_or_default());
                if !marks.matched(entry.number) {
                    return self.note_unmatched(side, hash_key(key), record, lane, ticket);
                }
                if side == Side::Left && self.pair.is_some() && marks.matched_again(entry.number) {
                    note_multiplied(hash_key(key), record, &mut lane.tally);
                }
                if marks.hits(entry.number) > 0 {
                    self.note_hits(table, key, marks.hits(entry.number), &mut lane.tally);
                }
                self.matched[side].iter().try_for_each(|layout| lane.writer.write_alone(layout, record, ticket))
            })?;
            lane.writer.end_block(ticket)
        };
        let lanes = crew.for_each(&table.chunks, || self.lane(&turns), settle_chunk)?;
        lanes.into_iter().try_for_each(|lane| lane.finish_into(tally))
    }

    /// Notes how many rows a key gives, or for a join without pairs, how many left rows have it.
    fn note_hits(&self, table: &Table, key: &[u8], hits: u64, tally: &mut Tally) {
        let own_rows = table.find(key).map_or(1, |slot| 1 + table.later_rows(slot).len() as u64);
        let rows = match self.join.table_side {
            _ if self.pair.is_some() => hits * own_rows,
            Side::Left => own_rows,
            Side::Right => hits,
        };
        tally.evidence.note_hot(rows, key);
    }
}

#[inline(always)]
fn arrange<'a>(side: Side, record: Record<'a>, partner: Record<'a>) -> Sides<Record<'a>> {
    match side {
        Side::Left => Sides { left: record, right: partner },
        Side::Right => Sides { left: partner, right: record },
    }
}

fn note_multiplied(hash: u64, record: Record, tally: &mut Tally) {
    tally.evidence.multiplied_rows += 1;
    tally.evidence.multiplied.add(hash, record.key().unwrap_or_default(), 1);
}
