//! Random tables of typed columns, which arrow-rs writes as Parquet in random ways and reads back.

use std::sync::Arc;

use arrow_array::types::Int32Type;
use arrow_array::{
    Array, ArrayRef, BinaryArray, Decimal128Array, Float64Array, Int64Array, ListArray, RecordBatch, StringArray,
};
use arrow_cast::cast;
use arrow_cast::display::{ArrayFormatter, FormatOptions};
use arrow_schema::{DataType, TimeUnit};
use bytes::Bytes;
use fastrand::Rng;
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_reader::statistics::StatisticsConverter;
use parquet::basic::Compression;
use parquet::file::properties::{WriterProperties, WriterVersion};

/// A value as arrow-rs prints it.
pub type Cell = Option<String>;

pub struct TypedTable {
    pub columns: Vec<(String, ArrayRef)>,
}

/// Numbers from `0..distinct`, in one of the orders that matter to encodings and to statistics.
pub fn draw_numbers(rng: &mut Rng, rows: usize, distinct: i64) -> Vec<Option<i64>> {
    let null_share = rng.choice([0.0, 0.0, 0.05, 0.6]).unwrap();
    let mut numbers: Vec<_> = (0..rows).map(|_| (rng.f64() >= null_share).then(|| rng.i64(0..distinct))).collect();
    if rng.u8(..3) == 0 {
        numbers.sort();
    }
    numbers
}

/// The numbers as integers, dates or strings, which can all be keys.
pub fn key_column(numbers: &[Option<i64>], kind: usize) -> ArrayRef {
    let integers = Int64Array::from(numbers.to_vec());
    match kind % 4 {
        0 => Arc::new(integers),
        1 => cast(&integers, &DataType::Int32).unwrap(),
        2 => cast(&cast(&integers, &DataType::Int32).unwrap(), &DataType::Date32).unwrap(),
        _ => Arc::new(
            numbers.iter().map(|number| number.map(|number| format!("key {number:07}"))).collect::<StringArray>(),
        ),
    }
}

pub fn draw_column(rng: &mut Rng, rows: usize) -> ArrayRef {
    let distinct = rng.choice([1, 3, 200, 1 << 30]).unwrap();
    let numbers: Vec<_> =
        draw_numbers(rng, rows, distinct).into_iter().map(|number| Some(number? - distinct / 2)).collect();
    let each = || numbers.iter().copied();
    let decimals = |precision, factor: i128| {
        let units: Decimal128Array = each().map(|number| Some(i128::from(number?) * factor)).collect();
        Arc::new(units.with_precision_and_scale(precision, 2).unwrap())
    };
    let floats = |special: [f64; 3]| {
        let float = |number: i64| special.get(number as usize).copied().unwrap_or(number as f64 / 7.0);
        each().map(|number| number.map(float)).collect::<Float64Array>()
    };
    let text = |number: i64| match number.rem_euclid(50) {
        0 => String::new(),
        1 => "é".repeat(100 + number.rem_euclid(90) as usize),
        some => format!("{}{number}", "a common start ".repeat(some as usize % 3)),
    };
    match rng.u8(..14) {
        kind @ 0..3 => key_column(&numbers, kind.into()),
        3 => cast(&Int64Array::from(numbers.clone()), &DataType::Timestamp(TimeUnit::Microsecond, None)).unwrap(),
        4 => decimals(9, 1),
        5 => decimals(18, 1_000_003),
        6 => decimals(30, 10i128.pow(19) + 1),
        7 => Arc::new(floats([-0.0, 0.0, f64::NAN])),
        8 => cast(&floats([0.0, f64::INFINITY, -1e30]), &DataType::Float32).unwrap(),
        9 => Arc::new(each().map(|number| number.map(i64::to_le_bytes)).collect::<BinaryArray>()),
        10 => cast(&Int64Array::from(numbers.clone()), &DataType::Boolean).unwrap(),
        11 => Arc::new(ListArray::from_iter_primitive::<Int32Type, _, _>(
            each().map(|number| Some(vec![Some(number? as i32); number?.rem_euclid(3) as usize])),
        )),
        _ => Arc::new(each().map(|number| number.map(text)).collect::<StringArray>()),
    }
}

