//! The hash table of every join.
//!
//! Records lie in one arena in reading order, each behind its row number, so every worker that reads the same
//! files numbers them alike. An open-addressed array of 8-byte slots leads to them. A key that repeats has one
//! slot, which leads to a run of all its rows, so a hot key costs no more to find than any other.

use std::convert::Infallible;
use std::hint::select_unpredictable;
use std::ops::Range;
use std::sync::OnceLock;

use memmap2::MmapMut;
use tenon_model::{Counts, MatchBitmap, Result};
use tenon_scalar::{Padded, key_parts, read_instant, read_ordinal_key};

use super::key_filter::KeyFilter;
use crate::memory::{CACHE_LINE, prefetch};
use crate::record::{Record, Span, hash_key, locate_fields};

pub(super) const ROW_NUMBER_BYTES: usize = 4;
/// How many records ahead a probe prefetches: enough to keep the memory system busy.
pub const LOOKAHEAD: usize = 24;
/// The prefetch distance among the rows of one key.
pub const RUN_LOOKAHEAD: usize = 12;

pub struct JoinHashTable {
    pub(super) arena: MmapMut,
    pub(super) slots: MmapMut,
    /// For each key that repeats: the number of its rows, then where each starts in the arena.
    pub(super) runs: Vec<u64>,
    /// For an as-of join, the time of each row in `runs`, which are then in that order.
    pub(super) instants: Vec<u128>,
    pub(super) instant_field: usize,
    /// The stretches of the arena that were filled from one batch each.
    pub chunks: Vec<Range<usize>>,
    /// One bit for each row that another row of its key has superseded. Empty if there is none.
    pub(super) superseded: Vec<u64>,
    pub fields: usize,
    pub rows: usize,
    /// All but `matched` and `unmatched`.
    pub counts: Counts,
    /// The mean size of a row.
    pub row_bytes: usize,
    /// The mean number of rows that a key gives.
    pub partners_per_key: f64,
    pub(super) key_filters: OnceLock<Vec<KeyFilter>>,
}

/// Some bits of a key's hash, and where its row or its run starts. Zero is an empty slot.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Slot(pub(super) u64);

impl Slot {
    pub(super) const RUN: u64 = 1 << 40;
    const TAG_SHIFT: u32 = 41;
    pub const MAX_BYTES: u64 = Self::RUN;

    #[inline(always)]
    pub(super) fn tag(hash: u64) -> u64 {
        (hash | 1) << Self::TAG_SHIFT
    }

    #[inline(always)]
    pub(super) fn has_tag_of(self, hash: u64) -> bool {
        (self.0 ^ Self::tag(hash)) >> Self::TAG_SHIFT == 0
    }

    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    fn is_run(self) -> bool {
        self.0 & Self::RUN != 0
    }

    #[inline(always)]
    pub(super) fn offset(self) -> usize {
        (self.0 & (Self::RUN - 1)) as usize
    }

    pub fn leading_to(self, place: u64) -> Slot {
        Slot(self.0 >> Self::TAG_SHIFT << Self::TAG_SHIFT | place)
    }
}

/// The slot where the search for `hash` starts.
#[inline(always)]
pub fn home(hash: u64, slots: usize) -> usize {
    ((u128::from(hash) * slots as u128) >> 64) as usize
}

#[inline(always)]
pub fn next_index(index: usize, slots: usize) -> usize {
    if index + 1 == slots { 0 } else { index + 1 }
}

/// The build rows that one probe row matches, by where they start in the arena.
#[derive(Clone, Copy)]
pub struct Partners<'a> {
    pub first: usize,
    pub later: &'a [u64],
}

impl Partners<'_> {
    #[inline(always)]
    pub fn offsets(&self) -> impl Iterator<Item = usize> {
        std::iter::once(self.first).chain(self.later.iter().map(|&offset| offset as usize))
    }
}

/// A row of the arena.
#[derive(Clone, Copy)]
pub struct BuildRow<'a> {
    pub number: usize,
    pub record: Record<'a>,
    /// Where the next row starts.
    pub(super) end: usize,
}

