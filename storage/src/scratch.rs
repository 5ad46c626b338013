//! Private folders that do not outlive their use, even if their process is killed.
//!
//! A folder is in use for as long as its lock is held. Process ids would mean nothing across containers. On a shared
//! disk a lock may not reach other machines, so the lock file also names the kernel that holds it, and a free lock
//! proves nothing to a process on another.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, OnceLock};
use std::time::Duration;

use parking_lot::Mutex;
use tenon_model::{Failure, Result};

const PREFIX: &str = ".tenon-scratch-";
const LOCK: &str = "lock";
const PRIVATE: u32 = 0o700;
/// A folder whose lock proves nothing is removed once nothing in it has changed for this long.
const ABANDONED_AFTER: Duration = Duration::from_secs(7 * 24 * 3600);

/// The same for all processes that see each other's locks, containers included.
static KERNEL: LazyLock<Vec<u8>> = LazyLock::new(|| {
    fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| rustix::system::uname().nodename().to_bytes().to_vec())
});

/// A folder that only its owner can read. It is removed when dropped.
pub struct Scratch {
    path: PathBuf,
    lock: Mutex<File>,
}

impl Scratch {
    pub fn create_in(parent: &Path) -> io::Result<Scratch> {
        let folder =
            tempfile::Builder::new().prefix(PREFIX).permissions(Permissions::from_mode(PRIVATE)).tempdir_in(parent)?;
        let lock = Mutex::new(create_lock(folder.path())?);
        Ok(Scratch { path: folder.keep(), lock })
    }

    /// Takes over the folder at `path`, if it is one of ours and its lock is free.
    pub fn adopt(path: &Path) -> Option<Scratch> {
        let lock = Self::is_one(path).then(|| File::options().write(true).open(path.join(LOCK)).ok())??;
        lock.try_lock().ok().map(|()| Scratch { path: path.to_owned(), lock: Mutex::new(lock) })
    }

    /// Keeps sweeps away from the folder after this process has died, so that its successor can adopt it.
    pub fn keep_for_successor(&self) -> io::Result<()> {
        self.lock.lock().set_len(0)
    }

    /// Makes the folder and its lock again if a cleaner of old files has removed them.
    fn restore(&self) -> io::Result<()> {
        let mut lock = self.lock.lock();
        if lock.metadata().is_ok_and(|about| about.nlink() > 0) && self.path.exists() {
            return Ok(());
        }
        DirBuilder::new().recursive(true).mode(PRIVATE).create(&self.path)?;
        // The name is no longer secret, and the parent may be open to everyone.
        let about = self.path.symlink_metadata()?;
        if !about.is_dir() || about.uid() != rustix::process::geteuid().as_raw() {
            return Err(io::Error::other("another user has taken its name"));
        }
        create_lock(&self.path).map(|new| *lock = new)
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
        for path in entries(parent).map(|entry| entry.path()).filter(|path| Self::is_one(path)) {
            if fs::read(path.join(LOCK)).is_ok_and(|kernel| kernel == *KERNEL) || is_abandoned(&path) {
                drop(Scratch::adopt(&path));
            }
        }
    }
}

/// The lock gets its name only once it is held, so that no sweep finds it free.
fn create_lock(folder: &Path) -> io::Result<File> {
    let unnamed = folder.join("new-lock");
    let lock = File::create(&unnamed)?;
    lock.lock()?;
    lock.write_all_at(&KERNEL, 0)?;
    fs::rename(unnamed, folder.join(LOCK)).map(|()| lock)
}

fn is_abandoned(folder: &Path) -> bool {
    entries(folder).all(|entry| {
        let modified = entry.metadata().and_then(|about| about.modified());
        modified.is_ok_and(|time| time.elapsed().is_ok_and(|idle| idle > ABANDONED_AFTER))
    })
}

fn entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // The lock goes last, so that a removal that is cut short is finished by a later sweep.
        for entry in entries(&self.path).filter(|entry| entry.file_name() != LOCK) {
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
            return scratch.restore().map(|()| scratch.path()).map_err(|error| temp_failure(&self.parent, &error));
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
