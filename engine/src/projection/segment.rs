//! Makes one field of a record from the values of a row.

use tenon_model::{Cast, Derivation, Dialect, Form, HIVE_NULL, Part, Result, Scan};
use tenon_scalar::{
    BARE_MARK, Buffer, Collation, Expected, Literal, Padded, RuleChain, Sum, Unwritable, Value, instant, instant_bytes,
    write_cell, write_key,
};

use super::rows::{Assembly, Rows, Unreadable, compared};
use crate::record::Span;

/// A segment, ready to be made many times.
pub struct SegmentMaker<'a> {
    scan: &'a Scan,
    parts: &'a [Part],
    prefix: Literal,
    /// Each with the fixed bytes that follow it.
    steps: Vec<(Step<'a>, Literal)>,
    scratch: Vec<u8>,
}

// A plain tag is quicker to match on than one folded into a field.
#[repr(u8)]
enum Step<'a> {
    Native(usize),
    Cell(usize, &'a Form),
    Derived(usize, Derivation, RuleChain, Collation),
    Position,
    Key,
    RowNumber,
}

impl<'a> SegmentMaker<'a> {
    pub fn new(scan: &'a Scan, parts: &'a [Part]) -> Result<Self> {
        let (mut prefix, mut steps) = (Literal::new(b""), Vec::new());
        for part in parts {
            let step = match part {
                Part::Literal(bytes) => {
                    let fixed = steps.last_mut().map_or(&mut prefix, |(_, after)| after);
                    *fixed = Literal::new(&[fixed.get().bytes(), bytes].concat());
                    continue;
                }
                Part::Cell { column, form: Form::Binary(Cast::None) } => Step::Native(*column),
                Part::Cell { column, form } => Step::Cell(*column, form),
                Part::Derived { column, rules, into } => {
                    Step::Derived(*column, *into, RuleChain::new(rules)?, Collation::after(rules))
                }
                Part::Position => Step::Position,
                Part::Key => Step::Key,
                Part::RowNumber => Step::RowNumber,
            };
            steps.push((step, Literal::new(b"")));
        }
        Ok(SegmentMaker { scan, parts, prefix, steps, scratch: Vec::new() })
    }

    /// Whether it must be made along with its row's key: it holds that, or it may find the row unreadable.
    pub fn needs_care(&self) -> bool {
        self.parts.iter().any(|part| match part {
            Part::Derived { rules, into, .. } => {
                !rules.is_empty() || matches!(into, Derivation::Instant(_) | Derivation::Sum)
            }
            _ => *part == Part::Key,
        })
    }

    /// For a segment that needs no care. `places` are rows, each with the index of the span to fill in.
    pub fn make_all(&mut self, rows: &impl Rows, places: impl Iterator<Item = (usize, usize)>, out: &mut Assembly) {
        let stretch = self.neighbours().and_then(|(first, count, dialect)| rows.stretch(first, count, dialect));
        let copies_fields =
            self.steps.iter().all(|(step, _)| !matches!(step, Step::Cell(_, form) if !rows.has_form(form)));
        match (stretch, self.parts) {
            (Some(span_of), _) => self.find_or_make(rows, places, span_of, copies_fields, out),
            (_, []) => places.for_each(|(_, at)| out.spans[at] = Span::default()),
            (_, [Part::Derived { column, into: Derivation::Text, .. }]) if self.scan.nulls.is_empty() => {
                self.find_or_make(rows, places, |row| rows.value_span(row, *column), copies_fields, out)
            }
            _ => self.find_or_make(rows, places, |_| None, copies_fields, out),
        }
    }

    /// `find` says where the batch already holds the segment of a row, if it does.
    #[inline(never)]
    fn find_or_make(
        &mut self,
        rows: &impl Rows,
        places: impl Iterator<Item = (usize, usize)>,
        find: impl Fn(usize) -> Option<Span>,
        copies_fields: bool,
        out: &mut Assembly,
    ) {
        for (row, at) in places {
            out.spans[at] = find(row).unwrap_or_else(|| self.make_plainly(rows, row, copies_fields, out));
        }
    }

