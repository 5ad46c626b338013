//! Where jobs run, and what they share there.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tenon_model::{Cannot, JobId, Result, Role, StoredFile};
use tenon_storage::{ContentCache, PRIVATE_FOLDER, Scratch, Store, Stream, TempFolder};

use super::handle::JobHandle;
use crate::dispatcher::Dispatcher;
use crate::journal::Journal;

/// Where jobs run: this process alone, or a cluster.
pub struct JobRunner {
    pub store: Store,
    pub dispatcher: Dispatcher,
    pub temp: Arc<TempFolder>,
    pub kind: Deployment,
}

pub enum Deployment {
    /// Copies are in the temp folder. The job writes to the `streams` itself.
    Local {
        streams: BTreeMap<Role, Arc<Stream>>,
    },
    Cluster(Arc<Shared>),
}

/// What a coordinator's jobs and services share.
pub struct Shared {
    pub journal: Journal,
    pub uploads: ContentCache,
    /// What workers may fetch, by content hash and job.
    pub broadcasts: Mutex<BTreeMap<(String, JobId), StoredFile>>,
}

impl JobRunner {
    /// Where a cluster's jobs have their holding folders. They outlive the coordinator, for its successor.
    pub(crate) fn jobs_folder(&self) -> PathBuf {
        self.store.path(PRIVATE_FOLDER).join("jobs")
    }

    pub(crate) fn stream(&self, role: Role) -> Option<&Arc<Stream>> {
        if let Deployment::Local { streams } = &self.kind { streams.get(&role) } else { None }
    }

    pub(crate) fn note_folder(&self, handle: &JobHandle, purpose: &str, folder: &Scratch) -> Result<()> {
        let Some(Shared { journal, .. }) = self.shared().map(Arc::as_ref) else { return Ok(()) };
        journal.add_folder(handle.id(), purpose, folder.path())?;
        if journal.is_durable {
            folder.keep_for_successor().cannot("write in", folder.path().display())?;
        }
        Ok(())
    }
}

impl JobRunner {
    pub(crate) fn shared(&self) -> Option<&Arc<Shared>> {
        if let Deployment::Cluster(shared) = &self.kind { Some(shared) } else { None }
    }

    /// What `find` gave when the job first ran, so that a resumed job plans as it did then.
    pub(crate) fn remember<T: serde::Serialize + serde::de::DeserializeOwned>(
        &self,
        handle: &JobHandle,
        name: &str,
        find: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        match self.shared() {
            Some(shared) => shared.journal.remember(handle.id(), name, find),
            None => find(),
        }
    }
}
