//! The one entry to every kind of storage.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use tenon_model::{Cannot, Control, Failure, Result, Sink, Split, StoredFile, Target, Task, Upload};

use crate::direct::Appender;
use crate::file::{Backend, OpenFile, PieceWriter};
use crate::parts::part_path;
use crate::paths::{CLUSTER_PREFIX, PIECE_PREFIX, PRIVATE_FOLDER, outside_root, real_path};
use crate::remote::{RemoteFile, RemoteStore, RemoteWriter, abort_briefly};
use crate::s3::{self, S3, S3_PREFIX};
use crate::scratch::Scratch;

/// A small output stays in the page cache, for whoever reads it next.
const CACHED_OUTPUT_BYTES: u64 = 8 << 20;

/// A task's output is seldom more than this many times its input.
const EXPECTED_GROWTH: u64 = 2;

#[derive(Clone, Default)]
pub struct Store {
    /// Canonical. No path that a user gives can lead out of it.
    pub(crate) root: Option<PathBuf>,
    /// With a root, the only places in S3 that users' paths may lead to.
    s3_prefixes: Vec<String>,
    s3: Arc<S3>,
    /// Stands in for the root, or for the files in it that this process's user may not touch.
    relay: Option<Arc<dyn RemoteStore>>,
}

impl Store {
    pub fn unconfined() -> Self {
        Store::default()
    }

    pub fn confined_to(root: &Path, s3_prefixes: &[String]) -> Result<Self> {
        if let Some(prefix) =
            s3_prefixes.iter().find(|prefix| !prefix.starts_with(S3_PREFIX) || s3::parse(prefix).is_err())
        {
            return Err(Failure::usage(format!("{prefix} is not of the form s3://bucket/prefix")));
        }
        let root = root.canonicalize().cannot("use the data root", root.display())?;
        Ok(Store { root: Some(root), s3_prefixes: s3_prefixes.to_vec(), ..Store::default() })
    }

    pub fn with_relay(self, relay: Arc<dyn RemoteStore>) -> Self {
        Store { relay: Some(relay), ..self }
    }

    pub(crate) fn s3(&self) -> &S3 {
        &self.s3
    }

    /// The store of a path from a plan, unless it is on this machine.
    fn remote(&self, planned: &str) -> Option<Arc<dyn RemoteStore>> {
        if planned.starts_with(S3_PREFIX) {
            Some(self.s3.clone())
        } else {
            self.relay.clone().filter(|_| self.root.is_none() && Path::new(planned).is_relative())
        }
    }

    /// Opens a path from a plan on this machine, or else returns the store that has it.
    fn reach(
        &self,
        planned: &str,
        open: impl Fn(&Path) -> io::Result<File>,
    ) -> io::Result<Backend<File, Arc<dyn RemoteStore>>> {
        if let Some(store) = self.remote(planned) {
            return Ok(Backend::Remote(store));
        }
        match (open(&self.path(planned)), &self.relay) {
            // A job's folders are private to the coordinator's user, which need not be this worker's.
            (Err(error), Some(relay)) if error.kind() == ErrorKind::PermissionDenied => {
                Ok(Backend::Remote(relay.clone()))
            }
            (opened, _) => opened.map(Backend::Local),
        }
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
        if climbs
            || !real.starts_with(root)
            || real.starts_with(root.join(PRIVATE_FOLDER))
            || real.ancestors().any(Scratch::is_one)
        {
            return Err(outside_root(given));
        }
        Ok(real)
    }

    /// Checks that a user's path may be used, and returns a form of it that can be tested for overlap with others.
    pub fn claim(&self, given: &str) -> Result<PathBuf> {
        if !given.starts_with(S3_PREFIX) {
            return self.resolve(given);
        }
        s3::parse(given)?;
        if self.root.is_some() && !self.s3_prefixes.iter().any(|prefix| Path::new(given).starts_with(prefix)) {
            return Err(Failure::usage(format!(
                "{given} is outside the prefixes that the coordinator was started with (--s3-prefix)"
            )));
        }
        Ok(given.into())
    }

    /// Starts an attempt's piece number `index`. In a partitioned output, it is the only one of its `folder`.
    pub fn create_piece(
        &self,
        sink: &Sink,
        task: &Task,
        index: usize,
        folder: Option<&str>,
        control: &Control,
    ) -> Result<PieceWriter> {
        let name = format!("{PIECE_PREFIX}{}-{index}", task.attempt);
        let (path, is_final) = match &sink.target {
            Target::Pieces { folder, is_final } => (format!("{folder}/{name}"), *is_final),
            Target::Parts(prefix) => {
                let url = format!("{prefix}{}", part_path(folder, task.number, &sink.format.extension()));
                let input_bytes: u64 = task.work.splits().iter().map(Split::stored_bytes).sum();
                return self.create_object(url, EXPECTED_GROWTH * input_bytes, control);
            }
            Target::Stream => unreachable!("a stream has no pieces"),
        };
        let backend = match self.reach(&path, |path| File::create_new(path)).cannot("write", &sink.name)? {
            Backend::Remote(relay) => Backend::Remote(RemoteWriter::begin(relay, path, 0)?.0),
            Backend::Local(file) => {
                Backend::Local(Appender::new(file, if is_final { CACHED_OUTPUT_BYTES } else { u64::MAX }))
            }
        };
        Ok(PieceWriter { backend, name, written: 0, must_sync: self.root.is_some() })
    }

    pub(crate) fn create_object(&self, url: String, expected_bytes: u64, control: &Control) -> Result<PieceWriter> {
        let (writer, upload) = RemoteWriter::begin(self.s3.clone(), url.clone(), expected_bytes)?;
        control.announce(upload);
        Ok(PieceWriter { backend: Backend::Remote(writer), name: url, written: 0, must_sync: false })
    }

    pub fn abort(&self, upload: &Upload) {
        abort_briefly(self.s3.abort(upload));
    }

    pub fn open(&self, file: &StoredFile) -> Result<OpenFile> {
        let backend = match self.reach(&file.path, |path| File::open(path)).cannot("read", &file.name)? {
            Backend::Remote(store) => Backend::Remote(RemoteFile::new(store)),
            Backend::Local(open) => Backend::Local(open),
        };
        OpenFile::new(backend, file)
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
