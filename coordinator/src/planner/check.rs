//! Finds the mistakes in a job that need no look at its inputs.

use std::collections::HashSet;

use tenon_model::{Failure, ForeignFormat, Format, JobSpec, MAX_PARTITIONS, Operation, Result, Role, grouped, quoted};

use super::group::GroupPlanner;
use super::join::JoinPlanner;

pub const MAX_TABLES: usize = 64;

/// Finds the mistakes that need no look at the inputs.
pub fn check(spec: &JobSpec) -> Result<()> {
    let tables = spec.tables.len();
    let mut labels = HashSet::new();
    let refusal = match &spec.operation {
        _ if spec.tuning.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) => {
            format!("--partitions must be from 1 to {}", grouped(MAX_PARTITIONS as u64))
        }
        _ if spec.tuning.split_size == Some(0) => "--split-size must be at least 1".to_owned(),
        _ if tables > MAX_TABLES => {
            format!("a job may have {MAX_TABLES} tables; put files with the same columns in one folder")
        }
        _ if tables == 0 || spec.tables.iter().any(|table| table.inputs.is_empty()) => {
            "each table needs an input".to_owned()
        }
        _ if !spec.outputs.contains_key(&Role::Rows) => "the job needs an output".to_owned(),
        _ if let Some(label) = (0..tables)
            .map(|table| spec.label(table))
            .find(|label| label.is_empty() || !labels.insert(label.clone())) =>
        {
            format!("the label {} is empty or used twice", quoted(&label))
        }
        _ if let Some(refusal) =
            spec.outputs.iter().find_map(|(role, output)| misnamed(spec, *role, output.name())) =>
        {
            refusal
        }
        Operation::Join(options) => return JoinPlanner::check(spec, options),
        Operation::Group(options) => return GroupPlanner::check(spec, options),
    };
    Err(Failure::usage(refusal))
}

/// Why an output could not be what its name says.
pub fn misnamed(spec: &JobSpec, role: Role, name: &str) -> Option<String> {
    if let Some(foreign) = ForeignFormat::of_name(name) {
        return Some(format!(
            "by its name, {name} would be {}, which Tenon does not write; use .csv, .tsv, .jsonl or .parquet, and .gz, .zst \
             or .bz2 to compress text",
            foreign.name
        ));
    }
    match (role, Format::of_file(name)?, spec.writing.format) {
        (Role::Rejects(_), named, _) if named != Format::Csv => {
            Some(format!("rejected rows are written as CSV, so rename {name}"))
        }
        (Role::Rows, Format::Parquet, Some(asked)) if asked != Format::Parquet => {
            Some(format!("--output-format does not agree with the name {name}"))
        }
        _ => None,
    }
}
