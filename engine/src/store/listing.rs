//! Finds the files that a path stands for, and pins each so that a change is noticed.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use tenon_model::{Cannot, Failure, MAX_FILES, Position, Result, StoredFile, grouped};

use super::file::modified;
use super::{CLUSTER_PREFIX, GLOB_MARKS, S3_PREFIX, Store};

impl Store {
    /// The files of a file, a folder or a glob, in name order.
    pub fn list(&self, given: &str) -> Result<Vec<StoredFile>> {
        let mut files = if given.starts_with(S3_PREFIX) {
            self.claim(given).and_then(|_| self.s3.list(given))?
        } else {
            self.list_near(given)?
        };
        files.sort_by(|a, b| Path::new(&a.name).cmp(Path::new(&b.name)));
        files.dedup_by(|a, b| a.name == b.name);
        if files.is_empty() {
            return Err(Failure::io(format!("{given} holds no files (names that start with _ or . are skipped)")));
        }
        Ok(files)
    }

    fn list_near(&self, given: &str) -> Result<Vec<StoredFile>> {
        let path = self.resolve(given)?;
        let mut files = Vec::new();
        if given.contains(GLOB_MARKS) && !path.exists() {
            let root = self.root.as_ref().map(|root| glob::Pattern::escape(&root.to_string_lossy()) + "/");
            let pattern = root.unwrap_or_default() + &self.planned(&path)?;
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
            let matches =
                glob::glob_with(&pattern, options).map_err(|error| Failure::usage(format!("{given}: {error}")))?;
            let literal_depth =
                path.components().take_while(|part| !part.as_os_str().to_string_lossy().contains(GLOB_MARKS)).count();
            for found in matches {
                let found = found.map_err(io::Error::from).cannot("list", given)?;
                if !found.iter().skip(literal_depth).any(is_hidden) {
                    self.collect(&found, &mut Vec::new(), &mut files)?;
                }
            }
        } else {
            self.collect(&path, &mut Vec::new(), &mut files)?;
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
}

fn is_hidden(name: &std::ffi::OsStr) -> bool {
    matches!(name.as_encoded_bytes(), [b'_' | b'.', ..])
}

fn pin(name: String, path: String, metadata: &Metadata) -> Result<StoredFile> {
    if metadata.len() > Position::MAX_OFFSET {
        return Err(Failure::usage(format!("{name} is larger than 16 TiB, the limit for a file; split it")));
    }
    Ok(StoredFile { name, path, size: metadata.len(), modified: Some(modified(metadata)), etag: None, digest: None })
}
