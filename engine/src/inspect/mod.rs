//! Looks at the top of each file of a table, to learn how to read it and what its columns are.

mod columns;
mod delimited;
mod escapes;
mod head;
mod header;
mod json;
mod layout;
mod options;
mod parquet;
mod partitions;

use std::sync::Arc;

use tenon_model::{Dialect, Failure, Format, InputFile, ReadOptions, Result, StoredFile, counted, printable};

pub(crate) use self::columns::match_names;
pub use self::columns::{ColumnRef, Columns};
use self::options::Options;
pub use self::options::{parse_delimiter, parse_quoting};
use crate::buffer::Buffer;
use crate::format::json::mask_non_finite;
use crate::format::parquet::ColumnType;
use crate::format::text::{Text, find_packing};
use crate::pipeline::ThreadPool;
use crate::store::Store;

/// A table, ready to be planned.
pub struct Inspected {
    /// Files with nothing in them are left out.
    pub files: Vec<Arc<InputFile>>,
    pub columns: Columns,
    pub format: TableFormat,
    /// What messages call the table.
    pub name: String,
    /// What was found, for the report.
    pub summary: String,
}

pub enum TableFormat {
    /// With the dialect of the first file.
    Delimited(Dialect),
    /// Unless `complete`, more fields may turn up further down.
    JsonLines { complete: bool },
    /// Unless `complete`, its INT96 times may turn out to need nanoseconds.
    Parquet { types: Vec<ColumnType>, complete: bool },
}

impl Inspected {
    pub fn type_of(&self, column: usize) -> ColumnType {
        if let TableFormat::Parquet { types, .. } = &self.format { types[column].clone() } else { ColumnType::text() }
    }
}

/// What is asked of a table.
#[derive(Clone, Copy)]
pub struct Inspection<'a> {
    pub store: &'a Store,
    /// Not empty.
    pub files: &'a [StoredFile],
    pub given: &'a ReadOptions,
    /// What the table's own options start with: `left-`, `right-` or nothing.
    pub option_prefix: &'a str,
    /// The columns that it must have.
    pub keys: &'a [ColumnRef],
    /// Read all of JSON Lines for their fields, and all INT96 times for their precision.
    pub thorough: bool,
    pub pool: ThreadPool<'a>,
}

impl Inspection<'_> {
    pub fn run(self) -> Result<Inspected> {
        let options = Options::new(self.given, self.option_prefix)?;
        let kind =
            |format: Format| if matches!(format, Format::JsonLines | Format::Parquet) { format } else { Format::Csv };
        let first = self.files.iter().find(|file| file.size > 0).unwrap_or(&self.files[0]);
        let format = kind(self.given.format.map_or_else(|| self.format_of(first, &options), Ok)?);
        if self.given.format.is_none()
            && let Some(other) = self
                .files
                .iter()
                .find(|file| Format::of_file(&file.name).is_some_and(|own| kind(own) != format) && *file != first)
        {
            return Err(Failure::usage(format!(
                "{} and {} are in different formats; a table's files must share one",
                first.name, other.name
            )));
        }
        match format {
            Format::Parquet => parquet::inspect(self),
            Format::JsonLines => json::inspect(self, &options).map(partitions::add_columns),
            _ => delimited::inspect(self, options).map(partitions::add_columns),
        }
    }

    /// By extension, and for a name that says nothing, as that of a pipe, by the first bytes.
    fn format_of(&self, file: &StoredFile, options: &Options) -> Result<Format> {
        if let Some(format) = Format::of_file(&file.name) {
            return Ok(format);
        }
        let mut magic = [0; 5];
        if file.size >= 12 && self.store.open(file)?.read_exact_at(&mut magic, 0).is_ok() && magic == *b"PAR1\x15" {
            return Ok(Format::Parquet);
        }
        let mut front = Buffer::default();
        // Whatever is wrong with the file will be found, with its line, when it is read.
        let _ =
            Text::open(self.store, file, &find_packing(self.store, file, options.encoding)?)?.read(4 << 10, &mut front);
        let first_line = String::from_utf8_lossy(front.split(|&byte| byte == b'\n').next().unwrap_or_default());
        let first_line = first_line.trim_start_matches('\u{feff}');
        let is_object = serde_json::from_str::<serde::de::IgnoredAny>(&mask_non_finite(first_line))
            .map_or_else(|error| error.is_eof() && front.len() == 4 << 10, |_| true);
        // A JSON document that is not in lines is sent the same way, to be refused by name.
        let opening: Vec<u8> = front.iter().copied().filter(|byte| byte.is_ascii_graphic()).take(3).collect();
        let is_document = opening == b"[{\"" || first_line.trim() == "{" && opening.starts_with(b"{\"");
        let is_json = first_line.starts_with('{') && is_object || is_document;
        Ok(if is_json && self.given.delimiter.is_none() { Format::JsonLines } else { Format::Csv })
    }

    /// A failed export often leaves a file of no bytes, which must not pass for a table with whatever columns are asked for.
    fn empty_failure(&self) -> Failure {
        Failure::data(format!(
            "{} is empty, so nothing names its columns; check the step that made it, or, if it may be empty, name the columns with --{}columns",
            if let [file] = self.files {
                file.name.clone()
            } else {
                format!("{}, like every other file of its table,", self.files[0].name)
            },
            self.option_prefix
        ))
    }

    /// The first file by name, the number of the others, and `facts` about them.
    fn summary(first: &StoredFile, files: usize, facts: &[String]) -> String {
        let others = if files > 1 { format!(" and {}", counted(files as u64 - 1, "more file")) } else { String::new() };
        format!("{}{others}: {}", printable(&first.name), facts.join(", "))
    }
}
