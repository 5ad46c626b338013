//! The names of `key=value` folders, as Hive and Spark write them.

use std::fmt::Write;

use crate::display::grouped;
use crate::failure::{Failure, Result};

/// What stands for null in a folder's name.
pub const NULL_FOLDER: &str = "__HIVE_DEFAULT_PARTITION__";
pub const MAX_PARTITION_FOLDERS: usize = 100_000;

/// Escapes the characters that Hive does, so `a/b` becomes `a%2Fb`. A value that is spelled like [`NULL_FOLDER`] gets an
/// escape too, and so does not read back as null.
pub fn escape_for_folder(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for (index, character) in text.char_indices() {
        if character.is_ascii_control() || "\"#%'*/:=?\\{[]^".contains(character) || index == 0 && text == NULL_FOLDER {
            let _ = write!(escaped, "%{:02X}", character as u8);
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Whether every step of `path` is a `key=value` folder. Such a path cannot lead out of the folder that it starts in.
pub fn is_partition_path(path: &str) -> bool {
    path.split('/').all(|folder| folder.contains('='))
}

pub fn check_folder_count(count: usize) -> Result<()> {
    if count <= MAX_PARTITION_FOLDERS {
        return Ok(());
    }
    Err(Failure::data(format!(
        "--partition-by would make more than {} folders; choose columns with fewer values",
        grouped(MAX_PARTITION_FOLDERS as u64)
    )))
}
