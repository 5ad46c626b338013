//! The stage graph: a job as the coordinator runs it.
//!
//! A stage is one pipeline. Its source gives batches of records, its operators transform them, and its sink writes
//! them or shuffles them to a later stage. All tasks of a stage run the same pipeline on different parts of the input.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::aggregate::Aggregate;
use crate::ids::OperatorId;
use crate::join::{BroadcastJoin, FileSource, HashJoin};
use crate::projection::{Project, Scan};
use crate::report::Account;
use crate::side::Side;
use crate::sort::{Reduction, Sort};
use crate::spec::Role;

/// Which partition a record goes to.
///
/// Keys are hashed over `partitions`. Records with a hot key go to further partitions, numbered from
/// `partitions`: each to one of `hot_partitions`, by the hash of its row id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Routing {
    pub partitions: usize,
    pub hot_keys: Vec<Vec<u8>>,
    pub hot_partitions: usize,
}

impl Routing {
    /// With no hot key.
    pub fn hashed(partitions: usize) -> Self {
        Routing { partitions, hot_keys: Vec::new(), hot_partitions: 0 }
    }
}

/// A stage's place in its graph.
pub type StageId = usize;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct StageGraph {
    /// Each comes after those that it reads.
    pub stages: Vec<Stage>,
    /// One for each line of the report, those of tables first.
    pub accounts: Vec<Account>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub source: StageSource,
    pub operators: Vec<Operator>,
    pub sink: StageSink,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StageSource {
    Files(FileSource),
    /// The rows of a broadcast join's build side, once it is known which of them have matched.
    BuildRows(Arc<BroadcastJoin>),
    /// Joins the partitions that two stages have shuffled. Without a probe side it only looks for duplicate keys.
    PartitionedJoin {
        join: Arc<HashJoin>,
        build: StageId,
        probe: Option<StageId>,
    },
    /// Sorts each partition that these stages have shuffled.
    Sort {
        sort: Arc<Sort>,
        inputs: Vec<StageId>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    /// Looks each record up in the hash table of a broadcast build side.
    Probe(Arc<BroadcastJoin>),
    /// Treats the records that cannot match as unmatched at once, which keeps them out of a join's shuffle.
    DropUnmatchable {
        join: Arc<HashJoin>,
        side: Side,
        bloom_filter: BloomFilter,
    },
    Project(Arc<Project>),
    /// Counts the rows that go into groups. With `enough`, the stage reads only as much of the front of its input as
    /// gives that many.
    CountRows {
        id: OperatorId,
        enough: Option<u64>,
    },
    /// Drops the records that cannot be among the first `n` of their group.
    PartialLimit(u64),
    /// Aggregates what one thread reads, so that less is shuffled.
    PartialAggregate(Vec<Aggregate>),
}

/// Runtime Bloom filter. The build side's map tasks create it; the probe side's apply it before shuffling.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum BloomFilter {
    None,
    /// Create a filter of this many words.
    Build(usize),
    Apply(Vec<u64>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StageSink {
    Write(Role),
    /// The partitioning is chosen when the stage's input is known, just before the stage starts.
    Shuffle(Option<Partitioning>),
    /// The stage only checks its input.
    Discard,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Partitioning {
    Hash(Routing),
    /// By the order field. Each bound is where one partition ends and the next begins.
    Range(Vec<Vec<u8>>),
}

impl Partitioning {
    pub fn count(&self) -> usize {
        match self {
            Partitioning::Hash(routing) => routing.partitions + routing.hot_partitions,
            Partitioning::Range(bounds) => bounds.len() + 1,
        }
    }
}

impl From<FileSource> for StageSource {
    fn from(files: FileSource) -> Self {
        StageSource::Files(files)
    }
}

impl StageSource {
    pub fn files(&self) -> Option<&FileSource> {
        if let StageSource::Files(files) = self { Some(files) } else { None }
    }

    /// The stages whose shuffle files it reads.
    pub fn shuffle_inputs(&self) -> Vec<StageId> {
        match self {
            StageSource::PartitionedJoin { build, probe, .. } => [*build].into_iter().chain(*probe).collect(),
            StageSource::Sort { inputs, .. } => inputs.clone(),
            _ => Vec::new(),
        }
    }
}

impl Stage {
    /// The broadcast joins whose hash tables its tasks need, in the order of the pipeline.
    pub fn broadcast_joins(&self) -> impl Iterator<Item = &BroadcastJoin> {
        let in_source = if let StageSource::BuildRows(join) = &self.source { Some(&**join) } else { None };
        in_source.into_iter().chain(self.probed_joins())
    }

    pub fn probed_joins(&self) -> impl Iterator<Item = &BroadcastJoin> {
        self.operators
            .iter()
            .filter_map(|operator| if let Operator::Probe(join) = operator { Some(&**join) } else { None })
    }

    /// What it reads from files: its source, and the build sides that it probes.
    pub fn file_sources(&self) -> impl Iterator<Item = &FileSource> {
        self.source.files().into_iter().chain(self.probed_joins().map(|join| &join.build))
    }

    /// Everything that it may write: to its sink, and to the files of unmatched and rejected rows.
    pub fn outputs(&self) -> BTreeSet<Role> {
        let rejects = |scan: &Scan| scan.writes_rejects.then_some(Role::Rejects(Some(scan.table)));
        let mut roles = BTreeSet::new();
        match &self.source {
            // Even a stage that only shuffles needs the result's sink, which packs the columns that pass through.
            StageSource::Files(FileSource::Scan(scan)) => {
                roles.extend(rejects(scan).into_iter().chain(scan.passes_columns_through.then_some(Role::Rows)))
            }
            StageSource::BuildRows(broadcast) => {
                roles.extend(rejects(&broadcast.build.scan()));
                roles.extend(broadcast.join.outputs());
            }
            StageSource::PartitionedJoin { join, .. } => roles.extend(join.outputs()),
            StageSource::Files(_) | StageSource::Sort { .. } => {}
        }
        for operator in &self.operators {
            match operator {
                Operator::Probe(broadcast) => roles.extend(broadcast.join.outputs()),
                Operator::DropUnmatchable { join, side, .. } => {
                    roles.extend(join.unmatched[*side].iter().filter_map(|template| template.output));
                }
                _ => {}
            }
        }
        if let StageSink::Write(role) = self.sink {
            roles.insert(role);
        }
        roles
    }

    /// If it may stop early, the operator that counts its rows, and how many it needs.
    pub fn enough_rows(&self) -> Option<(OperatorId, u64)> {
        self.operators
            .iter()
            .find_map(|own| if let Operator::CountRows { id, enough } = *own { Some((id, enough?)) } else { None })
    }

    pub fn shuffles(&self) -> bool {
        matches!(self.sink, StageSink::Shuffle(_))
    }

    /// Whether it reduces the records of each group before it shuffles them.
    pub fn combines(&self) -> bool {
        self.operators
            .iter()
            .any(|operator| matches!(operator, Operator::PartialLimit(_) | Operator::PartialAggregate(_)))
    }

    pub fn runs_program(&self) -> bool {
        matches!(&self.source, StageSource::Sort { sort, .. } if matches!(sort.reduction, Reduction::Pipe(_)))
    }

    pub fn writes_folders(&self) -> bool {
        matches!(&self.source, StageSource::Sort { sort, .. } if sort.reduction == Reduction::WriteFolders)
    }
}

impl StageGraph {
    pub fn add(&mut self, stage: Stage) -> StageId {
        self.stages.push(stage);
        self.stages.len() - 1
    }

    /// The stages that must have ended before stage `id` can start.
    pub fn inputs_of(&self, id: StageId) -> Vec<StageId> {
        let own = &self.stages[id];
        let feeds = |stage: &Stage| {
            let is_written = |files: &FileSource| matches!(files, FileSource::Intermediate { number, .. } if stage.sink == StageSink::Write(Role::Intermediate(*number)));
            match &own.source {
                StageSource::BuildRows(built) => stage.probed_joins().any(|probed| probed.join.id == built.join.id),
                _ => own.file_sources().any(is_written),
            }
        };
        (0..id).filter(|&earlier| feeds(&self.stages[earlier])).chain(own.source.shuffle_inputs()).collect()
    }

    pub fn broadcast_joins(&self) -> impl Iterator<Item = &BroadcastJoin> {
        self.stages.iter().flat_map(Stage::probed_joins)
    }

    /// The scan that a table's rows come from.
    pub fn scan_of(&self, table: usize) -> Option<&Scan> {
        self.stages.iter().flat_map(Stage::file_sources).find_map(|files| match files {
            FileSource::Scan(scan) if scan.table == table && scan.writes_rejects => Some(scan),
            _ => None,
        })
    }

    /// The stage that reads the shuffle files of stage `id`.
    pub fn consumer_of(&self, id: StageId) -> Option<StageId> {
        self.stages.iter().position(|stage| stage.source.shuffle_inputs().contains(&id))
    }
}
