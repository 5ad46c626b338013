//! A file as a stream of UTF-8 text, whatever its compression and encoding.

use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::sync::Arc;

use encoding_rs::{Decoder, DecoderResult, Encoding, UTF_8};
use tenon_model::{Cannot, Compression, Failure, ForeignFormat, Packing, Result, StoredFile};
use tenon_scalar::Buffer;
use tenon_storage::{OpenFile, Store};

const READ_AHEAD: usize = 128 << 10;

/// Enough for the magic bytes of every format, of which tar's come last.
const SNIFFED_BYTES: usize = 512;
/// What `zstd --long=31` uses.
const MAX_ZSTD_WINDOW_LOG: u32 = 31;

/// Compression is known by its magic bytes, and a byte order mark outranks `encoding`. Fails if it is not text at all.
pub fn find_packing(store: &Store, file: &StoredFile, encoding: Option<&'static Encoding>) -> Result<Packing> {
    let first_bytes = |packing: &Packing| {
        let mut bytes = Buffer::default();
        match Text::open(store, file, packing)?.read(SNIFFED_BYTES, &mut bytes) {
            // Damage further on is reported with its line when it is reached.
            Err(failure) if bytes.is_empty() => Err(failure.at_line(&file.name, 1)),
            _ => Ok(bytes),
        }
    };
    let mut packing = Packing::default();
    let mut bytes = first_bytes(&packing)?;
    packing.compression = match &*bytes {
        [0x1F, 0x8B, ..] => Some(Compression::Gzip),
        [0x28, 0xB5, 0x2F, 0xFD, ..] | [0x50..=0x5F, 0x2A, 0x4D, 0x18, ..] => Some(Compression::Zstd),
        [b'B', b'Z', b'h', b'1'..=b'9', rest @ ..]
            if rest.starts_with(b"1AY&SY") || rest.starts_with(b"\x17rE8P\x90") =>
        {
            Some(Compression::Bzip2)
        }
        _ => None,
    };
    if packing.compression.is_some() {
        bytes = first_bytes(&packing)?;
    }
    let marked = Encoding::for_bom(&bytes).map(|(marked, _)| marked);
    let encoding = marked.or(encoding);
    let is_wide = encoding.is_some_and(|encoding| !encoding.is_ascii_compatible());
    if let Some(foreign) = ForeignFormat::of_content(&file.name, &bytes).filter(|_| marked.is_none() && !is_wide) {
        return Err(Failure::data(format!(
            "{} is {}, which Tenon cannot read as text; {}",
            file.name, foreign.name, foreign.remedy
        )));
    }
    packing.encoding = encoding.filter(|&encoding| encoding != UTF_8).map(|encoding| encoding.name().to_owned());
    Ok(packing)
}

pub struct Text {
    bytes: Box<dyn Read + Send>,
    file: Arc<OpenFile>,
    /// How much text has been read.
    pub offset: u64,
}

impl Text {
    pub fn open(store: &Store, file: &StoredFile, packing: &Packing) -> Result<Text> {
        let open = Arc::new(store.open(file)?);
        let stored = open.clone().into_reader();
        let buffered = |stored| BufReader::with_capacity(READ_AHEAD, stored);
        let mut bytes: Box<dyn Read + Send> = match packing.compression {
            None => Box::new(stored),
            Some(Compression::Gzip) => Box::new(flate2::bufread::MultiGzDecoder::new(buffered(stored))),
            Some(Compression::Bzip2) => Box::new(bzip2::bufread::MultiBzDecoder::new(buffered(stored))),
            Some(Compression::Zstd) => {
                let mut decoder = zstd::Decoder::new(stored).cannot("read", &file.name)?;
                decoder.window_log_max(MAX_ZSTD_WINDOW_LOG).cannot("read", &file.name)?;
                Box::new(decoder)
            }
        };
        if let Some(encoding) = packing.encoding.as_ref().and_then(|name| Encoding::for_label(name.as_bytes())) {
            bytes = Box::new(Transcoder::new(bytes, encoding));
        }
        Ok(Text { bytes, file: open, offset: 0 })
    }

    pub fn stored_bytes_read(&self) -> u64 {
        self.file.streamed()
    }

    /// Appends `count` bytes, and returns false if the text ended before that. After a failure, `out` holds
    /// the text before the fault.
    pub fn read(&mut self, count: usize, out: &mut Buffer) -> Result<bool> {
        let start = out.len();
        let room = out.append_room(count);
        let mut filled = 0;
        let result = loop {
            match self.bytes.read(&mut room[filled..]) {
                Ok(0) => break Ok(false),
                Ok(read) if filled + read == count => {
                    filled = count;
                    break Ok(true);
                }
                Ok(read) => filled += read,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => break Err(Self::explain(error)),
            }
        };
        out.truncate(start + filled);
        self.offset += filled as u64;
        result
    }

    fn explain(error: io::Error) -> Failure {
        match error.downcast::<Failure>() {
            Ok(failure) => failure,
            Err(error) => {
                Failure::data(format!("the compressed data is cut off or damaged ({error}); get a fresh copy"))
            }
        }
    }
}

/// Decodes to UTF-8, and fails at a bad byte where the usual adapters would replace it.
struct Transcoder {
    bytes: BufReader<Box<dyn Read + Send>>,
    /// `None` once the input has ended.
    decoder: Option<Decoder>,
    decoded: Vec<u8>,
    taken: usize,
    fault: Option<Failure>,
}

impl Transcoder {
    fn new(bytes: Box<dyn Read + Send>, encoding: &'static Encoding) -> Self {
        let decoder = Some(encoding.new_decoder_with_bom_removal());
        Transcoder { bytes: BufReader::new(bytes), decoder, decoded: Vec::new(), taken: 0, fault: None }
    }
}

impl Read for Transcoder {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        while self.taken == self.decoded.len() {
            if let Some(fault) = &self.fault {
                return Err(io::Error::other(fault.clone()));
            }
            let Some(decoder) = &mut self.decoder else { return Ok(0) };
            let input = self.bytes.fill_buf()?;
            let last = input.is_empty();
            self.decoded.resize(4 * input.len() + 16, 0);
            let (result, read, written) = decoder.decode_to_utf8_without_replacement(input, &mut self.decoded, last);
            self.bytes.consume(read);
            self.decoded.truncate(written);
            self.taken = 0;
            if let DecoderResult::Malformed(..) = result {
                self.fault = Some(not_valid(decoder.encoding().name()));
            } else if last {
                self.decoder = None;
            }
        }
        let count = (&self.decoded[self.taken..]).read(out)?;
        self.taken += count;
        Ok(count)
    }
}

pub fn not_valid(encoding: &str) -> Failure {
    Failure::data(format!(
        "the text is not valid {encoding}; name its encoding with --encoding, such as windows-1252, gbk or utf-16le"
    ))
}
