//! The hash tables of broadcast joins, which a worker keeps between tasks and between jobs.

use std::sync::Arc;

use tenon_engine::JoinHashTable;
use tenon_model::{BroadcastJoin, Budget, DuplicateKeys, InputFile, Scan};

/// Hash tables that no task is using may take the memory budget divided by this.
const IDLE_SHARE: u64 = 8;
const MAX_TABLES: usize = 8;

/// Everything that a hash table's content depends on.
#[derive(PartialEq)]
pub struct TableKey {
    scan: Scan,
    duplicates: DuplicateKeys,
    files: Vec<InputFile>,
}

impl TableKey {
    pub fn new(broadcast: &BroadcastJoin, files: &[Arc<InputFile>]) -> Self {
        let files = files.iter().map(|file| {
            let mut file = InputFile::clone(file);
            if file.stored.digest.is_some() {
                (file.stored.name, file.stored.path, file.stored.modified, file.stored.etag) = Default::default();
            }
            file
        });
        TableKey {
            scan: broadcast.build.scan().into_owned(),
            duplicates: broadcast.join.duplicates,
            files: files.collect(),
        }
    }
}

/// Least recently used first.
#[derive(Default)]
pub struct HashTableCache(Vec<(TableKey, Arc<JoinHashTable>)>);

impl HashTableCache {
    pub fn find(&mut self, key: &TableKey) -> Option<Arc<JoinHashTable>> {
        let index = self.0.iter().position(|(other, _)| other == key)?;
        self.0[index..].rotate_left(1);
        self.0.last().map(|(_, table)| table.clone())
    }

    pub fn insert(&mut self, key: TableKey, table: Arc<JoinHashTable>) {
        self.0.push((key, table));
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|(_, table)| table.bytes()).sum()
    }

    /// Frees most of the memory of the tables that the running task does not hold.
    pub fn make_room(&mut self, budget: Budget) {
        let (mut bytes, mut count) = (0, 0);
        self.0.reverse();
        self.0.retain(|(_, table)| {
            is_held(table) || {
                (bytes, count) = (bytes + table.bytes(), count + 1);
                bytes <= budget.bytes / IDLE_SHARE && count < MAX_TABLES
            }
        });
        self.0.reverse();
    }

    /// Returns whether that freed anything.
    pub fn drop_idle(&mut self) -> bool {
        self.0.extract_if(.., |(_, table)| !is_held(table)).count() > 0
    }
}

fn is_held(table: &Arc<JoinHashTable>) -> bool {
    Arc::strong_count(table) > 1
}
