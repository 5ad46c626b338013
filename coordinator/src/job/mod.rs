//! Takes one job from its request to its published output, on a thread of its own.
//!
//! Stages run one after another, and each is planned when the one before it has ended, from measured sizes.

mod checks;
mod hints;
mod placement;
mod stages;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenon_engine::{Budget, ContentCache, Control, Delivery, Scratch, Store, TempFolder};
use tenon_model::{
    Failure, FailureKind, Input, JobId, JobState, JobStatus, JoinSpec, Mode, Piece, Progress, Result, Role, Side,
    Sides, StoredFile, Strategy, Tally,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use self::placement::Placement;
use crate::dispatcher::{Dispatcher, no_workers};
use crate::planner::{Capacity, Planner};

/// Where jobs run: this process alone, or a cluster.
pub struct Site {
    pub store: Store,
    pub dispatcher: Dispatcher,
    /// Holds the outputs that wait for their client.
    pub temp: Arc<TempFolder>,
    pub kind: SiteKind,
}

pub enum SiteKind {
    /// Copies are in the temp folder. With `streams`, the client's rows may go straight to the worker's stream.
    Local {
        streams: bool,
    },
    Cluster(Arc<SharedFiles>),
}

/// The files that a coordinator takes from clients and gives to workers.
pub struct SharedFiles {
    pub uploads: ContentCache,
    /// What workers may fetch, by content hash and job.
    pub broadcasts: Mutex<BTreeMap<(String, JobId), StoredFile>>,
}

/// The outputs of a finished job that its client has yet to take.
#[derive(Default)]
pub struct Handover {
    deliveries: BTreeMap<Role, Delivery>,
    _pieces: Option<Scratch>,
}

impl Handover {
    /// Their pieces last as long as this does.
    pub fn deliveries(&self) -> &BTreeMap<Role, Delivery> {
        &self.deliveries
    }
}

/// Lets others follow and cancel a job.
pub struct JobHandle {
    pub status: watch::Sender<JobStatus>,
    control: Control,
    pub(crate) cancelled: CancellationToken,
}

impl JobHandle {
    pub fn new(id: JobId, title: String) -> Self {
        JobHandle {
            status: watch::Sender::new(JobStatus { id, title, ..JobStatus::default() }),
            control: Control::default(),
            cancelled: CancellationToken::new(),
        }
    }

    pub fn id(&self) -> JobId {
        self.status.borrow().id
    }

    pub fn cancel(&self) {
        self.control.cancel();
        self.cancelled.cancel();
    }

    /// The job's last status, once it has ended.
    pub async fn ended(&self) -> JobStatus {
        let _ = self.status.subscribe().wait_for(|status| status.state != JobState::Running).await;
        self.status.borrow().clone()
    }

    pub(crate) fn show(&self, activity: &str, fraction: f64) {
        self.status.send_modify(|status| status.progress = Progress { activity: activity.to_owned(), fraction });
    }

    /// Tells watchers how the job has ended.
    pub fn conclude(&self, failure: Option<Failure>) {
        self.status.send_modify(|status| {
            status.state = match &failure {
                None => JobState::Succeeded,
                Some(Failure { kind: FailureKind::Cancelled, .. }) => JobState::Cancelled,
                Some(_) => JobState::Failed,
            };
            status.progress = Progress::default();
            status.failure = failure;
        });
    }
}

/// A job under way.
struct Run<'a> {
    site: &'a Site,
    spec: &'a JoinSpec,
    handle: &'a JobHandle,
    planner: &'a Planner<'a>,
    capacity: Capacity,
    stages_started: usize,
    tally: Tally,
    pieces: BTreeMap<Role, Vec<Piece>>,
}

