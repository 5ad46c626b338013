//! Takes one job from its request to its published output, on a thread of its own.
//!
//! Stages run one after another, and each is planned when the one before it has ended. Planning is
//! deterministic, so after a restart a job just runs again, and finds in the journal what its tasks have done.

pub mod checks;
pub mod group;
pub mod handle;
pub mod hints;
pub mod join;
pub mod near_misses;
pub mod placement;
pub mod stage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tenon_engine::Budget;
use tenon_model::{
    CopiedFile, Failure, FailureKind, Input, JobId, JobSpec, Mode, Operation, Piece, Progress, Result, Role, Sinks,
    StoredFile, TaskMetrics,
};
use tenon_storage::{ContentCache, Delivery, S3_PREFIX, Store, Stream, TempFolder};

use self::handle::JobHandle;
use self::placement::Placement;
use crate::commit::Handover;
use crate::dispatcher::Dispatcher;
use crate::dispatcher::messages::no_workers;
use crate::journal::Journal;
use crate::planner;
use crate::planner::group::GroupPlanner;
use crate::planner::join::JoinPlanner;
use crate::planner::outputs::Shapes;
use crate::planner::strategy::Capacity;
use crate::planner::tables::Tables;

/// How long a job that has ended waits for its attempts to stop, before it removes their files anyway.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a job starts over because a repeated map task gave other partitions.
const MAX_RESTARTS: u32 = 2;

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

/// A job under way.
struct Run<'a> {
    runner: &'a JobRunner,
    spec: &'a JobSpec,
    handle: &'a JobHandle,
    tables: &'a Tables<'a>,
    placement: &'a mut Placement,
    capacity: Capacity,
    /// Those of the job's outputs.
    sinks: Arc<Sinks>,
    large_buffers: bool,
    metrics: TaskMetrics,
    pieces: BTreeMap<Role, Vec<Piece>>,
}

impl JobRunner {
    /// Runs a job to its end, and keeps the report in its status up to date. Blocks.
    pub fn run(&self, spec: &JobSpec, handle: &JobHandle) -> Result<Handover> {
        let _span = tracing::info_span!("job", id = %handle.id()).entered();
        let (id, uploads, shared) = (handle.id(), handle.uploads.clone(), self.shared().cloned());
        handle.control.on_upload(move |upload| {
            let _ = shared.as_ref().map(|shared| shared.journal.add_upload(id, &upload));
            uploads.lock().push(upload);
        });
        let result = self.run_and_publish(spec, handle);
        // What is left are the uploads of losers, or of a job that has failed.
        std::mem::take(&mut *handle.uploads.lock()).iter().for_each(|upload| self.store.abort(upload));
        result
    }

    fn run_and_publish(&self, spec: &JobSpec, handle: &JobHandle) -> Result<Handover> {
        handle.show("planning", 0.0);
        planner::check(spec)?;
        let files: Vec<Vec<StoredFile>> = self
            .remember(handle, "files", || spec.tables.iter().map(|table| self.find_files(&table.inputs)).collect())?;
        let mut placement = Placement::prepare(self, spec, &files, handle)?;
        let result = self.run_until_settled(spec, &files, &mut placement, handle);
        let stopped = self.dispatcher.end(handle.id());
        if result.is_err() {
            let _ = stopped.recv_timeout(STOP_TIMEOUT);
        }
        if let Some(shared) = self.shared() {
            shared.broadcasts.lock().retain(|(_, job), _| *job != handle.id());
        }
        let deliveries = result?;
        handle.control.check()?;
        handle.show("publishing", 1.0);
        placement.publish(self, handle, deliveries)
    }

    /// Plans and runs the job, and starts over if a task shows that the work so far cannot be used.
    fn run_until_settled(
        &self,
        spec: &JobSpec,
        files: &[Vec<StoredFile>],
        placement: &mut Placement,
        handle: &JobHandle,
    ) -> Result<BTreeMap<Role, Delivery>> {
        let (mut thorough, mut restarts) = (false, 0);
        loop {
            let tables = Tables::inspect(spec, &self.store, files, thorough, &handle.control);
            let may_have_more = tables.as_ref().map_or(!thorough, Tables::may_have_more_columns);
            let result = tables.and_then(|tables| {
                self.run_inspected(&tables, placement, handle)
                    .map_err(|failure| checks::with_line_numbers(failure, &tables))
            });
            match result.as_ref().map_err(|failure| &failure.kind) {
                // JSON Lines may have a field that their top does not show. Only then is all of them read for it.
                Err(FailureKind::Usage) if may_have_more => thorough = true,
                Err(FailureKind::NeedsFullInspection) if !thorough => thorough = true,
                // The map task's own counts and unmatched rows are in doubt too, not only what reducers made of it.
                Err(FailureKind::ShuffleDiffers) if restarts < MAX_RESTARTS => {
                    tracing::warn!("a task that ran again partitioned its rows differently, so the job starts over");
                    restarts += 1;
                }
                _ => return result,
            }
            handle.report(|report| report.plan.clear());
        }
    }

