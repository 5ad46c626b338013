//! All-or-nothing outputs.
//!
//! Tasks write pieces in a scratch folder beside the output. Once a job has succeeded, every output is first
//! put together and synced there, and only then is each moved into place by a single rename.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Seek, SeekFrom, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::Mutex;
use rustix::fs::{CWD, RenameFlags, renameat_with};
use rustix::io::Errno;
use tenon_model::{Cannot, Failure, Result};

use crate::scratch::Scratch;
use crate::store::real_path;

/// The finished pieces of one output, in order. Each starts with the header.
#[derive(Clone, Debug, Default)]
pub struct Delivery {
    pub header: Vec<u8>,
    pub pieces: Vec<PathBuf>,
    /// For part files.
    pub extension: String,
}

impl Delivery {
    /// Opens a piece at its first row.
    pub fn open_rows(&self, piece: &Path) -> io::Result<File> {
        let mut file = File::open(piece)?;
        file.seek(SeekFrom::Start(self.header.len() as u64))?;
        Ok(file)
    }
}

/// A file or folder that a job will publish.
pub struct Destination {
    name: String,
    path: PathBuf,
    is_folder: bool,
    overwrite: bool,
    staging: Scratch,
}

impl Destination {
    /// Checks that the user's `name`, which leads to `path`, may be written, and makes a place for its pieces.
    pub fn prepare(name: &str, path: &Path, overwrite: bool, inputs: &[PathBuf]) -> Result<Destination> {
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
            } else if !overwrite {
                Some("exists; add --overwrite to replace it".to_owned())
            } else if is_folder != existing.is_dir() || !is_folder && !existing.is_file() {
                Some("exists and is another kind of file; choose another output".to_owned())
            } else {
                let stranger = if is_folder { first_stranger(&path).cannot("list", name)? } else { None };
                stranger.map(|file| format!("holds {file}, which is not a part file, so it is not replaced"))
            };
            refusal.map_or(Ok(()), |cause| Err(Failure::usage(format!("{name} {cause}"))))?;
        }
        let parent = path.parent().ok_or_else(|| Failure::usage(format!("{name} cannot be an output")))?;
        fs::create_dir_all(parent).cannot("write", name)?;
        Scratch::sweep(parent);
        let staging = Scratch::create_in(parent).cannot("write", name)?;
        Ok(Destination { name: name.to_owned(), path, is_folder, overwrite, staging })
    }

    /// Refuses outputs of which one is, or lies inside, another. Each is a name and the path that it leads to.
    pub fn check_distinct(outputs: &[(&str, PathBuf)]) -> Result<()> {
        let real =
            outputs.iter().map(|(name, path)| real_path(path).cannot("write", name)).collect::<Result<Vec<_>>>()?;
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

    pub fn staging(&self) -> &Path {
        self.staging.path()
    }

    pub fn is_folder(&self) -> bool {
        self.is_folder
    }

    /// Publishes outputs in the order given, once all of them are complete on disk.
    pub fn publish_all(outputs: &[(&Destination, &Delivery)]) -> Result<()> {
        for (destination, delivery) in outputs {
            let ready = if destination.is_folder {
                destination.gather_parts(delivery)
            } else {
                destination.join_pieces(delivery)
            };
            ready.cannot("write", &destination.name)?;
        }
        outputs
            .iter()
            .try_for_each(|(destination, _)| destination.move_into_place().cannot("publish", &destination.name))
    }

    fn ready_path(&self) -> PathBuf {
        self.staging().join("ready")
    }

    fn join_pieces(&self, delivery: &Delivery) -> io::Result<()> {
        let ready = self.ready_path();
        match delivery.pieces.first() {
            Some(first) => fs::rename(first, &ready)?,
            None => fs::write(&ready, &delivery.header)?,
        }
        let mut file = File::options().write(true).open(&ready)?;
        file.seek(SeekFrom::End(0))?;
        for piece in delivery.pieces.iter().skip(1) {
            io::copy(&mut delivery.open_rows(piece)?, &mut file)?;
            fs::remove_file(piece)?;
        }
        if let Ok(replaced) = fs::metadata(&self.path) {
            file.set_permissions(replaced.permissions())?;
        }
        file.sync_all()
    }

    fn gather_parts(&self, delivery: &Delivery) -> io::Result<()> {
        let ready = self.ready_path();
        fs::create_dir(&ready)?;
        // Names must sort in the order of the rows.
        let digits = delivery.pieces.len().to_string().len().max(5);
        for number in 0..delivery.pieces.len().max(1) {
            let part = ready.join(format!("part-{number:0digits$}.{}", delivery.extension));
            match delivery.pieces.get(number) {
                Some(piece) => fs::rename(piece, &part)?,
                None => fs::write(&part, &delivery.header)?,
            }
            File::open(part)?.sync_all()?;
        }
        File::create(ready.join("_SUCCESS"))?;
        if let Ok(replaced) = fs::metadata(&self.path) {
            fs::set_permissions(&ready, replaced.permissions())?;
        }
        File::open(ready)?.sync_all()
    }

    fn move_into_place(&self) -> io::Result<()> {
        let (ready, replaces) = (self.ready_path(), self.overwrite && self.path.exists());
        if replaces && self.is_folder && first_stranger(&self.path)?.is_some() {
            return Err(io::Error::other("other files have been put in it while the job ran"));
        }
        let flags = match (replaces, self.is_folder) {
            (false, _) => RenameFlags::NOREPLACE,
            (true, true) => RenameFlags::EXCHANGE,
            (true, false) => RenameFlags::empty(),
        };
        match renameat_with(CWD, &ready, CWD, &self.path, flags) {
            // NFS and some other file systems have only the plain rename.
            Err(Errno::INVAL | Errno::NOTSUP | Errno::NOSYS) => {
                if replaces && self.is_folder {
                    fs::rename(&self.path, self.staging().join("replaced"))?;
                } else if !replaces && self.path.exists() {
                    return Err(ErrorKind::AlreadyExists.into());
                }
                fs::rename(&ready, &self.path)?;
            }
            renamed => renamed?,
        }
        self.path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
    }
}

