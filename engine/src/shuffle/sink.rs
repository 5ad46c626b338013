//! The map side of every shuffle: the last operator of a pipeline, which sends each record to its partition.
//!
//! Where a record goes is a pure function of the row and the plan. It must not depend on how the input is cut into
//! batches, which varies with a worker's memory and threads: a task that runs again on another worker has to fill each
//! partition with the same rows, since some reducers have read its first attempt and others will read its second.

use hashbrown::HashTable;
use tenon_model::{AttemptId, ORDER_FIELD, Partitioning, Result, Routing};
use tenon_scalar::Padded;
use tenon_storage::fault_point;

use super::carrier::ColumnCarrier;
use super::digest::RoutingDigest;
use super::file::{Partitioner, ShuffleFile, ShuffleWriter};
use super::partition::partition_of;
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::pipeline::{BatchOperator, Downstream};
use crate::record::hash_key;

/// What all threads of a map task share.
pub struct ShuffleSink<'a> {
    router: Router<'a>,
    file: ShuffleWriter<'a>,
    /// False if an earlier operator combines records, and so makes the routing digest itself.
    makes_digest: bool,
    carrier: Option<&'a dyn ColumnCarrier>,
}

impl<'a> ShuffleSink<'a> {
    pub fn create(
        partitioning: &'a Partitioning,
        TaskContext { temp, budget, .. }: TaskContext<'a>,
        makes_digest: bool,
        carrier: Option<&'a dyn ColumnCarrier>,
    ) -> Result<Self> {
        let file = ShuffleWriter::create(temp, partitioning.count(), budget)?;
        Ok(ShuffleSink { router: Router::new(partitioning), file, makes_digest, carrier })
    }

    pub fn for_thread(&self) -> impl BatchOperator + '_ {
        ShuffleOperator { sink: self, partitioner: self.file.partitioner_with(self.carrier), partitions: Vec::new() }
    }

    pub fn finish(self, attempt: AttemptId) -> Result<ShuffleFile> {
        self.file.finish(Some(attempt))
    }
}

struct ShuffleOperator<'a> {
    sink: &'a ShuffleSink<'a>,
    partitioner: Partitioner<'a>,
    /// Of each record of the current batch.
    partitions: Vec<u32>,
}

impl BatchOperator for ShuffleOperator<'_> {
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()> {
        if self.sink.makes_digest {
            batch.ensure_row_ids();
        }
        self.partitions.clear();
        self.sink.router.route(batch, &mut self.partitions, &mut downstream.outcome.hot_rows);
        if self.sink.makes_digest {
            let mut digest = RoutingDigest::default();
            for ((&partition, &row_id), &hash) in self.partitions.iter().zip(&batch.row_ids).zip(&batch.hashes) {
                digest.add(partition as usize, row_id, hash);
            }
            digest.add_to(&mut downstream.outcome.routing_digest);
        }
        self.partitioner.push_batch(batch, &self.partitions)
    }

    fn finish(&mut self, _: &mut Downstream) -> Result<()> {
        self.partitioner.finish()
    }
}

enum Router<'a> {
    Hash {
        routing: &'a Routing,
        /// Indices into the routing's hot keys.
        hot: HashTable<usize>,
        /// Zero, unless a test has asked for rows to be misrouted.
        hot_level: u32,
    },
    Range {
        bounds: &'a [Vec<u8>],
        /// The first bytes of each bound, which decide most searches without a branch.
        prefixes: Vec<u128>,
    },
}

impl<'a> Router<'a> {
    fn new(partitioning: &'a Partitioning) -> Self {
        match partitioning {
            Partitioning::Hash(routing) => {
                let hash_of = |&index: &usize| hash_key(&routing.hot_keys[index]);
                let mut hot = HashTable::new();
                for index in 0..routing.hot_keys.len() {
                    hot.insert_unique(hash_of(&index), index, hash_of);
                }
                Router::Hash { routing, hot, hot_level: u32::from(fault_point::is_armed("misroute-hot-keys")) }
            }
            Partitioning::Range(bounds) => Router::Range {
                bounds,
                prefixes: bounds.iter().map(|bound| Padded::from(&bound[..]).front()).collect(),
            },
        }
    }

    /// Finds the partition of each record, and counts those of each hot key.
    fn route(&self, batch: &Batch, partitions: &mut Vec<u32>, hot_rows: &mut Vec<u64>) {
        match self {
            Router::Hash { routing, hot, .. } if hot.is_empty() => {
                partitions.extend(batch.hashes.iter().map(|&hash| partition_of(hash, 0, routing.partitions) as u32));
            }
            Router::Hash { routing, hot, hot_level } => {
                hot_rows.resize(routing.hot_keys.len(), 0);
                for ((hash, record), &row_id) in batch.records().zip(&batch.row_ids) {
                    let partition = match hot.find(hash, |&index| routing.hot_keys[index] == record.field(0)) {
                        None => partition_of(hash, 0, routing.partitions),
                        Some(&index) => {
                            hot_rows[index] += 1;
                            routing.partitions + partition_of(row_id, *hot_level, routing.hot_partitions)
                        }
                    };
                    partitions.push(partition as u32);
                }
            }
            Router::Range { bounds, prefixes } => partitions.extend(batch.records().map(|(_, record)| {
                let order = record.padded(ORDER_FIELD);
                let prefix = order.front();
                let mut below = prefixes.partition_point(|&bound| bound < prefix);
                if prefixes.get(below) == Some(&prefix) {
                    below += bounds[below..].partition_point(|bound| bound.as_slice() <= order.bytes());
                }
                below as u32
            })),
        }
    }
}
