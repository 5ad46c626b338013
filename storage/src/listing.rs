//! Finds the files that a path stands for, and pins each so that a change is noticed.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use tenon_model::{Cannot, Failure, MAX_FILES, Position, Result, StoredFile, grouped};

use crate::file::modified;
use crate::managed;
use crate::paths::{CLUSTER_PREFIX, GLOB_MARKS, outside_root, real_path};
use crate::s3::S3_PREFIX;
use crate::store::Store;

impl Store {
    /// The files of a file, a folder or a glob, in name order.
    pub fn list(&self, given: &str) -> Result<Vec<StoredFile>> {
        let mut files = if given.starts_with(S3_PREFIX) {
            self.claim(given).and_then(|_| self.list_objects(given))?
        } else {
            self.list_local(given)?
        };
        files.sort_by(|a, b| Path::new(&a.name).cmp(Path::new(&b.name)));
        files.dedup_by(|a, b| a.name == b.name);
        if files.is_empty() {
            return Err(Failure::io(format!("{given} holds no files (names that start with _ or . are skipped)")));
        }
        Ok(files)
    }

    fn list_local(&self, given: &str) -> Result<Vec<StoredFile>> {
        let path = self.resolve(given)?;
        let mut walk = Walk { store: self, ancestors: Vec::new(), files: Vec::new() };
        if given.contains(GLOB_MARKS) && !path.exists() {
            for (found, depth) in self.expand(given, &path)? {
                walk.collect(&found, depth)?;
            }
        } else {
            walk.collect(&path, 0)?;
        }
        if !path.is_file() {
            managed::refuse_tables(&walk.files, |folder| self.table_format_of(folder))?;
            // A name such as `.`, or a link, hides the folders above it. Under a data root, names are
            // real paths already.
            let real = walk.files.first().filter(|_| self.root.is_none()).and_then(|file| {
                let folder = real_path(Path::new(&file.name).parent()?.join(".").as_path()).ok()?;
                Some(StoredFile { name: folder.join("file").to_str()?.to_owned(), ..file.clone() })
            });
            managed::refuse_tables(real.as_slice(), |folder| self.table_format_of(folder))?;
        }
        Ok(walk.files)
    }

    /// The matches of a glob, each with the number of its path's components that lie below the literal ones.
    fn expand(&self, given: &str, path: &Path) -> Result<Vec<(PathBuf, usize)>> {
        // A folder that exists is meant as it is, even with brackets in its name.
        let is_literal = |folder: &&Path| folder.exists() || !folder.to_string_lossy().contains(GLOB_MARKS);
        let root = path.ancestors().find(is_literal).unwrap_or(Path::new(""));
        let parts: Vec<_> = path.strip_prefix(root).unwrap_or(path).iter().collect();
        let root_depth = named_components(root).count();
        let mut matches = Vec::new();
        // Under a data root each step is checked, so that not even the lack of a match tells what lies beyond a link.
        let first_step = if self.root.is_some() { 1 } else { parts.len() };
        for step in first_step..=parts.len() {
            let mut pattern = PathBuf::from(glob::Pattern::escape(&root.to_string_lossy()));
            pattern.extend(&parts[..step]);
            let options = glob::MatchOptions { require_literal_leading_dot: true, ..Default::default() };
            let found = glob::glob_with(&pattern.to_string_lossy(), options);
            matches.clear();
            for found in found.map_err(|error| Failure::usage(format!("{given}: {error}")))? {
                let found = found.map_err(io::Error::from).cannot("list", given)?;
                let below: Vec<_> = named_components(&found).skip(root_depth).collect();
                let leads_on = step == parts.len() || found.is_dir();
                if leads_on && !below.iter().any(|name| is_hidden(&name.as_os_str().to_string_lossy())) {
                    self.resolve(&self.planned(&found)?).map_err(|_| outside_root(given))?;
                    let depth = below.len();
                    matches.push((found, depth));
                }
            }
        }
        Ok(matches)
    }

    fn table_format_of(&self, folder: &str) -> Option<&'static str> {
        let folder = self.resolve(if folder.is_empty() { "." } else { folder }).ok()?;
        let names = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.file_name());
        let metadata =
            names(&folder.join(managed::ICEBERG_FOLDER)).map(|name| Path::new(managed::ICEBERG_FOLDER).join(name));
        names(&folder).map(PathBuf::from).chain(metadata).find_map(|name| managed::marked_by(name.to_str()?))
    }

    /// Pins a file that Tenon itself has put at `path`, for a user who knows it as `name`.
    pub fn pin_copy(&self, name: &str, path: &Path) -> Result<StoredFile> {
        let metadata = fs::metadata(path).cannot("read the copy of", name)?;
        Ok(StoredFile { modified: None, ..pin(name.to_owned(), self.planned(path)?, &metadata)? })
    }
}

struct Walk<'a> {
    store: &'a Store,
    /// The device and inode of each folder that is being listed.
    ancestors: Vec<(u64, u64)>,
    files: Vec<StoredFile>,
}

impl Walk<'_> {
    /// `depth` is the number of components of `path` that lie below the table's root.
    fn collect(&mut self, path: &Path, depth: usize) -> Result<()> {
        let prefix = if self.store.root.is_some() { CLUSTER_PREFIX } else { "" };
        let name = format!("{prefix}{}", self.store.planned(path)?);
        let real = self.store.resolve(&name)?;
        let metadata = fs::metadata(&real).cannot("read", &name)?;
        if metadata.is_file() {
            if self.files.len() == MAX_FILES {
                let limit = grouped(MAX_FILES as u64);
                return Err(Failure::usage(format!(
                    "a table may have {limit} files, and {name} is one more; merge some"
                )));
            }
            let file = pin(name, self.store.planned(&real)?, &metadata)?;
            self.files.push(StoredFile { folders_below_root: depth.saturating_sub(1), ..file });
            return Ok(());
        }
        if !metadata.is_dir() || self.ancestors.contains(&(metadata.dev(), metadata.ino())) {
            return Err(Failure::io(format!(
                "cannot read {name}: it is a pipe, a device or a link to a folder above it"
            )));
        }
        self.ancestors.push((metadata.dev(), metadata.ino()));
        for entry in fs::read_dir(&real).cannot("list", &name)? {
            let entry_name = entry.cannot("list", &name)?.file_name();
            if !is_hidden(&entry_name.to_string_lossy()) {
                self.collect(&path.join(entry_name), depth + 1)?;
            }
        }
        self.ancestors.pop();
        Ok(())
    }
}

fn named_components(path: &Path) -> impl Iterator<Item = Component<'_>> {
    path.components().filter(|part| *part != Component::CurDir)
}

/// Spark's rule: `_day=1` is a partition, and `x._COPYING_` is a file that `hadoop fs -put` has not finished.
pub(crate) fn is_hidden(name: &str) -> bool {
    name.starts_with('.') || name.starts_with('_') && !name.contains('=') || name.ends_with("._COPYING_")
}

fn pin(name: String, path: String, metadata: &Metadata) -> Result<StoredFile> {
    if metadata.len() > Position::MAX_OFFSET {
        return Err(Failure::usage(format!("{name} is larger than 16 TiB, the limit for a file; split it")));
    }
    Ok(StoredFile { name, path, size: metadata.len(), modified: Some(modified(metadata)), ..StoredFile::default() })
}
