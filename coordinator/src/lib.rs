//! Plans jobs, schedules their tasks on workers and publishes their outputs.
//!
//! A local run and a cluster differ only in how workers are attached to the [`Dispatcher`]: by channels within
//! the process, or through the gRPC services.

mod commit;
mod dispatcher;
mod job;
mod journal;
mod metrics;
mod registry;
pub mod scheduler;
mod service;
mod web;

pub use commit::Handover;
pub use dispatcher::Dispatcher;
pub use job::handle::JobHandle;
pub use job::runner::{Deployment, JobRunner};
pub use service::{Settings, serve};
