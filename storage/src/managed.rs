//! Folders that are tables with a log. Their files also hold deleted, superseded and uncommitted rows, and only the log
//! says which, so reading them as plain files would give a wrong result.

use std::collections::HashSet;

use tenon_model::{Failure, Result, StoredFile};

pub const ICEBERG_FOLDER: &str = "metadata";
/// The subfolders in which the formats keep their logs.
pub const LOG_FOLDERS: [&str; 4] = ["_delta_log", ".hoodie", "_spark_metadata", ICEBERG_FOLDER];

/// The format of a folder that holds this relative path, if the path proves one.
pub fn marked_by(path: &str) -> Option<&'static str> {
    match path.split_once('/').unwrap_or((path, "")) {
        ("_delta_log", _) => Some("a Delta Lake table"),
        ("_spark_metadata", _) => Some("the output of a Spark streaming query"),
        (name, _) if name == ".hoodie" || name.starts_with(".hoodie_partition_metadata") => {
            Some("an Apache Hudi table")
        }
        (ICEBERG_FOLDER, name) if name.trim_end_matches(".gz").ends_with(".metadata.json") => {
            Some("an Apache Iceberg table")
        }
        _ => None,
    }
}

/// `base_0000005`, `delta_0000006_0000006_0000` and `delete_delta_0000007_0000007_0000`.
fn is_hive_transaction(folder: &str) -> bool {
    let ids = ["base_", "delta_", "delete_delta_"].iter().find_map(|prefix| folder.strip_prefix(prefix));
    let first_id = ids.and_then(|ids| ids.split('_').next()).unwrap_or_default();
    first_id.len() == 7 && first_id.bytes().all(|byte| byte.is_ascii_digit())
}

/// Fails if one of the files lies in such a table. `format_of` looks for a log in a folder.
///
/// A table may begin above the root that the user named, as for `sales/day=1/` or Iceberg's `sales/data/`.
pub fn refuse_tables(files: &[StoredFile], format_of: impl Fn(&str) -> Option<&'static str>) -> Result<()> {
    let mut seen = HashSet::new();
    for file in files {
        let mut folder = file.name.as_str();
        for level in 0.. {
            folder = split_last(folder).0;
            if !seen.insert(folder) {
                break;
            }
            let (parent, name) = split_last(folder);
            let found = if is_hive_transaction(name) {
                Some((parent, "a Hive ACID table"))
            } else {
                format_of(folder).map(|format| (folder, format))
            };
            if let Some((table, format)) = found {
                return Err(Failure::usage(format!(
                    "{} is {format}, whose files also hold deleted, superseded or uncommitted rows, and Tenon does not read its \
                     log; export the table to plain Parquet or text with the tool that wrote it",
                    if table.is_empty() { "this folder" } else { table }
                )));
            }
            if level >= file.folders_below_root && !name.contains('=') && name != "data" {
                break;
            }
        }
    }
    Ok(())
}

fn split_last(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path.strip_prefix(super::CLUSTER_PREFIX).unwrap_or(path)))
}
