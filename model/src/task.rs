//! What the coordinator and a worker say to each other, in one process or across a network.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, Result};
use crate::ids::{AttemptId, JobId};
use crate::match_bitmap::MatchBitmap;
use crate::plan::Work;
use crate::report::TaskMetrics;
use crate::spec::Role;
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
    /// Give me no more tasks.
    Draining,
    /// Someone must abort it if the attempt does not win.
    UploadBegun {
        attempt: AttemptId,
        upload: Upload,
    },
    /// Sent only while the attempt is getting on, so silence shows that it is stuck.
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
    pub pieces: BTreeMap<Role, Piece>,
    /// The rows that matched, in each broadcast table.
    pub matches: Vec<MatchBitmap>,
    /// The bytes that an exchange sent to each partition.
    pub partition_bytes: Vec<u64>,
    /// A fingerprint of which rows went to which partition. Every attempt at a task must give the same.
    pub routing_digest: u64,
    /// The rows that an exchange saw with each hot key.
    pub hot_rows: Vec<u64>,
    /// The Bloom filter that an exchange made.
    pub filter: Vec<u64>,
}

/// A file of output rows in a sink's folder.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Piece {
    pub name: String,
    pub bytes: u64,
    /// In a piece of records, where some of its frames start.
    pub frame_starts: Vec<u64>,
    pub upload: Option<Upload>,
}

/// A multipart upload to S3. Until it is completed, it is invisible and cannot even be listed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Upload {
    pub path: String,
    pub id: String,
    /// One for each part.
    pub tags: Vec<String>,
}
