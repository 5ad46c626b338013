//! Cuts splits into batches of whole records.
//!
//! Threads read fixed-size chunks side by side. Then, in turn, each puts the previous chunk's unfinished
//! record in front of its own and leaves its unfinished record for the next. That step looks at only a few
//! bytes, and it is exact, so no batch is ever read twice.

use std::sync::{Arc, LazyLock};

use parking_lot::Mutex;
use tenon_engine::{Batch, BatchNumber, ReadRequest, Reader, Sequencer, Source};
use tenon_model::{
    Bounds, Control, Dialect, Failure, FailureKind, FileFormat, InputFile, MAX_RECORD_BYTES, Position, Result, Scan,
    Split,
};
use tenon_scalar::Buffer;
use tenon_storage::{OpenFile, Store};

use super::origin::{Origin, record_too_long};
use super::unpack::Text;
use crate::delimited::boundary::{last_boundary, unclosed_quote};
use crate::delimited::parser::DelimitedParser;
use crate::delimited::syntax::{Syntax, is_line_end};
use crate::json::parser::JsonParser;
use crate::reading::Reading;

const CHUNK: usize = 256 << 10;
const MIN_CHUNK: u64 = 2 << 10;
/// Room in front of a chunk for the unfinished record before it.
const HEADROOM: usize = 8 << 10;
const MAX_RETAINED_BYTES: usize = 8 << 20;

pub struct TextSource<'a> {
    scan: &'a Scan,
    splits: &'a [Split],
    proven_start: Option<u64>,
    store: &'a Store,
    control: &'a Control,
    chunk_bytes: u64,
    cursor: Mutex<Cursor>,
    sequencer: Sequencer,
    carry: Mutex<Carry>,
    bounds: Mutex<Bounds>,
}

#[derive(Default)]
struct Cursor {
    split: usize,
    open: Option<OpenSplit>,
}

enum OpenSplit {
    Plain { file: Arc<OpenFile>, offset: u64 },
    Packed { text: Text },
}

/// An unfinished record.
#[derive(Default)]
struct Carry {
    bytes: Buffer,
    /// A record that spans many chunks is searched again only after it has grown by a fixed fraction, which keeps the
    /// work linear.
    search_again_at: usize,
}

#[derive(Default)]
struct Chunk {
    split: usize,
    /// Where the chunk ends in the file's text.
    end: u64,
    last_of_split: bool,
    ends_file: bool,
    /// The file to read it from, unless claiming has read it.
    unread: Option<Arc<OpenFile>>,
}

impl<'a> TextSource<'a> {
    pub fn new(Reading { request, store, control }: Reading<'a>) -> Self {
        let ReadRequest { scan, splits, proven_start, batch_bytes, growth, .. } = request;
        TextSource {
            scan,
            splits,
            proven_start,
            store,
            control,
            chunk_bytes: (2 * CHUNK as u64 / growth).clamp(MIN_CHUNK, CHUNK as u64).min(batch_bytes as u64),
            cursor: Default::default(),
            sequencer: Default::default(),
            carry: Default::default(),
            bounds: Default::default(),
        }
    }

    fn open(&self, split: &Split) -> Result<OpenSplit> {
        let input = &split.file;
        if !input.packing.is_plain() {
            let mut text = Text::open(self.store, &input.stored, &input.packing)?;
            let mut above_rows = Buffer::default();
            while text.offset < input.rows_start
                && self.read_packed(split, &mut text, input.rows_start, &mut above_rows)?
            {
                above_rows.clear();
            }
            return Ok(OpenSplit::Packed { text });
        }
        let file = Arc::new(self.store.open(&input.stored)?);
        let mut offset = split.start;
        if split.starts_mid_file() {
            offset = self.proven_start.map_or_else(|| guess_start(split, &file), Ok)?;
            self.bounds.lock().began = Some(offset);
        }
        Ok(OpenSplit::Plain { file, offset })
    }

    /// Reads one chunk, but not beyond `limit`.
    fn read_packed(&self, split: &Split, text: &mut Text, limit: u64, out: &mut Buffer) -> Result<bool> {
        text.read((limit - text.offset).min(self.chunk_bytes) as usize, out).map_err(|failure| match failure.kind {
            FailureKind::Data => failure.at(self.scan.table, Position::new(split.file.index, text.offset)),
            _ => failure,
        })
    }

    /// Leaves whole records in `bytes` and returns where they start, in `bytes` and in the file's text.
    fn take_whole_records(&self, chunk: &Chunk, bytes: &mut Buffer) -> Result<(usize, u64)> {
        let split = &self.splits[chunk.split];
        let syntax = Syntax::new(dialect_of(&split.file));
        let carry = &mut *self.carry.lock();
        let offset = chunk.end - (bytes.len() - HEADROOM + carry.bytes.len()) as u64;
        let start = if let Some(start) = HEADROOM.checked_sub(carry.bytes.len()) {
            bytes[start..HEADROOM].copy_from_slice(&carry.bytes);
            start
        } else {
            carry.bytes.extend(&bytes[HEADROOM..]);
            bytes.clear();
            if carry.bytes.len() < carry.search_again_at && !chunk.last_of_split {
                return Ok((0, offset));
            }
            std::mem::swap(bytes, &mut carry.bytes);
            0
        };
        carry.bytes.clear();
        carry.search_again_at = 0;

        let text = &bytes[start..];
        if chunk.ends_file {
            if text.last().is_some_and(|&last| !is_line_end(last)) {
                bytes.push(b'\n');
            }
            return Ok((start, offset));
        }
        let whole = last_boundary(text, &syntax).unwrap_or(0);
        if text.len() - whole > MAX_RECORD_BYTES + 1 {
            let open_quote = unclosed_quote(&text[whole..], &syntax);
            let position = Position::new(split.file.index, offset + (whole + open_quote.unwrap_or(0)) as u64);
            return Err(record_too_long(open_quote.is_some()).at(self.scan.table, position));
        }
        if chunk.last_of_split {
            self.bounds.lock().ended = offset + whole as u64;
        } else if whole == 0 && start == 0 {
            carry.search_again_at = (text.len() + text.len() / 4).min(MAX_RECORD_BYTES + 2);
            std::mem::swap(bytes, &mut carry.bytes);
        } else {
            carry.bytes.extend(&text[whole..]);
        }
        bytes.truncate(start + whole);
        Ok((start, offset))
    }
}

