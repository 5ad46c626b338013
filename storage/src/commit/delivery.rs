//! The finished pieces of an output.

use std::fs::{self, File};
use std::io::{self, BufReader, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use tenon_model::Upload;

const COPY_BYTES: usize = 256 << 10;

/// The finished pieces of one output, in order. Each is a whole file in itself.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Delivery {
    /// The output if there are no pieces. For text, what each piece starts with.
    pub empty: Vec<u8>,
    pub pieces: Vec<StagedPiece>,
    /// The pieces cannot simply be concatenated, because each has a footer. The journal stores this as `is_parquet`.
    #[serde(rename = "is_parquet")]
    pub needs_merging: bool,
    /// For part files.
    pub extension: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StagedPiece {
    pub path: PathBuf,
    pub bytes: u64,
    /// It is in S3, and not at `path`.
    pub upload: Option<Upload>,
    /// The `key=value` folders that it belongs in, if the output is partitioned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub folder: Option<String>,
}

impl StagedPiece {
    /// Fails if the file is shorter than its attempt left it.
    pub fn open(&self) -> io::Result<File> {
        self.check_length(File::open(&self.path)?)
    }

    /// Renames it, unless that was done before a crash, and drops whatever was appended to it then.
    pub(super) fn move_to(&self, path: &Path) -> io::Result<File> {
        if self.path.exists() || !path.exists() {
            fs::rename(&self.path, path)?;
        }
        let file = self.check_length(File::options().write(true).open(path)?)?;
        file.set_len(self.bytes).map(|()| file)
    }

    fn check_length(&self, file: File) -> io::Result<File> {
        if file.metadata()?.len() < self.bytes {
            Err(io::Error::other("a piece of it has been cut short"))
        } else {
            Ok(file)
        }
    }
}

/// Makes one file of pieces that need merging. Only their format knows how.
pub type MergePieces = fn(&Delivery, &mut (dyn Write + Send)) -> io::Result<()>;

impl Delivery {
    /// Writes the pieces as one file.
    pub fn write_whole(&self, merge: MergePieces, out: &mut (impl Write + Send)) -> io::Result<()> {
        match self.pieces.as_slice() {
            [] => out.write_all(&self.empty),
            [_, _, ..] if self.needs_merging => merge(self, out),
            [first, later @ ..] => io::copy(&mut BufReader::with_capacity(COPY_BYTES, first.open()?), out)
                .and_then(|_| self.append_rows(later, out)),
        }
    }

    pub(super) fn append_rows(&self, pieces: &[StagedPiece], out: &mut impl Write) -> io::Result<()> {
        pieces.iter().try_for_each(|piece| {
            let mut file = piece.open()?;
            file.seek(SeekFrom::Start(self.empty.len() as u64))?;
            io::copy(&mut BufReader::with_capacity(COPY_BYTES, file), out).map(drop)
        })
    }
}
