//! A job's life: its inputs are found and inspected, it is planned and run, and its outputs are published.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tenon_engine::ThreadPool;
use tenon_formats::{Certainty, Inspected, Inspection, plan_sink};
use tenon_model::{
    Budget, Capacity, Control, CopiedFile, Failure, FailureKind, Input, JobSpec, MAX_FILES, Mode, Operation, Progress,
    Result, Role, Sinks, StoredFile, TableFormat, TableInfo,
};
use tenon_planner::{PhysicalPlan, StrategyContext, bind, check, declared_types, header_clues, plan_stages};
use tenon_storage::{Delivery, S3_PREFIX};

use super::checks;
use super::driver::{Driver, Results};
use super::handle::JobHandle;
use super::hints::add_hints;
use super::placement::Placement;
use super::runner::JobRunner;
use super::sampler::Sampler;
use crate::commit::Handover;
use crate::dispatcher::Dispatcher;
use crate::dispatcher::messages::no_workers;

/// How long a job that has ended waits for its attempts to stop, before it removes their files anyway.
const STOP_TIMEOUT: Duration = Duration::from_secs(1);

/// How often a job starts over because a repeated map task gave other partitions.
const MAX_RESTARTS: u32 = 2;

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

        check(spec)?;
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
            let tables = self.inspect(spec, files, thorough, &handle.control);
            let may_have_more = tables.as_ref().map_or(!thorough, |tables| {
                tables.iter().any(|table| table.certainty == Certainty::MayHaveMoreColumns)
            });
            let result = tables.and_then(|tables| {
                if spec.mode == Mode::Explain {
                    let types = declared_types(spec, &Vec::from_iter(tables.iter().map(|table| table.info.clone())))?;
                    let schemas = (0..tables.len()).map(|table| tables[table].describe(&files[table], &types[table]));
                    handle.report(|report| report.schemas = schemas.collect());
                }
                self.plan_and_run(spec, &tables, placement, handle)
                    .map_err(|failure| checks::with_line_numbers(failure, &self.store, &tables))
            });
            match result.as_ref().map_err(|failure| &failure.kind) {
                // An unknown column may occur further down in JSON Lines, so inspect the whole input.
                Err(FailureKind::Usage) if may_have_more => thorough = true,
                Err(FailureKind::NeedsFullInspection) if !thorough => thorough = true,
                // The map task's own counts and unmatched rows are in doubt too, not only what reducers made of it.
                Err(FailureKind::ShuffleDiffers) if restarts < MAX_RESTARTS => {
                    tracing::warn!("a task that ran again partitioned its rows differently, so the job starts over");
                    restarts += 1;
                }
                _ => return result,
            }
        }
    }

    /// With `thorough`, files are read to their end where their first rows may not show all of their schema.
    fn inspect(
        &self,
        spec: &JobSpec,
        files: &[Vec<StoredFile>],
        thorough: bool,
        control: &Control,
    ) -> Result<Vec<Inspected>> {
        let pool = ThreadPool { threads: std::thread::available_parallelism().map_or(1, usize::from), control };
        let mut tables = Vec::new();
        for (index, clues) in header_clues(spec)?.iter().enumerate() {
            let option_prefix =
                if spec.joins().is_empty() { "" } else { ["left-", "right-"].get(index).unwrap_or(&"") };
            let (files, given) = (&files[index], &spec.tables[index].reading);
            let (store, expects_header) = (&self.store, clues.suggest_header());
            let inspect =
                |keys| Inspection { store, files, given, option_prefix, keys, expects_header, thorough, pool }.run();
            // A name that no header has may be an expression.
            let is_doubtful = clues.certain_keys.len() < clues.keys.len();
            tables.push(
                inspect(&clues.keys)
                    .or_else(|failure| if is_doubtful { inspect(&clues.certain_keys) } else { Err(failure) })?,
            );
        }
        Ok(tables)
    }

    fn plan_and_run(
        &self,
        spec: &JobSpec,
        tables: &[Inspected],
        placement: &mut Placement,
        handle: &JobHandle,
    ) -> Result<BTreeMap<Role, Delivery>> {
        let summaries =
            tables.iter().enumerate().map(|(index, table)| format!("{}: {}", spec.label(index), table.summary));
        handle.report(|report| report.inputs = summaries.collect());
        let infos: Vec<TableInfo> = tables.iter().map(|table| table.info.clone()).collect();
        let sampler = Sampler::new(&self.store, tables);
        let logical = bind(spec, &infos, &sampler)?;

        let outputs = logical.outputs();
        let large_buffers = infos.iter().any(|table| matches!(table.format, TableFormat::Parquet { .. }))
            || outputs.values().any(|output| output.format.is_parquet())
            || uses_s3(spec);
        let mut capacity: Capacity = self.remember(handle, "capacity", || self.wait_for_workers(spec, handle))?;
        capacity.budget = capacity.budget.for_work(large_buffers);
        // A job that may yet fail a check or start over must not have shown any of its rows.
        let may_stream = !spec.has_checks()
            && tables.iter().all(|table| table.certainty == Certainty::Certain)
            && !outputs[&Role::Rows].format.is_parquet()
            && !logical.has_branches();
        let targets = placement.targets(self, spec, handle, may_stream)?;

        let (sinks, results) = (Sinks::new(), Results::default());
        let mut driver =
            Driver { runner: self, spec, handle, placement, sampler, capacity, sinks, large_buffers, results };
        let mut too_large = Vec::new();
        loop {
            let forced = spec.tuning.strategy;
            let context = StrategyContext {
                tables: &infos,
                statistics: &driver.sampler,
                capacity,
                forced,
                too_large: &too_large,
            };
            let PhysicalPlan { mut graph, outputs, strategy, notes } = plan_stages(logical.clone(), &context)?;
            handle.report(|report| (report.strategy, report.plan) = (Some(strategy), notes));
            if spec.mode == Mode::Explain {
                driver.explain(&mut graph);
                return Ok(BTreeMap::new());
            }
            for (&role, target) in &targets {
                driver.sinks.insert(role, plan_sink(outputs.get(&role), tables, target.clone())?);
            }
            match driver.run(&mut graph) {
                // A worker builds its hash tables before it writes a row, so nothing has been written to a stream yet.
                Err(Failure { kind: FailureKind::TableTooLarge, .. }) if forced.is_none() => {
                    too_large.push(driver.largest_broadcast(&graph));
                    driver.results.reset();
                }
                Err(failure) => return Err(checks::with_offsets(failure, &graph, &self.store, tables)),
                Ok(()) => {
                    add_hints(&mut driver, &graph)?;
                    checks::judge(spec, &graph.accounts, &mut driver.results.metrics)?;
                    return driver.placement.deliveries(
                        &self.store,
                        spec,
                        tables,
                        &driver.sinks,
                        &driver.results.pieces,
                    );
                }
            }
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
            1..=MAX_FILES => Ok(files),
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
