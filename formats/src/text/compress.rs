//! Compressed text is a series of members that each stand alone, so threads compress side by side and pieces
//! can simply be put one after another.

use std::io::Write;

use tenon_model::Compression;

/// gzip's usual level takes twice as long, for a file that is a few percent smaller.
const GZIP_LEVEL: u32 = 3;

pub fn compress(text: &[u8], compression: Option<Compression>) -> Vec<u8> {
    let member = match compression {
        None => Ok(text.to_vec()),
        Some(Compression::Zstd) => zstd::bulk::compress(text, zstd::DEFAULT_COMPRESSION_LEVEL),
        Some(Compression::Gzip) => {
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::new(GZIP_LEVEL));
            encoder.write_all(text).and_then(|()| encoder.finish())
        }
        Some(Compression::Bzip2) => {
            let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::default());
            encoder.write_all(text).and_then(|()| encoder.finish())
        }
    };
    member.expect("compressing into memory cannot fail")
}
