//! Inspects delimited text: each file's dialect and header, and from those the table's columns.

use std::sync::Arc;

use tenon_model::{
    ColumnName, Dialect, Failure, FileFormat, Format, InputFile, MAX_COLUMNS, Result, Schema, StoredFile, TableFormat,
    TableInfo, TrailingDelimiters, align, columns_named, counted, printable,
};
use tenon_storage::Store;

use super::escapes;
use super::sniffer::DialectSniffer;
use crate::inspection::{Certainty, Inspected, Inspection};
use crate::options::Options;
use crate::partitions;
use crate::text::head::{Head, SAMPLE_ROWS, commonest, too_many_columns};
use crate::text::unpack::find_packing;

const CONVINCING_ROWS: usize = 10;

/// What one file says about itself.
struct Finding {
    file: InputFile,
    dialect: Dialect,
    header: Option<Vec<String>>,
    /// The field counts of its first rows, each with how often it occurs.
    field_counts: Vec<(usize, usize)>,
    first_line: u64,
    escapes: escapes::EscapeUsage,
    /// Its spare delimiters are not in its header, and it has too few rows to tell them from stray ones.
    has_doubtful_spares: bool,
}

struct Inspector<'a> {
    store: &'a Store,
    options: Options<'a>,
    names: Vec<&'a ColumnName>,
    has_header: bool,
}

pub fn inspect_delimited(asked: Inspection, options: Options) -> Result<Inspected> {
    let Inspection { store, files: stored, given, keys, pool, .. } = asked;
    let named = keys.iter().filter(|key| key.position.is_none());
    let named_by_file = given.columns.is_empty() && given.format != Some(Format::Hive);
    let has_header = given.header.unwrap_or(named_by_file && asked.expects_header);
    let from_folders = partitions::names(stored.iter(), &[]);
    let in_header = named.filter(|key| columns_named(&from_folders, &key.name).is_empty());
    let names = in_header.filter(|_| given.columns.is_empty() && has_header).collect();
    let inspector = Inspector { store, options, names, has_header };

    let mut rest = stored;
    let mut findings = Vec::new();
    while findings.is_empty()
        && let Some(file) = rest.split_off_first()
    {
        findings.extend(inspector.examine(file, None)?);
    }
    let Some(first) = findings.first() else {
        let needs_header = given.columns.is_empty() && (has_header || keys.iter().any(|key| key.position.is_none()));
        return if needs_header { Err(asked.empty_failure()) } else { Ok(inspector.empty_side(&stored[0], keys)) };
    };
    let dialect = first.dialect.clone();
    findings.extend(pool.map(rest, |file| inspector.examine(file, Some(&dialect.delimiter)))?.into_iter().flatten());

    reconcile_dialects(&mut findings, &inspector.options)?;
    let first = &findings[0];
    let names = if given.columns.is_empty() { first.header.clone() } else { Some(given.columns.clone()) };
    let counts = findings.iter().flat_map(|finding| &finding.field_counts);
    let counts = counts.flat_map(|&(fields, rows)| std::iter::repeat_n(fields, rows)).take(SAMPLE_ROWS);
    let width = names.as_ref().map(Vec::len).or_else(|| commonest(counts)).unwrap_or(1);
    if width > MAX_COLUMNS {
        return Err(too_many_columns().at_line(&first.file.stored.name, first.first_line));
    }
    let files = findings.iter().enumerate().map(|(index, finding)| {
        let field_order = if given.columns.is_empty() { field_order(finding, first)? } else { None };
        let format = FileFormat::Delimited(finding.dialect.clone());
        Ok(Arc::new(InputFile { index, format, field_order, ..finding.file.clone() }))
    });
    Ok(Inspected {
        files: files.collect::<Result<_>>()?,
        summary: summarise(&findings, width),
        info: TableInfo {
            name: printable(&first.file.stored.name),
            schema: Schema::of_text(width, names),
            format: TableFormat::Delimited(dialect),
        },
        parquet_types: Vec::new(),
        value_bytes: Vec::new(),
        certainty: Certainty::Certain,
    })
}

