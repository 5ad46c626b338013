//! The file of skipped rows. Tasks note each with its byte offset, and line numbers are added at the end.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tenon_model::{Cannot, Dialect, InputFile, Position, Result};

use crate::buffer::Buffer;
use crate::record::Reject;
use crate::store::Store;
use crate::text::{LineCounter, write_value};

pub const REJECTS_HEADER: &[u8] = b"file,line,reason,row\n";

pub(crate) fn encode(reject: &Reject, out: &mut Buffer) {
    out.extend(&reject.position.0.to_le_bytes());
    for text in [reject.reason.as_bytes(), &reject.row] {
        out.extend(&(text.len() as u32).to_le_bytes());
        out.extend(text);
    }
}

/// Writes the skipped rows in `pieces`, which are in reading order, as lines of CSV.
pub fn write_rejects(store: &Store, files: &[Arc<InputFile>], pieces: &[PathBuf], out: &mut impl Write) -> Result<()> {
    let csv = Dialect::with_delimiter(",");
    let mut current: Option<(usize, LineCounter)> = None;
    let mut line = Buffer::default();
    for path in pieces {
        let mut piece = BufReader::new(File::open(path).cannot("read", path.display())?);
        while let Some((position, [reason, row])) = decode(&mut piece).cannot("read", path.display())? {
            let file = &files[position.file()];
            let lines = match &mut current {
                Some((index, lines)) if *index == file.index => lines,
                other => &mut other.insert((file.index, LineCounter::open(store, file)?)).1,
            };
            let number = lines.line_at(position.offset()).to_string();
            line.clear();
            for (value, end) in
                [file.stored.name.as_bytes(), number.as_bytes(), &reason, &row].into_iter().zip(b",,,\n")
            {
                write_value(Some(value), &csv, &mut line);
                line.push(*end);
            }
            out.write_all(&line).cannot("write", "the rejected rows")?;
        }
    }
    Ok(())
}

fn decode(piece: &mut impl BufRead) -> io::Result<Option<(Position, [Vec<u8>; 2])>> {
    if piece.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let position = Position(u64::from_le_bytes(read_array(piece)?));
    let mut read_text = || {
        let mut text = vec![0; u32::from_le_bytes(read_array(piece)?) as usize];
        piece.read_exact(&mut text).map(|()| text)
    };
    Ok(Some((position, [read_text()?, read_text()?])))
}

fn read_array<const N: usize>(piece: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    piece.read_exact(&mut bytes).map(|()| bytes)
}
