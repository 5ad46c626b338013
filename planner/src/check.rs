//! Finds the mistakes in a job that need no look at its inputs.

use std::collections::HashSet;

use tenon_model::{
    ColumnName, Failure, ForeignFormat, Format, GroupOptions, JobSpec, JoinOptions, JoinSpec, MAX_PARTITIONS, Mode,
    Multiple, Operation, Result, Role, Side, Sides, grouped, quoted,
};

use crate::bind::keys::{WrittenKeys, per_input};
use crate::syntax::OptionParser;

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
        Operation::Join(options) if let Some(refusal) = join_refusal(spec, options) => refusal.to_owned(),
        Operation::Group(options) if let Some(refusal) = group_refusal(spec, options) => refusal.to_owned(),
        _ => {
            let syntax = OptionParser::new(spec);
            for list in spec.tables.iter().flat_map(|table| &table.reading.types) {
                syntax.declarations(list)?;
            }
            return key_columns(spec).map(drop);
        }
    };
    Err(Failure::usage(refusal))
}

fn join_refusal(spec: &JobSpec, options: &JoinOptions) -> Option<&'static str> {
    let picks_twice = |join: &JoinSpec| {
        join.as_of.is_some()
            && (join.multiple != Multiple::All || join.keys.nulls_equal || join.checks.unique != Sides::default())
    };
    if options.joins.len() + 1 != spec.tables.len() || options.joins.is_empty() {
        Some("a join needs two tables or more, and a key for each after the first")
    } else if options.joins.iter().any(picks_twice) {
        Some("--asof picks one right row itself, so it cannot be combined with --multiple, --validate or --nulls-equal")
    } else {
        None
    }
}

fn group_refusal(spec: &JobSpec, options: &GroupOptions) -> Option<&'static str> {
    let reductions = [options.head.is_some(), options.aggregates.is_some(), options.reducer.is_some()];
    let has_format = spec.writing.format.is_some() || spec.writing.delimiter.is_some();
    let shapes_output = has_format || spec.order_by.is_some() || options.select.is_some();
    Some(match reductions.iter().filter(|&&given| given).count() {
        2.. => "give only one of --head, --agg and --reducer",
        _ if options.head == Some(0) => "--head must be at least 1",
        count if options.keys.on.is_empty() && (count > 0 || spec.order_by.is_none()) => {
            "--by is needed, unless the rows are only sorted by --order-by"
        }
        _ if options.reducer.is_none() && spec.tables.len() > 1 => "only a reducer can take several tables",
        _ if options.reducer.is_some() && (shapes_output || spec.mode == Mode::DryRun) => {
            "the output of --reducer is whatever it prints, so --select, --order-by, --output-format, --output-delimiter and --dry-run do not apply"
        }
        _ => return None,
    })
}

/// For each table, the columns that its key names. Inspection needs them to find a header.
pub fn key_columns(spec: &JobSpec) -> Result<Vec<Vec<ColumnName>>> {
    let syntax = OptionParser::new(spec);
    match &spec.operation {
        Operation::Join(options) => {
            let keys =
                options.joins.iter().map(|join| WrittenKeys::parse(&syntax, join)).collect::<Result<Vec<_>>>()?;
            Ok([keys[0].columns(Side::Left)]
                .into_iter()
                .chain(keys.iter().map(|keys| keys.columns(Side::Right)))
                .collect())
        }
        Operation::Group(options) => {
            let parts = match options.keys.on.as_str() {
                "" => per_input(&syntax, "--order-by", spec.order_by.as_deref(), spec.tables.len())?,
                by => per_input(&syntax, "--by", Some(by), spec.tables.len())?,
            };
            let of_input = |input: usize| parts.iter().map(|part| part.expressions[input].column.clone()).collect();
            Ok((0..spec.tables.len()).map(of_input).collect())
        }
    }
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
