//! Runs blocks through a step on several threads.
//!
//! Blocks are numbered as they are claimed. Whatever must happen in that order goes through a [`Turnstile`].
//! When blocks fail, the failure of the earliest one is reported, so an error does not depend on timing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use tenon_model::{Failure, Result, Upload};

use crate::record::Block;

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

/// Where blocks come from.
pub trait Source: Sync {
    fn reader(&self) -> Result<Box<dyn Reader + '_>>;
}

/// One thread's view of a source.
pub trait Reader {
    /// Takes the next stretch of input, if there is one. Runs on one thread at a time, so it does little.
    fn claim(&mut self, block: &mut Block) -> Result<bool>;
    /// Turns what was claimed into records.
    fn fill(&mut self, block: &mut Block, ticket: &Ticket) -> Result<()>;
}

/// A block's place in line.
pub struct Ticket<'a> {
    pub number: u64,
    /// More blocks will come under this number, so a turn is not over yet.
    pub continues: bool,
    first_failed: &'a AtomicU64,
    control: &'a Control,
}

impl Ticket<'_> {
    /// For a thread that has done some work and is about to do more. Fails if that is no longer wanted.
    pub fn check(&self) -> Result<()> {
        self.control.note_progress();
        self.check_while_waiting()
    }

    /// The same, but it does not count as progress.
    pub fn check_while_waiting(&self) -> Result<()> {
        let is_unwanted = self.first_failed.load(Ordering::Relaxed) < self.number || self.control.is_cancelled();
        if is_unwanted { Err(Failure::cancelled()) } else { Ok(()) }
    }
}

/// Lets blocks through one at a time, in order. Every block must pass.
#[derive(Default)]
pub struct Turnstile {
    next: AtomicU64,
    sleepers: Mutex<()>,
    moved: Condvar,
}

impl Turnstile {
    /// A turn lasts about as long as writing one block, and waking a thread can take longer than that.
    const SPIN: Duration = Duration::from_micros(400);
    const LOOK_FOR_FAILURE: Duration = Duration::from_millis(5);

    /// Returns once it is this block's turn, at once if it already is.
    pub fn wait(&self, ticket: &Ticket) -> Result<()> {
        let arrived = || self.next.load(Ordering::Acquire) == ticket.number;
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
            ticket.check_while_waiting()?;
            self.moved.wait_for(&mut guard, Self::LOOK_FOR_FAILURE);
        }
        Ok(())
    }

    fn pass(&self, ticket: &Ticket) {
        if ticket.continues {
            return;
        }
        let _guard = self.sleepers.lock();
        self.next.store(ticket.number + 1, Ordering::Release);
        self.moved.notify_all();
    }

    /// Runs `action` in this block's turn.
    pub fn in_turn<T>(&self, ticket: &Ticket, action: impl FnOnce() -> Result<T>) -> Result<T> {
        self.wait(ticket)?;
        let value = action()?;
        self.pass(ticket);
        Ok(value)
    }
}

/// The threads that a piece of work may use.
#[derive(Clone, Copy)]
pub struct Crew<'a> {
    pub threads: usize,
    pub control: &'a Control,
}

impl Crew<'_> {
    /// Feeds every block of `source` to `step`, and returns each thread's state.
    pub fn for_each_block<S: Send>(
        self,
        source: &dyn Source,
        new_state: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, &Block, &Ticket) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let next_number = Mutex::new(0);
        self.run(|ticket| {
            let (mut reader, mut block, mut state) = (source.reader()?, Block::default(), new_state());
            loop {
                block.reset();
                if !ticket.continues {
                    let mut next_number = next_number.lock();
                    ticket.number = *next_number;
                    *next_number += 1;
                    ticket.check()?;
                    if !reader.claim(&mut block)? {
                        return Ok(state);
                    }
                }
                reader.fill(&mut block, ticket)?;
                ticket.continues = block.continues;
                ticket.check()?;
                step(&mut state, &block, ticket)?;
            }
        })
    }

    /// Feeds every item to `step`, and returns each thread's state.
    pub fn for_each<T: Sync, S: Send>(
        self,
        items: &[T],
        new_state: impl Fn() -> S + Sync,
        step: impl Fn(&mut S, &T, &Ticket) -> Result<()> + Sync,
    ) -> Result<Vec<S>> {
        let next_index = AtomicUsize::new(0);
        Crew { threads: self.threads.min(items.len()), ..self }.run(|ticket| {
            let mut state = new_state();
            loop {
                let index = next_index.fetch_add(1, Ordering::Relaxed);
                let Some(item) = items.get(index) else { return Ok(state) };
                ticket.number = index as u64;
                ticket.check()?;
                step(&mut state, item, ticket)?;
            }
        })
    }

    /// Applies `transform` to every item, keeping their order.
    pub fn map<T: Sync, U: Send>(self, items: &[T], transform: impl Fn(&T) -> Result<U> + Sync) -> Result<Vec<U>> {
        let numbered = self.for_each(items, Vec::new, |results, item, ticket| {
            results.push((ticket.number, transform(item)?));
            Ok(())
        })?;
        let mut numbered: Vec<(u64, U)> = numbered.into_iter().flatten().collect();
        numbered.sort_by_key(|(number, _)| *number);
        Ok(numbered.into_iter().map(|(_, result)| result).collect())
    }

    fn run<S: Send>(self, body: impl Fn(&mut Ticket) -> Result<S> + Sync) -> Result<Vec<S>> {
        let first_failed = AtomicU64::new(u64::MAX);
        let one_thread = || {
            let _stop_others = StopOnPanic(&first_failed);
            let mut ticket = Ticket { number: 0, continues: false, first_failed: &first_failed, control: self.control };
            body(&mut ticket).map_err(|failure| {
                first_failed.fetch_min(ticket.number, Ordering::Relaxed);
                (ticket.number, failure)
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
