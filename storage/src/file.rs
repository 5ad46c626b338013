//! An input that is being read, and a piece that is being written, wherever they are.

use std::fs::{File, Metadata};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use tenon_model::{Cannot, Piece, Result, StoredFile};

use crate::direct::Appender;
use crate::paths::changed;
use crate::remote::{RemoteFile, RemoteWriter};

pub fn modified(metadata: &Metadata) -> i128 {
    i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec())
}

pub(crate) enum Backend<Local, Remote> {
    Local(Local),
    Remote(Remote),
}

pub struct OpenFile {
    backend: Backend<File, RemoteFile>,
    pinned: StoredFile,
    streamed: AtomicU64,
}

impl OpenFile {
    pub(crate) fn new(backend: Backend<File, RemoteFile>, pinned: &StoredFile) -> Result<Self> {
        let open = OpenFile { backend, pinned: pinned.clone(), streamed: AtomicU64::new(0) };
        open.check_unchanged().map(|()| open)
    }

    pub fn read_exact_at(&self, out: &mut [u8], offset: u64) -> Result<()> {
        match &self.backend {
            Backend::Local(file) => file
                .read_exact_at(out, offset)
                .cannot("read", &self.pinned.name)
                .or_else(|failure| self.check_unchanged().and(Err(failure))),
            Backend::Remote(file) => file.read_exact_at(&self.pinned, out, offset),
        }
    }

    /// A remote store checks this with every read.
    pub fn check_unchanged(&self) -> Result<()> {
        let (StoredFile { name, size, modified: pinned_time, .. }, Backend::Local(file)) =
            (&self.pinned, &self.backend)
        else {
            return Ok(());
        };
        let now = file.metadata().cannot("read", name)?;
        if now.len() == *size && pinned_time.is_none_or(|time| time == modified(&now)) {
            Ok(())
        } else {
            Err(changed(name))
        }
    }

    /// Reads from the start, and checks at the end that the file has not changed. Errors wrap a `Failure`.
    pub fn into_reader(self: Arc<Self>) -> impl Read + Send {
        Sequential(self)
    }

    /// How far `into_reader` has come.
    pub fn streamed(&self) -> u64 {
        self.streamed.load(Relaxed)
    }
}

struct Sequential(Arc<OpenFile>);

impl Read for Sequential {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let (file, offset) = (&self.0, self.0.streamed());
        let count = (file.pinned.size - offset).min(out.len() as u64) as usize;
        let read = if count == 0 { file.check_unchanged() } else { file.read_exact_at(&mut out[..count], offset) };
        read.map_err(io::Error::other)?;
        file.streamed.store(offset + count as u64, Relaxed);
        Ok(count)
    }
}

pub struct PieceWriter {
    pub(crate) backend: Backend<Appender, RemoteWriter>,
    pub(crate) name: String,
    pub(crate) written: u64,
    /// Another machine may publish it, and could neither sync it nor hear of a delayed write error.
    pub(crate) must_sync: bool,
}

impl PieceWriter {
    pub fn written(&self) -> u64 {
        self.written
    }

    /// `output` is what an error calls it.
    pub fn finish(self, output: &str) -> Result<Piece> {
        let upload = match self.backend {
            Backend::Local(file) => {
                let synced = file.finish().and_then(|file| if self.must_sync { file.sync_data() } else { Ok(()) });
                synced.map(|()| None).cannot("write", output)?
            }
            Backend::Remote(writer) => Some(writer.finish()?).filter(|upload| !upload.id.is_empty()),
        };
        Ok(Piece { name: self.name, bytes: self.written, frame_starts: Vec::new(), upload, folder: None })
    }
}

impl Write for PieceWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = match &mut self.backend {
            Backend::Local(file) => file.write(bytes)?,
            Backend::Remote(writer) => writer.write(bytes).map_err(io::Error::other)?,
        };
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
