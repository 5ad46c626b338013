//! Where each of a job's outputs is written while it runs, and how it gets from there to its place.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tenon_formats::{Inspected, merge_pieces, write_rejects};
use tenon_model::{
    Cannot, Compression, Failure, JobSpec, Mode, Output, Piece, Result, Role, SinkFormat, Sinks, StoredFile, Target,
    check_folder_count,
};
use tenon_storage::{
    Delivery, Destination, ObjectDestination, Replace, S3_PREFIX, Scratch, StagedPiece, Store, Stream, fault_point,
    temp_failure,
};

use super::handle::JobHandle;
use super::runner::JobRunner;
use crate::commit::{Commit, HOLDING, Handover};

#[derive(Default)]
pub struct Placement {
    destinations: BTreeMap<Role, Destination>,
    objects: BTreeMap<Role, ObjectDestination>,
    /// For the pieces of the client's outputs, and for the intermediate records between stages.
    held: Option<Scratch>,
    folders: BTreeMap<Role, PathBuf>,
}

impl Placement {
    pub fn prepare(
        runner: &JobRunner,
        spec: &JobSpec,
        files: &[Vec<StoredFile>],
        handle: &JobHandle,
    ) -> Result<Placement> {
        let mut placement = Placement::default();
        let (mut roles, mut paths) = (Vec::new(), Vec::new());
        for (&role, output) in spec.outputs.iter().filter(|_| spec.mode == Mode::Run) {
            if let Output::Path(name) = output {
                roles.push(role);
                paths.push((name.as_str(), runner.store.claim(name)?));
            }
        }
        Destination::check_distinct(&paths)?;
        let inputs: Vec<PathBuf> = files.iter().flatten().map(|file| runner.store.path(&file.path)).collect();
        for (role, (name, path)) in roles.into_iter().zip(paths) {
            let replace = Replace::of(&spec.writing, role);
            if name.starts_with(S3_PREFIX) {
                let inputs: Vec<&StoredFile> = files.iter().flatten().collect();
                placement.objects.insert(role, ObjectDestination::prepare(&runner.store, name, replace, &inputs)?);
                continue;
            }
            let purpose = format!("{role:?}");
            let destination =
                Destination::prepare(name, &path, replace, &inputs, handle.adopted.lock().remove(&purpose))?;
            runner.note_folder(handle, &purpose, destination.staging())?;
            placement.destinations.insert(role, destination);
        }
        Ok(placement)
    }

    /// Where tasks write. Each table has its own rejects here, even if they will share a file.
    pub fn targets(
        &mut self,
        runner: &JobRunner,
        spec: &JobSpec,
        handle: &JobHandle,
        may_stream: bool,
    ) -> Result<BTreeMap<Role, Target>> {
        let mut targets = BTreeMap::new();
        for &role in spec.outputs.keys().filter(|_| spec.mode == Mode::Run) {
            let folder = match self.destinations.get(&role) {
                Some(destination) => destination.staging().path().to_owned(),
                None if let Some(prefix) = self
                    .objects
                    .get(&role)
                    .filter(|object| object.is_folder() && !matches!(role, Role::Rejects(_))) =>
                {
                    targets.insert(role, Target::Parts(prefix.url.clone()));
                    continue;
                }
                None if role == Role::Rows
                    && !self.objects.contains_key(&role)
                    && may_stream
                    && runner.stream(role).is_some() =>
                {
                    targets.insert(role, Target::Stream);
                    continue;
                }
                None => self.holding_folder(runner, handle)?.to_owned(),
            };
            let is_usually_one_piece = runner.shared().is_none() && spec.tuning.split_size.is_none();
            let is_final = role == Role::Rows
                && self
                    .destinations
                    .get(&role)
                    .is_some_and(|destination| destination.is_folder() || is_usually_one_piece);
            let target = Target::Pieces { folder: runner.store.planned(&folder)?, is_final };
            self.folders.insert(role, folder);
            match role {
                Role::Rejects(_) => targets
                    .extend(rejected_tables(spec, role).map(|table| (Role::Rejects(Some(table)), target.clone()))),
                _ => drop(targets.insert(role, target)),
            }
        }
        Ok(targets)
    }

    pub fn holding_folder(&mut self, runner: &JobRunner, handle: &JobHandle) -> Result<&Path> {
        if self.held.is_none() {
            let parent = if runner.shared().is_some() { runner.jobs_folder() } else { runner.temp.path()?.to_owned() };
            let make = || {
                std::fs::create_dir_all(&parent)
                    .and_then(|()| Scratch::create_in(&parent))
                    .map_err(|error| temp_failure(&parent, &error))
            };
            let held = handle.adopted.lock().remove(HOLDING).map_or_else(make, Ok)?;
            runner.note_folder(handle, HOLDING, &held)?;
            self.held = Some(held);
        }
        Ok(self.held.as_ref().expect("it was just made").path())
    }

