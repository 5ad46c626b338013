//! Makes one field of every record of a batch.
//!
//! Where the input already holds the bytes that a field needs, the field is only a span of the input. That is why text
//! joins are fast: of `id,name,city,zip`, only the key is parsed, and `name,city,zip` is copied once, to the output.

use tenon_model::{CellFormat, Fragment};
use tenon_scalar::{Buffer, Literal};

use super::encoder::{BoundEncoder, Encoder, Evaluated};
use crate::expr::column::Column;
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
    prefix: Literal,
    /// Each with the fixed bytes that follow it.
    encoders: Vec<(Encoder<'a>, Literal)>,
    shortcut: Shortcut<'a>,
    /// A null value makes the whole field null.
    is_nullable: bool,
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
        let (mut prefix, mut encoders) = (Literal::new(b""), Vec::new());
        for fragment in fragments {
            let encoder = match fragment {
                Fragment::Literal(bytes) => {
                    let fixed = encoders.last_mut().map_or(&mut prefix, |(_, after)| after);
                    *fixed = Literal::new(&[fixed.get().bytes(), bytes].concat());
                    continue;
                }
                Fragment::Value(expr, encoding) => Encoder::new(expr, encoding, program),
                Fragment::Position(_) => Encoder::Position,
                Fragment::RowNumber(_) => Encoder::RowNumber,
                Fragment::GroupKey => Encoder::GroupKey,
            };
            encoders.push((encoder, Literal::new(b"")));
        }
        let is_stored = matches!(encoders[..], [(Encoder::Stored(_), _)]);
        let shortcut = match encoders[..] {
            [(Encoder::Bytes(_) | Encoder::Stored(_), _)] if fragments.len() == 1 => Shortcut::Value,
            _ => neighbouring_cells(fragments).unwrap_or(Shortcut::None),
        };
        FieldMaker { prefix, encoders, shortcut, is_nullable: is_nullable_key || is_stored }
    }

    /// With `keys_are_made`, even a key that the input holds is copied, so that a later field can read it.
    pub fn make<R: Rows>(&self, input: &Evaluated<R>, slots: FieldSlots, keys_are_made: bool, out: &mut RecordBuffer) {
        let rows = input.rows;
        let encoders: Vec<_> = self.encoders.iter().map(|(encoder, after)| (encoder.bind(input), after)).collect();
        let needs_key = self.encoders.iter().any(|(encoder, _)| matches!(encoder, Encoder::GroupKey));
        let maker =
            BoundField { field: self, encoders: &encoders, selected: &input.evaluator.selected, slots, needs_key };
        match (&self.shortcut, encoders.first().map(|(encoder, _)| encoder.column)) {
            _ if keys_are_made && slots.first == slots.first_key => maker.make_all(out),
            (_, None) if self.prefix.get().is_empty() => maker.find_or_make(|_| Some(Span::default()), out),
            (&Shortcut::Cells { first, count, format }, _)
                if let Some(find) = rows.cells_span(first, count, format) =>
            {
                maker.find_or_make(find, out)
            }
            (Shortcut::Value, Some(Column::Input { index, is_null })) => {
                let index = *index;
                if is_null.is_empty() {
                    maker.find_or_make(
                        #[inline(always)]
                        |row| rows.value_span(row, index),
                        out,
                    )
                } else {
                    maker.find_or_make(|row| rows.value_span(row, index).filter(|_| !is_null[row]), out)
                }
            }
            _ => maker.make_all(out),
        }
    }
}

struct BoundField<'a, R> {
    field: &'a FieldMaker<'a>,
    encoders: &'a [(BoundEncoder<'a, R>, &'a Literal)],
    selected: &'a [u32],
    slots: FieldSlots,
    needs_key: bool,
}

impl<R: Rows> BoundField<'_, R> {
    /// `find` says where the batch already holds the field of a row, if it does.
    #[inline(never)]
    fn find_or_make(&self, find: impl Fn(usize) -> Option<Span>, out: &mut RecordBuffer) {
        let mut scratch = Vec::new();
        let mut at = self.slots.first;
        for &row in self.selected {
            out.spans[at] = find(row as usize).unwrap_or_else(|| self.make_rarely(row as usize, &mut scratch, out));
            at += self.slots.stride;
        }
    }

    #[inline(never)]
    fn make_all(&self, out: &mut RecordBuffer) {
        let mut scratch = Vec::new();
        let FieldSlots { first, first_key, stride } = self.slots;
        for (nth, &row) in self.selected.iter().enumerate() {
            if self.needs_key {
                let key = out.spans[first_key + nth * stride];
                out.made[key.start as usize - out.base..][..key.len as usize].clone_into(&mut scratch);
            }
            out.spans[first + nth * stride] = self.make_one(row as usize, &mut scratch, out);
        }
    }

    #[inline(never)]
    fn make_rarely(&self, row: usize, scratch: &mut Vec<u8>, out: &mut RecordBuffer) -> Span {
        self.make_one(row, scratch, out)
    }

    #[inline(always)]
    fn make_one(&self, row: usize, scratch: &mut Vec<u8>, out: &mut RecordBuffer) -> Span {
        let start = out.made.len();
        let mut has_null = false;
        out.made.append_any(&self.field.prefix);
        for (encoder, after) in self.encoders {
            has_null |= !encoder.write(row, scratch, out.made);
            out.made.append_any(after);
        }
        if has_null && self.field.is_nullable {
            Span::NULL
        } else {
            Span::new(out.base + start, out.base + out.made.len())
        }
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
