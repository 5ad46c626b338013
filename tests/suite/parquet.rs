//! Parquet whose files differ from each other, come from old writers, or are damaged.

use std::fs;
use std::sync::Arc;

use arrow_array::builder::{Int32Builder, ListBuilder};
use arrow_array::*;
use arrow_schema::Field;
use bytes::Bytes;
use parquet::basic::{ColumnOrder, Compression};
use parquet::data_type::{Int96, Int96Type};
use parquet::file::metadata::{
    ColumnChunkMetaData, FileMetaData, KeyValue, ParquetMetaData, ParquetMetaDataReader, ParquetMetaDataWriter,
};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::parser::parse_message_type;

use crate::harness::parquet::{parquet, parquet_with, snappy};
use crate::harness::{Folder, sorted, table};

fn keys(keys: impl IntoIterator<Item = i32>) -> (&'static str, ArrayRef) {
    ("k", Arc::new(Int32Array::from_iter_values(keys)))
}

fn record(fields: Vec<(&str, ArrayRef)>) -> ArrayRef {
    let field = |(name, array): (&str, ArrayRef)| (Arc::new(Field::new(name, array.data_type().clone(), false)), array);
    Arc::new(StructArray::from(fields.into_iter().map(field).collect::<Vec<_>>()))
}

fn one<T: Array + 'static>(array: T) -> ArrayRef {
    Arc::new(array)
}

fn footer(file: &[u8]) -> ParquetMetaData {
    ParquetMetaDataReader::new().parse_and_finish(&Bytes::copy_from_slice(file)).unwrap()
}

/// The column `v` of the table `t` as JSON, straight from its files and after passing through Parquet in each way.
#[track_caller]
fn assert_values(folder: &Folder, expected: &[&str]) {
    folder.write("all.csv", "k\n1\n2\n3\n");
    let expected: String = expected.iter().map(|value| format!("{{\"v\":{value}}}\n")).collect();
    let values = |table: &str| {
        folder.run(&format!("tenon join {table} all.csv --on k --select v --order-by k --output-format jsonl")).ok()
    };
    assert_eq!(values("t"), expected);
    for join in ["t all.csv", "t all.csv --strategy shuffle", "all.csv t"] {
        folder.run(&format!("tenon join {join} --on k -o out.parquet --overwrite")).ok();
        assert_eq!(values("out.parquet"), expected, "{join}");
    }
}

fn table_of(values: [ArrayRef; 2]) -> Folder {
    let folder = Folder::new();
    (1..)
        .zip(values)
        .for_each(|(k, array)| folder.write(&format!("t/{k}.parquet"), parquet(vec![keys([k]), ("v", array)])));
    folder
}

#[test]
fn types_are_widened_across_files_without_changing_a_value() {
    let decimal = |units: i128, precision, scale| {
        one(Decimal128Array::from(vec![units]).with_precision_and_scale(precision, scale).unwrap())
    };
    for (values, expected) in [
        ([one(Int8Array::from(vec![-1])), one(UInt32Array::from(vec![u32::MAX]))], ["-1", "4294967295"]),
        ([one(Int64Array::from(vec![-1])), one(UInt64Array::from(vec![u64::MAX]))], ["-1", "18446744073709551615"]),
        ([decimal(15, 2, 1), decimal(123_456, 6, 3)], ["1.500", "123.456"]),
        ([one(Float32Array::from(vec![0.5])), one(Float64Array::from(vec![0.1]))], ["0.5", "0.1"]),
        ([one(DurationSecondArray::from(vec![90])), one(DurationMillisecondArray::from(vec![90]))], ["90000", "90"]),
        (
            [one(Time32MillisecondArray::from(vec![1000])), one(Time64MicrosecondArray::from(vec![86_400_000_000]))],
            ["\"00:00:01\"", "\"24:00:00\""],
        ),
        (
            [one(TimestampSecondArray::from(vec![1])), one(TimestampNanosecondArray::from(vec![1]))],
            ["\"1970-01-01T00:00:01\"", "\"1970-01-01T00:00:00.000000001\""],
        ),
        ([one(Float64Array::from(vec![None])), one(StringArray::from(vec!["x"]))], ["null", "\"x\""]),
        ([one(NullArray::new(1)), one(StringArray::from(vec!["x"]))], ["null", "\"x\""]),
    ] {
        assert_values(&table_of(values), &expected);
    }
}

