//! Compresses pages, and puts them behind their headers.

use bytes::Bytes;
use parquet::basic::Compression;
use parquet::column::page::{CompressedPage, Page, PageWriter};
use parquet::errors::Result;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use tenon_scalar::Buffer;

use super::hybrid::write_varint;

/// Snappy is tried on one part in this many of a page.
const SAMPLE_SHARE: usize = 16;
const MIN_SAMPLE_BYTES: usize = 2 << 10;
/// The rest is compressed only if the sample has shrunk by one part in this many.
const MIN_GAIN: usize = 16;

/// Finished pages.
pub struct StoredPages {
    pub compression: Compression,

    pub bytes: Vec<u8>,
    pub uncompressed_len: usize,
}

impl StoredPages {
    pub fn new(compression: Compression) -> Self {
        StoredPages { compression, bytes: Vec::new(), uncompressed_len: 0 }
    }

    /// `describe` makes a page of the compressed body.
    pub fn add(&mut self, body: &[u8], describe: impl FnOnce(Bytes) -> Page) -> Result<()> {
        let compressed = match self.compression {
            Compression::SNAPPY => snappy(body)?,
            Compression::ZSTD(level) => zstd::bulk::compress(body, level.compression_level())?,
            _ => body.to_vec(),
        };
        let mut sink = TrackedWrite::new(&mut self.bytes);
        let page = CompressedPage::new(describe(compressed.into()), body.len());
        self.uncompressed_len += SerializedPageWriter::new(&mut sink).write_page(page)?.uncompressed_size;
        sink.into_inner().map(drop)
    }
}

/// Random numbers and packed codes do not shrink, and trying would take longer than all else that is done to them.
/// Such a page is stored as a Snappy stream of one literal.
fn snappy(body: &[u8]) -> Result<Vec<u8>> {
    /// The tag of a literal whose length, less one, follows in four bytes.
    const LONG_LITERAL: u8 = 63 << 2;
    let mut encoder = snap::raw::Encoder::new();
    let sample_len = (body.len() / SAMPLE_SHARE).max(MIN_SAMPLE_BYTES);
    match body.get(body.len() / 2..).and_then(|later| later.get(..sample_len)) {
        Some(sample) if encoder.compress_vec(sample)?.len() > sample_len - sample_len / MIN_GAIN => {
            let mut header = Buffer::default();
            write_varint(body.len(), &mut header);
            header.push(LONG_LITERAL);
            header.extend(&(body.len() as u32 - 1).to_le_bytes());
            Ok([&header, body].concat())
        }
        _ => Ok(encoder.compress_vec(body)?),
    }
}
