//! One thread's writer. It renders rows into buffers of its own, and appends them to the sinks in the order of the
//! batches that gave them.

use std::ops::Range;

use tenon_model::{Result, Role, Sides};
use tenon_scalar::Buffer;

use super::sink::{RowEncoder, RowSinks};
use super::template::CompiledTemplate;
use crate::batch::Batch;
use crate::record::Record;
use crate::sequencer::{BatchNumber, Sequencer};

/// A batch that gives more than this writes it out before going on, so any number of pairs can stream through.
const MAX_BUFFERED: usize = 1 << 20;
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
    encoder: Box<dyn RowEncoder + 'a>,
}

impl<'a> Writer<'a> {
    /// With `order`, rows are written in the order of their batches' numbers.
    pub fn new(sinks: &'a RowSinks<'a>, order: Option<&'a Sequencer>) -> Self {
        let outlets =
            sinks.iter().map(|(&role, sink)| Outlet { role, rows: Buffer::default(), encoder: sink.encoder() });
        // With nothing to write, no thread needs to wait for another.
        let order = order.filter(|_| !sinks.is_empty());
        Writer { order, outlets: outlets.collect(), max_buffered: MAX_BUFFERED, rows_written: 0 }
    }

    /// Raises the buffer limit for batches with much output, so that a thread seldom has to wait for its turn.
    pub fn buffer_up_to(&mut self, bytes: usize) {
        self.max_buffered = bytes.max(MAX_BUFFERED);
    }

    /// Takes the rows that reading a batch of `table` has skipped.
    pub fn begin_batch(&mut self, table: usize, batch: &Batch) {
        for outlet in &mut self.outlets {
            outlet.encoder.begin_batch(batch);
            if outlet.role == Role::Rejects(Some(table)) {
                batch.rejects.iter().for_each(|reject| reject.encode(&mut outlet.rows));
            }
        }
    }

    #[inline(always)]
    pub fn write(&mut self, template: &CompiledTemplate, records: &Sides<Record>, number: &BatchNumber) -> Result<()> {
        self.write_with(
            template,
            number,
            #[inline(always)]
            |out| {
                if template.as_records { template.write_record(records, out) } else { template.write_row(records, out) }
            },
        )
    }

    /// Writes a row of `template` that `render` appends.
    #[inline(always)]
    pub fn write_with(
        &mut self,
        template: &CompiledTemplate,
        number: &BatchNumber,
        render: impl FnOnce(&mut Buffer),
    ) -> Result<()> {
        self.rows_written += u64::from(template.is_result);
        let Some(sink) = template.sink else { return Ok(()) };
        let Outlet { rows, encoder, .. } = &mut self.outlets[sink];
        let start = rows.len();
        render(rows);
        if rows.len() - start == template.blank_len {
            std::hint::cold_path();
            encoder.mark_blank_row(rows, start)?;
        }
        if rows.len() > self.max_buffered { self.make_room(sink, number) } else { Ok(()) }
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
            _ if number.continues => Ok(()),
            Some(sequencer) => self.drain(0..self.outlets.len(), |append| sequencer.in_turn(number, append)),
            None if self.outlets.iter().any(|outlet| outlet.rows.len() >= MIN_UNORDERED_WRITE) => self.flush(),
            None => Ok(()),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.drain(0..self.outlets.len(), |append| append())
    }

    #[cold]
    fn make_room(&mut self, sink: usize, number: &BatchNumber) -> Result<()> {
        number.check()?;
        let Outlet { rows, encoder, .. } = &mut self.outlets[sink];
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
        for Outlet { rows, encoder, .. } in outlets.iter_mut() {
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
