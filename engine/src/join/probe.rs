//! Streams records past a table. In a chain of links, what one gives streams past the next one's table.

use std::sync::Arc;

use tenon_model::{DuplicateKeys, Join, MatchBitmap, OperatorCounts, Result, Side, Sides, TaskMetrics};
use tenon_scalar::Buffer;

use super::as_of::{narrow_candidates, nearest_in_table};
use crate::batch::Batch;
use crate::hash_table::{JoinHashTable, LOOKAHEAD, RUN_LOOKAHEAD, Slot};
use crate::output::layout::CompiledTemplate;
use crate::output::sink::RowSinks;
use crate::output::writer::Writer;
use crate::record::{Record, Span};
use crate::sequencer::{BatchNumber, Sequencer};
use crate::source::Source;
use crate::thread_pool::ThreadPool;

/// Records go on to the next link in batches of about this size.
const FORWARDED_BYTES: usize = 256 << 10;
/// A copy of a longer record would take memory and save no time.
const MAX_PRERENDERED_BYTES: usize = 4 << 10;

/// A join and the sinks of one attempt at it.
pub struct Joiner<'a> {
    pub join: &'a Join,
    sinks: &'a RowSinks<'a>,
    /// Write rows in the order of the records that give them.
    ordered: bool,
    pub(super) pair: Option<CompiledTemplate>,
    pub(super) matched: Sides<Option<CompiledTemplate>>,
    pub(super) unmatched: Sides<Vec<CompiledTemplate>>,
    pub(super) position_field: Sides<Option<usize>>,
    /// Its place in the chain.
    depth: usize,
    next: Option<Box<(Joiner<'a>, Arc<JoinHashTable>)>>,
}

/// What one thread has written and counted.
pub struct ThreadState<'a> {
    pub writer: Writer<'a>,
    pub metrics: TaskMetrics,
    links: Vec<LinkState>,
    prerendered: Buffer,
}

#[derive(Default)]
struct LinkState {
    matches: MatchBitmap,
    candidates: Vec<Slot>,
    spans: Vec<Span>,
    /// Records from the link before.
    arriving: Batch,
}

