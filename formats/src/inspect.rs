//! Looks at the top of each file of a table, to learn how to read it and what its columns are.

use tenon_model::{Failure, Format, Result, StoredFile};
use tenon_scalar::Buffer;

use crate::delimited::inspect::inspect_delimited;
use crate::inspection::{Inspected, Inspection};
use crate::json::inspect::inspect_json;
use crate::json::parser::mask_non_finite;
use crate::options::Options;
use crate::parquet::inspect::inspect_parquet;
use crate::partitions;
use crate::text::unpack::{Text, find_packing};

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
            Format::Parquet => inspect_parquet(self),
            Format::JsonLines => inspect_json(self, &options).map(partitions::add_columns),
            _ => inspect_delimited(self, options).map(partitions::add_columns),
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
}
