//! Prepares files and folders for the commit.
//!
//! Tasks write pieces in a scratch folder beside the output. Once a job has succeeded, every output is put together
//! and synced there, so that a single rename can publish it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use tenon_model::{Cannot, Failure, Result, is_partition_path};

use super::delivery::{Delivery, MergePieces};
use super::publication::{Move, Publication};
use crate::direct::Appender;
use crate::parts::{Replace, first_foreign_file, part_path};
use crate::paths::real_path;
use crate::s3::S3_PREFIX;
use crate::scratch::Scratch;

/// A file or folder that a job will publish.
pub struct Destination {
    name: String,
    path: PathBuf,
    is_folder: bool,
    replace: Replace,
    staging: Scratch,
}

impl Destination {
    /// Checks that the user's `name`, which leads to `path`, may be written, and makes a place for its pieces,
    /// unless it has an `earlier` one from before a restart.
    pub fn prepare(
        name: &str,
        path: &Path,
        replace: Replace,
        inputs: &[PathBuf],
        earlier: Option<Scratch>,
    ) -> Result<Destination> {
        let path = real_path(path).cannot("write", name)?;
        let existing = fs::metadata(&path).ok();
        let is_folder = name.ends_with('/') || existing.as_ref().is_some_and(fs::Metadata::is_dir);
        if let Some(existing) = existing {
            let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
            let is_it = |place: &Path| fs::metadata(place).map(identity).ok() == Some(identity(existing.clone()));
            let holds = |input: &PathBuf| {
                is_it(input) || is_folder && input.canonicalize().is_ok_and(|input| input.starts_with(&path))
            };
            let refusal = if inputs.iter().any(holds) {
                Some("is or holds an input of this job; choose another output".to_owned())
            } else if is_mount_point(&path) {
                let remedy = "write to a file or folder inside a mounted folder, such as /out/result/";
                Some(format!("is a mount point, which no rename can replace; {remedy}"))
            } else if replace == Replace::Nothing {
                Some("exists; add --overwrite to replace it".to_owned())
            } else if is_folder != existing.is_dir() || !is_folder && !existing.is_file() {
                Some("exists and is another kind of file; choose another output".to_owned())
            } else {
                let foreign = if is_folder {
                    first_foreign_file(&path, replace == Replace::Partitions).cannot("list", name)?
                } else {
                    None
                };
                foreign.map(|file| format!("holds {file}, which is not a part file, so it is not replaced"))
            };
            refusal.map_or(Ok(()), |cause| Err(Failure::usage(format!("{name} {cause}"))))?;
        }
        let parent = path.parent().ok_or_else(|| Failure::usage(format!("{name} cannot be an output")))?;
        fs::create_dir_all(parent).cannot("write", name)?;
        Scratch::sweep(parent);
        let staging = earlier.map_or_else(|| Scratch::create_in(parent), Ok).cannot("write", name)?;
        Ok(Destination { name: name.to_owned(), path, is_folder, replace, staging })
    }

