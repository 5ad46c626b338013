//! All that the planner learns of the data beyond its schema. Choices depend on it; results never do.

use tenon_model::{Estimate, FileSource, Sample, SampleSize};

pub trait Statistics {
    /// The size of the records that a scan gives.
    fn estimate(&self, source: &FileSource) -> Estimate;

    /// Calls `visit` with one field of each sampled record whose key is not null. Field 0 is the key.
    fn sample(
        &self,
        source: &FileSource,
        size: SampleSize,
        field: usize,
        visit: &mut (dyn FnMut(&[u8]) + Send),
    ) -> Sample;
}
