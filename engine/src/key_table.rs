//! Numbers keys in the order in which they first occur: the groups of an aggregation, or the entries of a dictionary.

use tenon_scalar::{Buffer, Padded, small_integer_index};

use crate::batch::Batch;
use crate::hash_table::table::{LOOKAHEAD, home, next_index};
use crate::memory::prefetch;
use crate::record::Span;

/// With so many slots empty, a search nearly always ends at its first one, and its branches are predictable.
const SLOTS_PER_KEY: usize = 4;
/// A table that has outgrown the cache gains more from being small.
const SLOTS_PER_KEY_IF_LARGE: usize = 2;
const MIN_SLOTS: usize = 4096;
/// A table of more slots than this no longer lies in the processor's nearer caches.
const CACHED_SLOTS: usize = 64 << 10;
/// The direct index may have this many places for each key, so it takes at most as much memory as the keys do.
const MAX_DIRECT_PER_KEY: usize = 16;
const EMPTY: u32 = u32::MAX;

pub struct KeyTable {
    slots: Vec<u32>,
    /// For each key. That of a short key is the key itself, so finding it reads nothing else.
    signatures: Vec<u128>,
    entries: Vec<(u64, Span)>,
    keys: Buffer,
    /// A short cut to the numbers of small integers, by their index.
    direct: Vec<u32>,
    /// Room for the indices that a first pass leaves to the second.
    unsettled: Vec<u32>,
}

impl Default for KeyTable {
    fn default() -> Self {
        KeyTable {
            slots: vec![EMPTY; MIN_SLOTS],
            signatures: Vec::new(),
            entries: Vec::new(),
            keys: Buffer::default(),
            direct: Vec::new(),
            unsettled: Vec::new(),
        }
    }
}

impl KeyTable {
    /// Finds the number of each key. `key` gives the `n`th, and `hash` its hash.
    #[inline(always)]
    pub fn number_all<'a>(
        &mut self,
        key: impl Fn(usize) -> Padded<'a>,
        hash: impl Fn(usize, Padded) -> u64,
        numbers: &mut [u32],
    ) {
        if self.slots.len() > CACHED_SLOTS {
            let is_dense =
                |index: usize| small_integer_index(key(index)).is_some_and(|place| place < self.max_direct());
            // A few keys stand for all, since either way gives the same numbers.
            return if 2 * (0..numbers.len().min(8)).filter(|&index| is_dense(index)).count() > numbers.len().min(8) {
                self.number_directly(key, hash, numbers)
            } else {
                self.number_in_passes(key, hash, numbers)
            };
        }
        let mut index = 0;
        while index < numbers.len() {
            // Nothing changes the table in this loop, so its arrays stay in registers.
            let (slots, signatures) = (self.slots.as_slice(), self.signatures.as_slice());
            while let Some(number) = numbers.get_mut(index) {
                let own = key(index);
                let Some(packed) = own.packed() else { break };
                *number = slots[home(hash(index, own), slots.len())];
                if signatures.get(*number as usize) != Some(&packed) {
                    break;
                }
                index += 1;
            }
            if let Some(number) = numbers.get_mut(index) {
                *number = self.number(hash(index, key(index)), key(index));
                index += 1;
            }
        }
    }

    fn max_direct(&self) -> usize {
        MAX_DIRECT_PER_KEY * self.len()
    }

    /// For a large table of integers that lie close together. Finding one reads a single small array.
    #[inline(never)]
    fn number_directly<'a>(
        &mut self,
        key: impl Fn(usize) -> Padded<'a>,
        hash: impl Fn(usize, Padded) -> u64,
        numbers: &mut [u32],
    ) {
        let direct = self.direct.as_slice();
        numbers
            .iter_mut()
            .enumerate()
            .for_each(|(index, number)| *number = small_integer_index(key(index)).map_or(EMPTY, |place| place as u32));
        numbers.iter_mut().for_each(|number| *number = direct.get(*number as usize).copied().unwrap_or(EMPTY));
        for (index, number) in numbers.iter_mut().enumerate().filter(|(_, number)| **number == EMPTY) {
            *number = self.number(hash(index, key(index)), key(index));
            if let Some(place) = small_integer_index(key(index)).filter(|&place| place < self.max_direct()) {
                self.direct.resize(self.direct.len().max(place + 1), EMPTY);
                self.direct[place] = *number;
            }
        }
    }

    /// For any other large table. The first passes try only each key's first slot. They have no branch to mispredict, so the
    /// processor can wait for many cache misses at once. The last sees to the keys that are new, long, or further away.
    #[inline(never)]
    fn number_in_passes<'a>(
        &mut self,
        key: impl Fn(usize) -> Padded<'a>,
        hash: impl Fn(usize, Padded) -> u64,
        numbers: &mut [u32],
    ) {
        let (slots, signatures) = (self.slots.as_slice(), self.signatures.as_slice());
        for (index, number) in numbers.iter_mut().enumerate() {
            *number = slots[home(hash(index, key(index)), slots.len())];
        }
        let mut unsettled = std::mem::take(&mut self.unsettled);
        unsettled.resize(numbers.len(), 0);
        let (places, mut count) = (unsettled.as_mut_slice(), 0);
        for (index, &number) in numbers.iter().enumerate() {
            if let Some(&ahead) = numbers.get(index + LOOKAHEAD) {
                prefetch(signatures, (ahead as usize).min(signatures.len()));
            }
            let held = signatures.get((number as usize).min(signatures.len().wrapping_sub(1)));
            places[count] = index as u32;
            count += usize::from((number == EMPTY) | (held.copied() != key(index).packed()));
        }
        for index in places[..count].iter().map(|&index| index as usize) {
            numbers[index] = self.number(hash(index, key(index)), key(index));
        }
        self.unsettled = unsettled;
    }

    /// Replaces `numbers` with that of each record's key.
    #[inline(never)]
    pub(crate) fn number_records(&mut self, batch: &Batch, numbers: &mut Vec<u32>) {
        let (bytes, spans, fields) = (batch.bytes.padded(), batch.spans.as_slice(), batch.fields);
        let hashes = batch.hashes.as_slice();
        numbers.resize(batch.len(), 0);
        self.number_all(
            #[inline(always)]
            |index| spans[index * fields].padded_in(bytes),
            |index, _| hashes[index],
            numbers,
        );
    }

    #[inline(never)]
    fn number(&mut self, hash: u64, key: Padded) -> u32 {
        let packed = key.packed();
        let signature = packed.unwrap_or(u128::MAX << 64 | u128::from(hash));
        let mut index = home(hash, self.slots.len());
        loop {
            let number = self.slots[index];
            match self.signatures.get(number as usize) {
                None => return self.insert(index, hash, signature, key),
                Some(&held) if held == signature && (packed.is_some() || *self.key(number).1 == *key) => return number,
                Some(_) => index = next_index(index, self.slots.len()),
            }
        }
    }

    #[inline(always)]
    fn insert(&mut self, index: usize, hash: u64, signature: u128, key: Padded) -> u32 {
        let number = self.len() as u32;
        self.slots[index] = number;
        self.signatures.push(signature);
        self.entries.push((hash, Span::new(self.keys.len(), self.keys.len() + key.len())));
        self.keys.append(key);
        let slots_per_key = if self.slots.len() > CACHED_SLOTS { SLOTS_PER_KEY_IF_LARGE } else { SLOTS_PER_KEY };
        if slots_per_key * self.len() > self.slots.len() {
            self.grow();
        }
        number
    }

    #[cold]
    fn grow(&mut self) {
        self.slots = vec![EMPTY; 2 * self.slots.len()];
        for (number, &(hash, _)) in (0..).zip(&self.entries) {
            let mut index = home(hash, self.slots.len());
            while self.slots[index] != EMPTY {
                index = next_index(index, self.slots.len());
            }
            self.slots[index] = number;
        }
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        self.signatures.len()
    }

    pub fn is_empty(&self) -> bool {
        self.signatures.is_empty()
    }

    /// The hash and the bytes of the key with this number.
    #[inline(always)]
    pub fn key(&self, number: u32) -> (u64, Padded<'_>) {
        let (hash, span) = self.entries[number as usize];
        (hash, span.padded_in(self.keys.padded()))
    }

    /// In the order of their numbers.
    pub fn keys(&self) -> impl ExactSizeIterator<Item = (u64, Padded<'_>)> {
        (0..self.len() as u32).map(|number| self.key(number))
    }

    pub fn memory_bytes(&self) -> usize {
        self.keys.len()
            + size_of_val(self.direct.as_slice())
            + self.len() * (size_of::<(u128, u64, Span)>() + SLOTS_PER_KEY * size_of::<u32>())
    }

    /// Keeps room for about as many keys as it has held.
    pub fn clear(&mut self) {
        self.slots.truncate((SLOTS_PER_KEY * self.len()).max(MIN_SLOTS));
        self.slots.fill(EMPTY);
        self.direct.clear();
        self.signatures.clear();
        self.entries.clear();
        self.keys.clear();
    }
}