    fn run_inspected(
        &self,
        tables: &Tables,
        placement: &mut Placement,
        handle: &JobHandle,
    ) -> Result<BTreeMap<Role, Delivery>> {
        let spec = tables.spec;
        handle.report(|report| {
            report.inputs = tables
                .inspected
                .iter()
                .enumerate()
                .map(|(index, table)| format!("{}: {}", spec.label(index), table.summary))
                .collect();
        });
        let mut start = |shapes: &Shapes| {
            let large_buffers = tables.has_parquet() || shapes.has_parquet() || uses_s3(spec);
            let capacity: Capacity = self.remember(handle, "capacity", || self.wait_for_workers(spec, handle))?;
            // A job that may yet fail a check or start over must not have shown any of its rows.
            let may_stream = !spec.has_checks() && !tables.is_provisional() && !shapes.is_parquet(Role::Rows);
            let sinks = Arc::new(shapes.sinks(&placement.targets(self, spec, handle, may_stream)?));
            Ok::<_, Failure>((
                Capacity { budget: capacity.budget.for_work(large_buffers), ..capacity },
                sinks,
                large_buffers,
            ))
        };
        let planner = match &spec.operation {
            Operation::Join(options) => Planner::Join(JoinPlanner::new(tables, options)?),
            Operation::Group(options) => Planner::Group(GroupPlanner::new(tables, options)?),
        };
        let (capacity, sinks, large_buffers) = match &planner {
            Planner::Join(planner) => start(&planner.shapes)?,
            Planner::Group(planner) => start(&planner.shapes)?,
        };
        let mut run = Run {
            runner: self,
            spec,
            handle,
            tables,
            placement,
            capacity,
            sinks,
            large_buffers,
            metrics: Default::default(),
            pieces: Default::default(),
        };
        match &planner {
            Planner::Join(planner) => run.join(planner).and_then(|()| hints::add(&mut run, planner))?,
            Planner::Group(planner) => run.group(planner)?,
        }
        if spec.mode != Mode::Explain {
            checks::judge(spec, &mut run.metrics)?;
        }
        run.deliveries()
    }

    fn shared(&self) -> Option<&Arc<Shared>> {
        if let Deployment::Cluster(shared) = &self.kind { Some(shared) } else { None }
    }

    /// What `find` gave when the job first ran, so that a resumed job plans as it did then.
    fn remember<T: serde::Serialize + serde::de::DeserializeOwned>(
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

    fn find_files(&self, inputs: &[Input]) -> Result<Vec<StoredFile>> {
        let pin = |copy: &CopiedFile| match self.shared() {
            None => self.store.pin_copy(&copy.name, &self.temp.path()?.join(&copy.id)),
            Some(shared) => Ok(StoredFile {
                digest: Some(copy.id.clone()),
                folders_below_root: copy.folders_below_root,
                ..self.store.pin_copy(&copy.name, &shared.uploads.path(&copy.id)?)?
            }),
        };
        let files = inputs.iter().map(|input| match input {
            Input::Path(path) => self.store.list(path),
            Input::Copies(copies) => copies.iter().map(pin).collect(),
        });
        let files = files.collect::<Result<Vec<_>>>()?.concat();
        match files.len() {
            1..=tenon_model::MAX_FILES => Ok(files),
            _ => Err(Failure::usage("a table must have from 1 to 1,000,000 files")),
        }
    }

    fn wait_for_workers(&self, spec: &JobSpec, handle: &JobHandle) -> Result<Capacity> {
        let since = Instant::now();
        loop {
            let workers = self.dispatcher.workers().blocking_recv().map_err(|_| Dispatcher::crash())?;
            if matches!(&spec.operation, Operation::Group(group) if group.reducer.is_some())
                && workers.iter().any(|worker| !worker.profile.runs_programs)
            {
                return Err(Failure::usage(
                    "--reducer runs a program on the workers, so all of them must be started with --allow-reducers",
                ));
            }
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

fn uses_s3(spec: &JobSpec) -> bool {
    spec.inputs()
        .map(Input::to_string)
        .chain(spec.outputs.values().map(|output| output.name().to_owned()))
        .any(|path| path.starts_with(S3_PREFIX))
}

enum Planner<'a> {
    Join(JoinPlanner<'a>),
    Group(GroupPlanner<'a>),
}