    #[inline(never)]
    fn make_plainly(&mut self, rows: &impl Rows, row: usize, copies_fields: bool, out: &mut Assembly) -> Span {
        self.make(rows, row, copies_fields, Span::NULL, out).unwrap_or_default()
    }

    #[inline(always)]
    pub fn make(
        &mut self,
        rows: &impl Rows,
        row: usize,
        copies_fields: bool,
        key: Span,
        out: &mut Assembly,
    ) -> Result<Span, Unreadable> {
        let (scan, scratch, start) = (self.scan, &mut self.scratch, out.made.len());
        out.made.append_any(&self.prefix);
        for (step, after) in &mut self.steps {
            match *step {
                Step::Native(column) => write_cell(rows.native(row, column, scratch), out.made),
                Step::Cell(column, _) if copies_fields && let Some(raw) = rows.raw(row, column) => out.made.append(raw),
                Step::Cell(column, form) => {
                    let mut value = rows.value(row, column, scratch);
                    if matches!(form, Form::Text(Dialect { hive_nulls: true, .. }))
                        && value.text() == Some(HIVE_NULL.into())
                        && compared(scan, rows, value).is_none()
                    {
                        value = Value::Null;
                    }
                    if !value.write(form, out.made) {
                        Unwritable { table: scan.table, position: rows.position(row), column }.write(out.made);
                    }
                }
                Step::Derived(column, into, ref mut rules, collation) => {
                    let value = rows.value(row, column, scratch);
                    if into == Derivation::Value && matches!(value, Value::Bare(_)) {
                        out.made.push(BARE_MARK);
                    }
                    let value =
                        compared(scan, rows, value).map(|value| rules.apply(value, rows.empty_is_null())).transpose();
                    value
                        .and_then(|value| derive(value.flatten(), into, collation, out.made))
                        .map_err(|expected| (column, expected))?;
                }
                Step::Position => out.made.extend(&rows.position(row).0.to_be_bytes()),
                Step::Key => {
                    out.made[key.start as usize - out.base..][..key.len as usize].clone_into(scratch);
                    write_key(scratch, out.made);
                }
                Step::RowNumber => write_cell(Some(rows.number_in_group(row).to_le_bytes()[..].into()), out.made),
            }
            out.made.append_any(after);
        }
        Ok(out.span_from(start))
    }

    /// The first column, the number of columns and the dialect, if it is a stretch of a delimited row.
    fn neighbours(&self) -> Option<(usize, usize, &'a Dialect)> {
        let Part::Cell { column: first, form: form @ Form::Text(dialect) } = self.parts.first()? else { return None };
        let follows = |(step, pair): (usize, &[Part])| match pair {
            [Part::Literal(between), Part::Cell { column, form: next }] => {
                between == dialect.delimiter.as_bytes() && *column == first + step && next == form
            }
            _ => false,
        };
        (1..).zip(self.parts[1..].chunks(2)).all(follows).then_some((*first, self.steps.len(), dialect))
    }
}

#[inline(always)]
fn derive(value: Option<Padded>, into: Derivation, collation: Collation, out: &mut Buffer) -> Result<(), Expected> {
    match (value, into) {
        (None, _) => out.extend(into.null()),
        (Some(text), Derivation::Text | Derivation::Value) => out.append(text),
        (Some(_), Derivation::Presence) => {}
        (Some(text), Derivation::Order { descending }) => collation.write(&text, descending, out),
        (Some(text), Derivation::Instant(kind)) => out.extend(&instant_bytes(instant(&text, kind)?)),
        (Some(text), Derivation::Sum) => Sum::parse(&text)?.store(out),
    }
    Ok(())
}
