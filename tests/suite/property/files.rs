//! Random tables, written and read back in every format by other libraries. Null is the empty string here.

use std::fs::File;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, Int64Array, StringArray};
use arrow_schema::DataType;

use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;

use proptest::prelude::*;
use proptest::sample::select;
use serde_json::{Map, Value};
use tenon_model::{Format, Input, JobSpec, Output, Role, TableSpec};

use super::compare;
use crate::harness::Folder;
use crate::harness::parquet::{parquet_with, snappy};

pub type Row = Vec<String>;

/// Two key columns, a whole number, and anything.
pub const NAMES: [&str; 4] = ["k1", "k2", "n", "v"];
const KEYS: [&str; 9] = ["a", "a", "a", "b", "ab", "", "007", "7", "x,\"y\"\n"];
const VALUES: [&str; 14] =
    ["", "1.50", "NB", "\"", "a,b;c|d", "\n", "\r\n", "x\ry", "\ta", " é ", "\"q\"\n1,2,3\n", "\n\"\n", "-2e1", "\\"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Delimited(u8),
    Json,
    Parquet,
}

#[derive(Clone, Debug)]
pub struct Table {
    pub rows: Vec<Row>,
    pub kind: Kind,
    /// For text: CRLF, and every field in quotes.
    ornate: bool,
    files: usize,
}

pub fn kinds() -> impl Strategy<Value = Kind> {
    prop_oneof![3 => select(&b",,;|\t"[..]).prop_map(Kind::Delimited), 1 => Just(Kind::Json), 2 => Just(Kind::Parquet)]
}

pub fn tables(most_rows: usize) -> impl Strategy<Value = Table> {
    let key = || prop_oneof![2 => select(&KEYS[..]).prop_map(String::from), 1 => (0..30).prop_map(|number| format!("k{number}"))];
    let number = prop_oneof![8 => (-3..12i64).prop_map(|number| number.to_string()), 1 => Just(String::new())];
    let row = (key(), key(), number, select(&VALUES[..])).prop_map(|(a, b, c, d)| vec![a, b, c, d.into()]);
    let rows = prop_oneof![prop::collection::vec(row.clone(), 0..6), prop::collection::vec(row, 0..most_rows)];
    (rows, kinds(), any::<bool>(), 1..4usize).prop_map(|(rows, kind, ornate, files)| {
        // JSON Lines without a row have no columns either.
        Table { kind: if rows.is_empty() && kind == Kind::Json { Kind::Parquet } else { kind }, rows, ornate, files }
    })
}

impl Table {
    pub fn write(&self, folder: &Folder, name: &str) -> TableSpec {
        let per_file = self.rows.len().div_ceil(self.files).max(1);
        for file in 0..self.files {
            let rows: Vec<Row> = self.rows.iter().skip(file * per_file).take(per_file).cloned().collect();
            let (extension, bytes) = match self.kind {
                Kind::Delimited(delimiter) => ("txt", self.as_text(&rows, delimiter)),
                Kind::Json => ("jsonl", as_json(&rows)),
                Kind::Parquet => ("parquet", as_parquet(&rows)),
            };
            folder.write(&format!("{name}/{file}.{extension}"), bytes);
        }
        let mut table = TableSpec {
            inputs: vec![Input::Path(folder.path(name).to_str().unwrap().to_owned())],
            ..TableSpec::default()
        };
        table.reading.quote = Some("\"".into());
        table
    }

    fn as_text(&self, rows: &[Row], delimiter: u8) -> Vec<u8> {
        let mut text = Vec::new();
        for row in std::iter::once(&NAMES.map(String::from).to_vec()).chain(rows) {
            // Unquoted, a row of empty fields is a blank line.
            let quote_all = self.ornate || row.iter().all(String::is_empty);
            let mut builder = csv::WriterBuilder::new();
            builder.delimiter(delimiter).quote_style(if quote_all {
                csv::QuoteStyle::Always
            } else {
                csv::QuoteStyle::Necessary
            });
            builder.terminator(csv::Terminator::CRLF).from_writer(&mut text).write_record(row).unwrap();
            if !self.ornate {
                text.remove(text.len() - 2);
            }
        }
        text
    }
}

