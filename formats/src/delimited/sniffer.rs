//! Works out one file's delimiter and header.

use memchr::memmem;
use tenon_model::{ColumnName, Dialect, Failure, Result, Schema, quoted};
use tenon_scalar::{is_null_word, is_number};

use crate::options::Options;
use crate::text::head::{Head, Line, commonest};

const DELIMITERS: [&str; 5] = [",", "\t", ";", "|", "\x01"];

/// The share of rows that must agree on a field count for a delimiter to fit.
const STEADY: f64 = 0.75;
/// The share of rows with spare delimiters that shows the others to be at fault.
const CONSISTENT: f64 = 0.9;

/// One way to read a file.
pub struct TextLayout {
    pub dialect: Dialect,
    pub header: Option<Vec<String>>,
    /// The header's fields, with any empty ones at its end.
    pub header_fields: usize,
    /// Where the header, or else the first row, starts in the head.
    pub table_start: usize,
    pub rows_start: usize,
    pub rows: Vec<Line>,
    /// What to ask the user, if this layout is chosen.
    pub doubt: Option<Failure>,
}

impl TextLayout {
    pub fn width(&self) -> Option<usize> {
        self.header.as_ref().map(Vec::len).or_else(|| commonest(self.rows.iter().map(|row| row.fields)))
    }

    /// The share of rows that have the file's width, if that is more than one column.
    fn steadiness(&self) -> f64 {
        match self.width() {
            Some(width @ 2..) => self.share_that_fits(width),
            _ => 0.0,
        }
    }

    /// The number of empty fields after the last of `width` columns, if the file's rows consistently have some.
    pub fn trailing_delimiters(&self, width: usize) -> usize {
        let usual = commonest(self.rows.iter().map(|row| row.fields)).unwrap_or(width);
        let share_with =
            |fields: usize| self.rows.iter().filter(|row| row.fields == fields).count() as f64 / self.rows.len() as f64;
        let is_consistent = usual == self.header_fields
            || share_with(usual) >= CONSISTENT
            || share_with(usual) > 0.5 && share_with(width) == 0.0;
        let are_empty = 2 * self.rows.iter().filter(|row| row.filled <= width).count() >= self.rows.len();
        if is_consistent && are_empty { usual.saturating_sub(width) } else { 0 }
    }

    pub fn share_that_fits(&self, width: usize) -> f64 {
        let exact = self.header.is_none();
        let fitting = self.rows.iter().filter(|row| row.fits(width) && (!exact || row.fields == width));
        if self.rows.is_empty() { 1.0 } else { fitting.count() as f64 / self.rows.len() as f64 }
    }
}

pub struct DialectSniffer<'a> {
    pub head: &'a Head,
    pub options: &'a Options<'a>,
    /// The key columns that are given by name and must be in the header.
    pub names: &'a [&'a ColumnName],
    pub has_header: bool,
    pub is_first_file: bool,
    /// The delimiter that the extension suggests, or else that of the table's first file.
    pub expected: Option<&'a str>,
}

