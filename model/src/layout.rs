//! How rows become records, and records become rows again.
//!
//! A record is a key and some fields, which only the reader that makes them and the sink that gets them can
//! interpret. In between, everything copies bytes.

use serde::{Deserialize, Serialize};

use crate::dialect::Dialect;
use crate::input::Compression;
use crate::key::{KeySpec, Rule};
use crate::side::Side;
use crate::spec::{BadRows, Codec, Role};

/// How a table's rows become records: a key, then one field for each segment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub table: usize,
    pub width: usize,
    /// Further spellings of null, wherever a value is compared or added up.
    pub nulls: Vec<String>,
    pub bad_rows: BadRows,
    pub conditions: Vec<Condition>,
    pub key: KeySpec,
    pub segments: Vec<Segment>,
    /// Give each record a row id, by which a map task routes it and accounts for it.
    pub identifies_rows: bool,
    /// False if another scan of the same table writes the skipped rows.
    pub writes_rejects: bool,
}

impl Scan {
    /// Reads records that are already made.
    pub fn of_records(fields: usize) -> Scan {
        Scan { segments: vec![Vec::new(); fields - 1], ..Scan::default() }
    }

    pub fn keys_only(&self) -> Scan {
        Scan { segments: Vec::new(), ..self.clone() }
    }

    /// The fields of a record: field 0 is its key, and segment `n` is field `n + 1`.
    pub fn fields(&self) -> usize {
        1 + self.segments.len()
    }

    pub fn position_field(&self) -> Option<usize> {
        self.field_where(|segment| segment == [Part::Position])
    }

    /// The field that starts with the time of an as-of join.
    pub fn instant_field(&self) -> Option<usize> {
        self.field_where(|segment| matches!(segment, [Part::Derived { into: Derivation::Instant(_), .. }, ..]))
    }

    fn field_where(&self, test: impl Fn(&[Part]) -> bool) -> Option<usize> {
        self.segments.iter().position(|segment| test(segment)).map(|index| index + 1)
    }
}

/// One field of a record: its parts, one after another.
pub type Segment = Vec<Part>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Part {
    Literal(Vec<u8>),
    /// A value, ready for an output.
    Cell {
        column: usize,
        form: Form,
    },
    Derived {
        column: usize,
        rules: Vec<Rule>,
        into: Derivation,
    },
    /// Where the row starts, in bytes that sort.
    Position,
    /// The record's key, in bytes that sort and that more can follow.
    Key,
    /// A binary cell with the row's number in its Parquet row group, from which the sink can take its values.
    RowNumber,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Form {
    Text(Dialect),
    Json,
    /// For Parquet: the value's bytes behind their length.
    Binary(Cast),
    /// For a reducer program: tabs, line breaks and backslashes are escaped.
    Escaped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Cast {
    None,
    ToText,
    ToInt64,
}

/// What a value is turned into, after its rules. Null gives [`Derivation::null`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Derivation {
    /// The text itself.
    Text,
    /// The same, but behind a mark if JSON would not quote it.
    Value,
    /// Nothing, unless it is null.
    Presence,
    /// Bytes that sort as the value does, and that more can follow.
    Order { descending: bool },
    /// The time of an as-of join as 16 bytes that sort. It must be of the given kind, if that is known.
    Instant(Option<TimeKind>),
    /// A sum of this one number.
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TimeKind {
    Number,
    Date,
}

impl Derivation {
    pub fn null(self) -> &'static [u8] {
        match self {
            Derivation::Order { .. } => &[0xFF],
            _ => &[crate::key::NULL_PART],
        }
    }
}

/// A test of `--where`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Condition {
    pub column: usize,
    pub rules: Vec<Rule>,
    /// Whether a value passes if it is below, equal to or above the operand.
    pub passes: [bool; 3],
    pub operand: Operand,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Operand {
    Literal(String),
    Column { column: usize, rules: Vec<Rule> },
}

impl Condition {
    pub fn columns(&self) -> impl Iterator<Item = usize> {
        let other = if let Operand::Column { column, .. } = self.operand { Some(column) } else { None };
        std::iter::once(self.column).chain(other)
    }
}

/// What is made of a left and a right record: one pattern for an output row, or one for each field of a new record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// `None` passes the records on to the next operator.
    pub output: Option<Role>,
    pub patterns: Vec<Pattern>,
    /// The first pattern gives a key, which is null if it has a null part.
    pub nullable_key: bool,
}

/// Fields of the two records, with fixed bytes around them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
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
    pub format: SinkFormat,
    /// The whole file, if it has no rows. Pieces of text start with it, and Parquet takes its schema from it.
    pub empty: Vec<u8>,
    pub target: Target,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum SinkFormat {
    Delimited {
        dialect: Dialect,
        width: usize,
        compression: Option<Compression>,
    },
    /// JSON Lines, or whatever a reducer program prints.
    Lines {
        extension: String,
        compression: Option<Compression>,
    },
    /// `borrowed` says for each column which of the streamed table's it is, if rows hold only a [`Part::RowNumber`] for those.
    Parquet {
        codec: Codec,
        borrowed: Vec<Option<usize>>,
    },
    /// For a later pass of the same job.
    Records,
    /// For the coordinator, which adds line numbers.
    Rejects,
}

impl SinkFormat {
    pub fn compression(&self) -> Option<Compression> {
        match self {
            SinkFormat::Delimited { compression, .. } | SinkFormat::Lines { compression, .. } => *compression,
            _ => None,
        }
    }

    /// The file name extension of a part file.
    pub fn extension(&self) -> String {
        let plain = match self {
            SinkFormat::Delimited { dialect, .. } => dialect.extension(),
            SinkFormat::Lines { extension, .. } => extension,
            SinkFormat::Parquet { .. } => "parquet",
            SinkFormat::Records | SinkFormat::Rejects => "bin",
        };
        format!("{plain}{}", self.compression().map_or("", Compression::extension))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    /// Each attempt writes a piece of its own in this folder. With `is_final`, the largest pieces are expected to be
    /// published by a rename, and not read again.
    Pieces { folder: String, is_final: bool },
    /// Each attempt uploads its task's part file below this S3 prefix, and leaves the upload incomplete.
    Parts(String),
    /// Straight to the standard output of a local run, which never repeats an attempt.
    Stream,
}