#[inline(always)]
pub(super) fn entry_at<'a>(arena: &'a [u8], offset: usize, spans: &'a mut [Span]) -> BuildRow<'a> {
    let (number, bytes) = arena[offset..].split_first_chunk().expect("a row starts with its number");
    let len = locate_fields(bytes, 0, spans).expect("the arena holds whole records");
    let record = Record { bytes, spans };
    BuildRow { number: u32::from_le_bytes(*number) as usize, record, end: offset + ROW_NUMBER_BYTES + len }
}

#[inline(always)]
pub(super) fn has_key(arena: &[u8], offset: usize, key: Padded) -> bool {
    let mut span = [Span::NULL];
    let record = entry_at(arena, offset, &mut span).record;
    !record.spans[0].is_null() && record.padded(0) == key
}

impl JoinHashTable {
    /// The memory that the table holds.
    pub fn bytes(&self) -> u64 {
        let arena = self.chunks.last().map_or(0, |chunk| chunk.end);
        (arena + self.slots.len() + 8 * (self.runs.len() + 2 * self.instants.len() + self.superseded.len())) as u64
    }

    pub fn has_repeated_keys(&self) -> bool {
        !self.runs.is_empty()
    }

    /// For each of the key's `parts`, a filter of its values that are ordinals. They are made when they are first asked for.
    pub fn key_filters(&self, parts: usize) -> &[KeyFilter] {
        self.key_filters.get_or_init(|| {
            let mut filters = Vec::from_iter((0..parts).map(|_| KeyFilter::new(self.rows)));
            for chunk in &self.chunks {
                let Ok(()) = self.visit::<Infallible>(chunk, |row| {
                    for (filter, part) in filters.iter_mut().zip(key_parts(row.record.key().unwrap_or_default())) {
                        read_ordinal_key(part).inspect(|&ordinal| filter.insert(ordinal));
                    }
                    Ok(())
                });
            }
            filters
        })
    }

    /// For each hash, the first slot that may be its key's, or an empty one.
    pub fn find_candidates(&self, hashes: &[u64], candidates: &mut Vec<Slot>) {
        let slots = self.slots();
        candidates.clear();
        candidates.extend(hashes.iter().enumerate().map(|(index, &hash)| {
            if let Some(&ahead) = hashes.get(index + LOOKAHEAD) {
                prefetch(slots, home(ahead, slots.len()));
            }
            // Choosing among a few slots without a branch is cheaper than mispredicting where the search ends.
            let ends_search = |slot: u64| (slot == 0) | Slot(slot).has_tag_of(hash);
            let first_to_end = |window: &[u64; 3]| {
                let later = select_unpredictable(ends_search(window[1]), window[1], window[2]);
                select_unpredictable(ends_search(window[0]), window[0], later)
            };
            match slots[home(hash, slots.len())..].first_chunk().map(first_to_end) {
                Some(slot) if ends_search(slot) => Slot(slot),
                _ => self.search(hash, |_| true),
            }
        }));
    }

    #[inline(always)]
    pub fn prefetch_candidate(&self, candidate: Slot) {
        if candidate.is_run() {
            (0..3).for_each(|line| prefetch(&self.runs, candidate.offset() + line * CACHE_LINE / size_of::<u64>()));
        } else {
            self.prefetch_row(candidate.offset());
        }
    }

    /// The second step, once `prefetch_candidate` has brought a run in: its first row.
    #[inline(always)]
    pub fn prefetch_run(&self, candidate: Slot) {
        if candidate.is_run() {
            self.prefetch_row(self.first_row(candidate));
        }
    }

    /// Prefetches the rows after the first, as far as a loop over them cannot do that itself.
    #[inline(always)]
    pub fn prefetch_later_rows(&self, partners: &Partners) {
        partners.later.iter().take(RUN_LOOKAHEAD).for_each(|&row| self.prefetch_row(row as usize));
    }

    #[inline(always)]
    pub fn prefetch_row(&self, offset: usize) {
        let reach = (self.row_bytes + CACHE_LINE / 2).min(4 * CACHE_LINE);
        let mut step = 0;
        while step < reach {
            prefetch(&self.arena, offset + step);
            step += CACHE_LINE;
        }
        prefetch(&self.arena, offset + reach);
    }

