//! How one thread's rows get into the row groups of a Parquet piece.

use std::sync::Arc;

use tenon_engine::{Batch, ColumnCarrier, RowEncoder, RowSink, Selection};
use tenon_model::{Failure, Piece, Result};
use tenon_scalar::Buffer;

use super::carried::CarriedColumns;
use super::pass_through::{SelectedRows, complete_rows};
use super::piece::{FullGroup, ParquetPiece};
use super::row_group::RowGroup;
use super::write::GroupEncoder;

/// Fewer rows than this would make a row group that is mostly dictionaries and metadata.
const MIN_GROUP_ROWS: usize = 16 << 10;
/// Where a join multiplies rows, a row group may get this many, or as many as the input's has.
const MAX_MULTIPLIED_ROWS: usize = 128 << 10;

impl RowSink for ParquetPiece<'_> {
    fn encoder(&self) -> Box<dyn RowEncoder + '_> {
        Box::new(ParquetEncoder {
            piece: self,
            full: None,
            source: None,
            selection: Selection::default(),
            open: None,
            source_rows: Vec::new(),
            number: 0,
        })
    }

    fn column_carrier(&self) -> Option<&dyn ColumnCarrier> {
        self.schema.passed_columns().next().map(|_| &self.schema as _)
    }

    fn finish(&self) -> Result<Option<Piece>> {
        self.close()
    }
}

/// Whole rows are collected in a row group that all threads share.
///
/// Where columns pass through, what is selected of an input's row group becomes a row group of its own. If that is only a
/// few rows, they are completed and collected instead.
struct ParquetEncoder<'a, 'b> {
    piece: &'a ParquetPiece<'b>,
    /// Collected rows that this thread has to encode.
    full: Option<FullGroup>,
    source: Option<Source>,
    /// What goes with the rendered rows that come next.
    selection: Selection,
    /// Its own row group. So far only the rendered columns have values.
    open: Option<GroupEncoder>,
    /// The rows that the other columns will get.
    source_rows: Vec<u32>,
    /// That of its own row group, once it has one.
    number: u64,
}

/// Where the columns that pass through come from.
enum Source {
    Input(Arc<RowGroup>),
    Shuffle(Arc<CarriedColumns>),
}

impl ParquetEncoder<'_, '_> {
    fn input(&self) -> Option<&Arc<RowGroup>> {
        if let Some(Source::Input(group)) = &self.source { Some(group) } else { None }
    }

    fn has_few_rows(&self, input: &RowGroup) -> bool {
        let count = self.selection.len();
        self.open.is_none() && count < MIN_GROUP_ROWS && count * input.row_bytes() <= self.piece.group_bytes / 2
    }
}

impl RowEncoder for ParquetEncoder<'_, '_> {
    fn begin_batch(&mut self, batch: &Batch) {
        self.source = batch.source.clone().filter(|_| self.piece.column_carrier().is_some()).and_then(|source| {
            source.downcast().map(Source::Input).or_else(|other| other.downcast().map(Source::Shuffle)).ok()
        });
    }

    fn select(&mut self, selection: &mut Selection) {
        if !selection.is_empty() {
            std::mem::swap(&mut self.selection, selection);
        }
    }

    fn absorb(&mut self, rows: &mut Buffer) -> Result<bool> {
        let (piece, schema, selection) = (self.piece, &self.piece.schema, &self.selection);
        let add_rendered =
            |encoder: &mut GroupEncoder| encoder.add_selected(rows, selection, &schema.rendered_columns());
        let has_room = match &self.source {
            None => return Ok(false),
            Some(Source::Shuffle(_)) if selection.is_empty() => true,
            Some(Source::Shuffle(columns)) => {
                piece.add_unordered(selection.len(), |encoder| {
                    add_rendered(encoder)?;
                    columns.write(&selection.source_rows, schema, encoder)
                })?;
                true
            }
            Some(Source::Input(group)) => {
                let encoder = match &mut self.open {
                    Some(encoder) => encoder,
                    none => none.insert(GroupEncoder::new(schema).map_err(Failure::io)?),
                };
                add_rendered(encoder).map_err(Failure::io)?;
                self.source_rows.extend(&selection.source_rows);
                encoder.memory_bytes() + size_of_val(&self.source_rows[..]) < 4 * piece.group_bytes
                    && self.source_rows.len() <= group.rows().max(MAX_MULTIPLIED_ROWS)
            }
        };
        self.selection.clear();
        rows.clear();
        Ok(has_room)
    }

    fn encode(&mut self, rows: &mut Buffer) -> Result<()> {
        let piece = self.piece;
        let may_collect = self.source.is_none() || self.input().is_some_and(|group| self.has_few_rows(group));
        if may_collect
            && (self.selection.is_empty()
                || complete_rows(&piece.schema, self.input(), &self.selection, rows, piece.group_bytes)?)
        {
            self.selection.clear();
            return Ok(());
        }
        self.absorb(rows).map(drop)
    }

    fn append(&mut self, rows: &[u8]) -> Result<()> {
        match self.open {
            None => self.full = self.piece.collect(rows),
            Some(_) => (self.number, self.full) = self.piece.reserve_number(),
        }
        Ok(())
    }

    fn after_append(&mut self) -> Result<()> {
        let piece = self.piece;
        piece.encode(self.full.take())?;
        let Some((mut encoder, group)) = self.open.take().zip(self.input()) else { return Ok(()) };
        let selected = SelectedRows { output: &piece.schema, group, rows: &self.source_rows };
        selected.write(&mut encoder, 2 * piece.group_bytes as u64)?;
        let encoded = encoder.finish(self.source_rows.len()).map_err(Failure::io)?;
        self.source_rows.clear();
        piece.append(self.number, encoded)
    }
}
