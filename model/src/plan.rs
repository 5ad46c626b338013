//! What the planner asks of the engine. Join kinds and strategies are gone by now: what is left is how to
//! read records, where to send them, and what to write for those that match and those that do not.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{BadRows, Dialect, InputFile, KeySpec, Marks, Multiple, Role, Side, Sides, Split};

/// What one task does.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Work {
    /// Streams splits past the broadcast table.
    Probe { join: Arc<Join>, table: Arc<Broadcast>, splits: Vec<Split> },
    /// Counts and writes the broadcast table's own rows, now that it is known which of them matched.
    Settle { join: Arc<Join>, table: Arc<Broadcast>, marks: Arc<Marks> },
    /// Hash-partitions splits of one side into a shuffle file.
    Exchange { join: Arc<Join>, exchange: Arc<Exchange>, splits: Vec<Split> },
    /// Joins partitions of the shuffle files of earlier stages.
    Reduce { join: Arc<Join>, pairings: Vec<Pairing> },
}

impl Work {
    pub fn join(&self) -> &Arc<Join> {
        let (Work::Probe { join, .. }
        | Work::Settle { join, .. }
        | Work::Exchange { join, .. }
        | Work::Reduce { join, .. }) = self;
        join
    }

    pub fn splits(&self) -> &[Split] {
        match self {
            Work::Probe { splits, .. } | Work::Exchange { splits, .. } => splits,
            Work::Settle { .. } | Work::Reduce { .. } => &[],
        }
    }
}

/// A hash join: one side's records are held in a table, and the other's stream past it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub table_side: Side,
    pub scans: Sides<Scan>,
    pub repeats: Repeats,
    /// The row written for each pair of matching records.
    pub pair: Option<Template>,
    /// The row written once for a record that has a partner.
    pub matched: Sides<Option<Template>>,
    /// The rows written for a record that has none.
    pub unmatched: Sides<Vec<Template>>,
    /// A template whose role has no sink is only counted.
    pub sinks: BTreeMap<Role, Sink>,
    /// Count the partners of every key, to find the hottest.
    pub count_hits: bool,
}

/// What a table does with a key that it meets again.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Repeats {
    Keep(Multiple),
    Refuse,
}

/// How a side's rows become records: a key, then one field for each segment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub side: Side,
    pub width: usize,
    pub key: KeySpec,
    pub segments: Vec<Segment>,
    pub bad_rows: BadRows,
}

impl Scan {
    /// The fields of a record: field 0 is its key, and segment `n` is field `n + 1`.
    pub fn fields(&self) -> usize {
        1 + self.segments.len()
    }

    pub fn position_field(&self) -> Option<usize> {
        self.segments.iter().position(|segment| *segment == Segment::Position).map(|index| index + 1)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Segment {
    /// `count` neighbouring columns, ready to be written in `dialect`.
    Columns { first: usize, count: usize, dialect: Dialect },
    /// Where the row starts.
    Position,
}

/// An output row: fields of the left and the right record, with fixed text around them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    pub role: Role,
    pub prefix: Vec<u8>,
    pub slots: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub side: Side,
    pub field: usize,
    pub suffix: Vec<u8>,
}

/// Where the rows of one role go.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sink {
    pub name: String,
    pub dialect: Dialect,
    pub width: usize,
    /// The bytes that every piece starts with.
    pub header: Vec<u8>,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// Each attempt writes a piece of its own in this folder.
    Pieces(String),
    /// Straight to the standard output of a local run, which never repeats an attempt.
    Stream,
}

/// The files of the side that every worker holds whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Broadcast {
    pub files: Vec<Arc<InputFile>>,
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
/// `partitions`, taking turns among `hot_partitions` of them.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Routing {
    pub partitions: usize,
    pub hot_keys: Vec<Vec<u8>>,
    pub hot_partitions: usize,
}

/// An exchange's part in keeping rows that cannot match out of the shuffle.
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
