//! The form of each file that a job writes.

use tenon_engine::{Buffer, parse_delimiter, parse_quoting, write_value};
use tenon_model::{Dialect, Failure, Format, Result, WriteOptions, quoted};

use super::columns::OutputColumn;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// The columns and the dialect of one output.
pub struct Shape {
    pub name: String,
    pub dialect: Dialect,
    pub columns: Vec<OutputColumn>,
    pub header: Vec<u8>,
}

impl Shape {
    /// `input` is the dialect to keep unless `options` or the extension of `name` say otherwise.
    pub fn new(
        name: &str,
        input: &Dialect,
        options: &WriteOptions,
        columns: Vec<OutputColumn>,
        named: bool,
    ) -> Result<Shape> {
        let delimiter = options.delimiter.as_deref().map(parse_delimiter).transpose()?;
        let mut dialect = match (options.format.or_else(|| Format::of_file(name)), delimiter.as_deref()) {
            (Some(Format::Hive), delimiter) => Dialect::hive(delimiter.unwrap_or("\x01")),
            (_, Some(delimiter)) => Dialect::with_delimiter(delimiter),
            (Some(Format::Csv), None) => Dialect::with_delimiter(","),
            (Some(Format::Tsv), None) => Dialect::with_delimiter("\t"),
            (None, None) if input.hive_nulls => Dialect::hive(&input.delimiter),
            (None, None) => Dialect::with_delimiter(&input.delimiter),
        };
        if let Some(quote) = &options.quote {
            dialect.quoting = parse_quoting(quote)?;
        }
        if dialect.quoting.quote().is_some_and(|quote| dialect.delimiter.as_bytes().contains(&quote)) {
            return Err(Failure::usage("the output's delimiter cannot hold its quote character"));
        }

        let mut header = if options.bom { BYTE_ORDER_MARK.to_vec() } else { Vec::new() };
        // Hive would read a header as a row.
        if named && !options.no_header && !dialect.hive_nulls {
            let names = columns.iter().map(|column| render(Some(&column.name), &dialect, "the column name"));
            header.extend(names.collect::<Result<Vec<_>>>()?.join(dialect.delimiter.as_bytes()));
            header.push(b'\n');
        }
        Ok(Shape { name: name.to_owned(), dialect, columns, header })
    }
}

/// Fixed text as a field of `dialect`. `what` names it in an error.
pub fn render(value: Option<&str>, dialect: &Dialect, what: &str) -> Result<Vec<u8>> {
    let mut field = Buffer::default();
    if write_value(value.map(str::as_bytes), dialect, &mut field) {
        return Ok(field.to_vec());
    }
    let value = quoted(value.unwrap_or_default());
    Err(Failure::data(format!(
        "the output ({dialect}) cannot hold {what} {value}; use --output-quote '\"' or --output-format csv"
    )))
}
