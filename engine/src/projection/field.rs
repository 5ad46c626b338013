//! Makes one field of every record of a batch.
//!
//! Where the input already holds the bytes that a field needs, the field is only a span of the input. That is why text
//! joins are fast: of `id,name,city,zip`, only the key is parsed, and `name,city,zip` is copied once, to the output.
//! Any other field is made a fragment at a time for all its rows, and the fragments are then put together row by row.

use tenon_model::{CellFormat, Fragment};
use tenon_scalar::Buffer;

use super::encoder::{Encoder, Evaluated};
use super::part::{Part, Suffix, concatenate};
use crate::expr::column::Column;
use crate::expr::node::NodeId;
use crate::expr::program::Program;
use crate::expr::rows::Rows;
use crate::record::Span;

/// Where records go: their spans, and the bytes that had to be made, which will lie at `base` in the batch.
pub struct RecordBuffer<'a> {
    pub spans: &'a mut Vec<Span>,
    pub made: &'a mut Buffer,
    pub base: usize,
}

/// The spans of one field: that of record `n` is at `first + n * stride`, and its key at `first_key + n * stride`.
#[derive(Clone, Copy)]
pub struct FieldSlots {
    pub first: usize,
    pub first_key: usize,
    pub stride: usize,
}

pub struct FieldMaker<'a> {
    encoders: Vec<Encoder<'a>>,
    /// For each encoder, what it has made of the current rows.
    parts: Vec<Part>,
    shortcut: Shortcut<'a>,
    /// A null value makes the whole field null.
    is_nullable: bool,
    /// The records whose field has to be made, and their rows.
    records: Vec<u32>,
    rows: Vec<u32>,
}

/// How the field may be found in the input.
enum Shortcut<'a> {
    None,
    /// It is the value of one column.
    Value,
    /// It is the cells of neighbouring columns, with their delimiters.
    Cells {
        first: usize,
        count: usize,
        format: &'a CellFormat,
    },
}

impl<'a> FieldMaker<'a> {
    pub fn new(fragments: &'a [Fragment], is_nullable_key: bool, program: &mut Program) -> Self {
        let (mut encoders, mut parts) = (Vec::new(), Vec::<Part>::new());
        for fragment in fragments {
            encoders.push(match fragment {
                Fragment::Literal(bytes) => match parts.last_mut().zip(Suffix::new(bytes)) {
                    Some((Part { suffix: none @ Suffix::NONE, .. }, suffix)) => {
                        *none = suffix;
                        continue;
                    }
                    _ => Encoder::Literal(bytes),
                },
                Fragment::Value(expr, encoding) => Encoder::new(expr, encoding, program),
                Fragment::Position(_) => Encoder::Position,
                Fragment::GroupKey => Encoder::GroupKey,
            });
            parts.push(Part::default());
        }
        let is_nullable = is_nullable_key || matches!(encoders[..], [Encoder::Stored(_)]);
        let shortcut = match encoders[..] {
            [Encoder::Bytes(_) | Encoder::Stored(_)] if fragments.len() == 1 => Shortcut::Value,
            _ => neighbouring_cells(fragments).unwrap_or(Shortcut::None),
        };
        FieldMaker { encoders, parts, shortcut, is_nullable, records: Vec::new(), rows: Vec::new() }
    }

