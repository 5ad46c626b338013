//! Compiles expressions into a list of nodes, each of which makes one column from others.
//!
//! Equal parts share a node, so `sum(number(x))` and `max(number(x))` read `x` once. Conversions are nodes too: a typed
//! column is printed only if something needs its text, and text is parsed only if something needs its value. So in
//! `sum(price * qty)`, the product stays a number on its way into the sum.

use std::collections::HashMap;

use tenon_model::{
    Collation, Comparison, DataType, DateFunction, Domain, ExactFunction, Expr, FloatFunction, Function, MAX_PRECISION,
    ScalarFunction, Test, TextFunction, TypedColumn,
};
use tenon_scalar::{Addend, Literal, compile_pattern, expected_in, is_number, parse_ordinal};

use super::node::{Condition, Constant, Conversion, Kernel, Leaf, Node, NodeId, NodeOp, Subject, expected_of_cast};
use super::ordinals::native_literal;
use crate::record::hash_key;

const ORDINALS: DataType = DataType::Decimal { precision: MAX_PRECISION, scale: 0 };
/// Marks a column of addends, which no other node gives.
const ADDENDS: DataType = DataType::Struct(Vec::new());

#[derive(Default)]
pub struct Program {
    pub nodes: Vec<Node>,
    /// Those of all `CASE` expressions.
    pub conditions: Vec<Condition>,
    known_nodes: HashMap<(NodeOp, Vec<NodeId>, DataType), NodeId>,
    known_conditions: HashMap<Expr, usize>,
}

/// Values.
impl Program {
    /// The node that gives an expression's values: as text if its type is held so, and otherwise as an Arrow array.
    pub fn compile(&mut self, expr: &Expr) -> NodeId {
        let data_type = expr.data_type();
        match expr {
            Expr::Column(column) => {
                self.intern(NodeOp::Read(column.index), Vec::new(), data_type, Subject::Column(column.clone()))
            }
            Expr::Literal(text, _) => match Domain::of(&data_type) {
                Some(domain) => {
                    let ordinal = self.operand_ordinals(expr, domain, None);
                    self.convert(Conversion::FromOrdinals, ordinal, data_type)
                }
                None => self.constant(Constant::Text(Some(text.clone())), expr, data_type),
            },
            Expr::Null(_) if data_type.is_held_as_text() => self.constant(Constant::Text(None), expr, data_type),
            Expr::Null(_) => self.constant(Constant::Null, expr, data_type),
            Expr::Call(..) => self.key_rules(expr),
            Expr::Apply(function, arguments, _) => self.application(expr, function, arguments),
            Expr::Cast(input, target) => self.cast(input, target),
            Expr::NullIf(input, words) => {
                let input = self.compile(input);
                self.convert(Conversion::NullIf(words.clone()), input, data_type)
            }
            Expr::JoinKey { .. } | Expr::MatchIndicator(_) => unreachable!("the planner resolves {expr}"),
        }
    }

    /// Nested calls become one node.
    fn key_rules(&mut self, expr: &Expr) -> NodeId {
        let (mut functions, mut inner) = (Vec::new(), expr);
        while let Expr::Call(function, input) = inner {
            functions.insert(0, function.clone());
            inner = input;
        }
        let mut text = self.text(inner);
        // A typed number may be NaN or infinite, and never has a decimal comma.
        if inner.data_type().is_numeric() && matches!(functions[0], Function::Number { .. }) {
            functions.remove(0);
            text = self.convert(Conversion::NumberOrText, text, DataType::Number);
        }
        if functions.is_empty() { text } else { self.convert(Conversion::Call(functions), text, expr.data_type()) }
    }

    fn cast(&mut self, input: &Expr, target: &DataType) -> NodeId {
        let Some(domain) = Domain::of(target) else {
            let text = self.text(input);
            return self.convert(Conversion::ToString, text, target.clone());
        };
        let ordinals = if input.data_type().is_string() {
            let text = self.text(input);
            self.convert(Conversion::ParseForCast(target.clone()), text, ORDINALS)
        } else {
            self.operand_ordinals(input, domain, Some(expected_of_cast(target)))
        };
        self.convert(Conversion::FromOrdinals, ordinals, target.clone())
    }

