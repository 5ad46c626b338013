//! An output that cannot be taken back.

use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tenon_model::{Cannot, Result};

use super::delivery::{Delivery, MergePieces};

/// The standard output, a pipe or a device: written to, never replaced.
pub struct Stream {
    name: String,
    /// The file until the stream is ended, and whether it has had its header.
    out: Mutex<(Option<File>, bool)>,
    closed: AtomicBool,
}

impl Stream {
    pub fn new(name: &str, file: File) -> Self {
        widen_pipe(&file);
        Stream { name: name.to_owned(), out: Mutex::new((Some(file), false)), closed: AtomicBool::new(false) }
    }

    /// Writes `rows`, after `header` if they are the first.
    pub fn write(&self, header: &[u8], rows: &[u8]) -> Result<()> {
        let (Some(file), started) = &mut *self.out.lock() else { return Ok(()) };
        let header = if std::mem::replace(started, true) { &[] } else { header };
        self.judge(file.write_all(header).and_then(|()| file.write_all(rows)))
    }

    /// Writes an output that has waited in pieces, or completes one that has come straight here.
    pub fn deliver(&self, delivery: &Delivery, merge: MergePieces) -> Result<()> {
        let (Some(file), started) = &mut *self.out.lock() else { return Ok(()) };
        if std::mem::replace(started, true) { Ok(()) } else { self.judge(delivery.write_whole(merge, file)) }
    }

    /// Lets the reader of a pipe see its end, even while the job's threads still refer to the stream.
    pub fn end(&self) {
        self.out.lock().0 = None;
    }

    /// Whether the reader has gone, as `head` does once it has seen enough.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    /// A write that has failed only because the reader has gone counts as done.
    pub fn unless_closed(&self, written: Result<()>) -> Result<()> {
        if self.is_closed() { Ok(()) } else { written }
    }

    fn judge(&self, written: io::Result<()>) -> Result<()> {
        if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            self.closed.store(true, Relaxed);
        }
        written.cannot("write", &self.name)
    }
}

/// Enlarges a pipe's buffer. With the usual 64 KiB, the programs at its two ends spend much of their time waking each
/// other.
pub fn widen_pipe(_maybe_pipe: &File) {
    #[cfg(target_os = "linux")]
    let _ = rustix::pipe::fcntl_setpipe_size(_maybe_pipe, 1 << 20);
}
