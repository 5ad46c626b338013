use std::fmt;

use serde::{Deserialize, Serialize};

use crate::display::quoted;
use crate::failure::{Failure, Result};

/// How Hive text and the dumps of PostgreSQL and MySQL spell null.
pub const HIVE_NULL: &[u8] = b"\\N";

/// How values are laid out in delimited text.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Dialect {
    pub delimiter: String,
    pub quoting: Quoting,
    /// With `\`, `\,` is a literal comma. The same goes for a quote, a line end and the escape itself.
    pub escape: Option<u8>,
    /// Null is `\N` and the empty string is a value. Otherwise an empty field is null.
    pub hive_nulls: bool,
    /// `\n`, `\t` and their like stand for control characters, and `\N` for null, as in a database's dump.
    pub escape_sequences: bool,
    /// An empty field is an empty string even without quotes, since null has a spelling of its own.
    pub empty_is_text: bool,
    /// Spaces after a delimiter are not part of the value, as in `1, Ann`.
    pub skips_spaces: bool,
    pub trailing_delimiters: TrailingDelimiters,
}

/// How many empty fields follow a row's last column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TrailingDelimiters {
    /// In a row with another number, a stray or missing delimiter may have moved the values.
    Exactly(usize),
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Quoting {
    None,
    /// A field that starts with this byte is quoted, and must close before a delimiter or a line end.
    Strict(u8),
    /// A field is quoted only if it closes properly on its own line, so a stray quote cannot swallow rows.
    WithinLine(u8),
}

impl Quoting {
    #[inline]
    pub fn quote(self) -> Option<u8> {
        match self {
            Quoting::None => None,
            Quoting::Strict(quote) | Quoting::WithinLine(quote) => Some(quote),
        }
    }
}

impl Dialect {
    /// The usual conventions of files with this delimiter.
    pub fn with_delimiter(delimiter: &str) -> Self {
        let quoting = match delimiter {
            "\x01" => return Self::hive(delimiter),
            "\t" => Quoting::WithinLine(b'"'),
            _ => Quoting::Strict(b'"'),
        };
        Dialect { quoting, hive_nulls: false, empty_is_text: false, ..Self::hive(delimiter) }
    }

    pub fn hive(delimiter: &str) -> Self {
        Dialect {
            delimiter: delimiter.to_owned(),
            quoting: Quoting::None,
            escape: None,
            hive_nulls: true,
            escape_sequences: false,
            empty_is_text: true,
            skips_spaces: false,
            trailing_delimiters: TrailingDelimiters::Exactly(0),
        }
    }

    /// The file name extension of a part file.
    pub fn extension(&self) -> &'static str {
        match self.delimiter.as_str() {
            _ if self.hive_nulls => "txt",
            "," | ";" => "csv",
            "\t" => "tsv",
            _ => "txt",
        }
    }
}

impl fmt::Display for Dialect {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.delimiter.as_str() {
            _ if self.hive_nulls => f.write_str("Hive text"),
            "," => f.write_str("comma-separated"),
            ";" => f.write_str("semicolon-separated"),
            "\t" => f.write_str("tab-separated"),
            other => write!(f, "separated by {}", quoted(other)),
        }
    }
}

pub fn parse_delimiter(text: &str) -> Result<String> {
    let delimiter = match text {
        "tab" => "\t".to_owned(),
        _ => text.replace("\\t", "\t").replace("\\x01", "\x01").replace("\\001", "\x01").replace("\\u0001", "\x01"),
    };
    if delimiter.is_empty() || delimiter.contains(['\n', '\r']) {
        return Err(Failure::usage("a delimiter cannot be empty or hold a line end"));
    }
    Ok(delimiter)
}

pub fn parse_quoting(text: &str) -> Result<Quoting> {
    if text == "none" { Ok(Quoting::None) } else { parse_mark(text, "quote").map(Quoting::Strict) }
}

pub fn parse_mark(text: &str, what: &str) -> Result<u8> {
    match text.as_bytes() {
        &[mark] if mark.is_ascii_punctuation() && !b",;|".contains(&mark) => Ok(mark),
        _ => Err(Failure::usage(format!(
            "{} cannot be the {what}: it must be one ASCII punctuation mark that is no delimiter",
            quoted(text)
        ))),
    }
}
