//! The stage graph: a job as the coordinator runs it.
//!
//! A stage is one pipeline. Its source gives batches of records, its operators transform them, and its sink writes
//! them or shuffles them to a later stage. All tasks of a stage run the same pipeline on different parts of the input.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::aggregate::Aggregate;
use crate::ids::OperatorId;
use crate::join::{BroadcastJoin, HashJoin};
use crate::projection::Scan;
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
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stage {
    pub source: StageSource,
    pub operators: Vec<Operator>,
    pub sink: StageSink,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum StageSource {
    /// Splits of a table's files.
    Scan(Scan),
    /// The records that earlier stages have written to [`Role::Intermediate`] of this number.
    Intermediate { number: usize, fields: usize },
    /// The rows of a broadcast join's build side, once it is known which of them have matched.
    BuildRows(Arc<BroadcastJoin>),
    /// Joins the partitions that two stages have shuffled. Without a probe side it only looks for duplicate keys.
    PartitionedJoin { join: Arc<HashJoin>, build: StageId, probe: Option<StageId> },
    /// Sorts each partition that these stages have shuffled.
    Sort { sort: Arc<Sort>, inputs: Vec<StageId> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operator {
    /// Looks each record up in the hash table of a broadcast build side.
    Probe(Arc<BroadcastJoin>),
    /// Treats the records that cannot match as unmatched at once, which keeps them out of a join's shuffle.
    DropUnmatchable { join: Arc<HashJoin>, side: Side, bloom_filter: BloomFilter },
    /// Counts the rows that go into groups.
    CountRows(OperatorId),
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

impl StageSource {
    /// How it reads files, if it does.
    pub fn scan(&self) -> Option<Cow<'_, Scan>> {
        match self {
            StageSource::Scan(scan) => Some(Cow::Borrowed(scan)),
            StageSource::Intermediate { fields, .. } => Some(Cow::Owned(Scan::of_records(*fields))),
            _ => None,
        }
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

    /// Everything that it may write: to its sink, and to the files of unmatched and rejected rows.
    pub fn outputs(&self) -> BTreeSet<Role> {
        let rejects = |scan: &Scan| scan.writes_rejects.then_some(Role::Rejects(Some(scan.table)));
        let mut roles = BTreeSet::new();
        match &self.source {
            // Even a stage that only shuffles needs the result's sink, which packs the columns that pass through.
            StageSource::Scan(scan) => {
                roles.extend(rejects(scan).into_iter().chain(scan.passes_columns_through.then_some(Role::Rows)))
            }
            StageSource::BuildRows(broadcast) => {
                roles.extend(rejects(&broadcast.build_scan));
                roles.extend(broadcast.join.outputs());
            }
            StageSource::PartitionedJoin { join, .. } => roles.extend(join.outputs()),
            StageSource::Intermediate { .. } | StageSource::Sort { .. } => {}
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
}

impl StageGraph {
    pub fn add(&mut self, stage: Stage) -> StageId {
        self.stages.push(stage);
        self.stages.len() - 1
    }

    /// The stages that must have ended before stage `id` can start.
    pub fn inputs_of(&self, id: StageId) -> Vec<StageId> {
        let source = &self.stages[id].source;
        let feeds = |stage: &Stage| match source {
            StageSource::Intermediate { number, .. } => stage.outputs().contains(&Role::Intermediate(*number)),
            StageSource::BuildRows(own) => stage.probed_joins().any(|probed| probed.join.id == own.join.id),
            _ => false,
        };
        (0..id).filter(|&earlier| feeds(&self.stages[earlier])).chain(source.shuffle_inputs()).collect()
    }

    pub fn broadcast_joins(&self) -> impl Iterator<Item = &BroadcastJoin> {
        self.stages.iter().flat_map(Stage::probed_joins)
    }

    /// The scan that a table's rows come from.
    pub fn scan_of(&self, table: usize) -> Option<&Scan> {
        let in_sources = self.stages.iter().filter_map(|stage| match &stage.source {
            StageSource::Scan(scan) => Some(scan),
            _ => None,
        });
        in_sources
            .chain(self.broadcast_joins().map(|join| &join.build_scan))
            .find(|scan| scan.table == table && scan.writes_rejects)
    }

    /// The stage that reads the shuffle files of stage `id`.
    pub fn consumer_of(&self, id: StageId) -> Option<StageId> {
        self.stages.iter().position(|stage| stage.source.shuffle_inputs().contains(&id))
    }
}
