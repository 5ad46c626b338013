//! The planner, the scheduler and the engine without a process around them, for tests that run thousands of jobs.

use std::sync::{Arc, LazyLock};

use tenon_coordinator::scheduler::Policy;
use tenon_coordinator::{Deployment, Dispatcher, JobHandle, JobRunner};
use tenon_model::{JobSpec, JobStatus, Report, Result};
use tenon_storage::{Store, TempFolder};
use tenon_worker::{Resources, Worker};
use tokio::runtime::Runtime;

use super::Folder;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

/// With more than one slot, splits start from guesses and marks are merged, as on a cluster.
pub fn run_in_process(
    folder: &Folder,
    spec: &JobSpec,
    slots: usize,
    threads: usize,
    memory_limit: u64,
) -> Result<Report> {
    let _in_runtime = RUNTIME.enter();
    let temp = Arc::new(TempFolder::new(folder.path("temp")));
    let dispatcher = Dispatcher::spawn(Policy::LOCAL, 1);
    let worker = Worker::local(
        Resources { store: Store::unconfined(), temp: temp.clone(), threads, memory_limit, runs_programs: true },
        None,
    );
    let running: Vec<_> = (0..slots)
        .map(|_| {
            let (worker, (link, orders)) = (worker.clone(), dispatcher.attach(worker.profile()));
            tokio::spawn(async move { worker.serve(orders, move |notice| link.notify(notice)).await })
        })
        .collect();
    let handle = JobHandle::new(JobStatus::default());
    let result = JobRunner {
        store: Store::unconfined(),
        dispatcher,
        temp,
        kind: Deployment::Local { streams: Default::default() },
    }
    .run(spec, &handle);
    running.iter().for_each(|slot| slot.abort());
    result.map(|_| handle.status.borrow().report.clone())
}
