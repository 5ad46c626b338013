//! From records to bytes: templates render rows, and each thread's writer carries them to the task's sinks.

pub mod selection;
pub mod sink;
pub mod template;
pub mod writer;
