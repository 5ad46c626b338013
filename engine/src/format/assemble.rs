//! Makes records from rows of any format: filters them, works out their keys and lays out their segments.

use std::cmp::Ordering;

use tenon_model::{
    BadRows, Cast, Condition, Derivation, Dialect, Failure, Form, HIVE_NULL, NULL_PART, PART_SEPARATOR, Part, Position,
    Result, Rule, Scan, quoted,
};

use super::text::Unwritable;
use super::value::{BARE_MARK, Value};
use crate::buffer::Buffer;
use crate::key::{Collation, Expected, RuleChain, Sum, instant, instant_bytes, write_key};
use crate::record::{Block, Reject, Span, write_cell};

/// Some rows, as a format's reader has them. The methods with a default are short cuts that it may offer.
pub trait Rows {
    fn count(&self) -> usize;
    fn value<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Value<'a>;
    fn position(&self, row: usize) -> Position;
    /// The row as the rejects file shows it.
    fn whole(&self, row: usize) -> Vec<u8>;

    fn empty_is_null(&self) -> bool {
        false
    }

    /// The bytes of a value in its own Parquet type.
    #[inline(always)]
    fn native<'a>(&'a self, row: usize, column: usize, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
        self.value(row, column, scratch).text()
    }

    fn number_in_group(&self, row: usize) -> u32 {
        row as u32
    }

    /// Where the block already holds a value that is not null, exactly as it is.
    fn value_span(&self, _row: usize, _column: usize) -> Option<Span> {
        None
    }

    /// Where the block already holds `count` columns from `first` on as `dialect` would write them, in every row.
    fn stretch(&self, _first: usize, _count: usize, _dialect: &Dialect) -> Option<impl Fn(usize) -> Span> {
        None::<fn(usize) -> Span>
    }

    /// A field that can be copied to an output of the rows' own form.
    fn raw(&self, _row: usize, _column: usize) -> Option<&[u8]> {
        None
    }

    fn has_form(&self, _form: &Form) -> bool {
        false
    }
}

/// Where records go: their spans, and the bytes that had to be made, which will lie at `base` in the block.
pub struct Assembly<'a> {
    pub spans: &'a mut Vec<Span>,
    pub made: &'a mut Buffer,
    pub base: usize,
}

impl Assembly<'_> {
    #[inline(always)]
    fn span_from(&self, start: usize) -> Span {
        Span::new(self.base + start, self.base + self.made.len())
    }
}

/// One thread's state for one scan.
pub struct Assembler<'a> {
    scan: &'a Scan,
    tests: Vec<Test<'a>>,
    key: Vec<RuleChain>,
    /// For each segment, the rules of its derived parts.
    derived: Vec<Vec<(RuleChain, Collation)>>,
    kept: Vec<u32>,
    scratch: Vec<u8>,
    sortable: Buffer,
    key_copy: Vec<u8>,
    /// Since the last `finish`. A reader adds the rows that it finds malformed itself.
    pub rejects: Vec<Reject>,
    filtered: u64,
}

struct Test<'a> {
    condition: &'a Condition,
    rules: RuleChain,
    collation: Collation,
    /// As the rules give it, and in its sortable form unless only equality matters. `None` for null.
    literal: Option<Vec<u8>>,
}

impl<'a> Test<'a> {
    fn new(condition: &'a Condition) -> Result<Self> {
        // The literal is spelled like a value, but is already the part that is compared.
        let spelling = condition.rules.iter().filter_map(|rule| match rule {
            Rule::Substr { .. } | Rule::Regex(_) | Rule::Trim => None,
            Rule::Date { format, .. } => Some(Rule::Date { format: format.clone(), standard: true }),
            Rule::Number { .. } if !condition.literal.contains(',') => Some(Rule::Number { decimal_mark: b'.' }),
            other => Some(other.clone()),
        });
        let (mut spelling, collation) =
            (RuleChain::new(&spelling.collect::<Vec<_>>())?, Collation::after(&condition.rules));
        let literal = match condition.literal.as_bytes() {
            [] => None,
            text => spelling.apply(text, true).map_err(|expected| {
                Failure::usage(format!("--where: {} is not {expected}", quoted(&condition.literal)))
            })?,
        };
        let mut sortable = Buffer::default();
        let literal = literal.map(|text| Self::comparable(condition, collation, text, &mut sortable).to_vec());
        Ok(Test { condition, rules: RuleChain::new(&condition.rules)?, collation, literal })
    }

