//! Handles duplicate keys in a hash table: keeps all their rows as a run, picks one of them, or fails.

use parking_lot::Mutex;
use tenon_model::{DuplicateKeys, Failure, JoinInput, Multiple, Remedy, Result};
use tenon_scalar::{read_instant, show_key};

use super::table::{JoinHashTable, Slot};
use crate::memory::huge_vec;
use crate::record::Span;
use crate::thread_pool::ThreadPool;

impl JoinHashTable {
    /// `repeats` are the rows that found their key's slot taken, sorted by slot and then by offset.
    pub(super) fn resolve_repeats(
        &mut self,
        repeats: &[(usize, u64)],
        policy: DuplicateKeys,
        input: &JoinInput,
    ) -> Result<()> {
        let mut spans = vec![Span::NULL; self.fields];
        // A shuffle file does not keep the order of its input, so its records carry their positions.
        let mut rank = |table: &JoinHashTable, offset: u64| match input.position_field {
            Some(field) => table.entry(offset as usize, &mut spans).record.position(field).0,
            None => offset,
        };
        let (mut timeline, mut instant_spans) = (Vec::new(), vec![Span::NULL; self.fields]);
        let words = repeats.len() + 2 * repeats.chunk_by(|a, b| a.0 == b.0).count();
        match policy {
            DuplicateKeys::Keep(Multiple::All) => self.runs = huge_vec(words),
            DuplicateKeys::Nearest(_) => (self.runs, self.instants) = (huge_vec(words), huge_vec(words)),
            _ => {}
        }
        let mut earliest_repeat: Option<[(u64, u64); 2]> = None;
        for group in repeats.chunk_by(|a, b| a.0 == b.0) {
            let index = group[0].0;
            let slot = Slot(self.slots()[index]);
            let holder = slot.offset() as u64;
            let (before, after) = group.split_at(group.partition_point(|(_, offset)| *offset < holder));
            let rows = before.iter().map(|row| row.1).chain([holder]).chain(after.iter().map(|row| row.1));
            let place = match policy {
                DuplicateKeys::Keep(Multiple::All) => {
                    let start = self.runs.len() as u64;
                    self.runs.push(group.len() as u64 + 1);
                    self.runs.extend(rows);
                    Slot::RUN | start
                }
                DuplicateKeys::Nearest(_) => {
                    let start = self.runs.len() as u64;
                    timeline.extend(rows.map(|offset| {
                        // The field holds the instant, then the position.
                        let field = self.entry(offset as usize, &mut instant_spans).record.field(self.instant_field);
                        (
                            read_instant(field),
                            field.last_chunk().map_or(0, |position| u64::from_be_bytes(*position)),
                            offset,
                        )
                    }));
                    timeline.sort_unstable();
                    for (instant, _, offset) in std::iter::once((0, 0, timeline.len() as u64)).chain(timeline.drain(..))
                    {
                        self.instants.push(instant);
                        self.runs.push(offset);
                    }
                    Slot::RUN | start
                }
                DuplicateKeys::Keep(pick) => {
                    let ranked = rows.clone().map(|offset| (rank(self, offset), offset));
                    let winner = if pick == Multiple::First { ranked.min() } else { ranked.max() };
                    let winner = winner.map_or(holder, |(_, offset)| offset);
                    rows.filter(|&offset| offset != winner).for_each(|offset| self.supersede(offset));
                    winner
                }
                DuplicateKeys::Refuse => {
                    let mut ranked: Vec<_> = rows.map(|offset| (rank(self, offset), offset)).collect();
                    ranked.select_nth_unstable(1);
                    if earliest_repeat.is_none_or(|[_, second]| ranked[1] < second) {
                        earliest_repeat = Some([ranked[0], ranked[1]]);
                    }
                    holder
                }
            };
            bytemuck::cast_slice_mut(&mut self.slots)[index] = slot.leading_to(place).0;
        }
        earliest_repeat.map_or(Ok(()), |rows| Err(self.repeat_failure(rows.map(|(_, offset)| offset as usize), input)))
    }

    fn supersede(&mut self, offset: u64) {
        let number = self.number_at(offset as usize);
        self.superseded.resize(self.rows.div_ceil(64), 0);
        self.superseded[number / 64] |= 1 << (number % 64);
        self.counts.superseded += 1;
    }

    fn repeat_failure(&self, offsets: [usize; 2], input: &JoinInput) -> Failure {
        let mut spans = vec![Span::NULL; self.fields];
        let key = show_key(self.entry(offsets[0], &mut spans).record.key().unwrap_or_default());
        let mut failure = Failure::data(format!("the key {key} repeats")).with_remedy(Remedy::AllowDuplicateKeys);
        for (offset, field) in offsets.into_iter().filter_map(|offset| Some((offset, input.position_field?))) {
            failure = failure.at(input.table, self.entry(offset, &mut spans).record.position(field));
        }
        failure
    }
}

/// Each thread sorts a list, and the stable sort then has only to merge them.
pub(super) fn sort_together(lists: Vec<Vec<(usize, u64)>>, pool: ThreadPool) -> Result<Vec<(usize, u64)>> {
    // One number is compared without a branch, and a pair is not.
    let order = |&(slot, offset): &(usize, u64)| (slot as u128) << 64 | u128::from(offset);
    let lists: Vec<_> = lists.into_iter().filter(|list| !list.is_empty()).map(Mutex::new).collect();
    pool.map(&lists, |list| {
        list.lock().sort_unstable_by_key(order);
        Ok(())
    })?;
    let mut all = Vec::new();
    lists
        .into_iter()
        .map(Mutex::into_inner)
        .for_each(|list| if all.is_empty() { all = list } else { all.extend(list) });
    all.sort_by_key(order);
    Ok(all)
}