    /// What must have been evaluated before it can make its field.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.encoders.iter().filter_map(Encoder::node)
    }

    /// With `keys_are_made`, even a key that the input holds is copied, so that a later field can read it. Returns whether
    /// any fragment was null.
    pub fn make<R: Rows>(
        &mut self,
        input: &Evaluated<R>,
        slots: FieldSlots,
        keys_are_made: bool,
        out: &mut RecordBuffer,
    ) -> bool {
        let (rows, selected) = (input.rows, input.evaluator.selected.as_slice());
        let spans = &mut out.spans[slots.first.min(slots.first_key + selected.len() * slots.stride)..];
        let mut finder = Finder { selected, spans, stride: slots.stride, missing: &mut self.records };
        finder.missing.clear();
        let column = self.encoders.first().and_then(Encoder::node).map(|node| input.evaluator.column(node));
        match (&self.shortcut, column) {
            _ if self.encoders.is_empty() => finder.find_all(|_| Some(Span::default())),
            _ if keys_are_made && slots.first == slots.first_key => finder.find_none(),
            (&Shortcut::Cells { first, count, format }, _)
                if let Some(find) = rows.cells_span(first, count, format) =>
            {
                finder.find_all(find)
            }
            (Shortcut::Value, Some(Column::Input { index, is_null }))
                if rows.lies_in_batch()
                    && let Some((_, find)) = rows.plain_values(*index) =>
            {
                if is_null.is_empty() {
                    finder.find_all(find)
                } else {
                    finder.find_all(|row| find(row).filter(|_| !is_null[row]))
                }
            }
            _ => finder.find_none(),
        }
        !self.records.is_empty() && self.make_missing(input, slots, out)
    }

    fn make_missing<R: Rows>(&mut self, input: &Evaluated<R>, slots: FieldSlots, out: &mut RecordBuffer) -> bool {
        let (records, selected) = (self.records.as_slice(), input.evaluator.selected.as_slice());
        let rows = if records.len() == selected.len() {
            selected
        } else {
            self.rows.clear();
            self.rows.extend(records.iter().map(|&record| selected[record as usize]));
            &self.rows
        };
        let slot = |first: usize, nth: usize| first + records[nth] as usize * slots.stride;
        let key = |nth: usize| {
            let span = out.spans[slot(slots.first_key, nth)];
            Span { start: span.start - out.base as u32, ..span }.padded_in(out.made.padded())
        };
        let found: Vec<&[u8]> = self
            .encoders
            .iter()
            .zip(&mut self.parts)
            .map(|(encoder, part)| encoder.encode(input, rows, key, part))
            .collect();

        let (spans, base) = (out.spans.as_mut_slice(), out.base);
        concatenate(&self.parts, &found, out.made, |nth, bytes| {
            spans[slot(slots.first, nth)] = Span::new(base + bytes.start, base + bytes.end);
        });
        let mut nulls = self.parts.iter().flat_map(|part| &part.nulls);
        if self.is_nullable {
            nulls.clone().for_each(|&nth| spans[slot(slots.first, nth as usize)] = Span::NULL);
        }
        nulls.next().is_some()
    }
}

/// Points the records' spans at the input, and notes those for which that is not possible.
struct Finder<'a> {
    selected: &'a [u32],
    spans: &'a mut [Span],
    stride: usize,
    missing: &'a mut Vec<u32>,
}

impl Finder<'_> {
    /// `find` says where the batch already holds the field of a row, if it does.
    #[inline(never)]
    fn find_all(&mut self, find: impl Fn(usize) -> Option<Span>) {
        let (spans, stride) = (&mut *self.spans, self.stride);
        for (record, &row) in self.selected.iter().enumerate() {
            match find(row as usize) {
                Some(span) => spans[record * stride] = span,
                None => self.missing.push(record as u32),
            }
        }
    }

    fn find_none(&mut self) {
        self.missing.extend(0..self.selected.len() as u32);
    }
}

fn neighbouring_cells(fragments: &[Fragment]) -> Option<Shortcut<'_>> {
    let (first, format) = fragments.first()?.input_cell()?;
    let delimiter = format.delimiter()?;
    let follows = |(step, pair): (usize, &[Fragment])| match pair {
        [Fragment::Literal(between), next] => between == delimiter && next.input_cell() == Some((first + step, format)),
        _ => false,
    };
    let count = fragments.len().div_ceil(2);
    (1..).zip(fragments[1..].chunks(2)).all(follows).then_some(Shortcut::Cells { first, count, format })
}
