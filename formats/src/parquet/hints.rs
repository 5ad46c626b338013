//! What writers record about a column outside the Parquet schema: Arrow's type, pandas' dtype and GeoParquet's entry.
//!
//! Readers trust these. One that no longer fits the values makes them fail or read nulls, so it is loosened or dropped.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_schema::{DataType, Field};
use parquet::arrow::PARQUET_FIELD_ID_META_KEY;
use parquet::file::metadata::FileMetaData;
use serde_json::{Map, Value, json};

use super::footer::value_of;

/// A field's entry in `ARROW:schema`. That a dictionary is ordered is not kept, since writing it again loses its order.
#[derive(Clone, Debug, PartialEq)]
pub struct ArrowHint(pub(super) Field);

impl ArrowHint {
    pub fn new(field: &Field, has_several_dictionaries: bool) -> Self {
        let mut own = Field::new("", field.data_type().clone(), true).with_metadata(field.metadata().clone());
        // The two sides of a join may have used the same ids.
        own.metadata_mut().remove(PARQUET_FIELD_ID_META_KEY);
        if has_several_dictionaries { ArrowHint(own).for_more_values() } else { ArrowHint(own) }
    }

    /// The hint that holds for the values of both, if there is one.
    pub fn merge(&self, other: &ArrowHint) -> Option<ArrowHint> {
        match (self.0.data_type(), other.0.data_type()) {
            (DataType::Timestamp(_, ours), DataType::Timestamp(_, theirs)) if ours == theirs => Some(self.clone()),
            _ => Some(self.clone().for_more_values()).filter(|widened| *widened == other.clone().for_more_values()),
        }
    }

    /// Whether both are extension types in which a stored value means different things, as pandas' months and days.
    pub fn contradicts(&self, other: &ArrowHint) -> bool {
        let [ours, theirs] = [&self.0, &other.0]
            .map(|field| field.extension_type_name().map(|name| (name, field.extension_type_metadata())));
        ours.is_some() && theirs.is_some() && ours != theirs
    }

    /// Two dictionaries with 8-bit codes may have more than 256 values between them. A Polars enum lists
    /// all of its own.
    fn for_more_values(self) -> Self {
        let is_enum = self.0.metadata().keys().any(|key| key.starts_with("_PL_ENUM"));
        match self.0.data_type() {
            DataType::Dictionary(code, value) if code.primitive_width() < Some(4) && !is_enum => {
                ArrowHint(Field::new("", DataType::Dictionary(Box::new(DataType::Int32), value.clone()), true))
            }
            _ => self,
        }
    }
}

/// A column's entries in the JSON that pandas and GeoParquet keep in a file's footer.
#[derive(Clone, Debug, Default)]
pub struct ColumnNotes {
    pandas: Option<Arc<Map<String, Value>>>,
    geo: Option<Arc<Map<String, Value>>>,
}

impl ColumnNotes {
    pub fn of_file(about: &FileMetaData) -> HashMap<String, ColumnNotes> {
        let columns =
            |key: &str| serde_json::from_str::<Value>(value_of(about, key)?).ok()?.get_mut("columns").map(Value::take);
        let mut notes: HashMap<String, ColumnNotes> = HashMap::new();
        if let Some(Value::Array(entries)) = columns("pandas") {
            for entry in entries.iter().filter_map(Value::as_object) {
                // pandas finds every other dtype from the Arrow type. These are its nullable ones:
                // Int64, boolean, string.
                let is_nullable = |dtype: &str| {
                    dtype.starts_with(char::is_uppercase)
                        || ["boolean", "string"].contains(&dtype)
                        || dtype.ends_with("[pyarrow]")
                };
                if let Some(name) = entry.get("field_name").and_then(Value::as_str)
                    && entry.get("numpy_type").and_then(Value::as_str).is_some_and(is_nullable)
                {
                    let mut entry = entry.clone();
                    entry.retain(|key, _| !key.ends_with("name"));
                    notes.entry(name.to_owned()).or_default().pandas = Some(Arc::new(entry));
                }
            }
        }
        if let Some(Value::Object(entries)) = columns("geo") {
            for (name, entry) in entries {
                let Value::Object(mut entry) = entry else { continue };
                // These describe the file's rows and its other columns, which the output does not share.
                entry.retain(|key, _| key != "bbox" && key != "covering");
                notes.entry(name).or_default().geo = Some(Arc::new(entry));
            }
        }
        notes
    }

    pub fn has_pandas_dtype(&self) -> bool {
        self.pandas.is_some()
    }

    /// Without this, pandas reads integers among nulls as floats. Its dtypes have the names of Arrow's types.
    pub fn set_nullable_integer(&mut self, data_type: &DataType) {
        let dtype = data_type.to_string();
        let entry = json!({"pandas_type": dtype.to_lowercase(), "numpy_type": dtype, "metadata": null});
        self.pandas = entry.as_object().cloned().map(Arc::new);
    }

    /// The notes that hold for the values of both, or `None` if their geometries cannot share a column.
    pub fn merge(&self, other: &ColumnNotes) -> Option<ColumnNotes> {
        let pandas = self.pandas.clone().filter(|_| self.pandas == other.pandas);
        let (Some(ours), Some(theirs)) = (&self.geo, &other.geo) else {
            return Some(ColumnNotes { pandas, geo: None });
        };
        if ["crs", "encoding", "edges", "epoch"].iter().any(|key| ours.get(*key) != theirs.get(*key)) {
            return None;
        }
        let mut geo = Map::clone(ours);
        geo.retain(|key, value| theirs.get(key) == Some(value));
        // An empty list stands for any type.
        geo.entry("geometry_types").or_insert(json!([]));
        Some(ColumnNotes { pandas, geo: Some(Arc::new(geo)) })
    }

    /// The footer's entries for an output with these columns.
    pub fn footer_entries(columns: &[(&str, &ColumnNotes)]) -> Vec<(String, String)> {
        let (mut dtypes, mut geometries) = (Vec::new(), Map::new());
        for (name, notes) in columns {
            if let Some(entry) = &notes.pandas {
                let mut entry = Map::clone(entry);
                entry.extend(["name", "field_name"].map(|key| (key.to_owned(), json!(name))));
                dtypes.push(entry);
            }
            geometries.extend(notes.geo.as_ref().map(|entry| ((*name).to_owned(), json!(**entry))));
        }
        let pandas =
            (!dtypes.is_empty()).then(|| json!({"index_columns": [], "column_indexes": [], "columns": dtypes}));
        let geo = geometries
            .keys()
            .next()
            .map(|primary| json!({"version": "1.1.0", "primary_column": primary, "columns": geometries}));
        [("pandas", pandas), ("geo", geo)]
            .into_iter()
            .filter_map(|(key, value)| Some((key.to_owned(), value?.to_string())))
            .collect()
    }
}
