//! One thread's writer. It renders rows into buffers of its own, and appends them to the sinks in the order of the
//! batches that gave them.

use std::ops::Range;

use tenon_model::{Result, Role};
use tenon_scalar::Buffer;

use super::selection::Selection;
use super::sink::{RowEncoder, RowSinks};
use super::template::CompiledTemplate;
use crate::batch::Batch;

use crate::sequencer::{BatchNumber, Sequencer};

/// A batch that gives more than this writes it out before going on, so any number of pairs can stream through.
const MAX_BUFFERED: usize = 1 << 20;
/// The same limit for a selection, which can grow without any row being rendered.
const MAX_SELECTED_ROWS: usize = 256 << 10;
const MIN_UNORDERED_WRITE: usize = 128 << 10;

pub struct Writer<'a> {
    order: Option<&'a Sequencer>,
    /// In the order of the task's sinks.
    outlets: Vec<Outlet<'a>>,
    max_buffered: usize,
    pub rows_written: u64,
}

/// The rows that are on their way to one sink.
struct Outlet<'a> {
    role: Role,
    rows: Buffer,
    selection: Selection,
    encoder: Box<dyn RowEncoder + 'a>,
}

/// What [`Writer::begin_shared`] has found.
pub struct SharedRecords {
    sink: usize,
    start: usize,
    max_buffered: usize,
}

impl<'a> Writer<'a> {
    /// With `order`, rows are written in the order of their batches' numbers.
    pub fn new(sinks: &'a RowSinks<'a>, order: Option<&'a Sequencer>) -> Self {
        let outlets = sinks.iter().map(|(&role, sink)| Outlet {
            role,
            rows: Buffer::default(),
            selection: Selection::default(),
            encoder: sink.encoder(),
        });
        // With nothing to write, no thread needs to wait for another.
        let order = order.filter(|_| !sinks.is_empty());
        Writer { order, outlets: outlets.collect(), max_buffered: MAX_BUFFERED, rows_written: 0 }
    }

    /// Raises the buffer limit for batches with much output, so that a thread seldom has to wait for its turn.
    pub fn buffer_up_to(&mut self, bytes: usize) {
        self.max_buffered = bytes.max(MAX_BUFFERED);
    }

    /// Shows the sinks a batch of `table`, and takes the rows that reading it has skipped.
    pub fn begin_batch(&mut self, table: usize, batch: &Batch) {
        for outlet in &mut self.outlets {
            outlet.encoder.begin_batch(batch);
            if outlet.role == Role::Rejects(Some(table)) {
                batch.rejects.iter().for_each(|reject| reject.encode(&mut outlet.rows));
            }
        }
    }

    /// Writes a row of `template` that `render` appends.
    #[inline(always)]
    pub fn write(
        &mut self,
        template: &CompiledTemplate,
        source_row: Option<u32>,
        number: &BatchNumber,
        render: impl FnOnce(&mut Buffer),
    ) -> Result<()> {
        self.rows_written += u64::from(template.is_result);
        let Some(sink) = template.sink else { return Ok(()) };
        let Outlet { rows, selection, encoder, .. } = &mut self.outlets[sink];
        let start = rows.len();
        render(rows);
        if rows.len() - start == template.blank_len {
            std::hint::cold_path();
            encoder.mark_blank_row(rows, start)?;
        }
        if template.selects {
            selection.push(source_row.unwrap_or_default());
            if selection.len() > MAX_SELECTED_ROWS && self.max_buffered < usize::MAX {
                return self.make_room(sink, number);
            }
        }
        if rows.len() > self.max_buffered { self.make_room(sink, number) } else { Ok(()) }
    }

    /// Writes many rows of `template`, for less than a call of [`Writer::write`] each. `render` appends the `n`th, or
    /// returns false to stop before it. Returns how many it has written, which may be fewer than `render` would allow.
    #[inline(always)]
    pub fn write_run(
        &mut self,
        template: &CompiledTemplate,
        source_rows: &[u32],
        mut render: impl FnMut(usize, &mut Buffer) -> bool,
    ) -> usize {
        let Some(Outlet { rows: outlet_rows, selection, .. }) = template.sink.map(|sink| &mut self.outlets[sink])
        else {
            return 0;
        };
        let (mut rows, mut count) = (std::mem::take(outlet_rows), 0);
        let (max_buffered, blank_len) = (self.max_buffered, template.blank_len);
        while rows.len() <= max_buffered {
            let start = rows.len();
            if !render(count, &mut rows) || rows.len() - start == blank_len {
                rows.truncate(start);
                break;
            }
            count += 1;
        }
        *outlet_rows = rows;
        if template.selects {
            (0..count).for_each(|nth| selection.push(source_rows.get(nth).copied().unwrap_or_default()));
        }
        self.rows_written += if template.is_result { count as u64 } else { 0 };
        count
    }

