//! Streams records past a table. In a chain of links, what one gives streams past the next one's table.

use std::sync::Arc;

use tenon_model::{Account, Join, Marks, Repeats, Result, Side, Sides, Tally};

use super::as_of::{narrow_candidates, nearest_in_table};
use crate::buffer::Buffer;
use crate::output::{Layout, OpenSinks, Writer};
use crate::pipeline::{Crew, Source, Ticket, Turnstile};
use crate::record::{Block, Record, Span};
use crate::table::{LOOKAHEAD, RUN_LOOKAHEAD, Slot, Table};

/// Records go on to the next link in blocks of about this size.
const FORWARDED_BYTES: usize = 256 << 10;
/// A copy of a longer record would take memory and save no time.
const LONGEST_STENCIL: usize = 4 << 10;

/// A join and the sinks of one attempt at it.
pub struct Joiner<'a> {
    pub join: &'a Join,
    sinks: &'a OpenSinks<'a>,
    /// Write rows in the order of the records that give them.
    ordered: bool,
    pub(super) pair: Option<Layout>,
    pub(super) matched: Sides<Option<Layout>>,
    pub(super) unmatched: Sides<Vec<Layout>>,
    pub(super) position_field: Sides<Option<usize>>,
    /// Its place in the chain.
    depth: usize,
    next: Option<Box<(Joiner<'a>, Arc<Table>)>>,
}

/// What one thread has written and counted.
pub struct Lane<'a> {
    pub writer: Writer<'a>,
    pub tally: Tally,
    links: Vec<LinkState>,
    stencil: Buffer,
}

#[derive(Default)]
struct LinkState {
    marks: Marks,
    candidates: Vec<Slot>,
    spans: Vec<Span>,
    /// Records from the link before.
    arriving: Block,
}

