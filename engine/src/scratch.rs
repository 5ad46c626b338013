//! Private folders that do not outlive their use, even if their process is killed.
//!
//! A folder is in use for as long as its lock is held. Process ids would mean nothing across containers.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use tenon_model::{Failure, Result};

const PREFIX: &str = ".tenon-scratch-";
const LOCK: &str = "lock";

/// A folder that only its owner can read. It is removed when dropped.
pub struct Scratch {
    path: PathBuf,
    _lock: File,
}

impl Scratch {
    pub fn create_in(parent: &Path) -> io::Result<Scratch> {
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(0o700)).tempdir_in(parent)?;
        // The lock gets its name only once it is held, so that no sweep finds it free.
        let unnamed = folder.path().join("new-lock");
        let lock = File::create_new(&unnamed)?;
        lock.lock()?;
        fs::rename(unnamed, folder.path().join(LOCK))?;
        Ok(Scratch { path: folder.keep(), _lock: lock })
    }

    /// Takes over the folder at `path`, if it is one of ours and its process has gone.
    pub fn adopt(path: &Path) -> Option<Scratch> {
        let lock = Self::is_one(path).then(|| File::options().write(true).open(path.join(LOCK)).ok())??;
        lock.try_lock().ok().map(|()| Scratch { path: path.to_owned(), _lock: lock })
    }

    pub fn is_one(path: &Path) -> bool {
        path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PREFIX.as_bytes()))
            && path.symlink_metadata().is_ok_and(|about| about.is_dir())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Removes the folders in `parent` that dead processes have left.
    pub fn sweep(parent: &Path) {
        fs::read_dir(parent).into_iter().flatten().flatten().for_each(|entry| drop(Scratch::adopt(&entry.path())));
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The lock goes last, so that a removal that is cut short is finished by a later sweep.
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten().filter(|entry| entry.file_name() != LOCK)
        {
            let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
        }
        let _ = fs::remove_dir_all(&self.path);
    }
}

/// A process's scratch folder, made when it is first needed.
pub struct TempFolder {
    parent: PathBuf,
    scratch: OnceLock<Scratch>,
}

impl TempFolder {
    pub fn new(parent: PathBuf) -> Self {
        Scratch::sweep(&parent);
        TempFolder { parent, scratch: OnceLock::new() }
    }

    pub fn path(&self) -> Result<&Path> {
        if let Some(scratch) = self.scratch.get() {
            return Ok(scratch.path());
        }
        let made = fs::create_dir_all(&self.parent).and_then(|()| Scratch::create_in(&self.parent));
        let made = made.map_err(|error| temp_failure(&self.parent, &error))?;
        Ok(self.scratch.get_or_init(|| made).path())
    }

    /// For a process that is about to exit without waiting for its threads.
    pub fn remove(&self) {
        let _ = self.scratch.get().map(|scratch| fs::remove_dir_all(scratch.path()));
    }
}

pub fn temp_failure(folder: &Path, error: &io::Error) -> Failure {
    Failure::io(format!(
        "cannot write temporary files in {}: {error}; free some space, or choose another folder with --temp-dir",
        folder.display()
    ))
}
