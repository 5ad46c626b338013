//! Where a footer must differ from what the library reads or writes.

use std::io::{self, BufWriter, Write};
use std::sync::Arc;

use parquet::basic::{ConvertedType, Type as PhysicalType};
use parquet::errors::{ParquetError, Result};
use parquet::file::metadata::{
    ColumnChunkMetaData, ColumnChunkMetaDataBuilder, FileMetaData, ParquetMetaData, RowGroupMetaData,
};
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use parquet::schema::types::{ColumnDescPtr, SchemaDescriptor, Type, TypePtr};

/// A key that has no value gives the empty string.
pub fn value_of<'a>(about: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let entry = about.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

/// The footer with which the library reads a file whole and exactly, if that is not the file's own.
///
/// INT96 times and intervals become plain 12-byte values, which are encoded alike. Three mistakes of old writers are
/// corrected: a row count of 0, a dictionary at offset 0, and chunk sizes that leave out the dictionary's header.
pub fn for_reading(metadata: &ParquetMetaData, footer_start: u64) -> Result<Option<ParquetMetaData>> {
    let about = metadata.file_metadata();
    let rows = metadata.row_groups().iter().map(RowGroupMetaData::num_rows).fold(0, i64::saturating_add);
    let chunks = || metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
    let has_short_sizes = about.created_by() == Some("parquet-mr");
    let needs_change = rows != about.num_rows()
        || has_short_sizes
        || chunks().any(|chunk| chunk.dictionary_page_offset() == Some(0))
        || about.schema_descr().columns().iter().any(|leaf| is_read_as_bytes(leaf.self_type()));
    if !needs_change {
        return Ok(None);
    }

    let dictionary_of = |chunk: &ColumnChunkMetaData| chunk.dictionary_page_offset().filter(|&offset| offset > 0);
    let start_of = |chunk: &ColumnChunkMetaData| dictionary_of(chunk).unwrap_or(chunk.data_page_offset());
    let mut starts: Vec<i64> = chunks().map(start_of).chain([footer_start as i64]).collect();
    starts.sort_unstable();
    let schema = Arc::new(SchemaDescriptor::new(with_raw_leaves(&about.schema_descr().root_schema_ptr())?));
    let mut groups = Vec::new();
    for group in metadata.row_groups() {
        let mut columns = Vec::new();
        for (chunk, leaf) in group.columns().iter().zip(schema.columns()) {
            let next = starts.get(starts.partition_point(|&start| start <= start_of(chunk))).copied();
            let size = match next.filter(|_| has_short_sizes) {
                Some(next) => next - start_of(chunk),
                None => chunk.compressed_size(),
            };
            let described = describe_chunk(chunk, leaf.clone()).set_dictionary_page_offset(dictionary_of(chunk));
            columns.push(described.set_total_compressed_size(size).build()?);
        }
        groups.push(
            RowGroupMetaData::builder(schema.clone())
                .set_num_rows(group.num_rows())
                .set_column_metadata(columns)
                .build()?,
        );
    }
    let (writer, entries) = (about.created_by().map(String::from), about.key_value_metadata().cloned());
    Ok(Some(ParquetMetaData::new(FileMetaData::new(about.version(), rows, writer, entries, schema, None), groups)))
}

fn is_read_as_bytes(leaf: &Type) -> bool {
    leaf.get_physical_type() == PhysicalType::INT96 || leaf.get_basic_info().converted_type() == ConvertedType::INTERVAL
}

fn with_raw_leaves(node: &TypePtr) -> Result<TypePtr> {
    Ok(match &**node {
        Type::GroupType { basic_info, fields } => {
            let fields = fields.iter().map(with_raw_leaves).collect::<Result<_>>()?;
            Arc::new(Type::GroupType { basic_info: basic_info.clone(), fields })
        }
        leaf if is_read_as_bytes(leaf) => {
            let raw = Type::primitive_type_builder(leaf.name(), PhysicalType::FIXED_LEN_BYTE_ARRAY).with_length(12);
            Arc::new(raw.with_repetition(leaf.get_basic_info().repetition()).build()?)
        }
        _ => node.clone(),
    })
}

/// The same pages as a chunk of `column`, without statistics.
pub fn describe_chunk(chunk: &ColumnChunkMetaData, column: ColumnDescPtr) -> ColumnChunkMetaDataBuilder {
    ColumnChunkMetaData::builder(column)
        .set_compression(chunk.compression())
        .set_encodings_mask(*chunk.encodings_mask())
        .set_num_values(chunk.num_values())
        .set_total_compressed_size(chunk.compressed_size())
        .set_total_uncompressed_size(chunk.uncompressed_size())
        .set_data_page_offset(chunk.data_page_offset())
        .set_dictionary_page_offset(chunk.dictionary_page_offset())
}

/// Writes a file whose every column declares `TYPE_DEFINED_ORDER`.
///
/// The library declares `IEEE_754_TOTAL_ORDER` for floats, and has no setting for it. Polars 1.41 cannot open such a
/// file, and other readers ignore its statistics. Those statistics are valid in the older order too.
pub struct FileWriter<W: Write + Send>(SerializedFileWriter<FooterTrap<W>>);

/// Passes on what is written until it is told to keep it.
pub struct FooterTrap<W: Write> {
    /// The library copies chunks in pieces of 8 KiB, and a system call for each would take longer than the copy.
    out: BufWriter<W>,
    footer: Option<Vec<u8>>,
}

impl<W: Write + Send> FileWriter<W> {
    pub fn new(out: W, schema: TypePtr, properties: WriterPropertiesPtr) -> Result<Self> {
        let out = BufWriter::with_capacity(256 << 10, out);
        SerializedFileWriter::new(FooterTrap { out, footer: None }, schema, properties).map(FileWriter)
    }

    pub fn next_row_group(&mut self) -> Result<SerializedRowGroupWriter<'_, FooterTrap<W>>> {
        self.0.next_row_group()
    }

    pub fn finish(mut self) -> Result<W> {
        // In Thrift's compact form, an order is the header of a union's field, then the ends of two structs.
        const TYPE_DEFINED_ORDER: [u8; 3] = [0x1C, 0, 0];
        const IEEE_754_TOTAL_ORDER: [u8; 3] = [0x2C, 0, 0];
        // The orders are the footer's last field. Its end, its length and the magic bytes follow.
        const AFTER_ORDERS: usize = 1 + 4 + 4;

        let columns = self.0.schema_descr().num_columns();
        self.0.flush()?;
        self.0.inner_mut().footer = Some(Vec::new());
        let FooterTrap { mut out, footer } = self.0.into_inner()?;
        let mut footer = footer.unwrap_or_default();
        let end = footer.len() - AFTER_ORDERS;
        for order in footer[end - 3 * columns..end].as_chunks_mut().0 {
            if ![TYPE_DEFINED_ORDER, IEEE_754_TOTAL_ORDER].contains(order) {
                return Err(ParquetError::General("the footer does not end with the column orders".to_owned()));
            }
            *order = TYPE_DEFINED_ORDER;
        }
        out.write_all(&footer)?;
        out.flush()?;
        Ok(out.into_inner().map_err(io::IntoInnerError::into_error)?)
    }
}

impl<W: Write> Write for FooterTrap<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.footer {
            Some(footer) => footer.write(bytes),
            None => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
