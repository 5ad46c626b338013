//! A job as its user asked for it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::failure::Result;
use crate::input::Compression;
use crate::side::{Side, Sides};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JobSpec {
    /// For a join: the left table, the right one, then those of `--and`. For a group: its inputs. For a query: each
    /// table that it names, once.
    pub tables: Vec<TableSpec>,
    pub operation: Operation,
    pub order_by: Option<String>,
    pub limit: Option<u64>,
    pub outputs: BTreeMap<Role, Output>,
    pub writing: WriteOptions,
    pub tuning: Tuning,
    pub mode: Mode,
}

impl JobSpec {
    /// The names of the outputs that the job itself publishes, as opposed to those that it hands to its client.
    pub fn published_outputs(&self) -> Vec<&str> {
        let paths = self.outputs.values().filter(|output| self.mode == Mode::Run && matches!(output, Output::Path(_)));
        paths.map(Output::name).collect()
    }

    pub fn title(&self) -> String {
        let verb = match &self.operation {
            Operation::Join(_) => "join",
            Operation::Group(options) if options.only_selects() => "select",
            Operation::Group(_) => "group",
            Operation::Sql(_) => "sql",
        };
        self.inputs().fold(verb.to_owned(), |title, input| format!("{title} {input}"))
    }

    pub fn inputs(&self) -> impl Iterator<Item = &Input> {
        self.tables.iter().flat_map(|table| &table.inputs)
    }

    pub fn inputs_mut(&mut self) -> impl Iterator<Item = &mut Input> {
        self.tables.iter_mut().flat_map(|table| &mut table.inputs)
    }

    /// Join `n` joins table `n + 1` to what the tables before it have given.
    pub fn joins(&self) -> &[JoinSpec] {
        if let Operation::Join(join) = &self.operation { &join.joins } else { &[] }
    }

    /// What messages, the report and `--select` call a table.
    pub fn label(&self, table: usize) -> String {
        self.tables[table].label.clone().unwrap_or_else(|| match (&self.operation, table) {
            (Operation::Join(_), 0 | 1) => Side::BOTH[table].to_string(),
            (Operation::Join(_), _) => format!("table{}", table + 1),
            _ if self.tables.len() == 1 => "input".to_owned(),
            _ => format!("input{}", table + 1),
        })
    }