    #[inline]
    fn comparable<'v>(
        condition: &Condition,
        collation: Collation,
        text: &'v [u8],
        sortable: &'v mut Buffer,
    ) -> &'v [u8] {
        if condition.passes[0] == condition.passes[2] {
            return text;
        }
        sortable.clear();
        collation.write(text, false, sortable);
        sortable
    }

    /// Null meets no comparison, but equals the empty literal.
    #[inline]
    fn admits(&mut self, value: Option<&[u8]>, empty_is_null: bool, sortable: &mut Buffer) -> Result<bool, Expected> {
        let value = value.map(|value| self.rules.apply(value, empty_is_null)).transpose()?.flatten();
        let order = match (value, &self.literal) {
            (Some(value), Some(literal)) => {
                Self::comparable(self.condition, self.collation, value, sortable).cmp(literal)
            }
            (None | Some([]), None) => Ordering::Equal,
            (Some(_), None) => Ordering::Greater,
            (None, Some(_)) => return Ok(false),
        };
        Ok(self.condition.passes[(order as i8 + 1) as usize])
    }
}

/// The column that could not be read, and what was expected in it.
type Unreadable = (usize, Expected);

impl<'a> Assembler<'a> {
    pub fn new(scan: &'a Scan) -> Result<Self> {
        let rules_of = |part: &Part| match part {
            Part::Derived { rules, .. } => Some(RuleChain::new(rules).map(|chain| (chain, Collation::after(rules)))),
            _ => None,
        };
        let (kept, scratch, sortable, key_copy, rejects) = Default::default();
        Ok(Assembler {
            scan,
            tests: scan.conditions.iter().map(Test::new).collect::<Result<_>>()?,
            key: scan.key.parts.iter().map(|part| RuleChain::new(&part.rules)).collect::<Result<_>>()?,
            derived: scan
                .segments
                .iter()
                .map(|segment| segment.iter().filter_map(rules_of).collect())
                .collect::<Result<_>>()?,
            kept,
            scratch,
            sortable,
            key_copy,
            rejects,
            filtered: 0,
        })
    }

    pub fn assemble(&mut self, rows: &impl Rows, mut out: Assembly) {
        let (scan, first_span) = (self.scan, out.spans.len());
        let stride = scan.fields();
        out.spans.resize(first_span + rows.count() * stride, Span::NULL);
        // What can fail is done row by row, and the rest segment by segment.
        let can_fail =
            |index: &usize| scan.segments[*index].iter().any(|part| matches!(part, Part::Derived { .. } | Part::Key));
        let (careful, plain): (Vec<usize>, Vec<usize>) = (0..scan.segments.len()).partition(can_fail);
        let needs_made_key = scan.segments.iter().flatten().any(|part| *part == Part::Key);
        let verbatim_key = match scan.key.parts.as_slice() {
            [part] if part.rules.is_empty() && !part.only_if_null && scan.nulls.is_empty() && !needs_made_key => {
                Some(part.column)
            }
            _ => None,
        };
        let key_is_all = careful.is_empty() && self.tests.is_empty();

        self.kept.clear();
        for row in 0..rows.count() {
            let at = first_span + self.kept.len() * stride;
            let key = verbatim_key.and_then(|column| rows.value_span(row, column));
            match key.filter(|_| key_is_all) {
                Some(key) => out.spans[at] = key,
                None if self.place_carefully(rows, row, key, &careful, at, &mut out) => {}
                None => continue,
            }
            self.kept.push(row as u32);
        }
        out.spans.truncate(first_span + self.kept.len() * stride);
        plain.into_iter().for_each(|index| self.place_in_every_row(rows, index, first_span, &mut out));
    }