impl Site {
    /// Runs a job to its end, and keeps the report in its status up to date. Blocks.
    pub fn run(&self, spec: &JoinSpec, handle: &JobHandle) -> Result<Handover> {
        let _span = tracing::info_span!("job", id = %handle.id()).entered();
        handle.show("planning", 0.0);
        Planner::check(spec)?;
        let files = Sides::try_from_fn(|side| self.find_files(&spec.inputs[side]))?;
        let planner = Planner::new(spec, &self.store, &files, &handle.control)?;
        handle.status.send_modify(|status| {
            status.report.inputs = Side::BOTH.map(|side| format!("{side}: {}", planner.inputs[side].summary)).into();
        });
        let placement = Placement::prepare(self, spec, &files)?;
        let capacity = self.wait_for_workers(handle)?;

        let (tally, pieces) = Default::default();
        let mut run = Run { site: self, spec, handle, planner: &planner, capacity, stages_started: 0, tally, pieces };
        let sinks = run.join(&placement);
        self.dispatcher.end(handle.id());
        if let SiteKind::Cluster(files) = &self.kind {
            files.broadcasts.lock().retain(|(_, job), _| *job != handle.id());
        }
        let finished = sinks.and_then(|sinks| {
            if spec.mode == Mode::Explain {
                return Ok(Handover::default());
            }
            hints::add(&run)?;
            checks::judge(spec, &run.tally)?;
            handle.control.check()?;
            handle.show("publishing", 1.0);
            placement.publish(&run, &sinks)
        });
        finished.map_err(|failure| checks::with_line_numbers(failure, &self.store, &planner.inputs))
    }

    fn find_files(&self, input: &Input) -> Result<Vec<StoredFile>> {
        let copies = match input {
            Input::Path(path) => return self.store.list(path),
            Input::Copies(copies) if copies.is_empty() => return Err(Failure::usage("each side needs an input")),
            Input::Copies(copies) => copies,
        };
        let pin = |copy: &tenon_model::CopiedFile| match &self.kind {
            SiteKind::Local { .. } => self.store.pin_copy(&copy.name, &self.temp.path()?.join(&copy.id)),
            SiteKind::Cluster(files) => {
                let path = files.uploads.path(&copy.id)?;
                Ok(StoredFile { digest: Some(copy.id.clone()), ..self.store.pin_copy(&copy.name, &path)? })
            }
        };
        copies.iter().map(pin).collect()
    }

    fn wait_for_workers(&self, handle: &JobHandle) -> Result<Capacity> {
        let since = Instant::now();
        loop {
            let workers = self.dispatcher.workers().blocking_recv().map_err(|_| Failure::cancelled())?;
            let budgets = workers.iter().map(|worker| Budget::new(worker.profile.memory_limit, worker.profile.threads));
            if let Some(budget) = budgets.min_by_key(|budget| budget.bytes) {
                return Ok(Capacity { workers: workers.len(), budget });
            }
            if since.elapsed() > self.dispatcher.policy.worker_wait {
                return Err(no_workers());
            }
            handle.control.check()?;
            handle.show(Progress::WAITING_FOR_WORKERS, 0.0);
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

impl Run<'_> {
    /// Runs every stage, and returns the sinks that they wrote to.
    fn join(&mut self, placement: &Placement) -> Result<BTreeMap<Role, tenon_model::Sink>> {
        let sizes = self.planner.estimate()?;
        let mut choice = self.planner.choose(self.spec.tuning.strategy, &sizes, self.capacity);
        let mut unchecked = self.spec.checks.unique;
        loop {
            let (strategy, table_side, stream_side) = (choice.strategy, choice.table_side, choice.table_side.other());
            self.handle.status.send_modify(|status| status.report.strategy = Some(strategy));
            self.explain(match strategy {
                Strategy::Broadcast => format!("broadcast the {table_side} side: {}", choice.reason),
                Strategy::Shuffle => format!("shuffle, with tables of the {table_side} side: {}", choice.reason),
            });
            if std::mem::take(&mut unchecked[stream_side]) {
                self.check_unique(stream_side)?;
            }
            let join = Arc::new(self.planner.join(strategy, table_side, &placement.targets)?);
            match if strategy == Strategy::Broadcast { self.broadcast(&join) } else { self.shuffle(&join) } {
                // A worker builds its table before it writes a row, so a stream has had nothing yet.
                Err(Failure { kind: FailureKind::TableTooLarge, .. }) if self.spec.tuning.strategy.is_none() => {
                    self.tally = Tally { traffic: self.tally.traffic, ..Tally::default() };
                    self.pieces.clear();
                    choice = self.planner.choose(Some(Strategy::Shuffle), &sizes, self.capacity);
                    choice.reason = format!("the {table_side} side turned out too large to broadcast");
                }
                ended => return ended.map(|()| join.sinks.clone()),
            }
        }
    }

    fn explain(&self, step: String) {
        self.handle.status.send_modify(|status| status.report.plan.push(step));
    }
}
