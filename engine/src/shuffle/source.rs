//! Turns frames back into batches.

use parking_lot::Mutex;
use tenon_model::{Control, Result};
use tenon_scalar::Buffer;

use super::carrier::ColumnCarrier;
use super::file::{FrameProducer, lost, verify};
use crate::batch::Batch;
use crate::record::{Span, locate_fields};
use crate::sequencer::BatchNumber;
use crate::source::{Reader, Source};

/// The frames of one partition, from this machine or from others.
pub trait Frames: Send {
    /// Appends the next frame to `out`, and says who made it. `None` at the end.
    fn next(&mut self, out: &mut Buffer) -> Result<Option<FrameProducer>>;
}

/// Where a task finds the shuffle files of each of its inputs.
pub trait Partitions: Sync {
    fn open(&self, input: usize, partition: usize) -> Result<Box<dyn Frames + '_>>;
}

pub struct FrameSource<'a> {
    frames: Mutex<Box<dyn Frames + 'a>>,
    fields: usize,
    /// Told of the bytes read, unless they have been counted before.
    progress: Option<&'a Control>,
    counts_rows: bool,
    carrier: Option<&'a dyn ColumnCarrier>,
}

impl<'a> FrameSource<'a> {
    pub fn new(frames: Box<dyn Frames + 'a>, fields: usize, progress: Option<&'a Control>) -> Self {
        FrameSource { frames: Mutex::new(frames), fields, progress, counts_rows: false, carrier: None }
    }

    /// For frames that also hold columns, if there is a `carrier`.
    pub fn carrying(self, carrier: Option<&'a dyn ColumnCarrier>) -> Self {
        FrameSource { carrier, ..self }
    }

    /// Has batches count and identify their rows. Those of a shuffle file have been counted on their way in.
    pub fn counting_rows(self) -> Self {
        FrameSource { counts_rows: true, ..self }
    }
}

impl Source for FrameSource<'_> {
    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(FrameReader { source: self, producer: None }))
    }
}

struct FrameReader<'a, 'b> {
    source: &'a FrameSource<'b>,
    producer: FrameProducer,
}

impl Reader for FrameReader<'_, '_> {
    fn claim(&mut self, batch: &mut Batch) -> Result<bool> {
        let Some(producer) = self.source.frames.lock().next(&mut batch.bytes)? else { return Ok(false) };
        self.producer = producer;
        self.source.progress.inspect(|control| control.add_bytes_read(batch.bytes.len() as u64));
        Ok(true)
    }

    fn fill(&mut self, batch: &mut Batch, _: &BatchNumber) -> Result<()> {
        batch.fields = self.source.fields;
        match self.source.carrier {
            None => decode(&batch.bytes, batch.fields, &mut batch.spans),
            Some(carrier) => decode_with_columns(batch, carrier),
        }
        .ok_or_else(|| lost(self.producer, "it is damaged"))?;
        batch.hash_keys();
        if self.source.counts_rows {
            batch.counts.read = batch.hashes.len() as u64;
            // A frame ends in its checksum, which identifies it wherever it is read.
            let frame_id = batch.bytes.last_chunk().map_or(0, |checksum| u64::from_le_bytes(*checksum));
            batch.row_ids.extend((0..batch.counts.read).map(|index| frame_id.wrapping_add(index)));
        }
        Ok(())
    }
}

pub fn decode(frame: &[u8], fields: usize, spans: &mut Vec<Span>) -> Option<()> {
    locate_records(verify(frame)?, fields, spans)
}

fn decode_with_columns(batch: &mut Batch, carrier: &dyn ColumnCarrier) -> Option<()> {
    let (content, record_bytes) = verify(&batch.bytes)?.split_last_chunk()?;
    let (records, columns) = content.split_at_checked(u32::from_le_bytes(*record_bytes) as usize)?;
    locate_records(records, batch.fields, &mut batch.spans)?;
    let rows = batch.spans.len() / batch.fields;
    batch.source = Some(carrier.unpack(columns, rows)?);
    batch.source_rows.extend(0..rows as u32);
    Some(())
}

fn locate_records(records: &[u8], fields: usize, spans: &mut Vec<Span>) -> Option<()> {
    let (mut at, mut filled) = (0, 0);
    while at < records.len() {
        if spans.len() < filled + fields {
            spans.resize(filled + 256 * fields, Span::NULL);
        }
        at = locate_fields(records, at, &mut spans[filled..filled + fields])?;
        filled += fields;
    }
    spans.truncate(filled);
    Some(())
}
