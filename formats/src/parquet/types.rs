//! The type of a column, as a tree that keeps all that its file says about it.

use std::fmt;
use std::sync::Arc;

use arrow_schema::{DataType, Field, FieldRef, Fields, TimeUnit};
use parquet::arrow::{ARROW_SCHEMA_META_KEY, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as PhysicalType};
use parquet::file::metadata::ParquetMetaData;
use parquet::schema::types::{ColumnDescPtr, Type, TypePtr};
use tenon_engine::{arrow_type, type_of_leaf};

use super::calendar::Calendar;
use super::footer::value_of;
use super::hints::{ArrowHint, ColumnNotes};

/// The Parquet type of a column, or of a part of one.
#[derive(Clone, Debug)]
pub struct ColumnType {
    pub(super) kind: Kind,
    pub(super) nullable: bool,
    pub(super) hint: Option<ArrowHint>,
    pub(super) notes: ColumnNotes,
}

#[derive(Clone, Debug)]
pub(super) enum Kind {
    Leaf(Leaf),
    /// With the logical type of its group, such as `VARIANT`.
    Struct(Vec<(String, ColumnType)>, Option<LogicalType>),
    List(Box<ColumnType>),
    /// Its keys and its values.
    Map(Box<[ColumnType; 2]>),
}

#[derive(Clone, Debug)]
pub(super) struct Leaf {
    /// What the engine works with.
    pub data_type: DataType,
    /// Its Parquet type, if an output can have the same. It tells UUIDs, JSON and intervals from plain bytes.
    pub stored: Option<TypePtr>,
    /// The library hands over its 12 bytes, since it would wrap or cut the times in them.
    pub is_int96: bool,
    pub calendar: Calendar,
}

impl Leaf {
    pub fn new(data_type: DataType) -> Self {
        Leaf { data_type, stored: None, is_int96: false, calendar: Calendar::Gregorian }
    }

    /// What the values mean beyond their data type.
    pub fn annotation(&self) -> Option<Annotation<'_>> {
        let about = self.stored.as_ref()?.get_basic_info();
        match (about.logical_type_ref(), about.converted_type()) {
            (Some(LogicalType::Uuid), _) => Some(Annotation::Uuid),
            (_, ConvertedType::INTERVAL) => Some(Annotation::Interval),
            (_, marked @ (ConvertedType::JSON | ConvertedType::BSON | ConvertedType::ENUM)) => {
                Some(Annotation::Marked(marked))
            }
            (Some(shape @ (LogicalType::Geometry { .. } | LogicalType::Geography { .. })), _) => {
                Some(Annotation::Shape(shape))
            }
            _ => None,
        }
    }
}

#[derive(Debug, PartialEq)]
pub(super) enum Annotation<'a> {
    Uuid,
    Interval,
    Marked(ConvertedType),
    Shape(&'a LogicalType),
}

impl ColumnType {
    pub fn text() -> Self {
        Self::of_leaf(Leaf::new(DataType::Utf8))
    }

    /// The usual Parquet type of such values.
    pub fn of(data_type: &tenon_model::DataType) -> Self {
        Self::of_leaf(Leaf::new(arrow_type(data_type)))
    }

    /// What the planner and the engine know it as.
    pub fn logical_type(&self) -> tenon_model::DataType {
        use tenon_model::DataType as Logical;
        match &self.kind {
            Kind::Leaf(leaf) => match (leaf.annotation(), type_of_leaf(&leaf.data_type)) {
                (Some(Annotation::Uuid), Some(Logical::FixedBinary(16))) => Logical::Uuid,
                (Some(Annotation::Interval), Some(Logical::FixedBinary(12))) => Logical::Interval,
                (_, logical) => logical.expect("Parquet decodes to no other types"),
            },
            Kind::Struct(fields, _) => {
                Logical::Struct(fields.iter().map(|(name, part)| (name.clone(), part.logical_type())).collect())
            }
            Kind::List(element) => Logical::List(Box::new(element.logical_type())),
            Kind::Map(entry) => Logical::Map(Box::new(entry.each_ref().map(ColumnType::logical_type))),
        }
    }

    /// The type of a column that holds only nulls, which merges with any other.
    pub fn null() -> Self {
        Self::of_leaf(Leaf::new(DataType::Null))
    }

    pub fn is_null(&self) -> bool {
        self.data_type() == DataType::Null
    }

