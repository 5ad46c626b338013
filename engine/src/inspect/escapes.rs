//! Decides what `\n` means under `--escape '\'`.
//!
//! PostgreSQL and MySQL double every backslash, so there it is a line break. Spark's CSV leaves `C:\new\dir` as it is.

use tenon_model::{Dialect, Failure, HIVE_NULL, Result};

use super::head::Head;
use super::options::Options;
use crate::format::text::{Backslashes, Syntax, backslashes_in};

/// Completes `dialect` from the rows that start at `start`.
pub fn settle(head: &Head, mut start: usize, options: &Options, dialect: &mut Dialect) -> Result<()> {
    if dialect.escape != Some(b'\\') {
        return Ok(());
    }
    let syntax = Syntax::new(dialect);
    let (mut first_sequence, mut first_literal, mut has_nulls) = (None, None, false);
    while let Some(end) = syntax.field_end(&head.text, start) {
        let field = &head.text[start..end.at];
        has_nulls |= field == HIVE_NULL;
        match backslashes_in(field, &syntax) {
            Backslashes::Sequences => first_sequence = first_sequence.or(Some(start)),
            Backslashes::Literal => first_literal = first_literal.or(Some(start)),
            Backslashes::Neutral => {}
        }
        start = syntax.next_start(&head.text, end.at);
    }
    if let (None, Some(sequence), Some(literal)) = (options.given.escape_sequences, first_sequence, first_literal) {
        let doubt = format!(
            "this looks like an escape sequence of a database dump, such as \\n or \\N, but line {} has a backslash that no \
             dump would write; add {flag} decode or {flag} keep",
            head.line_number(literal),
            flag = options.flag("escape-sequences")
        );
        return Err(head.locate(Failure::usage(doubt), sequence));
    }
    dialect.escape_sequences = options.given.escape_sequences.unwrap_or(first_literal.is_none());
    dialect.empty_is_text |= dialect.escape_sequences && has_nulls;
    Ok(())
}
