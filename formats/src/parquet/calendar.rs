//! Which calendar a file's dates are in.

use parquet::file::metadata::FileMetaData;

use super::footer::value_of;

/// The calendar of a file's dates. Parquet's own is the Gregorian one, extended to all times.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Calendar {
    Gregorian,
    /// Spark 2's, which is Julian before October 1582. Outside UTC its times before 1900 also have offsets of its own.
    Hybrid {
        is_utc: bool,
    },
}

impl Calendar {
    /// Decides by the same footer keys that Spark uses.
    pub fn of_file(about: &FileMetaData, is_int96: bool) -> Calendar {
        let (key, first_gregorian) = if is_int96 { ("legacyINT96", "3.1") } else { ("legacyDateTime", "3.0") };
        let spark = |key: &str| value_of(about, &format!("org.apache.spark.{key}"));
        let has_no_version = spark("sql.parquet.row.metadata").is_some()
            && about.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
        let is_old = spark("version")
            .map_or(has_no_version, |version| version.get(1..2) == Some(".") && version < first_gregorian);
        if !is_old && spark(key).is_none() {
            return Calendar::Gregorian;
        }
        Calendar::Hybrid {
            is_utc: spark("timeZone").is_some_and(|zone| ["UTC", "Etc/UTC", "GMT", "Z", "+00:00"].contains(&zone)),
        }
    }
}