impl Inspector<'_> {
    fn examine(&self, stored: &StoredFile, side_delimiter: Option<&str>) -> Result<Option<Finding>> {
        let given = self.options.given;
        let packing = find_packing(self.store, stored, self.options.encoding)?;
        let head = Head::read(self.store, stored, &packing, given.skip_lines)?;
        let expected = self.expected_delimiter(stored).or(side_delimiter);
        let sniffer = DialectSniffer {
            head: &head,
            options: &self.options,
            names: &self.names,
            has_header: self.has_header,
            is_first_file: side_delimiter.is_none(),
            expected,
        };
        let Some(mut layout) = sniffer.find_layout()? else { return Ok(None) };
        if given.header.is_none() && layout.header.is_none() && given.columns.is_empty() && !layout.dialect.hive_nulls {
            sniffer.check_first_row_is_data(&layout)?;
        }

        let named_width =
            if given.columns.is_empty() { layout.header.as_ref().map(Vec::len) } else { Some(given.columns.len()) };
        if let Some(width) = named_width.filter(|_| !given.trailing_delimiters) {
            layout.dialect.trailing_delimiters = TrailingDelimiters::Exactly(layout.trailing_delimiters(width));
        }
        let same_count = layout.rows.chunk_by(|a, b| a.fields == b.fields);
        Ok(Some(Finding {
            field_counts: same_count.map(|rows| (rows[0].fields, rows.len())).collect(),
            first_line: head.line_number(layout.table_start),
            escapes: escapes::EscapeUsage::of_file(&stored.name, &head, layout.rows_start, &layout.dialect),
            has_doubtful_spares: layout.rows.len() < CONVINCING_ROWS
                && layout.rows.iter().any(|row| row.fields > layout.header_fields),
            header: layout.header,
            dialect: layout.dialect.clone(),
            file: InputFile {
                index: 0,
                stored: stored.clone(),
                packing,
                format: FileFormat::Delimited(layout.dialect),
                rows_start: head.offset + layout.rows_start.min(head.stored_len) as u64,
                field_order: None,
                constants: Vec::new(),
            },
        }))
    }

    fn expected_delimiter(&self, file: &StoredFile) -> Option<&'static str> {
        match self.options.given.format.or_else(|| Format::of_file(&file.name))? {
            Format::Csv => Some(","),
            Format::Tsv => Some("\t"),
            Format::Hive => Some("\x01"),
            Format::JsonLines | Format::Parquet => None,
        }
    }

    /// A table without a single line has the columns of `--columns`, or else as many as its keys' positions need.
    fn empty_side(&self, file: &StoredFile, keys: &[ColumnName]) -> Inspected {
        let names = self.options.given.columns.clone();
        let schema = match names.len() {
            0 => Schema::of_text(keys.iter().filter_map(|key| key.position).max().map_or(1, |last| last + 1), None),
            width => Schema::of_text(width, Some(names)),
        };
        let delimiter = self.options.delimiter.as_deref().or(self.expected_delimiter(file)).unwrap_or(",");
        let name = printable(&file.name);
        Inspected {
            files: Vec::new(),
            summary: format!("{name}: empty"),
            info: TableInfo { name, schema, format: TableFormat::Delimited(self.options.dialect(delimiter)) },
            parquet_types: Vec::new(),
            value_bytes: Vec::new(),
            certainty: Certainty::Certain,
        }
    }
}

/// Settles what one file's first rows cannot, so that a value reads the same in every part of a table.
fn reconcile_dialects(findings: &mut [Finding], options: &Options) -> Result<()> {
    const NO_SPARES: TrailingDelimiters = TrailingDelimiters::Exactly(0);
    let escapes = findings
        .iter()
        .map(|finding| finding.escapes.clone())
        .fold(escapes::EscapeUsage::default(), escapes::EscapeUsage::merge);
    let some_have_no_spares = findings
        .iter()
        .any(|finding| !finding.field_counts.is_empty() && finding.dialect.trailing_delimiters == NO_SPARES);
    for finding in findings {
        escapes.settle(options, &mut finding.dialect)?;
        if some_have_no_spares && finding.has_doubtful_spares {
            finding.dialect.trailing_delimiters = NO_SPARES;
        }
    }
    Ok(())
}

fn field_order(finding: &Finding, first: &Finding) -> Result<Option<Vec<usize>>> {
    let (Some(names), Some(wanted)) = (&finding.header, &first.header) else { return Ok(None) };
    align(names, wanted).map_err(|how| {
        let cause = format!(
            "compared with {}, this header {how}; a table's files must have the same columns",
            first.file.stored.name
        );
        Failure::data(cause).at_line(&finding.file.stored.name, finding.first_line)
    })
}

fn summarise(findings: &[Finding], width: usize) -> String {
    let Finding { file, dialect, header, first_line, .. } = &findings[0];
    let mut facts = Vec::new();
    facts.extend(file.packing.compression.map(|compression| format!("{compression:?}").to_lowercase()));
    facts.extend(file.packing.encoding.clone());
    facts.push(dialect.to_string());
    facts.extend(dialect.skips_spaces.then(|| "spaces after delimiters dropped".to_owned()));
    facts.extend(dialect.escape_sequences.then(|| "escape sequences decoded".to_owned()));
    facts.push(counted(width as u64, "column"));
    facts.push(if header.is_some() { format!("header on line {first_line}") } else { "no header".to_owned() });
    let skipped: u64 = findings.iter().map(|finding| finding.first_line - 1).sum();
    if skipped > 0 {
        facts.push(format!("{} skipped at the top", counted(skipped, "line")));
    }
    Inspection::summary(&file.stored, findings.len(), &facts)
}
