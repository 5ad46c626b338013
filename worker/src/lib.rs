//! A worker runs one task at a time, on all its threads. It takes orders from a channel and does not care whether
//! they come from the same process or over gRPC.

mod attempt;
mod fetch;
mod link;
mod orders;
mod partitions;
mod relay;
mod shuffle_service;
mod tables;
mod worker;

pub use self::link::{Membership, run};
pub use self::relay::Relay;

pub use self::orders::Disconnect;
pub use self::worker::{Resources, Worker};
