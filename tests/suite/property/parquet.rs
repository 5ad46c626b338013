//! Joins and aggregations of Parquet with enough rows for many pages, against plain versions on what arrow-rs decodes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow_array::Int64Array;
use fastrand::Rng;
use proptest::prelude::*;
use tenon_model::{
    Codec, Counts, GroupOptions, How, Input, JobSpec, JoinOptions, JoinSpec, Operation, Report, Role, Side, TableSpec,
};

use super::files::output;
use super::typed_table::{Cell, TypedTable, cells, draw_column, draw_numbers, key_column, read_rows};
use super::{check_cases, planned};
use crate::harness::{Folder, run_in_process, sorted};

/// A table whose first column is its key.
struct Keyed {
    keys: Vec<Option<i64>>,
    names: Vec<String>,
    columns: Vec<Vec<Cell>>,
    spec: TableSpec,
}

fn write_table(folder: &Folder, rng: &mut Rng, name: &str, keys: Vec<Option<i64>>, table: TypedTable) -> Keyed {
    let file = format!("{name}.parquet");
    folder.write(&file, table.to_parquet(rng));
    let inputs = vec![Input::Path(folder.path(&file).to_string_lossy().into_owned())];
    let (names, columns) = table.columns.into_iter().map(|(name, array)| (name, cells(&array))).unzip();
    Keyed { keys, names, columns, spec: TableSpec { inputs, ..TableSpec::default() } }
}

fn draw_table(folder: &Folder, rng: &mut Rng, name: &str, keys: Vec<Option<i64>>, key_kind: usize) -> Keyed {
    let mut columns = vec![(format!("{name}k"), key_column(&keys, key_kind))];
    columns.extend((0..rng.u8(1..5)).map(|nth| (format!("{name}{nth}"), draw_column(rng, keys.len()))));
    write_table(folder, rng, name, keys, TypedTable { columns })
}

impl Keyed {
    /// Perhaps adds a filter on the key, and returns the rows that are left.
    fn draw_filter(&mut self, rng: &mut Rng) -> Vec<usize> {
        let all = 0..self.keys.len();
        let Some(row) = rng.choice(all.clone()).filter(|&row| self.keys[row].is_some() && rng.u8(..3) == 0) else {
            return all.collect();
        };
        type Test = fn(&i64, &i64) -> bool;
        let tests: [(&str, Test); 5] =
            [("<", i64::lt), ("<=", i64::le), (">", i64::gt), ("=", i64::eq), ("!=", i64::ne)];
        let (sign, passes) = rng.choice(tests).unwrap();
        self.spec.filters.push(format!("{}{sign}{}", self.names[0], self.columns[0][row].as_ref().unwrap()));
        all.filter(|&other| self.keys[other].zip(self.keys[row]).is_some_and(|(key, literal)| passes(&key, &literal)))
            .collect()
    }

    fn counts(&self, rows: &[usize], matched: usize) -> Counts {
        let null_key = rows.iter().filter(|&&row| self.keys[row].is_none()).count();
        Counts {
            read: rows.len() as u64,
            matched: matched as u64,
            unmatched: (rows.len() - matched - null_key) as u64,
            null_key: null_key as u64,
            filtered: (self.keys.len() - rows.len()) as u64,
            ..Counts::default()
        }
    }
}

/// Small memory limits give small row groups, so that a few thousand rows take the paths that millions do.
fn run(folder: &Folder, rng: &mut Rng, mut spec: JobSpec) -> (Report, Vec<Vec<Cell>>) {
    spec.outputs.insert(Role::Rows, output(folder, "out.parquet"));
    spec.writing.codec =
        rng.choice([None, None, None, Some(Codec::Zstd), Some(Codec::Gzip), Some(Codec::None)]).unwrap();
    spec.tuning.split_size = rng.choice([None, None, Some(20_000)]).unwrap();
    spec.tuning.partitions = rng.choice([None, Some(3)]).unwrap();
    let memory_limit = rng.choice([100 << 10, 400 << 10, 3 << 20, 3 << 20, 1 << 30]).unwrap();
    let report = run_in_process(folder, &spec, rng.usize(1..3), rng.usize(1..4), memory_limit).unwrap();
    (report, read_rows(std::fs::read(folder.path("out.parquet")).unwrap()))
}