    fn application(&mut self, expr: &Expr, function: &ScalarFunction, arguments: &[Expr]) -> NodeId {
        let data_type = expr.data_type();
        match function {
            ScalarFunction::Test(_) => {
                let [yes, no] = ["true", "false"].map(|text| Expr::Literal(text.into(), DataType::Boolean));
                self.case(expr, &[expr.clone(), yes, expr.clone().negated(), no], data_type, Self::compile)
            }
            ScalarFunction::Case if data_type == DataType::Number => self.exact_result(expr),
            ScalarFunction::Case if data_type.is_held_as_text() => self.case(expr, arguments, data_type, Self::text),
            ScalarFunction::Case => self.case(expr, arguments, data_type, Self::compile),
            ScalarFunction::Exact(_) => self.exact_result(expr),
            ScalarFunction::Float(FloatFunction::Read) => self.floats(&arguments[0]),
            &ScalarFunction::Float(function) => {
                let inputs = arguments.iter().map(|argument| self.compile(argument)).collect();
                self.compute(Kernel::Float(function), inputs, expr, data_type)
            }
            ScalarFunction::Text(function) => self.text_function(expr, function, arguments),
            ScalarFunction::Date(function) => {
                let result = self.date_function(expr, function, arguments);
                match data_type {
                    DataType::DateTime => self.convert(Conversion::InstantsToText, result, data_type),
                    _ if data_type.is_string() => result,
                    _ => self.convert(Conversion::FromOrdinals, result, data_type),
                }
            }
            ScalarFunction::Field(name) => {
                let is_json = arguments[0].data_type().is_string();
                let input = if is_json { self.text(&arguments[0]) } else { self.compile(&arguments[0]) };
                let field = self.convert(Conversion::Field(name.clone()), input, data_type);
                self.nodes[field].subject = Subject::Computed(expr.to_string());
                field
            }
            ScalarFunction::Fail(cause) => {
                let null = self.compile(&Expr::Null(data_type.clone()));
                self.intern(
                    NodeOp::Compute(Kernel::Fail(cause.clone())),
                    vec![null],
                    data_type,
                    Subject::Computed("a subquery".into()),
                )
            }
        }
    }

    fn exact_result(&mut self, expr: &Expr) -> NodeId {
        let addends = self.addends(expr);
        self.convert(Conversion::FromAddends, addends, expr.data_type())
    }

    /// `value` compiles the value of each branch, to a column of the type `held_as`.
    fn case(
        &mut self,
        expr: &Expr,
        branches: &[Expr],
        held_as: DataType,
        value: fn(&mut Self, &Expr) -> NodeId,
    ) -> NodeId {
        let (mut conditions, mut values) = (Vec::new(), Vec::new());
        for [condition, result] in branches.as_chunks().0 {
            if !self.known_conditions.contains_key(condition) {
                let compiled = self.condition(condition, true);
                self.known_conditions.insert(condition.clone(), self.conditions.len());
                self.conditions.push(compiled);
            }
            conditions.push(self.known_conditions[condition]);
            values.push(value(self, result));
        }
        values.push(value(self, &Expr::Null(expr.data_type())));
        self.intern(NodeOp::Case(conditions), values, held_as, Subject::Computed(expr.to_string()))
    }

    fn text_function(&mut self, expr: &Expr, function: &TextFunction, arguments: &[Expr]) -> NodeId {
        let input = |argument: &Expr| match argument.data_type() {
            DataType::INT64 => self.operand_ordinals(argument, Domain::Scaled(0), None),
            _ => self.text(argument),
        };
        let (inputs, data_type) = (arguments.iter().map(input).collect(), expr.data_type());
        if data_type.is_string() {
            return self.compute(Kernel::Text(function.clone()), inputs, expr, data_type);
        }
        let ordinals = self.compute(Kernel::Text(function.clone()), inputs, expr, ORDINALS);
        self.convert(Conversion::FromOrdinals, ordinals, data_type)
    }

    fn date_function(&mut self, expr: &Expr, function: &DateFunction, arguments: &[Expr]) -> NodeId {
        let input = |argument: &Expr| {
            let domain = if argument.data_type() == DataType::INT64 { Domain::Scaled(0) } else { Domain::Instant };
            self.operand_ordinals(argument, domain, Some(expected_in(domain).to_owned()))
        };
        let inputs = arguments.iter().map(input).collect();
        let held_as = if expr.data_type().is_string() { expr.data_type() } else { ORDINALS };
        self.compute(Kernel::Date(function.clone()), inputs, expr, held_as)
    }