/// As far as finding the ends of records goes, JSON Lines are text without quotes.
fn dialect_of(file: &InputFile) -> &Dialect {
    static LINES: LazyLock<Dialect> = LazyLock::new(|| Dialect::hive("\x01"));
    if let FileFormat::Delimited(dialect) = &file.format { dialect } else { &LINES }
}

/// The last record boundary before the split, assuming that the stretch looked at begins outside quotes.
fn guess_start(split: &Split, file: &OpenFile) -> Result<u64> {
    let syntax = Syntax::new(dialect_of(&split.file));
    let mut window = Buffer::default();
    let mut reach = split.stored_bytes().clamp(1, CHUNK as u64 / 4);
    loop {
        let from = split.start.saturating_sub(reach).max(split.file.rows_start);
        window.clear();
        file.read_exact_at(window.append_room((split.start - from) as usize), from)?;
        match last_boundary(&window, &syntax) {
            Some(boundary) => return Ok(from + boundary as u64),
            None if from == split.file.rows_start || reach > 8 * CHUNK as u64 => return Ok(from),
            None => reach *= 4,
        }
    }
}

impl Source for TextSource<'_> {
    fn bounds(&self) -> Bounds {
        *self.bounds.lock()
    }
    fn reader(&self) -> Result<Box<dyn Reader + '_>> {
        let parser = match self.splits.first().map(|split| &split.file.format) {
            Some(FileFormat::JsonLines(names)) => BatchParser::Json(JsonParser::new(self.scan, names)?),
            _ => BatchParser::Delimited(DelimitedParser::new(self.scan)?),
        };
        Ok(Box::new(TextReader { source: self, chunk: Chunk::default(), parser }))
    }
}

struct TextReader<'a> {
    source: &'a TextSource<'a>,
    chunk: Chunk,
    parser: BatchParser<'a>,
}

enum BatchParser<'a> {
    Delimited(DelimitedParser<'a>),
    Json(JsonParser<'a>),
}

impl Reader for TextReader<'_> {
    fn claim(&mut self, batch: &mut Batch) -> Result<bool> {
        let source = self.source;
        let cursor = &mut *source.cursor.lock();
        let Some(split) = source.splits.get(cursor.split) else { return Ok(false) };
        let mut open = cursor.open.take().map_or_else(|| source.open(split), Ok)?;
        batch.bytes.release_above(MAX_RETAINED_BYTES);
        batch.bytes.append_room(HEADROOM);
        self.chunk = match &mut open {
            OpenSplit::Plain { file, offset } => {
                let split_end = split.end.unwrap_or(split.file.stored.size);
                let len = (split_end - *offset).min(source.chunk_bytes);
                batch.bytes.append_room(len as usize);
                *offset += len;
                source.control.add_bytes_read(len);
                Chunk {
                    split: cursor.split,
                    end: *offset,
                    last_of_split: *offset == split_end,
                    ends_file: *offset == split_end && split.end.is_none(),
                    unread: Some(file.clone()),
                }
            }
            OpenSplit::Packed { text } => {
                let stored_before = text.stored_bytes_read();
                let more = source.read_packed(split, text, Position::MAX_OFFSET, &mut batch.bytes)?;
                source.control.add_bytes_read(text.stored_bytes_read() - stored_before);
                if text.offset == Position::MAX_OFFSET {
                    return Err(Failure::data(format!("{} holds more than 16 TiB; split it", split.file.stored.name)));
                }
                let is_last = !more || split.end.is_some_and(|end| text.stored_bytes_read() >= end);
                Chunk { split: cursor.split, end: text.offset, last_of_split: is_last, ends_file: !more, unread: None }
            }
        };
        if self.chunk.last_of_split {
            cursor.split += 1;
        } else {
            cursor.open = Some(open);
        }
        Ok(true)
    }

    fn fill(&mut self, batch: &mut Batch, batch_number: &BatchNumber) -> Result<()> {
        let (source, chunk) = (self.source, &mut self.chunk);
        if let Some(file) = chunk.unread.take() {
            let room = &mut batch.bytes[HEADROOM..];
            file.read_exact_at(room, chunk.end - room.len() as u64)?;
            if chunk.last_of_split {
                file.check_unchanged()?;
            }
        }
        let (start, offset) =
            source.sequencer.in_turn(batch_number, || source.take_whole_records(chunk, &mut batch.bytes))?;
        let origin = Origin { file: &source.splits[chunk.split].file, start, offset };
        match &mut self.parser {
            BatchParser::Delimited(parser) => parser.make(batch, origin, dialect_of(origin.file)),
            BatchParser::Json(parser) => parser.make(batch, origin),
        }
    }
}
