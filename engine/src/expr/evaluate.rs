//! Runs a [`Program`] on one batch of rows after another.
//!
//! Nodes are evaluated on demand, and only for the *selected* rows. A row leaves the selection when it fails a
//! condition, or when a node cannot read its value. So a value in a row that is filtered out is never an error.
//!
//! A branch of `OR` or `CASE` runs on a narrower selection, and the columns that it has made are forgotten after it. So
//! `CASE WHEN b = 0 THEN 0 ELSE a / b END` never divides by zero.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, new_null_array};
use tenon_model::{DataType, Failure, Position, Remedy, Result, quoted};
use tenon_scalar::{BARE_MARK, Buffer, FunctionChain, Value};

use super::arrow_types::arrow_type;
use super::column::{Column, Quotes, Spans};
use super::compare::{MisplacedWord, retain_by_dictionary, retain_by_quantities, retain_passing};
use super::convert::Converter;
use super::display::{text_of_value, to_text};
use super::kernels::{Computation, constant_column};
use super::node::{Condition, Conversion, Misfit, Misfits, Node, NodeId, NodeOp, Subject};
use super::operands::Operand;
use super::program::Program;
use super::rows::Rows;
use crate::batch::Reject;
use crate::record::Span;

pub struct Evaluator {
    program: Arc<Program>,
    functions: Vec<Option<FunctionChain>>,
    /// The result of each node that has been evaluated for this batch, and those nodes in their order.
    columns: Vec<Option<Column>>,
    evaluated: Vec<NodeId>,
    /// For each node that prints a column of the input, the dictionary that it has last printed, and its text.
    printed: Vec<Option<(ArrayRef, Spans)>>,
    /// In rising order.
    pub selected: Vec<u32>,
    /// The rows that could not be read, of this batch and of earlier ones.
    pub rejects: Vec<Reject>,
    /// Those of this batch.
    failed: Vec<u32>,
}

impl Evaluator {
    pub fn new(program: Program) -> Result<Self> {
        let compile = |node: &Node| match &node.op {
            NodeOp::Convert(Conversion::Call(functions)) => FunctionChain::new(functions).map(Some),
            _ => Ok(None),
        };
        Ok(Evaluator {
            functions: program.nodes.iter().map(compile).collect::<Result<_>>()?,
            columns: vec![None; program.nodes.len()],
            evaluated: Vec::new(),
            printed: vec![None; program.nodes.len()],
            program: Arc::new(program),
            selected: Vec::new(),
            rejects: Vec::new(),
            failed: Vec::new(),
        })
    }

    pub fn begin_batch(&mut self, rows: &impl Rows) {
        self.forget_since(0);
        self.failed.clear();
        self.selected.clear();
        self.selected.extend(0..rows.count() as u32);
    }

    /// The result of a node that has been evaluated.
    #[inline(always)]
    pub fn column(&self, node: NodeId) -> &Column {
        self.columns[node].as_ref().expect("a node is evaluated before it is used")
    }

    pub fn evaluate_all(&mut self, nodes: &[NodeId], rows: &impl Rows) -> Result<()> {
        nodes.iter().try_for_each(|&node| self.evaluate(node, rows))
    }

    pub fn evaluate(&mut self, id: NodeId, rows: &impl Rows) -> Result<()> {
        if self.columns[id].is_some() {
            return Ok(());
        }
        let program = self.program.clone();
        let (node, mut misfits) = (&program.nodes[id], Misfits::new());
        let column = match &node.op {
            &NodeOp::Read(index) => match rows.array(index) {
                Some(array) => Column::Arrow(array.clone()),
                None if node.data_type.is_held_as_text() => Column::Input { index, is_null: Vec::new() },
                // One of the table's files lacks the column.
                None => Column::Arrow(new_null_array(&arrow_type(&node.data_type), rows.count())),
            },
            NodeOp::Constant(constant) => constant_column(constant, &node.data_type, rows.count()),
            NodeOp::Convert(Conversion::ToText) if let Some(text) = self.print_dictionary(id, rows)? => text,
            NodeOp::Convert(conversion) => {
                self.evaluate_all(&node.inputs, rows)?;
                let input = self.columns[node.inputs[0]].as_ref().expect("it has just been evaluated");
                let converter = Converter { node, input, rows, selected: &self.selected };
                converter.run(conversion, self.functions[id].as_mut(), &mut misfits).map_err(Failure::data)?
            }
            NodeOp::Compute(kernel) => {
                self.evaluate_all(&node.inputs, rows)?;
                let operands = &self.operands(&node.inputs, rows, &self.selected);
                Computation { operands, count: rows.count(), selected: &self.selected, misfits: &mut misfits }
                    .run(kernel)
            }
            NodeOp::Case(conditions) => self.choose(node, conditions, rows)?,
        };
        self.columns[id] = Some(column);
        self.evaluated.push(id);
        let earlier_failures = self.failed.len();
        for (row, misfit) in misfits {
            match misfit {
                Misfit::IsNot(expected) => self.reject(node, rows, row, &format!("is not {expected}"), None),
                Misfit::Fails(cause, remedy) => self.reject(node, rows, row, &cause, Some(remedy)),
            }
        }
        remove(&mut self.selected, &mut self.failed[earlier_failures..]);
        Ok(())
    }

