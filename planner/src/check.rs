//! Finds the mistakes in a job that need no look at its inputs.

use std::collections::HashSet;

use tenon_model::{
    ColumnName, ColumnOptions, Failure, ForeignFormat, Format, GroupOptions, JobSpec, JoinOptions, JoinSpec,
    MAX_PARTITIONS, Mode, Multiple, Operation, Result, Role, Sides, grouped, quoted,
};

use crate::bind::catalog::MAX_TABLES;
use crate::bind::keys::{parse_as_of, parse_pairs, per_input};
use crate::bind::options::is_simple;
use crate::bind::sql::parse::parse_expr;
use crate::syntax::{OptionParser, WrittenExpr, split_items, split_label};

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
        _ if spec.writing.partition_by.is_some() && !spec.outputs[&Role::Rows].name().ends_with('/') => {
            "--partition-by writes folders, so the output must be one, such as -o out/".to_owned()
        }
        Operation::Group(GroupOptions { reducer: Some(_), .. }) if spec.writing.partition_by.is_some() => {
            "--partition-by needs columns, and what a --reducer prints has none".to_owned()
        }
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
            return header_clues(spec).map(drop);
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
    } else if let Some(grouping) = &options.grouping {
        let ColumnOptions { replace, fill, indicator, .. } = &options.columns;
        if replace.is_some() || fill.is_some() || *indicator || options.keep_order {
            Some("--replace, --fill, --indicator and --keep-order do not apply to a join that groups its rows")
        } else {
            group_refusal(spec, grouping)
        }
    } else {
        None
    }
}

fn group_refusal(spec: &JobSpec, options: &GroupOptions) -> Option<&'static str> {
    let reductions = [options.head.is_some(), options.aggregates.is_some(), options.reducer.is_some()];
    let has_format = spec.writing.format.is_some() || spec.writing.delimiter.is_some();
    let shapes_output = has_format || spec.order_by.is_some() || spec.limit.is_some() || options.select.is_some();
    Some(match reductions.iter().filter(|&&given| given).count() {
        2.. => "give only one of --head, --agg and --reducer",
        _ if options.head == Some(0) => "--head must be at least 1",
        _ if options.only_selects() && (reductions.contains(&true) || options.sort_by.is_some()) => {
            "--head, --sort-by and --reducer need --by; for the first rows of all, use --order-by and --limit"
        }
        _ if options.aggregates.is_none() && !options.having.is_empty() => "--having needs --agg",
        _ if options.reducer.is_none() && spec.joins().is_empty() && spec.tables.len() > 1 => {
            "only a reducer can take several tables"
        }
        _ if options.reducer.is_some() && (shapes_output || spec.mode == Mode::DryRun) => {
            "the output of --reducer is whatever it prints, so --select, --order-by, --limit, --output-format, --output-delimiter and --dry-run do not apply"
        }
        _ => return None,
    })
}

/// What the options say about a table's header, before the table is opened.
#[derive(Clone, Default)]
pub struct HeaderClues {
    /// The columns that its key names.
    pub keys: Vec<ColumnName>,
    /// Those of them that cannot be expressions instead, as `a-b` can.
    pub certain_keys: Vec<ColumnName>,
}

impl HeaderClues {
    /// A table has a header unless its keys are given only by their positions.
    pub fn suggest_header(&self) -> bool {
        self.keys.is_empty() || self.keys.iter().any(|key| key.position.is_none())
    }
}

pub fn header_clues(spec: &JobSpec) -> Result<Vec<HeaderClues>> {
    let syntax = OptionParser::new(spec);
    let mut clues = vec![HeaderClues::default(); spec.tables.len()];
    let mut note = |table: usize, written: &WrittenExpr, item: &str| {
        let name = &written.column;
        clues[table].keys.push(name.clone());
        let may_be_sql = parse_expr(split_label(item).0).is_ok()
            && !parse_expr(&name.name).is_ok_and(|own| is_simple(&own) && !own.to_string().starts_with('\''));
        clues[table]
            .certain_keys
            .extend((!may_be_sql && !item.contains(" as ") && !item.contains(" AS ")).then(|| name.clone()));
    };
    match &spec.operation {
        Operation::Join(options) => {
            for (index, join) in options.joins.iter().enumerate() {
                let items =
                    split_items(&join.keys.on).into_iter().filter(|_| !join.keys.on.is_empty() || join.as_of.is_none());
                let mut pairs = Vec::new();
                for item in items {
                    let short = parse_pairs(&syntax, "--on", item)
                        .or_else(|failure| parse_expr(item).map(|_| Vec::new()).map_err(|_| failure))?;
                    pairs.extend(short.into_iter().map(|pair| (pair, item)));
                }
                pairs.extend(
                    join.as_of.iter().map(|own| Ok((parse_as_of(&syntax, own)?.0, ""))).collect::<Result<Vec<_>>>()?,
                );
                for (pair, item) in pairs {
                    note(index + 1, &pair.right, item);
                    if index == 0 {
                        note(0, &pair.left, item);
                    }
                }
            }
        }
        Operation::Group(options) => match (options.keys.on.as_str(), &options.aggregates, &options.select) {
            ("", Some(aggregates), _) => {
                for item in split_items(aggregates) {
                    let calls = syntax.calls(item).unwrap_or_default();
                    calls.iter().flat_map(|call| &call.arguments).for_each(|argument| note(0, argument, item));
                }
            }
            ("", None, Some(_)) => {}
            (by, ..) => {
                for item in
                    Some(by).filter(|by| !by.is_empty()).or(spec.order_by.as_deref()).map_or(Vec::new(), split_items)
                {
                    for order in per_input(&syntax, "--by", Some(item), spec.tables.len()).unwrap_or_default() {
                        order.expressions.iter().enumerate().for_each(|(table, written)| note(table, written, item));
                    }
                }
            }
        },
        Operation::Sql(_) => {}
    }
    Ok(clues)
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
