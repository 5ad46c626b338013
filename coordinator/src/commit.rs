//! The last step of a job, as the journal records it.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};
use tenon_model::{Result, Role, Upload};
use tenon_storage::{Delivery, Publication, Scratch, Store, resume_commit};

/// All that is left to do for a job that has succeeded. Once it is in the journal, recovery carries it out.
#[derive(Serialize, Deserialize)]
pub struct Commit {
    /// Side files first.
    pub steps: Vec<Publication>,
    /// The outputs that wait for the client.
    pub kept: Vec<(Role, Delivery)>,
}

impl Commit {
    /// Finishes what a crash has interrupted, and takes the uploads that it completes out of `uploads`.
    pub fn resume(&self, store: &Store, uploads: &mut Vec<Upload>) -> Result<()> {
        resume_commit(&self.steps, store).map(|()| self.forget_completed(uploads))
    }

    pub fn forget_completed(&self, uploads: &mut Vec<Upload>) {
        for step in &self.steps {
            if let Publication::Objects(objects) = step {
                let winners: HashSet<&str> = objects.uploads.iter().map(|(upload, _)| upload.id.as_str()).collect();
                uploads.retain(|upload| !winners.contains(upload.id.as_str()));
            }
        }
    }

    pub fn into_handover(self, adopted: &mut BTreeMap<String, Scratch>) -> Handover {
        let pieces = adopted.remove(HOLDING).filter(|_| !self.kept.is_empty());
        Handover { deliveries: self.kept.into_iter().filter(|_| pieces.is_some()).collect(), _pieces: pieces }
    }
}

pub const HOLDING: &str = "holding";

/// The outputs of a finished job that its client has yet to take.
#[derive(Default)]
pub struct Handover {
    pub(crate) deliveries: BTreeMap<Role, Delivery>,
    pub(crate) _pieces: Option<Scratch>,
}

impl Handover {
    /// Their pieces last as long as this does.
    pub fn deliveries(&self) -> &BTreeMap<Role, Delivery> {
        &self.deliveries
    }
}
