//! The schema and the settings of a Parquet output, and so of each of its pieces.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use arrow_schema::{Schema, SchemaRef};
use parquet::arrow::arrow_writer::ArrowRowGroupWriterFactory;
use parquet::basic::{Compression, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::ParquetMetaDataReader;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescPtr;
use tenon_model::Codec;
use tenon_storage::{Delivery, StagedPiece};

use super::copy::as_it_is;
use super::file::read_schema;
use super::footer::FileWriter;
use super::pages::{ChunkEncoder, Physical};
use super::types::ColumnType;

/// A column with more distinct values than fit in this gains little from a dictionary, and is slow to build one.
const DICTIONARY_BYTES: usize = 256 << 10;

/// What all threads share of one Parquet output.
pub struct OutputSchema {
    pub(super) parquet_schema: SchemaDescPtr,
    pub(super) types: Vec<ColumnType>,
    schema: SchemaRef,
    pub(super) compression: Compression,
    properties: Arc<WriterProperties>,
    pub(super) factory: ArrowRowGroupWriterFactory,
    /// For each output column, the probe table's column that it is taken from, if any.
    pub(super) passed_through: Vec<Option<usize>>,
    /// For each column, the index of its first leaf. One extra entry marks the end.
    first_leaves: Vec<usize>,
}

impl OutputSchema {
    /// `empty` is the output with no rows.
    pub fn new(empty: &[u8], codec: Codec, passed_through: &[Option<usize>]) -> Result<OutputSchema> {
        let (about, columns) = read_schema(empty)?;
        let arrow_schema =
            Arc::new(Schema::new(columns.iter().map(|(name, kind)| kind.field(name)).collect::<Vec<_>>()));
        let compression = match codec {
            Codec::Snappy => Compression::SNAPPY,
            Codec::Gzip => Compression::GZIP(Default::default()),
            Codec::Zstd => Compression::ZSTD(ZstdLevel::try_new(3)?),
            Codec::Lz4 => Compression::LZ4_RAW,
            Codec::Brotli => Compression::BROTLI(Default::default()),
            Codec::None | Codec::Bzip2 => Compression::UNCOMPRESSED,
        };
        // Copied chunks come without a page index, and a file has one for all of its chunks or none.
        let properties = WriterProperties::builder()
            .set_compression(compression)
            .set_statistics_enabled(EnabledStatistics::Chunk)
            .set_offset_index_disabled(true)
            .set_dictionary_page_size_limit(DICTIONARY_BYTES)
            .set_key_value_metadata(about.key_value_metadata().cloned());
        let (properties, schema) = (Arc::new(properties.build()), about.schema_descr_ptr());
        let template = SerializedFileWriter::new(std::io::sink(), schema.root_schema_ptr(), properties.clone())?;
        let factory = ArrowRowGroupWriterFactory::try_new(&template, arrow_schema.clone())?;
        let roots: Vec<usize> = (0..schema.num_columns()).map(|leaf| schema.get_column_root_idx(leaf)).collect();
        let width = columns.len();
        let first_leaves = (0..=width).map(|column| roots.partition_point(|&root| root < column)).collect();
        let passed_through = (0..width).map(|column| passed_through.get(column).copied().flatten()).collect();
        let types = columns.into_iter().map(|(_, kind)| kind).collect();
        Ok(OutputSchema {
            parquet_schema: schema,
            types,
            schema: arrow_schema,
            properties,
            compression,
            factory,
            passed_through,
            first_leaves,
        })
    }

    pub fn passed_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.types.len()).filter(|&column| self.passed_through[column].is_some())
    }

    /// The columns that a rendered row has cells for, since they do not pass through.
    pub fn rendered_columns(&self) -> Vec<usize> {
        (0..self.types.len()).filter(|&column| self.passed_through[column].is_none()).collect()
    }

    /// How a column is stored, unless the library must write it.
    pub(super) fn physical(&self, column: usize) -> Option<Physical> {
        let leaf = self.parquet_schema.columns().get(self.first_leaves[column])?;
        Physical::of(leaf, self.schema.field(column).data_type()).filter(|_| ChunkEncoder::supports(self.compression))
    }

    pub fn open<W: Write + Send>(&self, out: W) -> Result<FileWriter<W>> {
        FileWriter::new(out, self.parquet_schema.root_schema_ptr(), self.properties.clone())
    }

    pub(super) fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    pub(super) fn leaves(&self, column: usize) -> std::ops::Range<usize> {
        self.first_leaves[column]..self.first_leaves[column + 1]
    }
}

/// Makes one file of an output's pieces, without decoding them.
pub fn merge_pieces(delivery: &Delivery, out: &mut (dyn Write + Send)) -> std::io::Result<()> {
    concatenate(&delivery.empty, delivery.pieces.iter().map(StagedPiece::open), out).map_err(io_error)
}

fn concatenate(
    empty: &[u8],
    pieces: impl Iterator<Item = std::io::Result<File>>,
    out: impl Write + Send,
) -> Result<()> {
    let mut whole = OutputSchema::new(empty, Codec::None, &[])?.open(out)?;
    for piece in pieces {
        let piece = piece?;
        for about in ParquetMetaDataReader::new().parse_and_finish(&piece)?.row_groups() {
            let mut group = whole.next_row_group()?;
            about
                .columns()
                .iter()
                .try_for_each(|chunk| group.append_column(&piece, as_it_is(chunk, about.num_rows() as u64)))?;
            group.close()?;
        }
    }
    whole.finish().map(drop)
}

/// The error that the library's writer met, without its wrapping.
pub fn io_error(error: ParquetError) -> std::io::Error {
    match error {
        ParquetError::External(cause) => cause.downcast().map_or_else(std::io::Error::other, |error| *error),
        other => std::io::Error::other(other),
    }
}
