//! The records that one stage of a job leaves for a later one: frames as in a shuffle file, each behind its length.

use parking_lot::Mutex;
use tenon_engine::{FrameProducer, FrameSource, Frames, RowEncoder, RowSink, seal};
use tenon_model::{FileFormat, Piece, Result, Split};
use tenon_scalar::Buffer;
use tenon_storage::{OpenFile, Store};

use crate::piece::{AppendedPiece, PieceTarget};
use crate::reading::Reading;

const LENGTH_BYTES: usize = 4;

/// A piece can be split about this finely.
const FRAME_INDEX_STEP: u64 = 1 << 20;

pub struct IntermediateSink<'a> {
    piece: AppendedPiece<'a>,
    index: Mutex<FrameIndex>,
}

#[derive(Default)]
struct FrameIndex {
    bytes_written: u64,
    /// Where some of the frames start.
    starts: Vec<u64>,
}

impl<'a> IntermediateSink<'a> {
    pub fn new(target: PieceTarget<'a>) -> Self {
        IntermediateSink { piece: AppendedPiece::new(target), index: Mutex::default() }
    }
}

impl RowSink for IntermediateSink<'_> {
    fn encoder(&self) -> Box<dyn RowEncoder + '_> {
        Box::new(self)
    }

    fn finish(&self) -> Result<Option<Piece>> {
        let frame_starts = std::mem::take(&mut self.index.lock().starts);
        Ok(self.piece.finish()?.map(|piece| Piece { frame_starts, ..piece }))
    }
}

impl RowEncoder for &IntermediateSink<'_> {
    fn encode(&mut self, records: &mut Buffer) -> Result<()> {
        if !records.is_empty() {
            seal(records);
        }
        Ok(())
    }

    fn append(&mut self, frame: &[u8]) -> Result<()> {
        if frame.is_empty() {
            return Ok(());
        }
        let FrameIndex { bytes_written, starts } = &mut *self.index.lock();
        if starts.last().is_none_or(|last| *bytes_written >= last + FRAME_INDEX_STEP) {
            starts.push(*bytes_written);
        }
        *bytes_written += (LENGTH_BYTES + frame.len()) as u64;
        self.piece.append(&(frame.len() as u32).to_le_bytes())?;
        self.piece.append(frame)
    }
}

pub fn read_intermediate(Reading { request, store, control }: Reading<'_>) -> FrameSource<'_> {
    let frames = PieceFrames { store, splits: request.splits.iter(), current: None };
    FrameSource::new(Box::new(frames), request.scan.fields(), Some(control)).counting_rows()
}

struct PieceFrames<'a> {
    store: &'a Store,
    splits: std::slice::Iter<'a, Split>,
    current: Option<(OpenFile, std::ops::Range<u64>)>,
}

impl Frames for PieceFrames<'_> {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<FrameProducer>> {
        loop {
            if let Some((file, left)) = self.current.as_mut().filter(|(_, left)| !left.is_empty()) {
                let mut len = [0; LENGTH_BYTES];
                file.read_exact_at(&mut len, left.start)?;
                let len = u64::from(u32::from_le_bytes(len)).min(left.end - left.start);
                file.read_exact_at(out.append_room(len as usize), left.start + LENGTH_BYTES as u64)?;
                left.start += LENGTH_BYTES as u64 + len;
                return Ok(Some(None));
            }
            let Some(Split { file, start, end }) = self.splits.next() else { return Ok(None) };
            let starts = if let FileFormat::Records(starts) = &file.format { starts.as_slice() } else { &[] };
            let next_frame = |offset: u64| {
                starts.get(starts.partition_point(|&start| start < offset)).copied().unwrap_or(file.stored.size)
            };
            self.current =
                Some((self.store.open(&file.stored)?, next_frame(*start)..next_frame(end.unwrap_or(u64::MAX))));
        }
    }
}
