//! Copies a column chunk from an input to the output without decoding its values.

use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::Page;
use parquet::column::writer::ColumnCloseResult;
use parquet::errors::Result;
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::reader::ChunkReader;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::file::writer::SerializedRowGroupWriter;
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};

use super::file::{FileBytes, guarded};
use super::footer::describe_chunk;

/// Finished pages, and what says where they are.
pub enum RawChunk {
    InMemory(Bytes, ColumnChunkMetaData),
    InFile(FileBytes, ColumnChunkMetaData),
}

impl RawChunk {
    /// `chunk` as one of `column`, if its pages are sound and mean the same there. Otherwise it must be decoded, which
    /// also reports any damage. It is read only once if it fits `room`, which it then takes from.
    pub fn copy(
        file: &FileBytes,
        chunk: &ColumnChunkMetaData,
        column: ColumnDescPtr,
        compression: Compression,
        room: &mut u64,
    ) -> Option<RawChunk> {
        let same_codec = std::mem::discriminant(&compression) == std::mem::discriminant(&chunk.compression());
        let starts_with_dictionary =
            chunk.dictionary_page_offset().is_none_or(|offset| offset < chunk.data_page_offset());
        if !same_codec || !starts_with_dictionary || page_layout(&column) != page_layout(chunk.column_descr()) {
            return None;
        }
        let checked = || -> Result<Option<RawChunk>> {
            let (start, len) = chunk.byte_range();
            let about = chunk
                .statistics()
                .into_iter()
                .cloned()
                .fold(describe_chunk(chunk, column), |about, found| about.set_statistics(found));
            if len > *room {
                let about = about.build()?;
                return Ok(is_sound(file.clone(), &about)?.then(|| RawChunk::InFile(file.clone(), about)));
            }
            *room -= len;
            let about = about.set_dictionary_page_offset(chunk.dictionary_page_offset().map(|_| 0));
            let about = about.set_data_page_offset(chunk.data_page_offset() - start as i64).build()?;
            let bytes = file.get_bytes(start, len as usize)?;
            Ok(is_sound(bytes.clone(), &about)?.then_some(RawChunk::InMemory(bytes, about)))
        };
        guarded("", checked).ok().flatten()
    }

    pub fn append_to<W: Write + Send>(&self, group: &mut SerializedRowGroupWriter<W>, rows: u64) -> Result<()> {
        match self {
            RawChunk::InMemory(bytes, about) => group.append_column(bytes, as_it_is(about, rows)),
            RawChunk::InFile(file, about) => group.append_column(file, as_it_is(about, rows)),
        }
    }
}

/// Reads every page header and verifies every checksum. Encrypted pages fail this, and so do the chunks of early
/// writers whose dictionary the footer does not mention.
fn is_sound(bytes: impl ChunkReader + 'static, about: &ColumnChunkMetaData) -> Result<bool> {
    // Told that they are not compressed, the reader leaves the pages as they are.
    let undecoded =
        describe_chunk(about, about.column_descr_ptr()).set_compression(Compression::UNCOMPRESSED).build()?;
    let (mut values, mut has_dictionary) = (0, false);
    for page in SerializedPageReader::new(Arc::new(bytes), &undecoded, 0, None)? {
        match page? {
            Page::DictionaryPage { .. } => has_dictionary = true,
            data => values += i64::from(data.num_values()),
        }
    }
    Ok(values == about.num_values() && has_dictionary == about.dictionary_page_offset().is_some())
}

/// All that gives a column's pages their meaning. Its name and its id do not.
fn page_layout(column: &ColumnDescriptor) -> impl PartialEq {
    let values = (column.physical_type(), column.type_length(), column.type_precision(), column.type_scale());
    (values, column.converted_type(), column.logical_type_ref(), column.max_def_level(), column.max_rep_level())
}

pub fn as_it_is(chunk: &ColumnChunkMetaData, rows_written: u64) -> ColumnCloseResult {
    let bytes_written = chunk.compressed_size() as u64;
    ColumnCloseResult {
        bytes_written,
        rows_written,
        metadata: chunk.clone(),
        bloom_filter: None,
        column_index: None,
        offset_index: None,
    }
}
