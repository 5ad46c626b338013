use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::diagnostics::{JoinDiagnostics, NullWordWatch};
use crate::ids::OperatorId;
use crate::side::{Side, Sides};
use crate::spec::Strategy;

/// What became of a table's rows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub read: u64,
    pub matched: u64,
    pub unmatched: u64,
    pub null_key: u64,
    pub superseded: u64,
    pub rejected: u64,
    /// Blank lines, which are not rows.
    pub blank: u64,
    /// Rows dropped by `--where`, which are outside `read`.
    pub filtered: u64,
}

impl Counts {
    pub const NAMES: [&str; 8] =
        ["read", "matched", "unmatched", "null key", "superseded", "rejected", "blank", "filtered"];

    /// In the order of `NAMES`.
    pub fn in_order(&self) -> [u64; 8] {
        [
            self.read,
            self.matched,
            self.unmatched,
            self.null_key,
            self.superseded,
            self.rejected,
            self.blank,
            self.filtered,
        ]
    }

    /// Whether every row that was read is accounted for.
    pub fn balance(&self) -> bool {
        self.read == self.matched + self.unmatched + self.null_key + self.superseded + self.rejected
    }

    pub fn without_partner(&self) -> u64 {
        self.unmatched + self.null_key
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Counts) {
        self.read += other.read;
        self.matched += other.matched;
        self.unmatched += other.unmatched;
        self.null_key += other.null_key;
        self.superseded += other.superseded;
        self.rejected += other.rejected;
        self.blank += other.blank;
        self.filtered += other.filtered;
    }
}

/// Bytes moved, and how often memory ran short.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct IoMetrics {
    pub broadcast_bytes: u64,
    pub shuffle_bytes: u64,
    pub spill_bytes: u64,
    /// Partitions that did not fit and were split again.
    pub spilled_partitions: u64,
    /// Single keys that did not fit and were joined in pieces.
    pub oversized_keys: u64,
    /// Sorted runs that were written because a partition did not fit.
    pub sorted_runs: u64,
}

impl IoMetrics {
    pub fn moved(&self) -> [(&'static str, u64); 3] {
        [("broadcast", self.broadcast_bytes), ("shuffled", self.shuffle_bytes), ("spilled", self.spill_bytes)]
    }
}

impl AddAssign for IoMetrics {
    fn add_assign(&mut self, other: IoMetrics) {
        self.broadcast_bytes += other.broadcast_bytes;
        self.shuffle_bytes += other.shuffle_bytes;
        self.spill_bytes += other.spill_bytes;
        self.spilled_partitions += other.spilled_partitions;
        self.oversized_keys += other.oversized_keys;
        self.sorted_runs += other.sorted_runs;
    }
}

/// What a thread, a task or a job has counted so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TaskMetrics {
    /// One for each column whose greatest value the job picks.
    pub null_words: Vec<NullWordWatch>,
    /// By [`OperatorId`].
    pub operators: Vec<OperatorCounts>,
    pub rows_written: u64,
    pub io: IoMetrics,
    /// What reducer programs have counted.
    pub counters: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct OperatorCounts {
    pub counts: Sides<Counts>,
    pub diagnostics: JoinDiagnostics,
}

impl TaskMetrics {
    #[inline]
    pub fn operator(&mut self, index: usize) -> &mut OperatorCounts {
        if self.operators.len() <= index {
            self.operators.resize_with(index + 1, OperatorCounts::default);
        }
        &mut self.operators[index]
    }

    pub fn merge(&mut self, other: TaskMetrics) {
        for (index, theirs) in other.operators.into_iter().enumerate() {
            let ours = self.operator(index);
            Side::BOTH.into_iter().for_each(|side| ours.counts[side] += theirs.counts[side]);
            ours.diagnostics.merge(theirs.diagnostics);
        }
        self.note_null_words(other.null_words);
        self.rows_written += other.rows_written;
        self.io += other.io;
        other.counters.into_iter().for_each(|(name, amount)| self.count(name, amount));
    }

    pub fn note_null_words(&mut self, watches: Vec<NullWordWatch>) {
        for watch in watches {
            match self.null_words.iter_mut().find(|ours| ours.column == watch.column) {
                Some(ours) => ours.merge(watch),
                None => self.null_words.push(watch),
            }
        }
    }

