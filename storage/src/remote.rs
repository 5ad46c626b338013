//! Remote files: in S3, or on the coordinator's disk. Latency is hidden by reading ahead and by sending several parts
//! at once.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use tenon_model::{Failure, Result, StoredFile, Upload};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;

const STRETCH_BYTES: u64 = 4 << 20;
const MAX_STRETCHES: usize = 12;
const MAX_STRETCHES_AHEAD: u32 = 4;
/// The first reads of a file fetch only the bytes asked for, since inspection needs little of it.
const EXACT_READS: u32 = 4;
const MIN_PART_BYTES: u64 = 8 << 20;
/// S3 takes 10,000 parts. This many are of equal size, as some stores demand of all but the last.
const EQUAL_PARTS: usize = 9000;
const PARTS_IN_FLIGHT: usize = 3;

pub type Reply<T> = BoxFuture<'static, Result<T>>;

pub trait RemoteStore: Send + Sync {
    /// Fails if the file is no longer what was pinned.
    fn read(&self, file: &StoredFile, range: Range<u64>) -> Reply<Bytes>;
    /// Starts a file, and returns the id of its upload if it has one.
    fn begin(&self, path: &str) -> Reply<String>;
    /// Sends part `index`, which starts at `offset`, and returns its tag.
    fn put(&self, upload: &Upload, index: usize, offset: u64, bytes: Bytes) -> Reply<String>;
    fn abort(&self, upload: &Upload) -> Reply<()>;
}

/// Its own threads, so that signing and encrypting never hold up a heartbeat.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    tokio::runtime::Builder::new_multi_thread()
        .thread_name("remote-store")
        .enable_all()
        .build()
        .expect("a few threads can be started")
});

pub fn wait<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

async fn joined<T>(task: JoinHandle<Result<T>>) -> Result<T> {
    task.await.map_err(Failure::io)?
}

pub struct RemoteFile {
    store: Arc<dyn RemoteStore>,
    cache: Mutex<Cache>,
}

#[derive(Default)]
struct Cache {
    /// Least recently used first.
    stretches: VecDeque<Stretch>,
    reads: u32,
}

struct Stretch {
    number: u64,
    /// How many stretches were read in a row before it.
    streak: u32,
    bytes: Shared<Reply<Bytes>>,
}

impl RemoteFile {
    pub fn new(store: Arc<dyn RemoteStore>) -> Self {
        RemoteFile { store, cache: Mutex::default() }
    }

    pub fn read_exact_at(&self, file: &StoredFile, mut out: &mut [u8], mut offset: u64) -> Result<()> {
        while !out.is_empty() {
            let (start, bytes) = self.fetch(file, offset, out.len() as u64);
            let bytes = wait(bytes)?;
            let there = bytes.get((offset - start) as usize..).filter(|there| !there.is_empty());
            let there = there.ok_or_else(|| Failure::io(format!("cannot read {}: it ends early", file.name)))?;
            let count = there.len().min(out.len());
            out[..count].copy_from_slice(&there[..count]);
            (out, offset) = (&mut out[count..], offset + count as u64);
        }
        Ok(())
    }

    /// Some bytes that include `offset`, and where they start.
    fn fetch(&self, file: &StoredFile, offset: u64, wanted: u64) -> (u64, Shared<Reply<Bytes>>) {
        let request = |range: Range<u64>| joined(RUNTIME.spawn(self.store.read(file, range))).boxed().shared();
        let (cache, number) = (&mut *self.cache.lock(), offset / STRETCH_BYTES);
        cache.reads = cache.reads.saturating_add(1);
        if cache.reads <= EXACT_READS && file.size > STRETCH_BYTES / 16 {
            return (offset, request(offset..offset + wanted));
        }
        let streak =
            cache.stretches.iter().find(|stretch| stretch.number + 1 == number).map_or(0, |before| before.streak + 1);
        let stretches = (number..=number + u64::from(streak.min(MAX_STRETCHES_AHEAD))).rev();
        for number in
            stretches.filter(|number| *number * STRETCH_BYTES <= offset || *number * STRETCH_BYTES < file.size)
        {
            let known = cache
                .stretches
                .iter()
                .position(|stretch| stretch.number == number)
                .and_then(|index| cache.stretches.remove(index));
            let bytes = known.map_or_else(
                || request(number * STRETCH_BYTES..file.size.min((number + 1) * STRETCH_BYTES)),
                |stretch| stretch.bytes,
            );
            cache.stretches.push_back(Stretch { number, streak, bytes });
        }
        // A long streak is a file being read from end to end, which will not look back.
        cache.stretches.retain(|stretch| streak <= MAX_STRETCHES_AHEAD || stretch.number + 2 != number);
        cache.stretches.drain(..cache.stretches.len().saturating_sub(MAX_STRETCHES));
        (number * STRETCH_BYTES, cache.stretches[cache.stretches.len() - 1].bytes.clone())
    }
}

