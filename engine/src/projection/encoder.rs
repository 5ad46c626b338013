//! Writes one fragment of a record from evaluated columns. It cannot fail: bad rows have been sorted out by then.

use arrow_array::cast::AsArray;
use arrow_array::{Array, Decimal128Array};
use tenon_model::{CellFormat, Collation, DataType, Domain, Encoding, Expr, NULL_PART, TimeAxis};
use tenon_scalar::{
    BARE_MARK, Buffer, NULL_MARKER, NULL_SORT_KEY, Padded, Unwritable, Value, expected_in, integer_key_word,
    special_bytes, write_cell, write_group_key, write_ordinal_key, write_ordinal_sort_key, write_sort_key,
};

use super::part::Part;
use crate::expr::column::{Column, Quotes, Spans};
use crate::expr::evaluate::Evaluator;
use crate::expr::node::{Conversion, NodeId};
use crate::expr::program::Program;
use crate::expr::rows::Rows;
use crate::record::Span;

// A plain tag is quicker to match on than one folded into a field.
#[repr(u8)]
pub enum Encoder<'a> {
    Cell {
        text: NodeId,
        format: &'a CellFormat,
        column: usize,
    },
    /// Bytes behind their length.
    BinaryCell(NodeId),
    /// Bytes as they are.
    Bytes(NodeId),
    /// `text` is what the ordinals were parsed from, if they were.
    OrdinalKey {
        ordinals: NodeId,
        domain: Domain,
        text: Option<NodeId>,
    },
    SortKey {
        text: NodeId,
        collation: Collation,
        descending: bool,
    },
    OrdinalSortKey {
        ordinals: NodeId,
        descending: bool,
    },
    Presence(NodeId),
    Stored(NodeId),
    Position,
    GroupKey,
    Literal(&'a [u8]),
}

/// What encoders read.
pub struct Evaluated<'a, R> {
    pub evaluator: &'a Evaluator,
    pub rows: &'a R,
    pub table: usize,
}

impl<'a> Encoder<'a> {
    pub fn new(expr: &Expr, encoding: &'a Encoding, program: &mut Program) -> Self {
        match *encoding {
            Encoding::Cell(ref format) if format.keeps_types() => Encoder::BinaryCell(program.cells(expr)),
            Encoding::Cell(ref format) => {
                let text = program.text(expr);
                Encoder::Cell { text, format, column: expr.columns().first().map_or(0, |column| column.index) }
            }
            Encoding::Key(collation) => Encoder::key(expr, collation, program),
            Encoding::SortKey { collation, descending } => Encoder::sort_key(expr, collation, descending, program),
            Encoding::Presence => Encoder::Presence(program.compile(expr)),
            Encoding::Stored => Encoder::Stored(program.cells(expr)),

            Encoding::AsOfTime(TimeAxis::Text(kind)) => {
                let text = program.text(expr);
                Encoder::Bytes(program.convert(Conversion::TextToAsOfTimes(kind), text, DataType::Binary))
            }
            Encoding::AsOfTime(TimeAxis::Ordinal(domain)) => {
                let ordinals = program.ordinals(expr, domain, Some(expected_in(domain).to_owned()));
                Encoder::Bytes(program.convert(Conversion::OrdinalsToAsOfTimes(domain), ordinals, DataType::Binary))
            }
        }
    }

    fn key(expr: &Expr, collation: Collation, program: &mut Program) -> Self {
        let Collation::Ordinal(domain) = collation else {
            return Encoder::Bytes(program.collated_text(expr, collation, false));
        };
        let ordinals = program.ordinals(expr, domain, None);
        let text = (!domain.holds(&expr.data_type())).then(|| program.nodes[ordinals].inputs[0]);
        Encoder::OrdinalKey { ordinals, domain, text }
    }

    fn sort_key(expr: &Expr, collation: Collation, descending: bool, program: &mut Program) -> Self {
        match collation {
            Collation::Ordinal(domain) => {
                let ordinals = program.ordinals(expr, domain, Some(expected_in(domain).to_owned()));
                Encoder::OrdinalSortKey { ordinals, descending }
            }
            _ => Encoder::SortKey { text: program.collated_text(expr, collation, true), collation, descending },
        }
    }

