//! The form of each file that a job writes.

use std::collections::BTreeMap;

use tenon_formats::{OutputField, TableFormat, compress, empty_file};
use tenon_model::{
    Cast, Codec, Compression, Dialect, Failure, Form, Format, Part, Result, Role, Sink, SinkFormat, Target,
    WriteOptions, parse_delimiter, parse_quoting, quoted,
};
use tenon_scalar::{Buffer, Value};

use super::columns::OutputColumn;
use super::recipes::{Atom, Recipe};

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
const STANDARD_OUTPUT: &str = "-";

#[derive(Default)]
pub struct Shapes(pub(super) BTreeMap<Role, Shape>);

impl Shapes {
    /// The sinks of the roles that have a target.
    pub fn sinks(&self, targets: &BTreeMap<Role, Target>) -> tenon_model::Sinks {
        let sink = |role, target: &Target| match self.0.get(&role) {
            Some(Shape { name, format, empty, .. }) => {
                // The standard output has its own name for errors, so one that uses this is about a piece.
                let name = if name == STANDARD_OUTPUT { "the temporary copy of the output" } else { name }.to_owned();
                Sink { name, format: format.clone(), empty: empty.clone(), target: target.clone() }
            }
            None => Sink {
                name: "the rejected rows".to_owned(),
                format: SinkFormat::Rejects,
                empty: Vec::new(),
                target: target.clone(),
            },
        };
        targets.iter().map(|(&role, target)| (role, sink(role, target))).collect()
    }

    pub fn is_parquet(&self, role: Role) -> bool {
        self.0.get(&role).is_some_and(|shape| matches!(shape.format, SinkFormat::Parquet { .. }))
    }

    pub fn has_parquet(&self) -> bool {
        self.0.keys().any(|&role| self.is_parquet(role))
    }
}

/// The columns and the format of one output.
pub struct Shape {
    name: String,
    pub format: SinkFormat,
    pub columns: Vec<OutputColumn>,
    empty: Vec<u8>,
}

impl Shape {
    /// `input` is the format to keep unless `options` or the extension of `name` say otherwise.
    pub fn new(
        name: &str,
        input: &TableFormat,
        options: &WriteOptions,
        columns: Vec<OutputColumn>,
        named: bool,
    ) -> Result<Shape> {
        let delimiter = options.delimiter.as_deref().map(parse_delimiter).transpose()?;
        let asked = options.format.or_else(|| Format::of_file(name.trim_end_matches('/')));
        let mut dialect = match (asked, delimiter.as_deref(), input) {
            (Some(Format::Parquet), ..) | (None, None, TableFormat::Parquet { .. }) => {
                return Shape::parquet(name, options, columns);
            }
            (None, None, TableFormat::JsonLines { .. }) if name == STANDARD_OUTPUT => Dialect::with_delimiter(","),
            (Some(Format::JsonLines), ..) | (None, None, TableFormat::JsonLines { .. }) => {
                return Shape::lines(name, "jsonl", options, columns);
            }
            (Some(Format::Hive), delimiter, _) => Dialect::hive(delimiter.unwrap_or("\x01")),
            (_, Some(delimiter), _) => Dialect::with_delimiter(delimiter),
            (Some(Format::Csv), None, _) => Dialect::with_delimiter(","),
            (Some(Format::Tsv), None, _) => Dialect::with_delimiter("\t"),
            (None, None, TableFormat::Delimited(input)) if input.hive_nulls => Dialect::hive(&input.delimiter),
            (None, None, TableFormat::Delimited(input)) => Dialect::with_delimiter(&input.delimiter),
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
            // A name is never null, so an empty one needs no quotes.
            let names = columns.iter().map(|column| Some(column.name.as_str()).filter(|name| !name.is_empty()));
            let names = names.map(|name| render(name, &Form::Text(dialect.clone()), "the column name"));
            header.extend(names.collect::<Result<Vec<_>>>()?.join(dialect.delimiter.as_bytes()));
            header.push(b'\n');
        }
        let compression = text_compression(name, options)?;
        let format = SinkFormat::Delimited { dialect, width: columns.len(), compression };
        Ok(Shape { name: name.to_owned(), format, columns, empty: compress(&header, compression) })
    }

    /// JSON Lines, or with no columns whatever a reducer prints.
    pub fn lines(name: &str, extension: &str, options: &WriteOptions, columns: Vec<OutputColumn>) -> Result<Shape> {
        check_distinct(&columns)?;
        let compression = text_compression(name, options)?;
        let format = SinkFormat::Lines { extension: extension.to_owned(), compression };
        Ok(Shape { name: name.to_owned(), format, columns, empty: compress(b"", compression) })
    }