    fn addends(&mut self, expr: &Expr) -> NodeId {
        match expr {
            Expr::Literal(text, _) if let Ok(addend) = Addend::parse(text.as_bytes()) => {
                self.constant(Constant::Addend(Some(addend)), expr, ADDENDS)
            }
            Expr::Null(_) => self.constant(Constant::Addend(None), expr, ADDENDS),
            Expr::Apply(ScalarFunction::Exact(ExactFunction::Read), arguments, _) => self.addends(&arguments[0]),
            Expr::Apply(ScalarFunction::Exact(function), arguments, _) => {
                let inputs = arguments.iter().map(|argument| self.addends(argument)).collect();
                self.compute(Kernel::Exact(*function), inputs, expr, ADDENDS)
            }
            Expr::Apply(ScalarFunction::Case, branches, DataType::Number) => {
                self.case(expr, branches, ADDENDS, Self::addends)
            }
            _ if is_typed_exact(expr) => {
                let typed = self.compile(expr);
                self.convert(Conversion::TypedToAddends, typed, ADDENDS)
            }
            _ => {
                let text = self.text(expr);
                self.convert(Conversion::ParseAddends { is_lenient: false }, text, ADDENDS)
            }
        }
    }

    fn floats(&mut self, expr: &Expr) -> NodeId {
        let (conversion, input) = if expr.data_type().is_float() {
            (Conversion::WidenFloats, self.compile(expr))
        } else if has_addends(expr) {
            (Conversion::FromAddends, self.addends(expr))
        } else {
            let text = self.text(expr);
            (Conversion::FromOrdinals, self.convert(Conversion::ParseFloats, text, ORDINALS))
        };
        self.convert(conversion, input, DataType::FLOAT64)
    }

    pub fn typed_column(&mut self, column: &TypedColumn) -> NodeId {
        match column {
            TypedColumn::Values(expr) => self.compile(expr),
            TypedColumn::Addends(expr) => self.addends(expr),
        }
    }

    pub fn text(&mut self, expr: &Expr) -> NodeId {
        let node = self.compile(expr);
        // A column of strings may come as an array.
        let is_text = expr.data_type().is_held_as_text() && expr.data_type() != DataType::String;
        if is_text { node } else { self.convert(Conversion::ToText, node, DataType::Text) }
    }

    pub fn cells(&mut self, expr: &Expr) -> NodeId {
        if expr.data_type().is_held_as_text() {
            return self.text(expr);
        }
        let node = self.compile(expr);
        self.convert(Conversion::ToCells, node, DataType::Binary)
    }

    /// The text that a collation other than an ordinal one compares.
    pub fn collated_text(&mut self, expr: &Expr, collation: Collation, is_ordered: bool) -> NodeId {
        let is_canonical = matches!(expr, Expr::Call(Function::Number { .. } | Function::NumberBucket(_), _));
        match (collation, expr.data_type()) {
            (Collation::Number, own) if own.is_string() && is_ordered => {
                self.compile(&expr.clone().call(Function::Number { decimal_mark: b'.' }))
            }
            (Collation::Number, own) if !is_canonical && (!is_ordered || own != DataType::Number) => {
                let text = self.text(expr);
                self.convert(Conversion::NumberOrText, text, DataType::Number)
            }
            (_, DataType::Binary | DataType::FixedBinary(_)) if is_ordered && collation == Collation::Bytes => {
                let bytes = self.compile(expr);
                self.convert(Conversion::ToHex, bytes, DataType::Text)
            }
            _ => self.text(expr),
        }
    }

    /// `expected` is as in [`Conversion::ParseOrdinals`]. Unless the domain holds the expression's type, the node's
    /// input is the text that it parses.
    pub fn ordinals(&mut self, expr: &Expr, domain: Domain, expected: Option<String>) -> NodeId {
        let own = expr.data_type();
        let (conversion, input) = if domain.holds(&own) {
            (Conversion::TypedToOrdinals(domain), self.compile(expr))
        } else if own.is_float() && matches!(domain, Domain::Scaled(_)) {
            let floats = self.compile(expr);
            let text = self.convert(Conversion::FloatToExactText, floats, DataType::Text);
            (Conversion::ParseOrdinals { domain, expected }, text)
        } else {
            (Conversion::ParseOrdinals { domain, expected }, self.text(expr))
        };
        self.convert(conversion, input, ORDINALS)
    }