    /// The last node that it needs.
    pub fn node(&self) -> Option<NodeId> {
        match *self {
            Encoder::Cell { text: node, .. }
            | Encoder::BinaryCell(node)
            | Encoder::Bytes(node)
            | Encoder::OrdinalKey { ordinals: node, .. }
            | Encoder::SortKey { text: node, .. }
            | Encoder::OrdinalSortKey { ordinals: node, .. }
            | Encoder::Presence(node)
            | Encoder::Stored(node) => Some(node),
            Encoder::Position | Encoder::GroupKey | Encoder::Literal(_) => None,
        }
    }

    /// Fills `part` with the fragment of each of `rows`, and returns the bytes in which it has found some. `key` gives the
    /// key of the `n`th of them. The commonest fragments have loops of their own.
    pub fn encode<'b, 'k, R: Rows>(
        &'b self,
        input: &Evaluated<'b, R>,
        rows: &[u32],
        key: impl Fn(usize) -> Padded<'k>,
        part: &mut Part,
    ) -> &'b [u8] {
        let (bound, mut scratch) = (self.bind(input), Vec::new());
        let mut make = |nth: usize, out: &mut Buffer| bound.write(rows[nth] as usize, &mut scratch, out);
        let found = match bound.column {
            _ if bound.copies_raw => None,
            // A stored number needs its mark.
            Column::Spans(Spans { quotes: Quotes::Never | Quotes::UnlessFinite, .. })
                if matches!(self, Encoder::Stored(_)) =>
            {
                None
            }
            Column::Spans(spans) => spans.plain_values().map(|plain| self.find_values(plain, rows, &mut make, part)),
            column => (column.whole_input())
                .and_then(|index| input.rows.plain_values(index))
                .map(|plain| self.find_values(plain, rows, &mut make, part)),
        };
        if let Some(found) = found.flatten() {
            return found;
        }
        let ordinals =
            bound.ordinals.filter(|ordinals| ordinals.null_count() == 0).map(|ordinals| &ordinals.values()[..]);
        match (self, ordinals) {
            (Encoder::OrdinalKey { domain: Domain::Scaled(0), .. }, Some(ordinals))
                if part.try_make_words(rows, |row| integer_key_word(ordinals[row])) => {}
            (&Encoder::OrdinalKey { domain, .. }, Some(ordinals)) => part.make_all(rows.len(), |nth, out| {
                write_ordinal_key(ordinals[rows[nth] as usize], domain, out);
                true
            }),
            (Encoder::GroupKey, _) => part.make_all(rows.len(), |nth, out| {
                write_group_key(key(nth), out);
                true
            }),
            _ => part.make_all(
                rows.len(),
                #[inline(always)]
                |nth, out| bound.write(rows[nth] as usize, &mut scratch, out),
            ),
        }
        &[]
    }

    /// `None` unless its fragment is, for most rows, the value as it stands.
    fn find_values<'b>(
        &self,
        (bytes, find): (&'b [u8], impl Fn(usize) -> Option<Span>),
        rows: &[u32],
        make: &mut dyn FnMut(usize, &mut Buffer) -> bool,
        part: &mut Part,
    ) -> Option<&'b [u8]> {
        part.adds_length = matches!(self, Encoder::BinaryCell(_));
        match self {
            Encoder::Bytes(_) | Encoder::Stored(_) => part.find_or_make(rows, find, make),
            Encoder::BinaryCell(_) => part.find_or_make(
                rows,
                #[inline(always)]
                |row| find(row).filter(|span| span.len < NULL_MARKER.into()),
                make,
            ),
            Encoder::Cell { format: CellFormat::Delimited(dialect), .. } if !dialect.hive_nulls => {
                let is_special = special_bytes(dialect);
                let is_plain = |span: &Span| !span.padded_in(bytes).holds(is_special);
                part.find_or_make(
                    rows,
                    #[inline(always)]
                    |row| find(row).filter(is_plain),
                    make,
                )
            }
            _ => return None,
        }
        Some(bytes)
    }

    /// Looks up its columns, once for a batch.
    fn bind<'b, R: Rows>(&'b self, input: &Evaluated<'b, R>) -> BoundEncoder<'b, R> {
        static NONE: Column = Column::Input { index: 0, is_null: Vec::new() };
        let column = self.node().map_or(&NONE, |node| input.evaluator.column(node));
        let (column, ordinals) = match *self {
            Encoder::OrdinalKey { text, .. } => {
                (text.map_or(column, |text| input.evaluator.column(text)), Some(column.array().as_primitive()))
            }
            Encoder::OrdinalSortKey { .. } => (column, Some(column.array().as_primitive())),
            _ => (column, None),
        };
        let copies_raw = matches!(self, Encoder::Cell { format, .. } if input.rows.has_format(format));
        BoundEncoder { encoder: self, column, ordinals, copies_raw, rows: input.rows, table: input.table }
    }
}

