//! What is asked of a table before a job is planned, and what is found.

use std::sync::Arc;

use tenon_engine::ThreadPool;
use tenon_model::{ColumnRef, Columns, Dialect, Failure, InputFile, ReadOptions, StoredFile, counted, printable};
use tenon_storage::Store;

use crate::parquet::types::ColumnType;

/// A table, ready to be planned.
pub struct Inspected {
    /// Files with nothing in them are left out.
    pub files: Vec<Arc<InputFile>>,
    pub columns: Columns,
    pub format: TableFormat,
    /// What messages call the table.
    pub name: String,
    /// What was found, for the report.
    pub summary: String,
}

pub enum TableFormat {
    /// With the dialect of the first file.
    Delimited(Dialect),
    /// Unless `complete`, more fields may turn up further down.
    JsonLines { complete: bool },
    /// Unless `complete`, its INT96 times may turn out to need nanoseconds.
    Parquet { types: Vec<ColumnType>, complete: bool },
}

impl Inspected {
    pub fn type_of(&self, column: usize) -> ColumnType {
        if let TableFormat::Parquet { types, .. } = &self.format { types[column].clone() } else { ColumnType::text() }
    }
}

/// What is asked of a table.
#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub store: &'a Store,
    /// Not empty.
    pub files: &'a [StoredFile],
    pub given: &'a ReadOptions,
    /// What the table's own options start with: `left-`, `right-` or nothing.
    pub option_prefix: &'a str,
    /// The columns that it must have.
    pub keys: &'a [ColumnRef],
    /// Read all of JSON Lines for their fields, and all INT96 times for their precision.
    pub thorough: bool,
    pub pool: ThreadPool<'a>,
}

impl Inspection<'_> {
    /// A failed export often leaves a file of no bytes, which must not pass for a table with whatever columns are asked for.
    pub(crate) fn empty_failure(&self) -> Failure {
        Failure::data(format!(
            "{} is empty, so nothing names its columns; check the step that made it, or, if it may be empty, name the columns with --{}columns",
            if let [file] = self.files {
                file.name.clone()
            } else {
                format!("{}, like every other file of its table,", self.files[0].name)
            },
            self.option_prefix
        ))
    }

    /// The first file by name, the number of the others, and `facts` about them.
    pub(crate) fn summary(first: &StoredFile, files: usize, facts: &[String]) -> String {
        let others = if files > 1 { format!(" and {}", counted(files as u64 - 1, "more file")) } else { String::new() };
        format!("{}{others}: {}", printable(&first.name), facts.join(", "))
    }
}