    /// The same, but it takes the ordinals from wherever they already are.
    fn operand_ordinals(&mut self, expr: &Expr, domain: Domain, expected: Option<String>) -> NodeId {
        match expr {
            Expr::Literal(text, _) if let Some(ordinal) = parse_ordinal(text.as_bytes(), domain) => {
                self.constant(Constant::Ordinal(Some(ordinal)), expr, ORDINALS)
            }
            Expr::Apply(ScalarFunction::Date(function), arguments, own)
                if Domain::of(own) == Some(domain) || (own, domain) == (&DataType::DateTime, Domain::Instant) =>
            {
                self.date_function(expr, function, arguments)
            }
            Expr::Call(Function::Date { format: None, .. }, text) if domain == Domain::Instant => {
                self.ordinals(text, domain, Some(expected_in(domain).to_owned()))
            }
            _ => self.ordinals(expr, domain, expected),
        }
    }

    pub fn convert(&mut self, conversion: Conversion, input: NodeId, data_type: DataType) -> NodeId {
        self.intern(NodeOp::Convert(conversion), vec![input], data_type, self.nodes[input].subject.clone())
    }

    fn constant(&mut self, constant: Constant, expr: &Expr, held_as: DataType) -> NodeId {
        self.intern(NodeOp::Constant(constant), Vec::new(), held_as, Subject::Computed(expr.to_string()))
    }

    fn compute(&mut self, kernel: Kernel, inputs: Vec<NodeId>, expr: &Expr, held_as: DataType) -> NodeId {
        self.intern(NodeOp::Compute(kernel), inputs, held_as, Subject::Computed(expr.to_string()))
    }

    fn intern(&mut self, op: NodeOp, inputs: Vec<NodeId>, data_type: DataType, subject: Subject) -> NodeId {
        *self.known_nodes.entry((op.clone(), inputs.clone(), data_type.clone())).or_insert_with(|| {
            let input_type = inputs.first().map_or(DataType::Null, |&input| self.nodes[input].data_type.clone());
            self.nodes.push(Node { op, inputs, input_type, data_type, subject });
            self.nodes.len() - 1
        })
    }
}

/// Conditions.
impl Program {
    /// Selects the rows for which a boolean expression is `wanted`. Where it is null, it is neither true nor false.
    pub fn condition(&mut self, expr: &Expr, wanted: bool) -> Condition {
        let Expr::Apply(ScalarFunction::Test(test), arguments, _) = expr else {
            return self.among(expr, &[wanted.to_string()], Collation::Ordinal(Domain::Boolean), true);
        };
        match test {
            Test::And | Test::Or => {
                let parts = arguments.iter().map(|part| self.condition(part, wanted)).collect();
                if (*test == Test::And) == wanted { Condition::All(parts) } else { Condition::Any(parts) }
            }
            Test::Not => self.condition(&arguments[0], !wanted),
            &Test::Compare(comparison, collation) => {
                let comparison = if wanted { comparison } else { comparison.negated() };
                self.comparison([&arguments[0], &arguments[1]], comparison, collation)
            }
            Test::In(literals, collation) => self.among(&arguments[0], literals, *collation, wanted),
            Test::IsNull => Condition::Leaf(Leaf::IsNull { wanted }, vec![self.compile(&arguments[0])]),
            Test::IsEmpty => Condition::Leaf(Leaf::IsEmpty { wanted }, vec![self.text(&arguments[0])]),
            Test::Matches(pattern) => {
                let pattern = compile_pattern(pattern).expect("the planner has checked the pattern");
                Condition::Leaf(Leaf::Matches { pattern, wanted }, vec![self.text(&arguments[0])])
            }
        }
    }

    fn comparison(&mut self, operands: [&Expr; 2], comparison: Comparison, collation: Collation) -> Condition {
        let literal = if let Expr::Literal(text, _) = operands[1] { Some(text) } else { None };
        if let Collation::Ordinal(domain) = collation {
            return self.ordinal_comparison(operands, comparison, domain);
        }
        let as_texts = match literal {
            Some(text) if comparison.is_equality() => {
                self.among(operands[0], std::slice::from_ref(text), collation, comparison == Comparison::Equal)
            }
            _ => {
                let texts = operands.map(|operand| self.collated_text(operand, collation, !comparison.is_equality()));
                let collation = if comparison.is_equality() { Collation::Bytes } else { collation };
                Condition::Leaf(Leaf::Texts { comparison, collation }, texts.into())
            }
        };
        // Against a date, text that is a date counts as one, however either is spelled.
        if !comparison.is_equality()
            && (collation, operands[0].data_type()) == (Collation::Text, DataType::Text)
            && literal.is_some_and(|text| is_iso_date(text))
        {
            let operands = operands.map(|operand| self.operand_ordinals(operand, Domain::Instant, None));
            return Condition::Quantities { operands, comparison, otherwise: Box::new(as_texts) };
        }
        let orders_by_number = !comparison.is_equality() && literal.is_some_and(|text| is_number(text.as_bytes()));
        if !(collation == Collation::Number || collation == Collation::Text && orders_by_number) {
            return as_texts;
        }
        let operands = operands.map(|operand| {
            if has_addends(operand) {
                return self.addends(operand);
            }
            let text = self.text(operand);
            self.convert(Conversion::ParseAddends { is_lenient: true }, text, ADDENDS)
        });
        Condition::Quantities { operands, comparison, otherwise: Box::new(as_texts) }
    }

