//! Takes one job from its request to its published output, on a thread of its own.
//!
//! Planning is deterministic, so after a restart a job just runs again, and finds in the journal what
//! its tasks have done.

pub mod checks;
pub mod driver;
pub mod handle;
pub mod hints;
pub mod lifecycle;
pub mod near_misses;
pub mod placement;
pub mod runner;
pub mod sampler;
pub mod stage;
pub mod tasks;
