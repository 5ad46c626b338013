//! Publishes all of a job's outputs, or none of them.
//!
//! Everything that can be checked is checked before the first output changes. If a step fails all the same, the steps
//! before it are undone. Only an object in S3 that has been replaced cannot be brought back.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use serde::{Deserialize, Serialize};
use tenon_model::{Cannot, Failure, Result};

use super::completion::{Changes, Completion};
use crate::fault_point;
use crate::parts::first_foreign_file;
use crate::store::Store;

/// The step that makes one output visible. The journal stores it as JSON, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub enum Publication {
    File(Move),
    Objects(Completion),
}

pub fn commit(steps: &[Publication], store: &Store) -> Result<()> {
    publish_or_undo(steps, store, false)
}

/// Finishes a commit that a crash may have interrupted at any point.
pub fn resume_commit(steps: &[Publication], store: &Store) -> Result<()> {
    publish_or_undo(steps, store, true)
}

fn publish_or_undo(steps: &[Publication], store: &Store, is_resumed: bool) -> Result<()> {
    let mut changes: Vec<_> =
        steps.iter().map(|_| if is_resumed { Changes::unknown() } else { Changes::default() }).collect();
    let Err(failure) = check_and_publish(steps, store, is_resumed, &mut changes) else { return Ok(()) };
    let mut stuck = Vec::new();
    for (step, changes) in steps.iter().zip(&changes).rev() {
        let (name, undone) = match step {
            Publication::File(file) => (file.name.as_str(), file.undo().is_ok()),
            Publication::Objects(objects) => (objects.url(), objects.undo(store, changes)),
        };
        if !undone {
            stuck.push(name);
        }
    }
    Err(match stuck.as_slice() {
        [] => Failure { message: format!("{}; nothing was published", failure.message), ..failure },
        names => failure.after_publishing(names),
    })
}

fn check_and_publish(steps: &[Publication], store: &Store, is_resumed: bool, changes: &mut [Changes]) -> Result<()> {
    for step in steps {
        match step {
            Publication::File(file) => file.check().cannot("publish", &file.name)?,
            Publication::Objects(objects) => objects.check(store, is_resumed)?,
        }
    }
    for (step, changes) in steps.iter().zip(changes) {
        fault_point::reach("publication-starts");
        match step {
            Publication::File(file) => file.carry_out().cannot("publish", &file.name)?,
            Publication::Objects(objects) => objects.carry_out(store, changes)?,
        }
    }
    Ok(())
}

/// The rename that publishes a file or a folder. What it replaces is kept in the staging folder.
#[derive(Serialize, Deserialize)]
pub struct Move {
    pub(super) name: String,
    pub(super) from: PathBuf,
    pub(super) to: PathBuf,
    /// Shows after a crash whether the rename has happened. Exchanging the two paths a second time would undo it.
    pub(super) inode: u64,
    pub(super) overwrite: bool,
    /// Nothing was at `to` when the commit was planned.
    #[serde(default)]
    pub(super) is_new: bool,
    /// The parts in `key=value` folders are replaced too.
    #[serde(default)]
    pub(super) replaces_partitions: bool,
}

impl Move {
    fn is_done(&self) -> bool {
        fs::metadata(&self.to).is_ok_and(|published| published.ino() == self.inode)
    }

    /// Where the old output waits on a file system that cannot exchange two names.
    fn set_aside(&self) -> PathBuf {
        self.from.with_file_name("replaced")
    }

    fn check(&self) -> io::Result<()> {
        if self.is_done() {
            return Ok(());
        }
        let is_folder = fs::metadata(&self.from)?.is_dir();
        let obstacle = match fs::metadata(&self.to) {
            Err(_) => return Ok(()),
            Ok(_) if !self.overwrite => "it has appeared while the job ran, and --overwrite was not given",
            Ok(existing) if existing.is_dir() != is_folder => {
                "another kind of file has taken its place while the job ran"
            }
            Ok(_) if is_folder && first_foreign_file(&self.to, self.replaces_partitions)?.is_some() => {
                "other files have been put in it while the job ran"
            }
            Ok(_) => return Ok(()),
        };
        Err(io::Error::other(obstacle))
    }

    fn carry_out(&self) -> io::Result<()> {
        if !self.is_done() {
            self.check()?;
            self.rename()?;
        }
        sync_parent(&self.to)
    }

    fn rename(&self) -> io::Result<()> {
        let replaces = self.overwrite && self.to.exists();
        let flags = if replaces { RenameFlags::EXCHANGE } else { RenameFlags::NOREPLACE };
        match renameat_with(CWD, &self.from, CWD, &self.to, flags) {
            // NFS and some other file systems have only the plain rename.
            Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => {
                if replaces {
                    fs::hard_link(&self.to, self.set_aside()).or_else(|_| fs::rename(&self.to, self.set_aside()))?;
                } else if self.to.exists() {
                    return Err(ErrorKind::AlreadyExists.into());
                }
                fs::rename(&self.from, &self.to)
            }
            renamed => Ok(renamed?),
        }
    }

    /// Restores what was there, however far `carry_out` has come.
    fn undo(&self) -> io::Result<()> {
        match (self.is_done(), self.from.exists()) {
            (true, true) => renameat_with(CWD, &self.from, CWD, &self.to, RenameFlags::EXCHANGE)?,
            (true, false) if self.is_new || self.set_aside().exists() || !self.overwrite => {
                fs::rename(&self.to, &self.from)?;
            }
            // A journal may hold a plain rename, which has kept nothing. The new output is then the only one.
            (true, false) => return Err(ErrorKind::NotFound.into()),
            (false, _) => {}
        }
        if self.set_aside().exists() && !self.to.exists() {
            fs::rename(self.set_aside(), &self.to)?;
        }
        // The old state is back for every reader, whether or not this succeeds.
        let _ = sync_parent(&self.to);
        Ok(())
    }
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
