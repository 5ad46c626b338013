//! What is asked of a table before a job is planned, and what is found.

use std::sync::Arc;

use tenon_engine::ThreadPool;
use tenon_model::{
    ColumnName, ColumnSchema, DataType, Failure, InputFile, ReadOptions, StoredFile, TableFormat, TableInfo,
    TableSchema, counted, printable,
};
use tenon_storage::Store;

use crate::parquet::types::ColumnType;

/// A table, ready to be planned.
pub struct Inspected {
    /// Files with nothing in them are left out.
    pub files: Vec<Arc<InputFile>>,
    /// What the planner needs.
    pub info: TableInfo,
    /// The type of each column in full, if the table is Parquet.
    pub parquet_types: Vec<ColumnType>,
    /// The average size of the values of its first columns, where the first file tells that without being read.
    pub value_bytes: Vec<Option<u64>>,
    pub certainty: Certainty,
    /// What was found, for the report.
    pub summary: String,
}

impl Inspected {
    /// `files` are all of the table's, also those with nothing in them. `types` are those that its columns are read as.
    pub fn describe(&self, files: &[StoredFile], types: &[DataType]) -> TableSchema {
        let names = &self.info.schema.names;
        let (format, dialect) = match &self.info.format {
            TableFormat::Delimited(dialect) if dialect.hive_nulls => ("hive", Some(dialect)),
            TableFormat::Delimited(dialect) => (if dialect.delimiter == "\t" { "tsv" } else { "csv" }, Some(dialect)),
            TableFormat::JsonLines => ("jsonl", None),
            TableFormat::Parquet { .. } => ("parquet", None),
        };
        let name = |index: usize| names.as_ref().map_or_else(|| (index + 1).to_string(), |names| names[index].clone());
        let column = |(index, own): (usize, &DataType)| ColumnSchema { name: name(index), data_type: own.to_string() };
        TableSchema {
            format: format.to_owned(),
            delimiter: dialect.map(|dialect| dialect.delimiter.clone()),
            quote: dialect.and_then(|dialect| dialect.quoting.quote()).map(|quote| char::from(quote).to_string()),
            has_names: names.is_some(),
            columns: types.iter().enumerate().map(column).collect(),
            files: files.len() as u64,
            bytes: files.iter().map(|file| file.size).sum(),
        }
    }
}

/// Whether reading all of a table may show a different schema than its first rows suggest.
#[derive(Clone, Copy, PartialEq)]
pub enum Certainty {
    Certain,
    /// More fields of JSON Lines may turn up further down.
    MayHaveMoreColumns,
    /// Its INT96 times may turn out to need nanoseconds.
    MayNeedOtherTypes,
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
    pub keys: &'a [ColumnName],
    /// Whether its first row holds names, unless its options say otherwise.
    pub expects_header: bool,
    /// Read all of JSON Lines for their fields, and all INT96 times for their precision.
    pub thorough: bool,
    pub pool: ThreadPool<'a>,
}

impl Inspection<'_> {
    /// A failed export often leaves a file of no bytes, which must not pass for a table with whatever
    /// columns are asked for.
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
