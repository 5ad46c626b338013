//! Where a batch of text comes from, for the positions of its rows.

use tenon_model::{Failure, InputFile, MAX_RECORD_BYTES, Position, Result};

use super::unpack::not_valid;

/// Where a batch's text comes from.
#[derive(Clone, Copy)]
pub struct Origin<'a> {
    pub file: &'a InputFile,
    /// Where the text starts in the batch's bytes.
    pub start: usize,
    /// Where it starts in the file.
    pub offset: u64,
}

impl Origin<'_> {
    #[inline(always)]
    pub fn position(&self, offset: usize) -> Position {
        Position::new(self.file.index, self.offset + offset as u64)
    }

    pub fn checked_text<'b>(&self, batch: &'b [u8], table: usize) -> Result<&'b str> {
        simdutf8::compat::from_utf8(&batch[self.start..])
            .map_err(|error| not_valid("UTF-8").at(table, self.position(error.valid_up_to())))
    }
}

pub fn record_too_long(in_quotes: bool) -> Failure {
    let limit = MAX_RECORD_BYTES >> 20;
    Failure::data(if in_quotes {
        format!(
            "a quote opens here and does not close within {limit} MiB, the limit for a record; close it, or use --quote none"
        )
    } else {
        format!("no line end within {limit} MiB, the limit for a record; is this delimited text?")
    })
}
