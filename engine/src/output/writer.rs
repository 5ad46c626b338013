//! One thread's way to the sinks. It renders rows into buffers of its own, does whatever is slow (compressing,
//! encoding) outside its turn, and only appends within it.

use std::sync::Arc;

use tenon_model::{Failure, Result, Role, Sides, SinkFormat};

use super::compress::compress;
use super::groups::FullGroup;
use super::layout::CompiledTemplate;
use super::rejects;
use super::sinks::OpenSinks;
use crate::buffer::Buffer;
use crate::format::carried;
use crate::format::parquet::{Encoded, GroupEncoder, RowGroup};
use crate::format::text::Unwritable;
use crate::pipeline::{BatchNumber, Sequencer};
use crate::record::{Batch, Record};

/// A batch that gives more than this writes it out before going on, so any number of pairs can stream through.
const MAX_BUFFERED: usize = 1 << 20;
const WORTH_A_WRITE: usize = 128 << 10;

pub struct Writer<'a> {
    sinks: &'a OpenSinks<'a>,
    order: Option<&'a Sequencer>,
    outlets: Vec<Outlet<'a>>,
    max_buffered: usize,
    lender: Option<Arc<RowGroup>>,
    pub rows_written: u64,
}

/// What is on its way to one sink.
#[derive(Default)]
struct Outlet<'a> {
    rows: Buffer,
    /// Compressed or framed.
    packed: Buffer,
    /// For a sink that borrows columns: the row group being made, and one that is done.
    encoder: Option<GroupEncoder<'a>>,
    encoded: Option<Encoded>,
    to_encode: Option<FullGroup>,
}

impl<'a> Writer<'a> {
    /// With `order`, what each batch number gives is written in the order of the batch numbers.
    pub fn new(sinks: &'a OpenSinks<'a>, order: Option<&'a Sequencer>) -> Self {
        let outlets = (0..sinks.count()).map(|_| Outlet::default()).collect();
        Writer { sinks, order, outlets, max_buffered: MAX_BUFFERED, lender: None, rows_written: 0 }
    }

    /// For batch numbers that give much, so that a thread seldom has to wait for its turn.
    pub fn buffering(self, bytes: usize) -> Self {
        Writer { max_buffered: bytes.max(MAX_BUFFERED), ..self }
    }

    pub fn begin_batch(&mut self, table: usize, batch: &Batch) {
        if batch.row_group.is_some() {
            self.lender.clone_from(&batch.row_group);
        }
        if let Some(sink) = self.sinks.index_of(Role::Rejects(Some(table))) {
            batch.rejects.iter().for_each(|reject| rejects::encode(reject, &mut self.outlets[sink].rows));
        }
    }

    #[inline(always)]
    pub fn write(
        &mut self,
        layout: &CompiledTemplate,
        records: &Sides<Record>,
        batch_number: &BatchNumber,
    ) -> Result<()> {
        self.write_with(
            layout,
            batch_number,
            #[inline(always)]
            |out| {
                if layout.as_records { layout.write_record(records, out) } else { layout.write_row(records, out) }
            },
        )
    }

    /// Writes a row of `layout` that `render` appends.
    #[inline(always)]
    pub fn write_with(
        &mut self,
        layout: &CompiledTemplate,
        batch_number: &BatchNumber,
        render: impl FnOnce(&mut Buffer),
    ) -> Result<()> {
        self.rows_written += u64::from(layout.is_result);
        let Some(sink) = layout.sink else { return Ok(()) };
        let out = &mut self.outlets[sink].rows;
        let start = out.len();
        render(out);
        let end = out.len();
        if end - start == layout.blank_len {
            self.quote_blank_row(sink, start)?;
        }
        if end > self.max_buffered { self.make_room(sink, batch_number) } else { Ok(()) }
    }

    /// Writes whole lines that a program has printed.
    pub fn write_lines(&mut self, lines: &[u8], batch_number: &BatchNumber) -> Result<()> {
        self.rows_written += memchr::memchr_iter(b'\n', lines).count() as u64;
        let Some(sink) = self.sinks.index_of(Role::Rows) else { return Ok(()) };
        self.outlets[sink].rows.extend(lines);
        if self.outlets[sink].rows.len() > self.max_buffered { self.make_room(sink, batch_number) } else { Ok(()) }
    }

