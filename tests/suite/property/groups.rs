//! Groups, aggregates and sorts, against the standard library's stable sort.

use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::*;
use tenon_model::{GroupOptions, JobSpec, Operation, Report};

use super::files::{Kind, Row, Table, kinds, tables};
use super::{Machine, PLENTY, TINY, check_cases, compare, machines, planned};
use crate::harness::{Folder, sorted};

const COMBINABLE: &str = "count(),count(v),sum(n),min(v),max(v),first(v),last(n)";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Reduction {
    Head(Option<u64>),
    Fold { all: bool },
    Pipe,
}

#[derive(Clone, Debug)]
struct Case {
    table: Table,
    descending: bool,
    reduction: Reduction,
    order_by: bool,
    output: Kind,
    machine: Machine,
}

fn cases(memory_limits: &'static [u64]) -> impl Strategy<Value = Case> {
    let reductions = prop_oneof![
        5 => prop::option::of(1..3u64).prop_map(Reduction::Head),
        4 => any::<bool>().prop_map(|all| Reduction::Fold { all }),
        1 => Just(Reduction::Pipe),
    ];
    (tables(80), any::<bool>(), reductions, any::<bool>(), kinds(), machines(memory_limits)).prop_map(
        |(table, descending, reduction, order_by, output, machine)| Case {
            table,
            descending,
            reduction,
            order_by,
            output,
            machine,
        },
    )
}

fn fold(key: &str, rows: &[Row], kind: Kind, all: bool) -> Row {
    let values = |column: usize| rows.iter().map(move |row| row[column].clone()).filter(|value| !value.is_empty());
    let by_value = |a: &String, b: &String| kind.compare_strings(a, b, false);
    let results = [
        Some(key.to_owned()),
        Some(rows.len().to_string()),
        Some(values(3).count().to_string()),
        values(2).map(|number| number.parse::<i64>().unwrap()).reduce(|a, b| a + b).map(|sum| sum.to_string()),
        values(3).min_by(by_value),
        values(3).max_by(by_value),
        values(3).next(),
        values(2).next_back(),
        Some(values(1).collect::<BTreeSet<_>>().len().to_string()),
        Some(serde_json::Value::from_iter(values(3)).to_string()),
    ];
    results.into_iter().take(if all { 10 } else { 8 }).map(Option::unwrap_or_default).collect()
}

fn check(case: &Case) -> Report {
    let folder = Folder::new();
    let mut options = GroupOptions {
        sort_by: Some(format!("n:{}", if case.descending { "desc" } else { "asc" })),
        ..GroupOptions::default()
    };
    options.keys.on = "substr(k1,1,2)".into();
    let mut spec = JobSpec { tables: vec![case.table.write(&folder, "in")], ..JobSpec::default() };
    case.output.choose_for(&mut spec, &folder);
    match case.reduction {
        Reduction::Head(count) => (options.head, spec.order_by) = (count, case.order_by.then(|| "v".into())),
        Reduction::Fold { all } => {
            options.aggregates =
                Some(format!("{COMBINABLE}{}", if all { ",count_distinct(k2),collect(v)" } else { "" }));
            spec.order_by = case.order_by.then(|| "count:desc".into());
        }
        Reduction::Pipe => (options.reducer, spec.writing) = (Some("cat".into()), Default::default()),
    }
    spec.operation = Operation::Group(options);
    let report = case.machine.run(&folder, &spec);
    assert_eq!(report.counts.left.read, case.table.rows.len() as u64);

    let key_of = |row: &Row| row[0].chars().take(2).collect::<String>();
    let group = |rows: &[Row]| {
        let mut groups: BTreeMap<String, Vec<Row>> = BTreeMap::new();
        rows.iter().for_each(|row| groups.entry(key_of(row)).or_default().push(row.clone()));
        groups
    };
    let mut in_order = case.table.rows.clone();
    in_order.sort_by(|a, b| compare(&a[2], &b[2], case.descending));
    let mut groups = group(&in_order);
    let rows = match case.reduction {
        Reduction::Pipe => {
            let unescaped =
                |field: &str| serde_json::from_str::<String>(&format!("\"{}\"", field.replace('"', "\\\""))).unwrap();
            folder
                .read("out")
                .split_terminator('\n')
                .map(|line| line.split('\t').skip(2).map(unescaped).collect())
                .collect()
        }
        _ => case.output.read(&folder, "out"),
    };
    assert_eq!(report.rows_written, rows.len() as u64);
    match case.reduction {
        Reduction::Fold { all } => {
            let count = |row: &Row| -row[1].parse::<i64>().unwrap();
            assert!(!case.order_by || rows.is_sorted_by_key(count));
            assert_eq!(sorted(rows), sorted(groups.iter().map(|(key, rows)| fold(key, rows, case.table.kind, all))));
        }
        reduction => {
            if let Reduction::Head(Some(count)) = reduction {
                groups.values_mut().for_each(|rows| rows.truncate(count as usize));
            }
            if spec.order_by.is_some() {
                assert!(rows.is_sorted_by(|a, b| case.table.kind.compare_strings(&a[3], &b[3], false).is_le()));
                groups
                    .values_mut()
                    .for_each(|rows| rows.sort_by(|a, b| case.table.kind.compare_strings(&a[3], &b[3], false)));
            } else {
                assert_eq!(
                    rows.chunk_by(|a, b| key_of(a) == key_of(b)).count(),
                    groups.len(),
                    "a group's rows stay together"
                );
            }
            assert_eq!(group(&rows), groups);
        }
    }
    report
}

#[test]
fn every_group_equals_one_made_in_memory() {
    check_cases(
        250,
        cases(PLENTY),
        check,
        &[("combined", |report| planned(report, "Partial")), ("ranges", |report| planned(report, "ranges"))],
    );
}

#[test]
fn every_group_equals_one_made_in_memory_in_tiny_memory() {
    check_cases(
        250,
        cases(TINY),
        check,
        &[("runs", |report| report.io.sorted_runs > 0), ("merged twice", |report| report.io.sorted_runs > 40)],
    );
}
