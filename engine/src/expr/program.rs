//! Compiles expressions into a list of nodes, each of which makes one column from another.
//!
//! Equal parts share a node, so `sum(number(x))` and `max(number(x))` read `x` once. Conversions are nodes too: a typed
//! column is printed only if something needs its text, and text is parsed only if something needs its value.

use std::collections::HashMap;

use tenon_model::{Collation, ColumnRef, DataType, Domain, Expr, Function, MAX_PRECISION, TimeKind, TypedColumn};

pub type NodeId = usize;

const ORDINALS: DataType = DataType::Decimal { precision: MAX_PRECISION, scale: 0 };

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NodeOp {
    /// Takes this column from the rows.
    Read(usize),
    ToText,
    /// Like `ToText`, but a float that is a whole number gets all its digits, not just enough to tell it from others.
    FloatToExactText,
    /// The same text as strings, even where it is a number in JSON.
    ToString,
    /// Bytes as hexadecimal digits, which sort as they do.
    ToHex,
    /// The bytes of each value in its own type.
    ToCells,
    /// Innermost first.
    Call(Vec<Function>),
    NullIf(Vec<String>),
    /// The canonical text of a number. Other text stays as it is.
    NumberOrText,
    TypedToOrdinals(Domain),
    /// Text that is no value of the domain makes a bad row, which is said not to be `expected`, or else becomes null.
    ParseOrdinals {
        domain: Domain,
        expected: Option<String>,
    },
    /// Parses the text of a cast. What this type cannot hold makes a bad row.
    ParseForCast(DataType),
    /// An array of the node's type.
    FromOrdinals,
    ToAddends,
    TextToAsOfTimes(Option<TimeKind>),
    OrdinalsToAsOfTimes(Domain),
}

pub struct Node {
    pub op: NodeOp,
    pub input: NodeId,
    /// The type of its input, and its own.
    pub input_type: DataType,
    pub data_type: DataType,
    /// The column of the rows that it starts from, for error messages.
    pub source: ColumnRef,
}

#[derive(Default)]
pub struct Program {
    pub nodes: Vec<Node>,
    known: HashMap<(NodeOp, NodeId, DataType), NodeId>,
}

impl Program {
    /// The node that gives an expression's values: as text if its type is held so, and otherwise as an Arrow array.
    pub fn compile(&mut self, expr: &Expr) -> NodeId {
        match expr {
            Expr::Column(column) => {
                self.intern(NodeOp::Read(column.index), 0, column.data_type.clone(), column.clone())
            }
            Expr::Call(..) => {
                let (mut functions, mut inner) = (Vec::new(), expr);
                while let Expr::Call(function, input) = inner {
                    functions.insert(0, function.clone());
                    inner = input;
                }
                let mut text = self.text(inner);
                // A typed number may be NaN or infinite, and never has a decimal comma.
                if inner.data_type().is_numeric() && matches!(functions[0], Function::Number { .. }) {
                    functions.remove(0);
                    text = self.add(NodeOp::NumberOrText, text, DataType::Number);
                }
                if functions.is_empty() { text } else { self.add(NodeOp::Call(functions), text, expr.data_type()) }
            }
            Expr::Cast(input, target) => match Domain::of(target) {
                Some(domain) => {
                    let ordinals = if input.data_type().is_string() {
                        let text = self.text(input);
                        self.add(NodeOp::ParseForCast(target.clone()), text, ORDINALS)
                    } else {
                        self.ordinals(input, domain, Some(expected_of_cast(target)))
                    };
                    self.add(NodeOp::FromOrdinals, ordinals, target.clone())
                }
                None => {
                    let text = self.text(input);
                    self.add(NodeOp::ToString, text, target.clone())
                }
            },
            Expr::NullIf(input, words) => {
                let input = self.compile(input);
                self.add(NodeOp::NullIf(words.clone()), input, expr.data_type())
            }
            Expr::Literal(_) | Expr::JoinKey { .. } | Expr::MatchIndicator(_) => {
                unreachable!("the planner resolves {expr}")
            }
        }
    }

    pub fn typed_column(&mut self, column: &TypedColumn) -> NodeId {
        match column {
            TypedColumn::Values(expr) => self.compile(expr),
            TypedColumn::Addends(expr) => {
                let text = self.text(expr);
                self.add(NodeOp::ToAddends, text, DataType::Number)
            }
        }
    }

    pub fn text(&mut self, expr: &Expr) -> NodeId {
        let node = self.compile(expr);
        // A column of strings may come as an array.
        let is_text = expr.data_type().is_held_as_text() && expr.data_type() != DataType::String;
        if is_text { node } else { self.add(NodeOp::ToText, node, DataType::Text) }
    }

    pub fn cells(&mut self, expr: &Expr) -> NodeId {
        if expr.data_type().is_held_as_text() {
            return self.text(expr);
        }
        let node = self.compile(expr);
        self.add(NodeOp::ToCells, node, DataType::Binary)
    }

    /// The text that a collation other than an ordinal one compares.
    pub fn collated_text(&mut self, expr: &Expr, collation: Collation, is_ordered: bool) -> NodeId {
        match (collation, expr.data_type()) {
            (Collation::Number, own) if own.is_string() && is_ordered => {
                self.compile(&expr.clone().call(Function::Number { decimal_mark: b'.' }))
            }
            (Collation::Number, own) if own != DataType::Number => {
                let text = self.text(expr);
                self.add(NodeOp::NumberOrText, text, DataType::Number)
            }
            (_, DataType::Binary | DataType::FixedBinary(_)) if is_ordered && collation == Collation::Bytes => {
                let bytes = self.compile(expr);
                self.add(NodeOp::ToHex, bytes, DataType::Text)
            }
            _ => self.text(expr),
        }
    }

    /// `expected` is as in [`NodeOp::ParseOrdinals`].
    pub fn ordinals(&mut self, expr: &Expr, domain: Domain, expected: Option<String>) -> NodeId {
        let own = expr.data_type();
        let (op, input) = if domain.holds(&own) {
            (NodeOp::TypedToOrdinals(domain), self.compile(expr))
        } else if own.is_float() && matches!(domain, Domain::Scaled(_)) {
            let floats = self.compile(expr);
            (NodeOp::ParseOrdinals { domain, expected }, self.add(NodeOp::FloatToExactText, floats, DataType::Text))
        } else {
            (NodeOp::ParseOrdinals { domain, expected }, self.text(expr))
        };
        self.add(op, input, ORDINALS)
    }

    pub fn add(&mut self, op: NodeOp, input: NodeId, data_type: DataType) -> NodeId {
        self.intern(op, input, data_type, self.nodes[input].source.clone())
    }

    fn intern(&mut self, op: NodeOp, input: NodeId, data_type: DataType, source: ColumnRef) -> NodeId {
        *self.known.entry((op.clone(), input, data_type.clone())).or_insert_with(|| {
            let input_type = self.nodes.get(input).map_or(DataType::Null, |input| input.data_type.clone());
            self.nodes.push(Node { op, input, input_type, data_type, source });
            self.nodes.len() - 1
        })
    }
}

pub fn expected_of_cast(target: &DataType) -> String {
    format!("a value that {target} holds exactly")
}
