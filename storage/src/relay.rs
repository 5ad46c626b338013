//! What a coordinator reads and writes for the workers that have no data root.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use tenon_model::{Cannot, Failure, Result, StoredFile};

use crate::paths::{PIECE_PREFIX, outside_root, real_path};
use crate::scratch::Scratch;
use crate::store::Store;

impl Store {
    /// The path is checked as a user's would be.
    pub fn relay_read(&self, file: &StoredFile, range: std::ops::Range<u64>) -> Result<Vec<u8>> {
        const MAX_READ: u64 = 256 << 20;
        if range.is_empty() || range.end > file.size || range.end - range.start > MAX_READ {
            return Err(Failure::usage("the range is empty, too long or past the end of the file"));
        }
        let open = self.open(&StoredFile { path: self.planned(&self.within_root(&file.path)?)?, ..file.clone() })?;
        let mut bytes = vec![0; (range.end - range.start) as usize];
        open.read_exact_at(&mut bytes, range.start).and_then(|()| open.check_unchanged()).map(|()| bytes)
    }

    /// Writes only pieces, and only in the folder of a job.
    pub fn relay_write(&self, planned: &str, offset: u64, bytes: &[u8]) -> Result<()> {
        let path = self.within_root(planned)?;
        if !path.parent().is_some_and(Scratch::is_one)
            || !path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(PIECE_PREFIX.as_bytes()))
        {
            return Err(Failure::io(format!("{planned} is not a piece of a running job")));
        }
        File::options()
            .write(true)
            .create(true)
            .truncate(false)
            .open(path)
            .and_then(|file| file.write_all_at(bytes, offset).and_then(|()| file.sync_data()))
            .cannot("write", planned)
    }

    fn within_root(&self, planned: &str) -> Result<PathBuf> {
        let real = real_path(&self.path(planned))
            .ok()
            .filter(|real| self.root.as_ref().is_some_and(|root| real.starts_with(root)));
        real.ok_or_else(|| outside_root(planned))
    }
}