    /// Completes a block: fails on its first bad row unless those are skipped, and counts its rows.
    pub fn finish(&mut self, block: &mut Block) -> Result<()> {
        self.rejects.sort_by_key(|reject| reject.position);
        if let Some(Reject { reason, position, .. }) =
            self.rejects.first().filter(|_| self.scan.bad_rows != BadRows::Skip)
        {
            let remedy = "fix the row, or use --bad-rows skip (with --rejects FILE to keep such rows)";
            return Err(Failure::data(format!("{reason}; {remedy}")).at(self.scan.table, *position));
        }
        block.fields = self.scan.fields();
        block.hash_keys();
        block.counts.filtered = std::mem::take(&mut self.filtered);
        block.counts.rejected = self.rejects.len() as u64;
        block.counts.read = block.counts.rejected + block.hashes.len() as u64;
        block.rejects.append(&mut self.rejects);
        Ok(())
    }

    /// Returns whether the row is kept.
    fn place_carefully(
        &mut self,
        rows: &impl Rows,
        row: usize,
        key: Option<Span>,
        segments: &[usize],
        at: usize,
        out: &mut Assembly,
    ) -> bool {
        let placed = self.passes(rows, row).and_then(|passes| {
            if passes {
                out.spans[at] = key.map_or_else(|| self.make_key(rows, row, out), Ok)?;
                for &index in segments {
                    out.spans[at + 1 + index] = self.make_segment(rows, row, index, false, out.spans[at], out)?;
                }
            }
            Ok(passes)
        });
        self.filtered += u64::from(placed == Ok(false));
        placed.unwrap_or_else(|(column, expected)| {
            let value = rows.value(row, column, &mut self.scratch).text().unwrap_or_default();
            let reason =
                format!("{} in column {} is not {expected}", quoted(&String::from_utf8_lossy(value)), column + 1);
            self.rejects.push(Reject { position: rows.position(row), reason, row: rows.whole(row) });
            false
        })
    }

