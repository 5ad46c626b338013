//! The schema of an output.

use std::sync::Arc;

use arrow_row::{RowConverter, SortField};
use arrow_schema::{DataType, Field, Schema};
use parquet::arrow::{ArrowSchemaConverter, add_encoded_arrow_schema_to_metadata};
use parquet::basic::{LogicalType, Repetition, Type as PhysicalType};
use parquet::errors::ParquetError;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::WriterProperties;
use parquet::schema::types::{Type, TypePtr};
use tenon_model::{Failure, Result, quoted};

use super::footer::FileWriter;
use super::hints::{ArrowHint, ColumnNotes};
use super::types::{ColumnType, Kind, Leaf};

pub struct OutputField {
    pub name: String,
    pub kind: ColumnType,
    /// An outer join may leave it out.
    pub may_be_missing: bool,
}

/// A Parquet file of these columns and no rows. It is also how a plan carries a schema to the workers.
pub fn empty_file(fields: &[OutputField]) -> Result<Vec<u8>> {
    let (mut stored, mut hinted) = (Vec::new(), Vec::new());
    for OutputField { name, kind, may_be_missing } in fields {
        let unwritable = |cause: &dyn std::fmt::Display| {
            Failure::usage(format!(
                "the column {} cannot be written as Parquet ({cause}); leave it out with --select",
                quoted(name)
            ))
        };
        if !RowConverter::supports_fields(&[SortField::new(kind.data_type())]) {
            return Err(unwritable(kind));
        }
        let kind = if *may_be_missing { kind.clone().or_null() } else { kind.clone() };
        stored.push(parquet_type(&kind, name).map_err(|error| unwritable(&error))?);
        hinted.push(kind.hinted_field(name, *may_be_missing));
    }
    let notes: Vec<_> = fields.iter().map(|field| (field.name.as_str(), &field.kind.notes)).collect();
    let entries = ColumnNotes::footer_entries(&notes);
    let in_footer = entries.iter().map(|(key, value)| KeyValue::new(key.clone(), value.clone()));
    let mut properties = WriterProperties::builder().set_key_value_metadata(Some(in_footer.collect())).build();
    // Arrow's readers look for the entries in its own schema, and others in the footer.
    let schema = Schema::new(hinted).with_metadata(entries.into_iter().collect::<std::collections::HashMap<_, _>>());
    add_encoded_arrow_schema_to_metadata(&schema, &mut properties);
    let root = Type::group_type_builder("schema").with_fields(stored).build();
    let file = root.and_then(|root| FileWriter::new(Vec::new(), Arc::new(root), Arc::new(properties))?.finish());
    file.map_err(|error| Failure::usage(format!("the output cannot be written as Parquet: {error}")))
}

fn parquet_type(column: &ColumnType, name: &str) -> Result<TypePtr, ParquetError> {
    let group = |name: &str, repetition, logical, fields| {
        let builder = Type::group_type_builder(name).with_repetition(repetition).with_logical_type(logical);
        builder.with_fields(fields).build().map(Arc::new)
    };
    let repetition = if column.nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED };
    match &column.kind {
        Kind::Leaf(leaf) => {
            let field = Field::new(name, leaf.data_type.clone(), column.nullable);
            let standard =
                ArrowSchemaConverter::new().convert(&Schema::new(vec![field]))?.root_schema().get_fields()[0].clone();
            Ok(own_type(leaf, name, repetition, &standard).map_or(standard, Arc::new))
        }
        Kind::Struct(fields, logical) => {
            let fields = fields.iter().map(|(name, part)| parquet_type(part, name)).collect::<Result<_, _>>()?;
            group(name, repetition, logical.clone(), fields)
        }
        Kind::List(element) => {
            let list = group("list", Repetition::REPEATED, None, vec![parquet_type(element, "element")?])?;
            group(name, repetition, Some(LogicalType::List), vec![list])
        }
        Kind::Map(entry) => {
            let parts = vec![parquet_type(&entry[0], "key")?, parquet_type(&entry[1], "value")?];
            group(
                name,
                repetition,
                Some(LogicalType::Map),
                vec![group("key_value", Repetition::REPEATED, None, parts)?],
            )
        }
    }
}

/// The input's own Parquet type, if values can be written in it. That keeps its annotation, and lets pages be copied.
fn own_type(leaf: &Leaf, name: &str, repetition: Repetition, standard: &Type) -> Option<Type> {
    let Type::PrimitiveType { basic_info, physical_type, type_length, scale, precision } = &**leaf.stored.as_ref()?
    else {
        return None;
    };
    let is_writable = match (&leaf.data_type, *physical_type) {
        // The writer always uses the fewest bytes that hold the digits and a sign.
        (DataType::Decimal128(digits, _) | DataType::Decimal256(digits, _), PhysicalType::FIXED_LEN_BYTE_ARRAY) => {
            f64::from(*type_length) == ((f64::from(*digits) * std::f64::consts::LOG2_10 + 1.0) / 8.0).ceil()
        }
        (DataType::Decimal128(..), PhysicalType::INT32 | PhysicalType::INT64) => true,
        (_, physical) => standard.is_primitive() && standard.get_physical_type() == physical,
    };
    let builder =
        Type::primitive_type_builder(name, *physical_type).with_repetition(repetition).with_length(*type_length);
    let builder = builder
        .with_converted_type(basic_info.converted_type())
        .with_logical_type(basic_info.logical_type_ref().cloned());
    builder.with_precision(*precision).with_scale(*scale).build().ok().filter(|_| is_writable)
}

impl ColumnType {
    /// The field for the output's `ARROW:schema`. `has_new_nulls` says that a join may have added some.
    pub(super) fn hinted_field(&self, name: &str, has_new_nulls: bool) -> Field {
        let plain = self.data_type_with(&|part, name| part.hinted_field(name, has_new_nulls));
        let Some(ArrowHint(hint)) = &self.hint else { return Field::new(name, plain, self.nullable) };
        let data_type = match (plain, hint.data_type()) {
            (DataType::Timestamp(unit, Some(_)), DataType::Timestamp(_, zone @ Some(_))) => {
                DataType::Timestamp(unit, zone.clone())
            }
            (DataType::List(element), DataType::LargeList(_)) => DataType::LargeList(element),
            (DataType::List(element), DataType::FixedSizeList(_, size)) if !has_new_nulls => {
                DataType::FixedSizeList(element, *size)
            }
            // An extension type, such as a tensor, depends on the fixed size.
            (plain, DataType::FixedSizeList(..)) => return Field::new(name, plain, self.nullable),
            (plain @ DataType::Timestamp(..), _) => plain,
            (plain, hinted) => {
                if matches!(self.kind, Kind::Leaf(_)) {
                    hinted.clone()
                } else {
                    plain
                }
            }
        };
        Field::new(name, data_type, self.nullable).with_metadata(hint.metadata().clone())
    }
}
