//! The names of the files in an output folder.

use std::path::Path;
use std::{fs, io};

/// Names sort in the order of their numbers, with no need to know the last: `part-99999`, `part-a100000`.
pub fn part_name(number: usize, extension: &str) -> String {
    match number.checked_ilog10().and_then(|log| log.checked_sub(5)) {
        None => format!("part-{number:05}.{extension}"),
        Some(extra) => format!("part-{}{number}.{extension}", char::from(b'a' + extra as u8)),
    }
}

pub fn is_written_by_a_job(name: &str) -> bool {
    // Hadoop keeps the checksum of each file beside it.
    let checked = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    checked.starts_with("part-") && !checked.contains('/') || checked == "_SUCCESS"
}

/// The name of something in `folder` that no job has put there.
pub fn first_foreign_file(folder: &Path) -> io::Result<Option<String>> {
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if !entry.file_type()?.is_file() || !is_written_by_a_job(&name) {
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