#[cfg(test)]
mod tests {
    use tenon_scalar::integer_key_word;

    use super::*;
    use crate::record::hash_padded;

    #[test]
    fn keys_are_told_apart_even_when_their_hashes_collide() {
        let keys: Vec<Vec<u8>> = (0..40).flat_map(|len| (0..20).map(move |byte| vec![byte; len + 1])).collect();
        let mut table = KeyTable::default();
        for _ in 0..2 {
            let mut numbers = vec![0; keys.len()];
            table.number_all(|index| keys[index][..].into(), |_, key| (key.len() as u64 % 3) << 62, &mut numbers);
            assert!(numbers.into_iter().eq(0..keys.len() as u32));
        }
        assert!(table.keys().map(|(_, key)| key.to_vec()).eq(keys));
    }

    #[test]
    fn a_large_table_numbers_dense_and_sparse_integers_alike() {
        for step in [1, -3, 1_000_003] {
            let (mut table, mut first_seen) = (KeyTable::default(), std::collections::HashMap::new());
            for batch in 0..200 {
                let integers = Vec::from_iter((0..1000).map(|row: i128| (batch * 1000 + row) * 7919 % 50_021 * step));
                let words = Vec::from_iter(
                    integers
                        .iter()
                        .map(|&integer| integer_key_word(integer))
                        .map(|(word, len)| (word.to_le_bytes(), len)),
                );
                let mut numbers = vec![0; words.len()];
                table.number_all(
                    |index| Padded::new(&words[index].0, words[index].1 as usize),
                    |_, key| hash_padded(key),
                    &mut numbers,
                );
                for (integer, number) in integers.into_iter().zip(numbers) {
                    let next = first_seen.len() as u32;
                    assert_eq!(number, *first_seen.entry(integer).or_insert(next));
                }
            }
        }
    }
}
