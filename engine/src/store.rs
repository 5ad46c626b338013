//! Where inputs are found and read: anywhere for a local run, and under the data root on a cluster.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tenon_model::{
    Cannot, Failure, FailureKind, MAX_FILES, Piece, Position, Result, Sink, StoredFile, Target, Task, grouped,
};

/// The folder of the data root where the coordinator keeps uploads and outputs that wait for their client.
pub const PRIVATE_FOLDER: &str = ".tenon";
pub const CLUSTER_PREFIX: &str = "cluster:";

#[derive(Clone, Debug, Default)]
pub struct Store {
    /// Canonical. No path that a user gives can lead out of it.
    root: Option<PathBuf>,
}

impl Store {
    pub fn unconfined() -> Self {
        Store { root: None }
    }

    pub fn confined_to(root: &Path) -> Result<Self> {
        let root = root.canonicalize().cannot("use the data root", root.display())?;
        Ok(Store { root: Some(root) })
    }

    /// Where a path from a plan is on this machine.
    pub fn path(&self, planned: &str) -> PathBuf {
        self.root.as_ref().map_or_else(|| planned.into(), |root| root.join(planned))
    }

    /// How a plan refers to `path`. Workers may have the data root mounted elsewhere.
    pub fn planned(&self, path: &Path) -> Result<String> {
        let relative = self.root.as_ref().and_then(|root| path.strip_prefix(root).ok()).unwrap_or(path);
        let text = relative.to_str().map(str::to_owned);
        text.ok_or_else(|| Failure::usage(format!("the name {} is not valid UTF-8; rename it", path.display())))
    }

    /// The place that a user's path leads to, which need not exist.
    pub fn resolve(&self, given: &str) -> Result<PathBuf> {
        let Some(root) = &self.root else { return Ok(given.into()) };
        let relative = Path::new(given.strip_prefix(CLUSTER_PREFIX).unwrap_or(given).trim_start_matches('/'));
        let climbs = relative.components().any(|part| part == Component::ParentDir);
        let real = real_path(&root.join(relative)).cannot("resolve", given)?;
        if climbs || !real.starts_with(root) || real.starts_with(root.join(PRIVATE_FOLDER)) {
            return Err(Failure::usage(format!("{given} is outside the cluster's data root")));
        }
        Ok(real)
    }

    /// What two jobs that write to `given` would have in common.
    pub fn claim(&self, given: &str) -> Result<PathBuf> {
        self.resolve(given)
    }

    /// The files of a file, a folder or a glob, in name order.
    pub fn list(&self, given: &str) -> Result<Vec<StoredFile>> {
        let path = self.resolve(given)?;
        let mut files = Vec::new();
        if given.contains(['*', '?', '[']) && !path.exists() {
            let root = self.root.as_ref().map(|root| glob::Pattern::escape(&root.to_string_lossy()) + "/");
            let pattern = root.unwrap_or_default() + &self.planned(&path)?;
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
            let matches =
                glob::glob_with(&pattern, options).map_err(|error| Failure::usage(format!("{given}: {error}")))?;
            let literal_depth = path
                .components()
                .take_while(|part| !part.as_os_str().to_string_lossy().contains(['*', '?', '[']))
                .count();
            for found in matches {
                let found = found.map_err(io::Error::from).cannot("list", given)?;
                if !found.iter().skip(literal_depth).any(is_hidden) {
                    self.collect(&found, &mut Vec::new(), &mut files)?;
                }
            }
        } else {
            self.collect(&path, &mut Vec::new(), &mut files)?;
        }
        files.sort_by(|a, b| Path::new(&a.name).cmp(Path::new(&b.name)));
        files.dedup_by(|a, b| a.name == b.name);
        if files.is_empty() {
            return Err(Failure::io(format!("{given} holds no files (names that start with _ or . are skipped)")));
        }
        Ok(files)
    }

    fn collect(&self, path: &Path, ancestors: &mut Vec<(u64, u64)>, files: &mut Vec<StoredFile>) -> Result<()> {
        let prefix = if self.root.is_some() { CLUSTER_PREFIX } else { "" };
        let name = format!("{prefix}{}", self.planned(path)?);
        let real = self.resolve(&name)?;
        let metadata = fs::metadata(&real).cannot("read", &name)?;
        if metadata.is_file() {
            if files.len() == MAX_FILES {
                let limit = grouped(MAX_FILES as u64);
                return Err(Failure::usage(format!(
                    "a table may have {limit} files, and {name} is one more; merge some"
                )));
            }
            files.push(pin(name, self.planned(&real)?, &metadata)?);
            return Ok(());
        }
        if !metadata.is_dir() || ancestors.contains(&(metadata.dev(), metadata.ino())) {
            return Err(Failure::io(format!(
                "cannot read {name}: it is a pipe, a device or a link to a folder above it"
            )));
        }
        ancestors.push((metadata.dev(), metadata.ino()));
        for entry in fs::read_dir(&real).cannot("list", &name)? {
            let entry_name = entry.cannot("list", &name)?.file_name();
            if !is_hidden(&entry_name) {
                self.collect(&path.join(entry_name), ancestors, files)?;
            }
        }
        ancestors.pop();
        Ok(())
    }

