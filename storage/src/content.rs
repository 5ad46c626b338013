//! Files kept under the hash of their content: a coordinator's uploads, and a worker's broadcast files.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use tempfile::NamedTempFile;
use tenon_model::{Cannot, Failure, Result, quoted};

pub struct ContentCache {
    folder: PathBuf,
    max_bytes: u64,
}

/// A file on its way into the cache. It leaves no trace unless it is finished.
pub struct Incoming {
    file: NamedTempFile,
    hasher: blake3::Hasher,
    path: PathBuf,
}

impl ContentCache {
    /// `folder` is made when the first file arrives.
    pub fn new(folder: PathBuf, max_bytes: u64) -> Self {
        ContentCache { folder, max_bytes }
    }

    /// Where the content is, if it is here at all. Only a well-formed hash ever becomes part of a path.
    pub fn path(&self, digest: &str) -> Result<PathBuf> {
        match blake3::Hash::from_hex(digest) {
            Ok(hash) if hash.to_hex().as_str() == digest => Ok(self.folder.join(digest)),
            _ => Err(Failure::usage(format!("{} is not a BLAKE3 hash in lower-case hex", quoted(digest)))),
        }
    }

    /// Whether the content is here. Asking counts as a use.
    pub fn touch(&self, digest: &str) -> Result<bool> {
        Ok(File::open(self.path(digest)?).and_then(|file| file.set_modified(SystemTime::now())).is_ok())
    }

    /// `drafts` is a folder on the same file system that is cleared if the process dies.
    pub fn receive(&self, digest: &str, drafts: &Path) -> Result<Incoming> {
        fs::create_dir_all(&self.folder).cannot("write in", self.folder.display())?;
        let file = NamedTempFile::new_in(drafts).cannot("write in", drafts.display())?;
        Ok(Incoming { file, hasher: blake3::Hasher::new(), path: self.path(digest)? })
    }

    /// Drops the least recently used files until the rest fit. Those `in_use`, or used within `grace`, always stay.
    pub fn trim(&self, in_use: &HashSet<String>, grace: Duration) {
        let entries = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        let mut files: Vec<_> = entries
            .filter_map(|entry| {
                entry.metadata().ok().and_then(|about| Some((about.modified().ok()?, about.len(), entry)))
            })
            .collect();
        files.sort_by_key(|(used, ..)| *used);
        let mut total: u64 = files.iter().map(|(_, bytes, _)| bytes).sum();
        for (used, bytes, entry) in files {
            let is_idle = used.elapsed().is_ok_and(|idle| idle >= grace)
                && !in_use.contains(&*entry.file_name().to_string_lossy());
            if total > self.max_bytes && is_idle && fs::remove_file(entry.path()).is_ok() {
                total -= bytes;
            }
        }
    }
}

impl Incoming {
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.hasher.update(bytes);
        self.file.write_all(bytes).cannot("write", self.path.display())
    }

    /// With `durable`, a crash of the machine cannot leave the name on other content.
    pub fn finish(self, durable: bool) -> Result<()> {
        if !self.path.ends_with(self.hasher.finalize().to_hex().as_str()) {
            return Err(Failure::io("a file arrived cut off, or changed while it was sent"));
        }
        let synced = if durable { self.file.as_file().sync_data() } else { Ok(()) };
        synced
            .and_then(|()| self.file.persist(&self.path).map(drop).map_err(|error| error.error))
            .cannot("write", self.path.display())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_whole_files_and_trims_those_not_in_use() {
        let folder = tempfile::tempdir().unwrap();
        let cache = ContentCache::new(folder.path().join("cache"), 4);
        let store = |named: &[u8], sent: &[u8]| {
            let digest = blake3::hash(named).to_string();
            let mut incoming = cache.receive(&digest, folder.path()).unwrap();
            incoming.write(sent).unwrap();
            (incoming.finish(false).is_ok(), digest)
        };
        let ((_, first), (_, second), (kept_cut, cut)) =
            (store(b"abc", b"abc"), store(b"def", b"def"), store(b"ghi", b"gh"));
        assert!(!kept_cut && !cache.touch(&cut).unwrap());
        cache.trim(&HashSet::from([first.clone()]), Duration::ZERO);
        assert!(cache.touch(&first).unwrap() && !cache.touch(&second).unwrap());
        assert!(cache.path("../secret").is_err());
    }
}
