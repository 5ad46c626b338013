//! Aggregation: partial results on the map side, and their merging on the reduce side.

pub mod accumulator;
pub mod count;
pub mod extreme;
pub mod float_sum;
pub mod functions;
pub mod holistic;
pub mod median;
pub mod merge;
pub mod moments;
pub mod partial;
pub mod results;
pub mod sum;
