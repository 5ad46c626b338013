use std::fmt::{self, Display};
use std::io;

use serde::{Deserialize, Serialize};

use crate::display::printable;
use crate::ids::{AttemptId, ColumnId};
use crate::position::Position;
use crate::remedy::Remedy;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

/// Why something failed. The kind survives the wire, because it decides between a retry and an exit code.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub kind: FailureKind,
    /// The cause. Unless there is a `remedy`, it also says what to do.
    pub message: String,
    pub remedy: Option<Remedy>,
    /// The rows at fault. Tasks know only byte offsets; the coordinator turns them into lines.
    pub places: Vec<Place>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailureKind {
    /// The request is wrong.
    Usage,
    /// The data is malformed or failed a check.
    Data,
    /// I/O or the cluster failed. Another attempt may succeed.
    Io,
    /// An input is no longer what was planned, or a store has been down for too long. No attempt can succeed.
    Unavailable,
    /// These attempts' shuffle files cannot be read, so their tasks must run again.
    ShuffleLost(Vec<AttemptId>),
    /// A map task that ran again gave other partitions than those that reducers have read. The job must start over.
    ShuffleDiffers,
    /// The broadcast table does not fit in memory.
    TableTooLarge,
    /// The data holds what its first rows did not show: a new field of JSON Lines, or nanoseconds in an INT96 time.
    NeedsFullInspection,
    /// A reducer program failed. Another attempt may succeed, and the worker is not to blame.
    Program,
    Cancelled,
    /// Unlike any other failure, it has left some outputs published.
    PartlyPublished,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Place {
    Offset {
        table: usize,
        position: Position,
    },
    /// A row of an input that holds this value. Rows that have been joined no longer know their positions.
    Value {
        column: ColumnId,
        value: String,
    },
    Line {
        file: String,
        line: u64,
    },
    /// A row of a Parquet file, counted from 1.
    Row {
        file: String,
        row: u64,
    },
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Display) -> Self {
        Failure { kind, message: message.to_string(), remedy: None, places: Vec::new() }
    }

    pub fn usage(message: impl Display) -> Self {
        Self::new(FailureKind::Usage, message)
    }

    pub fn data(message: impl Display) -> Self {
        Self::new(FailureKind::Data, message)
    }

    pub fn io(message: impl Display) -> Self {
        Self::new(FailureKind::Io, message)
    }

    pub fn cancelled() -> Self {
        Self::new(FailureKind::Cancelled, "the job was cancelled")
    }

    pub fn with_remedy(self, remedy: Remedy) -> Self {
        Failure { remedy: Some(remedy), ..self }
    }

    /// The cause and the remedy, as the command and the gRPC API give them.
    pub fn explanation(&self) -> String {
        match &self.remedy {
            Some(remedy) => format!("{}; {}", self.message, remedy.for_command()),
            None => self.message.clone(),
        }
    }

    /// The same failure, given that it came too late to keep these outputs from being published.
    pub fn after_publishing(self, outputs: &[&str]) -> Self {
        if outputs.is_empty() {
            return self;
        }
        let message =
            format!("{}; this may already be published, whole or in part: {}", self.message, outputs.join(", "));
        Failure { kind: FailureKind::PartlyPublished, message, ..self }
    }

    pub fn at(mut self, table: usize, position: Position) -> Self {
        self.places.extend((position != Position::NONE).then_some(Place::Offset { table, position }));
        self
    }

    pub fn at_line(mut self, file: &str, line: u64) -> Self {
        self.places.push(Place::Line { file: file.to_owned(), line });
        self
    }

    pub fn exit_code(&self) -> u8 {
        match self.kind {
            FailureKind::Usage => 2,
            FailureKind::Data => 3,
            FailureKind::PartlyPublished => 5,
            _ => 1,
        }
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, place) in self.places.iter().enumerate() {
            match place {
                Place::Line { file, line } => write!(f, "{}, line {line}", printable(file))?,
                Place::Row { file, row } => write!(f, "{}, row {row}", printable(file))?,
                Place::Value { column, .. } => write!(f, "table {}", column.table + 1)?,
                Place::Offset { table, position } => {
                    write!(f, "table {}, file {}, offset {}", table + 1, position.file() + 1, position.offset())?;
                }
            }
            f.write_str(if index + 1 < self.places.len() { " and " } else { ": " })?;
        }
        f.write_str(&printable(&self.explanation()))
    }
}

impl std::error::Error for Failure {}

/// Says what was being done when I/O failed, unless the error wraps a failure that already does.
pub trait Cannot<T> {
    fn cannot(self, action: &str, subject: impl Display) -> Result<T>;
}

impl<T> Cannot<T> for io::Result<T> {
    fn cannot(self, action: &str, subject: impl Display) -> Result<T> {
        self.map_err(|error| {
            error.downcast().unwrap_or_else(|error| Failure::io(format!("cannot {action} {subject}: {error}")))
        })
    }
}
