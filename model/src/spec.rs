//! A job as its user asked for it.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::{Side, Sides};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct JoinSpec {
    pub inputs: Sides<Input>,
    pub reading: Sides<ReadOptions>,
    pub keys: KeyOptions,
    pub how: How,
    pub multiple: Multiple,
    pub columns: ColumnOptions,
    pub checks: Checks,
    pub outputs: BTreeMap<Role, Output>,
    pub writing: WriteOptions,
    pub tuning: Tuning,
    pub mode: Mode,
}

impl JoinSpec {
    pub fn title(&self) -> String {
        format!("join {} {}", self.inputs.left, self.inputs.right)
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

impl Default for Input {
    fn default() -> Self {
        Input::Copies(Vec::new())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct CopiedFile {
    pub name: String,
    /// The name of the copy: an upload's content hash, or a spool file's name.
    pub id: String,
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
    /// The skipped rows of one side, or with `None` of any side that has no file of its own.
    Rejects(Option<Side>),
    Unmatched(Side),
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
    pub max_rejected: Option<Allowance>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct WriteOptions {
    pub format: Option<Format>,
    pub delimiter: Option<String>,
    pub quote: Option<String>,
    pub no_header: bool,
    pub bom: bool,
    pub overwrite: bool,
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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
}

impl Format {
    /// The format that a file's extension stands for, behind that of any compression.
    pub fn of_file(name: &str) -> Option<Format> {
        let name = name.to_ascii_lowercase();
        let unpacked =
            [".gz", ".zst", ".bz2"].iter().find_map(|extension| name.strip_suffix(extension)).unwrap_or(&name);
        match unpacked.rsplit_once('.')?.1 {
            "csv" => Some(Format::Csv),
            "tsv" | "tab" => Some(Format::Tsv),
            "hive" => Some(Format::Hive),
            _ => None,
        }
    }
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