fn check_join(&seed: &u64) -> Report {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(seed));
    let (key_kind, distinct, rows) = (rng.usize(..4), rng.choice([4, 300, 5000]).unwrap(), rng.usize(1..6000));
    let left_keys = draw_numbers(rng, rows, distinct);
    let right_keys = match rng.u8(..4) {
        0 => draw_numbers(rng, (2 * distinct as usize).min(2000), distinct),
        1 => (distinct / 2..distinct / 2 + distinct / 20 + 1).map(Some).collect(),
        kept => (0..distinct).filter(|key| kept == 2 || key % 10 != 1).map(Some).collect(),
    };
    let mut left = draw_table(&folder, rng, "l", left_keys, key_kind);
    let right = draw_table(&folder, rng, "r", right_keys, key_kind);
    let how = rng.choice([How::Inner, How::Inner, How::Left, How::Right, How::Full, How::Semi, How::Anti]).unwrap();
    let (left_rows, right_rows) = (left.draw_filter(rng), Vec::from_iter(0..right.keys.len()));

    let mut by_key = BTreeMap::<i64, Vec<usize>>::new();
    right
        .keys
        .iter()
        .enumerate()
        .for_each(|(row, key)| key.iter().for_each(|&key| by_key.entry(key).or_default().push(row)));
    let (mut pairs, mut matched_left, mut matched_right) = (Vec::new(), 0, BTreeSet::new());
    for &row in &left_rows {
        let partners = left.keys[row].and_then(|key| by_key.get(&key)).map_or(&[][..], Vec::as_slice);
        matched_left += usize::from(!partners.is_empty());
        matched_right.extend(partners.iter().copied());
        match (how, partners.is_empty()) {
            (How::Semi, false) | (How::Anti | How::Left | How::Full, true) => pairs.push([Some(row), None]),
            (How::Semi | How::Anti, _) => {}
            _ => pairs.extend(partners.iter().map(|&partner| [Some(row), Some(partner)])),
        }
    }
    let lone_right = right_rows.iter().filter(|row| how.keeps_unmatched(Side::Right) && !matched_right.contains(row));
    pairs.extend(lone_right.map(|&row| [None, Some(row)]));

    let mut shown = Vec::from_iter((0..left.names.len()).map(|column| (0, column)));
    shown.extend((1..right.names.len()).filter(|_| how.writes_pairs()).map(|column| (1, column)));
    rng.shuffle(&mut shown);
    shown.truncate(rng.usize(1..10));
    let tables = [&left, &right];
    let cell = |pair: &[Option<usize>; 2], &(table, column): &(usize, usize)| {
        let table = if (table, column, pair[0]) == (0, 0, None) { 1 } else { table };
        tables[table].columns[column][pair[table]?].clone()
    };
    let expected: Vec<Vec<Cell>> =
        pairs.iter().map(|pair| shown.iter().map(|place| cell(pair, place)).collect()).collect();

    let (mut join, mut options) = (JoinSpec { how, ..JoinSpec::default() }, JoinOptions::default());
    join.keys.on = "lk=rk".into();
    options.joins.push(join);
    options.columns.select =
        Some(Vec::from_iter(shown.iter().map(|&(table, column)| &*tables[table].names[column])).join(","));
    let tables = vec![left.spec.clone(), right.spec.clone()];
    let mut spec = JobSpec { tables, operation: Operation::Join(options), ..JobSpec::default() };
    spec.tuning.strategy = (rng.u8(..4) == 0).then_some(tenon_model::Strategy::Shuffle);
    let (report, rows) = run(&folder, rng, spec);

    let counts = [left.counts(&left_rows, matched_left), right.counts(&right_rows, matched_right.len())];
    assert_eq!(([report.counts.left, report.counts.right], report.rows_written), (counts, expected.len() as u64));
    let keeps_order = planned(&report, "build side right, broadcast");
    assert!(if keeps_order { rows == expected } else { sorted(rows) == sorted(expected) }, "{how:?} {shown:?}");
    report
}

