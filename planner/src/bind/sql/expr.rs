//! Binds a SQL expression. What its names mean, and whether it may hold aggregates or subqueries, is up to its context.

use sqlparser::ast::{
    self, BinaryOperator, CastKind, CeilFloorKind, DateTimeField, DuplicateTreatment, FunctionArg, FunctionArgExpr,
    FunctionArguments, Ident, InTarget, OrderByExpr, OrderBySort, Query, TrimWhereField, UnaryOperator, Value,
    WindowType,
};
use tenon_model::{
    Comparison, DataType, DatePart, ExactFunction, Expr, Failure, FloatFunction, Result, ScalarFunction, Test,
    TextFunction, columns_named, quoted,
};

use super::functions::{call, date_part, like, text_function};
use super::operators::{
    add_to_date, arithmetic, as_condition, as_number, as_text, case, cast, compare, float_function, is_among, mismatch,
    negate, number_literal,
};
use super::parse::{refuse, unsupported};
use crate::bind::collation::sort_key;
use crate::join_keys::or_both_null;
use crate::logical::SortKey;
use crate::syntax::AggregateFunction;

/// Of a bound expression, in which `coalesce` and its like have repeated their arguments.
const MAX_PARTS: usize = 20_000;
const MAX_DEPTH: usize = 128;

pub trait Context {
    /// The column that the first of `names` mean, and how many of them that takes. The others are its nested fields.
    fn column(&mut self, names: &[Ident], is_aggregated: bool) -> Result<(Expr, usize)>;

    /// The result of an aggregate. `name` is its text.
    fn aggregate(&mut self, function: AggregateFunction, arguments: Vec<Expr>, name: String) -> Result<Expr>;

    fn subquery(&mut self, _query: &Query, _usage: SubqueryUse) -> Result<Expr> {
        Err(unsupported("a subquery outside `tenon sql`"))
    }

    fn row_number(&mut self, _partition: Vec<Expr>, _order: Vec<SortKey>) -> Result<Expr> {
        Err(unsupported("row_number() outside `tenon sql`"))
    }
}

pub enum SubqueryUse {
    Scalar,
    Exists,
    /// Whether it gives this value.
    In(Expr),
}

pub struct ExprBinder<'a> {
    context: &'a mut dyn Context,
    depth: usize,
    is_aggregated: bool,
}

impl<'a> ExprBinder<'a> {
    pub fn new(context: &'a mut dyn Context) -> Self {
        ExprBinder { context, depth: 0, is_aggregated: false }
    }

    pub fn bind(&mut self, written: &ast::Expr) -> Result<Expr> {
        let too_deep = || Failure::usage(format!("an expression nests more than {MAX_DEPTH} deep, which is the limit"));
        if self.depth == MAX_DEPTH {
            return Err(too_deep());
        }
        self.depth += 1;
        let bound = self.bind_node(written)?;
        self.depth -= 1;
        if bound.parts().nth(MAX_PARTS).is_some() {
            return Err(Failure::usage("an expression is too large; compute a part of it in an earlier job"));
        }
        if depth_of(&bound) > MAX_DEPTH { Err(too_deep()) } else { Ok(bound) }
    }

    pub fn condition(&mut self, written: &ast::Expr) -> Result<Expr> {
        as_condition(self.bind(written)?)
    }

    pub fn sort_keys(&mut self, items: &[OrderByExpr]) -> Result<Vec<SortKey>> {
        let keys = items.iter().map(|item| sort_keys(self.bind(&item.expr)?, item));
        Ok(keys.collect::<Result<Vec<_>>>()?.concat())
    }

