//! A job as its caller sees it: its progress, its status, and the caller's requests to stop it.

use std::collections::BTreeMap;
use std::sync::Arc;

use tenon_model::{Failure, JobId, JobSpec, JobStatus, Progress, Result, Role};
use tenon_storage::TempFolder;
use tokio::sync::mpsc;

use crate::files::ClientOutput;

/// Hears of a job while it runs.
pub trait Observer {
    /// Progress without an activity means that there is nothing to show.
    fn show(&mut self, _progress: &Progress) {}

    /// The cluster already has a job with this request id, and runs nothing again.
    fn replayed(&mut self, _job: JobId) {}
}

impl Observer for () {}

/// The caller's requests to stop. The first cancels the job, and the second gives up waiting for it.
pub struct Interrupts(mpsc::UnboundedReceiver<()>);

impl Interrupts {
    pub fn channel() -> (mpsc::UnboundedSender<()>, Interrupts) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (sender, Interrupts(receiver))
    }

    pub async fn next(&mut self) {
        if self.0.recv().await.is_none() {
            std::future::pending().await
        }
    }

    pub(crate) async fn unless_one_comes<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            result = work => result,
            () = self.next() => Err(Failure::cancelled()),
        }
    }
}

/// What a local and a remote run both work with.
pub struct Session {
    pub outputs: BTreeMap<Role, ClientOutput>,
    pub temp: Arc<TempFolder>,
    /// The job as last seen.
    pub status: JobStatus,
    /// An earlier request with the same id started the job.
    pub replayed: bool,
    pub(crate) observer: Box<dyn Observer>,
    pub(crate) interrupts: Interrupts,
}

impl Session {
    pub fn new(temp: Arc<TempFolder>, observer: impl Observer + 'static, interrupts: Interrupts) -> Self {
        let observer = Box::new(observer);
        Session { outputs: BTreeMap::new(), temp, status: JobStatus::default(), replayed: false, observer, interrupts }
    }

    /// For a job that nobody watches or interrupts.
    pub fn unattended(temp: Arc<TempFolder>) -> Self {
        Session::new(temp, (), Interrupts::channel().1)
    }

    pub(crate) fn observe(&mut self, status: JobStatus) {
        self.observer.show(&status.progress);
        self.status = status;
    }

    /// The files that exist once the job has succeeded.
    pub fn published<'a>(&'a self, spec: &'a JobSpec) -> Vec<&'a str> {
        let downloaded = self.outputs.iter().filter(|(_, output)| output.stream().is_none());
        downloaded.map(|(role, _)| spec.outputs[role].name()).chain(spec.published_outputs()).collect()
    }
}