impl Lane<'_> {
    /// Adds what it has counted to `tally`, and its marks to those of each link.
    pub fn finish_into(mut self, tally: &mut Tally, marks: &mut Vec<Marks>) -> Result<()> {
        self.writer.flush()?;
        self.tally.rows_written += self.writer.rows_written;
        tally.merge(self.tally);
        marks.resize_with(self.links.len(), Marks::default);
        marks.iter_mut().zip(self.links).for_each(|(marks, link)| marks.merge(link.marks));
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

impl<'a> Joiner<'a> {
    pub fn new(join: &'a Join, sinks: &'a OpenSinks<'a>, ordered: bool) -> Self {
        let layout = |template| Layout::new(template, sinks);
        Joiner {
            join,
            sinks,
            ordered,
            pair: join.pair.as_ref().map(layout),
            matched: Sides::from_fn(|side| join.matched[side].as_ref().map(layout)),
            unmatched: Sides::from_fn(|side| join.unmatched[side].iter().map(layout).collect()),
            position_field: Sides::from_fn(|side| join.scans[side].position_field()),
            depth: 0,
            next: None,
        }
    }

    /// Has its rows go on to these links, in order.
    pub fn followed_by(mut self, later: &[(&'a Join, Arc<Table>)]) -> Self {
        if let [(join, table), rest @ ..] = later {
            let next = Joiner { depth: self.depth + 1, ..Joiner::new(join, self.sinks, self.ordered) };
            self.next = Some(Box::new((next.followed_by(rest), table.clone())));
        }
        self
    }

    /// `table` is this link's own, if the lane will probe it.
    pub fn lane<'l>(&'l self, table: Option<&Table>, turns: &'l Turnstile) -> Lane<'l> {
        let chain = std::iter::successors(Some((self, table)), |(joiner, _)| {
            joiner.next.as_deref().map(|(next, table)| (next, Some(&**table)))
        });
        let links = chain.map(|(joiner, table)| {
            table.map_or_else(LinkState::default, |table| LinkState {
                marks: Marks::new(table.rows, joiner.join.count_hits),
                spans: vec![Span::NULL; table.fields],
                ..LinkState::default()
            })
        });
        Lane {
            writer: Writer::new(self.sinks, self.ordered.then_some(turns)),
            tally: Tally::default(),
            links: links.collect(),
            stencil: Buffer::default(),
        }
    }

    /// About how many times its own size a streamed row gives, if it has partners in `table` and in the later ones.
    pub fn growth(&self, table: &Table) -> u64 {
        let chain = std::iter::successors(Some((self, table)), |(joiner, _)| {
            joiner.next.as_deref().map(|(next, table)| (next, &**table))
        });
        let row_bytes = self.join.streamed_row_bytes.max(1) as f64;
        let (mut rows, mut bytes_each) = (1.0, row_bytes);
        for (_, table) in chain.filter(|(joiner, _)| joiner.pair.is_some()) {
            (rows, bytes_each) = (rows * table.partners_per_key, bytes_each + table.row_bytes as f64);
        }
        (rows * bytes_each / row_bytes).max(1.0) as u64
    }

    /// Streams `source` past `table`, and returns which keys it matched, there and in each later link's table.
    pub fn probe(
        &self,
        table: &Table,
        source: &dyn Source,
        crew: Crew,
        pass: Pass,
        tally: &mut Tally,
    ) -> Result<Vec<Marks>> {
        let turns = Turnstile::default();
        let lanes = crew.for_each_block(
            source,
            || self.lane(Some(table), &turns),
            |lane, block, ticket| {
                self.probe_block(table, lane, block, pass, ticket)?;
                self.end_block(lane, ticket)
            },
        )?;
        let mut marks = Vec::new();
        lanes.into_iter().try_for_each(|lane| lane.finish_into(tally, &mut marks)).map(|()| marks)
    }

    /// Takes note of what reading found in a block of `side`.
    pub(super) fn begin_block(&self, side: Side, block: &Block, lane: &mut Lane) {
        self.account(lane).counts[side] += block.counts;
        lane.writer.begin_block(self.join.scans[side].table, block);
    }

    pub(super) fn end_block(&self, lane: &mut Lane, ticket: &Ticket) -> Result<()> {
        match self.next.as_deref() {
            Some((next, _)) => self.forward(lane, ticket).and_then(|()| next.end_block(lane, ticket)),
            None => lane.writer.end_block(ticket),
        }
    }

    #[inline(always)]
    pub(super) fn account<'l>(&self, lane: &'l mut Lane) -> &'l mut Account {
        lane.tally.account(self.join.account)
    }

    fn probe_block(&self, table: &Table, lane: &mut Lane, block: &Block, pass: Pass, ticket: &Ticket) -> Result<()> {
        let mut state = std::mem::take(&mut lane.links[self.depth]);
        let LinkState { marks, candidates, spans, .. } = &mut state;
        let side = self.join.table_side.other();
        let alone = self.matched[side].as_ref().filter(|_| pass == Pass::First);
        let as_of = if let Repeats::Nearest(as_of) = self.join.repeats {
            self.join.scans[side].instant_field().map(|field| (as_of, field))
        } else {
            None
        };
        let mut matched = 0;
        self.begin_block(side, block, lane);
        table.find_candidates(&block.hashes, candidates);
        if let Some((as_of, field)) = as_of {
            narrow_candidates(as_of, table, block, field, candidates);
        }
        for (index, (hash, record)) in block.records().enumerate() {
            if let Some(&ahead) = candidates.get(index + LOOKAHEAD) {
                table.prefetch_candidate(ahead);
                table.prefetch_run(candidates[index + LOOKAHEAD / 4]);
            }
            let slot = record.key().and_then(|_| table.confirm(candidates[index], hash, record.padded(0)));
            let partners = match as_of {
                None => slot.map(|slot| (table.first_row(slot), table.later_rows(slot))),
                Some((as_of, field)) => slot
                    .and_then(|slot| nearest_in_table(as_of, table, slot, record.field(field), spans))
                    .map(|row| (row, &[][..])),
            };
            let Some((first, later)) = partners else {
                self.note_unmatched(side, hash, record, lane, ticket)?;
                continue;
            };
            matched += 1;
            let first = table.entry(first, spans);
            marks.mark(first.number);
            if let Some(layout) = &self.pair {
                self.emit(layout, &arrange(side, record, first.record), lane, ticket)?;
                if !later.is_empty() {
                    if side == Side::Left && pass == Pass::First {
                        self.note_multiplied(hash, record, lane);
                    }
                    self.emit_later_pairs(layout, (table, later), record, spans, lane, ticket)?;
                }
            } else if let Some(layout) = alone {
                self.emit_alone(layout, record, lane, ticket)?;
            }
        }
        if pass == Pass::First {
            self.account(lane).counts[side].matched += matched;
        }
        lane.links[self.depth] = state;
        Ok(())
    }

    #[inline(never)]
    fn emit_later_pairs(
        &self,
        layout: &Layout,
        (table, offsets): (&Table, &[u64]),
        record: Record,
        spans: &mut [Span],
        lane: &mut Lane,
        ticket: &Ticket,
    ) -> Result<()> {
        if !layout.has_sink() && self.next.is_none() {
            lane.writer.rows_written += offsets.len() as u64;
            return Ok(());
        }
        let side = self.join.table_side.other();
        let mut partners = offsets.iter().enumerate().map(|(index, &offset)| {
            offsets.get(index + RUN_LOOKAHEAD).inspect(|&&ahead| table.prefetch_row(ahead as usize));
            offset as usize
        });
        if self.next.is_none()
            && offsets.len() > 2
            && record.stored_len() <= LONGEST_STENCIL
            && let Some(stencil) = layout.stencil(side, record, &mut lane.stencil)
        {
            for offset in partners {
                let partner = table.entry(offset, spans).record;
                lane.writer.write_with(layout, ticket, |out| stencil.fill(partner, out))?;
            }
            return Ok(());
        }
        partners.try_for_each(|offset| {
            self.emit(layout, &arrange(side, record, table.entry(offset, spans).record), lane, ticket)
        })
    }

    #[inline(always)]
    pub(super) fn emit(
        &self,
        layout: &Layout,
        records: &Sides<Record>,
        lane: &mut Lane,
        ticket: &Ticket,
    ) -> Result<()> {
        if self.next.is_none() || !layout.is_result {
            return lane.writer.write(layout, records, ticket);
        }
        let arriving = &mut lane.links[self.depth + 1].arriving;
        layout.add_record(records, arriving);
        if arriving.bytes.len() + 8 * arriving.spans.len() < FORWARDED_BYTES {
            Ok(())
        } else {
            self.forward(lane, ticket)
        }
    }

    #[inline(always)]
    pub(super) fn emit_alone(&self, layout: &Layout, record: Record, lane: &mut Lane, ticket: &Ticket) -> Result<()> {
        self.emit(layout, &Sides { left: record, right: record }, lane, ticket)
    }

    #[inline(never)]
    fn forward(&self, lane: &mut Lane, ticket: &Ticket) -> Result<()> {
        let Some((next, table)) =
            self.next.as_deref().filter(|(next, _)| !lane.links[next.depth].arriving.spans.is_empty())
        else {
            return Ok(());
        };
        ticket.check()?;
        let mut block = std::mem::take(&mut lane.links[next.depth].arriving);
        block.hash_keys();
        block.counts.read = block.hashes.len() as u64;
        next.probe_block(table, lane, &block, Pass::First, ticket)?;
        block.reset();
        lane.links[next.depth].arriving = block;
        Ok(())
    }

    /// Counts and writes a record that has no partner.
    pub(super) fn note_unmatched(
        &self,
        side: Side,
        hash: u64,
        record: Record,
        lane: &mut Lane,
        ticket: &Ticket,
    ) -> Result<()> {
        let Account { counts, evidence } = self.account(lane);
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
        self.unmatched[side].iter().try_for_each(|layout| self.emit_alone(layout, record, lane, ticket))
    }

    pub(super) fn note_multiplied(&self, hash: u64, record: Record, lane: &mut Lane) {
        let evidence = &mut self.account(lane).evidence;
        evidence.multiplied_rows += 1;
        evidence.multiplied.add(hash, record.key().unwrap_or_default(), 1);
    }
}

#[inline(always)]
fn arrange<'a>(side: Side, record: Record<'a>, partner: Record<'a>) -> Sides<Record<'a>> {
    match side {
        Side::Left => Sides { left: record, right: partner },
        Side::Right => Sides { left: partner, right: record },
    }
}
