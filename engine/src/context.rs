//! What a task runs on.

use tenon_model::{Budget, Control};
use tenon_storage::TempFolder;

use crate::thread_pool::ThreadPool;

#[derive(Clone, Copy)]
pub struct TaskContext<'a> {
    pub temp: &'a TempFolder,
    pub budget: Budget,
    pub control: &'a Control,
}

impl<'a> TaskContext<'a> {
    pub fn pool(&self) -> ThreadPool<'a> {
        ThreadPool { threads: self.budget.threads, control: self.control }
    }
}
