//! Random joins against a nested loop that shares no code with the engine.

use std::cell::RefCell;
use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tenon_model::{Counts, How, Input, JoinSpec, Mode, Multiple, Output, Report, Role, Side, Sides};

use crate::harness::{Folder, run_in_process, sorted};

type Row = Vec<String>;

const KEY_COLUMNS: usize = 2;
const KEYS: [&str; 9] = ["a", "a", "a", "b", "ab", "", "007", "7", "x,\"y\"\n"];
const VALUES: [&str; 12] =
    ["", "1.50", "NA", "\"", "a,b;c|d", "\n", "\r\n", "x\ry", "\ta", " é ", "\"q\"\n1,2,3\n", "\n\"\n"];

#[derive(Clone, Debug)]
struct Table {
    rows: Vec<Row>,
    delimiter: u8,
    crlf: bool,
    quote_all: bool,
    files: usize,
}

#[derive(Clone, Debug)]
struct Case {
    tables: Sides<Table>,
    key_parts: usize,
    how: How,
    multiple: Multiple,
    nulls_equal: bool,
    output_delimiter: u8,
    shuffle: Option<bool>,
    partitions: usize,
    split_size: Option<u64>,
    slots: usize,
    threads: usize,
    memory_limit: u64,
}

fn tables() -> impl Strategy<Value = Table> {
    let rare = (0..30).prop_map(|number| format!("k{number}"));
    let key = || prop_oneof![2 => select(&KEYS[..]).prop_map(String::from), 1 => rare.clone()];
    let row = (key(), key(), select(&VALUES[..]), select(&VALUES[..]))
        .prop_map(|(a, b, c, d)| vec![a, b, c.into(), d.into()]);
    let rows = prop_oneof![prop::collection::vec(row.clone(), 0..6), prop::collection::vec(row, 0..50)];
    (rows, select(&b",;|\t"[..]), any::<bool>(), any::<bool>(), 1..4usize)
        .prop_map(|(rows, delimiter, crlf, quote_all, files)| Table { rows, delimiter, crlf, quote_all, files })
}

fn cases(memory_limits: &'static [u64]) -> impl Strategy<Value = Case> {
    let hows = select(&[How::Inner, How::Left, How::Right, How::Full, How::Semi, How::Anti][..]);
    let multiples = select(&[Multiple::All, Multiple::All, Multiple::First, Multiple::Last][..]);
    let join = (tables(), tables(), 1..=KEY_COLUMNS, hows, multiples, prop::bool::weighted(0.2), select(&b",;\t"[..]));
    let split_sizes = select(&[None, Some(1), Some(7), Some(40), Some(300)][..]);
    let tuning =
        (any::<Option<bool>>(), select(&[1, 2, 5, 16][..]), split_sizes, 1..4usize, 1..4usize, select(memory_limits));
    (join, tuning).prop_map(|(join, (shuffle, partitions, split_size, slots, threads, memory_limit))| {
        let (left, right, key_parts, how, multiple, nulls_equal, output_delimiter) = join;
        // A broadcast that is asked for and cannot fit is an error.
        let shuffle = shuffle.filter(|&shuffle| shuffle || memory_limit > 1 << 20);
        let tables = Sides { left, right };
        Case {
            tables,
            key_parts,
            how,
            multiple,
            nulls_equal,
            output_delimiter,
            shuffle,
            partitions,
            split_size,
            slots,
            threads,
            memory_limit,
        }
    })
}

#[derive(Debug, Default, PartialEq)]
struct Joined {
    rows: Vec<Row>,
    unmatched: Sides<Vec<Row>>,
    counts: Sides<Counts>,
}

