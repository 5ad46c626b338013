//! Line numbers. Nothing counts lines while a job runs; they are worked out for the rows that need one.

use memchr::memchr_iter;
use tenon_model::{InputFile, Result};
use tenon_scalar::Buffer;
use tenon_storage::Store;

use super::unpack::Text;

const CHUNK: usize = 256 << 10;

/// Turns rising offsets in one file's text into line numbers, in one pass.
pub struct LineCounter {
    text: Text,
    chunk: Buffer,
    counted: usize,
    line: u64,
    after_carriage: bool,
}

impl LineCounter {
    pub fn open(store: &Store, file: &InputFile) -> Result<Self> {
        let text = Text::open(store, &file.stored, &file.packing)?;
        Ok(LineCounter { text, chunk: Buffer::default(), counted: 0, line: 1, after_carriage: false })
    }

    pub fn line_at(&mut self, offset: u64) -> u64 {
        loop {
            let beyond = self.text.offset.saturating_sub(offset) as usize;
            let end = self.chunk.len().saturating_sub(beyond).max(self.counted);
            let stretch = &self.chunk[self.counted..end];
            self.line += count_line_ends(stretch) - u64::from(self.after_carriage && stretch.starts_with(b"\n"));
            self.after_carriage = stretch.last().map_or(self.after_carriage, |&last| last == b'\r');
            self.counted = end;
            if offset <= self.text.offset {
                return self.line;
            }
            self.chunk.clear();
            self.counted = 0;
            // The fault that is being located may be in this very chunk; the text before it is still there.
            let _ = self.text.read(CHUNK, &mut self.chunk);
            if self.chunk.is_empty() {
                return self.line;
            }
        }
    }
}

pub fn count_line_ends(text: &[u8]) -> u64 {
    let lone_carriages = memchr_iter(b'\r', text).filter(|&at| text.get(at + 1) != Some(&b'\n'));
    (memchr_iter(b'\n', text).count() + lone_carriages.count()) as u64
}