    pub(super) fn of_leaf(leaf: Leaf) -> Self {
        ColumnType { kind: Kind::Leaf(leaf), nullable: true, hint: None, notes: ColumnNotes::default() }
    }

    /// The columns of a file, with their names. `decoded` are the fields that the library will read them as.
    pub(super) fn of_file(metadata: &ParquetMetaData, decoded: &Fields) -> Vec<(String, ColumnType)> {
        let about = metadata.file_metadata();
        let hinted = value_of(about, ARROW_SCHEMA_META_KEY)
            .and_then(|_| parquet_to_arrow_schema(about.schema_descr(), about.key_value_metadata()).ok());
        let mut describer = Describer { metadata, leaves: about.schema_descr().columns() };
        let mut notes = ColumnNotes::of_file(about);
        let columns = decoded.iter().enumerate().map(|(index, field)| {
            let kind = describer.describe(field, hinted.as_ref().and_then(|schema| schema.fields().get(index)));
            (field.name().clone(), ColumnType { notes: notes.remove(field.name()).unwrap_or_default(), ..kind })
        });
        columns.collect()
    }

    /// The type of its arrays. Nested fields have the standard names, whatever the file calls them.
    pub(super) fn data_type(&self) -> DataType {
        self.data_type_with(&|part, name| part.field(name))
    }

    pub(super) fn field(&self, name: &str) -> Field {
        Field::new(name, self.data_type(), self.nullable)
    }

    pub(super) fn data_type_with(&self, field: &dyn Fn(&ColumnType, &str) -> Field) -> DataType {
        match &self.kind {
            Kind::Leaf(leaf) => leaf.data_type.clone(),
            Kind::Struct(fields, _) => DataType::Struct(fields.iter().map(|(name, part)| field(part, name)).collect()),
            Kind::List(element) => DataType::List(Arc::new(field(element, "element"))),
            Kind::Map(entry) => {
                let fields = vec![field(&entry[0], "key"), field(&entry[1], "value")];
                DataType::Map(Arc::new(Field::new_struct("key_value", fields, false)), false)
            }
        }
    }

    pub(super) fn leaves(&self) -> Vec<&Leaf> {
        match &self.kind {
            Kind::Leaf(leaf) => vec![leaf],
            Kind::Struct(fields, _) => fields.iter().flat_map(|(_, part)| part.leaves()).collect(),
            Kind::List(element) => element.leaves(),
            Kind::Map(entry) => entry.iter().flat_map(ColumnType::leaves).collect(),
        }
    }

    /// Whether a value of one is, as it stands, the same value of the other.
    pub fn has_values_like(&self, other: &ColumnType) -> bool {
        self.data_type() == other.data_type()
            && self.leaves().into_iter().map(Leaf::annotation).eq(other.leaves().into_iter().map(Leaf::annotation))
    }

    pub fn has_int96(&self) -> bool {
        self.leaves().iter().any(|leaf| leaf.is_int96)
    }

    /// Has its INT96 times read in nanoseconds, which reach only from the year 1677 to 2262.
    pub fn keep_nanoseconds(&mut self) {
        match &mut self.kind {
            Kind::Leaf(Leaf { is_int96: true, data_type: DataType::Timestamp(unit, _), .. }) => {
                *unit = TimeUnit::Nanosecond
            }
            Kind::Leaf(_) => {}
            Kind::Struct(fields, _) => fields.iter_mut().for_each(|(_, part)| part.keep_nanoseconds()),
            Kind::List(element) => element.keep_nanoseconds(),
            Kind::Map(entry) => entry.iter_mut().for_each(ColumnType::keep_nanoseconds),
        }
    }

    pub fn or_null(self) -> Self {
        ColumnType { nullable: true, ..self }
    }

    pub fn is_text(&self) -> bool {
        self.data_type() == DataType::Utf8
    }
}

impl fmt::Display for ColumnType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.kind {
            Kind::Leaf(leaf) if let Some(annotation) = leaf.annotation() => {
                write!(f, "{} ({annotation:?})", leaf.data_type)
            }
            _ => self.data_type().fmt(f),
        }
    }
}

/// Walks a file's fields and its leaf columns in step.
struct Describer<'a> {
    metadata: &'a ParquetMetaData,
    /// Those that are still to come.
    leaves: &'a [ColumnDescPtr],
}

