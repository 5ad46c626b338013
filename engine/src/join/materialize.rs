//! The second half of a probe: makes output rows from rows that have or have not matched, by copying their fields.

use tenon_model::{HashJoin, OperatorCounts, Result, Side, Sides};
use tenon_scalar::Buffer;

use crate::batch::Batch;
use crate::hash_table::table::{JoinHashTable, Partners, RUN_LOOKAHEAD};
use crate::output::sink::RowSinks;
use crate::output::template::{CompiledTemplate, PairLayout};
use crate::output::writer::Writer;
use crate::pipeline::Downstream;
use crate::record::{Record, Span};

/// A copy of a longer record would take memory and save no time.
const MAX_PRERENDERED_BYTES: usize = 4 << 10;
/// For how many probe rows ahead the build rows of a repeated key are prefetched.
const KEY_LOOKAHEAD: usize = 4;

/// A join's templates, compiled for the sinks of one attempt.
pub struct Materializer<'a> {
    pub join: &'a HashJoin,
    pub pair: Option<CompiledTemplate>,
    pair_layout: Option<PairLayout>,
    pub matched_left: Option<CompiledTemplate>,
    unmatched: Sides<Vec<CompiledTemplate>>,
    /// Nothing is written for a probe row that has no partner.
    only_counts_unmatched: bool,
}

/// Whether probe rows are meeting their partners for the first time.
#[derive(Clone, Copy, PartialEq)]
pub enum Pass {
    First,
    /// The build side is joined in pieces. The rows have been counted, and only give more pairs.
    Again,
}

/// The rows of `batch` from `first` on, with the partners of each.
pub struct MatchedChunk<'a> {
    pub batch: &'a Batch,
    pub first: usize,
    pub table: &'a JoinHashTable,
    pub partners: &'a [Option<Partners<'a>>],
    pub pass: Pass,
}

/// One thread's working memory.
pub struct ProbeScratch {
    /// The fields of a build row.
    pub spans: Vec<Span>,
    prerendered: Buffer,
}

impl ProbeScratch {
    pub fn new(table: &JoinHashTable) -> Self {
        ProbeScratch { spans: vec![Span::NULL; table.fields], prerendered: Buffer::default() }
    }
}

impl<'a> Materializer<'a> {
    pub fn new(join: &'a HashJoin, sinks: &RowSinks) -> Self {
        let compile = |template| CompiledTemplate::new(template, sinks);
        let pair = join.pair.as_ref().map(compile);
        Materializer {
            join,
            pair_layout: pair.as_ref().and_then(|pair| pair.pair_layout(join.build_side)),
            pair,
            only_counts_unmatched: join.unmatched[join.probe_side()].is_empty(),
            matched_left: join.matched_left.as_ref().map(compile),
            unmatched: Sides::from_fn(|side| join.unmatched[side].iter().map(compile).collect()),
        }
    }

    #[inline(never)]
    pub fn write_chunk(
        &self,
        chunk: MatchedChunk,
        scratch: &mut ProbeScratch,
        downstream: &mut Downstream,
    ) -> Result<()> {
        let MatchedChunk { batch, first, table, partners: all_partners, pass } = chunk;
        let side = self.join.probe_side();
        let mut prefetched = 0;
        let is_new_left_row = side == Side::Left && pass == Pass::First;
        let mut next = 0;
        loop {
            next += self.write_sole_pairs(&chunk, next, &mut scratch.spans, downstream.writer);
            if self.only_counts_unmatched {
                let run = all_partners[next..].iter().take_while(|partners| partners.is_none()).count();
                if run > 0 {
                    self.count_unmatched(
                        side,
                        (first + next..first + next + run).map(|row| (batch.hashes[row], batch.record(row), 1)),
                        downstream,
                    );
                    next += run;
                    continue;
                }
            }
            let Some(partners) = all_partners.get(next) else { return Ok(()) };
            let (row, record) = (first + next, batch.record(first + next));
            next += 1;
            downstream.source_row = batch.source_rows.get(row).copied();
            match (partners, &self.pair, &self.matched_left) {
                (None, ..) => self.write_unmatched(side, batch.hashes[row], record, downstream)?,
                (Some(partners), Some(pair), _) => {
                    let partner = table.entry(partners.first, &mut scratch.spans).record;
                    downstream.emit(pair, &arrange(side, record, partner))?;
                    if !partners.later.is_empty() {
                        // Prefetches are spread over the copying, since a processor drops those that come in a burst.
                        let (from, to) =
                            (prefetched.max(row - first), all_partners.len().min(row - first + KEY_LOOKAHEAD));
                        all_partners[from..to]
                            .iter()
                            .flatten()
                            .for_each(|partners| table.prefetch_later_rows(partners));
                        prefetched = to;
                        if is_new_left_row {
                            self.note_multiplied(batch.hashes[row], record, downstream);
                        }
                        self.write_later_pairs(pair, record, table, partners.later, scratch, downstream)?;
                    }
                }
                (Some(_), None, Some(alone)) if is_new_left_row => downstream.emit_one(alone, record)?,
                (Some(_), None, _) => {}
            }
        }
    }