    /// Drops the rows that fail `condition` from the selection, and returns how many those are, not counting bad rows.
    pub fn filter(&mut self, condition: &Condition, rows: &impl Rows) -> Result<usize> {
        let before = self.selected.len() + self.failed.len();
        self.retain(condition, rows)?;
        Ok(before - self.selected.len() - self.failed.len())
    }

    fn retain(&mut self, condition: &Condition, rows: &impl Rows) -> Result<()> {
        match condition {
            _ if self.selected.is_empty() => {}
            Condition::All(parts) => parts.iter().try_for_each(|part| self.retain(part, rows))?,
            Condition::Any(parts) => {
                let mut open = std::mem::take(&mut self.selected);
                for part in parts {
                    let (passed, ()) = self.branch(&mut open, |evaluator| evaluator.retain(part, rows))?;
                    self.selected.extend(passed);
                }
                self.selected.sort();
            }
            Condition::Quantities { operands, comparison, otherwise } => {
                self.evaluate_all(operands, rows)?;
                let arrays = operands.map(|node| self.column(node).array().clone());
                let mut undecided = retain_by_quantities(arrays.each_ref(), *comparison, &mut self.selected);
                if !undecided.is_empty() {
                    let (passed, ()) = self.branch(&mut undecided, |evaluator| evaluator.retain(otherwise, rows))?;
                    self.selected.extend(passed);
                    self.selected.sort();
                }
            }
            Condition::Leaf(leaf, nodes) => {
                self.evaluate_all(nodes, rows)?;
                let mut selected = std::mem::take(&mut self.selected);
                let misplaced = if retain_by_dictionary(leaf, self.column(nodes[0]), rows, &mut selected) {
                    Vec::new()
                } else {
                    retain_passing(leaf, &self.operands(nodes, rows, &selected), &mut selected)
                };
                self.selected = selected;
                let program = self.program.clone();
                for MisplacedWord { row, operand, word } in misplaced {
                    let cause = "would count as greater than every number and date";
                    self.reject(&program.nodes[nodes[operand]], rows, row, cause, Some(Remedy::DeclareNull(word)));
                }
            }
        }
        Ok(())
    }

