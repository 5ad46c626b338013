//! Builds a table on all threads: first the arena, then, with the number of rows known, the slots.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tenon_model::{Counts, DuplicateKeys, Failure, FailureKind, HashJoin, Multiple, Result};
use tenon_storage::reserve;

use super::duplicates::sort_together;
use super::table::{JoinHashTable, ROW_NUMBER_BYTES, Slot, entry_at, has_key, home, next_index};
use crate::batch::Batch;
use crate::memory::{as_atomic, prefetch};
use crate::record::{Span, hash_padded, stored_len};
use crate::sequencer::Sequencer;
use crate::source::Source;
use crate::thread_pool::ThreadPool;

/// Slots are half full.
const SLOTS_PER_ROW: usize = 2;
/// Up to this many are only a quarter full, which makes searches shorter.
const MAX_SPARSE_SLOTS: usize = 64 << 10;
/// A row with a duplicate key is noted as a pair of words, sorted through a copy, and then becomes a word of a run.
const BYTES_PER_REPEAT: u64 = 32;
/// In an as-of join, such a row's time is also sorted, and kept beside its run.
const BYTES_PER_INSTANT: u64 = 48;
/// Address space for a first batch that is larger than the limit. Taking it lets any input make progress.
const MAX_BATCH: u64 = 1 << 30;
const INSERT_BATCH: usize = 64;
const PAGE_SLOTS: usize = (4 << 10) / size_of::<Slot>();
const HUGE_PAGE_SLOTS: usize = (2 << 20) / size_of::<Slot>();

#[derive(Clone, Copy)]
pub enum Limit {
    Bytes(u64),
    /// The caller has chosen records that fit: this many bytes in their stored form.
    Fits(u64),
}

pub enum Built {
    Table(Box<JoinHashTable>),
    /// The records do not fit. If most of them share a key, it is this one.
    Refused {
        likely_hot_key: Option<Vec<u8>>,
    },
}

/// The part of the arena that is not yet given out.
struct Vacancy<'a> {
    room: &'a mut [u8],
    chunks: Vec<Range<usize>>,
    rows: usize,
    counts: Counts,
}

impl JoinHashTable {
    /// Roughly the memory that `rows` records of `stored_bytes` in all take as a table.
    pub fn estimate_bytes(rows: u64, stored_bytes: u64) -> u64 {
        stored_bytes + rows * (ROW_NUMBER_BYTES + 8 * SLOTS_PER_ROW) as u64
    }

    /// The same for records that all have one key.
    pub(crate) fn estimate_bytes_of_one_key(rows: u64, stored_bytes: u64) -> u64 {
        Self::estimate_bytes(rows, stored_bytes) + rows * BYTES_PER_REPEAT
    }

    pub(crate) fn build(join: &HashJoin, source: &dyn Source, pool: ThreadPool, limit: Limit) -> Result<Built> {
        let input = join.build_input();
        let (max_bytes, address_space) = match limit {
            Limit::Bytes(bytes) => (bytes.min(Slot::MAX_BYTES), bytes.clamp(MAX_BATCH, Slot::MAX_BYTES)),
            Limit::Fits(stored) => (u64::MAX, stored * (1 + ROW_NUMBER_BYTES as u64)),
        };
        // Each probing thread has a `MatchBitmap`: two bits for every row, and a counter if hits are counted.
        let bitmap_bytes_per_row = (pool.threads * if join.count_hits { 33 } else { 1 }).div_ceil(4);
        let needed = |arena: usize, rows: usize| (arena + rows * (8 * SLOTS_PER_ROW + bitmap_bytes_per_row)) as u64;
        let fits = |bytes: u64, rows: usize| rows <= 1 || bytes <= max_bytes && rows <= u32::MAX as usize;

        let mut arena = reserve(address_space as usize)?;
        let vacancy = Mutex::new(Vacancy { room: &mut arena, chunks: Vec::new(), rows: 0, counts: Counts::default() });
        let sequencer = Sequencer::default();
        let filled = pool.for_each_batch(
            source,
            || (),
            |(), batch, batch_number| {
                let len = stored_len(&batch.spans) + ROW_NUMBER_BYTES * batch.hashes.len();
                let (room, first_row) = sequencer.in_turn(batch_number, || {
                    let vacancy = &mut *vacancy.lock();
                    let (start, first_row) = (vacancy.chunks.last().map_or(0, |chunk| chunk.end), vacancy.rows);
                    let rows = first_row + batch.hashes.len();
                    if first_row > 0 && !fits(needed(start + len, rows), rows) {
                        return Err(Failure::new(FailureKind::TableTooLarge, ""));
                    }
                    vacancy.rows = rows;
                    vacancy.counts += batch.counts;
                    vacancy.chunks.push(start..start + len);
                    Ok((vacancy.room.split_off_mut(..len).expect("the limit is within the address space"), first_row))
                })?;
                store_rows(batch, first_row, room);
                Ok(())
            },
        );
        let Vacancy { chunks, rows, mut counts, .. } = vacancy.into_inner();
        let arena_bytes = chunks.last().map_or(0, |chunk| chunk.end);
        let refusal = || Ok(Built::Refused { likely_hot_key: majority_key(&arena[..arena_bytes], input.fields) });
        match filled {
            Err(failure) if failure.kind == FailureKind::TableTooLarge => return refusal(),
            Err(failure) => return Err(failure),
            Ok(_) if !fits(needed(arena_bytes, rows), rows) => return refusal(),
            Ok(_) => {}
        }

        let mut slots = reserve(8 * ((SLOTS_PER_ROW * rows).max((4 * rows).min(MAX_SPARSE_SLOTS)) + 8))?;
        let shared_slots = as_atomic(bytemuck::cast_slice_mut(&mut slots));
        // Reading a fresh page before writing it faults twice, and interrupts the other processors the second time.
        pool.map(&Vec::from_iter(shared_slots.chunks(HUGE_PAGE_SLOTS)), |pages| {
            pages.iter().step_by(PAGE_SLOTS).for_each(|slot| slot.store(0, Relaxed));
            Ok(())
        })?;
        let bytes_per_repeat =
            BYTES_PER_REPEAT + if matches!(join.duplicates, DuplicateKeys::Nearest(_)) { BYTES_PER_INSTANT } else { 0 };
        let (null_keys, repeat_count) = (AtomicU64::new(0), AtomicU64::new(0));
        let indexed = pool.for_each(&chunks, Vec::new, |repeats, chunk, _| {
            let before = repeats.len();
            null_keys.fetch_add(insert_rows(&arena, chunk, input.fields, shared_slots, repeats), Relaxed);
            let added = (repeats.len() - before) as u64;
            let bytes = needed(arena_bytes, rows) + (repeat_count.fetch_add(added, Relaxed) + added) * bytes_per_repeat;
            if fits(bytes, rows) { Ok(()) } else { Err(Failure::new(FailureKind::TableTooLarge, "")) }
        });
        let repeats = match indexed {
            Err(failure) if failure.kind == FailureKind::TableTooLarge => return refusal(),
            indexed => sort_together(indexed?, pool)?,
        };

        counts.null_key = null_keys.into_inner();
        let keys = rows - counts.null_key as usize - repeats.len();
        let gives_all = join.duplicates == DuplicateKeys::Keep(Multiple::All);
        let mut table = JoinHashTable {
            arena,
            slots,
            runs: Vec::new(),
            instants: Vec::new(),
            instant_field: input.time_field.unwrap_or(0),
            chunks,
            superseded: Vec::new(),
            fields: input.fields,
            rows,
            counts,
            row_bytes: arena_bytes / rows.max(1),
            partners_per_key: if gives_all { 1.0 + repeats.len() as f64 / keys.max(1) as f64 } else { 1.0 },
            key_filters: Default::default(),
        };
        table.resolve_repeats(&repeats, join.duplicates, input)?;
        Ok(Built::Table(Box::new(table)))
    }
}

