//! The format and the columns of each file that a job writes.

use tenon_model::{
    Codec, ColumnId, ColumnName, Compression, Dialect, Expr, Failure, Format, OutputColumn, OutputFile, Result, Schema,
    SinkFormat, TableFormat, WriteOptions, parse_delimiter, parse_quoting, quoted,
};

use crate::lower::row::render;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();
pub const STANDARD_OUTPUT: &str = "-";

/// `input` is the format to keep, unless `options` or the extension of `name` say otherwise.
pub fn choose_format(name: &str, input: &TableFormat, options: &WriteOptions) -> Result<SinkFormat> {
    let delimiter = options.delimiter.as_deref().map(parse_delimiter).transpose()?;
    let asked = options.format.or_else(|| Format::of_file(name.trim_end_matches('/')));
    let mut dialect = match (asked, delimiter.as_deref(), input) {
        (Some(Format::Parquet), ..) | (None, None, TableFormat::Parquet { .. }) => {
            return parquet_format(name, options);
        }
        (None, None, TableFormat::JsonLines) if name == STANDARD_OUTPUT => Dialect::with_delimiter(","),
        (Some(Format::JsonLines), ..) | (None, None, TableFormat::JsonLines) => {
            return lines_format(name, "jsonl", options);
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
    Ok(SinkFormat::Delimited { dialect, width: 0, compression: text_compression(name, options)? })
}

/// JSON Lines, or whatever a reducer prints.
pub fn lines_format(name: &str, extension: &str, options: &WriteOptions) -> Result<SinkFormat> {
    Ok(SinkFormat::Lines { extension: extension.to_owned(), compression: text_compression(name, options)? })
}

fn parquet_format(name: &str, options: &WriteOptions) -> Result<SinkFormat> {
    if options.codec == Some(Codec::Bzip2) || Compression::of_file(name).is_some() {
        return Err(Failure::usage(
            "Parquet is compressed inside the file; use --compression snappy, zstd, gzip, lz4, brotli or none",
        ));
    }
    Ok(SinkFormat::Parquet { codec: options.codec.unwrap_or(Codec::Snappy), passed_through: Vec::new() })
}

/// Delimited text gets a header if the inputs have names.
pub fn output_file(
    name: &str,
    mut format: SinkFormat,
    columns: Vec<OutputColumn>,
    options: &WriteOptions,
    has_names: bool,
) -> Result<OutputFile> {
    let mut header = Vec::new();
    let cell_format = format.cell_format();
    if let SinkFormat::Delimited { dialect, width, .. } = &mut format {
        *width = columns.len();
        if options.bom {
            header.extend(BYTE_ORDER_MARK);
        }
        // Hive would read a header as a row.
        if has_names && !options.no_header && !dialect.hive_nulls {
            // A name is never null, so an empty one needs no quotes.
            let names = columns.iter().map(|column| Some(column.name.as_str()).filter(|name| !name.is_empty()));
            let cells = names.map(|name| render(name, &cell_format, "the column name")).collect::<Result<Vec<_>>>()?;
            header.extend(cells.join(dialect.delimiter.as_bytes()));
            header.push(b'\n');
        }
    } else {
        check_distinct(&columns)?;
    }
    Ok(OutputFile { name: name.to_owned(), format, header, columns, is_partitioned: false })
}

pub fn output_column(name: String, expr: Expr) -> OutputColumn {
    let sources = unchanged_sources(&expr).unwrap_or_default();
    OutputColumn { name, adds_nulls: !matches!(expr, Expr::Column(_)), sources, expr }
}

/// Finds one of an output's columns by its name or its position there.
pub fn find_in_output<'a>(names: impl Iterator<Item = &'a String>, column: &ColumnName) -> Result<usize> {
    let names: Vec<String> = names.cloned().collect();
    Schema::of_text(names.len(), Some(names))
        .find(column)
        .map_err(|cause| Failure::usage(format!("the output {cause}")))
}

/// The input columns that an expression's values are, if it only chooses among them.
pub fn unchanged_sources(expr: &Expr) -> Option<Vec<ColumnId>> {
    match expr {
        Expr::Column(column) => column.origin.map(|origin| vec![origin]),
        Expr::NullIf(input, _) => unchanged_sources(input),
        Expr::Cast(input, data_type) if input.data_type() == *data_type => unchanged_sources(input),
        Expr::JoinKey { left, right, .. } if left.data_type() == right.data_type() => {
            Some([unchanged_sources(left)?, unchanged_sources(right)?].concat())
        }
        _ => None,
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
            "the output would have two columns {}; rename one with AS, or by adding :NAME to it in --select or --agg",
            quoted(&column.name)
        ))),
        None => Ok(()),
    }
}