    /// Publishes the outputs that have a place here, side files first, and hands over the rest.
    pub fn publish(
        self,
        runner: &JobRunner,
        handle: &JobHandle,
        deliveries: BTreeMap<Role, Delivery>,
    ) -> Result<Handover> {
        let mut commit = Commit { steps: Vec::new(), kept: Vec::new() };
        for (role, delivery) in deliveries {
            match (self.destinations.get(&role), self.objects.get(&role)) {
                (Some(file), _) => commit.steps.push(file.assemble(&delivery, merge_pieces)?),
                (_, Some(object)) => {
                    commit.steps.push(object.assemble(&runner.store, &delivery, merge_pieces, &handle.control)?)
                }
                _ => commit.kept.push((role, delivery)),
            }
        }
        // A stream cannot be taken back, but its failure can still keep the files from being published.
        for (role, delivery) in &commit.kept {
            if let Some(stream) = runner.stream(*role) {
                handle.show("", 1.0);
                deliver_unless_cancelled(stream.clone(), delivery.clone(), handle)?;
            }
        }
        handle.is_publishing.store(true, SeqCst);
        handle.control.check()?;
        if let Some(shared) = runner.shared() {
            shared.journal.begin_commit(&handle.conclusion(None), &commit)?;
        }
        fault_point::reach("commit-begins");
        tenon_storage::commit(&commit.steps, &runner.store)?;
        commit.forget_completed(&mut handle.uploads.lock());
        fault_point::reach("commit-ends");
        Ok(Handover {
            _pieces: self.held.filter(|_| !commit.kept.is_empty()),
            deliveries: commit.kept.into_iter().collect(),
        })
    }
}

/// A reader may leave its pipe full for ever, so the writing has a thread of its own.
fn deliver_unless_cancelled(stream: Arc<Stream>, delivery: Delivery, handle: &JobHandle) -> Result<()> {
    let runtime = tokio::runtime::Handle::current();
    let written = runtime.spawn_blocking(move || stream.unless_closed(stream.deliver(&delivery, merge_pieces)));
    runtime
        .block_on(handle.cancelled.run_until_cancelled(written))
        .ok_or_else(Failure::cancelled)?
        .map_err(Failure::io)?
}

impl Placement {
    /// The finished pieces of each output.
    pub fn deliveries(
        &self,
        store: &Store,
        spec: &JobSpec,
        tables: &[Inspected],
        sinks: &Sinks,
        pieces: &BTreeMap<Role, Vec<Piece>>,
    ) -> Result<BTreeMap<Role, Delivery>> {
        let mut deliveries = BTreeMap::new();
        for (&role, output) in spec.outputs.iter().filter(|_| spec.mode == Mode::Run) {
            let folder = self.folders.get(&role).map_or(Path::new(""), PathBuf::as_path);
            let pieces_of = |role| -> Vec<_> {
                pieces
                    .get(&role)
                    .into_iter()
                    .flatten()
                    .map(|piece| StagedPiece {
                        path: folder.join(&piece.name),
                        bytes: piece.bytes,
                        upload: piece.upload.clone(),
                        folder: piece.folder.clone(),
                    })
                    .collect()
            };
            let delivery = if let Role::Rejects(own_table) = role {
                let (path, name) = (folder.join(format!("rejects-{own_table:?}")), output.name());
                let tables = rejected_tables(spec, role)
                    .map(|table| (tables[table].files.as_slice(), pieces_of(Role::Rejects(Some(table)))));
                let mut out = BufWriter::new(File::create(&path).cannot("write", name)?);
                write_rejects(store, tables, Compression::of_file(name), &mut out)?;
                let bytes = out.flush().and_then(|()| path.metadata()).cannot("write", name)?.len();
                Delivery {
                    pieces: vec![StagedPiece { path, bytes, upload: None, folder: None }],
                    extension: "csv".to_owned(),
                    ..Delivery::default()
                }
            } else {
                let sink = &sinks[&role];
                let needs_merging = matches!(sink.format, SinkFormat::Parquet { .. });
                Delivery {
                    empty: sink.empty.clone(),
                    pieces: pieces_of(role),
                    needs_merging,
                    extension: sink.format.extension(),
                }
            };
            check_folder_count(delivery.pieces.iter().filter(|piece| piece.folder.is_some()).count())?;
            deliveries.insert(role, delivery);
        }
        Ok(deliveries)
    }
}

/// The tables whose skipped rows go to the output of `role`. A table of `--and` inherits no option.
fn rejected_tables(spec: &JobSpec, role: Role) -> impl Iterator<Item = usize> {
    (0..spec.tables.len()).filter(move |&table| {
        let own = Role::Rejects(Some(table));
        role == if spec.outputs.contains_key(&own) || table > 1 && !spec.joins().is_empty() {
            own
        } else {
            Role::Rejects(None)
        }
    })
}
