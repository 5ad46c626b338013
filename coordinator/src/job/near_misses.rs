//! Finds out whether keys missed only because of how they are spelled.

use std::collections::BTreeMap;
use std::sync::Arc;

use hashbrown::HashTable;
use tenon_engine::hash_key;
use tenon_formats::sample;
use tenon_model::{Function, InputFile, KeySample, PART_SEPARATOR, Result, SampleSize, Scan};
use tenon_scalar::{FunctionChain, is_number, key_parts, show_key};
use tenon_storage::Store;

const RIGHT_SAMPLE: SampleSize = SampleSize { stretches: 32, bytes_each: 256 << 10 };

/// What a user can ask for to loosen a comparison. A set of these is a bit mask.
const LOOSENINGS: [(&str, Function); 4] = [
    ("--trim", Function::Trim),
    ("nfkc() around the key", Function::Nfkc),
    ("--ignore-case", Function::Lower),
    ("--numeric", Function::Number { decimal_mark: b'.' }),
];
const ALL: usize = (1 << LOOSENINGS.len()) - 1;

/// Left rows that would match with other options.
pub struct NearMiss {
    pub options: String,
    /// The part of the unmatched left rows, from 0 to 1.
    pub share: f64,
    /// A left key and the right key that it would match.
    pub example: [String; 2],
}

/// Compares a sample of the left keys that missed with a sample of the right side. The largest share comes first.
pub fn find_near_misses<const N: usize>(
    store: &Store,
    right: &Scan,
    files: &[Arc<InputFile>],
    misses: &KeySample<N>,
) -> Result<Vec<NearMiss>> {
    let mut loosener = Loosener::new()?;
    let misses: Vec<(&[u8], u64)> = misses.iter().collect();
    let mut by_loose_hash = HashTable::new();
    for (index, (key, _)) in misses.iter().enumerate() {
        let hash = loosener.hash(key, ALL);
        by_loose_hash.insert_unique(hash, (hash, index), |(hash, _)| *hash);
    }

    let mut partners: BTreeMap<usize, Vec<u8>> = BTreeMap::new();
    let sample = sample(store, right, files, RIGHT_SAMPLE, 0, |key| {
        let hash = loosener.hash(key, ALL);
        for (_, index) in by_loose_hash.iter_hash(hash).filter(|(other, _)| *other == hash) {
            partners.entry(*index).or_insert_with(|| key.to_vec());
        }
    });

    let mut fewest_first: Vec<usize> = (1..=ALL).collect();
    fewest_first.sort_by_key(|set| set.count_ones());
    let sampled_rows = misses.iter().map(|(_, rows)| rows).sum::<u64>() as f64;
    let mut found: BTreeMap<usize, NearMiss> = BTreeMap::new();
    for (index, partner) in partners {
        let (key, rows) = misses[index];
        let suffices = |set: &&usize| loosener.hash(key, **set) == loosener.hash(&partner, **set);
        let set = *fewest_first.iter().find(suffices).unwrap_or(&ALL);
        let example = || [show_key(key), show_key(&partner)];
        let entry = found.entry(set).or_insert_with(|| NearMiss {
            options: describe(set, key),
            share: 0.0,
            example: example(),
        });
        entry.share = (entry.share + rows as f64 / sampled_rows / sample.share).min(1.0);
    }
    let mut found: Vec<NearMiss> = found.into_values().collect();
    found.sort_by(|a, b| b.share.total_cmp(&a.share));
    Ok(found)
}

fn describe(set: usize, key: &[u8]) -> String {
    let has_words = key_parts(key).any(|part| !is_number(part));
    let chosen = LOOSENINGS.iter().enumerate().filter(|(bit, _)| set >> bit & 1 == 1);
    // --numeric would refuse the parts that are not numbers.
    let names = chosen
        .map(|(_, (name, _))| if *name == "--numeric" && has_words { "number() around the numeric key" } else { name });
    names.collect::<Vec<_>>().join(" and ")
}

struct Loosener {
    rules: Vec<FunctionChain>,
    part: Vec<u8>,
    key: Vec<u8>,
}

impl Loosener {
    fn new() -> Result<Self> {
        let rules =
            LOOSENINGS.iter().map(|(_, rule)| FunctionChain::new(std::slice::from_ref(rule))).collect::<Result<_>>()?;
        Ok(Loosener { rules, part: Vec::new(), key: Vec::new() })
    }

    /// The hash of a key under a set of loosenings. One that cannot read a part leaves it as it is.
    fn hash(&mut self, key: &[u8], set: usize) -> u64 {
        if matches!(key, [b'1'..=b'9', ..]) && key.len() < 20 && key.iter().all(u8::is_ascii_digit) {
            return hash_key(key);
        }
        self.key.clear();
        for part in key_parts(key) {
            part.clone_into(&mut self.part);
            for (_, rule) in self.rules.iter_mut().enumerate().filter(|(bit, _)| set >> bit & 1 == 1) {
                let start = self.key.len();
                if let Ok(Some(loosened)) = rule.apply(self.part[..].into(), false) {
                    self.key.extend_from_slice(&loosened);
                    self.part.clear();
                    self.part.extend(self.key.drain(start..));
                }
            }
            self.key.extend_from_slice(&self.part);
            self.key.push(PART_SEPARATOR);
        }
        hash_key(&self.key[..self.key.len() - 1])
    }
}
