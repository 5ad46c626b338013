//! A run on this machine: the cluster's planner, scheduler and worker, joined by channels instead of gRPC.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tenon_coordinator::scheduler::Policy;
use tenon_coordinator::{Deployment, Dispatcher, JobHandle, JobRunner};
use tenon_model::{Failure, JobSpec, JobStatus, Result, Role};
use tenon_storage::Stream;
use tenon_worker::{Resources, Worker};

use crate::session::Session;

pub async fn run(spec: &JobSpec, resources: Resources, session: &mut Session) -> Result<()> {
    let streams: BTreeMap<Role, Arc<Stream>> =
        session.outputs.iter().filter_map(|(&role, output)| Some((role, output.stream()?.clone()))).collect();
    let stream = streams.get(&Role::Rows).cloned();
    let dispatcher = Dispatcher::spawn(Policy::LOCAL, 1);
    let kind = Deployment::Local { streams };
    let runner = JobRunner { store: resources.store.clone(), dispatcher, temp: resources.temp.clone(), kind };

    let worker = Worker::local(resources, stream);
    let (link, orders) = runner.dispatcher.attach(worker.profile());
    tokio::spawn(async move { worker.serve(orders, move |notice| link.notify(notice)).await });

    let handle = Arc::new(JobHandle::new(JobStatus::default()));
    let mut changes = handle.status.subscribe();
    let (own_spec, running) = (spec.clone(), handle.clone());
    let mut job = tokio::task::spawn_blocking(move || runner.run(&own_spec, &running));
    let result = loop {
        tokio::select! {
            result = &mut job => break result,
            _ = changes.changed() => session.observer.show(&changes.borrow_and_update().progress),
            () = session.interrupts.next() => {
                handle.cancel();
                // It stops within moments, unless it is waiting for a store that is down.
                let stopped = session.interrupts.unless_one_comes(async { Ok(job.await) }).await;
                let published = if handle.is_publishing.load(SeqCst) { session.published(spec) } else { Vec::new() };
                break stopped.map_err(|failure| failure.after_publishing(&published))?;
            }
        }
    };
    session.status = handle.status.borrow().clone();
    result.map_err(Failure::io)?.map(drop)
}
