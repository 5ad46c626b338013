//! Reads one column of a row group from front to back, and decodes only the pages that are asked for.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::ArrayRef;
use parquet::arrow::arrow_reader::ParquetRecordBatchReader;
use parquet::column::page::PageReader;
use parquet::errors::{ParquetError, Result};
use parquet::file::serialized_reader::SerializedPageReader;

use super::convert::convert;
use super::file::FileBytes;
use super::pages::{Page, PageDecoder};
use super::row_group::RowGroup;
use super::types::ColumnType;

/// The library decodes this many rows at a time.
const ARRAY_ROWS: usize = 2048;

/// Some neighbouring rows of a column.
pub enum Segment {
    Page(Page),
    /// The library has decoded them, and they have been converted to the wanted type.
    Array(ArrayRef),
}

pub struct ColumnReader {
    group: Arc<RowGroup>,
    field: usize,
    pub kind: ColumnType,
    decoder: Decoder,
    /// The rows of the current segment.
    rows: Range<usize>,
    /// `None` until the segment is decoded.
    segment: Option<Segment>,
}

enum Decoder {
    Pages(Box<SerializedPageReader<FileBytes>>, PageDecoder),
    /// It is created for the first row that is wanted.
    Library(Option<ParquetRecordBatchReader>),
}

impl ColumnReader {
    /// Reads `field` as `kind`. Without `allows_pages`, every segment is an array.
    pub fn new(group: &Arc<RowGroup>, field: usize, kind: &ColumnType, allows_pages: bool) -> Result<Self> {
        let decoder = match group.flat_chunk(field, kind).filter(|_| allows_pages) {
            Some((chunk, physical)) => Decoder::Pages(
                Box::new(SerializedPageReader::new(Arc::new(group.file.bytes.clone()), chunk, group.rows(), None)?),
                PageDecoder::new(physical, chunk.column_descr().max_def_level() > 0),
            ),
            None => Decoder::Library(None),
        };
        Ok(ColumnReader { group: group.clone(), field, kind: kind.clone(), decoder, rows: 0..0, segment: None })
    }

    /// Moves on to the segment that holds `row`, decodes it, and returns its rows.
    pub fn seek(&mut self, row: usize) -> Result<Range<usize>> {
        while self.segment.is_none() || self.rows.end <= row {
            // Its memory is free again before the next one needs some.
            self.segment = None;
            self.read_next(row)?;
        }
        Ok(self.rows.clone())
    }

    /// The segment that `seek` has found, and its first row.
    pub fn segment(&self) -> Option<(&Segment, usize)> {
        Some((self.segment.as_ref()?, self.rows.start))
    }

    /// Reads one more page or array. A page that ends before `wanted_row` is skipped by its header.
    fn read_next(&mut self, wanted_row: usize) -> Result<()> {
        let too_few = || ParquetError::General("a column has fewer rows than its row group".into());
        let start = self.rows.end;
        match &mut self.decoder {
            Decoder::Pages(pages, decoder) => {
                let header = pages.peek_next_page()?.ok_or_else(too_few)?;
                if header.is_dict {
                    return decoder.set_dictionary(&pages.get_next_page()?.ok_or_else(too_few)?);
                }
                self.rows = start..start + header.num_levels.ok_or_else(too_few)?;
                if self.rows.end <= wanted_row {
                    return pages.skip_next_page();
                }
                self.segment = decoder.decode(&pages.get_next_page()?.ok_or_else(too_few)?)?.map(Segment::Page);
                if self.segment.is_none() {
                    self.decoder = Decoder::Library(None);
                }
            }
            Decoder::Library(none @ None) => {
                let reading = self.group.file.read(self.group.index, &[self.field]).with_batch_size(ARRAY_ROWS);
                *none = Some(if wanted_row > 0 { reading.with_offset(wanted_row) } else { reading }.build()?);
                self.rows = wanted_row..wanted_row;
            }
            Decoder::Library(Some(arrays)) => {
                let decoded = arrays.next().ok_or_else(too_few)??;
                self.rows = start..start + decoded.num_rows();
                if self.rows.end > wanted_row {
                    let (_, own) = &self.group.file.columns[self.field];
                    self.segment = Some(Segment::Array(convert(decoded.column(0), own, &self.kind)?));
                }
            }
        }
        Ok(())
    }
}
