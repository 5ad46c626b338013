//! Column types, and the schema of an output.

use std::fmt;
use std::sync::Arc;

use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata, parquet_to_arrow_schema};
use parquet::basic::{Repetition, Type as PhysicalType};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::{Type, TypePtr};
use tenon_model::{Cast, Failure, Result, quoted};

use super::file::ParquetFile;

/// The type of a column of any format. Those that are not Parquet are text.
#[derive(Clone, Debug)]
pub struct ColumnType {
    /// What the engine works with.
    plain: DataType,
    /// What its writer called it.
    hinted: Field,
    stored: Option<TypePtr>,
}

impl ColumnType {
    pub fn text() -> Self {
        Self::simple(DataType::Utf8)
    }

    pub fn int64() -> Self {
        Self::simple(DataType::Int64)
    }

    fn simple(plain: DataType) -> Self {
        ColumnType { hinted: Field::new("", plain.clone(), true), plain, stored: None }
    }

    /// Each field of a file, with its name.
    pub(crate) fn of_file(file: &ParquetFile) -> Vec<(String, ColumnType)> {
        let (plain, about) = (file.metadata.schema(), file.metadata.metadata().file_metadata());
        let hinted = parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata()).ok();
        let stored = about.schema_descr().root_schema().get_fields();
        let columns = plain.fields().iter().zip(stored).enumerate().map(|(index, (field, stored))| {
            let is_old_timestamp = stored.is_primitive() && stored.get_physical_type() == PhysicalType::INT96;
            let hinted = hinted
                .as_ref()
                .and_then(|schema| schema.fields().get(index))
                .filter(|_| !is_old_timestamp)
                .unwrap_or(field);
            (
                field.name().clone(),
                ColumnType {
                    plain: field.data_type().clone(),
                    hinted: Field::clone(hinted),
                    stored: Some(stored.clone()),
                },
            )
        });
        columns.collect()
    }

    /// Takes in the same column of another file. Returns false if its type differs.
    pub(crate) fn absorb(&mut self, other: &ColumnType) -> bool {
        self.hinted.set_nullable(self.hinted.is_nullable() || other.hinted.is_nullable());
        self.plain.equals_datatype(&other.plain)
    }

    pub fn is_text(&self) -> bool {
        self.plain == DataType::Utf8
    }

    pub fn is_floating(&self) -> bool {
        self.plain.is_floating()
    }

    /// The type of a column that holds the values of both, and how they get there.
    pub fn shared_with(&self, other: &ColumnType) -> (ColumnType, Cast) {
        let fits_int64 = |kind: &DataType| kind.is_integer() && *kind != DataType::UInt64;
        if self.plain == other.plain {
            (self.clone(), Cast::None)
        } else if fits_int64(&self.plain) && fits_int64(&other.plain) {
            (Self::int64(), Cast::ToInt64)
        } else {
            (Self::text(), Cast::ToText)
        }
    }

    /// The input's own Parquet type, if values can be written in it. Only then can its pages be copied.
    fn reused(&self, name: &str, nullable: bool, converted: &Type) -> Option<Type> {
        let Type::PrimitiveType { basic_info, physical_type, type_length, scale, precision } =
            &**self.stored.as_ref()?
        else {
            return None;
        };
        let writable = match (&self.plain, *physical_type) {
            _ if basic_info.repetition() == Repetition::REPEATED => false,
            // The writer always uses the fewest bytes that hold the digits and a sign.
            (DataType::Decimal128(digits, _) | DataType::Decimal256(digits, _), PhysicalType::FIXED_LEN_BYTE_ARRAY) => {
                f64::from(*type_length) == ((f64::from(*digits) * std::f64::consts::LOG2_10 + 1.0) / 8.0).ceil()
            }
            (DataType::Decimal128(..), PhysicalType::INT32 | PhysicalType::INT64) => true,
            (_, physical) => converted.is_primitive() && converted.get_physical_type() == physical,
        };
        let repetition = if nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
        let builder =
            Type::primitive_type_builder(name, *physical_type).with_repetition(repetition).with_length(*type_length);
        let builder = builder
            .with_converted_type(basic_info.converted_type())
            .with_logical_type(basic_info.logical_type_ref().cloned());
        builder.with_precision(*precision).with_scale(*scale).build().ok().filter(|_| writable)
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.plain.fmt(f)
    }
}

pub struct OutputField {
    pub name: String,
    pub kind: ColumnType,
    /// An outer join may leave it out.
    pub may_be_missing: bool,
}

/// A Parquet file of these columns and no rows. It is also how a plan carries the schema to the workers.
pub fn empty_file(fields: &[OutputField]) -> Result<Vec<u8>> {
    let unwritable = |name: &str, cause: &dyn fmt::Display| {
        Failure::usage(format!(
            "the column {} cannot be written as Parquet ({cause}); leave it out with --select",
            quoted(name)
        ))
    };
    let (mut stored, mut hinted) = (Vec::new(), Vec::new());
    for OutputField { name, kind, may_be_missing } in fields {
        if !RowConverter::supports_fields(&[SortField::new(kind.plain.clone())]) {
            return Err(unwritable(name, kind));
        }
        let nullable = *may_be_missing || kind.hinted.is_nullable();
        let converted =
            ArrowSchemaConverter::new().convert(&Schema::new(vec![Field::new(name, kind.plain.clone(), nullable)]));
        let converted = converted.map_err(|error| unwritable(name, &error))?.root_schema().get_fields()[0].clone();
        stored.push(kind.reused(name, nullable, &converted).map_or(converted, Arc::new));
        let mut hint = kind.hinted.clone().with_name(name).with_nullable(nullable);
        // The two sides may have used the same ids.
        hint.metadata_mut().remove(parquet::arrow::PARQUET_FIELD_ID_META_KEY);
        hinted.push(hint);
    }
    let mut properties = WriterProperties::default();
    add_encoded_arrow_schema_to_metadata(&Schema::new(hinted), &mut properties);
    let root = Type::group_type_builder("schema").with_fields(stored).build();
    let file =
        root.and_then(|root| SerializedFileWriter::new(Vec::new(), Arc::new(root), Arc::new(properties))?.into_inner());
    file.map_err(|error| Failure::usage(format!("the output cannot be written as Parquet: {error}")))
}
