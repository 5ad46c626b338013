//! Formats that Tenon neither reads nor writes. It knows them only to refuse them by name.

use crate::input::Compression;

/// A format, and how a file shows that it has it.
pub struct ForeignFormat {
    pub name: &'static str,
    /// What to do with such an input.
    pub remedy: &'static str,
    extensions: &'static [&'static str],
    /// How a file starts. A format with no magic bytes is known by its extension.
    magic: &'static [&'static [u8]],
}

const UNPACK: &str = "unpack it first, or pipe it in";
const CONVERT: &str = "convert it to Parquet or CSV";
const SAVE_AS: &str = "save it as CSV";
const HADOOP_TEXT: &str = "unpack it first, as `hadoop fs -text` does";

const fn foreign(
    name: &'static str,
    remedy: &'static str,
    extensions: &'static [&'static str],
    magic: &'static [&'static [u8]],
) -> ForeignFormat {
    ForeignFormat { name, remedy, extensions, magic }
}

static XLSX: ForeignFormat = foreign("an Excel workbook (xlsx)", SAVE_AS, &["xlsx", "xlsm", "xlsb"], &[]);
static TAR: ForeignFormat = foreign("a tar archive", UNPACK, &["tar", "tgz"], &[]);
static HADOOP_BLOCKS: ForeignFormat =
    foreign("compressed with Hadoop's Snappy, LZ4 or LZO codec", HADOOP_TEXT, &[], &[]);
static OTHERS: [ForeignFormat; 21] = [
    foreign("an OpenDocument spreadsheet (ods)", SAVE_AS, &["ods"], &[]),
    foreign("an Excel workbook (xls)", SAVE_AS, &["xls"], &[b"\xD0\xCF\x11\xE0"]),
    foreign("a zip archive", UNPACK, &["zip"], &[b"PK\x03\x04", b"PK\x05\x06"]),
    foreign("a 7z archive", UNPACK, &["7z"], &[b"7z\xBC\xAF"]),
    foreign("a RAR archive", UNPACK, &["rar"], &[b"Rar!\x1A"]),
    foreign("compressed with xz", UNPACK, &["xz", "lzma"], &[b"\xFD7zXZ", b"\x5D\0\0"]),
    foreign("compressed with Snappy", HADOOP_TEXT, &["snappy", "sz"], &[b"\xFF\x06\0\0sNaPpY"]),
    foreign("compressed with LZ4", UNPACK, &["lz4"], &[b"\x04\x22\x4D\x18"]),
    foreign("compressed with LZO", UNPACK, &["lzo", "lzo_deflate"], &[b"\x89LZO"]),
    foreign("compressed with deflate", HADOOP_TEXT, &["deflate", "zlib"], &[b"\x78\x9C", b"\x78\xDA"]),
    foreign("compressed with Brotli", UNPACK, &["br"], &[]),
    foreign("an ORC file", CONVERT, &["orc"], &[b"ORC"]),
    foreign("an Avro file", CONVERT, &["avro"], &[b"Obj\x01"]),
    foreign(
        "an Arrow file",
        CONVERT,
        &["arrow", "arrows", "feather", "ipc"],
        &[b"ARROW1", b"FEA1", b"\xFF\xFF\xFF\xFF"],
    ),
    foreign("a Hadoop SequenceFile", HADOOP_TEXT, &["seq"], &[b"SEQ\x06"]),
    foreign("a Hive RCFile", CONVERT, &["rc"], &[b"RCF\x01"]),
    foreign("an SQLite database", CONVERT, &["sqlite", "sqlite3", "db"], &[b"SQLite format 3\0"]),
    foreign("a DuckDB database", CONVERT, &["duckdb"], &[]),
    foreign("a PDF document", SAVE_AS, &["pdf"], &[b"%PDF-"]),
    foreign("an XML or HTML document", SAVE_AS, &["xml", "html"], &[]),
    foreign(
        "a Parquet file",
        "name it .parquet or use --format parquet, and do not compress it as a whole",
        &[],
        &[b"PAR1\x15"],
    ),
];

impl ForeignFormat {
    /// The format that a name's extension stands for, behind that of any compression.
    pub fn of_name(name: &str) -> Option<&'static ForeignFormat> {
        let unpacked = if Compression::of_file(name).is_some() { name.rsplit_once('.')?.0 } else { name };
        let extension = unpacked.rsplit_once('.')?.1.to_ascii_lowercase();
        [&XLSX, &TAR].into_iter().chain(&OTHERS).find(|format| format.extensions.contains(&extension.as_str()))
    }

    /// The format of a file that starts with `front`. Text is never foreign, whatever its name or its first word.
    pub fn of_content(name: &str, front: &[u8]) -> Option<&'static ForeignFormat> {
        let has_controls = front.iter().any(|byte| matches!(byte, 0 | 2..=8));
        let is_utf8 = str::from_utf8(front).map_or_else(|error| error.error_len().is_none(), |_| true);
        let starts_so = |magic: &&[u8]| front.starts_with(magic) && (has_controls || !magic.is_ascii());
        let by_magic = OTHERS.iter().find(|format| format.magic.iter().any(starts_so));
        let by_name = Self::of_name(name).filter(|_| has_controls || !is_utf8);
        match front {
            [b'P', b'K', 3, 4, ..] if front.windows(15).any(|name| name == b"[Content_Types]") => Some(&XLSX),
            // Spreadsheets are zip archives too.
            [b'P', b'K', 3, 4, ..] => by_name.or(by_magic),
            _ if has_controls && front.get(257..262) == Some(b"ustar") => Some(&TAR),
            // Each block starts with its two lengths, in four bytes each.
            [0, 0..=4, _, _, 0, 0..=4, _, _, ..] => by_name.or(Some(&HADOOP_BLOCKS)),
            _ => by_magic.or(by_name),
        }
    }
}
