//! Decides what `\n` means under `--escape '\'`, once for all of a table's files.
//!
//! PostgreSQL and MySQL double every backslash, so there it is a line break. Spark's CSV leaves `C:\new\dir` as it is.

use memchr::memmem;
use tenon_model::{Dialect, Failure, HIVE_NULL, Result};

use super::field::{Backslashes, backslashes_in};
use super::syntax::Syntax;
use crate::options::Options;
use crate::text::head::Head;

/// What the first rows of some files show about their writer.
#[derive(Clone, Default)]
pub struct EscapeUsage {
    /// The file and line of the first value with a sequence such as `\n`.
    sequence: Option<(String, u64)>,
    /// The same for a backslash that no dump would write.
    literal: Option<(String, u64)>,
    has_nulls: bool,
    has_doubled_backslashes: bool,
    has_quotes: bool,
}

impl EscapeUsage {
    /// From the rows that begin at `start`.
    pub fn of_file(name: &str, head: &Head, mut start: usize, dialect: &Dialect) -> EscapeUsage {
        let (syntax, mut found) = (Syntax::new(dialect), EscapeUsage::default());
        while dialect.escape == Some(b'\\')
            && let Some(end) = syntax.field_end(&head.text, start)
        {
            let (field, place) = (&head.text[start..end.at], || (name.to_owned(), head.line_number(start)));
            found.has_nulls |= field == HIVE_NULL;
            found.has_doubled_backslashes |= memmem::find(field, b"\\\\").is_some();
            found.has_quotes |= dialect.quoting.quote().is_some_and(|quote| field.starts_with(&[quote]));
            match backslashes_in(field, &syntax) {
                Backslashes::Sequences => _ = found.sequence.get_or_insert_with(place),
                Backslashes::Literal => _ = found.literal.get_or_insert_with(place),
                Backslashes::Neutral => {}
            }
            start = syntax.next_start(&head.text, end.at);
        }
        found
    }

    pub fn merge(self, other: EscapeUsage) -> EscapeUsage {
        EscapeUsage {
            sequence: self.sequence.or(other.sequence),
            literal: self.literal.or(other.literal),
            has_nulls: self.has_nulls || other.has_nulls,
            has_doubled_backslashes: self.has_doubled_backslashes || other.has_doubled_backslashes,
            has_quotes: self.has_quotes || other.has_quotes,
        }
    }

    /// Completes the dialect of one of the table's files.
    pub fn settle(&self, options: &Options, dialect: &mut Dialect) -> Result<()> {
        if dialect.escape != Some(b'\\') {
            return Ok(());
        }
        let objection = match &self.literal {
            Some((file, line)) => Some(format!("{file}, line {line} has a backslash that no dump would write")),
            None if self.has_quotes && !self.has_nulls && !self.has_doubled_backslashes => {
                Some("values are quoted, as in Spark's CSV".to_owned())
            }
            None => None,
        };
        if let (None, Some((file, line)), Some(objection)) =
            (options.given.escape_sequences, &self.sequence, &objection)
        {
            let flag = options.flag("escape-sequences");
            let doubt = format!(
                "this looks like an escape sequence of a database dump, such as \\n or \\N, but {objection}; add {flag} decode or {flag} keep"
            );
            return Err(Failure::usage(doubt).at_line(file, *line));
        }
        dialect.escape_sequences = options.given.escape_sequences.unwrap_or(objection.is_none());
        dialect.empty_is_text |= dialect.escape_sequences && self.has_nulls;
        Ok(())
    }
}
