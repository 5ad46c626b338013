//! As-of joins: each left record gets the right one of its key that is nearest in time.
//!
//! A key's right records stand in order of time, then of position. Of equal times, looking backward finds
//! the last and looking forward the first. When both are equally near, backward wins.

use tenon_model::{AsOf, Direction, Result, Side, Sides};
use tenon_scalar::{Buffer, read_instant};

use super::materialize::Materializer;
use crate::batch::Batch;
use crate::group::sorter::Sorter;
use crate::hash_table::table::{JoinHashTable, Slot};
use crate::memory::prefetch;
use crate::pipeline::Downstream;
use crate::record::{Record, Span, hash_key, locate_fields};

/// Whether a right record lies behind a left one, rather than ahead of it.
#[inline]
fn is_behind(as_of: AsOf, right: u128, left: u128) -> bool {
    (right < left) | (right == left) & (as_of.direction != Direction::Forward)
}

/// Chooses between the last record behind and the first ahead, each given with its time.
#[inline]
fn choose<T>(as_of: AsOf, left: u128, behind: Option<(u128, T)>, ahead: Option<(u128, T)>) -> Option<T> {
    let behind = behind.filter(|_| as_of.direction != Direction::Forward);
    let ahead = ahead.filter(|_| as_of.direction != Direction::Backward);
    let candidates = behind.into_iter().chain(ahead).map(|(time, record)| (time.abs_diff(left), record));
    candidates
        .min_by_key(|(distance, _)| *distance)
        .filter(|(distance, _)| *distance <= as_of.tolerance)
        .map(|(_, record)| record)
}

/// Where in the table the partner of a record with this instant starts.
#[inline]
pub fn nearest_in_table(
    as_of: AsOf,
    table: &JoinHashTable,
    slot: Slot,
    instant: &[u8],
    spans: &mut [Span],
) -> Option<usize> {
    let left = read_instant(instant);
    let only;
    let (times, rows) = match table.timeline(slot) {
        Some(timeline) => timeline,
        None => {
            let row = table.first_row(slot);
            only = ([table.instant_at(row, spans)], [row as u64]);
            (&only.0[..], &only.1[..])
        }
    };
    pick(as_of, times, times.partition_point(|&right| is_behind(as_of, right, left)), left).map(|at| rows[at] as usize)
}

/// Which of `times` is chosen, given the first that lies ahead.
#[inline(always)]
fn pick(as_of: AsOf, times: &[u128], first_ahead: usize, left: u128) -> Option<usize> {
    let candidate = |index: usize| times.get(index).map(|&time| (time, index));
    choose(as_of, left, first_ahead.checked_sub(1).and_then(candidate), candidate(first_ahead))
}

/// Has each candidate that leads to many rows lead to the nearest instead. Every step of a binary search waits
/// for memory, so a batch of searches goes in step and waits once.
pub fn narrow_candidates(as_of: AsOf, table: &JoinHashTable, batch: &Batch, field: usize, candidates: &mut [Slot]) {
    const BATCH: usize = 64;
    let mut searches = Vec::with_capacity(BATCH);
    for (first, chunk) in (0..).step_by(BATCH).zip(candidates.chunks_mut(BATCH)) {
        for (index, slot) in (first..).zip(chunk) {
            if let Some((times, rows)) = table.timeline(*slot) {
                searches.push((slot, times, rows, read_instant(batch.record(index).field(field)), 0));
            }
        }
        let longest = searches.iter().map(|(_, times, ..)| times.len()).max().unwrap_or(1);
        for step in (0..=longest.ilog2()).rev().map(|bit| 1 << bit) {
            for (_, times, _, left, behind) in &mut searches {
                let further = times.len().min(*behind + step);
                *behind =
                    std::hint::select_unpredictable(is_behind(as_of, times[further - 1], *left), further, *behind);
            }
        }
        searches.iter().for_each(|(_, _, rows, _, behind)| prefetch(rows, usize::saturating_sub(*behind, 1)));
        for (slot, times, rows, left, behind) in searches.drain(..) {
            *slot = pick(as_of, times, behind, left).map_or(*slot, |at| slot.leading_to(rows[at]));
        }
    }
}

/// A right record that may still be chosen.
struct Held {
    time: u128,
    bytes: Buffer,
    spans: Vec<Span>,
    matched: bool,
}

impl Held {
    fn new(record: Record, instant_field: usize) -> Held {
        let (mut bytes, mut spans) = (Buffer::default(), record.spans.to_vec());
        record.append_to(&mut bytes);
        locate_fields(&bytes, 0, &mut spans);
        Held { time: read_instant(record.field(instant_field)), bytes, spans, matched: false }
    }

    /// Counts or writes it, once no left record can choose it any more.
    fn release(&self, materializer: &Materializer, downstream: &mut Downstream) -> Result<()> {
        downstream.number.check()?;
        downstream.counts(materializer.join.id).counts.right.matched += u64::from(self.matched);
        if self.matched { Ok(()) } else { materializer.write_unmatched(Side::Right, 0, self.record(), downstream) }
    }

    fn record(&self) -> Record<'_> {
        Record { bytes: self.bytes.padded(), spans: &self.spans }
    }
}

/// Joins the records of one key that is too large for a hash table, by walking both sides in order of time.
pub fn merge_in_time(
    materializer: &Materializer,
    as_of: AsOf,
    Sides { left, right }: &mut Sides<Sorter>,
    downstream: &mut Downstream,
) -> Result<()> {
    let join = materializer.join;
    let instant_field = Sides::from_fn(|side| join.inputs[side].time_field.unwrap_or_default());
    let mut next_right = || Ok(right.next()?.map(|record| Held::new(record, instant_field.right)));
    let (mut behind, mut ahead): (Option<Held>, Option<Held>) = (None, next_right()?);
    loop {
        let record = left.next()?;
        let time = record.map(|record| read_instant(record.field(instant_field.left)));
        // After the last left record, all the right ones that remain are passed.
        while ahead.as_ref().map_or(time.is_none() && behind.is_some(), |held| {
            time.is_none_or(|time| is_behind(as_of, held.time, time))
        }) {
            let passed = std::mem::replace(&mut behind, std::mem::replace(&mut ahead, next_right()?));
            passed.map_or(Ok(()), |held| held.release(materializer, downstream))?;
        }
        let (Some(record), Some(time)) = (record, time) else { return Ok(()) };
        match choose(
            as_of,
            time,
            behind.as_mut().map(|held| (held.time, held)),
            ahead.as_mut().map(|held| (held.time, held)),
        ) {
            None => materializer.write_unmatched(Side::Left, hash_key(record.field(0)), record, downstream)?,
            Some(partner) => {
                partner.matched = true;
                downstream.counts(join.id).counts.left.matched += 1;
                let records = Sides { left: record, right: partner.record() };
                for template in materializer.pair.iter().chain(&materializer.matched_left) {
                    downstream.emit(template, &records)?;
                }
            }
        }
    }
}
