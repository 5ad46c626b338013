//! Typed values: how they compare, which types results have, and `--types`.

use std::fs::File;
use std::sync::Arc;

use arrow_array::{ArrayRef, Date32Array, Decimal128Array, Float64Array, Int32Array, Int64Array, StringArray};
use arrow_array::{DurationMillisecondArray, DurationSecondArray, TimestampMillisecondArray, TimestampNanosecondArray};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use crate::harness::Folder;
use crate::harness::parquet::parquet;

const DAY: i64 = 86_400_000;

fn decimals(values: &[i128], precision: u8, scale: i8) -> ArrayRef {
    Arc::new(Decimal128Array::from(values.to_vec()).with_precision_and_scale(precision, scale).unwrap())
}

/// Writes a table of a key `k` and a column, named like the file, that numbers its rows from 1.
fn write_keys(folder: &Folder, name: &str, keys: ArrayRef) {
    let rows = Arc::new(Int32Array::from_iter_values(1..=keys.len() as i32));
    folder.write(&format!("{name}.parquet"), parquet(vec![("k", keys), (name, rows)]));
}

#[track_caller]
fn assert_pairs(left: ArrayRef, right: ArrayRef, expected: &str) {
    let folder = Folder::new();
    write_keys(&folder, "a", left);
    write_keys(&folder, "b", right);
    folder.joins("a.parquet b.parquet --on k --select a,b --output-format csv", &format!("a,b\n{expected}"));
}

fn types_in(folder: &Folder, name: &str) -> String {
    let reader = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.path(name)).unwrap()).unwrap();
    let types: Vec<String> = reader.schema().fields().iter().map(|field| field.data_type().to_string()).collect();
    types.join("; ")
}

#[test]
fn typed_keys_join_by_value() {
    assert_pairs(decimals(&[150, 200, -1], 9, 2), decimals(&[20_000, 15_000, -1], 20, 4), "1,2\n2,1\n");
    assert_pairs(Arc::new(Int32Array::from(vec![2, 1])), decimals(&[150, 200], 9, 2), "1,2\n");
    assert_pairs(
        Arc::new(Date32Array::from(vec![-1, 3])),
        Arc::new(TimestampMillisecondArray::from(vec![3 * DAY + 1, 3 * DAY, -DAY]).with_timezone("+09:00")),
        "1,3\n2,2\n",
    );
    assert_pairs(
        Arc::new(DurationSecondArray::from(vec![90, 1])),
        Arc::new(DurationMillisecondArray::from(vec![90, 90_000])),
        "1,2\n",
    );
    assert_pairs(
        Arc::new(Float64Array::from(vec![-0.0, f64::NAN, f64::INFINITY])),
        Arc::new(Float64Array::from(vec![-f64::NAN, 0.0, f64::NEG_INFINITY])),
        "1,2\n2,1\n",
    );
}

#[test]
fn text_is_read_as_the_type_that_it_meets() {
    let folder = Folder::with(&[("b.csv", "k,b\n007,1\n7,2\n7.0,3\n1970-01-08 00:00:00,4\nsoon,5\n")]);
    let cases: [(ArrayRef, &str); 3] = [
        (Arc::new(Int64Array::from(vec![7])), "2\n"),
        (decimals(&[700], 9, 2), "1\n2\n3\n"),
        (Arc::new(Date32Array::from(vec![7])), "4\n"),
    ];
    for (keys, expected) in cases {
        write_keys(&folder, "a", keys);
        folder.joins("a.parquet b.csv --on k --select b --output-format csv", &format!("b\n{expected}"));
    }
}

#[test]
fn types_that_cannot_be_compared_are_refused() {
    let folder = Folder::new();
    write_keys(&folder, "a", Arc::new(Date32Array::from(vec![7])));
    write_keys(&folder, "b", Arc::new(Int64Array::from(vec![7])));
    folder.refuses("a.parquet b.parquet --on k", 2, &["which is date", "which is int64"]);
    folder.run("tenon group a.parquet --order-by k --where 'k>soon'").fails(2, &["\"soon\" is not a date"]);
    folder.run("tenon group a.parquet --by a --agg 'sum(k)'").fails(2, &["sum(k) takes numbers"]);
}

#[test]
fn the_key_of_an_outer_join_holds_the_values_of_both_sides() {
    let folder = Folder::new();
    write_keys(&folder, "a", Arc::new(Int32Array::from(vec![2, 7])));
    write_keys(&folder, "b", decimals(&[150, 200], 9, 2));
    folder.run("tenon join a.parquet b.parquet --on k --how full -o out.parquet").ok();
    assert_eq!(types_in(&folder, "out.parquet"), "Decimal128(12, 2); Int32; Int32");
    let rows = folder.run("tenon group out.parquet --order-by k --output-format csv").ok();
    assert_eq!(rows, "k,a,b\n1.50,,1\n2.00,1,2\n7.00,2,\n");
}