    fn bind_all<'w>(&mut self, written: impl IntoIterator<Item = &'w ast::Expr>) -> Result<Vec<Expr>> {
        written.into_iter().map(|own| self.bind(own)).collect()
    }

    fn bind_node(&mut self, written: &ast::Expr) -> Result<Expr> {
        match written {
            ast::Expr::Identifier(name) => self.column(std::slice::from_ref(name)),
            ast::Expr::CompoundIdentifier(names) => self.column(names),
            ast::Expr::Nested(inner) => self.bind(inner),
            ast::Expr::Value(value) => literal(&value.value),
            ast::Expr::TypedString(typed) => cast(literal(&typed.value.value)?, data_type(&typed.data_type)?),
            ast::Expr::Cast { kind: CastKind::Cast | CastKind::DoubleColon, expr, data_type: target, format: None } => {
                cast(self.bind(expr)?, data_type(target)?)
            }
            ast::Expr::UnaryOp { op: UnaryOperator::Not, expr } => self.condition(expr).map(Expr::negated),
            ast::Expr::UnaryOp { op: UnaryOperator::Minus, expr } => negate(self.bind(expr)?),
            ast::Expr::UnaryOp { op: UnaryOperator::Plus, expr } => as_number(self.bind(expr)?),
            ast::Expr::BinaryOp { left, op, right } => self.binary(written, left, op, right),
            ast::Expr::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref())
            }
            ast::Expr::Function(function) => self.function(function),
            ast::Expr::Subquery(query) => self.context.subquery(query, SubqueryUse::Scalar),
            _ => self.test_or_keyword_call(written),
        }
    }

    fn column(&mut self, names: &[Ident]) -> Result<Expr> {
        let (column, used) = self.context.column(names, self.is_aggregated)?;
        names[used..].iter().try_fold(column, |parent, name| field(parent, &name.value))
    }

    fn binary(
        &mut self,
        written: &ast::Expr,
        left: &ast::Expr,
        operator: &BinaryOperator,
        right: &ast::Expr,
    ) -> Result<Expr> {
        let function = match (operator, left, right) {
            (BinaryOperator::And | BinaryOperator::Or, ..) => {
                let conditions = chain(written, operator).into_iter().map(|part| self.condition(part));
                let test = if *operator == BinaryOperator::And { Test::And } else { Test::Or };
                return Ok(Expr::connect(test, conditions.collect::<Result<Vec<_>>>()?));
            }
            (BinaryOperator::StringConcat, ..) => {
                let parts = self.bind_all(chain(written, operator))?;
                return Ok(text_function(TextFunction::Concat, parts.into_iter().map(as_text).collect()));
            }
            (BinaryOperator::Plus | BinaryOperator::Minus, instant, ast::Expr::Interval(interval))
            | (BinaryOperator::Plus, ast::Expr::Interval(interval), instant) => {
                let instant = self.bind(instant)?;
                return self.interval(interval)?.into_iter().try_fold(instant, |instant, (count, part)| {
                    add_to_date(instant, if *operator == BinaryOperator::Minus { negate(count)? } else { count }, part)
                });
            }
            _ if let Some(comparison) = comparison_of(operator) => {
                return compare(self.bind(left)?, comparison, self.bind(right)?);
            }
            (BinaryOperator::Divide, ..) => {
                return float_function(FloatFunction::Divide, self.bind_all([left, right])?);
            }
            (BinaryOperator::PGExp, ..) => return float_function(FloatFunction::Power, self.bind_all([left, right])?),
            (BinaryOperator::Plus, ..) => ExactFunction::Add,
            (BinaryOperator::Minus, ..) => ExactFunction::Subtract,
            (BinaryOperator::Multiply, ..) => ExactFunction::Multiply,
            (BinaryOperator::DuckIntegerDivide, ..) => ExactFunction::Quotient,
            (BinaryOperator::Modulo, ..) => ExactFunction::Remainder,
            _ => return Err(unsupported(format!("the operator {operator}"))),
        };
        arithmetic(function, self.bind(left)?, self.bind(right)?)
    }

    /// `interval '3' month`, `interval (n) day` or `interval '1 day 12 hours'`, as numbers of units.
    fn interval(&mut self, interval: &ast::Interval) -> Result<Vec<(Expr, DatePart)>> {
        match (self.bind(&interval.value)?, &interval.leading_field, &interval.last_field) {
            (count, Some(unit), None) => Ok(vec![(count, date_part(&unit.to_string())?)]),
            (Expr::Literal(ref text, _), None, None)
                if let (pairs @ [_, ..], []) = Vec::from_iter(text.split_whitespace()).as_chunks() =>
            {
                pairs.iter().map(|[count, unit]| Ok((Expr::text(*count), date_part(unit)?))).collect()
            }
            _ => Err(unsupported(interval)),
        }
    }

    fn case(
        &mut self,
        operand: Option<&ast::Expr>,
        written: &[ast::CaseWhen],
        otherwise: Option<&ast::Expr>,
    ) -> Result<Expr> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let mut branches = Vec::new();
        for ast::CaseWhen { condition, result } in written {
            let condition = match &operand {
                Some(operand) => compare(operand.clone(), Comparison::Equal, self.bind(condition)?)?,
                None => self.condition(condition)?,
            };
            branches.push((condition, self.bind(result)?));
        }
        branches.extend(self.bind_all(otherwise)?.into_iter().map(|value| (Expr::TRUE, value)));
        case(branches)
    }

    fn test_or_keyword_call(&mut self, written: &ast::Expr) -> Result<Expr> {
        let (test, is_negated) = match written {
            ast::Expr::IsNull(expr) | ast::Expr::IsNotNull(expr) => {
                (self.bind(expr)?.null_test(), matches!(written, ast::Expr::IsNotNull(_)))
            }
            ast::Expr::IsTrue(expr) | ast::Expr::IsNotTrue(expr) => {
                (is_true(self.condition(expr)?)?, matches!(written, ast::Expr::IsNotTrue(_)))
            }
            ast::Expr::IsFalse(expr) | ast::Expr::IsNotFalse(expr) => {
                (is_true(self.condition(expr)?.negated())?, matches!(written, ast::Expr::IsNotFalse(_)))
            }
            ast::Expr::IsDistinctFrom(left, right) | ast::Expr::IsNotDistinctFrom(left, right) => (
                is_true(is_same(self.bind(left)?, self.bind(right)?)?)?,
                matches!(written, ast::Expr::IsDistinctFrom(..)),
            ),
            ast::Expr::Between { expr, negated, low, high } => {
                let value = self.bind(expr)?;
                let low = compare(value.clone(), Comparison::GreaterOrEqual, self.bind(low)?)?;
                (Expr::connect(Test::And, [low, compare(value, Comparison::LessOrEqual, self.bind(high)?)?]), *negated)
            }
            ast::Expr::In { expr, target: InTarget::List(list), negated, global: false } => {
                (is_among(&self.bind(expr)?, self.bind_all(list)?)?, *negated)
            }
            ast::Expr::In { expr, target: InTarget::Subquery(query), negated, global: false } => {
                let value = self.bind(expr)?;
                (self.context.subquery(query, SubqueryUse::In(value))?, *negated)
            }
            ast::Expr::Exists { subquery, negated } => {
                (self.context.subquery(subquery, SubqueryUse::Exists)?, *negated)
            }
            ast::Expr::Like { negated, any: false, expr, pattern, escape_char }
            | ast::Expr::ILike { negated, any: false, expr, pattern, escape_char } => {
                let mut constant = |own: &ast::Expr| match self.bind(own)? {
                    Expr::Literal(text, _) => Ok(text),
                    _ => Err(unsupported("LIKE with a pattern that is not a constant")),
                };
                let (pattern, escape) = (constant(pattern)?, escape_char.as_deref().map(constant).transpose()?);
                let ignores_case = matches!(written, ast::Expr::ILike { .. });
                (like(self.bind(expr)?, &pattern, escape.and_then(|text| text.chars().next()), ignores_case)?, *negated)
            }
            _ => return self.keyword_call(written),
        };
        Ok(if is_negated { test.negated() } else { test })
    }

    /// The functions that have a syntax of their own.
    fn keyword_call(&mut self, written: &ast::Expr) -> Result<Expr> {
        const WHOLE: CeilFloorKind = CeilFloorKind::DateTimeField(DateTimeField::NoDateTime);
        let (name, arguments): (_, Vec<&ast::Expr>) = match written {
            ast::Expr::Extract { field, expr, .. } => {
                return call("date_part", vec![Expr::text(field.to_string()), self.bind(expr)?]);
            }
            ast::Expr::Ceil { expr, field } if *field == WHOLE => ("ceil", vec![expr]),
            ast::Expr::Floor { expr, field } if *field == WHOLE => ("floor", vec![expr]),
            ast::Expr::Position { expr, r#in } => ("strpos", vec![r#in, expr]),
            ast::Expr::Substring { expr, substring_from: Some(start), substring_for: length, .. } => {
                ("substring", [&**expr, start].into_iter().chain(length.as_deref()).collect())
            }
            ast::Expr::Trim { expr, trim_where, trim_what, trim_characters } => {
                let name = match trim_where {
                    Some(TrimWhereField::Leading) => "ltrim",
                    Some(TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                (
                    name,
                    [&**expr].into_iter().chain(trim_what.as_deref()).chain(trim_characters.iter().flatten()).collect(),
                )
            }
            ast::Expr::Interval(_) => {
                return Err(unsupported("an INTERVAL that is not added to a date or subtracted from one"));
            }
            _ => return Err(unsupported(quoted(&written.to_string()))),
        };
        call(name, self.bind_all(arguments)?)
    }

    fn function(&mut self, written: &ast::Function) -> Result<Expr> {
        let name = written.name.to_string().to_lowercase();
        let FunctionArguments::List(list) = &written.args else {
            return Err(unsupported(quoted(&written.to_string())));
        };
        refuse([
            (!written.within_group.is_empty(), "WITHIN GROUP"),
            (written.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (written.parameters != FunctionArguments::None, "a function with two lists of arguments"),
            (!list.clauses.is_empty(), "ORDER BY or another clause among a function's arguments"),
        ])?;
        let mut arguments = Vec::new();
        for argument in &list.args {
            match argument {
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => arguments.push(expr),
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if name == "count" && list.args.len() == 1 => {}
                other => return Err(unsupported(format!("the argument {other} of {name}()"))),
            }
        }
        let is_distinct = list.duplicate_treatment == Some(DuplicateTreatment::Distinct);
        match (AggregateFunction::named(&name), &written.over) {
            (_, Some(WindowType::WindowSpec(window)))
                if name == "row_number" && arguments.is_empty() && window.window_name.is_none() =>
            {
                let (partition, order) = (self.bind_all(&window.partition_by)?, self.sort_keys(&window.order_by)?);
                self.context.row_number(partition, order)
            }
            (_, Some(_)) => Err(unsupported(format!("the window function {name}() OVER"))),
            (Some(AggregateFunction::Count), _) if is_distinct => {
                self.aggregate(AggregateFunction::CountDistinct, arguments, written)
            }
            _ if is_distinct => Err(unsupported(format!("{name}(DISTINCT)"))),
            (Some(function), _) => self.aggregate(function, arguments, written),
            _ if written.filter.is_some() => Err(unsupported(format!("FILTER after {name}()"))),
            _ if let ("if", [condition, yes, no]) = (name.as_str(), &arguments[..]) => {
                case(vec![(self.condition(condition)?, self.bind(yes)?), (Expr::TRUE, self.bind(no)?)])
            }
            _ => call(&name, self.bind_all(arguments)?),
        }
    }

    fn aggregate(
        &mut self,
        function: AggregateFunction,
        arguments: Vec<&ast::Expr>,
        written: &ast::Function,
    ) -> Result<Expr> {
        if std::mem::replace(&mut self.is_aggregated, true) {
            return Err(Failure::usage(format!("{written} is inside another aggregate")));
        }
        let mut arguments = self.bind_all(arguments)?;
        if let Some(filter) = &written.filter {
            let condition = self.condition(filter)?;
            arguments.resize(arguments.len().max(1), Expr::text("row"));
            arguments =
                arguments.into_iter().map(|value| case(vec![(condition.clone(), value)])).collect::<Result<_>>()?;
        }
        self.is_aggregated = false;
        self.context.aggregate(function, arguments, written.to_string())
    }
}

fn depth_of(expr: &Expr) -> usize {
    1 + expr.arguments().into_iter().map(depth_of).max().unwrap_or(0)
}

/// The operands of `a AND b AND c`, found without recursion.
pub fn chain<'w>(written: &'w ast::Expr, operator: &BinaryOperator) -> Vec<&'w ast::Expr> {
    let (mut waiting, mut operands) = (vec![written], Vec::new());
    while let Some(next) = waiting.pop() {
        match next {
            ast::Expr::BinaryOp { left, op, right } if op == operator => waiting.extend([&**right, left]),
            ast::Expr::Nested(inner) => waiting.push(inner),
            operand => operands.push(operand),
        }
    }
    operands
}

pub fn comparison_of(operator: &BinaryOperator) -> Option<Comparison> {
    Some(match operator {
        BinaryOperator::Eq => Comparison::Equal,
        BinaryOperator::NotEq => Comparison::NotEqual,
        BinaryOperator::Lt => Comparison::Less,
        BinaryOperator::LtEq => Comparison::LessOrEqual,
        BinaryOperator::Gt => Comparison::Greater,
        BinaryOperator::GtEq => Comparison::GreaterOrEqual,
        _ => return None,
    })
}

/// True if both are equal or both are null. Otherwise false or null.
pub fn is_same(left: Expr, right: Expr) -> Result<Expr> {
    let equality = compare(left.clone(), Comparison::Equal, right.clone())?;
    Ok(or_both_null(equality, [&left, &right]))
}

/// False where the condition is null.
fn is_true(condition: Expr) -> Result<Expr> {
    case(vec![(condition, Expr::TRUE), (Expr::TRUE, Expr::FALSE)])
}

/// The keys that order by `value` as `item` says.
pub fn sort_keys(value: Expr, item: &OrderByExpr) -> Result<Vec<SortKey>> {
    refuse([
        (matches!(item.options.sort, Some(OrderBySort::Using(_))), "ORDER BY … USING"),
        (item.with_fill.is_some(), "WITH FILL"),
    ])?;
    let nulls_first = (item.options.nulls_first == Some(true)).then(|| sort_key(value.clone().null_test(), true));
    Ok(nulls_first.into_iter().chain([sort_key(value, item.options.sort == Some(OrderBySort::Desc))]).collect())
}

fn literal(value: &Value) -> Result<Expr> {
    match value {
        Value::Number(text, _) => number_literal(text),
        Value::SingleQuotedString(text) => Ok(Expr::text(text)),
        Value::Boolean(value) => Ok(Expr::Literal(value.to_string(), DataType::Boolean)),
        Value::Null => Ok(Expr::Null(DataType::Null)),
        other => Err(unsupported(format!("the constant {other}"))),
    }
}

fn data_type(written: &ast::DataType) -> Result<DataType> {
    let name = written.to_string().to_lowercase();
    match name.split('(').next().unwrap_or_default() {
        "varchar" | "char" | "character varying" => Ok(DataType::String),
        "double precision" => Ok(DataType::FLOAT64),
        "timestamp with time zone" => "timestamptz".parse(),
        "datetime" => "timestamp".parse(),
        _ => {
            name.replace("(3)", "(ms)").replace("(6)", "(us)").replace("(9)", "(ns)").parse().or_else(|_| name.parse())
        }
    }
    .map_err(Failure::usage)
}

fn field(parent: Expr, name: &str) -> Result<Expr> {
    let (name, data_type) = match parent.data_type() {
        DataType::Struct(fields) => {
            let names = Vec::from_iter(fields.iter().map(|(name, _)| name.clone()));
            let found = columns_named(&names, name).first().map(|&index| fields[index].clone());
            found.ok_or_else(|| Failure::usage(format!("{parent} has no field {}", quoted(name))))?
        }
        DataType::Text | DataType::String => (name.to_owned(), DataType::Text),
        _ => return Err(mismatch(&parent, "a struct or a JSON object")),
    };
    Ok(Expr::Apply(ScalarFunction::Field(name), vec![parent], data_type))
}