    /// Whether the job may fail on its counts, after all its rows have been made.
    pub fn has_checks(&self) -> bool {
        self.joins().iter().any(|join| join.checks != Checks::default())
            || self.tables.iter().any(|table| table.max_rejected.is_some())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TableSpec {
    /// Read one after another, as one table.
    pub inputs: Vec<Input>,
    pub label: Option<String>,
    pub reading: ReadOptions,
    /// Conditions as in `--where`, all of which a row must meet.
    pub filters: Vec<String>,
    /// Limits the skipped rows. The first table's limit is for both sides of a join, or all inputs of a group.
    pub max_rejected: Option<Allowance>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Operation {
    Join(JoinOptions),
    Group(GroupOptions),
    Sql(SqlOptions),
}

impl Default for Operation {
    fn default() -> Self {
        Operation::Join(JoinOptions::default())
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JoinOptions {
    pub joins: Vec<JoinSpec>,
    pub columns: ColumnOptions,
    pub keep_order: bool,
    /// Groups the joined rows. It then has the job's `select`.
    pub grouping: Option<GroupOptions>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SqlOptions {
    pub query: String,
    /// For the tables that the query names by their paths.
    pub reading: ReadOptions,
    /// For all its tables together.
    pub max_rejected: Option<Allowance>,
}

/// How one more table is joined.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct JoinSpec {
    pub keys: KeyOptions,
    pub how: How,
    pub multiple: Multiple,
    pub as_of: Option<AsOfOptions>,
    pub checks: Checks,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AsOfOptions {
    pub on: String,
    pub direction: Direction,
    pub tolerance: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Backward,
    Forward,
    Nearest,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct GroupOptions {
    pub keys: KeyOptions,
    pub sort_by: Option<String>,
    pub head: Option<u64>,
    pub aggregates: Option<String>,
    /// Conditions that the groups must all meet.
    pub having: Vec<String>,
    pub reducer: Option<String>,
    pub select: Option<String>,
}

impl JoinOptions {
    /// A `grouping` that asks for nothing is left out.
    pub fn new(joins: Vec<JoinSpec>, mut columns: ColumnOptions, keep_order: bool, grouping: GroupOptions) -> Self {
        let is_asked_for = !grouping.only_selects() || !grouping.having.is_empty();
        let grouping = is_asked_for.then(|| GroupOptions { select: columns.select.take(), ..grouping });
        JoinOptions { joins, columns, keep_order, grouping }
    }
}

impl GroupOptions {
    pub fn by(keys: String) -> Self {
        GroupOptions {
            keys: KeyOptions { on: keys, nulls_equal: true, ..KeyOptions::default() },
            ..GroupOptions::default()
        }
    }

    /// Whether it makes no groups at all, as in `tenon select`.
    pub fn only_selects(&self) -> bool {
        self.keys.on.is_empty() && self.aggregates.is_none()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Input {
    /// A file, folder or glob where the job runs.
    Path(String),
    /// Files that the client has put where the job can reach them.
    Copies(Vec<CopiedFile>),
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Input::Path(path) => f.write_str(path),
            Input::Copies(copies) => {
                let more = if copies.len() > 1 { ",…" } else { "" };
                write!(f, "{}{more}", copies.first().map_or("", |copy| &copy.name))
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CopiedFile {
    pub name: String,
    /// The name of the copy: an upload's content hash, or a spool file's name.
    pub id: String,
    /// As in [`crate::input::StoredFile`].
    pub folders_below_root: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Output {
    /// A file where the job runs, or a folder if the path ends in `/`.
    Path(String),
    /// Handed to the client. The name gives the format and appears in messages.
    Client(String),
}

impl Output {
    pub fn name(&self) -> &str {
        let (Output::Path(name) | Output::Client(name)) = self;
        name
    }
}

/// What a file that a job writes is for. Files are published in this order, so the rows come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// The skipped rows of one table, or with `None` of any table that has no file of its own.
    Rejects(Option<usize>),
    /// The rows of one side of a join that have no partner.
    Unmatched(usize, Side),
    /// Records for a later stage of the same job. They are never published.
    Intermediate(usize),
    Rows,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    pub format: Option<Format>,
    pub delimiter: Option<String>,
    pub header: Option<bool>,
    pub columns: Vec<String>,
    /// One character, or `none`.
    pub quote: Option<String>,
    pub escape: Option<String>,
    pub nulls: Vec<String>,
    pub encoding: Option<String>,
    pub skip_lines: u64,
    pub bad_rows: BadRows,
    /// Whether `\n` and its like are decoded. `None` leaves that to the file's first rows.
    pub escape_sequences: Option<bool>,
    /// Rows may end in any number of spare delimiters.
    pub trailing_delimiters: bool,
    /// Lists such as `qty=int64,day=date`. A later entry for a column replaces an earlier one.
    pub types: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct KeyOptions {
    pub on: String,
    pub ignore_case: bool,
    pub trim: bool,
    pub numeric: bool,
    pub nulls_equal: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnOptions {
    pub select: Option<String>,
    pub replace: Option<String>,
    pub fill: Option<String>,
    pub indicator: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Checks {
    pub require_match: Sides<bool>,
    pub unique: Sides<bool>,
    pub max_unmatched: Option<Allowance>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteOptions {
    pub codec: Option<Codec>,
    pub format: Option<Format>,
    pub delimiter: Option<String>,
    pub quote: Option<String>,
    pub no_header: bool,
    pub bom: bool,
    pub overwrite: bool,
    /// The output's columns that name its `key=value` folders, as a list.
    pub partition_by: Option<String>,
}

/// Choices that never change a result. The planner makes those left open.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Tuning {
    pub strategy: Option<Strategy>,
    pub partitions: Option<usize>,
    pub split_size: Option<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    #[default]
    Run,
    /// Read the keys and count, but write nothing.
    DryRun,
    /// Plan, but run nothing.
    Explain,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum How {
    #[default]
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

impl How {
    pub fn name(self) -> &'static str {
        match self {
            How::Inner => "inner",
            How::Left => "left",
            How::Right => "right",
            How::Full => "full",
            How::Semi => "semi",
            How::Anti => "anti",
        }
    }
    /// Whether matching rows are written side by side.
    pub fn writes_pairs(self) -> bool {
        !matches!(self, How::Semi | How::Anti)
    }

    pub fn keeps_unmatched(self, side: Side) -> bool {
        matches!((self, side), (How::Full, _) | (How::Left | How::Anti, Side::Left) | (How::Right, Side::Right))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Strategy {
    Broadcast,
    Shuffle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Multiple {
    #[default]
    All,
    First,
    Last,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Tsv,
    Hive,
    JsonLines,
    Parquet,
}

impl Format {
    /// The format that a file's extension stands for, behind that of any compression.
    pub fn of_file(name: &str) -> Option<Format> {
        let unpacked = if Compression::of_file(name).is_some() { name.rsplit_once('.')?.0 } else { name };
        match unpacked.rsplit_once('.')?.1.to_ascii_lowercase().as_str() {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "hive" => Some(Format::Hive),
            "jsonl" | "ndjson" | "json" => Some(Format::JsonLines),
            "parquet" | "parq" | "pq" => Some(Format::Parquet),
            _ => None,
        }
    }
}

/// What `--compression` can name. Some suit only Parquet, and one only text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Codec {
    None,
    Snappy,
    Gzip,
    Zstd,
    Lz4,
    Brotli,
    Bzip2,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum BadRows {
    #[default]
    Error,
    Skip,
    Pad,
}

/// How many rows a check lets pass.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Allowance {
    Rows(u64),
    Percent(f64),
}

impl Allowance {
    pub fn allows(self, rows: u64, out_of: u64) -> bool {
        match self {
            Allowance::Rows(most) => rows <= most,
            // Dividing keeps "exactly at the limit" exact: both sides round the same real number.
            Allowance::Percent(most) => rows == 0 || rows as f64 * 100.0 / out_of as f64 <= most,
        }
    }
}

impl FromStr for Allowance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parsed = match text.strip_suffix('%') {
            Some(share) => share.parse().ok().filter(|share| (0.0..=100.0).contains(share)).map(Allowance::Percent),
            None => text.parse().ok().map(Allowance::Rows),
        };
        parsed.ok_or_else(|| "expected a number of rows, or a share from 0% to 100%".to_owned())
    }
}

impl fmt::Display for Allowance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Allowance::Rows(rows) => write!(f, "{rows}"),
            Allowance::Percent(share) => write!(f, "{share}%"),
        }
    }
}
