//! The names of the files in an output folder.

use std::path::Path;
use std::{fs, io};

use tenon_model::{Role, WriteOptions, is_partition_path};

/// What an output may take the place of.
#[derive(Clone, Copy, PartialEq)]
pub enum Replace {
    Nothing,
    /// A file, or a folder of part files.
    Files,
    /// Also the `key=value` folders in it. Only a partitioned output may, so that a job which is meant for one day's
    /// folder cannot wipe out all days by naming their parent.
    Partitions,
}

impl Replace {
    pub fn files_if(overwrite: bool) -> Replace {
        if overwrite { Replace::Files } else { Replace::Nothing }
    }

    pub fn of(options: &WriteOptions, role: Role) -> Replace {
        let is_partitioned = options.partition_by.is_some() && role == Role::Rows;
        if options.overwrite && is_partitioned { Replace::Partitions } else { Replace::files_if(options.overwrite) }
    }
}

/// The path of a part within its output. A partition's folder has a single part.
pub fn part_path(folder: Option<&str>, number: usize, extension: &str) -> String {
    folder.map_or_else(|| part_name(number, extension), |folder| format!("{folder}/{}", part_name(0, extension)))
}

/// Names sort in the order of their numbers, with no need to know the last: `part-99999`, `part-a100000`.
pub fn part_name(number: usize, extension: &str) -> String {
    match number.checked_ilog10().and_then(|log| log.checked_sub(5)) {
        None => format!("part-{number:05}.{extension}"),
        Some(extra) => format!("part-{}{number}.{extension}", char::from(b'a' + extra as u8)),
    }
}

/// `path` starts in the output's folder.
pub fn is_written_by_a_job(path: &str, may_be_partitioned: bool) -> bool {
    let name = match path.rsplit_once('/') {
        Some((folders, name)) if may_be_partitioned && is_partition_path(folders) => name,
        _ => path,
    };
    // Hadoop keeps the checksum of each file beside it.
    let checked = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    checked.starts_with("part-") && !checked.contains('/') || checked == "_SUCCESS"
}

/// The name of something in `folder` that no job has put there.
pub fn first_foreign_file(folder: &Path, may_be_partitioned: bool) -> io::Result<Option<String>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if may_be_partitioned && entry.file_type()?.is_dir() && is_partition_path(&name) {
            if let Some(file) = first_foreign_file(&entry.path(), true)? {
                return Ok(Some(format!("{name}/{file}")));
            }
        } else if !entry.file_type()?.is_file() || !is_written_by_a_job(&name, false) {
            return Ok(Some(name));
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn part_names_sort_as_their_numbers_do() {
        let names = [0, 9, 10, 99_999, 100_000, 200_000, 999_999, 1_000_000].map(|number| part_name(number, "csv"));
        assert!(names.is_sorted(), "{names:?}");
        assert_eq!(names[1], "part-00009.csv");
    }
}