    fn ordinal_comparison(&mut self, operands: [&Expr; 2], comparison: Comparison, domain: Domain) -> Condition {
        let own = operands[0].data_type();
        let literal =
            if let Expr::Literal(text, _) = operands[1] { parse_ordinal(text.as_bytes(), domain) } else { None };
        // Typed values are compared as they are stored, if both operands count in the same unit.
        let native = native_literal(literal.unwrap_or(0), &own, domain);
        if native.is_some() && (literal.is_some() || operands[1].data_type() == own) {
            let literal = literal.and(native);
            let nodes = operands[..if literal.is_some() { 1 } else { 2 }].iter().map(|operand| self.compile(operand));
            return Condition::Leaf(Leaf::Integers { comparison, literal }, nodes.collect());
        }
        let operands = &operands[..if literal.is_some() { 1 } else { 2 }];
        let expected = (!comparison.is_equality()).then(|| expected_in(domain).to_owned());
        let nodes =
            Vec::from_iter(operands.iter().map(|operand| self.operand_ordinals(operand, domain, expected.clone())));
        let by_value = Condition::Leaf(Leaf::Integers { comparison, literal }, nodes.clone());
        if comparison == Comparison::NotEqual {
            self.or_unreadable(by_value, operands, &nodes, domain)
        } else {
            by_value
        }
    }

    fn among(&mut self, expr: &Expr, literals: &[String], collation: Collation, wanted: bool) -> Condition {
        let Collation::Ordinal(domain) = collation else {
            let hashed = literals.iter().map(|text| (hash_key(text.as_bytes()), Literal::new(text.as_bytes())));
            let mut texts = Vec::from_iter(hashed);
            texts.sort_by_key(|(hash, _)| *hash);
            return Condition::Leaf(
                Leaf::AmongTexts { texts, wanted },
                vec![self.collated_text(expr, collation, false)],
            );
        };
        let mut ordinals = Vec::from_iter(literals.iter().filter_map(|text| parse_ordinal(text.as_bytes(), domain)));
        ordinals.sort_unstable();
        let node = self.operand_ordinals(expr, domain, None);
        let by_value = Condition::Leaf(Leaf::AmongOrdinals { ordinals, wanted }, vec![node]);
        if wanted { by_value } else { self.or_unreadable(by_value, &[expr], &[node], domain) }
    }

    /// Text that has no ordinal is unequal to every value. `ordinals` are those of `operands`.
    fn or_unreadable(
        &mut self,
        unequal: Condition,
        operands: &[&Expr],
        ordinals: &[NodeId],
        domain: Domain,
    ) -> Condition {
        if operands.iter().all(|operand| domain.holds(&operand.data_type())) {
            return unequal;
        }
        let is_null = |node: NodeId, wanted: bool| Condition::Leaf(Leaf::IsNull { wanted }, vec![node]);
        let mut unreadable = vec![Condition::Any(ordinals.iter().map(|&node| is_null(node, true)).collect())];
        unreadable.extend(operands.iter().map(|operand| is_null(self.compile(operand), false)));
        Condition::Any(vec![unequal, Condition::All(unreadable)])
    }
}

fn is_typed_exact(expr: &Expr) -> bool {
    matches!(Domain::of(&expr.data_type()), Some(Domain::Scaled(_)))
}

/// Whether its addends need not be parsed from the text of each row.
fn has_addends(expr: &Expr) -> bool {
    match expr {
        Expr::Literal(text, _) => Addend::parse(text.as_bytes()).is_ok(),
        Expr::Apply(ScalarFunction::Exact(_), ..) | Expr::Apply(ScalarFunction::Case, _, DataType::Number) => true,
        _ => is_typed_exact(expr),
    }
}

fn is_iso_date(text: &str) -> bool {
    text.as_bytes().get(4) == Some(&b'-') && parse_ordinal(text.as_bytes(), Domain::Instant).is_some()
}
