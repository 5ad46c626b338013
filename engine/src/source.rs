//! Where batches come from.

use tenon_model::{Bounds, Result, Scan, Split};

use crate::batch::Batch;
use crate::hash_table::key_filter::KeyFilter;
use crate::sequencer::BatchNumber;

/// Where batches come from.
pub trait Source: Sync {
    fn reader(&self) -> Result<Box<dyn Reader + '_>>;

    /// Where reading began and ended, for inputs whose splits start at a guess.
    fn bounds(&self) -> Bounds {
        Bounds::default()
    }
}

/// One thread's view of a source.
pub trait Reader {
    /// Takes the next stretch of input, if there is one. Runs on one thread at a time, so it does little.
    fn claim(&mut self, batch: &mut Batch) -> Result<bool>;
    /// Turns what was claimed into records.
    fn fill(&mut self, batch: &mut Batch, batch_number: &BatchNumber) -> Result<()>;
}

/// What the engine asks a format to read.
#[derive(Clone, Copy)]
pub struct ReadRequest<'a> {
    pub scan: &'a Scan,
    /// All of one format.
    pub splits: &'a [Split],
    /// Where the first split's first record starts, if the split before it has proven that.
    pub proven_start: Option<u64>,
    /// How large a batch may grow, where the format leaves a choice.
    pub batch_bytes: usize,
    /// About how many times its own size a batch will give. A reader may then cut finer, since threads can work side by
    /// side only while what they give fits their buffers.
    pub growth: u64,
    /// Nothing has to wait for its turn between two batches, so they can be small enough to stay in the cache.
    pub prefers_small_batches: bool,
    /// One for each part of the key, or none. The rows that these rule out may be counted as unmatched, and left out.
    pub key_filters: &'a [KeyFilter],
}

impl<'a> ReadRequest<'a> {
    pub fn new(scan: &'a Scan, splits: &'a [Split], batch_bytes: usize) -> Self {
        ReadRequest {
            scan,
            splits,
            proven_start: None,
            batch_bytes,
            growth: 1,
            prefers_small_batches: false,
            key_filters: &[],
        }
    }
}