    /// Writes the pairs of the chunk's rows from `from` on, for as long as each has exactly one partner. That is the usual
    /// case, and has the tightest loop. Returns how many rows it has done.
    #[inline(always)]
    fn write_sole_pairs(&self, chunk: &MatchedChunk, from: usize, spans: &mut [Span], writer: &mut Writer) -> usize {
        let (Some(pair), Some(layout)) = (&self.pair, &self.pair_layout) else { return 0 };
        let (batch, first, partners) = (chunk.batch, chunk.first + from, &chunk.partners[from..]);
        if !matches!(partners.first(), Some(Some(Partners { later: [], .. }))) {
            return 0;
        }
        let (bytes, mut records) =
            (batch.bytes.padded(), batch.spans[first * batch.fields..].chunks_exact(batch.fields));
        let source_rows = batch.source_rows.get(first..).unwrap_or_default();
        writer.write_run(
            pair,
            source_rows,
            #[inline(always)]
            |nth, out| {
                let (Some(Some(Partners { first, later: [] })), Some(own)) = (partners.get(nth), records.next()) else {
                    return false;
                };
                layout.fill(Record { bytes, spans: own }, chunk.table.entry(*first, spans).record, out);
                true
            },
        )
    }

    #[inline(never)]
    fn write_later_pairs(
        &self,
        template: &CompiledTemplate,
        record: Record,
        table: &JoinHashTable,
        offsets: &[u64],
        ProbeScratch { spans, prerendered }: &mut ProbeScratch,
        downstream: &mut Downstream,
    ) -> Result<()> {
        if template.is_only_counted() {
            downstream.writer.rows_written += offsets.len() as u64;
            return Ok(());
        }
        let side = self.join.probe_side();
        let pays_to_prerender = offsets.len() > 2 && record.stored_len() <= MAX_PRERENDERED_BYTES;
        let prerendered = if pays_to_prerender { template.prerender(side, record, prerendered) } else { None };
        for (index, &offset) in offsets.iter().enumerate() {
            if let Some(&ahead) = offsets.get(index + RUN_LOOKAHEAD) {
                table.prefetch_row(ahead as usize);
            }
            let partner = table.entry(offset as usize, spans).record;
            match prerendered {
                Some(row) => downstream
                    .writer
                    .write(template, downstream.source_row, downstream.number, |out| row.fill(partner, out))?,
                None => downstream.emit(template, &arrange(side, record, partner))?,
            }
        }
        Ok(())
    }

    /// Counts and writes a record that has no partner.
    pub fn write_unmatched(&self, side: Side, hash: u64, record: Record, downstream: &mut Downstream) -> Result<()> {
        self.count_unmatched(side, [(hash, record, 1)].into_iter(), downstream);
        self.unmatched[side].iter().try_for_each(|template| downstream.emit_one(template, record))
    }

    /// Each record comes with its hash, and with the number of rows that have it.
    #[inline(always)]
    pub fn count_unmatched<'r>(
        &self,
        side: Side,
        records: impl Iterator<Item = (u64, Record<'r>, u64)>,
        downstream: &mut Downstream,
    ) {
        let OperatorCounts { counts, diagnostics } = downstream.counts(self.join.id);
        let (counts, position_field) = (&mut counts[side], self.join.inputs[side].position_field);
        for (hash, record, rows) in records {
            match record.key() {
                None => counts.null_key += rows,
                Some(key) => {
                    counts.unmatched += rows;
                    if side == Side::Left {
                        diagnostics.misses.add(hash, key, rows);
                    }
                }
            }
            if let Some(field) = position_field {
                diagnostics.note_unmatched(side, record.position(field), record.key());
            }
        }
    }

    /// Notes a left row that is written more than once.
    pub fn note_multiplied(&self, hash: u64, record: Record, downstream: &mut Downstream) {
        let diagnostics = &mut downstream.counts(self.join.id).diagnostics;
        diagnostics.multiplied_rows += 1;
        diagnostics.multiplied.add(hash, record.key().unwrap_or_default(), 1);
    }
}

#[inline(always)]
pub fn arrange<'a>(side: Side, record: Record<'a>, partner: Record<'a>) -> Sides<Record<'a>> {
    match side {
        Side::Left => Sides { left: record, right: partner },
        Side::Right => Sides { left: partner, right: record },
    }
}
