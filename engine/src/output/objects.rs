//! Outputs in S3, which has no rename. Pieces are multipart uploads to their final keys, which nobody can see
//! until they are completed, and only the winners' ever are.

use std::cell::Cell;
use std::collections::{HashMap, HashSet};

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tenon_model::{Cannot, Failure, Result, StoredFile, Upload};

use super::publish::{is_written_by_a_job, part_name};
use super::{Delivery, Publication, StagedPiece};
use crate::pipeline::Control;
use crate::store::{Reply, Store, is_made_from, wait};

const MARKER: &str = "_SUCCESS";
const CALLS_AT_ONCE: usize = 16;

/// An object, or if its URL ends in `/` a prefix of part files, that a job will publish.
pub struct ObjectDestination {
    pub url: String,
    overwrite: bool,
}

impl ObjectDestination {
    pub fn prepare(store: &Store, url: &str, overwrite: bool, inputs: &[&StoredFile]) -> Result<Self> {
        store.claim(url)?;
        let destination = ObjectDestination { url: url.to_owned(), overwrite };
        let existing = objects_at(store, url)?;
        let refusal =
            if inputs.iter().any(|input| input.path == url || destination.is_folder() && input.path.starts_with(url)) {
                "is or holds an input of this job; choose another output".to_owned()
            } else if !existing.is_empty() && !overwrite {
                "exists; add --overwrite to replace it".to_owned()
            } else if let Some(file) = existing.iter().find(|file| is_stranger(url, file)) {
                format!("holds {}, which is not a part file, so it is not replaced", file.name)
            } else {
                if destination.is_folder() && !existing.is_empty() {
                    // The commit will delete old parts. Deleting a key that does not exist shows whether it may.
                    wait(store.s3().delete(&format!("{url}_tenon-permission-check")))?;
                }
                return Ok(destination);
            };
        Err(Failure::usage(format!("{url} {refusal}")))
    }

    pub fn is_folder(&self) -> bool {
        self.url.ends_with('/')
    }

    /// Uploads whatever the tasks could not: one object must be made of all pieces, and an empty output has none.
    pub fn assemble(&self, store: &Store, delivery: &Delivery, control: &Control) -> Result<Publication> {
        let uploaded = |piece: &StagedPiece| Some((piece.upload.clone()?, piece.bytes));
        let uploads = match delivery.pieces.iter().map(uploaded).collect::<Option<Vec<_>>>() {
            Some(uploads) if !uploads.is_empty() => uploads,
            _ => {
                let key = if self.is_folder() {
                    format!("{}{}", self.url, part_name(0, &delivery.extension))
                } else {
                    self.url.clone()
                };
                let mut writer =
                    store.create_object(key, delivery.pieces.iter().map(|piece| piece.bytes).sum(), control)?;
                delivery.write_whole(&mut writer).cannot("write", &self.url)?;
                let piece = writer.finish(&self.url)?;
                piece.upload.map(|upload| (upload, piece.bytes)).into_iter().collect()
            }
        };
        let folder = self.is_folder().then(|| self.url.clone());
        Ok(Publication::Objects(Completion {
            folder,
            uploads,
            must_be_new: !self.overwrite,
            unmarked: Cell::default(),
        }))
    }
}

/// The object at `url`, or those below it if it ends in `/`.
fn objects_at(store: &Store, url: &str) -> Result<Vec<StoredFile>> {
    if !url.ends_with('/') {
        return Ok(store.s3().head(url)?.into_iter().collect());
    }
    // The empty object with which some tools mark a folder is listed under the folder's name without its slash.
    let length = url.len();
    store.s3().below(url, move |file| file.name.len() > length)
}

fn is_stranger(url: &str, file: &StoredFile) -> bool {
    url.ends_with('/') && !is_written_by_a_job(&file.name[url.len()..])
}