impl ThreadState<'_> {
    /// Adds what it has counted to `metrics`, and its matches to those of each link.
    pub fn finish_into(mut self, metrics: &mut TaskMetrics, matches: &mut Vec<MatchBitmap>) -> Result<()> {
        self.writer.flush()?;
        self.metrics.rows_written += self.writer.rows_written;
        metrics.merge(self.metrics);
        matches.resize_with(self.links.len(), MatchBitmap::default);
        matches.iter_mut().zip(self.links).for_each(|(matches, link)| matches.merge(link.matches));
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
    pub fn new(join: &'a Join, sinks: &'a RowSinks<'a>, ordered: bool) -> Self {
        let layout = |template| CompiledTemplate::new(template, sinks);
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
    pub fn followed_by(mut self, later: &[(&'a Join, Arc<JoinHashTable>)]) -> Self {
        if let [(join, table), rest @ ..] = later {
            let next = Joiner { depth: self.depth + 1, ..Joiner::new(join, self.sinks, self.ordered) };
            self.next = Some(Box::new((next.followed_by(rest), table.clone())));
        }
        self
    }

    /// `table` is this link's own, if the thread will probe it.
    pub fn thread<'l>(&'l self, table: Option<&JoinHashTable>, sequencer: &'l Sequencer) -> ThreadState<'l> {
        let chain = std::iter::successors(Some((self, table)), |(joiner, _)| {
            joiner.next.as_deref().map(|(next, table)| (next, Some(&**table)))
        });
        let links = chain.map(|(joiner, table)| {
            table.map_or_else(LinkState::default, |table| LinkState {
                matches: MatchBitmap::new(table.rows, joiner.join.count_hits),
                spans: vec![Span::NULL; table.fields],
                ..LinkState::default()
            })
        });
        ThreadState {
            writer: Writer::new(self.sinks, self.ordered.then_some(sequencer)),
            metrics: TaskMetrics::default(),
            links: links.collect(),
            prerendered: Buffer::default(),
        }
    }

    /// About how many times its own size a streamed row gives, if it has partners in `table` and in the later ones.
    pub fn growth(&self, table: &JoinHashTable) -> u64 {
        let chain = std::iter::successors(Some((self, table)), |(joiner, _)| {
            joiner.next.as_deref().map(|(next, table)| (next, &**table))
        });
        let row_bytes = self.join.probe_row_bytes.max(1) as f64;
        let (mut rows, mut bytes_each) = (1.0, row_bytes);
        for (_, table) in chain.filter(|(joiner, _)| joiner.pair.is_some()) {
            (rows, bytes_each) = (rows * table.partners_per_key, bytes_each + table.row_bytes as f64);
        }
        (rows * bytes_each / row_bytes).max(1.0) as u64
    }

    /// Streams `source` past `table`, and returns which keys it matched, there and in each later link's table.
    pub fn probe(
        &self,
        table: &JoinHashTable,
        source: &dyn Source,
        pool: ThreadPool,
        pass: Pass,
        metrics: &mut TaskMetrics,
    ) -> Result<Vec<MatchBitmap>> {
        let sequencer = Sequencer::default();
        let threads = pool.for_each_batch(
            source,
            || self.thread(Some(table), &sequencer),
            |thread, batch, batch_number| {
                self.probe_batch(table, thread, batch, pass, batch_number)?;
                self.end_batch(thread, batch_number)
            },
        )?;
        let mut matches = Vec::new();
        threads.into_iter().try_for_each(|thread| thread.finish_into(metrics, &mut matches)).map(|()| matches)
    }

    /// Takes note of what reading found in a batch of `side`.
    pub(super) fn begin_batch(&self, side: Side, batch: &Batch, thread: &mut ThreadState) {
        self.operator(thread).counts[side] += batch.counts;
        thread.writer.begin_batch(self.join.scans[side].table, batch);
    }

    pub(super) fn end_batch(&self, thread: &mut ThreadState, batch_number: &BatchNumber) -> Result<()> {
        match self.next.as_deref() {
            Some((next, _)) => self.forward(thread, batch_number).and_then(|()| next.end_batch(thread, batch_number)),
            None => thread.writer.end_batch(batch_number),
        }
    }

    #[inline(always)]
    pub(super) fn operator<'l>(&self, thread: &'l mut ThreadState) -> &'l mut OperatorCounts {
        thread.metrics.operator(self.join.id)
    }

    fn probe_batch(
        &self,
        table: &JoinHashTable,
        thread: &mut ThreadState,
        batch: &Batch,
        pass: Pass,
        batch_number: &BatchNumber,
    ) -> Result<()> {
        let mut state = std::mem::take(&mut thread.links[self.depth]);
        let LinkState { matches, candidates, spans, .. } = &mut state;
        let side = self.join.build_side.other();
        let alone = self.matched[side].as_ref().filter(|_| pass == Pass::First);
        let as_of = if let DuplicateKeys::Nearest(as_of) = self.join.duplicates {
            self.join.scans[side].instant_field().map(|field| (as_of, field))
        } else {
            None
        };
        let mut matched = 0;
        self.begin_batch(side, batch, thread);
        table.find_candidates(&batch.hashes, candidates);
        if let Some((as_of, field)) = as_of {
            narrow_candidates(as_of, table, batch, field, candidates);
        }
        for (index, (hash, record)) in batch.records().enumerate() {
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
                self.note_unmatched(side, hash, record, thread, batch_number)?;
                continue;
            };
            matched += 1;
            let first = table.entry(first, spans);
            matches.mark(first.number);
            if let Some(layout) = &self.pair {
                self.emit(layout, &arrange(side, record, first.record), thread, batch_number)?;
                if !later.is_empty() {
                    if side == Side::Left && pass == Pass::First {
                        self.note_multiplied(hash, record, thread);
                    }
                    self.emit_later_pairs(layout, (table, later), record, spans, thread, batch_number)?;
                }
            } else if let Some(layout) = alone {
                self.emit_alone(layout, record, thread, batch_number)?;
            }
        }
        if pass == Pass::First {
            self.operator(thread).counts[side].matched += matched;
        }
        thread.links[self.depth] = state;
        Ok(())
    }

    #[inline(never)]
    fn emit_later_pairs(
        &self,
        layout: &CompiledTemplate,
        (table, offsets): (&JoinHashTable, &[u64]),
        record: Record,
        spans: &mut [Span],
        thread: &mut ThreadState,
        batch_number: &BatchNumber,
    ) -> Result<()> {
        if !layout.has_sink() && self.next.is_none() {
            thread.writer.rows_written += offsets.len() as u64;
            return Ok(());
        }
        let side = self.join.build_side.other();
        let mut partners = offsets.iter().enumerate().map(|(index, &offset)| {
            offsets.get(index + RUN_LOOKAHEAD).inspect(|&&ahead| table.prefetch_row(ahead as usize));
            offset as usize
        });
        if self.next.is_none()
            && offsets.len() > 2
            && record.stored_len() <= MAX_PRERENDERED_BYTES
            && let Some(prerendered) = layout.prerendered(side, record, &mut thread.prerendered)
        {
            for offset in partners {
                let partner = table.entry(offset, spans).record;
                thread.writer.write_with(layout, batch_number, |out| prerendered.fill(partner, out))?;
            }
            return Ok(());
        }
        partners.try_for_each(|offset| {
            self.emit(layout, &arrange(side, record, table.entry(offset, spans).record), thread, batch_number)
        })
    }

    #[inline(always)]
    pub(super) fn emit(
        &self,
        layout: &CompiledTemplate,
        records: &Sides<Record>,
        thread: &mut ThreadState,
        batch_number: &BatchNumber,
    ) -> Result<()> {
        if self.next.is_none() || !layout.is_result {
            return thread.writer.write(layout, records, batch_number);
        }
        let arriving = &mut thread.links[self.depth + 1].arriving;
        layout.add_record(records, arriving);
        if arriving.bytes.len() + 8 * arriving.spans.len() < FORWARDED_BYTES {
            Ok(())
        } else {
            self.forward(thread, batch_number)
        }
    }

    #[inline(always)]
    pub(super) fn emit_alone(
        &self,
        layout: &CompiledTemplate,
        record: Record,
        thread: &mut ThreadState,
        batch_number: &BatchNumber,
    ) -> Result<()> {
        self.emit(layout, &Sides { left: record, right: record }, thread, batch_number)
    }

    #[inline(never)]
    fn forward(&self, thread: &mut ThreadState, batch_number: &BatchNumber) -> Result<()> {
        let Some((next, table)) =
            self.next.as_deref().filter(|(next, _)| !thread.links[next.depth].arriving.spans.is_empty())
        else {
            return Ok(());
        };
        batch_number.check()?;
        let mut batch = std::mem::take(&mut thread.links[next.depth].arriving);
        batch.hash_keys();
        batch.counts.read = batch.hashes.len() as u64;
        next.probe_batch(table, thread, &batch, Pass::First, batch_number)?;
        batch.reset();
        thread.links[next.depth].arriving = batch;
        Ok(())
    }

    /// Counts and writes a record that has no partner.
    pub(super) fn note_unmatched(
        &self,
        side: Side,
        hash: u64,
        record: Record,
        thread: &mut ThreadState,
        batch_number: &BatchNumber,
    ) -> Result<()> {
        let OperatorCounts { counts, diagnostics } = self.operator(thread);
        match record.key() {
            None => counts[side].null_key += 1,
            Some(key) => {
                counts[side].unmatched += 1;
                if side == Side::Left {
                    diagnostics.misses.add(hash, key, 1);
                }
            }
        }
        if let Some(field) = self.position_field[side] {
            diagnostics.note_unmatched(side, record.position(field), record.key());
        }
        self.unmatched[side].iter().try_for_each(|layout| self.emit_alone(layout, record, thread, batch_number))
    }

    pub(super) fn note_multiplied(&self, hash: u64, record: Record, thread: &mut ThreadState) {
        let diagnostics = &mut self.operator(thread).diagnostics;
        diagnostics.multiplied_rows += 1;
        diagnostics.multiplied.add(hash, record.key().unwrap_or_default(), 1);
    }
}

#[inline(always)]
fn arrange<'a>(side: Side, record: Record<'a>, partner: Record<'a>) -> Sides<Record<'a>> {
    match side {
        Side::Left => Sides { left: record, right: partner },
        Side::Right => Sides { left: partner, right: record },
    }
}