    /// The slot of `key`, given what `find_candidates` made of its hash.
    #[inline(always)]
    pub fn confirm(&self, candidate: Slot, hash: u64, key: Padded) -> Option<Slot> {
        if candidate.is_empty() {
            None
        } else if has_key(&self.arena, self.first_row(candidate), key) {
            Some(candidate)
        } else {
            self.find_hashed(hash, key)
        }
    }

    pub fn find(&self, key: &[u8]) -> Option<Slot> {
        self.find_hashed(hash_key(key), key.into())
    }

    #[cold]
    fn find_hashed(&self, hash: u64, key: Padded) -> Option<Slot> {
        Some(self.search(hash, |slot| has_key(&self.arena, self.first_row(slot), key))).filter(|slot| !slot.is_empty())
    }

    #[inline(always)]
    fn search(&self, hash: u64, accept: impl Fn(Slot) -> bool) -> Slot {
        let slots = self.slots();
        let mut index = home(hash, slots.len());
        loop {
            let slot = Slot(slots[index]);
            if slot.is_empty() | slot.has_tag_of(hash) && (slot.is_empty() || accept(slot)) {
                return slot;
            }
            index = next_index(index, slots.len());
        }
    }

    #[inline(always)]
    pub fn partners(&self, slot: Slot) -> Partners<'_> {
        Partners { first: self.first_row(slot), later: self.later_rows(slot) }
    }

    /// Marks each of `partners` as matched by `hits` more probe rows.
    #[inline(always)]
    pub fn mark(&self, partners: Partners, hits: u64, matches: &mut MatchBitmap) {
        let first = self.number_at(partners.first);
        matches.add_hits(first, hits);
        if partners.later.is_empty() {
            return (0..hits.min(2)).for_each(|_| matches.mark(first));
        }
        for _ in 0..hits.min(2) {
            // The rows of a key are marked together, so a hot key's are visited at most twice.
            if !matches.matched_again(first) {
                partners.later.iter().for_each(|&offset| matches.mark(self.number_at(offset as usize)));
            }
            matches.mark(first);
        }
    }

    /// Where the earliest row of a key starts.
    #[inline(always)]
    pub fn first_row(&self, slot: Slot) -> usize {
        if slot.is_run() { self.runs[slot.offset() + 1] as usize } else { slot.offset() }
    }

    /// Where the other rows of a key start.
    #[inline(always)]
    pub fn later_rows(&self, slot: Slot) -> &[u64] {
        if slot.is_run() { &self.runs[slot.offset() + 2..][..self.runs[slot.offset()] as usize - 1] } else { &[] }
    }

    #[inline(always)]
    pub fn entry<'a>(&'a self, offset: usize, spans: &'a mut [Span]) -> BuildRow<'a> {
        entry_at(&self.arena, offset, spans)
    }

    /// The times and the rows of a key that repeats, in a table for an as-of join.
    #[inline(always)]
    pub fn timeline(&self, slot: Slot) -> Option<(&[u128], &[u64])> {
        let rows = slot.is_run().then(|| slot.offset() + 1..slot.offset() + 1 + self.runs[slot.offset()] as usize)?;
        Some((&self.instants[rows.clone()], &self.runs[rows]))
    }

    pub fn instant_at(&self, offset: usize, spans: &mut [Span]) -> u128 {
        read_instant(self.entry(offset, spans).record.field(self.instant_field))
    }

    #[inline(always)]
    pub fn number_at(&self, offset: usize) -> usize {
        self.entry(offset, &mut []).number
    }

    /// Visits the rows of a chunk in order, apart from superseded ones.
    pub fn visit<E>(&self, chunk: &Range<usize>, mut each: impl FnMut(BuildRow) -> Result<(), E>) -> Result<(), E> {
        let mut spans = vec![Span::NULL; self.fields];
        let mut offset = chunk.start;
        while offset < chunk.end {
            let entry = self.entry(offset, &mut spans);
            offset = entry.end;
            if self.superseded.get(entry.number / 64).is_none_or(|bits| bits >> (entry.number % 64) & 1 == 0) {
                each(entry)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn slots(&self) -> &[u64] {
        bytemuck::cast_slice(&self.slots)
    }
}