struct BoundEncoder<'a, R> {
    encoder: &'a Encoder<'a>,
    column: &'a Column,
    ordinals: Option<&'a Decimal128Array>,
    /// The input's cells are already in the output's format.
    copies_raw: bool,
    rows: &'a R,
    table: usize,
}

impl<R: Rows> BoundEncoder<'_, R> {
    /// Appends the row's fragment, and returns false if its value is null.
    #[inline(always)]
    fn write(&self, row: usize, scratch: &mut Vec<u8>, out: &mut Buffer) -> bool {
        let (rows, column) = (self.rows, self.column);
        let ordinal = || self.ordinals.filter(|ordinals| ordinals.is_valid(row)).map(|ordinals| ordinals.value(row));
        let null = |mark: u8, out: &mut Buffer| {
            out.push(mark);
            false
        };
        match *self.encoder {
            Encoder::Cell { .. }
                if self.copies_raw
                    && let Some(raw) = column.input_index(row).and_then(|index| rows.raw(row, index)) =>
            {
                out.append(raw)
            }
            Encoder::Cell { format, column: index, .. } => {
                if !column.value(rows, row, scratch).write(format, out) {
                    Unwritable { table: self.table, position: rows.position(row), column: index }.write(out);
                }
            }
            Encoder::BinaryCell(_) => write_cell(column.value(rows, row, scratch).text(), out),
            Encoder::OrdinalKey { domain, .. } if let Some(ordinal) = ordinal() => {
                write_ordinal_key(ordinal, domain, out)
            }
            Encoder::Bytes(_) | Encoder::OrdinalKey { .. } => match column.operand(rows, row, scratch) {
                Some(bytes) => out.append(bytes),
                None => return null(NULL_PART, out),
            },
            Encoder::SortKey { collation, descending, .. } => match column.operand(rows, row, scratch) {
                Some(text) => write_sort_key(&text, collation, descending, out),
                None => return null(NULL_SORT_KEY, out),
            },
            Encoder::OrdinalSortKey { descending, .. } => match ordinal() {
                Some(ordinal) => write_ordinal_sort_key(ordinal, descending, out),
                None => return null(NULL_SORT_KEY, out),
            },
            Encoder::Presence(_) => {
                let is_null = match column {
                    Column::Arrow(array) => array.is_null(row) || array.data_type().is_null(),
                    text => text.operand(rows, row, scratch).is_none(),
                };
                if is_null {
                    return null(NULL_PART, out);
                }
            }
            Encoder::Stored(_) => match column.value(rows, row, scratch) {
                Value::Text(text) if !text.is_empty() || column.operand(rows, row, &mut Vec::new()).is_some() => {
                    out.append(text)
                }
                Value::Bare(text) => {
                    out.push(BARE_MARK);
                    out.append(text);
                }
                _ => return false,
            },
            Encoder::Position => out.extend(&rows.position(row).0.to_be_bytes()),

            Encoder::Literal(bytes) => out.extend(bytes),
            Encoder::GroupKey => unreachable!("it is made from the record's key"),
        }
        true
    }
}
