//! The records that one pass of a job leaves for the next: frames as in a shuffle file, each behind its length.

use tenon_model::{FileFormat, Result, Split};

use super::{Reading, SplitSource};
use crate::buffer::Buffer;
use crate::shuffle::{FrameProducer, FrameSource, Frames, seal};
use crate::store::{OpenFile, Store};

const LENGTH_BYTES: usize = 4;

/// Turns stored records into a frame of a piece.
pub fn frame(records: &mut Buffer, out: &mut Buffer) {
    seal(records);
    out.extend(&(records.len() as u32).to_le_bytes());
    out.extend(records);
}

pub fn source(reading: Reading<'_>) -> FrameSource<'_> {
    let frames = PieceFrames { store: reading.store, splits: reading.splits.iter(), current: None };
    FrameSource::new(Box::new(frames), reading.scan.fields(), Some(reading.control)).counting_rows()
}

impl SplitSource for FrameSource<'_> {}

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
