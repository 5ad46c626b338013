//! Writes each group to a file of its own. A thread has one file open at a time, however many groups there are.

use tenon_model::{Outcome, Piece, Result, Role, Sides, Template};

use super::sorter::Sorter;
use crate::output::sink::{FolderSink, RowSinks};
use crate::output::template::CompiledTemplate;
use crate::output::writer::Writer;
use crate::record::Record;
use crate::sequencer::BatchNumber;

/// A record's key is the path of its folder.
pub fn write_folders(
    sorted: &mut Sorter,
    template: &Template,
    folders: &dyn FolderSink,
    outcome: &mut Outcome,
    number: &BatchNumber,
) -> Result<()> {
    let mut next = sorted.next()?;
    while let Some(first) = next {
        number.check()?;
        let folder = String::from_utf8_lossy(first.field(0)).into_owned();
        let sinks = RowSinks::from([(Role::Rows, folders.open(&folder)?)]);
        let (template, mut writer) = (CompiledTemplate::new(template, &sinks), Writer::new(&sinks, None));
        while let Some(record) = next.filter(|record: &Record| record.field(0) == folder.as_bytes()) {
            writer.write(&template, None, number, |out| template.write(&Sides { left: record, right: record }, out))?;
            next = sorted.next()?;
        }
        writer.flush()?;
        outcome.metrics.rows_written += writer.rows_written;
        let piece = sinks[&Role::Rows].finish()?;
        outcome.pieces.extend(piece.map(|piece| (Role::Rows, Piece { folder: Some(folder.clone()), ..piece })));
    }
    Ok(())
}