/// A file on its way out. Unless it is finished, its upload is aborted.
pub struct RemoteWriter {
    store: Arc<dyn RemoteStore>,
    upload: Option<Upload>,
    part: Vec<u8>,
    equal_part_bytes: usize,
    sent: u64,
    in_flight: VecDeque<JoinHandle<Result<String>>>,
    tags: Vec<String>,
}

impl RemoteWriter {
    pub fn begin(store: Arc<dyn RemoteStore>, path: String, expected_bytes: u64) -> Result<(Self, Upload)> {
        let upload = Upload { id: wait(store.begin(&path))?, path, tags: Vec::new() };
        Ok((
            RemoteWriter {
                store,
                upload: Some(upload.clone()),
                part: Vec::new(),
                equal_part_bytes: equal_part_bytes(expected_bytes),
                sent: 0,
                in_flight: VecDeque::new(),
                tags: Vec::new(),
            },
            upload,
        ))
    }

    /// Returns how many of the bytes it has taken.
    pub fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        let part_bytes = part_bytes(self.equal_part_bytes, self.tags.len() + self.in_flight.len());
        let count = bytes.len().min(part_bytes - self.part.len());
        self.part.reserve_exact(if self.part.is_empty() { part_bytes } else { 0 });
        self.part.extend_from_slice(&bytes[..count]);
        if self.part.len() == part_bytes {
            self.send_part(PARTS_IN_FLIGHT)?;
        }
        Ok(count)
    }

    /// The upload with all its parts. It is not completed, so nobody can see the file yet.
    pub fn finish(mut self) -> Result<Upload> {
        if self.part.is_empty() && self.sent > 0 { self.await_parts(0) } else { self.send_part(0) }?;
        Ok(Upload { tags: std::mem::take(&mut self.tags), ..self.upload.take().unwrap_or_default() })
    }

    fn send_part(&mut self, max_in_flight: usize) -> Result<()> {
        let (part, index) = (Bytes::from(std::mem::take(&mut self.part)), self.tags.len() + self.in_flight.len());
        let offset = self.sent;
        self.sent += part.len() as u64;
        self.in_flight
            .extend(self.upload.as_ref().map(|upload| RUNTIME.spawn(self.store.put(upload, index, offset, part))));
        self.await_parts(max_in_flight)
    }

    fn await_parts(&mut self, max_in_flight: usize) -> Result<()> {
        while self.in_flight.len() > max_in_flight
            && let Some(oldest) = self.in_flight.pop_front()
        {
            self.tags.push(wait(joined(oldest))?);
        }
        Ok(())
    }
}

impl Drop for RemoteWriter {
    fn drop(&mut self) {
        self.in_flight.iter().for_each(JoinHandle::abort);
        if let Some(upload) = &self.upload {
            abort_briefly(self.store.abort(upload));
        }
    }
}

fn equal_part_bytes(expected_bytes: u64) -> usize {
    expected_bytes.div_ceil(EQUAL_PARTS as u64).max(MIN_PART_BYTES) as usize
}

/// Parts grow only in a file that is far larger than expected, which could not be finished otherwise.
fn part_bytes(equal_part_bytes: usize, index: usize) -> usize {
    let doublings = (index + 1).saturating_sub(EQUAL_PARTS).div_ceil(125);
    equal_part_bytes << doublings.min(8)
}

/// Tidying up must not wait for a store that is down.
pub fn abort_briefly(abort: Reply<()>) {
    let _ = wait(async { tokio::time::timeout(std::time::Duration::from_secs(2), abort).await });
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_are_equal_up_to_the_expected_size_and_still_hold_far_more() {
        for expected in [0, 60 << 30, 1 << 40] {
            let equal = equal_part_bytes(expected);
            let sizes: Vec<usize> = (0..10_000).map(|index| part_bytes(equal, index)).collect();
            let equal_bytes: usize = sizes.iter().take_while(|&&size| size == equal).sum();
            assert!(equal_bytes as u64 >= expected.max(70 << 30));
            assert!(sizes.iter().sum::<usize>() > 7 * equal_bytes);
        }
    }
}
