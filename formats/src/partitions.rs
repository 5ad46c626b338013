//! The columns that `key=value` folders give, as Hive and Spark write them.

use std::sync::Arc;

use percent_encoding::percent_decode_str;
use tenon_model::{DataType, NULL_FOLDER, StoredFile, columns_named, counted, loosely};
use tenon_storage::CLUSTER_PREFIX;

use crate::inspection::Inspected;

/// The names and values of the folders between the table's root and the file, outermost first.
pub fn of_file(file: &StoredFile) -> Vec<(String, Option<String>)> {
    let decoded = |text: &str| percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), String::from);
    let path = file.name.strip_prefix(CLUSTER_PREFIX).unwrap_or(&file.name);
    let pairs = path.rsplit('/').skip(1).take(file.folders_below_root).filter_map(|folder| folder.split_once('='));
    let named = pairs.filter(|(name, _)| !name.is_empty());
    let mut partitions: Vec<_> =
        named.map(|(name, value)| (decoded(name), (value != NULL_FOLDER).then(|| decoded(value)))).collect();
    partitions.reverse();
    partitions
}

/// The value of the outermost folder with this name, in any case.
pub fn value_named<'a>(folders: &'a [(String, Option<String>)], name: &str) -> Option<&'a Option<String>> {
    folders.iter().find(|(other, _)| other == name || loosely(other) == loosely(name)).map(|(_, value)| value)
}

/// The names that any of the files' folders give, apart from those in `stored`.
pub fn names<'a>(files: impl Iterator<Item = &'a StoredFile>, stored: &[String]) -> Vec<String> {
    let mut names = Vec::new();
    for (name, _) in files.flat_map(of_file) {
        if columns_named(&names, &name).is_empty() && columns_named(stored, &name).is_empty() {
            names.push(name);
        }
    }
    names
}

/// Gives a table of text its partition columns, after the stored ones.
pub fn add_columns(mut table: Inspected) -> Inspected {
    let added =
        names(table.files.iter().map(|file| &file.stored), table.info.schema.names.as_deref().unwrap_or_default());
    if added.is_empty() {
        return table;
    }
    for file in table.files.iter_mut().map(Arc::make_mut) {
        let own = of_file(&file.stored);
        file.constants = added.iter().map(|name| value_named(&own, name)?.clone()).collect();
    }
    table.summary += &format!(", {} from folders", counted(added.len() as u64, "more column"));
    table.info.schema.types.extend(added.iter().map(|_| DataType::Text));
    if let Some(names) = &mut table.info.schema.names {
        names.extend(added);
    }
    table
}
