//! Runs a [`Program`] on one batch of rows after another.
//!
//! Nodes are evaluated on demand, and only for the *selected* rows. A row leaves the selection when it fails a
//! predicate, or when a node cannot read its value. So a value in a row that is filtered out is never an error.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, ArrayRef, Decimal128Array, new_null_array};
use arrow_buffer::NullBufferBuilder;
use arrow_schema::ArrowError;
use tenon_model::{ColumnRef, DataType, Domain, Failure, Position, Remedy, Result, quoted};
use tenon_scalar::{
    Addend, Buffer, Expected, FunctionChain, Padded, ShortNumbers, canonical, instant, instant_bytes,
    instant_of_nanoseconds, parse_ordinal, parse_storable_ordinal, trim,
};

use super::addends::AddendsBuilder;
use super::arrow_types::arrow_type;
use super::cells::to_cells;
use super::column::{Column, Quotes, Spans};
use super::display::{text_of_value, to_text};
use super::ordinals::{as_float64, from_ordinals, to_ordinals};
use super::program::{Node, NodeId, NodeOp, Program, expected_of_cast};
use super::rows::Rows;
use crate::batch::Reject;
use crate::record::Span;

pub struct Evaluator {
    nodes: Vec<Node>,
    functions: Vec<Option<FunctionChain>>,
    /// The result of each node that has been evaluated for this batch.
    columns: Vec<Option<Column>>,
    /// For each node that prints a column of the input, the dictionary that it has last printed, and its text.
    printed: Vec<Option<(ArrayRef, Spans)>>,
    /// In rising order.
    pub selected: Vec<u32>,
    /// The rows that could not be read, of this batch and of earlier ones.
    pub rejects: Vec<Reject>,
    scratch: Vec<u8>,
}

