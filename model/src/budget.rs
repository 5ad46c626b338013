//! How a memory limit is shared out.
//!
//! A worker runs one task at a time, so the shares are fixed in advance and nothing waits for memory.

use serde::{Deserialize, Serialize};

/// What one thread's batch, field index and output buffers may take.
const THREAD_BYTES: u64 = 4 << 20;
const MAX_GROUP: u64 = 32 << 20;
const MAX_FRAME: u64 = 128 << 10;
const MAX_DISK_FRAME: u64 = 1 << 20;
const MIN_USEFUL_FRAME: u64 = 16 << 10;
const ALWAYS_CACHED_INPUT: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Budget {
    pub threads: usize,
    /// What is left for a hash table, or for the buffers of a shuffle.
    pub bytes: u64,
    /// The size of a batch of Parquet, and of the rows that become a row group.
    pub group_bytes: usize,
    /// Shuffle files go straight to the disk. Each task decides this for itself.
    #[serde(skip)]
    pub bypasses_cache: bool,
}

impl Budget {
    /// Uses fewer threads than asked for if their buffers would crowd out the hash table.
    pub fn new(memory_limit: u64, threads: usize) -> Self {
        let threads = threads.min((memory_limit / 4 / THREAD_BYTES).max(2) as usize).max(1);
        Budget {
            threads,
            bytes: memory_limit - (threads as u64 * THREAD_BYTES).min(memory_limit / 2),
            group_bytes: 1 << 20,
            bypasses_cache: false,
        }
    }

    /// With `large_buffers`, sets memory aside for Parquet's row groups and S3's parts.
    pub fn for_work(self, large_buffers: bool) -> Self {
        // Covers a batch (which may be oversized), the rows being collected, those being encoded, and the result.
        const GROUPS_PER_THREAD: u64 = 6;
        let shares = GROUPS_PER_THREAD * self.threads as u64;
        let group_bytes = (self.bytes / 2 / shares).clamp(1, MAX_GROUP);
        if large_buffers {
            Budget { group_bytes: group_bytes as usize, ..self.less(shares * group_bytes) }
        } else {
            self
        }
    }

    /// Bypasses the page cache for the shuffle of a very large input. Its files would only evict that input, and then
    /// be evicted before they are read.
    pub fn for_input(self, bytes: u64) -> Self {
        Budget { bypasses_cache: bytes > self.bytes.max(ALWAYS_CACHED_INPUT), ..self }
    }

    pub fn less(self, bytes: u64) -> Self {
        Budget { bytes: self.bytes.saturating_sub(bytes), ..self }
    }

    /// Divides the budget equally among `threads` pieces of work that run side by side.
    pub fn divide(self, threads: usize) -> Self {
        Budget { threads: (self.threads / threads).max(1), bytes: self.bytes / threads as u64, ..self }
    }

    /// The size at which a thread writes out its buffer for a partition.
    pub fn frame_bytes(self, partitions: usize) -> usize {
        let cached = (self.bytes_for_frames() / partitions as u64).clamp(1, MAX_FRAME);
        // Reading a frame back from the disk is a request of its own, and each thread of a reducer holds a few.
        let on_disk = (self.bytes / (self.threads * (2 * partitions).max(128)) as u64).min(MAX_DISK_FRAME);
        (if self.bypasses_cache { cached.max(on_disk) } else { cached }) as usize
    }

    /// The most partitions that can be written in frames of a useful size.
    pub fn max_partitions(self) -> usize {
        (self.bytes_for_frames() / MIN_USEFUL_FRAME).max(2) as usize
    }

    fn bytes_for_frames(self) -> u64 {
        // Beyond this the buffers fall out of the processor's cache, and larger writes gain nothing.
        (self.bytes / 2 / self.threads as u64).min(16 << 20)
    }
}

/// What the job will run on.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Capacity {
    pub workers: usize,
    /// The budget of the smallest worker.
    pub budget: Budget,
}