#[test]
fn the_key_of_an_outer_join_keeps_its_one_type_through_later_joins() {
    let folder = Folder::new();
    write_keys(&folder, "a", Arc::new(Int32Array::from(vec![2, 7])));
    write_keys(&folder, "b", decimals(&[150, 200], 9, 2));
    write_keys(&folder, "c", Arc::new(Int32Array::from(vec![1])));
    for later in ["--on a=k --how left", "--on left.k=k --how full"] {
        let join = format!("tenon join a.parquet b.parquet --on k --how full --and c.parquet {later} --select left.k");
        folder.run(&format!("{join} -o out.parquet --overwrite")).ok();
        let rows = folder.run("tenon group out.parquet --order-by k --output-format csv").ok();
        assert!(rows.ends_with("\n1.50\n2.00\n7.00\n"), "{rows}");
    }
}

#[test]
fn strings_sort_by_bytes_and_floats_by_value() {
    let folder = Folder::new();
    write_keys(&folder, "a", Arc::new(StringArray::from(vec!["9", "a", "10"])));
    write_keys(&folder, "b", Arc::new(Float64Array::from(vec![f64::NAN, f64::INFINITY, 1e21, f64::NEG_INFINITY])));
    let sorted = |name| folder.run(&format!("tenon group {name}.parquet --order-by k --output-format csv")).ok();
    assert_eq!(sorted("a"), "k,a\n10,3\n9,1\na,2\n");
    let rows: String = sorted("b").lines().filter_map(|line| line.chars().last()).collect();
    assert_eq!(rows, "b4321");
}

#[test]
fn a_constant_takes_the_type_of_its_column() {
    let folder = Folder::with(&[("t.csv", "k\n10\n03\n9\n")]);
    write_keys(&folder, "a", Arc::new(StringArray::from(vec!["10", "03", "9"])));
    for (input, condition, expected) in [
        ("t.csv --types k=int8", "k=03", "03"),
        ("t.csv --types k=int8", "k!=3.0", "10 9"),
        ("t.csv --types k=string", "k>5", "9"),
        ("t.csv", "text(k)>5", "9"),
        ("a.parquet", "k>5", "10 9"),
        ("a.parquet", "k>\"5\"", "9"),
        ("a.parquet", "text(k)>5", "9"),
    ] {
        let rows = folder
            .run(&format!("tenon group {input} --where '{condition}' --order-by 'text(k)' --output-format csv"))
            .ok();
        let keys: Vec<&str> = rows.lines().skip(1).filter_map(|line| line.split(',').next()).collect();
        assert_eq!(keys.join(" "), expected, "{input}: {condition}");
    }
    folder.run("tenon group t.csv --types k=int8 --where 'k!=abc' --order-by k").fails(2, &["not a number"]);
}

#[test]
fn the_key_of_an_outer_join_loses_no_unit_and_no_date() {
    let folder = Folder::new();
    let join = "a.parquet b.parquet --on k --how full --select k --order-by k";
    write_keys(&folder, "a", Arc::new(DurationSecondArray::from(vec![10])));
    write_keys(&folder, "b", Arc::new(DurationMillisecondArray::from(vec![10])));
    folder.joins(&format!("{join} --output-format csv"), "k\n10\n10000\n");

    write_keys(&folder, "a", Arc::new(Date32Array::from(vec![2_932_896])));
    write_keys(&folder, "b", Arc::new(TimestampNanosecondArray::from(vec![1])));
    folder.run(&format!("tenon join {join} -o out.parquet")).ok();
    let rows = folder.run("tenon group out.parquet --order-by k --output-format csv").ok();
    assert_eq!(rows, "k\n1970-01-01T00:00:00.000000001\n9999-12-31\n");
}

#[test]
fn a_declared_string_keeps_the_empty_string_apart_from_null() {
    let folder = Folder::with(&[("t.csv", "k,v\n1,\"\"\n2,\n")]);
    let rows = folder.run("tenon group t.csv --types v=string --order-by k --output-format jsonl").ok();
    assert_eq!(rows, "{\"k\":\"1\",\"v\":\"\"}\n{\"k\":\"2\",\"v\":null}\n");
}