    /// Starts on a batch whose rows share records. Each record may then be written to the result once, with its number
    /// as the source row. Nothing is handed over before [`Writer::end_shared`].
    pub fn begin_shared(&mut self) -> SharedRecords {
        let sink = self.outlets.iter().position(|outlet| outlet.role == Role::Rows).expect("there is a result");
        let max_buffered = std::mem::replace(&mut self.max_buffered, usize::MAX);
        SharedRecords { sink, start: self.outlets[sink].selection.len(), max_buffered }
    }

    /// Gives each row of `batch` what its record has written.
    pub fn end_shared(&mut self, begun: SharedRecords, batch: &Batch, number: &BatchNumber) -> Result<()> {
        let Outlet { rows, selection, .. } = &mut self.outlets[begun.sink];
        let once_each = selection.len();
        selection.expand(begun.start, batch.len(), &batch.record_numbers, &batch.source_rows);
        self.rows_written += (selection.len() - once_each) as u64;
        self.max_buffered = begun.max_buffered;
        let is_full = rows.len() > self.max_buffered || selection.len() > MAX_SELECTED_ROWS;
        if is_full { self.make_room(begun.sink, number) } else { Ok(()) }
    }

    /// Writes whole lines that a program has printed.
    pub fn write_lines(&mut self, lines: &[u8], number: &BatchNumber) -> Result<()> {
        self.rows_written += memchr::memchr_iter(b'\n', lines).count() as u64;
        let Some(sink) = self.outlets.iter().position(|outlet| outlet.role == Role::Rows) else { return Ok(()) };
        self.outlets[sink].rows.extend(lines);
        if self.outlets[sink].rows.len() > self.max_buffered { self.make_room(sink, number) } else { Ok(()) }
    }

    pub fn end_batch(&mut self, number: &BatchNumber) -> Result<()> {
        match self.order {
            _ if number.continues => {
                let is_full = |outlet: &Outlet| outlet.selection.len() > MAX_SELECTED_ROWS;
                self.outlets.iter().position(is_full).map_or(Ok(()), |sink| self.make_room(sink, number))
            }
            Some(sequencer) => self.drain(0..self.outlets.len(), |append| sequencer.in_turn(number, append)),
            // A selection refers to the source of its own batch.
            None if self
                .outlets
                .iter()
                .any(|outlet| outlet.rows.len() >= MIN_UNORDERED_WRITE || !outlet.selection.is_empty()) =>
            {
                self.flush()
            }
            None => Ok(()),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.drain(0..self.outlets.len(), |append| append())
    }

    #[cold]
    fn make_room(&mut self, sink: usize, number: &BatchNumber) -> Result<()> {
        number.check()?;
        let Outlet { rows, selection, encoder, .. } = &mut self.outlets[sink];
        encoder.select(selection);
        if encoder.absorb(rows)? {
            return Ok(());
        }
        let order = self.order;
        self.drain(sink..sink + 1, |append| {
            order.map_or(Ok(()), |sequencer| sequencer.wait(number))?;
            append()
        })
    }

    /// `in_turn` is given the part that must happen in order.
    fn drain(
        &mut self,
        sinks: Range<usize>,
        in_turn: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        let outlets = &mut self.outlets[sinks];
        for Outlet { rows, selection, encoder, .. } in outlets.iter_mut() {
            encoder.select(selection);
            encoder.encode(rows)?;
        }
        in_turn(&mut || outlets.iter_mut().try_for_each(|outlet| outlet.encoder.append(&outlet.rows)))?;
        for Outlet { rows, encoder, .. } in outlets {
            rows.clear();
            rows.release_above(4 * self.max_buffered);
            encoder.after_append()?;
        }
        Ok(())
    }
}