fn as_json(rows: &[Row]) -> Vec<u8> {
    let value = |name: &str, text: &String| match name {
        _ if text.is_empty() => Value::Null,
        "n" => text.parse().unwrap(),
        _ => text.as_str().into(),
    };
    let object = |row: &Row| {
        NAMES.iter().zip(row).map(|(name, text)| (name.to_string(), value(name, text))).collect::<Map<_, _>>()
    };
    rows.iter().flat_map(|row| format!("{}\n", Value::from(object(row))).into_bytes()).collect()
}

fn as_parquet(rows: &[Row]) -> Vec<u8> {
    let column = |index: usize| -> ArrayRef {
        let values = rows.iter().map(|row| Some(row[index].as_str()).filter(|text| !text.is_empty()));
        if NAMES[index] == "n" {
            Arc::new(values.map(|text| text?.parse().ok()).collect::<Int64Array>())
        } else {
            Arc::new(values.collect::<StringArray>())
        }
    };
    let columns = (0..NAMES.len()).map(|index| (NAMES[index], column(index))).collect();
    parquet_with(columns, snappy().set_max_row_group_row_count(Some(6)))
}

impl Kind {
    /// The documented order of a column of strings. Parquet's are known to be strings; text may hold numbers.
    pub fn compare_strings(self, a: &str, b: &str, descending: bool) -> std::cmp::Ordering {
        if self != Kind::Parquet {
            return compare(a, b, descending);
        }
        a.is_empty().cmp(&b.is_empty()).then(if descending { b.cmp(a) } else { a.cmp(b) })
    }
    /// Has a job write its rows to the file `out` in this format.
    pub fn choose_for(self, spec: &mut JobSpec, folder: &Folder) {
        spec.outputs.insert(Role::Rows, output(folder, "out"));
        spec.writing.quote = Some("\"".into());
        match self {
            Kind::Delimited(delimiter) => spec.writing.delimiter = Some(char::from(delimiter).into()),
            Kind::Json => spec.writing.format = Some(Format::JsonLines),
            Kind::Parquet => spec.writing.format = Some(Format::Parquet),
        }
    }

    pub fn read(self, folder: &Folder, name: &str) -> Vec<Row> {
        match self {
            Kind::Delimited(delimiter) => {
                let reader = csv::ReaderBuilder::new().delimiter(delimiter).from_path(folder.path(name)).unwrap();
                reader.into_records().map(|row| row.unwrap().iter().map(String::from).collect()).collect()
            }
            Kind::Json => {
                let text = |value: &Value| {
                    value
                        .as_str()
                        .map_or_else(|| if value.is_null() { String::new() } else { value.to_string() }, String::from)
                };
                folder
                    .read(name)
                    .lines()
                    .map(|line| serde_json::from_str::<Map<_, _>>(line).unwrap().values().map(text).collect())
                    .collect()
            }
            Kind::Parquet => {
                let batches = ParquetRecordBatchReaderBuilder::try_new(File::open(folder.path(name)).unwrap())
                    .unwrap()
                    .build()
                    .unwrap();
                let rows = batches.map(Result::unwrap).flat_map(|batch| {
                    let columns: Vec<ArrayRef> = batch
                        .columns()
                        .iter()
                        .map(|column| match column.data_type() {
                            // The only decimals here are sums of whole numbers.
                            DataType::Decimal128(..) => arrow_cast::cast(column, &DataType::Int64).unwrap(),
                            _ => column.clone(),
                        })
                        .map(|column| arrow_cast::cast(&column, &DataType::Utf8).unwrap())
                        .collect();
                    (0..batch.num_rows()).map(move |row| {
                        columns.iter().map(|column| column.as_string::<i32>().value(row).to_owned()).collect()
                    })
                });
                rows.collect()
            }
        }
    }
}

pub fn output(folder: &Folder, name: &str) -> Output {
    Output::Path(folder.path(name).to_str().unwrap().to_owned())
}