fn nested_loop(case: &Case) -> Joined {
    let (left, right, parts) = (&case.tables.left.rows, &case.tables.right.rows, case.key_parts);
    let is_null = |row: &Row| !case.nulls_equal && row[..parts].iter().any(String::is_empty);
    let same_key = |a: &Row, b: &Row| !is_null(a) && a[..parts] == b[..parts];
    let superseded = |index: usize| match case.multiple {
        Multiple::All => false,
        Multiple::First => right[..index].iter().any(|earlier| same_key(earlier, &right[index])),
        Multiple::Last => right[index + 1..].iter().any(|later| same_key(later, &right[index])),
    };
    let usable: Vec<&Row> = (0..right.len()).filter(|&index| !superseded(index)).map(|index| &right[index]).collect();
    let filled = |count: usize| vec!["-".to_owned(); count];

    let mut joined = Joined::default();
    let count = |joined: &mut Joined, side: Side, row: &Row, matched: bool| match () {
        () if matched => joined.counts[side].matched += 1,
        () => {
            *(if is_null(row) { &mut joined.counts[side].null_key } else { &mut joined.counts[side].unmatched }) += 1;
            joined.unmatched[side].push(row.clone());
        }
    };
    for row in left {
        let partners: Vec<_> = usable.iter().filter(|partner| same_key(row, partner)).collect();
        count(&mut joined, Side::Left, row, !partners.is_empty());
        match (case.how, partners.is_empty()) {
            (How::Semi, false) | (How::Anti, true) => joined.rows.push(row.clone()),
            (How::Semi | How::Anti, _) => {}
            (How::Left | How::Full, true) => joined.rows.push([row.clone(), filled(4 - parts)].concat()),
            _ => joined.rows.extend(partners.iter().map(|partner| [&row[..], &partner[parts..]].concat())),
        }
    }
    for row in &usable {
        let matched = left.iter().any(|partner| same_key(row, partner));
        count(&mut joined, Side::Right, row, matched);
        if !matched && matches!(case.how, How::Right | How::Full) {
            joined.rows.push([&row[..parts], &filled(4 - parts), &row[parts..]].concat());
        }
    }
    joined.counts.right.superseded = (right.len() - usable.len()) as u64;
    (joined.counts.left.read, joined.counts.right.read) = (left.len() as u64, right.len() as u64);
    joined
}

fn write_table(folder: &Folder, side: Side, table: &Table) {
    let per_file = table.rows.len().div_ceil(table.files).max(1);
    for file in 0..table.files {
        let mut text = Vec::new();
        let rows = table.rows.iter().skip(file * per_file).take(per_file);
        for row in std::iter::once(&["k1", "k2", "v1", "v2"].map(String::from).to_vec()).chain(rows) {
            // Unquoted, a row of empty fields is a blank line.
            let quote_all = table.quote_all || row.iter().all(String::is_empty);
            let mut builder = csv::WriterBuilder::new();
            builder.delimiter(table.delimiter).quote_style(if quote_all {
                csv::QuoteStyle::Always
            } else {
                csv::QuoteStyle::Necessary
            });
            builder.terminator(csv::Terminator::CRLF).from_writer(&mut text).write_record(row).unwrap();
            if !table.crlf {
                text.remove(text.len() - 2);
            }
        }
        folder.write(&format!("{side}/{file}.txt"), text);
    }
}

fn read_rows(folder: &Folder, name: &str, delimiter: u8) -> Vec<Row> {
    let reader = csv::ReaderBuilder::new().delimiter(delimiter).from_path(folder.path(name)).unwrap();
    reader.into_records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
}

