//! Cancellation and progress of a running task.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use crate::failure::{Failure, Result};
use crate::task::Upload;

/// Lets another thread watch a task and stop it.
#[derive(Default)]
pub struct Control {
    cancelled: AtomicBool,
    progressed: AtomicBool,
    bytes_read: AtomicU64,
    on_upload: OnceLock<Box<dyn Fn(Upload) + Send + Sync>>,
}

impl Control {
    pub fn cancel(&self) {
        self.cancelled.store(true, Ordering::Relaxed);
    }

    /// Records progress, and fails if the task is cancelled. Threads call it between pieces of work.
    pub fn check(&self) -> Result<()> {
        self.note_progress();
        if self.is_cancelled() { Err(Failure::cancelled()) } else { Ok(()) }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancelled.load(Ordering::Relaxed)
    }

    #[inline]
    pub fn note_progress(&self) {
        // Reading first keeps the cache line shared among the threads.
        if !self.progressed.load(Ordering::Relaxed) {
            self.progressed.store(true, Ordering::Relaxed);
        }
    }

    /// Whether any thread has done some work since the last call.
    pub fn take_progress(&self) -> bool {
        self.progressed.swap(false, Ordering::Relaxed)
    }

    pub fn bytes_read(&self) -> u64 {
        self.bytes_read.load(Ordering::Relaxed)
    }

    /// `listener` is told of each upload to S3 as it begins, since an incomplete upload cannot be found later.
    pub fn on_upload(&self, listener: impl Fn(Upload) + Send + Sync + 'static) {
        let _ = self.on_upload.set(Box::new(listener));
    }

    pub fn announce(&self, upload: Upload) {
        self.on_upload.get().inspect(|listener| listener(upload));
    }

    pub fn add_bytes_read(&self, bytes: u64) {
        self.bytes_read.fetch_add(bytes, Ordering::Relaxed);
    }
}