/// The name of something in `folder` that no job has put there.
fn first_stranger(folder: &Path) -> io::Result<Option<String>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        // Hadoop keeps the checksum of each file beside it.
        let checked = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(&name);
        if !entry.file_type()?.is_file() || !(checked.starts_with("part-") || checked == "_SUCCESS") {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

/// The standard output, a pipe or a device: written to, never replaced.
pub struct Stream {
    name: String,
    /// The file, and whether it has had its header.
    out: Mutex<(File, bool)>,
    closed: AtomicBool,
}

impl Stream {
    pub fn new(name: &str, file: File) -> Self {
        Stream { name: name.to_owned(), out: Mutex::new((file, false)), closed: AtomicBool::new(false) }
    }

    /// Writes `rows`, after `header` if they are the first.
    pub fn write(&self, header: &[u8], rows: &[u8]) -> Result<()> {
        let (file, started) = &mut *self.out.lock();
        let header = if std::mem::replace(started, true) { &[] } else { header };
        self.judge(file.write_all(header).and_then(|()| file.write_all(rows)))
    }

    pub fn deliver(&self, delivery: &Delivery) -> Result<()> {
        self.write(&delivery.header, &[])?;
        let (file, _) = &mut *self.out.lock();
        self.judge(
            delivery.pieces.iter().try_for_each(|piece| io::copy(&mut delivery.open_rows(piece)?, file).map(drop)),
        )
    }

    /// Whether the reader has gone, as `head` does once it has seen enough.
    pub fn is_closed(&self) -> bool {
        self.closed.load(Relaxed)
    }

    fn judge(&self, written: io::Result<()>) -> Result<()> {
        if written.as_ref().is_err_and(|error| error.kind() == ErrorKind::BrokenPipe) {
            self.closed.store(true, Relaxed);
        }
        written.cannot("write", &self.name)
    }
}
