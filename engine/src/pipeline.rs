//! Runs batches through a step on several threads.
//!
//! Batches are numbered as they are claimed. Whatever must happen in that order goes through a [`Sequencer`].
//! When batches fail, the failure of the earliest one is reported, so an error does not depend on timing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tenon_model::{Failure, Result, Upload};

use crate::record::Batch;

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

    /// For a thread that has done some work and is about to do more. Fails if the task is cancelled.
    pub fn check(&self) -> Result<()> {
        self.note_progress();
        if self.is_cancelled() { Err(Failure::cancelled()) } else { Ok(()) }
    }

    fn is_cancelled(&self) -> bool {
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

    /// `listener` hears of each upload to S3 as it begins, since none can be found later.
    pub fn on_upload(&self, listener: impl Fn(Upload) + Send + Sync + 'static) {
        let _ = self.on_upload.set(Box::new(listener));
    }

    pub fn announce(&self, upload: Upload) {
        self.on_upload.get().inspect(|listener| listener(upload));
    }

    pub(crate) fn add_bytes_read(&self, bytes: u64) {
        self.bytes_read.fetch_add(bytes, Ordering::Relaxed);
    }
}

/// Where batches come from.
pub trait Source: Sync {
    fn reader(&self) -> Result<Box<dyn Reader + '_>>;
}

/// One thread's view of a source.
pub trait Reader {
    /// Takes the next stretch of input, if there is one. Runs on one thread at a time, so it does little.
    fn claim(&mut self, batch: &mut Batch) -> Result<bool>;
    /// Turns what was claimed into records.
    fn fill(&mut self, batch: &mut Batch, batch_number: &BatchNumber) -> Result<()>;
}

/// A batch's place in line.
pub struct BatchNumber<'a> {
    pub value: u64,
    /// More batches will come under this number, so a turn is not over yet.
    pub continues: bool,
    first_failed: &'a AtomicU64,
    control: &'a Control,
}

impl BatchNumber<'_> {
    /// For a thread that has done some work and is about to do more. Fails if that is no longer wanted.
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

/// The threads that a piece of work may use.
#[derive(Clone, Copy)]
pub struct ThreadPool<'a> {
    pub threads: usize,
    pub control: &'a Control,
}

impl ThreadPool<'_> {
    /// Feeds every batch of `source` to `step`, and returns each thread's state.
    pub fn for_each_batch<S: Send>(
        self,
        source: &dyn Source,
        new_state: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, &Batch, &BatchNumber) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let next_number = Mutex::new(0);
        self.run(|batch_number| {
            let (mut reader, mut batch, mut state) = (source.reader()?, Batch::default(), new_state());
            loop {
                batch.reset();
                if !batch_number.continues {
                    let mut next_number = next_number.lock();
                    batch_number.value = *next_number;
                    *next_number += 1;
                    batch_number.check()?;
                    if !reader.claim(&mut batch)? {
                        return Ok(state);
                    }
                }
                reader.fill(&mut batch, batch_number)?;
                batch_number.continues = batch.continues;
                batch_number.check()?;
                step(&mut state, &batch, batch_number)?;
            }
        })
    }

    /// Feeds every item to `step`, and returns each thread's state.
    pub fn for_each<T: Sync, S: Send>(
        self,
        items: &[T],
        new_state: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, &T, &BatchNumber) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let next_index = AtomicUsize::new(0);
        ThreadPool { threads: self.threads.min(items.len()), ..self }.run(|batch_number| {
            let mut state = new_state();
            loop {
                let index = next_index.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(index) else { return Ok(state) };
                batch_number.value = index as u64;
                batch_number.check()?;
                step(&mut state, item, batch_number)?;
            }
        })
    }

    /// Applies `transform` to every item, keeping their order.
    pub fn map<T: Sync, U: Send>(self, items: &[T], transform: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
        let numbered = self.for_each(items, Vec::new, |results, item, batch_number| {
            results.push((batch_number.value, transform(item)?));
            Ok(())
        })?;
        let mut numbered: Vec<(u64, U)> = numbered.into_iter().flatten().collect();
        numbered.sort_by_key(|(number, _)| *number);
        Ok(numbered.into_iter().map(|(_, result)| result).collect())
    }

    fn run<S: Send>(self, body: impl Fn(&mut BatchNumber) -> Result<S> + Sync) -> Result<Vec<S>> {
        let first_failed = AtomicU64::new(u64::MAX);
        let one_thread = || {
            let _stop_others = StopOnPanic(&first_failed);
            let mut batch_number =
                BatchNumber { value: 0, continues: false, first_failed: &first_failed, control: self.control };
            body(&mut batch_number).map_err(|failure| {
                first_failed.fetch_min(batch_number.value, Ordering::Relaxed);
                (batch_number.value, failure)
            })
        };
        let mut results = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.threads).map(|_| scope.spawn(one_thread)).collect();
            let mut results = vec![one_thread()];
            for helper in helpers {
                results.push(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|result| result.as_ref().err().map(|(number, _)| *number));
        results.into_iter().map(|result| result.map_err(|(_, failure)| failure)).collect()
    }
}

/// Keeps other threads from waiting for the turn of one that has panicked.
struct StopOnPanic<'a>(&'a AtomicU64);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.store(0, Ordering::Relaxed);
        }
    }
}