pub fn cells(array: &dyn Array) -> Vec<Cell> {
    let formatter = ArrayFormatter::try_new(array, &FormatOptions::new()).unwrap();
    (0..array.len()).map(|row| array.is_valid(row).then(|| formatter.value(row).to_string())).collect()
}

impl TypedTable {
    pub fn to_parquet(&self, rng: &mut Rng) -> Vec<u8> {
        let codecs = [
            Compression::SNAPPY,
            Compression::SNAPPY,
            Compression::ZSTD(Default::default()),
            Compression::UNCOMPRESSED,
        ];
        let properties = WriterProperties::builder()
            .set_compression(rng.choice(codecs).unwrap())
            .set_writer_version(rng.choice([WriterVersion::PARQUET_1_0, WriterVersion::PARQUET_2_0]).unwrap())
            .set_dictionary_enabled(rng.u8(..4) > 0)
            .set_dictionary_page_size_limit(rng.choice([300, 1 << 20]).unwrap())
            .set_write_batch_size(64)
            .set_data_page_row_count_limit(rng.choice([100, 777, 1 << 20]).unwrap())
            .set_max_row_group_row_count(rng.choice([Some(150), Some(2500), None]).unwrap());
        let columns =
            self.columns.iter().map(|(name, array)| (name, array.clone(), array.null_count() > 0 || rng.bool()));
        let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties.build())).unwrap();
        writer.write(&batch).unwrap();
        writer.into_inner().unwrap()
    }
}

/// The rows of a file. It also checks that the statistics of every chunk are those that arrow-rs would give it.
pub fn read_rows(file: Vec<u8>) -> Vec<Vec<Cell>> {
    let open = |file: &Bytes| ParquetRecordBatchReaderBuilder::try_new(file.clone()).unwrap();
    let (file, mut rows) = (Bytes::from(file), Vec::new());
    let whole = open(&file);
    for (index, group) in whole.metadata().row_groups().iter().enumerate() {
        let batch =
            open(&file).with_row_groups(vec![index]).with_batch_size(1 << 20).build().unwrap().next().unwrap().unwrap();
        let columns: Vec<_> = batch.columns().iter().map(|column| cells(column)).collect();
        rows.extend((0..batch.num_rows()).map(|row| columns.iter().map(|column| column[row].clone()).collect()));

        let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(untruncated())).unwrap();
        writer.write(&batch).unwrap();
        let again = open(&writer.into_inner().unwrap().into());
        for (field, values) in
            batch.schema().fields().iter().zip(&columns).filter(|(field, _)| !field.data_type().is_nested())
        {
            let stated = |file: &ParquetRecordBatchReaderBuilder<Bytes>, group| {
                let statistics =
                    StatisticsConverter::try_new(field.name(), file.schema(), file.parquet_schema()).unwrap();
                let bounds = [statistics.row_group_mins([group]), statistics.row_group_maxes([group])];
                let unsigned_zero = |bound: String| if bound == "-0.0" { "0.0".to_owned() } else { bound };
                let bounds = bounds.map(|bound| cells(&bound.unwrap()).remove(0).map(unsigned_zero));
                (bounds, statistics.row_group_null_counts([group]).unwrap().value(0))
            };
            let (ours, theirs) = (stated(&whole, group), stated(&again, again.metadata().row_group(0)));
            // Bounds are left out for a NaN, and left out or cut short for a long string.
            let may_differ = values.iter().flatten().any(|value| value == "NaN" || value.len() > 64);
            assert!(ours == theirs || may_differ && ours.1 == theirs.1, "{field}: {ours:?} {theirs:?}");
        }
    }
    rows
}

fn untruncated() -> WriterProperties {
    WriterProperties::builder().set_statistics_truncate_length(None).build()
}
