//! Reads the frames of shuffle files on this machine.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, mpsc};
use std::{io, vec};

use tenon_model::Result;
use tenon_scalar::Buffer;
use tenon_storage::read_ahead;

use super::file::{Frame, FrameProducer, ShuffleFile, lost};
use super::source::Frames;

/// Only one file is open at a time.
pub struct StoredFrames {
    waiting: vec::IntoIter<(Arc<ShuffleFile>, Vec<Frame>)>,
    current: Option<(Arc<ShuffleFile>, vec::IntoIter<Frame>)>,
    open: Option<Opened>,
    reads_ahead: bool,
}

enum Opened {
    OnDemand(File),
    /// Gives the rest of the current file's frames.
    Ahead(mpsc::IntoIter<io::Result<Vec<u8>>>),
}

impl StoredFrames {
    pub fn of_partition(files: impl IntoIterator<Item = Arc<ShuffleFile>>, partition: usize) -> Self {
        Self::new(files.into_iter().map(|file| (file.clone(), file.frames(partition).to_vec())).collect())
    }

    pub(crate) fn new(frames: Vec<(Arc<ShuffleFile>, Vec<Frame>)>) -> Self {
        StoredFrames { waiting: frames.into_iter(), current: None, open: None, reads_ahead: false }
    }

    /// Reads ahead the frames that are not in the page cache. This costs a thread and the memory for a few frames.
    pub fn reading_ahead(self) -> Self {
        StoredFrames { reads_ahead: true, ..self }
    }

    /// Gives up the open file until the next frame is read.
    pub fn close(&mut self) {
        self.open = None;
    }
}

impl Frames for StoredFrames {
    fn next(&mut self, out: &mut Buffer) -> Result<Option<FrameProducer>> {
        while self.current.as_ref().is_none_or(|(_, frames)| frames.len() == 0) {
            let Some((file, frames)) = self.waiting.next() else { return Ok(None) };
            (self.current, self.open) = (Some((file, frames.into_iter())), None);
        }
        let (file, frames) = self.current.as_mut().expect("a file with frames was just found");
        let frame = frames.as_slice()[0];
        let opened = self.open.take().map(Ok).unwrap_or_else(|| {
            let (open, rest) = (File::open(&file.path)?, frames.as_slice().iter());
            // Copies of very long records would outgrow the memory limit.
            if self.reads_ahead
                && file.bypasses_cache
                && rest.clone().all(|frame| frame.len as usize <= 2 * file.frame_bytes)
            {
                read_ahead(open, rest.map(|frame| frame.offset..frame.offset + u64::from(frame.len)).collect())
                    .map(Opened::Ahead)
            } else {
                Ok(Opened::OnDemand(open))
            }
        });
        frames.next();
        let read = opened.and_then(|opened| match self.open.insert(opened) {
            Opened::OnDemand(open) => open.read_exact_at(out.append_room(frame.len as usize), frame.offset),
            Opened::Ahead(rest) => rest.next().expect("each frame was asked for").map(|bytes| out.extend(&bytes)),
        });
        read.map(|()| Some(file.producer)).map_err(|error| lost(file.producer, error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::{Record, Span};
    use crate::shuffle::file::ShuffleWriter;
    use crate::shuffle::source::decode;
    use tenon_model::Budget;
    use tenon_storage::TempFolder;

    #[test]
    fn records_come_back_in_order_from_the_cache_and_from_the_disk() {
        let parent = tempfile::tempdir().unwrap();
        let temp = TempFolder::new(parent.path().to_owned());
        let keys: Vec<String> = (0..30_000).map(|number| format!("{number:0300}")).collect();
        for bypasses_cache in [false, true] {
            let writer = ShuffleWriter::create(&temp, 3, Budget { bypasses_cache, ..Budget::new(1 << 28, 1) }).unwrap();
            let mut partitioner = writer.partitioner();
            for (number, key) in keys.iter().enumerate() {
                partitioner.push(number % 3, Record { bytes: key.as_bytes(), spans: &[Span::new(0, 300)] }).unwrap();
            }
            partitioner.finish().unwrap();
            drop(partitioner);
            let mut frames = StoredFrames::of_partition([Arc::new(writer.finish(None).unwrap())], 1).reading_ahead();
            let (mut frame, mut spans, mut read) = (Buffer::default(), Vec::new(), Vec::new());
            while frames.next(&mut frame).unwrap().is_some() {
                decode(&frame, 1, &mut spans).unwrap();
                read.extend(spans.iter().map(|span| span.of(&frame).to_vec()));
                frame.clear();
            }
            assert!(read.iter().eq(keys.iter().skip(1).step_by(3).map(String::as_bytes)), "{bypasses_cache}");
        }
    }
}