    #[inline(always)]
    fn passes(&mut self, rows: &impl Rows, row: usize) -> Result<bool, Unreadable> {
        for test in &mut self.tests {
            let column = test.condition.column;
            let value = compared(self.scan, rows.value(row, column, &mut self.scratch));
            if !test.admits(value, rows.empty_is_null(), &mut self.sortable).map_err(|expected| (column, expected))? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline(always)]
    fn make_key(&mut self, rows: &impl Rows, row: usize, out: &mut Assembly) -> Result<Span, Unreadable> {
        let (start, mut has_null) = (out.made.len(), false);
        for (index, (part, rules)) in self.scan.key.parts.iter().zip(&mut self.key).enumerate() {
            let value = compared(self.scan, rows.value(row, part.column, &mut self.scratch));
            let value = value.map(|value| rules.apply(value, rows.empty_is_null())).transpose();
            let value = value.map_err(|expected| (part.column, expected))?.flatten();
            has_null |= value.is_none();
            if !part.only_if_null {
                if index > 0 {
                    out.made.push(PART_SEPARATOR);
                }
                out.made.extend(value.unwrap_or(&[NULL_PART]));
            }
        }
        Ok(if has_null && !self.scan.key.nulls_equal { Span::NULL } else { out.span_from(start) })
    }

    fn place_in_every_row(&mut self, rows: &impl Rows, index: usize, first_span: usize, out: &mut Assembly) {
        let (segment, stride) = (&self.scan.segments[index], self.scan.fields());
        let places = (first_span + 1 + index..).step_by(stride);
        if let Some(span_of) =
            neighbours(segment).and_then(|(first, count, dialect)| rows.stretch(first, count, dialect))
        {
            return self.kept.iter().zip(places).for_each(|(&row, at)| out.spans[at] = span_of(row as usize));
        }
        let copies_fields = segment.iter().all(|part| !matches!(part, Part::Cell { form, .. } if !rows.has_form(form)));
        for (nth, at) in (0..self.kept.len()).zip(places) {
            let span = self.make_segment(rows, self.kept[nth] as usize, index, copies_fields, Span::NULL, out);
            out.spans[at] = span.unwrap_or_default();
        }
    }

    #[inline(always)]
    fn make_segment(
        &mut self,
        rows: &impl Rows,
        row: usize,
        index: usize,
        copies_fields: bool,
        key: Span,
        out: &mut Assembly,
    ) -> Result<Span, Unreadable> {
        let (scan, start) = (self.scan, out.made.len());
        let mut derived = self.derived[index].iter_mut();
        for part in &scan.segments[index] {
            match part {
                Part::Literal(bytes) if bytes.len() == 1 => out.made.push(bytes[0]),
                Part::Literal(bytes) => out.made.extend(bytes),
                Part::Cell { column, form: Form::Binary(Cast::None) } => {
                    write_cell(rows.native(row, *column, &mut self.scratch), out.made)
                }
                Part::Cell { column, .. } if copies_fields && let Some(raw) = rows.raw(row, *column) => {
                    out.made.extend(raw)
                }
                Part::Cell { column, form } => {
                    let mut value = rows.value(row, *column, &mut self.scratch);
                    if matches!(form, Form::Text(Dialect { hive_nulls: true, .. }))
                        && value.text() == Some(HIVE_NULL)
                        && compared(scan, value).is_none()
                    {
                        value = Value::Null;
                    }
                    if !value.write(form, out.made) {
                        Unwritable { table: scan.table, position: rows.position(row), column: *column }.write(out.made);
                    }
                }
                Part::Derived { column, into, .. } => {
                    let (rules, collation) = derived.next().expect("each derived part has its rules");
                    let value = rows.value(row, *column, &mut self.scratch);
                    if *into == Derivation::Value && matches!(value, Value::Bare(_)) {
                        out.made.push(BARE_MARK);
                    }
                    let value = compared(scan, value).map(|value| rules.apply(value, rows.empty_is_null())).transpose();
                    value
                        .and_then(|value| derive(value.flatten(), *into, *collation, out.made))
                        .map_err(|expected| (*column, expected))?;
                }
                Part::Position => out.made.extend(&rows.position(row).0.to_be_bytes()),
                Part::Key => {
                    out.made[key.start as usize - out.base..][..key.len as usize].clone_into(&mut self.key_copy);
                    write_key(&self.key_copy, out.made);
                }
                Part::RowNumber => write_cell(Some(&rows.number_in_group(row).to_le_bytes()), out.made),
            }
        }
        Ok(out.span_from(start))
    }
}

/// The text of a value where it is compared or added up, and `--null` counts.
#[inline(always)]
fn compared<'v>(scan: &Scan, value: Value<'v>) -> Option<&'v [u8]> {
    value.text().filter(|&text| !scan.nulls.iter().any(|null| null.as_bytes() == text))
}

#[inline(always)]
fn derive(value: Option<&[u8]>, into: Derivation, collation: Collation, out: &mut Buffer) -> Result<(), Expected> {
    match (value, into) {
        (None, _) => out.extend(into.null()),
        (Some(text), Derivation::Text | Derivation::Value) => out.extend(text),
        (Some(_), Derivation::Presence) => {}
        (Some(text), Derivation::Order { descending }) => collation.write(text, descending, out),
        (Some(text), Derivation::Instant) => out.extend(&instant_bytes(instant(text)?)),
        (Some(text), Derivation::Sum) => Sum::parse(text)?.store(out),
    }
    Ok(())
}

/// The first column, the number of columns and the dialect of a segment that is a stretch of a delimited row.
fn neighbours(segment: &[Part]) -> Option<(usize, usize, &Dialect)> {
    let Part::Cell { column: first, form: form @ Form::Text(dialect) } = segment.first()? else { return None };
    let follows = |(step, pair): (usize, &[Part])| match pair {
        [Part::Literal(between), Part::Cell { column, form: next }] => {
            between == dialect.delimiter.as_bytes() && *column == first + step && next == form
        }
        _ => false,
    };
    (1..).zip(segment[1..].chunks(2)).all(follows).then_some((*first, segment.len().div_ceil(2), dialect))
}
