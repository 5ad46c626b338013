//! Direct I/O: writes and reads long files without going through the page cache.
//!
//! Filling the cache takes most of the time of a large write, pushes the inputs out, and leaves the disk idle until
//! the sync. Here the disk works while the rows are being made.

use std::fs::File;
use std::io::{self, Seek, SeekFrom, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, OnceLock};

use memmap2::MmapMut;

use crate::pages::reserve;

/// One huge page, which a disk takes in one piece.
const BUFFER_BYTES: usize = 2 << 20;
const BUFFERS: usize = 4;
const ALIGNMENT: u64 = 4 << 10;
const STRETCHES_AHEAD: usize = 4;

/// Appends to a file, which is whole only after `finish`.
pub struct Appender {
    file: File,
    /// How much more goes through the cache.
    cache_room: u64,
    direct: Option<Direct>,
}

/// Buffers go round between the writer and a thread that waits for the disk.
struct Direct {
    buffer: MmapMut,
    filled: usize,
    full: Sender<MmapMut>,
    /// Closes when the thread ends, which it does at its first error.
    emptied: Receiver<MmapMut>,
    error: Arc<OnceLock<io::Error>>,
}

impl Appender {
    /// For an empty file. About the first `cached_bytes` go through the cache, and so does the rest if the file system
    /// has no other way.
    pub fn new(file: File, cached_bytes: u64) -> Self {
        Appender { file, cache_room: cached_bytes - cached_bytes % BUFFER_BYTES as u64, direct: None }
    }

    /// For a file that already holds something.
    pub fn at_end(mut file: File) -> io::Result<Self> {
        let len = file.seek(SeekFrom::End(0))?;
        Ok(Appender { file, cache_room: len.next_multiple_of(BUFFER_BYTES as u64) - len, direct: None })
    }

    pub fn finish(mut self) -> io::Result<File> {
        let Some(Direct { buffer, filled, full, emptied, error }) = self.direct else { return Ok(self.file) };
        drop(full);
        emptied.into_iter().for_each(drop);
        error.get().map_or(Ok(()), |error| Err(copy_of(error)))?;
        bypass_cache(&self.file, false)?;
        self.file.write_all(&buffer[..filled]).map(|()| self.file)
    }
}