#[test]
fn nested_fields_are_matched_by_name() {
    let number = |value: i32| one(Int32Array::from(vec![value]));
    let listed = |element: ArrayRef| {
        let mut offsets = ListBuilder::new(Int32Builder::new());
        offsets.append_value([None]);
        let field = Arc::new(Field::new("item", element.data_type().clone(), true));
        one(ListArray::new(field, offsets.finish().offsets().clone(), element, None))
    };
    let older = record(vec![("lat", number(48)), ("lon", number(2))]);
    let newer = record(vec![("alt", number(7)), ("lon", one(Int64Array::from(vec![13]))), ("lat", number(52))]);
    let folder = table_of([listed(older), listed(newer)]);
    assert_values(&folder, &[r#"[{"lat":48,"lon":2,"alt":null}]"#, r#"[{"lat":52,"lon":13,"alt":7}]"#]);
}

#[test]
fn a_column_that_some_files_lack_is_null_there_and_the_report_says_so() {
    let folder = Folder::new();
    folder.write("t/1.parquet", parquet(vec![keys([1])]));
    folder.write("t/5.parquet", parquet(vec![("V", one(Date32Array::from(vec![0]))), keys([2])]));
    folder.write("t/3.parquet", "");
    folder.write("t/4.parquet", parquet(vec![keys([3]), ("v", one(Date32Array::from(vec![1])))]));

    assert_values(&folder, &["null", "\"1970-01-01\"", "\"1970-01-02\""]);
    folder
        .run("tenon group t --by k --agg 'count()' -o counts.csv")
        .fails(0, &["null for \"v\" where missing (1 file)"]);
}

#[test]
fn types_with_no_common_one_are_refused() {
    let zoned = TimestampSecondArray::from(vec![1]).with_timezone("UTC");
    for (values, cause) in [
        ([one(Int32Array::from(vec![1])), one(StringArray::from(vec!["1"]))], "no type holds both"),
        ([one(Int64Array::from(vec![1])), one(Float64Array::from(vec![1.0]))], "no type holds both"),
        ([one(TimestampSecondArray::from(vec![1])), one(zoned)], "no type holds both"),
        ([one(DurationNanosecondArray::from(vec![1])), one(DurationSecondArray::from(vec![1 << 40]))], "does not fit"),
        (
            [one(TimestampNanosecondArray::from(vec![1])), one(TimestampMillisecondArray::from(vec![1 << 50]))],
            "does not fit",
        ),
    ] {
        table_of(values).run("tenon group t --order-by k -o out.csv").fails(3, &["t/2.parquet", cause]);
    }
}

/// A file whose one column `v` holds INT96 times, each a Julian day and its nanoseconds, in folders that give `k`.
fn int96_table(times: &[(u32, u64)], keys: &[(&str, &str)]) -> Folder {
    let folder = Folder::new();
    for (k, (day, nanoseconds)) in (1..).zip(times) {
        let schema = Arc::new(parse_message_type("message m { required group v { required int96 t; } }").unwrap());
        let keys = keys.iter().map(|(key, value)| KeyValue::new(format!("org.apache.spark.{key}"), value.to_string()));
        let properties = snappy().set_key_value_metadata(Some(keys.collect())).build();
        let mut file = SerializedFileWriter::new(Vec::new(), schema, Arc::new(properties)).unwrap();
        let mut group = file.next_row_group().unwrap();
        let mut column = group.next_column().unwrap().unwrap();
        let time = Int96::from(vec![*nanoseconds as u32, (nanoseconds >> 32) as u32, *day]);
        column.typed::<Int96Type>().write_batch(&[time], None, None).unwrap();
        column.close().and_then(|()| group.close()).unwrap();
        folder.write(&format!("t/k={k}/0.parquet"), file.into_inner().unwrap());
    }
    folder
}

#[test]
fn int96_times_keep_their_years_their_nanoseconds_their_zone_and_their_calendar() {
    let (year_9999, with_nanoseconds, julian_year_1) = ((5_373_484, 0), (2_440_588, 1), (1_721_424, 0));
    let legacy = [("version", "3.5.0"), ("legacyINT96", ""), ("timeZone", "UTC")];
    for (times, keys, expected) in [
        (&[year_9999][..], &[][..], &["9999-12-31T00:00:00"][..]),
        (&[(2_440_588, 0), with_nanoseconds], &[], &["1970-01-01T00:00:00", "1970-01-01T00:00:00.000000001"]),
        (&[year_9999, julian_year_1], &legacy[..1], &["9999-12-31T00:00:00Z", "0000-12-30T00:00:00Z"]),
        (&[julian_year_1], &legacy, &["0001-01-01T00:00:00Z"]),
    ] {
        let expected: Vec<String> = expected.iter().map(|time| format!("{{\"t\":\"{time}\"}}")).collect();
        assert_values(&int96_table(times, keys), &expected.iter().map(String::as_str).collect::<Vec<_>>());
    }
    let read = "tenon group t --order-by k -o out.csv";
    int96_table(&[year_9999, with_nanoseconds], &[]).run(read).fails(3, &["k=1", "1677 to 2262"]);
    int96_table(&[julian_year_1], &[("version", "2.4.8")]).run(read).fails(3, &["legacy calendar"]);
}

#[test]
fn dates_in_sparks_legacy_calendar_and_infinite_times_keep_their_meaning() {
    let folder = Folder::new();
    let legacy = vec![KeyValue::new("org.apache.spark.legacyDateTime".into(), None)];
    let columns = vec![keys([1, 2]), ("v", one(Date32Array::from(vec![-719_164, i32::MAX])))];
    folder.write("t/0.parquet", parquet_with(columns, snappy().set_key_value_metadata(Some(legacy))));
    assert_values(&folder, &["\"0001-01-01\"", "\"infinity\""]);
    let infinite = [i64::MAX, -i64::MAX].map(|time| one(TimestampMicrosecondArray::from(vec![time])));
    assert_values(&table_of(infinite), &["\"infinity\"", "\"-infinity\""]);
}

#[test]
fn floats_declare_the_order_that_every_reader_knows() {
    let folder = table_of([1.5, f64::NAN].map(|value| one(Float64Array::from(vec![value]))));
    for options in ["", "--split-size 1", "--left-where k=9"] {
        folder.run(&format!("tenon join t t --on k -o out.parquet --overwrite {options}")).ok();
        let footer = footer(&fs::read(folder.path("out.parquet")).unwrap());
        let orders = footer.file_metadata().column_orders().unwrap();
        assert!(orders.len() == 3 && orders.iter().all(|order| matches!(order, ColumnOrder::TYPE_DEFINED_ORDER(_))));
    }
}

/// Replaces a file's footer by one with other chunks, another count of rows and another writer.
fn with_footer(
    pages: &[u8],
    old: &ParquetMetaData,
    rows: i64,
    writer: &str,
    edit: impl Fn(&ColumnChunkMetaData) -> ColumnChunkMetaData,
) -> Vec<u8> {
    let groups = old.row_groups().iter().map(|group| {
        group.clone().into_builder().set_column_metadata(group.columns().iter().map(&edit).collect()).build().unwrap()
    });
    let about = FileMetaData::new(1, rows, Some(writer.into()), None, old.file_metadata().schema_descr_ptr(), None);
    let mut file = pages.to_vec();
    ParquetMetaDataWriter::new(&mut file, &ParquetMetaData::new(about, groups.collect())).finish().unwrap();
    file
}

#[test]
fn the_mistakes_of_old_writers_are_read_past_and_not_passed_on() {
    let columns = || vec![("v", one(StringArray::from(vec!["a", "b"]))), keys([1, 2])];
    let (with_dictionary, plain) =
        (parquet(columns()), parquet_with(columns(), snappy().set_dictionary_enabled(false)));
    let unmentioned = |chunk: &ColumnChunkMetaData, short_by: i64| {
        let builder = chunk
            .clone()
            .into_builder()
            .set_data_page_offset(chunk.byte_range().0 as i64)
            .set_dictionary_page_offset(None);
        builder.set_total_compressed_size(chunk.compressed_size() - short_by).build().unwrap()
    };
    let rewrite = |file: &[u8], rows, writer, edit: &dyn Fn(&ColumnChunkMetaData) -> ColumnChunkMetaData| {
        let (start, len) = footer(file).row_group(0).column(1).byte_range();
        with_footer(&file[..(start + len) as usize], &footer(file), rows, writer, edit)
    };
    for file in [
        rewrite(&plain, 0, "other", &Clone::clone),
        rewrite(&plain, 2, "other", &|chunk| {
            chunk.clone().into_builder().set_dictionary_page_offset(Some(0)).build().unwrap()
        }),
        rewrite(&with_dictionary, 2, "other", &|chunk| unmentioned(chunk, 0)),
        rewrite(&with_dictionary, 2, "parquet-mr", &|chunk| unmentioned(chunk, 13)),
    ] {
        let folder = Folder::new();
        folder.write("t/0.parquet", file);
        assert_values(&folder, &["\"a\"", "\"b\""]);
    }
}

/// One uncompressed page of the keys 1 to 3 with its checksum, which the library's writer cannot add.
fn with_checksum() -> Vec<u8> {
    let settings = snappy().set_compression(Compression::UNCOMPRESSED).set_dictionary_enabled(false);
    let file = parquet_with(vec![("v", one(Int32Array::from(vec![1, 2, 3])))], settings);
    let (start, len) = footer(&file).row_group(0).column(0).byte_range();
    let (header, end) = (&file[start as usize..], (start + len) as usize);
    // The header starts with three small numbers, its type and two sizes, and the checksum is its fourth field.
    let body = &file[end - usize::from(header[3] / 2)..end];
    let checksum = crc32fast::hash(body) as i32;
    let zigzag = (checksum << 1 ^ checksum >> 31) as u32;
    let varint = (0..5).map(|index| (zigzag >> (7 * index)) as u8 & 0x7F | if index < 4 { 0x80 } else { 0 });
    let fields: Vec<u8> = [0x15].into_iter().chain(varint).chain([0x1C]).collect();
    let pages = [&file[..start as usize + 6], &fields, &file[start as usize + 7..end]].concat();
    with_footer(&pages, &footer(&file), 3, "other", |chunk| {
        chunk.clone().into_builder().set_total_compressed_size(len as i64 + 6).build().unwrap()
    })
}

#[test]
fn damage_to_a_page_with_a_checksum_never_changes_a_value() {
    let (folder, whole) = (Folder::with(&[("all.csv", "k\n1\n")]), with_checksum());
    let (start, len) = footer(&whole).row_group(0).column(0).byte_range();
    // `k` comes from a folder, so `v` is only ever copied or only ever decoded.
    let copy = "tenon join t all.csv --on k --select v --compression none -o out.parquet --overwrite";
    let mut refused = 0;
    for at in std::iter::once(None).chain((start..start + len).map(Some)) {
        let mut damaged = whole.clone();
        at.inspect(|&at| damaged[at as usize] ^= 0x55);
        folder.write("t/k=1/0.parquet", damaged);
        for (job, then) in [
            (copy, "tenon group out.parquet --order-by v -o out.csv --overwrite"),
            ("tenon group t --by v --agg 'count()' -o counts.csv --overwrite", "cut -d, -f1 counts.csv >out.csv"),
        ] {
            let ran = folder.run(job);
            if ran.code == 0 {
                folder.run(then).ok();
                assert_eq!(sorted(folder.read("out.csv").lines()), ["1", "2", "3", "v"], "byte {at:?}: {job}");
            } else {
                assert!(at.is_some() && !ran.fails(3, &["t/k=1/0.parquet"]).stderr.contains("panicked"));
                refused += 1;
            }
        }
    }
    assert!(refused >= 2 * 3 * 4, "only {refused} were refused");
}

#[test]
fn a_file_that_is_cut_off_or_encrypted_is_called_so() {
    let whole = parquet(vec![keys([1, 2, 3]), ("v", one(StringArray::from(vec!["a", "b", "c"])))]);
    let folder = Folder::with(&[("all.csv", "k\n1\n2\n3\n")]);
    let mut encrypted = whole.clone();
    let start = footer(&whole).row_group(0).column(1).byte_range().0 as usize;
    encrypted[start..start + 4].copy_from_slice(&46u32.to_le_bytes());
    for (content, cause) in [
        (whole[..whole.len() - 9].to_vec(), "cut off"),
        (whole[..40].to_vec(), "cut off"),
        ([&whole[..whole.len() - 4], b"PARE"].concat(), "its footer is encrypted"),
        (encrypted, "the column \"v\" is encrypted"),
    ] {
        folder.write("bad.parquet", content);
        for output in ["out.csv", "out.parquet"] {
            folder.run(&format!("tenon join bad.parquet all.csv --on k -o {output}")).fails(3, &["bad.parquet", cause]);
        }
    }
    assert_eq!(folder.run("tenon group bad.parquet --by k --agg 'count()' --dry-run").code, 0);
}

/// Ten row groups of a key that rises from 0 to 9,999, except that it is null in ten rows. Only the fourth can be decoded.
fn with_one_readable_group() -> Folder {
    let keys = Int32Array::from_iter((0..10_000).map(|key| Some(key).filter(|key| key % 1000 != 7)));
    let names = StringArray::from_iter_values((0..10_000).map(|key| format!("n{key:04}")));
    let mut file =
        parquet_with(vec![("k", one(keys)), ("name", one(names))], snappy().set_max_row_group_row_count(Some(1000)));
    for (_, group) in footer(&file).row_groups().iter().enumerate().filter(|(index, _)| *index != 3) {
        for (start, len) in group.columns().iter().map(|chunk| chunk.byte_range()) {
            file[start as usize..][..len as usize].fill(0xFF);
        }
    }
    let folder = Folder::new();
    folder.write(
        "few.parquet",
        parquet(vec![("k", one(Int64Array::from(vec![3001, 3999]))), ("v", one(StringArray::from(vec!["a", "b"])))]),
    );
    folder.write("t.parquet", file);
    folder
}

#[test]
fn row_groups_that_a_filter_rules_out_are_counted_and_not_read() {
    let folder = with_one_readable_group();
    for filters in ["--where k=3001", "--where name=n3001", "--where 'name>n3000' --where 'k<=3001'"] {
        let group = format!("tenon group t.parquet --by k {filters} --output-format csv --report r.json --overwrite");
        assert_eq!(folder.run(&group).ok(), "k,name\n3001,n3001\n");
        assert_eq!(folder.json("r.json")["tables"][0]["filtered"], 9999, "{filters}");
    }
    folder.run("tenon group t.parquet --by k --where k=4000 --output-format csv").fails(3, &["t.parquet"]);
}

#[test]
fn row_groups_outside_the_build_sides_keys_are_read_only_if_their_rows_are_needed() {
    let folder = with_one_readable_group();
    let join = "tenon join t.parquet few.parquet --on k --output-format csv";
    assert_eq!(folder.run(&format!("{join} --report r.json")).ok(), "k,name,v\n3001,n3001,a\n3999,n3999,b\n");
    let counts = &folder.json("r.json")["left"];
    assert_eq!(
        ["read", "matched", "unmatched", "null_key"].map(|name| counts[name].as_u64().unwrap()),
        [10_000, 2, 9988, 10]
    );
    for option in ["--how left", "--unmatched-left lost.csv"] {
        folder.run(&format!("{join} {option}")).fails(3, &["t.parquet"]);
    }
}

#[test]
fn a_long_value_that_many_rows_share_crosses_a_shuffle_once_for_each_frame() {
    let long = "x".repeat(20_000);
    let values =
        StringArray::from_iter_values((0..3000).map(|row| if row < 1000 { row.to_string() } else { long.clone() }));
    let folder = Folder::with(&[("all.csv", &table("k", 3000, |row| row.to_string()))]);
    folder.write("t.parquet", parquet(vec![keys(0..3000), ("v", one(values))]));
    for strategy in ["broadcast", "shuffle"] {
        let join = "tenon join t.parquet all.csv --on k --how semi -o out.parquet --overwrite --report r.json";
        folder.run(&format!("{join} --strategy {strategy} --memory-limit 64MiB")).ok();
        assert!(folder.json("r.json")["shuffle_bytes"].as_u64().unwrap() < 1 << 20);
        let totals = "tenon group out.parquet --by v --agg 'count()' --where 'k>=1000' --output-format csv";
        assert!(folder.run(totals).ok() == format!("v,count\n{long},2000\n"));
    }
}
