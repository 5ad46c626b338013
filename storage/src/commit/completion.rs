//! The step of a commit that publishes an output in S3, and how far it can be undone.

use std::cell::Cell;
use std::collections::HashMap;
use std::future::ready;

use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use tenon_model::{Failure, Result, StoredFile, Upload};

use crate::parts::is_written_by_a_job;
use crate::remote::{Reply, wait};
use crate::s3::CompletionOutcome;
use crate::store::Store;

const MARKER: &str = "_SUCCESS";
const CALLS_AT_ONCE: usize = 16;

/// The calls that publish an output in S3.
#[derive(Serialize, Deserialize)]
pub struct Completion {
    pub(super) folder: Option<String>,
    /// Each with its size.
    pub uploads: Vec<(Upload, u64)>,
    /// `--overwrite` was not given, so no object may be replaced or deleted.
    #[serde(default)]
    pub(super) must_be_new: bool,
    /// The parts in `key=value` folders are replaced too.
    #[serde(default)]
    pub(super) replaces_partitions: bool,
}

/// What this process has done to an output. An object is never deleted for merely looking like ours.
#[derive(Default)]
pub(super) struct Changes {
    old_marker_deleted: bool,
    added: Vec<String>,
    new_marker_written: bool,
    /// An object has been replaced or deleted, or it is not known what has happened.
    irreversible: bool,
}

impl Changes {
    /// The changes of a process that has died, which cannot be known.
    pub(super) fn unknown() -> Changes {
        Changes { irreversible: true, ..Changes::default() }
    }
}

impl Completion {
    pub(super) fn url(&self) -> &str {
        self.folder.as_deref().or(self.uploads.first().map(|(upload, _)| upload.path.as_str())).unwrap_or_default()
    }

    fn marker(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| format!("{folder}{MARKER}"))
    }

    fn is_stranger(&self, file: &StoredFile) -> bool {
        is_stranger(self.url(), file, self.replaces_partitions)
    }

    fn objects(&self, store: &Store) -> Result<HashMap<String, StoredFile>> {
        Ok(objects_at(store, self.url())?.into_iter().map(|file| (file.name.clone(), file)).collect())
    }

    pub(super) fn check(&self, store: &Store, is_resumed: bool) -> Result<()> {
        let mut objects = self.objects(store)?;
        if is_resumed {
            // Completing the uploads again will show whether these are ours.
            let mut is_complete = true;
            for (upload, size) in &self.uploads {
                match objects.get(&upload.path) {
                    Some(object) if object.size == *size => drop(objects.remove(&upload.path)),
                    _ => is_complete = false,
                }
            }
            self.marker().filter(|_| is_complete).and_then(|marker| objects.remove(&marker));
        }
        let obstacles = objects.values().filter(|file| self.must_be_new || self.is_stranger(file));
        obstacles.map(|file| &file.name).min().map_or(Ok(()), |name| {
            Err(Failure::io(format!("cannot publish {}: {name} has appeared while the job ran", self.url())))
        })
    }

    /// Readers that wait for the marker never see a mixture of old and new parts. May be repeated after a crash.
    pub(super) fn carry_out(&self, store: &Store, changes: &mut Changes) -> Result<()> {
        let s3 = store.s3();
        let mut old = if self.must_be_new { HashMap::new() } else { self.objects(store)? };
        if let Some(marker) = self.marker().and_then(|marker| old.remove(&marker)) {
            changes.old_marker_deleted = true;
            wait(s3.delete(&marker.path))?;
        }
        self.complete_uploads(store, &old, changes)?;
        self.uploads.iter().for_each(|(upload, _)| drop(old.remove(&upload.path)));
        old.retain(|_, file| !self.is_stranger(file));
        changes.irreversible |= !old.is_empty();
        all(old.keys().map(|stale| s3.delete(stale)))?;
        changes.new_marker_written = true;
        all(self.marker().iter().map(|marker| s3.put_empty(marker)))
    }

    /// After a failure it starts no more calls, but waits for those under way, which the store may still carry out.
    fn complete_uploads(&self, store: &Store, old: &HashMap<String, StoredFile>, changes: &mut Changes) -> Result<()> {
        let (has_failed, mut first_failure) = (Cell::new(false), None);
        let calls = self.uploads.iter().take_while(|_| !has_failed.get()).map(|upload| {
            let path = &upload.0.path;
            store.s3().complete(upload, old.get(path), self.must_be_new).map(move |outcome| (path, outcome))
        });
        let record = |(path, outcome): (&String, Result<CompletionOutcome>)| {
            match &outcome {
                Ok(CompletionOutcome::Completed) if !old.contains_key(path) => changes.added.push(path.clone()),
                Ok(CompletionOutcome::Refused(_)) => {}
                Ok(CompletionOutcome::Completed | CompletionOutcome::Found) | Err(_) => changes.irreversible = true,
            }
            if let Ok(CompletionOutcome::Refused(failure)) | Err(failure) = outcome {
                has_failed.set(true);
                first_failure.get_or_insert(failure);
            }
            ready(())
        };
        wait(stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).for_each(record).map(Ok))?;
        first_failure.map_or(Ok(()), Err)
    }

    /// Returns whether the output is as it was before.
    pub(super) fn undo(&self, store: &Store, changes: &Changes) -> bool {
        let (s3, marker) = (store.s3(), self.marker());
        let undo = || {
            all(marker.iter().filter(|_| changes.new_marker_written).map(|marker| s3.delete(marker)))?;
            all(changes.added.iter().map(|object| s3.delete(object)))?;
            all(marker.iter().filter(|_| changes.old_marker_deleted).map(|marker| s3.put_empty(marker)))
        };
        !changes.irreversible && undo().is_ok()
    }
}

fn all(calls: impl Iterator<Item = Reply<()>>) -> Result<()> {
    wait(stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_collect())
}

/// The object at `url`, or those below it if it ends in `/`.
pub(super) fn objects_at(store: &Store, url: &str) -> Result<Vec<StoredFile>> {
    if !url.ends_with('/') {
        return Ok(store.s3().head(url)?.into_iter().collect());
    }
    // The empty object with which some tools mark a folder is listed under the folder's name without its slash.
    let length = url.len();
    store.s3().below(url, move |file| file.name.len() > length)
}

pub(super) fn is_stranger(url: &str, file: &StoredFile, may_be_partitioned: bool) -> bool {
    url.ends_with('/') && !is_written_by_a_job(&file.name[url.len()..], may_be_partitioned)
}
