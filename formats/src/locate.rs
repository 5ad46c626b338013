//! Turns the positions that tasks report into line or row numbers.

use std::sync::{Arc, OnceLock};

use tenon_engine::{ReadRequest, ThreadPool};
use tenon_model::{
    BadRows, Control, Failure, FileFormat, Fragment, InputFile, Place, Position, Projection, Result, Scan, Split,
};
use tenon_storage::Store;

use crate::reading::Reading;
use crate::text::lines::LineCounter;

/// Turns rising offsets in one file into lines, or rows of Parquet.
pub struct Locator<'a> {
    pub file: &'a InputFile,
    lines: Option<LineCounter>,
}

impl<'a> Locator<'a> {
    pub fn open(store: &Store, file: &'a InputFile) -> Result<Self> {
        let is_text = !matches!(file.format, FileFormat::Parquet(_));
        Ok(Locator { file, lines: is_text.then(|| LineCounter::open(store, file)).transpose()? })
    }

    pub fn number_at(&mut self, offset: u64) -> u64 {
        self.lines.as_mut().map_or(offset + 1, |lines| lines.line_at(offset))
    }

    pub fn place_at(&mut self, offset: u64) -> Place {
        let (file, number) = (self.file.stored.name.clone(), self.number_at(offset));
        if self.lines.is_some() { Place::Line { file, line: number } } else { Place::Row { file, row: number } }
    }
}

/// Where the first row is that passes the scan's predicates.
pub fn first_row(store: &Store, scan: &Scan, files: &[Arc<InputFile>]) -> Option<Position> {
    const BATCH_BYTES: usize = 1 << 20;
    let projection = Projection::of(vec![Vec::new(), vec![Fragment::Position(scan.table)]]);
    let scan = Scan { projection, bad_rows: BadRows::Skip, passes_columns_through: false, ..scan.clone() };
    let (splits, control, found) =
        (Vec::from_iter(files.iter().map(Split::whole)), &Control::default(), OnceLock::new());
    let source = Reading { request: ReadRequest::new(&scan, &splits, BATCH_BYTES), store, control }.open();
    let _ = ThreadPool { threads: 1, control }.for_each_batch(
        &*source,
        || (),
        |(), batch, _| {
            let Some((_, record)) = batch.records().next() else { return Ok(()) };
            found.get_or_init(|| record.position(1));
            Err(Failure::cancelled())
        },
    );
    found.into_inner()
}