fn spec_of(case: &Case, folder: &Folder) -> JoinSpec {
    let path = |name: &str| folder.path(name).to_str().unwrap().to_owned();
    let mut spec = JoinSpec { how: case.how, multiple: case.multiple, ..JoinSpec::default() };
    spec.keys.on = ["k1", "k2"][..case.key_parts].join(",");
    spec.keys.nulls_equal = case.nulls_equal;
    spec.columns.fill = Some("-".into());
    spec.writing.delimiter = Some(char::from(case.output_delimiter).into());
    spec.writing.quote = Some("\"".into());
    spec.tuning.strategy = case
        .shuffle
        .map(|shuffle| if shuffle { tenon_model::Strategy::Shuffle } else { tenon_model::Strategy::Broadcast });
    (spec.tuning.partitions, spec.tuning.split_size) = (Some(case.partitions), case.split_size);
    spec.outputs.insert(Role::Rows, Output::Path(path("out")));
    for side in Side::BOTH {
        write_table(folder, side, &case.tables[side]);
        spec.inputs[side] = Input::Path(path(&side.to_string()));
        spec.reading[side].quote = Some("\"".into());
        spec.outputs.insert(Role::Unmatched(side), Output::Path(path(&format!("{side}.csv"))));
    }
    spec
}

fn check(case: &Case) -> Report {
    let folder = Folder::new();
    let mut spec = spec_of(case, &folder);
    let run = |spec: &JoinSpec| run_in_process(&folder, spec, case.slots, case.threads, case.memory_limit).unwrap();
    let (report, mut expected) = (run(&spec), nested_loop(case));
    let unmatched = Sides::from_fn(|side| sorted(read_rows(&folder, &format!("{side}.csv"), b',')));
    let mut actual =
        Joined { rows: read_rows(&folder, "out", case.output_delimiter), unmatched, counts: report.counts };
    expected.unmatched = Sides::from_fn(|side| sorted(expected.unmatched[side].clone()));
    if report.plan.iter().any(|step| step.starts_with("shuffle") || step.starts_with("broadcast the left")) {
        actual.rows.sort();
        expected.rows.sort();
    }
    assert_eq!(actual, expected);
    assert_eq!(report.rows_written, expected.rows.len() as u64);

    (spec.mode, spec.tuning.split_size) = (Mode::DryRun, None);
    let dry = run(&spec);
    assert_eq!((dry.rows_written, dry.counts, &dry.hints), (report.rows_written, report.counts, &report.hints));
    report
}

/// Checks seeded cases, and that each of `paths` was taken by some of them.
fn check_cases(count: u32, memory_limits: &'static [u64], paths: &[(&str, fn(&Report) -> bool)]) {
    let taken = RefCell::new(BTreeMap::new());
    let count = std::env::var("PROPTEST_CASES").map_or(count, |count| count.parse().unwrap());
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&cases(memory_limits), |case| {
        let report = check(&case);
        paths
            .iter()
            .for_each(|(name, is_taken)| *taken.borrow_mut().entry(*name).or_insert(0) += u32::from(is_taken(&report)));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(taken.borrow().values().all(|&cases| cases >= 3), "{taken:?}");
}

fn planned(report: &Report, step: &str) -> bool {
    report.plan.iter().any(|planned| planned.contains(step))
}

#[test]
fn every_join_equals_a_nested_loop() {
    check_cases(
        300,
        &[1 << 30],
        &[
            ("broadcast", |report| planned(report, "broadcast the right")),
            ("left tables", |report| planned(report, "tables of the left")),
            ("right tables", |report| planned(report, "tables of the right")),
            ("hot keys", |report| planned(report, "hot key")),
            ("Bloom filter", |report| planned(report, "Bloom")),
        ],
    );
}

#[test]
fn every_join_equals_a_nested_loop_in_tiny_memory() {
    check_cases(
        400,
        &[2, 300, 800, 1500, 3000],
        &[
            ("left broadcast", |report| planned(report, "broadcast the left")),
            ("broadcast given up", |report| planned(report, "turned out too large")),
            ("spill", |report| report.traffic.spill_bytes > 0),
            ("spill of a spill", |report| report.traffic.spilled_partitions > 16),
            ("key in pieces", |report| report.traffic.oversized_keys > 0),
            ("hot key in pieces", |report| report.traffic.oversized_keys > 0 && planned(report, "hot key")),
        ],
    );
}
