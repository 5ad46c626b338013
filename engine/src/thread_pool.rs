//! Runs batches through a step on several threads.
//!
//! When batches fail, the failure of the earliest one is reported, so an error does not depend on timing.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use tenon_model::{Control, Result};

use crate::batch::Batch;
use crate::sequencer::BatchNumber;
use crate::source::Source;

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
        step: impl Fn(&mut S, &mut Batch, &BatchNumber) -> Result<()> + Sync,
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
                step(&mut state, &mut batch, batch_number)?;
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
