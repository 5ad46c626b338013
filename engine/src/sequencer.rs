//! Batches are numbered as they are claimed. Whatever must happen in that order goes through a [`Sequencer`].

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tenon_model::{Control, Failure, Result};

/// A batch's place in line.
pub struct BatchNumber<'a> {
    pub value: u64,
    /// More batches will come under this number, so a turn is not over yet.
    pub continues: bool,
    pub(crate) first_failed: &'a AtomicU64,
    pub(crate) control: &'a Control,
}

impl<'a> BatchNumber<'a> {
    /// For work that is done when every batch has been through.
    pub fn after_all(control: &'a Control) -> Self {
        static NONE_FAILED: AtomicU64 = AtomicU64::new(u64::MAX);
        BatchNumber { value: u64::MAX, continues: false, first_failed: &NONE_FAILED, control }
    }
    /// Records progress, and fails if this batch is no longer wanted. Threads call it between pieces of work.
    pub fn check(&self) -> Result<()> {
        self.control.note_progress();
        self.check_while_waiting()
    }

    /// The same, but it does not count as progress.
    pub fn check_while_waiting(&self) -> Result<()> {
        let is_unwanted = self.first_failed.load(Ordering::Relaxed) < self.value || self.control.is_cancelled();
        if is_unwanted { Err(Failure::cancelled()) } else { Ok(()) }
    }
}

/// Lets batches through one at a time, in order. Every batch must pass.
#[derive(Default)]
pub struct Sequencer {
    next: AtomicU64,
    sleepers: Mutex<()>,
    moved: Condvar,
}

impl Sequencer {
    /// A turn lasts about as long as writing one batch, and waking a thread can take longer than that.
    const SPIN: Duration = Duration::from_micros(400);
    const FAILURE_POLL_INTERVAL: Duration = Duration::from_millis(5);

    /// Returns once it is this batch's turn, at once if it already is.
    pub fn wait(&self, batch_number: &BatchNumber) -> Result<()> {
        let arrived = || self.next.load(Ordering::Acquire) == batch_number.value;
        if arrived() {
            return Ok(());
        }
        let since = Instant::now();
        while since.elapsed() < Self::SPIN {
            std::thread::yield_now();
            if arrived() {
                return Ok(());
            }
        }
        let mut guard = self.sleepers.lock();
        while !arrived() {
            batch_number.check_while_waiting()?;
            self.moved.wait_for(&mut guard, Self::FAILURE_POLL_INTERVAL);
        }
        Ok(())
    }

    fn pass(&self, batch_number: &BatchNumber) {
        if batch_number.continues {
            return;
        }
        let _guard = self.sleepers.lock();
        self.next.store(batch_number.value + 1, Ordering::Release);
        self.moved.notify_all();
    }

    /// Runs `action` in this batch's turn.
    pub fn in_turn<T>(&self, batch_number: &BatchNumber, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.wait(batch_number)?;
        let value = action()?;
        self.pass(batch_number);
        Ok(value)
    }
}
