//! A table's read options, parsed and checked once.

use encoding_rs::Encoding;
use tenon_model::{
    Dialect, Failure, Format, Quoting, ReadOptions, Result, TrailingDelimiters, parse_delimiter, parse_mark,
    parse_quoting, quoted,
};

pub struct Options<'a> {
    pub given: &'a ReadOptions,
    prefix: &'a str,
    pub delimiter: Option<String>,
    quoting: Option<Quoting>,
    escape: Option<u8>,
    pub encoding: Option<&'static Encoding>,
}

impl<'a> Options<'a> {
    pub fn new(given: &'a ReadOptions, prefix: &'a str) -> Result<Self> {
        let by_format = match given.format {
            Some(Format::Tsv) => Some("\t".to_owned()),
            Some(Format::Hive) => Some("\x01".to_owned()),
            _ => None,
        };
        let delimiter = given.delimiter.as_deref().map(parse_delimiter).transpose()?.or(by_format);
        let quoting = given.quote.as_deref().map(parse_quoting).transpose()?;
        let escape = given.escape.as_deref().map(|escape| parse_mark(escape, "escape")).transpose()?;
        let quote = quoting.map_or(Some(b'"'), Quoting::quote);
        // A quote that escapes itself is what quoting does anyway.
        let escape = escape.filter(|&escape| Some(escape) != quote);
        if delimiter
            .as_ref()
            .is_some_and(|delimiter| delimiter.bytes().any(|byte| Some(byte) == quote || Some(byte) == escape))
        {
            return Err(Failure::usage("the delimiter cannot hold the quote or the escape character"));
        }
        if given.escape_sequences == Some(true) && escape != Some(b'\\') {
            return Err(Failure::usage("--escape-sequences decode needs --escape '\\'"));
        }
        let encoding = given.encoding.as_deref().map(|label| {
            let label_without_dash = label.replace(['-', '_'], "");
            let known = [label, &label_without_dash]
                .into_iter()
                .find_map(|label| Encoding::for_label_no_replacement(label.as_bytes()));
            known.ok_or_else(|| {
                Failure::usage(format!(
                    "{} is not a known encoding; try utf-8, utf-16le, windows-1252, gbk or shift_jis",
                    quoted(label)
                ))
            })
        });
        Ok(Options { given, prefix, delimiter, quoting, escape, encoding: encoding.transpose()? })
    }

    pub fn dialect(&self, delimiter: &str) -> Dialect {
        let usual = match self.given.format {
            Some(Format::Hive) => Dialect::hive(delimiter),
            Some(Format::Csv) if delimiter == "\x01" => {
                Dialect { delimiter: delimiter.to_owned(), ..Dialect::with_delimiter(",") }
            }
            _ => Dialect::with_delimiter(delimiter),
        };
        let trailing_delimiters =
            if self.given.trailing_delimiters { TrailingDelimiters::Any } else { usual.trailing_delimiters };
        Dialect { quoting: self.quoting.unwrap_or(usual.quoting), escape: self.escape, trailing_delimiters, ..usual }
    }

    /// The name of an option for this table alone.
    pub fn flag(&self, name: &str) -> String {
        format!("--{}{name}", self.prefix)
    }
}
