use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::{Evidence, Side, Sides, Strategy};

/// What became of a side's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub matched: u64,
    pub unmatched: u64,
    pub null_key: u64,
    pub superseded: u64,
    pub rejected: u64,
    /// Blank lines, which are not rows.
    pub blank: u64,
}

impl Counts {
    /// Whether every row that was read is accounted for.
    pub fn balance(&self) -> bool {
        self.read == self.matched + self.unmatched + self.null_key + self.superseded + self.rejected
    }

    pub fn without_partner(&self) -> u64 {
        self.unmatched + self.null_key
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.read += other.read;
        self.matched += other.matched;
        self.unmatched += other.unmatched;
        self.null_key += other.null_key;
        self.superseded += other.superseded;
        self.rejected += other.rejected;
        self.blank += other.blank;
    }
}

/// Bytes moved, and how often memory ran short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub broadcast_bytes: u64,
    pub shuffle_bytes: u64,
    pub spill_bytes: u64,
    /// Partitions that did not fit and were split again.
    pub spilled_partitions: u64,
    /// Single keys that did not fit and were joined in pieces.
    pub oversized_keys: u64,
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, other: Traffic) {
        self.broadcast_bytes += other.broadcast_bytes;
        self.shuffle_bytes += other.shuffle_bytes;
        self.spill_bytes += other.spill_bytes;
        self.spilled_partitions += other.spilled_partitions;
        self.oversized_keys += other.oversized_keys;
    }
}

/// What a thread, a task or a job has counted so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Tally {
    pub counts: Sides<Counts>,
    pub rows_written: u64,
    pub traffic: Traffic,
    pub evidence: Evidence,
}

impl Tally {
    pub fn merge(&mut self, other: Tally) {
        for side in Side::BOTH {
            self.counts[side] += other.counts[side];
        }
        self.rows_written += other.rows_written;
        self.traffic += other.traffic;
        self.evidence.merge(other.evidence);
    }
}

/// The account of a job, from accepted attempts only.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// `None` if the job failed before it was planned.
    pub strategy: Option<Strategy>,
    pub rows_written: u64,
    #[serde(flatten)]
    pub counts: Sides<Counts>,
    #[serde(flatten)]
    pub traffic: Traffic,
    pub task_retries: u64,
    /// The shuffled bytes that each reduce task was given.
    pub reduce_task_bytes: Vec<u64>,
    pub hints: Vec<String>,
    /// What was found in each input: delimiter, header, skipped lines.
    pub inputs: Vec<String>,
    /// The plan and its reasons.
    pub plan: Vec<String>,
    pub hottest_keys: Vec<HotKey>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotKey {
    pub key: String,
    pub rows: u64,
}
