//! Outputs in S3, which has no rename. Pieces are multipart uploads to their final keys, which nobody can see
//! until they are completed, and only the winners' ever are.

use futures::{StreamExt, TryStreamExt};
use serde::{Deserialize, Serialize};
use tenon_model::{Cannot, Failure, Result, StoredFile, Upload};

use super::publish::{is_written_by_a_job, part_name};
use super::{Delivery, StagedPiece};
use crate::pipeline::Control;
use crate::store::{Reply, Store, wait};

const MARKER: &str = "_SUCCESS";
const CALLS_AT_ONCE: usize = 16;

/// An object, or if its URL ends in `/` a prefix of part files, that a job will publish.
pub struct ObjectDestination {
    pub url: String,
}

impl ObjectDestination {
    pub fn prepare(store: &Store, url: &str, overwrite: bool, inputs: &[&StoredFile]) -> Result<Self> {
        store.claim(url)?;
        let destination = ObjectDestination { url: url.to_owned() };
        let existing = if destination.is_folder() {
            store.s3().below(url, |_| true)?
        } else {
            store.s3().head(url)?.into_iter().collect()
        };
        let is_stranger = |file: &&StoredFile| {
            destination.is_folder() && !file.name.strip_prefix(url).is_none_or(is_written_by_a_job)
        };
        let refusal =
            if inputs.iter().any(|input| input.path == url || destination.is_folder() && input.path.starts_with(url)) {
                "is or holds an input of this job; choose another output".to_owned()
            } else if existing.iter().any(|file| file.name.len() >= url.len()) && !overwrite {
                "exists; add --overwrite to replace it".to_owned()
            } else if let Some(file) = existing.iter().find(is_stranger) {
                format!("holds {}, which is not a part file, so it is not replaced", file.name)
            } else {
                return Ok(destination);
            };
        Err(Failure::usage(format!("{url} {refusal}")))
    }

    pub fn is_folder(&self) -> bool {
        self.url.ends_with('/')
    }

    /// Uploads whatever the tasks could not: one object must be made of all pieces, and an empty output has none.
    pub fn assemble(&self, store: &Store, delivery: &Delivery, control: &Control) -> Result<Completion> {
        let uploaded = |piece: &StagedPiece| Some((piece.upload.clone()?, piece.bytes));
        let uploads = match delivery.pieces.iter().map(uploaded).collect::<Option<Vec<_>>>() {
            Some(uploads) if !uploads.is_empty() => uploads,
            _ => {
                let key = if self.is_folder() {
                    format!("{}{}", self.url, part_name(0, 1, &delivery.extension))
                } else {
                    self.url.clone()
                };
                let mut writer = store.create_object(key, control)?;
                delivery.write_whole(&mut writer).cannot("write", &self.url)?;
                let piece = writer.finish(&self.url)?;
                piece.upload.map(|upload| (upload, piece.bytes)).into_iter().collect()
            }
        };
        Ok(Completion { folder: self.is_folder().then(|| self.url.clone()), uploads })
    }
}

/// The calls that publish an output in S3.
#[derive(Serialize, Deserialize)]
pub struct Completion {
    folder: Option<String>,
    /// Each with its size.
    pub uploads: Vec<(Upload, u64)>,
}

impl Completion {
    /// Readers that wait for the marker never see a mixture of old and new parts. May be repeated after a crash.
    pub fn carry_out(&self, store: &Store) -> Result<()> {
        let (s3, marker) = (store.s3(), self.folder.as_ref().map(|folder| format!("{folder}{MARKER}")));
        all(marker.iter().map(|marker| s3.delete(marker)))?;
        all(self.uploads.iter().map(|(upload, bytes)| s3.complete(upload, *bytes)))?;
        if let Some(folder) = self.folder.clone() {
            let ours: std::collections::HashSet<String> =
                self.uploads.iter().map(|(upload, _)| upload.path.clone()).collect();
            let stale = s3.below(&folder.clone(), move |file| {
                file.name.strip_prefix(&folder).is_some_and(is_written_by_a_job) && !ours.contains(&file.name)
            })?;
            all(stale.iter().map(|file| s3.delete(&file.path)))?;
        }
        all(marker.iter().map(|marker| s3.put_empty(marker)))
    }
}

fn all(calls: impl Iterator<Item = Reply<()>>) -> Result<()> {
    wait(futures::stream::iter(calls).buffer_unordered(CALLS_AT_ONCE).try_collect())
}