/// The rows that a node could not read, each with what it expected.
type Misfits = Vec<(usize, Cow<'static, str>)>;

impl Evaluator {
    pub fn new(Program { nodes, .. }: Program) -> Result<Self> {
        let compile = |node: &Node| {
            if let NodeOp::Call(functions) = &node.op { FunctionChain::new(functions).map(Some) } else { Ok(None) }
        };
        let functions = nodes.iter().map(compile).collect::<Result<_>>()?;
        let columns = vec![None; nodes.len()];
        let printed = vec![None; nodes.len()];
        Ok(Evaluator {
            nodes,
            functions,
            columns,
            printed,
            selected: Vec::new(),
            rejects: Vec::new(),
            scratch: Vec::new(),
        })
    }

    pub fn begin_batch(&mut self, rows: &impl Rows) {
        self.columns.fill(None);
        self.selected.clear();
        self.selected.extend(0..rows.count() as u32);
    }

    /// The result of a node that has been evaluated.
    #[inline(always)]
    pub fn column(&self, node: NodeId) -> &Column {
        self.columns[node].as_ref().expect("a node is evaluated before it is used")
    }

    pub fn evaluate_all(&mut self, rows: &impl Rows) -> Result<()> {
        (0..self.nodes.len()).try_for_each(|node| self.evaluate(node, rows))
    }

    pub fn evaluate(&mut self, id: NodeId, rows: &impl Rows) -> Result<()> {
        if self.columns[id].is_some() {
            return Ok(());
        }
        let node = &self.nodes[id];
        let mut misfits = Misfits::new();
        let column = if let NodeOp::Read(index) = node.op {
            match rows.array(index) {
                Some(array) => Column::Arrow(array.clone()),
                None if node.data_type.is_held_as_text() => Column::Input { index, is_null: Vec::new() },
                // One of the table's files lacks the column.
                None => Column::Arrow(new_null_array(&arrow_type(&node.data_type), rows.count())),
            }
        } else if let (NodeOp::ToText, &NodeOp::Read(index)) = (&node.op, &self.nodes[node.input].op)
            && let Some((dictionary, codes)) = rows.dictionary(index).zip(rows.codes(index))
        {
            let printed = &mut self.printed[id];
            printed.take_if(|(earlier, _)| !Arc::ptr_eq(earlier, dictionary));
            let (_, entries) = match printed {
                Some(printed) => printed,
                none => {
                    let all = Vec::from_iter(0..dictionary.len() as u32);
                    none.insert((
                        dictionary.clone(),
                        to_text(dictionary, &node.input_type, &all).map_err(Failure::data)?,
                    ))
                }
            };
            Column::Spans(entries.take(codes.of_rows))
        } else {
            self.evaluate(node.input, rows)?;
            self.compute(id, rows, &mut misfits).map_err(Failure::data)?
        };
        self.columns[id] = Some(column);
        for (row, expected) in &misfits {
            self.reject(id, rows, *row, &format!("is not {expected}"), None);
        }
        if !misfits.is_empty() {
            let mut failed = misfits.iter().map(|(row, _)| *row as u32).peekable();
            self.selected.retain(|row| failed.next_if_eq(row).is_none());
        }
        Ok(())
    }

    /// Notes a bad row. `cause` follows the value of the column that `node` starts from.
    pub fn reject(&mut self, node: NodeId, rows: &impl Rows, row: usize, cause: &str, remedy: Option<Remedy>) {
        let ColumnRef { index, name, data_type, .. } = &self.nodes[node].source;
        let value = match rows.array(*index) {
            Some(array) => text_of_value(array, data_type, row),
            None => rows.value(row, *index, &mut self.scratch).bytes().to_vec(),
        };
        let position = rows.position(row);
        // The results of an aggregation have no position, and no column numbers that a user would know.
        let column = if position == Position::NONE { quoted(name) } else { (index + 1).to_string() };
        let reason = format!("{} in column {column} {cause}", quoted(&String::from_utf8_lossy(&value)));
        self.rejects.push(Reject { position, reason, remedy, row: rows.whole(row) });
    }

    fn compute(&mut self, id: NodeId, rows: &impl Rows, misfits: &mut Misfits) -> Result<Column, ArrowError> {
        let Node { op, input, input_type, data_type, .. } = &self.nodes[id];
        let input = self.columns[*input].as_ref().expect("an input is evaluated first");
        let mut texts = Texts { input, rows, selected: &self.selected, scratch: &mut self.scratch, misfits };
        let (count, selected) = (rows.count(), self.selected.iter().map(|&row| row as usize));
        Ok(match (op, input) {
            (NodeOp::Read(_), _) => unreachable!("it has no input"),
            (NodeOp::ToText, Column::Arrow(array)) => Column::Spans(to_text(array, input_type, &self.selected)?),
            (NodeOp::ToText, text) => text.clone(),
            (NodeOp::ToString, _) => Column::Spans(Spans::build(count, selected, Quotes::Always, |row, out| {
                input.value(rows, row, texts.scratch).text().map(|text| out.append(text)).is_some()
            })),
            (NodeOp::ToCells, _) => Column::Spans(to_cells(input.array())?),
            (NodeOp::ToHex, _) => {
                let bytes = arrow_cast::cast(input.array(), &arrow_type(&DataType::Binary))?;
                let bytes = Column::Spans(to_cells(&bytes)?);
                Texts { input: &bytes, ..texts }.map(Quotes::Always, |_, bytes, out| {
                    bytes.iter().for_each(|byte| _ = write!(out, "{byte:02x}"));
                    Ok(true)
                })
            }
            (NodeOp::FloatToExactText, _) => {
                let floats = as_float64(input.array());
                let shortest = Column::Spans(to_text(input.array(), input_type, &self.selected)?);
                Texts { input: &shortest, ..texts }.map(Quotes::Always, |row, text, out| {
                    match floats.value(row) {
                        whole if whole.fract() == 0.0 => _ = write!(out, "{whole:.0}"),
                        _ => out.append(text),
                    }
                    Ok(true)
                })
            }
            (NodeOp::Call(_), _) => {
                let functions = self.functions[id].as_mut().expect("each call is compiled");
                let quotes = if *data_type == DataType::Number { Quotes::Never } else { Quotes::Always };
                texts.map(quotes, |_, text, out| {
                    Ok(functions.apply(text, rows.empty_is_null())?.map(|result| out.append(result)).is_some())
                })
            }
            (NodeOp::NumberOrText, _) => {
                let mut number = Vec::new();
                texts.map(Quotes::UnlessFinite, |_, text, out| {
                    number.clear();
                    out.extend(if canonical(trim(&text), b'.', &mut number).is_ok() { &number } else { &text });
                    Ok(true)
                })
            }
            (NodeOp::NullIf(words), _) => {
                let printed = if let Column::Arrow(array) = input {
                    Some(Column::Spans(to_text(array, input_type, &self.selected)?))
                } else {
                    None
                };
                let mut is_null = vec![false; count];
                for row in selected {
                    let text = printed.as_ref().unwrap_or(input).value(rows, row, texts.scratch).text();
                    is_null[row] = text.is_some_and(|text| words.iter().any(|word| word.as_bytes() == text.bytes()));
                }
                match input {
                    Column::Input { index, .. } => Column::Input { index: *index, is_null },
                    _ => Column::Arrow(arrow_select::nullif::nullif(input.array(), &is_null.into())?),
                }
            }
            (NodeOp::TypedToOrdinals(domain), _) => {
                Column::Arrow(Arc::new(to_ordinals(input.array(), input_type, *domain)))
            }
            (NodeOp::ParseOrdinals { domain, expected }, _) => {
                texts.parse(|text| parse_ordinal(text, *domain), expected.as_deref())
            }
            (NodeOp::ParseForCast(target), _) => {
                let domain = Domain::of(target).expect("other casts need no parsing");
                texts.parse(|text| parse_storable_ordinal(text, domain), Some(&expected_of_cast(target)))
            }
            (NodeOp::FromOrdinals, _) => Column::Arrow(from_ordinals(input.array().as_primitive(), data_type, |row| {
                if self.selected.binary_search(&(row as u32)).is_ok() {
                    texts.misfits.push((row, expected_of_cast(data_type).into()));
                }
            })),
            (NodeOp::ToAddends, _) => texts.parse_addends(),
            (NodeOp::TextToAsOfTimes(kind), _) => texts.map(Quotes::Always, |_, text, out| {
                out.extend(&instant_bytes(instant(&text, *kind)?));
                Ok(true)
            }),
            (NodeOp::OrdinalsToAsOfTimes(domain), _) => {
                let ordinals = input.array().as_primitive::<Decimal128Type>();
                Column::Spans(Spans::build(count, selected, Quotes::Always, |row, out| {
                    let ordinal = ordinals.value(row);
                    out.extend(&instant_bytes(if domain.counts_nanoseconds() {
                        instant_of_nanoseconds(ordinal)
                    } else {
                        ordinal
                    }));
                    ordinals.is_valid(row)
                }))
            }
        })
    }
}

#[inline(never)]
fn set_short_numbers(numbers: &mut ShortNumbers, rows: &[u32], (bytes, find): (&[u8], impl Fn(usize) -> Option<Span>)) {
    numbers.set_all(
        bytes,
        #[inline(always)]
        |nth| find(rows[nth] as usize).map(|span| (span.start, span.len)),
    );
}

/// The selected values of a column of text. Null stays null.
struct Texts<'a, R> {
    input: &'a Column,
    rows: &'a R,
    selected: &'a [u32],
    scratch: &'a mut Vec<u8>,
    misfits: &'a mut Misfits,
}