    /// Runs `work` on a selection of the `open` rows. Returns the rows that it has left selected, and removes those and
    /// the bad ones from `open`.
    fn branch<T>(&mut self, open: &mut Vec<u32>, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<(Vec<u32>, T)> {
        let (earlier_nodes, earlier_failures) = (self.evaluated.len(), self.failed.len());
        let outer = std::mem::replace(&mut self.selected, open.clone());
        let result = work(self)?;
        let mut kept = std::mem::replace(&mut self.selected, outer);
        self.forget_since(earlier_nodes);
        remove(open, &mut kept);
        remove(open, &mut self.failed[earlier_failures..]);
        Ok((kept, result))
    }

    fn forget_since(&mut self, count: usize) {
        self.evaluated.drain(count..).for_each(|node| self.columns[node] = None);
    }

    /// Evaluates a `CASE`.
    fn choose(&mut self, node: &Node, conditions: &[usize], rows: &impl Rows) -> Result<Column> {
        let (program, earlier_failures) = (self.program.clone(), self.failed.len());
        let (mut open, mut branches) = (self.selected.clone(), Vec::new());
        for (index, &value) in node.inputs.iter().enumerate() {
            branches.push(self.branch(&mut open, |evaluator| {
                if let Some(&condition) = conditions.get(index) {
                    evaluator.retain(&program.conditions[condition], rows)?;
                }
                evaluator.evaluate(value, rows)?;
                Ok(evaluator.column(value).clone())
            })?);
        }
        remove(&mut self.selected, &mut self.failed[earlier_failures..]);
        if !node.data_type.is_held_as_text() {
            let mut sources = vec![(conditions.len(), 0); rows.count()];
            for (index, (chosen, _)) in branches.iter().enumerate() {
                chosen.iter().for_each(|&row| sources[row as usize] = (index, row as usize));
            }
            let arrays: Vec<&dyn Array> = branches.iter().map(|(_, values)| values.array().as_ref()).collect();
            return arrow_select::interleave::interleave(&arrays, &sources).map(Column::Arrow).map_err(Failure::data);
        }
        let (mut bytes, mut spans, mut scratch) = (Buffer::default(), vec![Span::NULL; rows.count()], Vec::new());
        let mut quotes = Quotes::of(&node.data_type);
        for (chosen, values) in &branches {
            for row in chosen.iter().map(|&row| row as usize) {
                let start = bytes.len();
                // A number, a boolean or an object of JSON stays one.
                if node.data_type == DataType::Text && matches!(values.value(rows, row, &mut scratch), Value::Bare(_)) {
                    bytes.push(BARE_MARK);
                    quotes = Quotes::UnlessMarked;
                }
                if let Some(text) = values.operand(rows, row, &mut scratch) {
                    bytes.append(text);
                    spans[row] = Span::new(start, bytes.len());
                }
            }
        }
        Ok(Column::Spans(Spans { bytes: bytes.into_padded_vec().into(), spans, quotes }))
    }

    fn operands<'a>(&'a self, nodes: &[NodeId], rows: &'a impl Rows, selected: &[u32]) -> Vec<Operand<'a>> {
        nodes.iter().map(|&node| Operand::of(self.column(node), rows, selected)).collect()
    }

    /// The text of a column that is stored as codes. Each entry of its dictionary is printed once.
    fn print_dictionary(&mut self, id: NodeId, rows: &impl Rows) -> Result<Option<Column>> {
        let node = &self.program.nodes[id];
        let NodeOp::Read(index) = self.program.nodes[node.inputs[0]].op else { return Ok(None) };
        let Some((dictionary, codes)) = rows.dictionary(index).zip(rows.codes(index)) else { return Ok(None) };
        let printed = &mut self.printed[id];
        printed.take_if(|(earlier, _)| !Arc::ptr_eq(earlier, dictionary));
        let (_, entries) = match printed {
            Some(printed) => printed,
            none => {
                let all = Vec::from_iter(0..dictionary.len() as u32);
                none.insert((dictionary.clone(), to_text(dictionary, &node.input_type, &all).map_err(Failure::data)?))
            }
        };
        Ok(Some(Column::Spans(entries.take(codes.of_rows))))
    }

    /// Notes a bad row. `cause` follows the node's subject.
    fn reject(&mut self, node: &Node, rows: &impl Rows, row: usize, cause: &str, remedy: Option<Remedy>) {
        let position = rows.position(row);
        let (reason, value) = match &node.subject {
            Subject::Computed(expr) => (format!("{expr} {cause}"), None),
            Subject::Column(column) => {
                let value = match rows.array(column.index) {
                    Some(array) => text_of_value(array, &column.data_type, row),
                    None => rows.value(row, column.index, &mut Vec::new()).bytes().to_vec(),
                };
                let value = String::from_utf8_lossy(&value).into_owned();
                // Rows that an operator has made have no position, and no column numbers that a user would know.
                let name =
                    if position == Position::NONE { quoted(&column.name) } else { (column.index + 1).to_string() };
                let origin = column.origin.filter(|_| position == Position::NONE);
                (format!("{} in column {name} {cause}", quoted(&value)), origin.map(|origin| (origin, value)))
            }
        };
        self.rejects.push(Reject { position, reason, remedy, row: rows.whole(row), value });
        self.failed.push(row as u32);
    }
}

/// `removed` must all be in `rows`, which rise.
fn remove(rows: &mut Vec<u32>, removed: &mut [u32]) {
    if removed.is_empty() {
        return;
    }
    removed.sort_unstable();
    let mut removed = removed.iter().peekable();
    rows.retain(|row| removed.next_if_eq(&row).is_none());
}