impl Write for Appender {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.cache_room == 0 && self.direct.is_none() {
            match bypass_cache(&self.file, true)? {
                true => self.direct = Some(Direct::start(self.file.try_clone()?)?),
                false => self.cache_room = u64::MAX,
            }
        }
        if let Some(direct) = &mut self.direct {
            return direct.write(bytes);
        }
        let count = self.file.write(&bytes[..(bytes.len() as u64).min(self.cache_room) as usize])?;
        self.cache_room -= count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Direct {
    fn start(mut file: File) -> io::Result<Direct> {
        let new_buffer = || reserve(BUFFER_BYTES).map_err(io::Error::other);
        let ((full, to_write), (written, emptied)) = (mpsc::channel::<MmapMut>(), mpsc::channel());
        for _ in 1..BUFFERS {
            let _ = written.send(new_buffer()?);
        }
        let error = Arc::<OnceLock<_>>::default();
        let first_error = error.clone();
        std::thread::Builder::new().spawn(move || {
            let write = |buffer: MmapMut| write_whole(&mut file, &buffer).map(|()| drop(written.send(buffer)));
            let _ = to_write.iter().try_for_each(write).map_err(|error| first_error.set(error));
        })?;
        Ok(Direct { buffer: new_buffer()?, filled: 0, full, emptied, error })
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let count = (&mut self.buffer[self.filled..]).write(bytes)?;
        self.filled += count;
        if self.filled == BUFFER_BYTES {
            let empty =
                self.emptied.recv().map_err(|closed| self.error.get().map_or(io::Error::other(closed), copy_of))?;
            // If the thread has ended, a later write or `finish` will say why.
            let _ = self.full.send(std::mem::replace(&mut self.buffer, empty));
            self.filled = 0;
        }
        Ok(count)
    }
}

/// A direct write that a size limit cuts short is refused as unaligned. A cached retry gives the real error.
fn write_whole(file: &mut File, bytes: &[u8]) -> io::Result<()> {
    let start = file.stream_position()?;
    file.write_all(bytes).or_else(|error| {
        if error.kind() != io::ErrorKind::InvalidInput {
            return Err(error);
        }
        bypass_cache(file, false)?;
        file.seek(SeekFrom::Start(start)).and_then(|_| file.write_all(bytes))
    })
}

fn copy_of(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

/// The bytes of each stretch in turn. A thread reads them ahead of need, for as long as they are wanted.
pub fn read_ahead(file: File, stretches: Vec<Range<u64>>) -> io::Result<mpsc::IntoIter<io::Result<Vec<u8>>>> {
    let aligned = |stretch: &Range<u64>| stretch.start / ALIGNMENT * ALIGNMENT..stretch.end.next_multiple_of(ALIGNMENT);
    let longest = stretches.iter().map(aligned).map(|stretch| stretch.end - stretch.start).max().unwrap_or(0);
    let mut buffer = reserve(BUFFER_BYTES.max(longest as usize)).map_err(io::Error::other)?;
    bypass_cache(&file, true)?;
    let mut read = move |stretch: Range<u64>| {
        let Range { start, end } = aligned(&stretch);
        let (wanted, mut filled) = ((stretch.start - start) as usize..(stretch.end - start) as usize, 0);
        while filled < wanted.end {
            match file.read_at(&mut buffer[filled..(end - start) as usize], start + filled as u64)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => filled += count,
            }
        }
        Ok(buffer[wanted].to_vec())
    };
    let (sender, receiver) = mpsc::sync_channel(STRETCHES_AHEAD);
    std::thread::Builder::new()
        .spawn(move || stretches.into_iter().try_for_each(|stretch| sender.send(read(stretch))))?;
    Ok(receiver.into_iter())
}

/// Returns false if the file system cannot.
#[cfg(target_os = "linux")]
fn bypass_cache(file: &File, bypass: bool) -> io::Result<bool> {
    use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_setfl, statx};
    let about = statx(file, "", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN);
    let is_possible = about.is_ok_and(|about| (1..=ALIGNMENT).contains(&about.stx_dio_offset_align.into()));
    if is_possible {
        fcntl_setfl(file, if bypass { OFlags::DIRECT } else { OFlags::empty() })?;
    }
    Ok(is_possible)
}

#[cfg(not(target_os = "linux"))]
fn bypass_cache(_: &File, _: bool) -> io::Result<bool> {
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_reads_back_wherever_it_ends() {
        let bytes: Vec<u8> = (0..7 * BUFFER_BYTES).map(|index| (index % 251) as u8).collect();
        for len in [0, 1, BUFFER_BYTES, BUFFER_BYTES + 1, 2 * BUFFER_BYTES, bytes.len() - 1] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let mut appender = Appender::new(file.reopen().unwrap(), BUFFER_BYTES as u64 + 5);
            bytes[..len / 2].chunks(300_001).for_each(|chunk| appender.write_all(chunk).unwrap());
            appender.finish().unwrap();
            let mut appender = Appender::at_end(file.reopen().unwrap()).unwrap();
            appender.write_all(&bytes[len / 2..len]).and_then(|()| appender.finish()).unwrap();
            assert!(std::fs::read(&file).unwrap() == bytes[..len], "{len}");

            let stretches = [len / 3..len, 0..len / 2, len..len + 1];
            let in_file = stretches.iter().map(|stretch| stretch.start as u64..stretch.end as u64).collect();
            let read: Vec<_> = read_ahead(file.reopen().unwrap(), in_file).unwrap().map(Result::ok).collect();
            assert!(read == stretches.map(|stretch| bytes[..len].get(stretch).map(<[u8]>::to_vec)), "{len}");
        }
    }

    #[test]
    fn every_writer_after_an_error_hears_of_it() {
        let mut direct = Direct::start(File::open("/dev/null").unwrap()).unwrap();
        let results: Vec<_> = (0..3 * BUFFERS).map(|_| direct.write(&vec![0; BUFFER_BYTES])).collect();
        assert!(
            results[BUFFERS..].iter().all(|result| result.as_ref().unwrap_err().to_string().contains("descriptor"))
        );
    }
}
