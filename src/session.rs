//! `tenon join` and `tenon group`, from its arguments to its report.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::{Failure, JobSpec, JobStatus, Result, Role};
use tenon_storage::TempFolder;

use crate::files::ClientOutput;
use crate::signals::Interrupts;
use crate::terminal::ProgressLine;

/// What a local and a remote run both work with.
pub struct Session {
    pub outputs: BTreeMap<Role, ClientOutput>,
    pub temp: Arc<TempFolder>,
    pub interrupts: Interrupts,
    pub progress: ProgressLine,
    /// The job as last seen.
    pub status: JobStatus,
    /// An earlier command with the same request id started the job.
    pub replayed: bool,
}

impl Session {
    pub fn observe(&mut self, status: JobStatus) {
        self.progress.show(&status.progress);
        self.status = status;
    }

    /// The files that exist once the job has succeeded.
    pub fn published<'a>(&'a self, spec: &'a JobSpec) -> Vec<&'a str> {
        let downloaded = self.outputs.iter().filter(|(_, output)| output.stream().is_none());
        downloaded.map(|(role, _)| spec.outputs[role].name()).chain(spec.published_outputs()).collect()
    }

    /// Awaits `work`, unless a signal comes first.
    pub async fn unless_interrupted<T>(
        interrupts: &mut Interrupts,
        work: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        tokio::select! {
            result = work => result,
            () = interrupts.next() => Err(Failure::cancelled()),
        }
    }
}