    pub fn count(&mut self, counter: String, amount: i64) {
        const MAX_COUNTERS: usize = 1000;
        if self.counters.len() < MAX_COUNTERS || self.counters.contains_key(&counter) {
            let total = self.counters.entry(counter).or_default();
            *total = total.saturating_add(amount);
        }
    }
}

/// The counts and the plan of a job. Only accepted attempts are counted.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// `None` if the job failed before it was planned.
    pub strategy: Option<Strategy>,
    pub rows_written: u64,
    /// Of the first two tables.
    #[serde(flatten)]
    pub counts: Sides<Counts>,
    pub tables: Vec<TableCounts>,
    #[serde(flatten)]
    pub io: IoMetrics,
    pub task_retries: u64,
    /// The shuffled bytes that each reduce task was given.
    pub reduce_task_bytes: Vec<u64>,
    pub hints: Vec<String>,
    /// What was found in each input: delimiter, header, skipped lines.
    pub inputs: Vec<String>,
    /// The planner's choices and their reasons.
    pub plan: Vec<String>,
    /// The stage graph, in the order in which the stages run.
    pub stages: Vec<StageSummary>,
    pub hottest_keys: Vec<HotKey>,
    pub counters: BTreeMap<String, i64>,
    /// Each table, if the job is only explained.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub schemas: Vec<TableSchema>,
}

/// What a table is, as far as its files show without being read to their end.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TableSchema {
    /// As `--format` names it.
    pub format: String,
    /// Only delimited text has these two.
    pub delimiter: Option<String>,
    pub quote: Option<String>,
    pub has_names: bool,
    pub columns: Vec<ColumnSchema>,
    pub files: u64,
    /// As stored, so after compression.
    pub bytes: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct ColumnSchema {
    /// Its position, from 1, if the table has no names.
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
}

/// A readable description of one stage.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StageSummary {
    /// The stages whose results it needs, by their place in the list.
    pub inputs: Vec<usize>,
    /// Its source, each operator, and its sink.
    pub steps: Vec<String>,
}

/// Draws each stage above those that it needs. Within a stage, rows flow downwards.
///
/// ```text
/// Stage 2
/// │  BuildRows: …
/// │  Write: …
/// └─ Stage 1
///       Scan: …
/// ```
pub fn stage_tree(stages: &[StageSummary]) -> Vec<String> {
    fn draw(stages: &[StageSummary], id: usize, [first, rest]: [&str; 2], drawn: &mut [bool], lines: &mut Vec<String>) {
        if std::mem::replace(&mut drawn[id], true) {
            return lines.push(format!("{first}Stage {} (above)", id + 1));
        }
        let inputs: Vec<usize> = stages[id].inputs.iter().copied().filter(|&input| input < id).collect();
        let stem = if inputs.is_empty() { ' ' } else { '│' };
        lines.push(format!("{first}Stage {}", id + 1));
        lines.extend(stages[id].steps.iter().map(|step| format!("{rest}{stem}  {step}")));
        for (index, &input) in inputs.iter().enumerate() {
            let [branch, below] = if index + 1 == inputs.len() { ["└─ ", "   "] } else { ["├─ ", "│  "] };
            draw(stages, input, [&format!("{rest}{branch}"), &format!("{rest}{below}")], drawn, lines);
        }
    }
    let (mut drawn, mut lines) = (vec![false; stages.len()], Vec::new());
    for id in (0..stages.len()).rev() {
        if !drawn[id] {
            draw(stages, id, ["", ""], &mut drawn, &mut lines);
        }
    }
    lines
}

impl Report {
    /// The lines of the table of counts.
    pub fn labelled_counts(&self) -> impl Iterator<Item = (String, Counts)> {
        self.tables.iter().flat_map(|table| {
            let incoming = table.incoming.map(|counts| (format!("into {}", table.label), counts));
            incoming.into_iter().chain([(table.label.clone(), table.counts)])
        })
    }
}

/// Where in a job's metrics the counts for one line of its report are.
#[derive(Clone, Debug, PartialEq)]
pub struct Account {
    pub label: String,
    /// The input whose rows it counts. `None` for rows that an operator has made.
    pub table: Option<usize>,
    pub operator: OperatorId,
    pub side: Side,
    /// It shows the left side of its join too.
    pub shows_incoming: bool,
}

impl Account {
    pub fn counts(&self, metrics: &TaskMetrics) -> TableCounts {
        let counts = metrics.operators.get(self.operator).map(|operator| operator.counts).unwrap_or_default();
        TableCounts {
            label: self.label.clone(),
            counts: counts[self.side],
            incoming: self.shows_incoming.then_some(counts.left),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct TableCounts {
    pub label: String,
    #[serde(flatten)]
    pub counts: Counts,
    /// If it is joined to rows that are no table, what became of those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub incoming: Option<Counts>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct HotKey {
    pub key: String,
    pub rows: u64,
}
