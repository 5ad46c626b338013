//! What the coordinator and a worker say to each other, in one process or across a network.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::ids::{AttemptId, JobId, OperatorId};
use crate::input::{InputFile, Split};
use crate::match_bitmap::MatchBitmap;
use crate::output::Sink;
use crate::report::TaskMetrics;
use crate::spec::Role;
use crate::stage::Stage;
use crate::status::Peer;

#[derive(Debug, Serialize, Deserialize)]
pub enum Order {
    Run(Task),
    /// Stop an attempt that has lost a race.
    Cancel(AttemptId),
    /// Stop the job's attempt, if one is running, and drop its shuffle files.
    EndJob(JobId),
    /// A draining worker holds nothing that is still needed.
    Leave,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    /// The worker wants no more tasks.
    Draining,
    /// The coordinator must abort this upload if the attempt does not win.
    UploadBegun {
        attempt: AttemptId,
        upload: Upload,
    },
    /// Sent only while the attempt makes progress, so silence shows that it is stuck.
    Progress {
        attempt: AttemptId,
        bytes: u64,
    },
    Ended {
        attempt: AttemptId,
        bounds: Bounds,
        result: Result<Box<Outcome>, Failure>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Task {
    pub job: JobId,
    pub stage: usize,
    /// Its place in its stage.
    pub index: usize,
    /// Its place among all the job's tasks.
    pub number: usize,
    pub attempt: AttemptId,
    pub work: Arc<Work>,
    /// Where the first split's first record starts, if the split before it has proven that.
    pub proven_start: Option<u64>,
    /// For each input of the task, who holds its shuffle files.
    pub producers: Vec<Vec<Producer>>,
}

/// A worker and the accepted attempts whose shuffle files it holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Producer {
    pub peer: Peer,
    pub attempts: Vec<AttemptId>,
}

/// Where an attempt's first split began and its last one ended. Both are record boundaries, if `began` is one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bounds {
    pub began: Option<u64>,
    pub ended: u64,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub metrics: TaskMetrics,
    pub pieces: Vec<(Role, Piece)>,
    /// The build rows that have matched, for each broadcast join.
    pub matches: BTreeMap<OperatorId, MatchBitmap>,
    /// The bytes that were shuffled to each partition.
    pub partition_bytes: Vec<u64>,
    /// A fingerprint of which rows went to which partition. Every attempt at a task must give the same.
    pub routing_digest: u64,
    /// The rows that were shuffled with each hot key.
    pub hot_rows: Vec<u64>,
    pub bloom_filter: Vec<u64>,
}

impl Outcome {
    /// Adds what another thread or task has counted and written.
    pub fn merge(&mut self, other: Outcome) {
        fn combine(ours: &mut Vec<u64>, theirs: Vec<u64>, operation: impl Fn(u64, u64) -> u64) {
            ours.resize(ours.len().max(theirs.len()), 0);
            ours.iter_mut().zip(theirs).for_each(|(ours, theirs)| *ours = operation(*ours, theirs));
        }
        self.metrics.merge(other.metrics);
        self.pieces.extend(other.pieces);
        for (join, matches) in other.matches {
            self.matches.entry(join).or_default().merge(matches);
        }
        combine(&mut self.partition_bytes, other.partition_bytes, |a, b| a + b);
        combine(&mut self.hot_rows, other.hot_rows, |a, b| a + b);
        combine(&mut self.bloom_filter, other.bloom_filter, |a, b| a | b);
        self.routing_digest = self.routing_digest.wrapping_add(other.routing_digest);
    }
}

/// A file of output rows in a sink's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub name: String,
    pub bytes: u64,
    /// In a piece of records, where some of its frames start.
    pub frame_starts: Vec<u64>,
    pub upload: Option<Upload>,
    /// The `key=value` folders that it belongs in, if the output is partitioned.
    pub folder: Option<String>,
}

/// A multipart upload to S3. Until it is completed, it is invisible and cannot even be listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub path: String,
    pub id: String,
    /// One for each part.
    pub tags: Vec<String>,
}

pub type Sinks = BTreeMap<Role, Sink>;

/// A partition of the build side, and the partition of the probe side to look up in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub build: usize,
    pub probe: usize,
    pub share: Share,
}

/// How much of the probe side a pairing sees, and so whether it can tell which build rows have matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Share {
    Whole,
    /// Only some of the probe rows of hot keys. Another pairing accounts for the build rows.
    Part,
    /// Only some of the probe rows of hot keys, with each hot key's total number of probe rows.
    PartWithTotals(Vec<(Vec<u8>, u64)>),
}

/// What one task does: it runs its stage's pipeline on its share of the input.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub stage: Arc<Stage>,
    pub input: WorkInput,
    /// The files of the build side of each of the stage's broadcast joins.
    pub broadcast_files: Arc<BTreeMap<OperatorId, Vec<Arc<InputFile>>>>,
    /// Rows whose role has no sink are only counted.
    pub sinks: Arc<Sinks>,
    /// Parquet or S3 is read or written, which takes a share of the memory.
    pub large_buffers: bool,
}

/// A task's share of its stage's source.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WorkInput {
    Splits(Vec<Split>),
    BuildRows(MatchBitmap),
    Pairings(Vec<Pairing>),
    Partitions(Vec<usize>),
}

impl Work {
    pub fn splits(&self) -> &[Split] {
        if let WorkInput::Splits(splits) = &self.input { splits } else { &[] }
    }

    /// Each shuffle input and partition that it reads, in order.
    pub fn shuffle_reads(&self) -> Vec<(usize, usize)> {
        let inputs = self.stage.source.shuffle_inputs().len();
        match &self.input {
            WorkInput::Pairings(pairings) => {
                pairings.iter().flat_map(|pairing| (0..inputs).zip([pairing.build, pairing.probe])).collect()
            }
            WorkInput::Partitions(partitions) => {
                partitions.iter().flat_map(|&partition| (0..inputs).map(move |input| (input, partition))).collect()
            }
            WorkInput::Splits(_) | WorkInput::BuildRows(_) => Vec::new(),
        }
    }
}