#[test]
fn results_have_types() {
    let folder = Folder::with(&[("t.csv", "day,qty,price\n2026-03-01,2,1.5\n2026-03-01,3,10.25\n")]);
    let group = "tenon group t.csv --by day --agg 'count(),sum(qty),sum(price),max(price),mean(qty)'";
    folder.run(&format!("{group} -o text.parquet")).ok();
    assert_eq!(
        types_in(&folder, "text.parquet"),
        "Utf8; Int64; Decimal128(38, 18); Decimal128(38, 18); Utf8; Decimal128(38, 18)"
    );
    folder.run(&format!("{group} --types 'day=date,qty=int32,price=decimal(9,2)' -o typed.parquet")).ok();
    assert_eq!(
        types_in(&folder, "typed.parquet"),
        "Date32; Int64; Int64; Decimal128(38, 2); Decimal128(9, 2); Decimal128(38, 12)"
    );
    assert_eq!(
        folder.run(&format!("{group} --output-format jsonl")).ok(),
        "{\"day\":\"2026-03-01\",\"count\":2,\"sum_qty\":5,\"sum_price\":11.75,\"max_price\":\"10.25\",\"mean_qty\":2.5}\n"
    );
}

#[test]
fn a_key_from_json_keeps_its_kind() {
    let folder = Folder::with(&[("t.jsonl", "{\"k\":7}\n{\"k\":\"x\"}\n{\"k\":7}\n")]);
    let rows = folder.run("tenon group t.jsonl --by k --agg 'count()' --order-by count --output-format jsonl").ok();
    assert_eq!(rows, "{\"k\":\"x\",\"count\":1}\n{\"k\":7,\"count\":2}\n");
}

#[test]
fn a_sum_that_its_type_cannot_hold_suggests_a_cast() {
    let folder = Folder::with(&[("t.csv", "k,x\na,1e-20\n")]);
    folder.run("tenon group t.csv --by k --agg 'sum(x)' -o out.parquet").fails(3, &["cast("]);
    folder.run("tenon group t.csv --by k --agg 'sum(cast(x as decimal(38,20)))' -o out.parquet").ok();
    assert_eq!(types_in(&folder, "out.parquet"), "Utf8; Decimal128(38, 20)");
}

#[test]
fn a_value_that_does_not_fit_its_declared_type_is_a_bad_row() {
    let folder = Folder::with(&[("b.csv", "k\n1\n")]);
    let numbers =
        [("int8", "128"), ("int64", "1.5"), ("uint8", "-1"), ("decimal(4,2)", "1.234"), ("float32", "16777217")];
    let times =
        [("date", "2026-02-30"), ("timestamp", "2016-12-31 23:59:60"), ("time", "23:59:60"), ("time", "24:00:00")];
    for (data_type, value) in numbers.into_iter().chain(times) {
        folder.write("a.csv", format!("k,v\n1,\n1,{value}\n"));
        let join = format!("a.csv b.csv --on k --types 'v={data_type}'");
        folder.refuses(&join, 3, &["a.csv, line 3", value]);
        assert_eq!(folder.report(&format!("{join} --bad-rows skip"))["left"]["rejected"], 1, "{data_type}");
    }
    folder.refuses("a.csv b.csv --on k --types v=int65", 2, &["\"int65\" is not a type"]);
    folder.refuses("a.csv b.csv --on k --types w=int64", 2, &["\"w\""]);
}

#[test]
fn declared_nulls_are_null_in_typed_outputs() {
    let folder = Folder::with(&[("a.csv", "k,n,s\n007,NA,NA\n"), ("b.csv", "k\n7\n")]);
    let join = "a.csv b.csv --on k --types k=int64 --left-types n=float64 --null NA --output-format jsonl";
    folder.joins(join, "{\"k\":7,\"n\":null,\"s\":null}\n");
}

#[test]
fn a_null_word_never_wins_among_numbers_or_dates() {
    for (low, high) in [("5", "12"), ("2026-01-05", "2026-01-12")] {
        let folder = Folder::with(&[("t.csv", &format!("k,v\na,{low}\na,NA\na,{high}\n"))]);
        for options in ["--agg 'max(v):v'", "--sort-by v:desc --head 1", &format!("--head 9 --where 'v>{low}'")] {
            let group = format!("tenon group t.csv --by k {options}");
            folder.run(&group).fails(3, &["t.csv, line 3", "--null NA"]);
            assert_eq!(folder.run(&format!("{group} --null NA")).ok(), format!("k,v\na,{high}\n"));
        }
    }
    let countries = Folder::with(&[("t.csv", "k,v\na,DE\na,NA\na,FR\na,00\n")]);
    assert_eq!(countries.run("tenon group t.csv --by k --agg 'max(v)'").ok(), "k,max_v\na,NA\n");
}