fn store_rows(batch: &Batch, first_row: usize, mut room: &mut [u8]) {
    for (number, (_, record)) in (first_row as u32..).zip(batch.records()) {
        room[..ROW_NUMBER_BYTES].copy_from_slice(&number.to_le_bytes());
        let len = record.store(&mut room[ROW_NUMBER_BYTES..]);
        room = &mut room[ROW_NUMBER_BYTES + len..];
    }
}

/// Gives each row of `chunk` a slot, or notes it as a repeat. Returns the number of null keys.
fn insert_rows(
    arena: &[u8],
    chunk: &Range<usize>,
    fields: usize,
    slots: &[AtomicU64],
    repeats: &mut Vec<(usize, u64)>,
) -> u64 {
    let mut spans = vec![Span::NULL; fields];
    let (mut fetching, mut fetched) = (Vec::with_capacity(INSERT_BATCH), Vec::with_capacity(INSERT_BATCH));
    let (mut offset, mut null_keys) = (chunk.start, 0);
    while offset < chunk.end || !fetched.is_empty() {
        while offset < chunk.end && fetching.len() < INSERT_BATCH {
            let entry = entry_at(arena, offset, &mut spans);
            match entry.record.key().map(|_| hash_padded(entry.record.padded(0))) {
                Some(hash) => {
                    prefetch(slots, home(hash, slots.len()));
                    fetching.push((hash, offset));
                }
                None => null_keys += 1,
            }
            offset = entry.end;
        }
        for (hash, offset) in fetched.drain(..) {
            if let Some(index) = insert(arena, slots, hash, offset) {
                repeats.push((index, offset as u64));
            }
        }
        std::mem::swap(&mut fetching, &mut fetched);
    }
    null_keys
}

/// Returns the index of the key's slot if another row already holds it.
#[inline(always)]
fn insert(arena: &[u8], slots: &[AtomicU64], hash: u64, offset: usize) -> Option<usize> {
    let mut index = home(hash, slots.len());
    loop {
        let mut held = slots[index].load(Relaxed);
        if held == 0 {
            held = slots[index].compare_exchange(0, Slot::tag(hash) | offset as u64, Relaxed, Relaxed).err()?;
        }
        if Slot(held).has_tag_of(hash)
            && has_key(arena, Slot(held).offset(), entry_at(arena, offset, &mut [Span::NULL]).record.padded(0))
        {
            return Some(index);
        }
        index = next_index(index, slots.len());
    }
}

/// The Boyer-Moore majority vote: the key of more than half the rows if there is one, otherwise any key.
fn majority_key(arena: &[u8], fields: usize) -> Option<Vec<u8>> {
    let mut spans = vec![Span::NULL; fields];
    let (mut offset, mut leader, mut lead) = (0, None, 0u64);
    while offset < arena.len() {
        let entry = entry_at(arena, offset, &mut spans);
        match entry.record.key() {
            None => {}
            Some(_) if lead == 0 => (leader, lead) = (Some(offset), 1),
            Some(key) if leader.is_some_and(|leader| has_key(arena, leader, key.into())) => lead += 1,
            Some(_) => lead -= 1,
        }
        offset = entry.end;
    }
    entry_at(arena, leader?, &mut spans).record.key().map(<[u8]>::to_vec)
}
