//! Finds the header among a file's first lines.
//!
//! The header is a line that holds the key's names, with nothing above it but titles, comments and blank lines. A line
//! that could be a row or a header of the table is never a title, so no row can vanish above a value that happens to
//! equal a name. Here line 4 is the header for the key `Account`, because the lines above it leave a column empty and
//! are set off by a blank line:
//!
//! ```text
//! Account,4411,
//! Period,March,
//! ,,
//! Day,Account,Amount
//! ```

use tenon_model::{Dialect, Failure, Result, columns_named};
use tenon_scalar::is_number;

use super::sniffer::{DialectSniffer, TextLayout};

/// Comments do not count.
const SEARCHED_LINES: usize = 50;
/// The share of the rows below a header that must have its width.
const FITTING_SHARE: f64 = 0.5;

impl DialectSniffer<'_> {
    /// The lines that are not blank and could be the header. Of a block of comments, only the first and the last can.
    pub(super) fn header_candidates(&self, top: usize, dialect: &Dialect) -> impl Iterator<Item = usize> {
        let is_comment = |start: usize| self.head.text.get(start) == Some(&b'#');
        let lines = self.head.line_starts(top).filter(move |&start| !self.head.is_blank(start, dialect));
        let is_inside_block =
            move |start: usize| is_comment(start) && self.head.next_line(start).is_some_and(is_comment);
        lines
            .enumerate()
            .filter(move |&(index, start)| index == 0 || !is_inside_block(start))
            .map(|(_, start)| start)
            .take(SEARCHED_LINES)
    }

    /// `None` if no line can be the header in this dialect.
    pub(super) fn find_header(&self, dialect: &Dialect, top: usize) -> Result<Option<TextLayout>> {
        let mut found: Option<TextLayout> = None;
        let mut is_convincing = false;
        let mut expected_start = top;
        for (index, start) in self.header_candidates(top, dialect).enumerate() {
            let follows_gap = start > expected_start;
            expected_start = self.head.next_line(start).unwrap_or(start);
            if is_convincing && !follows_gap {
                continue;
            }
            let layout = self.read_with_header_at(start, dialect)?;
            if index == 0 && (self.names.is_empty() || layout.is_some() && self.options.given.skip_lines > 0) {
                return Ok(layout);
            }
            let Some(layout) = layout else { continue };
            let header = layout.header.as_deref().unwrap_or_default();
            let fits = layout.share_that_fits(header.len()) >= FITTING_SHARE;
            let has_only_words = header.iter().all(|name| !name.trim().is_empty() && !is_number(name.as_bytes()));
            let has_evidence = match found {
                // A later line takes the place of an earlier one only on the evidence of rows below it.
                Some(_) => fits && !layout.rows.is_empty(),
                None => fits || index == 0 || self.is_presumed(&dialect.delimiter),
            };
            if has_evidence && self.has_only_titles_above(top, &layout)? {
                is_convincing = fits && has_only_words && self.head.text[start] != b'#';
                found = Some(layout);
            } else if let Some(first) =
                found.as_mut().filter(|first| has_evidence && has_only_words && first.header != layout.header)
                && self.options.given.header.is_none()
            {
                first.doubt = Some(self.two_headers(first.table_start, start));
                break;
            }
        }
        Ok(found)
    }

    /// `None` if the record at `start` is malformed or lacks one of the names.
    pub(super) fn read_with_header_at(&self, start: usize, dialect: &Dialect) -> Result<Option<TextLayout>> {
        let Some((mut header, rows_start)) = self.head.record(start, dialect)? else { return Ok(None) };
        if self.names.iter().any(|column| columns_named(&header, &column.name).is_empty()) {
            return Ok(None);
        }
        let (rows, header_fields) = (self.head.lines(rows_start, dialect), header.len());
        // A delimiter at the end of every line does not make a column.
        let filled = rows.iter().map(|row| row.filled).max().unwrap_or(0).max(1);
        while header.len() > filled && header.last().is_some_and(String::is_empty) {
            header.pop();
        }
        Ok(Some(TextLayout {
            dialect: dialect.clone(),
            header: Some(header),
            header_fields,
            table_start: start,
            rows_start,
            rows,
            doubt: None,
        }))
    }

    fn has_only_titles_above(&self, top: usize, table: &TextLayout) -> Result<bool> {
        let above: Vec<usize> = self.head.line_starts(top).take_while(|&start| start < table.table_start).collect();
        let last_blank = above.iter().rposition(|&start| self.head.is_blank(start, &table.dialect));
        for (index, &start) in above.iter().enumerate() {
            if !self.head.is_blank(start, &table.dialect) && !self.is_title(start, last_blank > Some(index), table)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// `is_set_off` says that a blank line comes between the line at `start` and the header.
    fn is_title(&self, start: usize, is_set_off: bool, table: &TextLayout) -> Result<bool> {
        let (line, dialect) = (self.head.line(start), &table.dialect);
        let header = table.header.as_deref().unwrap_or_default();
        // A lone `# name,kind` may be the true header. So may the last of several, if the row below has a number in it.
        let is_comment = |start: usize| self.head.text.get(start) == Some(&b'#');
        let is_in_block = self
            .head
            .line_starts(0)
            .take_while(|&other| other < table.table_start)
            .filter(|&other| is_comment(other))
            .nth(1)
            .is_some();
        let has_number = header.iter().any(|name| is_number(name.as_bytes()));
        if line.starts_with(b"##") || line.starts_with(b"# ") && is_in_block && !has_number {
            return Ok(true);
        }
        let split = || String::from_utf8_lossy(line).split(&dialect.delimiter).map(String::from).collect();
        let values: Vec<String> = self.head.record(start, dialect)?.map_or_else(split, |(values, _)| values);
        let values = &values[..values.iter().rposition(|value| !value.trim().is_empty()).map_or(0, |last| last + 1)];
        let is_spaced = |values: &[String]| values.len() > 1 && values[1..].iter().all(|value| value.starts_with(' '));
        Ok(match (values.len(), header.len()) {
            _ if values.iter().any(|value| is_number(value.as_bytes())) && values.len() == 1 && !is_set_off => false,
            // A sentence with commas in it.
            _ if is_spaced(values) && !is_spaced(header) && values.iter().any(|value| value.trim().contains(' ')) => {
                true
            }
            (filled, width) if line.starts_with(b"#") => filled != width || width == 1,
            (_, 1) => is_set_off && line.contains(&b' '),
            (filled, width) => 2 * filled <= width || filled < width && is_set_off,
        })
    }

    fn two_headers(&self, first: usize, second: usize) -> Failure {
        let (line, options) = (self.head.line_number(second), self.options);
        let doubt = format!(
            "this line could be the header, and so could line {line}; add {} for this one, or {} {} for that one",
            options.flag("header"),
            options.flag("skip-lines"),
            line - 1
        );
        self.head.locate(Failure::usage(doubt), first)
    }
}