    pub fn end_batch(&mut self, batch_number: &BatchNumber) -> Result<()> {
        match self.order {
            _ if batch_number.continues => Ok(()),
            Some(sequencer) => self.drain(0..self.outlets.len(), |append| sequencer.in_turn(batch_number, append)),
            None if self.outlets.iter().any(|outlet| outlet.rows.len() >= WORTH_A_WRITE) => self.flush(),
            None => Ok(()),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.drain(0..self.outlets.len(), |append| append())
    }

    #[cold]
    fn make_room(&mut self, sink: usize, batch_number: &BatchNumber) -> Result<()> {
        batch_number.check()?;
        if self.encode_borrowing(sink)? {
            return Ok(());
        }
        let order = self.order;
        self.drain(sink..sink + 1, |append| {
            order.map_or(Ok(()), |sequencer| sequencer.wait(batch_number)).and_then(|()| append())
        })
    }

    /// `in_turn` is given the part that must happen in order.
    fn drain(
        &mut self,
        sinks: std::ops::Range<usize>,
        in_turn: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<()>,
    ) -> Result<()> {
        sinks.clone().try_for_each(|sink| self.pack(sink))?;
        in_turn(&mut || sinks.clone().try_for_each(|sink| self.append(sink)))?;
        sinks.into_iter().try_for_each(|sink| {
            let full = self.sinks.parquet(sink).zip(self.outlets[sink].to_encode.take());
            full.map_or(Ok(()), |(parquet, group)| parquet.encode(group))
        })
    }

    fn pack(&mut self, sink: usize) -> Result<()> {
        self.encode_borrowing(sink)?;
        let (format, outlet) = (&self.sinks.plan(sink).format, &mut self.outlets[sink]);
        if let Some(encoder) = outlet.encoder.take().filter(|encoder| !encoder.is_empty()) {
            let room = self.sinks.parquet(sink).map_or(0, |parquet| 2 * parquet.group_bytes as u64);
            outlet.encoded = Some(encoder.finish(self.lender.as_ref(), room)?);
        }
        if let SinkFormat::Delimited { dialect, .. } = format
            && let Some(value) = Unwritable::find(&outlet.rows, dialect)
        {
            return Err(value.failure(dialect));
        }
        match (format, format.compression()) {
            _ if outlet.rows.is_empty() => return Ok(()),
            (SinkFormat::Records, _) => carried::frame(&mut outlet.rows, &mut outlet.packed),
            (_, compression @ Some(_)) => outlet.packed.extend(&compress(&outlet.rows, compression)),
            _ => return Ok(()),
        }
        outlet.rows.clear();
        Ok(())
    }

    fn append(&mut self, sink: usize) -> Result<()> {
        let Outlet { rows, packed, encoded, to_encode, .. } = &mut self.outlets[sink];
        if let Some((parquet, group)) = self.sinks.parquet(sink).zip(encoded.take()) {
            parquet.append(None, group)?;
        }
        for bytes in [rows, packed].into_iter().filter(|bytes| !bytes.is_empty()) {
            match self.sinks.parquet(sink) {
                Some(parquet) => *to_encode = parquet.collect(bytes),
                None => self.sinks.write(sink, bytes)?,
            }
            bytes.clear();
            bytes.release_above(4 * self.max_buffered);
        }
        Ok(())
    }

    /// If the sink borrows columns, moves its rows into this thread's row group, and says whether that has room for more.
    fn encode_borrowing(&mut self, sink: usize) -> Result<bool> {
        let (sinks, outlet) = (self.sinks, &mut self.outlets[sink]);
        let Some(parquet) = sinks.parquet(sink).filter(|parquet| parquet.shape.borrows() && !outlet.rows.is_empty())
        else {
            return Ok(false);
        };
        let encoder = match &mut outlet.encoder {
            Some(encoder) => encoder,
            none => none.insert(GroupEncoder::new(&parquet.shape).map_err(Failure::io)?),
        };
        encoder.add(&outlet.rows).map_err(Failure::io)?;
        outlet.rows.clear();
        Ok(encoder.memory_bytes() < 4 * parquet.group_bytes)
    }

    /// A row of empty fields would read back as a blank line.
    #[cold]
    fn quote_blank_row(&mut self, sink: usize, start: usize) -> Result<()> {
        let SinkFormat::Delimited { dialect, .. } = &self.sinks.plan(sink).format else { return Ok(()) };
        let quote = dialect.quoting.quote().ok_or_else(|| {
            Failure::data(format!(
                "a row of only empty values would read back as a blank line in the output ({dialect}); \
                 select more columns, or use --output-format csv"
            ))
        })?;
        let out = &mut self.outlets[sink].rows;
        out.extend(&[quote; 2]);
        out[start..].rotate_right(2);
        Ok(())
    }
}