#[test]
fn every_join_of_parquet_equals_one_made_in_memory() {
    check_cases(
        120,
        any::<u64>().no_shrink(),
        check_join,
        &[
            ("broadcast", |report| planned(report, "build side right, broadcast")),
            ("shuffle", |report| planned(report, "PartitionedJoin")),
            ("spill", |report| report.io.spill_bytes > 0),
            ("filter", |report| report.counts.left.filtered > 0),
            ("repeated keys", |report| report.rows_written > report.counts.left.read + report.counts.right.read),
        ],
    );
}

fn check_aggregation(&seed: &u64) -> Report {
    let (folder, rng) = (Folder::new(), &mut Rng::with_seed(seed));
    let rows = rng.choice([1, 3000, 9000]).unwrap();
    let [first, second, values] = [[5, 100, 1 << 20], [1, 2, 30], [7, 7, 1 << 62]].map(|choices| {
        let distinct = rng.choice(choices).unwrap();
        draw_numbers(rng, rows, distinct)
    });
    let columns = vec![
        ("a".to_owned(), key_column(&first, rng.usize(..4))),
        ("b".to_owned(), key_column(&second, rng.usize(..4))),
        ("v".to_owned(), Arc::new(Int64Array::from(values.clone())) as _),
    ];
    let mut table = write_table(&folder, rng, "t", first, TypedTable { columns });
    let kept = table.draw_filter(rng);
    let mut groups = BTreeMap::<Vec<Cell>, Vec<Option<i64>>>::new();
    for &row in &kept {
        groups
            .entry(table.columns[..2].iter().map(|column| column[row].clone()).collect())
            .or_default()
            .push(values[row]);
    }

    let mut options = GroupOptions::default();
    options.keys.on = "a,b".into();
    let (limit, counts_distinct) = (rng.choice([None, None, None, Some(1), Some(3)]).unwrap(), rng.bool());
    match limit {
        Some(_) => (options.head, options.sort_by) = (limit, Some("v:desc".into())),
        None => {
            options.aggregates =
                Some(format!("count(),sum(v),max(v){}", if counts_distinct { ",count_distinct(v)" } else { "" }))
        }
    }
    let mut expected = Vec::new();
    for (key, mut values) in groups {
        values.sort_by(|a, b| b.cmp(a));
        let present = || values.iter().flatten().map(|&value| i128::from(value));
        let distinct = counts_distinct.then(|| Some(present().collect::<BTreeSet<_>>().len() as i128));
        let results = match limit {
            Some(count) => values.iter().take(count as usize).map(|value| vec![value.map(i128::from)]).collect(),
            None => vec![
                [Some(values.len() as i128), present().reduce(|a, b| a + b), present().max()]
                    .into_iter()
                    .chain(distinct)
                    .collect(),
            ],
        };
        let row = |numbers: Vec<Option<i128>>| {
            key.iter().cloned().chain(numbers.into_iter().map(|number| Some(number?.to_string()))).collect()
        };
        expected.extend(results.into_iter().map::<Vec<Cell>, _>(row));
    }

    let spec = JobSpec { tables: vec![table.spec.clone()], operation: Operation::Group(options), ..JobSpec::default() };
    let (report, rows) = run(&folder, rng, spec);
    let null_keys = kept.iter().filter(|&&row| table.keys[row].is_none() || second[row].is_none()).count();
    let Counts { read, null_key, filtered, .. } = report.counts.left;
    assert_eq!([read, null_key, read + filtered], [kept.len(), null_keys, table.keys.len()].map(|count| count as u64));
    assert!(sorted(rows) == sorted(expected), "{limit:?}");
    report
}

#[test]
fn every_aggregation_of_parquet_equals_one_made_in_memory() {
    check_cases(
        80,
        any::<u64>().no_shrink(),
        check_aggregation,
        &[("spill", |report| report.io.sorted_runs > 0), ("many groups", |report| report.rows_written > 2000)],
    );
}
