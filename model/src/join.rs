//! A hash join as the engine runs it. The planner has turned the join kind into templates: what to write for the rows
//! that match, and for those that do not.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

use crate::estimate::Estimate;
use crate::ids::OperatorId;
use crate::projection::{Scan, Template};
use crate::side::{Side, Sides};
use crate::spec::{Direction, How, Multiple, Role};

/// What a hash table does with a duplicate key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum DuplicateKeys {
    Keep(Multiple),
    Refuse,
    /// Keep all, and give each probe record the one that is nearest in time.
    Nearest(AsOf),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsOf {
    pub direction: Direction,
    /// In the units of an instant.
    pub tolerance: u128,
}

/// The build side's records are held in a hash table, and the probe side's are looked up in it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HashJoin {
    pub id: OperatorId,
    /// Only for display.
    pub kind: How,
    pub build_side: Side,
    pub inputs: Sides<JoinInput>,
    pub duplicates: DuplicateKeys,
    pub condition: Option<JoinCondition>,
    /// What is written for each pair of matching records.
    pub pair: Option<Template>,
    /// What is written once for a left record that has a partner, in a semi join.
    pub matched_left: Option<Template>,
    /// What is written for a record that has no partner.
    pub unmatched: Sides<Vec<Template>>,
    /// Count the partners of every key, to find the hottest.
    pub count_hits: bool,
}

/// What two records with equal keys must also meet in order to match.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JoinCondition {
    /// Makes one record of the values that are tested.
    pub operands: Template,
    /// Its predicates test such records, as those of a [`Project`](crate::Project) do.
    pub test: Scan,
    /// A probe record gets only the first build record that passes.
    pub picks_one: bool,
}

/// The records of one side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JoinInput {
    /// The table that their positions refer to.
    pub table: usize,
    pub fields: usize,
    /// The field that holds the row's position, if the join may have to name or rank rows.
    pub position_field: Option<usize>,
    /// The field that starts with the time of an as-of join.
    pub time_field: Option<usize>,
}

/// Records that can be sampled, and read more than once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FileSource {
    /// A table's files.
    Scan(Scan),
    /// The records that earlier stages have written to [`Role::Intermediate`] of this number.
    Intermediate { number: usize, fields: usize },
}

impl FileSource {
    pub fn scan(&self) -> Cow<'_, Scan> {
        match self {
            FileSource::Scan(scan) => Cow::Borrowed(scan),
            FileSource::Intermediate { fields, .. } => Cow::Owned(Scan::of_records(*fields)),
        }
    }
}

/// A join whose build side every worker reads whole.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BroadcastJoin {
    pub join: HashJoin,
    pub build: FileSource,
    pub build_size: Estimate,
    /// Roughly what a row of the probe side takes in its file.
    pub probe_row_bytes: u64,
}

impl HashJoin {
    pub fn probe_side(&self) -> Side {
        self.build_side.other()
    }

    pub fn build_input(&self) -> &JoinInput {
        &self.inputs[self.build_side]
    }

    /// The outputs that the join writes directly, without going through a later operator.
    pub fn outputs(&self) -> impl Iterator<Item = Role> {
        let alone = self.matched_left.iter().chain(&self.unmatched.left).chain(&self.unmatched.right);
        self.pair.iter().chain(alone).filter_map(|template| template.output)
    }
}