    /// Pins a file that Tenon itself has put at `path`, for a user who knows it as `name`.
    pub fn pin_copy(&self, name: &str, path: &Path) -> Result<StoredFile> {
        let metadata = fs::metadata(path).cannot("read the copy of", name)?;
        Ok(StoredFile { modified: None, ..pin(name.to_owned(), self.planned(path)?, &metadata)? })
    }

    /// Starts an attempt's piece for its sink number `index`.
    pub(crate) fn create_piece(&self, sink: &Sink, task: &Task, index: usize) -> io::Result<PieceWriter> {
        let Target::Pieces(folder) = &sink.target else { return Err(ErrorKind::Unsupported.into()) };
        let name = format!("piece-{}-{index}", task.attempt);
        Ok(PieceWriter { file: File::create_new(self.path(folder).join(&name))?, name, written: 0 })
    }

    pub fn open(&self, file: &StoredFile) -> Result<OpenFile> {
        let opened = File::open(self.path(&file.path)).cannot("read", &file.name)?;
        let open = OpenFile { file: opened, pinned: file.clone(), streamed: AtomicU64::new(0) };
        open.check_unchanged()?;
        Ok(open)
    }

    /// The BLAKE3 hash of a file's content, in hex.
    pub fn digest(&self, file: &StoredFile) -> Result<String> {
        let mut hasher = blake3::Hasher::new();
        self.read_in_chunks(file, 256 << 10, |chunk, _| {
            hasher.update(&chunk);
            Ok(())
        })?;
        Ok(hasher.finalize().to_string())
    }

    /// Hands over a file's bytes, and says which are the last. An empty file gives one empty chunk.
    pub fn read_in_chunks(
        &self,
        file: &StoredFile,
        chunk_bytes: usize,
        mut take: impl FnMut(Vec<u8>, bool) -> Result<()>,
    ) -> Result<()> {
        let open = self.open(file)?;
        for offset in (0..file.size.max(1)).step_by(chunk_bytes) {
            let mut chunk = vec![0; (file.size - offset).min(chunk_bytes as u64) as usize];
            open.read_exact_at(&mut chunk, offset)?;
            let last = offset + chunk.len() as u64 == file.size;
            if last {
                open.check_unchanged()?;
            }
            take(chunk, last)?;
        }
        Ok(())
    }
}

/// `path` with every link followed, as far as it exists.
pub fn real_path(path: &Path) -> io::Result<PathBuf> {
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == ErrorKind::NotFound => {
            let parent = real_path(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })?;
            match fs::read_link(parent.join(name)) {
                Ok(target) => real_path(&parent.join(target)),
                Err(_) => Ok(parent.join(name)),
            }
        }
        (real, ..) => real,
    }
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

fn pin(name: String, path: String, metadata: &Metadata) -> Result<StoredFile> {
    if metadata.len() > Position::MAX_OFFSET {
        return Err(Failure::usage(format!("{name} is larger than 16 TiB, the limit for a file; split it")));
    }
    Ok(StoredFile { name, path, size: metadata.len(), modified: Some(modified(metadata)), digest: None })
}

fn modified(metadata: &Metadata) -> i128 {
    i128::from(metadata.mtime()) * 1_000_000_000 + i128::from(metadata.mtime_nsec())
}

pub struct OpenFile {
    file: File,
    pinned: StoredFile,
    streamed: AtomicU64,
}

impl OpenFile {
    pub fn read_exact_at(&self, out: &mut [u8], offset: u64) -> Result<()> {
        let read = self.file.read_exact_at(out, offset);
        if read.is_err() {
            self.check_unchanged()?;
        }
        read.cannot("read", &self.pinned.name)
    }

    pub fn check_unchanged(&self) -> Result<()> {
        let StoredFile { name, size, modified: pinned_time, .. } = &self.pinned;
        let now = self.file.metadata().cannot("read", name)?;
        if now.len() == *size && pinned_time.is_none_or(|time| time == modified(&now)) {
            return Ok(());
        }
        Err(Failure::new(
            FailureKind::InputChanged,
            format!("{name} changed while the job was reading it; run the job again"),
        ))
    }

    /// Reads from the start, and checks at the end that the file has not changed. Errors wrap a [`Failure`].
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
    file: File,
    name: String,
    written: u64,
}

impl PieceWriter {
    pub fn written(&self) -> u64 {
        self.written
    }

    pub fn finish(self) -> io::Result<Piece> {
        Ok(Piece { name: self.name, bytes: self.written, frame_starts: Vec::new() })
    }
}

impl io::Write for PieceWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes).inspect(|&count| self.written += count as u64)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
