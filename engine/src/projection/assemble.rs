//! Makes records from rows of any format: filters them, works out their keys and lays out their segments.

use tenon_model::{BadRows, Failure, NULL_PART, PART_SEPARATOR, Part, Remedy, Result, Scan, quoted};
use tenon_scalar::RuleChain;

use super::filter::Test;
use super::rows::{Assembly, Rows, Unreadable, compared};
use super::segment::SegmentMaker;
use crate::batch::{Batch, Reject};
use crate::record::Span;

/// One thread's state for one scan.
pub struct Assembler<'a> {
    scan: &'a Scan,
    tests: Vec<Test>,
    key: Vec<RuleChain>,
    /// Each with its field. The first are made row by row, and the second segment by segment, which is faster.
    careful: Vec<(usize, SegmentMaker<'a>)>,
    plain: Vec<(usize, SegmentMaker<'a>)>,
    kept: Vec<u32>,
    row_ids: Vec<u64>,
    scratch: Vec<u8>,
    /// Since the last `finish`. A reader adds the rows that it finds malformed itself.
    pub rejects: Vec<Reject>,
    filtered: u64,
}

impl<'a> Assembler<'a> {
    pub fn new(scan: &'a Scan) -> Result<Self> {
        let segments = scan.segments.iter().map(|parts| SegmentMaker::new(scan, parts)).collect::<Result<Vec<_>>>()?;
        let (careful, plain) = (1..).zip(segments).partition(|(_, segment)| segment.needs_care());
        Ok(Assembler {
            scan,
            tests: scan.conditions.iter().map(Test::new).collect::<Result<_>>()?,
            key: scan.key.parts.iter().map(|part| RuleChain::new(&part.rules)).collect::<Result<_>>()?,
            careful,
            plain,
            kept: Vec::new(),
            row_ids: Vec::new(),
            scratch: Vec::new(),
            rejects: Vec::new(),
            filtered: 0,
        })
    }

    #[inline(never)]
    pub fn assemble(&mut self, rows: &impl Rows, mut out: Assembly) {
        let (scan, first_span) = (self.scan, out.spans.len());
        let stride = scan.fields();
        out.spans.resize(first_span + rows.count() * stride, Span::NULL);
        let needs_made_key = scan.segments.iter().flatten().any(|part| *part == Part::Key);
        let verbatim_key = match scan.key.parts.as_slice() {
            [part] if part.rules.is_empty() && !part.only_if_null && scan.nulls.is_empty() && !needs_made_key => {
                Some(part.column)
            }
            _ => None,
        };
        let key_is_all = self.careful.is_empty() && self.tests.is_empty();

        self.kept.clear();
        for row in 0..rows.count() {
            let at = first_span + self.kept.len() * stride;
            let key = verbatim_key.and_then(|column| rows.value_span(row, column));
            match key.filter(|_| key_is_all) {
                Some(key) => out.spans[at] = key,
                None if self.place_carefully(rows, row, key, at, &mut out) => {}
                None => continue,
            }
            self.kept.push(row as u32);
        }
        out.spans.truncate(first_span + self.kept.len() * stride);
        if scan.identifies_rows {
            self.row_ids.extend(self.kept.iter().map(|&row| rows.position(row as usize).0));
        }
        for (field, segment) in &mut self.plain {
            let places =
                self.kept.iter().enumerate().map(|(nth, &row)| (row as usize, first_span + nth * stride + *field));
            segment.make_all(rows, places, &mut out);
        }
    }

    /// Completes a batch: fails on its first bad row unless those are skipped, and counts its rows.
    pub fn finish(&mut self, batch: &mut Batch) -> Result<()> {
        self.rejects.sort_by_key(|reject| reject.position);
        if let Some(Reject { reason, position, .. }) =
            self.rejects.first().filter(|_| self.scan.bad_rows != BadRows::Skip)
        {
            return Err(Failure::data(reason).with_remedy(Remedy::FixOrSkipRow).at(self.scan.table, *position));
        }
        batch.fields = self.scan.fields();
        batch.hash_keys();
        std::mem::swap(&mut batch.row_ids, &mut self.row_ids);
        batch.counts.filtered = std::mem::take(&mut self.filtered);
        batch.counts.rejected = self.rejects.len() as u64;
        batch.counts.read = batch.counts.rejected + batch.hashes.len() as u64;
        batch.rejects.append(&mut self.rejects);
        Ok(())
    }

    /// Returns whether the row is kept.
    fn place_carefully(
        &mut self,
        rows: &impl Rows,
        row: usize,
        key: Option<Span>,
        at: usize,
        out: &mut Assembly,
    ) -> bool {
        let placed = self.passes(rows, row).and_then(|passes| {
            if passes {
                out.spans[at] = key.map_or_else(|| self.make_key(rows, row, out), Ok)?;
                for (field, segment) in &mut self.careful {
                    out.spans[at + *field] = segment.make(rows, row, false, out.spans[at], out)?;
                }
            }
            Ok(passes)
        });
        self.filtered += u64::from(placed == Ok(false));
        placed.unwrap_or_else(|(column, expected)| {
            let value = rows.value(row, column, &mut self.scratch).bytes();
            let reason =
                format!("{} in column {} is not {expected}", quoted(&String::from_utf8_lossy(value)), column + 1);
            self.rejects.push(Reject { position: rows.position(row), reason, row: rows.whole(row) });
            false
        })
    }

    #[inline(always)]
    fn passes(&mut self, rows: &impl Rows, row: usize) -> Result<bool, Unreadable> {
        for test in &mut self.tests {
            if !test.admits(self.scan, rows, row)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn make_key(&mut self, rows: &impl Rows, row: usize, out: &mut Assembly) -> Result<Span, Unreadable> {
        let (start, mut has_null) = (out.made.len(), false);
        for (index, (part, rules)) in self.scan.key.parts.iter().zip(&mut self.key).enumerate() {
            let value = compared(self.scan, rows, rows.value(row, part.column, &mut self.scratch));
            let value = value.map(|value| rules.apply(value, rows.empty_is_null())).transpose();
            let value = value.map_err(|expected| (part.column, expected))?.flatten();
            has_null |= value.is_none();
            if !part.only_if_null {
                if index > 0 {
                    out.made.push(PART_SEPARATOR);
                }
                out.made.append(value.unwrap_or([NULL_PART][..].into()));
            }
        }
        Ok(if has_null && !self.scan.key.nulls_equal { Span::NULL } else { out.span_from(start) })
    }
}

/// Finds what is wrong with a scan's rules and literals, before any task does.
pub fn check_scan(scan: &Scan) -> Result<()> {
    Assembler::new(scan).map(drop)
}
