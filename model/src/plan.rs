//! What the planner asks of the engine. Join kinds and strategies are gone by now: what is left is how to
//! read records, where to send them, and what to write for those that match and those that do not.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::input::{InputFile, Split};
use crate::layout::{Scan, Sink, Template};
use crate::match_bitmap::MatchBitmap;
use crate::side::{Side, Sides};
use crate::spec::{Direction, Multiple, Role};

/// What one task does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Work {
    pub step: Step,
    /// What the step reads, unless that is shuffle files.
    pub splits: Vec<Split>,
    /// A template whose role has no sink is only counted.
    pub sinks: Arc<Sinks>,
    /// Parquet or S3 is read or written, which takes a share of the memory.
    pub large_buffers: bool,
}

pub type Sinks = BTreeMap<Role, Sink>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Streams the splits past broadcast tables. The rows of each link are records for the next.
    Probe(Arc<Vec<Link>>),
    /// Accounts for the rows of the first link's table, now that it is known which of them matched.
    Settle(Arc<Vec<Link>>, Arc<MatchBitmap>),
    /// Hash-partitions one side of a join into a shuffle file.
    Exchange(Arc<Join>, Arc<Exchange>),
    /// Joins partitions of the left side's shuffle files (input 0) and the right side's (input 1).
    Reduce(Arc<Join>, Vec<Pairing>),
    /// Partitions records into a shuffle file, to be sorted.
    Scatter(Arc<Scatter>),
    /// Sorts each of these partitions of all inputs, and writes what its groups give.
    Sort(Arc<Sort>, Vec<usize>),
}

impl Step {
    pub fn leaves_shuffle_file(&self) -> bool {
        matches!(self, Step::Exchange(..) | Step::Scatter(_))
    }

    /// Each input and partition that it reads, in order.
    pub fn reads(&self, inputs: usize) -> Vec<(usize, usize)> {
        match self {
            Step::Reduce(join, pairings) => {
                let (table, stream) = (join.build_side as usize, join.build_side.other() as usize);
                pairings.iter().flat_map(|pairing| [(table, pairing.table), (stream, pairing.stream)]).collect()
            }
            Step::Sort(_, partitions) => {
                partitions.iter().flat_map(|&partition| (0..inputs).map(move |input| (input, partition))).collect()
            }
            _ => Vec::new(),
        }
    }
}

/// A join whose table every worker holds whole.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    pub join: Join,
    pub files: Vec<Arc<InputFile>>,
}

/// A hash join: one side's records are held in a table, and the other's stream past it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    /// Where in the metrics it counts.
    pub id: usize,
    pub build_side: Side,
    /// Roughly what a streamed row takes in its file.
    pub probe_row_bytes: u64,
    pub scans: Sides<Scan>,
    pub duplicates: DuplicateKeys,
    /// What is written for each pair of matching records.
    pub pair: Option<Template>,
    /// What is written once for a record that has a partner.
    pub matched: Sides<Option<Template>>,
    /// What is written for a record that has none.
    pub unmatched: Sides<Vec<Template>>,
    /// Count the partners of every key, to find the hottest.
    pub count_hits: bool,
}

/// What a table does with a key that it meets again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DuplicateKeys {
    Keep(Multiple),
    Refuse,
    /// Keep all, and give each streamed record the one that is nearest in time.
    Nearest(AsOf),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOf {
    pub direction: Direction,
    /// In the units of an instant.
    pub tolerance: u128,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Exchange {
    pub side: Side,
    pub routing: Routing,
    pub filter: Filter,
}

/// Which partition a record goes to.
///
/// Keys are hashed over `partitions`. Records with a hot key go to further partitions, numbered from
/// `partitions`: each to one of `hot_partitions`, by the hash of its row id.
#[derive(Clone, Debug, Serialize, Deserialize)]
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

/// Runtime Bloom filter. The build side's map tasks create it; the probe side's apply it before shuffling.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Filter {
    None,
    /// Make a Bloom filter of this many words from the keys.
    Build(usize),
    /// Treat rows that this Bloom filter rules out as unmatched.
    Apply(Vec<u64>),
}

/// A partition of the table side, and the partition of the other side to stream past it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pairing {
    pub table: usize,
    pub stream: usize,
    pub share: Share,
}

/// How many of a table's partners a pairing sees, and so whether it can tell which of the table's rows matched.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Share {
    Whole,
    /// Some partners of hot keys. Another pairing accounts for the table's rows.
    Part,
    /// Some partners of hot keys, with the number of partners that each hot key has in all.
    PartWithTotals(Vec<(Vec<u8>, u64)>),
}

/// The field by which records are sorted. It starts with the key, so that a group's records come together.
pub const ORDER_FIELD: usize = 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scatter {
    /// Where in the metrics the rows read are counted, unless an earlier pass has counted them.
    pub id: Option<usize>,
    pub scan: Scan,
    pub ranges: Ranges,
    /// Applied to what each thread reads, to shuffle less.
    pub combine: Option<Reduction>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Ranges {
    /// This many partitions, by the hash of the key.
    Hashed(usize),
    /// The order fields at which one partition ends and the next begins.
    Bounded(Vec<Vec<u8>>),
}

impl Ranges {
    pub fn count(&self) -> usize {
        match self {
            Ranges::Hashed(count) => *count,
            Ranges::Bounded(bounds) => bounds.len() + 1,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sort {
    pub fields: usize,
    pub reduction: Reduction,
    /// Turns a fold's results, as a table of the key's parts and the aggregates, into records.
    pub results: Scan,
    /// What is written for each record that is kept, or for each result.
    pub template: Template,
}

/// What becomes of a group's records.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reduction {
    /// The first so many are kept.
    Head(u64),
    /// Aggregate `n` is made from field `n + 2`.
    Fold(Vec<Aggregate>),
    /// The key and field 2 go to this shell command as a line.
    Pipe(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Aggregate {
    Count,
    Sum,
    Mean,
    /// The field is a rank, a separator and a value. The value of the lowest rank wins.
    Lowest,
    Highest,
    CountDistinct,
    Collect,
}

impl Aggregate {
    /// Whether parts of a group can be folded apart and then together.
    pub fn combines(self) -> bool {
        !matches!(self, Aggregate::CountDistinct | Aggregate::Collect)
    }
}