impl DialectSniffer<'_> {
    /// `None` if the file holds nothing but blank lines.
    pub fn find_layout(&self) -> Result<Option<TextLayout>> {
        let layout = self.likeliest_layout()?;
        layout.as_ref().and_then(|layout| layout.doubt.clone()).map_or(Ok(layout), Err)
    }

    /// Whether the user, the extension or the table's first file suggests this delimiter.
    pub(super) fn is_presumed(&self, delimiter: &str) -> bool {
        self.options.delimiter.as_deref().or(self.expected) == Some(delimiter)
    }

    fn likeliest_layout(&self) -> Result<Option<TextLayout>> {
        let (announced, top) = self.announced_delimiter();
        let delimiters: Vec<&str> = match self.options.delimiter.as_deref().or(announced) {
            Some(given) => vec![given],
            None => {
                let occurs = |delimiter: &&str| memchr::memchr(delimiter.as_bytes()[0], &self.head.text).is_some();
                // A delimiter that does not occur stands for reading the file as a single column.
                let absent = self.expected.into_iter().chain(DELIMITERS).find(|delimiter| !occurs(delimiter));
                DELIMITERS.into_iter().filter(occurs).chain(absent).collect()
            }
        };
        // If the expected delimiter fits, it wins anyway. Skipping the others matters, as a table may have a million
        // files.
        if let Some(expected) = self.expected.filter(|expected| delimiters.contains(expected))
            && self.first_record_start(top, &self.options.dialect(expected)).is_some()
            && let Some(layout) = self.read_as(self.options.dialect(expected), top)?
            && layout.steadiness() >= STEADY
        {
            return Ok(Some(layout));
        }
        let mut layouts = Vec::new();
        for delimiter in &delimiters {
            let dialect = self.options.dialect(delimiter);
            if self.first_record_start(top, &dialect).is_none() {
                return Ok(None);
            }
            layouts.extend(self.read_as(dialect, top)?);
        }
        if layouts.is_empty() {
            return Err(self.explain_missing_header(&delimiters, top));
        }
        self.choose(layouts).map(Some)
    }

    /// Excel's `sep=;` line, and where the text after it starts.
    fn announced_delimiter(&self) -> (Option<&str>, usize) {
        let next = self.head.next_line(0).unwrap_or(0);
        let line = str::from_utf8(&self.head.text[..next]).unwrap_or_default().trim_end_matches(['\r', '\n']);
        match line.trim_matches('"').strip_prefix("sep=").filter(|delimiter| delimiter.chars().count() == 1) {
            Some(delimiter) => (Some(delimiter), next),
            None => (None, 0),
        }
    }

    fn first_record_start(&self, from: usize, dialect: &Dialect) -> Option<usize> {
        // In Hive text a line of delimiters is a row of empty strings.
        let is_row = |start: usize| dialect.empty_is_text && !self.has_header && !self.head.line(start).is_empty();
        self.head.line_starts(from).find(|&start| !self.head.is_blank(start, dialect) || is_row(start))
    }

    /// `None` if the header cannot be found with this delimiter.
    fn read_as(&self, dialect: Dialect, top: usize) -> Result<Option<TextLayout>> {
        let exact = self.read_exactly_as(dialect.clone(), top);
        let header_start = match &exact {
            Ok(Some(layout)) if layout.header.is_some() => layout.table_start,
            _ => usize::MAX,
        };
        match self.read_with_spaces(&dialect, top, header_start)? {
            None => exact,
            typed => Ok(typed),
        }
    }

    fn read_exactly_as(&self, dialect: Dialect, top: usize) -> Result<Option<TextLayout>> {
        if self.has_header {
            return self.find_header(&dialect, top);
        }
        let rows = self.head.lines(top, &dialect);
        Ok(Some(TextLayout {
            dialect,
            header: None,
            header_fields: 0,
            table_start: top,
            rows_start: top,
            rows,
            doubt: None,
        }))
    }

    /// The layout of a hand-typed file with a space after each delimiter, if this is one. `-d` keeps such spaces.
    /// Lines that start after `last` are known to be rows, and cannot show it.
    fn read_with_spaces(&self, dialect: &Dialect, top: usize, last: usize) -> Result<Option<TextLayout>> {
        let (delimiter, head) = (&dialect.delimiter, self.head);
        let [spaced, padded] = [format!("{delimiter} "), format!(" {delimiter} ")];
        let count = |start: usize, text: &str| memmem::find_iter(head.line(start), text.as_bytes()).count();
        // A cheap test, which lets a quoted value or an empty last field pass.
        let is_mostly_spaced = |start: usize| 2 * count(start, &spaced) >= count(start, delimiter).max(1);
        if self.options.given.delimiter.is_some()
            || dialect.hive_nulls
            || !self.has_header && !self.is_first_file
            || !self.header_candidates(top, dialect).take_while(|&start| start <= last).any(is_mostly_spaced)
        {
            return Ok(None);
        }
        let Some(mut layout) = self.read_exactly_as(Dialect { skips_spaces: true, ..dialect.clone() }, top)? else {
            return Ok(None);
        };
        let spaced_rows = layout.rows.iter().filter(|row| row.spaced > 0).count();
        let ask = |cause: &str, dropping: &str| {
            let flag = self.options.flag("delimiter");
            let doubt =
                format!("{cause}; add {flag} '{dropping}' to drop the spaces, or {flag} '{delimiter}' to keep them");
            Some(head.locate(Failure::usage(doubt), layout.table_start))
        };
        if layout.header.is_none() {
            // Only a header can show that the spaces are not data. Nobody types them after tabs.
            let is_spaced = 2 * spaced_rows > layout.rows.len() && layout.rows.iter().all(|row| row.unspaced == 0);
            layout.doubt = ask("every delimiter has a space after it", &spaced);
            return Ok((is_spaced && self.is_first_file && delimiter != "\t").then_some(layout));
        }
        if count(layout.table_start, &padded) > 0 && delimiter != "\t" {
            layout.doubt = ask("the delimiter has spaces on both sides", &padded);
        }
        let header = head.lines(layout.table_start, &layout.dialect);
        let is_spaced = header.first().is_some_and(|header| header.spaced > 0 && header.unspaced == 0);
        Ok((is_spaced && (spaced_rows > 0 || layout.rows.is_empty())).then_some(layout))
    }

    fn choose(&self, mut layouts: Vec<TextLayout>) -> Result<TextLayout> {
        let is_expected = |layout: &TextLayout| Some(layout.dialect.delimiter.as_str()) == self.expected;
        if !self.names.is_empty() {
            // A header that splits into several columns is better evidence than a line that holds only the key's name.
            let earliest =
                layouts.iter().filter(|layout| layout.width() > Some(1)).map(|layout| layout.table_start).min();
            layouts.retain(|layout| earliest.is_none() || layout.width() > Some(1));
        }
        let best = layouts.iter().map(TextLayout::steadiness).fold(0.0, f64::max);
        if let Some(index) =
            layouts.iter().position(|layout| is_expected(layout) && layout.steadiness() >= best.min(STEADY))
        {
            return Ok(layouts.swap_remove(index));
        }
        if best == 0.0 {
            let fit = |layout: &TextLayout| layout.share_that_fits(layout.width().unwrap_or(1));
            layouts.sort_by(|a, b| fit(b).total_cmp(&fit(a)));
            return Ok(layouts.swap_remove(0));
        }
        layouts.retain(|layout| layout.steadiness() == best);
        if let [first, second, ..] = layouts.as_slice() {
            let (first, second) = (quoted(&first.dialect.delimiter), quoted(&second.dialect.delimiter));
            let tie = Failure::usage(format!(
                "the delimiter could be {first} or {second}; say which with {}",
                self.options.flag("delimiter")
            ));
            return Err(self.head.locate(tie, 0));
        }
        Ok(layouts.swap_remove(0))
    }

    /// Shows the likeliest header, so that the user can see what the columns are called.
    fn explain_missing_header(&self, delimiters: &[&str], top: usize) -> Failure {
        let mut likeliest: Option<(usize, Vec<String>, usize, Dialect)> = None;
        for dialect in delimiters.iter().map(|delimiter| self.options.dialect(delimiter)) {
            let starts: Vec<usize> = self.header_candidates(top, &dialect).collect();
            // The first candidate may stand above thousands of comments.
            let rows = self.head.lines(starts.get(1).or(starts.first()).copied().unwrap_or(top), &dialect);
            let width = commonest(rows.iter().map(|row| row.fields)).unwrap_or(1);
            let score = if width > 1 { rows.iter().filter(|row| row.fits(width)).count() + 1 } else { 0 };
            let mut records = starts.into_iter().filter_map(|start| {
                let (values, _) = self.head.record(start, &dialect).ok()??;
                let filled = values.iter().filter(|value| !value.is_empty()).count();
                (2 * filled > width).then(|| (score, values, start, dialect.clone()))
            });
            likeliest = likeliest.into_iter().chain(records.next()).reduce(|a, b| if b.0 > a.0 { b } else { a });
        }
        let Some((_, names, start, dialect)) = likeliest.filter(|_| !self.names.is_empty()) else {
            return self
                .head
                .locate(Failure::data("the header has a misplaced quote; fix it, or use --quote none"), top);
        };
        let has_names = |start: &usize| self.read_with_header_at(*start, &dialect).is_ok_and(|layout| layout.is_some());
        let advice = match self
            .header_candidates(top, &dialect)
            .find(has_names)
            .map(|start| self.head.line_number(start))
        {
            Some(line) => format!(
                "line {line} has the name, but the lines above it look like rows of the table; if it is the header, add {} {}",
                self.options.flag("skip-lines"),
                line - 1
            ),
            None if self.head.text.contains(&0) => "it holds NUL bytes, so it may need --encoding utf-16le".to_owned(),
            None => format!(
                "if that is no header, see {} and {}",
                self.options.flag("columns"),
                self.options.flag("delimiter")
            ),
        };
        let columns = Schema::of_text(names.len(), Some(names));
        let cause =
            self.names.iter().find_map(|column| columns.find(column).err()).unwrap_or_else(|| "is in doubt".to_owned());
        self.head.locate(Failure::usage(format!("the header {cause} ({advice})")), start)
    }

    /// Refuses to read as data a first row that has a word above a column of numbers.
    pub fn check_first_row_is_data(&self, layout: &TextLayout) -> Result<()> {
        let Some(first_start) = self.first_record_start(layout.rows_start, &layout.dialect) else { return Ok(()) };
        let Some((first, mut next)) = self.head.record(first_start, &layout.dialect)? else { return Ok(()) };
        let is_null = |value: &String| {
            value.trim().is_empty() || is_null_word(value.as_bytes()) || self.options.given.nulls.contains(value)
        };
        let is_word =
            |value: &String| !is_null(value) && !is_number(value.as_bytes()) && value.chars().any(char::is_alphabetic);
        // Each suspect is a column, and whether a number has been seen in it.
        let mut suspects: Vec<(usize, bool)> =
            (0..first.len()).filter(|&index| is_word(&first[index])).map(|index| (index, false)).collect();
        while !suspects.is_empty()
            && let Some((values, after)) = self.head.record(next, &layout.dialect)?
        {
            next = after;
            suspects.retain_mut(|(index, seen)| match values.get(*index).filter(|value| !is_null(value)) {
                Some(value) => {
                    *seen = true;
                    is_number(value.as_bytes())
                }
                None => true,
            });
        }
        let Some((index, _)) = suspects.into_iter().find(|(_, seen)| *seen) else { return Ok(()) };
        let (word, header, no_header) =
            (quoted(&first[index]), self.options.flag("header"), self.options.flag("no-header"));
        let doubt = format!(
            "this looks like a header ({word} above numbers), but the key is a position; add {header} or {no_header}"
        );
        Err(self.head.locate(Failure::usage(doubt), first_start))
    }
}
