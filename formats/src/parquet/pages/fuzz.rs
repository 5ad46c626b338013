//! What must hold for any bytes in a page.

use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::{Compression, Encoding};
use parquet::column::page::Page as StoredPage;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::parser::parse_message_type;
use parquet::schema::types::SchemaDescriptor;

use super::{ChunkEncoder, KnownCodes, Page, PageDecoder, Physical, Sharing};

const COLUMNS: [(&str, Physical); 7] = [
    ("int32 c", Physical::Int32),
    ("int64 c", Physical::Int64),
    ("float c", Physical::Float32),
    ("double c", Physical::Float64),
    ("fixed_len_byte_array(3) c", Physical::Decimal(3)),
    ("binary c", Physical::Text),
    ("binary c", Physical::Binary),
];

/// A dictionary and a data page are either refused, or give values that can be written and read again.
pub fn pages(data: &[u8]) {
    let &[kind, flags, entries, rows, cut, ref rest @ ..] = data else { return };
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let (declaration, physical) = COLUMNS[usize::from(kind) % COLUMNS.len()];
    let (dictionary, body) = rest.split_at(usize::from(cut).min(rest.len()));
    let (buf, num_values) = (Bytes::copy_from_slice(body), u32::from(rows) << if flag(0) { 5 } else { 0 });
    let encoding = if flag(1) { Encoding::RLE_DICTIONARY } else { Encoding::PLAIN };
    let stored = if flag(2) {
        StoredPage::DataPageV2 {
            buf,
            num_values,
            encoding,
            num_nulls: 0,
            num_rows: num_values,
            def_levels_byte_len: (kind / 8).into(),
            rep_levels_byte_len: 0,
            is_compressed: false,
            statistics: None,
        }
    } else {
        let levels = Encoding::RLE;
        StoredPage::DataPage {
            buf,
            num_values,
            encoding,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        }
    };
    let mut decoder = PageDecoder::new(physical, flag(3));
    let (buf, encoding) = (Bytes::copy_from_slice(dictionary), Encoding::PLAIN);
    let _ = decoder.set_dictionary(&StoredPage::DictionaryPage {
        buf,
        num_values: entries.into(),
        encoding,
        is_sorted: false,
    });
    let Ok(Some(page)) = decoder.decode(&stored) else { return };

    let schema = parse_message_type(&format!("message m {{ optional {declaration}; }}")).expect("it is a schema");
    let column = SchemaDescriptor::new(Arc::new(schema)).column(0);
    let mut encoder = ChunkEncoder::new(column, physical, Compression::SNAPPY);
    let mut known = flag(4)
        .then(|| KnownCodes::new(page.values.count, if page.is_coded { Sharing::Dictionary } else { Sharing::Any }));
    let rows = num_values as usize;
    encoder.add(page.values.cells(), &indices_of(&page, rows), known.as_mut()).expect("any values can be written");
    let (bytes, about) = encoder.close().expect("any chunk can be closed");

    let (mut decoder, mut read) = (PageDecoder::new(physical, true), Vec::new());
    for stored in SerializedPageReader::new(Arc::new(bytes), &about, rows, None).expect("it is a chunk") {
        match stored.expect("it is a page") {
            dictionary @ StoredPage::DictionaryPage { .. } => decoder.set_dictionary(&dictionary).expect("it is valid"),
            data => read.extend(values_of(
                &decoder.decode(&data).ok().flatten().expect("it is valid"),
                data.num_values() as usize,
            )),
        }
    }
    assert_eq!(read, values_of(&page, rows));
}

fn indices_of(page: &Page, rows: usize) -> Vec<u32> {
    (0..rows).map(|row| page.index_of(row)).collect()
}

fn values_of(page: &Page, rows: usize) -> Vec<Option<Vec<u8>>> {
    let (cells, mut spans) = (page.values.cells(), Vec::new());
    cells.locate(&indices_of(page, rows), &mut spans);
    spans.into_iter().map(|span| (!span.is_null()).then(|| span.of(cells.bytes).to_vec())).collect()
}
