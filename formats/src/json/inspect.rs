//! The columns of JSON Lines: every field, in the order in which they first occur.

use std::collections::HashSet;
use std::sync::Arc;

use serde::de::IgnoredAny;
use tenon_model::{
    Failure, FileFormat, InputFile, MAX_COLUMNS, MAX_RECORD_BYTES, Packing, Result, Schema, StoredFile, TableFormat,
    TableInfo, columns_named, counted, printable, quoted,
};
use tenon_scalar::Buffer;

use super::parser::{for_each_field, lines};
use crate::inspection::{Certainty, Inspected, Inspection};
use crate::options::Options;
use crate::partitions;
use crate::text::head::{Head, too_many_columns};
use crate::text::unpack::{Text, find_packing};

#[derive(Default)]
struct Names {
    in_order: Vec<String>,
    seen: HashSet<String>,
}

impl Names {
    fn add(&mut self, name: &str) {
        if self.in_order.len() <= MAX_COLUMNS && !self.seen.contains(name) {
            self.seen.insert(name.to_owned());
            self.in_order.push(name.to_owned());
        }
    }

    /// A malformed line gives no names. Returns what is wrong with the first such line, and where it starts.
    fn add_lines(&mut self, text: &str) -> Option<(usize, String)> {
        let mut first_fault = None;
        for (start, line) in lines(text).filter(|(_, line)| !line.trim_ascii().is_empty()) {
            let (known, mut expected) = (self.in_order.len(), 0);
            let parsed = for_each_field(line, |name, _| {
                if self.in_order.get(expected).is_none_or(|next| next != name) {
                    self.add(name);
                }
                expected += 1;
            });
            if let Err(fault) = parsed {
                self.in_order.drain(known..).for_each(|name| _ = self.seen.remove(&name));
                first_fault.get_or_insert((start, fault));
            }
        }
        first_fault
    }
}

/// What the top of one file shows.
struct JsonFinding {
    packing: Packing,
    rows_start: u64,
    is_whole: bool,
    is_empty: bool,
    names: Vec<String>,
}

/// What kind of JSON the text is, if it is not in lines, and the jq filter that makes lines of it. Some of its lines
/// may be objects, so skipping the others would leave a few rows that look like a result.
fn document_shape(text: &str) -> Option<(&'static str, &'static str)> {
    let text = text.trim_ascii_start();
    if text.starts_with('[') {
        return Some(("a JSON array", "'.[]'"));
    }
    let first_line = text.lines().next()?;
    let read_first = |text| serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>().next();
    let is_unfinished = read_first(first_line)?.is_err_and(|error| error.is_eof());
    let goes_on = read_first(text)?.map_or_else(|error| error.is_eof() && error.line() > 2, |_| true);
    (is_unfinished && goes_on)
        .then_some(("JSON with an object on several lines", "'.', or for rows in a field jq -c '.FIELD[]'"))
}

pub fn inspect_json(asked: Inspection, options: &Options) -> Result<Inspected> {
    let findings = asked.pool.map(asked.files, |stored| {
        let packing = find_packing(asked.store, stored, options.encoding)?;
        let head = Head::read(asked.store, stored, &packing, asked.given.skip_lines)?;
        let (mut names, text) = (Names::default(), String::from_utf8_lossy(&head.text));
        if let Some((shape, filter)) = document_shape(&text) {
            return Err(Failure::data(format!(
                "{} is {shape}, and JSON Lines hold one whole object on each line; convert it with jq -c {filter}",
                stored.name
            )));
        }
        if let Some((start, fault)) = names.add_lines(&text).filter(|_| names.in_order.is_empty()) {
            return Err(
                head.locate(Failure::data(format!("{fault}; JSON Lines hold one whole object on each line")), start)
            );
        }
        if asked.thorough && !head.is_whole {
            read_the_rest(asked, stored, &packing, head.offset + head.text.len() as u64, &mut names)?;
        }
        let is_empty = head.is_whole && text.trim_ascii().is_empty();
        Ok(JsonFinding { packing, rows_start: head.offset, is_whole: head.is_whole, is_empty, names: names.in_order })
    })?;

    let mut all = Names::default();
    findings.iter().flat_map(|finding| &finding.names).for_each(|name| all.add(name));
    if findings.iter().all(|finding| finding.is_empty) {
        if asked.given.columns.is_empty() {
            return Err(asked.empty_failure());
        }
        asked.given.columns.iter().for_each(|name| all.add(name));
    }
    if all.in_order.is_empty() {
        asked.keys.iter().for_each(|key| all.add(&key.name));
    }
    if all.in_order.len() > MAX_COLUMNS {
        return Err(too_many_columns().at_line(&asked.files[0].name, 1));
    }
    for (stored, finding) in asked.files.iter().zip(&findings).filter(|(_, finding)| !finding.is_empty) {
        let is_only_a_folder = |name: &String| {
            !columns_named(&all.in_order, name).is_empty() && columns_named(&finding.names, name).is_empty()
        };
        if let Some((name, _)) = partitions::of_file(stored).iter().find(|(name, _)| is_only_a_folder(name)) {
            return Err(Failure::data(format!(
                "{} has {} only as the name of a folder, and other files store it as a field; write all files alike",
                stored.name,
                quoted(name)
            )));
        }
    }
    let complete = asked.thorough || findings.iter().all(|finding| finding.is_whole);
    let (width, names) = (all.in_order.len(), Arc::new(all.in_order));
    let files = asked.files.iter().zip(findings).enumerate().map(
        |(index, (stored, JsonFinding { packing, rows_start, .. }))| {
            Arc::new(InputFile {
                index,
                stored: stored.clone(),
                format: FileFormat::JsonLines(names.clone()),
                packing,
                rows_start,
                field_order: None,
                constants: Vec::new(),
            })
        },
    );
    Ok(Inspected {
        files: files.collect(),
        info: TableInfo {
            name: printable(&asked.files[0].name),
            schema: Schema::of_text(width, Some(Vec::clone(&names))),
            format: TableFormat::JsonLines,
        },
        parquet_types: Vec::new(),
        value_bytes: Vec::new(),
        certainty: if complete { Certainty::Certain } else { Certainty::MayHaveMoreColumns },
        summary: Inspection::summary(
            &asked.files[0],
            asked.files.len(),
            &["JSON Lines".to_owned(), counted(width as u64, "field")],
        ),
    })
}

/// Stops at the first fault, which the job will report.
fn read_the_rest(
    asked: Inspection,
    stored: &StoredFile,
    packing: &Packing,
    from: u64,
    names: &mut Names,
) -> Result<()> {
    const CHUNK: usize = 1 << 20;
    let (mut text, mut bytes) = (Text::open(asked.store, stored, packing)?, Buffer::default());
    while text.offset < from && text.read((from - text.offset).min(CHUNK as u64) as usize, &mut bytes)? {
        bytes.clear();
    }
    loop {
        asked.pool.control.check()?;
        let more = text.read(CHUNK, &mut bytes) == Ok(true);
        bytes.extend(if more { b"" } else { b"\n" });
        let whole = memchr::memrchr2(b'\n', b'\r', &bytes).map_or(0, |last| last + 1);
        names.add_lines(&String::from_utf8_lossy(&bytes[..whole]));
        if !more || bytes.len() - whole > MAX_RECORD_BYTES {
            return Ok(());
        }
        bytes.copy_within(whole.., 0);
        bytes.truncate(bytes.len() - whole);
    }
}