    /// Refuses outputs of which one is, or lies inside, another. Each is a name and the path that it leads to.
    pub fn check_distinct(outputs: &[(&str, PathBuf)]) -> Result<()> {
        let real = outputs
            .iter()
            .map(
                |(name, path)| {
                    if name.starts_with(S3_PREFIX) { Ok(path.clone()) } else { real_path(path).cannot("write", name) }
                },
            )
            .collect::<Result<Vec<_>>>()?;
        for (outer, inner) in (0..real.len()).flat_map(|outer| (0..real.len()).map(move |inner| (outer, inner))) {
            if outer != inner && real[inner].starts_with(&real[outer]) {
                let (inner, outer) = (outputs[inner].0, outputs[outer].0);
                return Err(Failure::usage(format!(
                    "the outputs {inner} and {outer} overlap; give each its own place"
                )));
            }
        }
        Ok(())
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn staging(&self) -> &Scratch {
        &self.staging
    }

    /// Takes disk space now, which `assemble` gives back, so that a full disk is found before the job runs.
    pub fn reserve(&self, bytes: usize) -> Result<()> {
        fs::write(self.reservation(), vec![0; bytes]).cannot("write", &self.name)
    }

    fn reservation(&self) -> PathBuf {
        self.staging.path().join("reserved")
    }

    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Puts the output together and syncs it. All that is left then is one rename. May be repeated after a crash.
    pub fn assemble(&self, delivery: &Delivery, merge: MergePieces) -> Result<Publication> {
        let _ = fs::remove_file(self.reservation());
        let ready = if self.is_folder { self.gather_parts(delivery) } else { self.join_pieces(delivery, merge) };
        let inode = ready.and_then(|()| fs::metadata(self.ready_path())).cannot("write", &self.name)?.ino();
        Ok(Publication::File(Move {
            name: self.name.clone(),
            from: self.ready_path(),
            to: self.path.clone(),
            inode,
            overwrite: self.replace != Replace::Nothing,
            replaces_partitions: self.replace == Replace::Partitions,
            is_new: !self.path.exists(),
        }))
    }

    fn ready_path(&self) -> PathBuf {
        self.staging.path().join("ready")
    }

    fn join_pieces(&self, delivery: &Delivery, merge: MergePieces) -> io::Result<()> {
        let ready = self.ready_path();
        // The first piece, which is often the only one, is not copied.
        let kept = delivery.pieces.split_first().filter(|(_, later)| later.is_empty() || !delivery.needs_merging);
        let file = kept.map_or_else(|| File::create(&ready), |(first, _)| first.move_to(&ready))?;
        let mut rest = Appender::at_end(file.try_clone()?)?;
        match kept {
            Some((_, later)) => delivery.append_rows(later, &mut rest)?,
            None => delivery.write_whole(merge, &mut rest)?,
        }
        rest.finish()?;
        if let Ok(replaced) = fs::metadata(&self.path) {
            file.set_permissions(replaced.permissions())?;
        }
        file.sync_all()
    }

    fn gather_parts(&self, delivery: &Delivery) -> io::Result<()> {
        let ready = self.ready_path();
        if !delivery.pieces.iter().flat_map(|piece| &piece.folder).all(|folder| is_partition_path(folder)) {
            return Err(io::Error::other("a piece of it names a folder that is not a partition"));
        }
        let folder_of = |number: usize| delivery.pieces.get(number)?.folder.as_deref();
        let path_of = |number| ready.join(part_path(folder_of(number), number, &delivery.extension));
        let parts = Vec::from_iter((0..delivery.pieces.len().max(1)).map(path_of));
        let contents =
            BTreeSet::from_iter(parts.iter().flat_map(|part| part.ancestors().take_while(|path| *path != ready)));
        fs::create_dir_all(&ready)?;
        // A run before a crash may have gathered more parts. Its folders were the same, since the rows choose them.
        for entry in fs::read_dir(&ready)? {
            let path = entry?.path();
            if !contents.contains(path.as_path()) {
                if path.is_dir() { fs::remove_dir_all(path)? } else { fs::remove_file(path)? }
            }
        }
        for (number, part) in parts.iter().enumerate() {
            part.parent().map_or(Ok(()), fs::create_dir_all)?;
            match delivery.pieces.get(number) {
                Some(piece) => drop(piece.move_to(part)?),
                None => fs::write(part, &delivery.empty)?,
            }
        }
        sync_all(&Vec::from_iter(contents))?;
        File::create(ready.join("_SUCCESS"))?;
        if let Ok(replaced) = fs::metadata(&self.path) {
            fs::set_permissions(&ready, replaced.permissions())?;
        }
        File::open(ready)?.sync_all()
    }
}

/// A disk serves many syncs at once in little more time than one, which counts when there are thousands of folders.
fn sync_all(paths: &[&Path]) -> io::Result<()> {
    const THREADS: usize = 16;
    let sync = |paths: &[&Path]| paths.iter().try_for_each(|path| File::open(path)?.sync_all());
    std::thread::scope(|scope| {
        let shares = paths.chunks(paths.len().div_ceil(THREADS).max(1));
        let threads = Vec::from_iter(shares.map(|share| scope.spawn(move || sync(share))));
        threads.into_iter().try_for_each(|thread| thread.join().expect("syncing does not panic"))
    })
}

/// Whether `path` is the root of a mounted file system, or a file or folder that is bound there, as
/// `docker run -v` does.
fn is_mount_point(path: &Path) -> bool {
    #[cfg(target_os = "linux")]
    {
        use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, statx};
        if let Ok(about) = statx(CWD, path, AtFlags::empty(), StatxFlags::empty())
            && about.stx_attributes_mask.contains(StatxAttributes::MOUNT_ROOT)
        {
            return about.stx_attributes.contains(StatxAttributes::MOUNT_ROOT);
        }
    }
    let device = |path: &Path| fs::metadata(path).map(|about| about.dev()).ok();
    path.is_dir() && path.parent().is_some_and(|parent| device(parent) != device(path))
}