    fn parquet(name: &str, options: &WriteOptions, columns: Vec<OutputColumn>) -> Result<Shape> {
        if options.codec == Some(Codec::Bzip2) || Compression::of_file(name).is_some() {
            return Err(Failure::usage(
                "Parquet is compressed inside the file; use --compression snappy, zstd, gzip, lz4, brotli or none",
            ));
        }
        check_distinct(&columns)?;
        let field = |column: &OutputColumn| OutputField {
            name: column.name.clone(),
            kind: column.kind.clone(),
            may_be_missing: column.may_be_missing,
        };
        let empty = empty_file(&columns.iter().map(field).collect::<Vec<_>>())?;
        let format = SinkFormat::Parquet { codec: options.codec.unwrap_or(Codec::Snappy), borrowed: Vec::new() };
        Ok(Shape { name: name.to_owned(), format, columns, empty })
    }

    /// How a row is made. `borrowed` columns are left to the sink.
    pub fn row(&self, borrowed: &[Option<usize>]) -> Recipe {
        let mut recipe: Recipe =
            borrowed.iter().any(Option::is_some).then_some(Atom::Of(0, Part::RowNumber)).into_iter().collect();
        for (index, column) in
            self.columns.iter().enumerate().filter(|(index, _)| borrowed.get(*index).is_none_or(Option::is_none))
        {
            let (before, form) = match &self.format {
                SinkFormat::Delimited { dialect, .. } => (
                    if index > 0 { dialect.delimiter.clone().into_bytes() } else { Vec::new() },
                    Form::Text(dialect.clone()),
                ),
                SinkFormat::Lines { .. } => {
                    let name = render(Some(&column.name), &Form::Json, "").unwrap_or_default();
                    ([if index > 0 { b"," } else { b"{" }, name.as_slice(), b":"].concat(), Form::Json)
                }
                _ => (Vec::new(), Form::Binary(column.cast)),
            };
            recipe.extend((!before.is_empty()).then_some(Atom::Literal(before)));
            recipe.push(match column.source {
                Some(source) => Atom::Of(source.table, Part::Cell { column: source.index, form }),
                None => Atom::Indicator(form),
            });
        }
        match self.format {
            SinkFormat::Delimited { .. } => recipe.push(Atom::Literal(b"\n".to_vec())),
            SinkFormat::Lines { .. } => recipe.push(Atom::Literal(b"}\n".to_vec())),
            _ => {}
        }
        recipe
    }

    /// The columns of the first table that a Parquet output can take straight from its row groups.
    pub fn borrowable(&self, stored_fields: usize) -> Vec<Option<usize>> {
        let borrowable = |column: &OutputColumn| {
            column
                .source
                .filter(|source| source.table == 0 && source.index < stored_fields && column.cast == Cast::None)
        };
        self.columns.iter().map(|column| borrowable(column).map(|source| source.index)).collect()
    }
}

fn text_compression(name: &str, options: &WriteOptions) -> Result<Option<Compression>> {
    let (by_name, asked) = (
        Compression::of_file(name),
        options.codec.map(|codec| match codec {
            Codec::None => Ok(None),
            Codec::Gzip => Ok(Some(Compression::Gzip)),
            Codec::Zstd => Ok(Some(Compression::Zstd)),
            Codec::Bzip2 => Ok(Some(Compression::Bzip2)),
            Codec::Snappy | Codec::Lz4 | Codec::Brotli => {
                Err(Failure::usage("text can be compressed with gzip, zstd or bzip2"))
            }
        }),
    );
    match asked.transpose()? {
        Some(asked) if by_name.is_some() && asked != by_name => {
            Err(Failure::usage(format!("--compression does not agree with the name {name}")))
        }
        asked => Ok(asked.unwrap_or(by_name)),
    }
}

/// Readers of these formats would keep only one of two columns with the same name.
fn check_distinct(columns: &[OutputColumn]) -> Result<()> {
    let mut names = std::collections::HashSet::new();
    match columns.iter().find(|column| !names.insert(&column.name)) {
        Some(column) => Err(Failure::usage(format!(
            "the output would have two columns {}; rename one with --select",
            quoted(&column.name)
        ))),
        None => Ok(()),
    }
}

/// Fixed text as a cell. `what` names it in an error.
pub fn render(value: Option<&str>, form: &Form, what: &str) -> Result<Vec<u8>> {
    let mut cell = Buffer::default();
    if value.map_or(Value::Null, |text| Value::Text(text.as_bytes().into())).write(form, &mut cell) {
        return Ok(cell.into_vec());
    }
    let value = quoted(value.unwrap_or_default());
    Err(Failure::data(format!("the output cannot hold {what} {value}; use --output-quote '\"' or --output-format csv")))
}