impl<R: Rows> Texts<'_, R> {
    /// `write` appends a row's result, and says whether it has one.
    #[inline(never)]
    fn map(
        &mut self,
        quotes: Quotes,
        mut write: impl FnMut(usize, Padded, &mut Buffer) -> Result<bool, Expected>,
    ) -> Column {
        let selected = self.selected.iter().map(|&row| row as usize);
        Column::Spans(Spans::build(self.rows.count(), selected, quotes, |row, out| {
            let Some(text) = self.input.operand(self.rows, row, self.scratch) else { return false };
            write(row, text, out).unwrap_or_else(|expected| {
                self.misfits.push((row, expected.into()));
                false
            })
        }))
    }

    #[inline(never)]
    fn parse_addends(&mut self) -> Column {
        let mut addends = AddendsBuilder::of_nulls(self.rows.count());
        let (selected, mut others) = (self.selected, Vec::new());
        let mut short = ShortNumbers::new(selected.len());

        match self.input {
            Column::Spans(spans) => spans.plain_values().map(|plain| set_short_numbers(&mut short, selected, plain)),
            text => (text.whole_input())
                .and_then(|index| self.rows.plain_values(index))
                .map(|plain| set_short_numbers(&mut short, selected, plain)),
        };
        for (addend, &row) in short.read().zip(selected) {
            match addend {
                Some(addend) => addends.set(row as usize, addend),
                None => others.push(row as usize),
            }
        }
        for row in others {
            match self.input.operand(self.rows, row, self.scratch).map(|text| Addend::parse(&text)) {
                Some(Ok(addend)) => addends.set(row, addend),
                Some(Err(expected)) => self.misfits.push((row, expected.into())),
                None => {}
            }
        }
        Column::Arrow(addends.finish())
    }

    #[inline(never)]
    fn parse(&mut self, parse: impl Fn(&[u8]) -> Option<i128>, expected: Option<&str>) -> Column {
        let count = self.rows.count();
        let (mut values, mut validity) = (vec![0; count], NullBufferBuilder::new(count));
        for row in self.selected.iter().map(|&row| row as usize) {
            let Some(text) = self.input.operand(self.rows, row, self.scratch) else { continue };
            if let Some(ordinal) = parse(&text) {
                values[row] = ordinal;
                if validity.len() < row {
                    validity.append_n_nulls(row - validity.len());
                }
                validity.append_non_null();
            } else if let Some(expected) = expected {
                self.misfits.push((row, expected.to_owned().into()));
            }
        }
        validity.append_n_nulls(count - validity.len());
        Column::Arrow(Arc::new(Decimal128Array::new(values.into(), validity.finish())))
    }
}
