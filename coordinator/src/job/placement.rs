//! Where each of a job's outputs is written while it runs, and where it goes afterwards.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use tenon_engine::{Delivery, Destination, REJECTS_HEADER, Scratch, temp_failure, write_rejects};
use tenon_model::{Cannot, Checks, JoinSpec, Mode, Output, Result, Role, Side, Sides, Sink, StoredFile, Target};

use super::{Handover, Run, Site, SiteKind};

#[derive(Default)]
pub struct Placement {
    /// Where tasks write. Each side has its own rejects here, even if they will share a file.
    pub targets: BTreeMap<Role, Target>,
    destinations: BTreeMap<Role, Destination>,
    /// The pieces of the client's outputs.
    held: Option<Scratch>,
    folders: BTreeMap<Role, PathBuf>,
}

impl Placement {
    pub fn prepare(site: &Site, spec: &JoinSpec, files: &Sides<Vec<StoredFile>>) -> Result<Placement> {
        let mut placement = Placement::default();
        if spec.mode != Mode::Run {
            return Ok(placement);
        }
        let mut paths = Vec::new();
        for output in spec.outputs.values() {
            if let Output::Path(name) = output {
                paths.push((name.as_str(), site.store.resolve(name)?));
            }
        }
        Destination::check_distinct(&paths)?;
        let inputs: Vec<PathBuf> =
            files.left.iter().chain(&files.right).map(|file| site.store.path(&file.path)).collect();
        // A job that may fail a check must not have shown any of its rows.
        let streams = matches!(site.kind, SiteKind::Local { streams: true }) && spec.checks == Checks::default();

        for (&role, output) in &spec.outputs {
            let folder = match output {
                Output::Client(_) if role == Role::Rows && streams => {
                    placement.targets.insert(role, Target::Stream);
                    continue;
                }
                Output::Client(_) => placement.holding_folder(site)?,
                Output::Path(name) => {
                    let destination =
                        Destination::prepare(name, &site.store.resolve(name)?, spec.writing.overwrite, &inputs)?;
                    placement.destinations.entry(role).or_insert(destination).staging()
                }
            };
            let (target, folder) = (Target::Pieces(site.store.planned(folder)?), folder.to_owned());
            placement.folders.insert(role, folder);
            match role {
                Role::Rejects(_) => {
                    let sides = rejected_sides(spec, role).map(|side| (Role::Rejects(Some(side)), target.clone()));
                    placement.targets.extend(sides);
                }
                _ => drop(placement.targets.insert(role, target)),
            }
        }
        Ok(placement)
    }

    fn holding_folder(&mut self, site: &Site) -> Result<&Path> {
        if self.held.is_none() {
            let temp = site.temp.path()?;
            self.held = Some(Scratch::create_in(temp).map_err(|error| temp_failure(temp, &error))?);
        }
        Ok(self.held.as_ref().expect("it was just made").path())
    }

    /// Publishes the outputs that have a place here, and hands over the rest.
    pub(super) fn publish(self, run: &Run, sinks: &BTreeMap<Role, Sink>) -> Result<Handover> {
        let mut deliveries = BTreeMap::new();
        for &role in run.spec.outputs.keys().filter(|_| run.spec.mode == Mode::Run) {
            let folder = self.folders.get(&role).map_or(Path::new(""), PathBuf::as_path);
            let pieces_of =
                |role| run.pieces.get(&role).into_iter().flatten().map(|piece| folder.join(&piece.name)).collect();
            let delivery = if let Role::Rejects(own_side) = role {
                let piece = folder.join(format!("rejects-{own_side:?}"));
                let name = run.spec.outputs[&role].name();
                let mut out = BufWriter::new(File::create(&piece).cannot("write", name)?);
                out.write_all(REJECTS_HEADER).cannot("write", name)?;
                for side in rejected_sides(run.spec, role) {
                    let pieces: Vec<PathBuf> = pieces_of(Role::Rejects(Some(side)));
                    write_rejects(&run.site.store, &run.planner.inputs[side].files, &pieces, &mut out)?;
                }
                out.flush().cannot("write", name)?;
                Delivery { header: REJECTS_HEADER.to_vec(), pieces: vec![piece], extension: "csv".to_owned() }
            } else {
                let sink = &sinks[&role];
                Delivery {
                    header: sink.header.clone(),
                    pieces: pieces_of(role),
                    extension: sink.dialect.extension().to_owned(),
                }
            };
            deliveries.insert(role, delivery);
        }
        let ours: Vec<_> =
            self.destinations.iter().map(|(role, destination)| (destination, &deliveries[role])).collect();
        Destination::publish_all(&ours)?;
        deliveries.retain(|role, _| !self.destinations.contains_key(role));
        Ok(Handover { deliveries, _pieces: self.held })
    }
}

/// The sides whose skipped rows go to the output of `role`.
fn rejected_sides(spec: &JoinSpec, role: Role) -> impl Iterator<Item = Side> {
    Side::BOTH.into_iter().filter(move |&side| {
        let own = Role::Rejects(Some(side));
        role == if spec.outputs.contains_key(&own) { own } else { Role::Rejects(None) }
    })
}
