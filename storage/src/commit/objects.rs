//! Outputs in S3, which has no rename. Pieces are multipart uploads to their final keys, which nobody can see
//! until they are completed, and only the winners' ever are.

use tenon_model::{Cannot, Control, Failure, Result, StoredFile};

use super::completion::{Completion, is_stranger, objects_at};
use super::delivery::{Delivery, MergePieces, StagedPiece};
use super::publication::Publication;
use crate::parts::{Replace, part_name};
use crate::remote::wait;
use crate::store::Store;

/// An object, or if its URL ends in `/` a prefix of part files, that a job will publish.
pub struct ObjectDestination {
    pub url: String,
    replace: Replace,
}

impl ObjectDestination {
    pub fn prepare(store: &Store, url: &str, replace: Replace, inputs: &[&StoredFile]) -> Result<Self> {
        store.claim(url)?;
        let destination = ObjectDestination { url: url.to_owned(), replace };
        let existing = objects_at(store, url)?;
        let refusal = if inputs
            .iter()
            .any(|input| input.path == url || destination.is_folder() && input.path.starts_with(url))
        {
            "is or holds an input of this job; choose another output".to_owned()
        } else if !existing.is_empty() && replace == Replace::Nothing {
            "exists; add --overwrite to replace it".to_owned()
        } else if let Some(file) = existing.iter().find(|file| is_stranger(url, file, replace == Replace::Partitions)) {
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
    pub fn assemble(
        &self,
        store: &Store,
        delivery: &Delivery,
        merge: MergePieces,
        control: &Control,
    ) -> Result<Publication> {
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
                delivery.write_whole(merge, &mut writer).cannot("write", &self.url)?;
                let piece = writer.finish(&self.url)?;
                piece.upload.map(|upload| (upload, piece.bytes)).into_iter().collect()
            }
        };
        let folder = self.is_folder().then(|| self.url.clone());
        let (must_be_new, replaces_partitions) =
            (self.replace == Replace::Nothing, self.replace == Replace::Partitions);
        Ok(Publication::Objects(Completion { folder, uploads, must_be_new, replaces_partitions }))
    }
}