impl Describer<'_> {
    fn describe(&mut self, field: &Field, hinted: Option<&FieldRef>) -> ColumnType {
        let hinted_part = |index: usize| hinted.and_then(|hinted| parts_of(hinted.data_type()).get(index));
        let kind = match field.data_type() {
            DataType::Struct(fields) => {
                let logical = self.logical_type_of_group(fields);
                let parts = fields
                    .iter()
                    .enumerate()
                    .map(|(index, part)| (part.name().clone(), self.describe(part, hinted_part(index))));
                Kind::Struct(parts.collect(), logical)
            }
            DataType::List(element) => Kind::List(Box::new(self.describe(element, hinted_part(0)))),
            map @ DataType::Map(..) if let [key, value] = parts_of(map) => {
                Kind::Map(Box::new([self.describe(key, hinted_part(0)), self.describe(value, hinted_part(1))]))
            }
            decoded => Kind::Leaf(self.describe_leaf(decoded, hinted.map(|hinted| hinted.data_type()))),
        };
        let is_legacy =
            matches!(&kind, Kind::Leaf(leaf) if leaf.is_int96 || leaf.annotation() == Some(Annotation::Interval));
        let hint =
            hinted.filter(|_| !is_legacy).map(|hinted| ArrowHint::new(hinted, self.metadata.num_row_groups() > 1));
        ColumnType { kind, nullable: field.is_nullable(), hint, notes: ColumnNotes::default() }
    }

    fn describe_leaf(&mut self, decoded: &DataType, hinted: Option<&DataType>) -> Leaf {
        let Some(column) = self.leaves.split_off_first() else { return Leaf::new(decoded.clone()) };
        let about = self.metadata.file_metadata();
        let is_int96 = column.physical_type() == PhysicalType::INT96;
        let data_type = match (decoded, hinted) {
            _ if is_int96 => {
                let from_spark = about
                    .key_value_metadata()
                    .into_iter()
                    .flatten()
                    .any(|entry| entry.key.starts_with("org.apache.spark"));
                let is_utc = from_spark || matches!(hinted, Some(DataType::Timestamp(_, Some(_))));
                DataType::Timestamp(TimeUnit::Microsecond, is_utc.then(|| "UTC".into()))
            }
            // Parquet has no durations and no seconds, so only the hint gives such integers their unit.
            (DataType::Int32 | DataType::Int64, Some(hinted))
                if hinted.is_temporal()
                    && type_of_leaf(hinted).is_some()
                    && hinted.primitive_width() == decoded.primitive_width() =>
            {
                hinted.clone()
            }
            _ => decoded.clone(),
        };
        let is_writable = !is_int96 && !matches!(column.logical_type_ref(), Some(LogicalType::_Unknown { .. }));
        let has_dates = matches!(data_type, DataType::Date32 | DataType::Timestamp(..));
        let calendar = if has_dates { Calendar::of_file(about, is_int96) } else { Calendar::Gregorian };
        Leaf { data_type, stored: is_writable.then(|| column.self_type_ptr()), is_int96, calendar }
    }

    /// A variant's group starts with a leaf, so it is the parent of the next leaf.
    fn logical_type_of_group(&self, fields: &Fields) -> Option<LogicalType> {
        let (_, parents) = self
            .leaves
            .first()
            .filter(|_| fields.first().is_some_and(|first| !first.data_type().is_nested()))?
            .path()
            .parts()
            .split_last()?;
        let mut group: &Type = self.metadata.file_metadata().schema();
        for name in parents {
            group = group.get_fields().iter().find(|part| part.is_group() && part.name() == name)?;
        }
        group
            .get_basic_info()
            .logical_type_ref()
            .filter(|logical| matches!(logical, LogicalType::Variant { .. }))
            .cloned()
    }
}

/// The fields directly inside a nested type. Those of a map are its key and its value.
fn parts_of(data_type: &DataType) -> &[FieldRef] {
    match data_type {
        DataType::Struct(fields) => fields,
        DataType::Map(entry, _) => parts_of(entry.data_type()),
        DataType::List(element)
        | DataType::LargeList(element)
        | DataType::ListView(element)
        | DataType::LargeListView(element)
        | DataType::FixedSizeList(element, _) => std::slice::from_ref(element),
        _ => &[],
    }
}
