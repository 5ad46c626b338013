//! The file of skipped rows. Tasks note each with its byte offset, and line numbers are added at the end.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::sync::Arc;

use tenon_model::{Cannot, Compression, Dialect, InputFile, Position, Result};
use tenon_scalar::{Buffer, write_value};
use tenon_storage::{StagedPiece, Store};

use crate::locate::Locator;
use crate::text::compress::compress;

const WHAT: &str = "the rejected rows";

/// Writes the skipped rows of some tables as CSV. Each comes as its files and its pieces, in reading order.
pub fn write_rejects<'a>(
    store: &Store,
    tables: impl Iterator<Item = (&'a [Arc<InputFile>], Vec<StagedPiece>)>,
    compression: Option<Compression>,
    out: &mut impl Write,
) -> Result<()> {
    let (csv, mut lines) = (Dialect::with_delimiter(","), Buffer::default());
    let mut write_out =
        |lines: &mut Buffer| out.write_all(&compress(&std::mem::take(lines), compression)).cannot("write", WHAT);
    lines.extend(b"file,line,reason,row\n");
    for (files, pieces) in tables {
        let (mut current, mut previous): (Option<Locator>, _) = (None, Position::default());
        for piece in pieces {
            let mut piece = BufReader::new(piece.open().cannot("read", WHAT)?);
            while let Some((position, [reason, row])) = decode(&mut piece).cannot("read", WHAT)? {
                let file = &files[position.file()];
                // A query may read a table more than once.
                if std::mem::replace(&mut previous, position) > position {
                    current = None;
                }
                let locator = match &mut current {
                    Some(locator) if locator.file.index == file.index => locator,
                    other => other.insert(Locator::open(store, file)?),
                };
                let number = locator.number_at(position.offset()).to_string();
                for (value, end) in
                    [file.stored.name.as_bytes(), number.as_bytes(), &reason, &row].into_iter().zip(b",,,\n")
                {
                    write_value(Some(value.into()), &csv, &mut lines);
                    lines.push(*end);
                }
                if lines.len() > 1 << 20 {
                    write_out(&mut lines)?;
                }
            }
        }
    }
    write_out(&mut lines)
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
