//! The size of some records, estimated from a sample.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    pub stored_bytes: u64,
    pub rows: u64,
    /// The further rows that a scan reads, but filters out.
    pub filtered_rows: u64,
    pub record_bytes: u64,
    pub table_bytes: u64,
}

impl Estimate {
    pub fn plus(self, other: Estimate) -> Estimate {
        Estimate {
            stored_bytes: self.stored_bytes + other.stored_bytes,
            rows: self.rows + other.rows,
            filtered_rows: self.filtered_rows + other.filtered_rows,
            record_bytes: self.record_bytes + other.record_bytes,
            table_bytes: self.table_bytes + other.table_bytes,
        }
    }
}

/// How much of a large table to sample: a number of evenly spaced byte ranges, and the size of each.
#[derive(Clone, Copy)]
pub struct SampleSize {
    pub stretches: u64,
    pub bytes_each: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub rows: u64,
    pub filtered_rows: u64,
    /// The size of the sampled records in their stored form.
    pub record_bytes: u64,
    /// The part of the table that was read, from 0 to 1.
    pub share: f64,
}

impl Sample {
    /// Scales something counted in the sample to the whole table.
    pub fn scale(&self, count: u64) -> u64 {
        if self.share > 0.0 { (count as f64 / self.share) as u64 } else { 0 }
    }
}
