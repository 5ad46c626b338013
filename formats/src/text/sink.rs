//! Writes rows that are already rendered, compressing them if asked to.

use tenon_engine::{RowEncoder, RowSink};
use tenon_model::{Failure, Piece, Result, SinkFormat};
use tenon_scalar::{Buffer, Unwritable};

use super::compress::compress;
use crate::piece::{AppendedPiece, PieceTarget};

pub struct TextSink<'a> {
    piece: AppendedPiece<'a>,
    format: &'a SinkFormat,
}

impl<'a> TextSink<'a> {
    pub fn new(target: PieceTarget<'a>) -> Self {
        TextSink { piece: AppendedPiece::new(target), format: &target.plan.format }
    }
}

impl RowSink for TextSink<'_> {
    fn encoder(&self) -> Box<dyn RowEncoder + '_> {
        Box::new(self)
    }

    fn blank_row_len(&self) -> Option<usize> {
        let SinkFormat::Delimited { dialect, width, .. } = self.format else { return None };
        (!dialect.empty_is_text).then(|| (width - 1) * dialect.delimiter.len() + 1)
    }

    fn finish(&self) -> Result<Option<Piece>> {
        self.piece.finish()
    }
}

impl RowEncoder for &TextSink<'_> {
    /// Quotes the row's first field.
    fn mark_blank_row(&self, rows: &mut Buffer, start: usize) -> Result<()> {
        let SinkFormat::Delimited { dialect, .. } = self.format else { return Ok(()) };
        let quote = dialect.quoting.quote().ok_or_else(|| {
            Failure::data(format!(
                "a row of only empty values would read back as a blank line in the output ({dialect}); \
                 select more columns, or use --output-format csv"
            ))
        })?;
        rows.extend(&[quote; 2]);
        rows[start..].rotate_right(2);
        Ok(())
    }

    fn encode(&mut self, rows: &mut Buffer) -> Result<()> {
        if let SinkFormat::Delimited { dialect, .. } = self.format
            && let Some(value) = Unwritable::find(rows, dialect)
        {
            return Err(value.failure(dialect));
        }
        if self.format.compression().is_some() && !rows.is_empty() {
            let compressed = compress(rows, self.format.compression());
            rows.clear();
            rows.extend(&compressed);
        }
        Ok(())
    }

    fn append(&mut self, rows: &[u8]) -> Result<()> {
        self.piece.append(rows)
    }
}
