//! Where a job's rows go, and in what form.

use serde::{Deserialize, Serialize};

use crate::dialect::Dialect;
use crate::expr::Expr;
use crate::ids::ColumnId;
use crate::input::Compression;
use crate::projection::CellFormat;
use crate::spec::Codec;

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
    /// For each output column, `passed_through` gives the probe table's column that the sink takes it from, if any. Rows
    /// hold no cells for those columns.
    Parquet {
        codec: Codec,
        passed_through: Vec<Option<usize>>,
    },
    /// For a later stage of the same job.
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

    pub fn passed_through(&self) -> &[Option<usize>] {
        if let SinkFormat::Parquet { passed_through, .. } = self { passed_through } else { &[] }
    }

    pub fn is_parquet(&self) -> bool {
        matches!(self, SinkFormat::Parquet { .. })
    }

    pub fn cell_format(&self) -> CellFormat {
        match self {
            SinkFormat::Delimited { dialect, .. } => CellFormat::Delimited(dialect.clone()),
            SinkFormat::Lines { .. } => CellFormat::Json,
            SinkFormat::Parquet { .. } | SinkFormat::Records | SinkFormat::Rejects => CellFormat::Binary,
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

/// An output as the planner has laid it out. Its format makes a [`Sink`] of it.
#[derive(Clone, Debug, PartialEq)]
pub struct OutputFile {
    pub name: String,
    pub format: SinkFormat,
    /// What a file of text starts with.
    pub header: Vec<u8>,
    pub columns: Vec<OutputColumn>,
    /// Its rows come in groups, and each group's key is the path of the folder that it goes to.
    pub is_partitioned: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct OutputColumn {
    pub name: String,
    pub expr: Expr,
    /// It may be null even where its sources are not, as after an outer join.
    pub adds_nulls: bool,
    /// The input columns whose values it holds unchanged, so that what their files say about them stays true.
    pub sources: Vec<ColumnId>,
}
