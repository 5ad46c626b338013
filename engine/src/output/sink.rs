//! What the engine needs from a format in order to write it.

use std::collections::BTreeMap;

use tenon_model::{Piece, Result, Role};
use tenon_scalar::Buffer;

use super::selection::Selection;
use crate::batch::Batch;
use crate::shuffle::carrier::ColumnCarrier;

/// The files that one attempt may write.
pub type RowSinks<'a> = BTreeMap<Role, Box<dyn RowSink + 'a>>;

/// That of the result, if any of its columns pass through.
pub fn column_carrier<'a>(sinks: &'a RowSinks) -> Option<&'a dyn ColumnCarrier> {
    sinks.get(&Role::Rows)?.column_carrier()
}

/// One output of a task, shared by all its threads. Its file is created by its first row.
pub trait RowSink: Sync {
    fn encoder(&self) -> Box<dyn RowEncoder + '_>;

    /// The length of a row of only empty values, if that would read back as a blank line.
    fn blank_row_len(&self) -> Option<usize> {
        None
    }

    /// It has one if it takes some columns from the source of each batch. It then needs a [`Selection`] with its rows.
    fn column_carrier(&self) -> Option<&dyn ColumnCarrier> {
        None
    }

    /// It has these if the output is partitioned.
    fn folders(&self) -> Option<&dyn FolderSink> {
        None
    }

    /// `None` if it has had no rows.
    fn finish(&self) -> Result<Option<Piece>>;
}

/// A partitioned output.
pub trait FolderSink {
    /// The sink for all rows of one `key=value` folder.
    fn open<'a>(&'a self, folder: &'a str) -> Result<Box<dyn RowSink + 'a>>;
}

/// One thread's handle for writing to a [`RowSink`].
///
/// Rendered rows go through `encode`, `append` and `after_append`. Only `append` runs in the order of the batches, one
/// thread at a time, so whatever is slow belongs in the other two.
pub trait RowEncoder: Send {
    fn begin_batch(&mut self, _batch: &Batch) {}

    /// Rewrites the blank row that `rows` holds from `start` on, so that it reads back as a row.
    fn mark_blank_row(&self, _rows: &mut Buffer, _start: usize) -> Result<()> {
        Ok(())
    }

    /// Takes the selection that goes with the rows of the next `absorb` or `encode`, and leaves an empty one.
    fn select(&mut self, _selection: &mut Selection) {}

    /// Takes the rows out of a full buffer if it can hold them without appending yet. Returns whether it has.
    fn absorb(&mut self, _rows: &mut Buffer) -> Result<bool> {
        Ok(false)
    }

    fn encode(&mut self, rows: &mut Buffer) -> Result<()>;

    /// `rows` are as `encode` has left them.
    fn append(&mut self, rows: &[u8]) -> Result<()>;

    fn after_append(&mut self) -> Result<()> {
        Ok(())
    }
}
