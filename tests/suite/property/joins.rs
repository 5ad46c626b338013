//! Joins of two tables and more, against nested loops.

use proptest::prelude::*;
use proptest::sample::select;
use tenon_model::{
    AsOfOptions, Counts, Direction, How, JobSpec, JoinOptions, JoinSpec, Mode, Multiple, Operation, Report, Role, Side,
    Sides,
};

use super::files::{Kind, Row, Table, kinds, output, tables};
use super::{Machine, PLENTY, TINY, check_cases, machines, planned};
use crate::harness::{Folder, sorted};

const TIME: usize = 2;

#[derive(Clone, Debug)]
struct Step {
    table: Table,
    key_parts: usize,
    how: How,
    multiple: Multiple,
    nulls_equal: bool,
    as_of: Option<(Direction, Option<i64>)>,
    /// Keep only the rows with at least this number.
    at_least: Option<i64>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Order {
    Any,
    Kept,
    ByValue { descending: bool },
}

#[derive(Clone, Debug)]
struct Case {
    left: Table,
    steps: Vec<Step>,
    order: Order,
    output: Kind,
    shuffle: Option<bool>,
    machine: Machine,
}

fn steps(most_rows: usize) -> impl Strategy<Value = Step> {
    let hows = select(&[How::Inner, How::Left, How::Left, How::Right, How::Full, How::Semi, How::Anti][..]);
    let multiples = select(&[Multiple::All, Multiple::All, Multiple::First, Multiple::Last][..]);
    let directions = select(&[Direction::Backward, Direction::Forward, Direction::Nearest][..]);
    let as_of = prop::option::weighted(0.25, (directions, prop::option::of(0..3i64)));
    (
        tables(most_rows),
        1..3usize,
        hows,
        multiples,
        prop::bool::weighted(0.2),
        as_of,
        prop::option::weighted(0.2, 0..5i64),
    )
        .prop_map(|(table, key_parts, how, multiple, nulls_equal, as_of, at_least)| match as_of {
            None => Step { table, key_parts, how, multiple, nulls_equal, as_of, at_least },
            Some(_) => Step {
                table,
                key_parts: key_parts - 1,
                how,
                multiple: Multiple::All,
                nulls_equal: false,
                as_of,
                at_least,
            },
        })
}

fn cases(memory_limits: &'static [u64]) -> impl Strategy<Value = Case> {
    let chains = prop_oneof![3 => prop::collection::vec(steps(50), 1), 1 => prop::collection::vec(steps(12), 2..4)];
    let orders = prop_oneof![4 => Just(Order::Any), 1 => Just(Order::Kept), 1 => any::<bool>().prop_map(|descending| Order::ByValue { descending })];
    (tables(50), chains, orders, kinds(), any::<Option<bool>>(), machines(memory_limits)).prop_map(
        |(left, steps, order, output, shuffle, machine)| {
            // A broadcast that is asked for and cannot fit is an error.
            Case {
                left,
                steps,
                order,
                output,
                shuffle: shuffle.filter(|&shuffle| shuffle || machine.memory_limit > 1 << 20),
                machine,
            }
        },
    )
}

#[derive(Debug, Default)]
struct Joined {
    rows: Vec<Row>,
    unmatched: Sides<Vec<Row>>,
    counts: Sides<Counts>,
}

/// The first four columns of `left` are those of the first table.
fn nested_loop(left: &[Row], left_width: usize, step: &Step, fill: &str) -> Joined {
    let (parts, number) = (step.key_parts, |row: &Row| row[TIME].parse::<i64>().ok());
    let right: Vec<&Row> =
        step.table.rows.iter().filter(|row| step.at_least.is_none_or(|least| number(row) >= Some(least))).collect();
    let is_null = |row: &Row| {
        !step.nulls_equal && row[..parts].iter().any(String::is_empty) || step.as_of.is_some() && number(row).is_none()
    };
    let same_key = |a: &Row, b: &Row| !is_null(a) && !is_null(b) && a[..parts] == b[..parts];
    let superseded = |index: usize| match step.multiple {
        Multiple::All => false,
        Multiple::First => right[..index].iter().any(|earlier| same_key(earlier, right[index])),
        Multiple::Last => right[index + 1..].iter().any(|later| same_key(later, right[index])),
    };
    let usable: Vec<&Row> = (0..right.len()).filter(|&index| !superseded(index)).map(|index| right[index]).collect();
    let partners_of = |row: &Row| -> Vec<usize> {
        let same = (0..usable.len()).filter(|&index| same_key(row, usable[index]));
        let Some((direction, tolerance)) = step.as_of else { return same.collect() };
        let gap = |index: usize| number(usable[index]).unwrap() - number(row).unwrap();
        let allowed =
            |gap: i64| tolerance.is_none_or(|most| gap.abs() <= most) && [gap <= 0, gap >= 0, true][direction as usize];
        let is_ahead = |index: usize| gap(index) > 0 || direction == Direction::Forward;
        let rank = |&index: &usize| {
            (gap(index).abs(), is_ahead(index), if is_ahead(index) { index as i64 } else { -(index as i64) })
        };
        same.filter(|&index| allowed(gap(index))).min_by_key(rank).into_iter().collect()
    };
    let filled = |count: usize| vec![fill.to_owned(); count];

    let (mut joined, mut used) = (Joined::default(), vec![false; usable.len()]);
    let count = |joined: &mut Joined, side: Side, row: &Row, matched: bool| {
        let counts = &mut joined.counts[side];
        *(if matched {
            &mut counts.matched
        } else if is_null(row) {
            &mut counts.null_key
        } else {
            &mut counts.unmatched
        }) += 1;
        joined.unmatched[side].extend((!matched).then(|| row[..4].to_vec()));
    };
    for row in left {
        let partners = partners_of(row);
        partners.iter().for_each(|&index| used[index] = true);
        count(&mut joined, Side::Left, row, !partners.is_empty());
        match (step.how, partners.is_empty()) {
            (How::Semi, false) | (How::Anti, true) => joined.rows.push(row.clone()),
            (How::Semi | How::Anti, _) => {}
            (How::Left | How::Full, true) => joined.rows.push([row.clone(), filled(4 - parts)].concat()),
            _ => joined.rows.extend(partners.iter().map(|&index| [&row[..], &usable[index][parts..]].concat())),
        }
    }
    for (row, matched) in usable.iter().zip(used) {
        count(&mut joined, Side::Right, row, matched);
        if !matched && matches!(step.how, How::Right | How::Full) {
            joined.rows.push([&row[..parts], &filled(left_width - parts), &row[parts..]].concat());
        }
    }
    (joined.counts.right.superseded, joined.counts.right.filtered) =
        ((right.len() - usable.len()) as u64, (step.table.rows.len() - right.len()) as u64);
    (joined.counts.left.read, joined.counts.right.read) = (left.len() as u64, right.len() as u64);
    joined
}

fn spec_of(case: &Case, folder: &Folder, fill: &str) -> JobSpec {
    let (mut spec, mut options) =
        (JobSpec::default(), JoinOptions { keep_order: case.order == Order::Kept, ..JoinOptions::default() });
    spec.tables.push(case.left.write(folder, "left"));
    for (index, step) in case.steps.iter().enumerate() {
        let mut table = step.table.write(folder, &format!("right{index}"));
        table.filters.extend(step.at_least.map(|least| format!("number(n)>={least}")));
        let as_of = step.as_of.map(|(direction, most)| AsOfOptions {
            on: "left.n=n".into(),
            direction,
            tolerance: most.map(|most| most.to_string()),
        });
        let mut planned = JoinSpec { how: step.how, multiple: step.multiple, as_of, ..JoinSpec::default() };
        (planned.keys.on, planned.keys.nulls_equal) =
            (["left.k1=k1", "left.k2=k2"][..step.key_parts].join(","), step.nulls_equal);
        spec.tables.push(table);
        options.joins.push(planned);
        spec.outputs.extend(
            Side::BOTH.map(|side| (Role::Unmatched(index, side), output(folder, &format!("{side}{index}.csv")))),
        );
    }
    options.columns.fill = Some(fill.to_owned()).filter(|fill| !fill.is_empty());
    spec.operation = Operation::Join(options);
    if let Order::ByValue { descending } = case.order {
        spec.order_by = Some(format!("left.v:{}", if descending { "desc" } else { "asc" }));
    }
    spec.tuning.strategy = case
        .shuffle
        .map(|shuffle| if shuffle { tenon_model::Strategy::Shuffle } else { tenon_model::Strategy::Broadcast });
    case.output.choose_for(&mut spec, folder);
    spec
}

fn check(case: &Case) -> Report {
    let folder = Folder::new();
    // To later keys and to an order, a cell that was filled is null.
    let fill =
        if case.steps.len() == 1 && case.output != Kind::Parquet && matches!(case.order, Order::Any | Order::Kept) {
            "-"
        } else {
            ""
        };
    let mut spec = spec_of(case, &folder, fill);
    let report = case.machine.run(&folder, &spec);

    let (mut expected, mut width) = (case.left.rows.clone(), 4);
    for (index, step) in case.steps.iter().enumerate() {
        let joined = nested_loop(&expected, width, step, fill);
        let left = if index == 0 { Some(report.tables[0].counts) } else { report.tables[index + 1].incoming };
        assert_eq!(
            (left, report.tables[index + 1].counts),
            (Some(joined.counts.left), joined.counts.right),
            "step {index}"
        );
        for side in Side::BOTH {
            assert_eq!(
                sorted(Kind::Delimited(b',').read(&folder, &format!("{side}{index}.csv"))),
                sorted(joined.unmatched[side].clone())
            );
        }
        (expected, width) = (joined.rows, width + if step.how.writes_pairs() { 4 - step.key_parts } else { 0 });
    }
    let mut rows = case.output.read(&folder, "out");
    // Which of several outer joins' extra rows come first is not promised.
    let has_one_order = case.steps.len() == 1 || !case.steps.iter().any(|step| step.how.keeps_unmatched(Side::Right));
    if let Order::ByValue { descending } = case.order {
        expected.sort_by(|a, b| case.left.kind.compare_strings(&a[3], &b[3], descending));
        assert!(rows.is_sorted_by(|a, b| case.left.kind.compare_strings(&a[3], &b[3], descending).is_le()));
    }
    if !has_one_order
        || case.order == Order::Any && (planned(&report, "shuffle") || planned(&report, "build side left, broadcast"))
    {
        rows.sort();
        expected.sort();
    }
    assert_eq!((&rows, report.rows_written), (&expected, expected.len() as u64));

    spec.mode = Mode::DryRun;
    let dry = Machine { split_size: None, ..case.machine }.run(&folder, &spec);
    assert_eq!((dry.rows_written, &dry.tables, &dry.hints), (report.rows_written, &report.tables, &report.hints));
    report
}

#[test]
fn every_join_equals_a_nested_loop() {
    check_cases(
        400,
        cases(PLENTY),
        check,
        &[
            ("broadcast", |report| planned(report, "build side right, broadcast")),
            ("left tables", |report| shuffles_with_build_side(report, "left")),
            ("right tables", |report| shuffles_with_build_side(report, "right")),
            ("hot keys", |report| planned(report, "hot key")),
            ("Bloom filter", |report| planned(report, "Bloom")),
            ("one pass", |report| {
                report
                    .stages
                    .iter()
                    .any(|stage| stage.steps.iter().filter(|step| step.starts_with("Probe")).count() > 1)
            }),
            ("several passes", |report| planned(report, "Scan: intermediate")),
            ("sorted", |report| planned(report, "Sort")),
        ],
    );
}

#[test]
fn every_join_equals_a_nested_loop_in_tiny_memory() {
    check_cases(
        500,
        cases(TINY),
        check,
        &[
            ("left broadcast", |report| planned(report, "build side left, broadcast")),
            ("broadcast given up", |report| planned(report, "turned out too large")),
            ("spill", |report| report.io.spill_bytes > 0),
            ("spill of a spill", |report| report.io.spilled_partitions > 16),
            ("key in pieces", |report| report.io.oversized_keys > 0),
            ("hot key in pieces", |report| report.io.oversized_keys > 0 && planned(report, "hot key")),
            ("as-of key merged", |report| report.io.sorted_runs > 0 && !planned(report, "Sort")),
        ],
    );
}

fn shuffles_with_build_side(report: &Report, side: &str) -> bool {
    report.stages.iter().any(|stage| stage.steps[0].starts_with("PartitionedJoin") && stage.steps[0].ends_with(side))
}