/// The calls that publish an output in S3.
#[derive(Serialize, Deserialize)]
pub struct Completion {
    folder: Option<String>,
    /// Each with its size.
    pub uploads: Vec<(Upload, u64)>,
    /// `--overwrite` was not given, so no object may be replaced or deleted.
    #[serde(default)]
    must_be_new: bool,
    /// This process has deleted the old marker.
    #[serde(skip)]
    unmarked: Cell<bool>,
}

/// What an output's place holds now.
struct Found {
    /// Our uploads that have been completed.
    ours: Vec<StoredFile>,
    others: Vec<StoredFile>,
    marker: Option<StoredFile>,
}

impl Completion {
    pub(super) fn url(&self) -> &str {
        self.folder.as_deref().or(self.uploads.first().map(|(upload, _)| upload.path.as_str())).unwrap_or_default()
    }

    fn marker(&self) -> Option<String> {
        self.folder.as_ref().map(|folder| format!("{folder}{MARKER}"))
    }

    fn look(&self, store: &Store) -> Result<Found> {
        let uploads: HashMap<&str, &Upload> =
            self.uploads.iter().map(|(upload, _)| (upload.path.as_str(), upload)).collect();
        let mut found = Found { ours: Vec::new(), others: Vec::new(), marker: None };
        for file in objects_at(store, self.url())? {
            if Some(&file.name) == self.marker().as_ref() {
                found.marker = Some(file);
            } else if uploads.get(file.name.as_str()).is_some_and(|upload| is_made_from(file.etag.as_deref(), upload)) {
                found.ours.push(file);
            } else {
                found.others.push(file);
            }
        }
        Ok(found)
    }

    pub(super) fn check(&self, store: &Store) -> Result<()> {
        let Found { ours, others, marker } = self.look(store)?;
        let foreign_marker = marker.filter(|_| ours.len() < self.uploads.len());
        let mut obstacles = others.iter().chain(&foreign_marker);
        match obstacles.find(|file| self.must_be_new || is_stranger(self.url(), file)) {
            Some(file) => {
                Err(Failure::io(format!("cannot publish {}: {} has appeared while the job ran", self.url(), file.name)))
            }
            None => Ok(()),
        }
    }

    /// Readers that wait for the marker never see a mixture of old and new parts. May be repeated after a crash.
    pub(super) fn carry_out(&self, store: &Store) -> Result<()> {
        let s3 = store.s3();
        let mut stale = Vec::new();
        if self.folder.is_some() && !self.must_be_new {
            let Found { others, marker, .. } = self.look(store)?;
            all(marker.iter().map(|marker| s3.delete(&marker.path)))?;
            self.unmarked.set(marker.is_some());
            stale = others;
        }
        all(self.uploads.iter().map(|(upload, _)| s3.complete(upload, self.must_be_new)))?;
        let replaced: HashSet<&String> = self.uploads.iter().map(|(upload, _)| &upload.path).collect();
        stale.retain(|file| !replaced.contains(&file.name) && !is_stranger(self.url(), file));
        all(stale.iter().map(|file| s3.delete(&file.path)))?;
        all(self.marker().iter().map(|marker| s3.put_empty(marker)))
    }

    /// Deletes what `carry_out` has added. Returns false if that may have replaced or deleted something.
    pub(super) fn undo(&self, store: &Store) -> Result<bool> {
        let Found { ours, marker, .. } = self.look(store)?;
        if !self.must_be_new {
            // If no part has been replaced, the old output lacks only its marker.
            all(self
                .marker()
                .iter()
                .filter(|_| ours.is_empty() && self.unmarked.get())
                .map(|marker| store.s3().put_empty(marker)))?;
            return Ok(ours.is_empty());
        }
        let our_marker = marker.filter(|_| ours.len() == self.uploads.len());
        all(our_marker.iter().map(|marker| store.s3().delete(&marker.path)))?;
        all(ours.iter().map(|file| store.s3().delete(&file.path))).map(|()| true)
    }
}

fn all(calls: impl Iterator<Item = Reply<()>>) -> Result<()> {
    wait(futures::stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_collect())
}
