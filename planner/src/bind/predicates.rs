//! The conditions of `--where` and `--having`: a column compared with a word, as in `customer=C3`, or else SQL.

use std::ops::ControlFlow;

use sqlparser::ast::{self, BinaryOperator, visit_expressions};
use tenon_model::{Collation, ColumnName, Comparison, DataType, Expr, Failure, Function, Result, Test, quoted};
use tenon_scalar::{FunctionChain, is_number};

use super::catalog::Catalog;
use super::collation::{common_collation, ordered_operand, without_needless_call};
use super::keys::share_type;
use super::options::{OptionBinder, in_option, is_simple};
use super::sql::expr::{ExprBinder, comparison_of};
use super::sql::operators::literal_against;
use super::sql::parse::parse_expr;
use crate::logical::LogicalPlan;
use crate::syntax::{Wrapper, WrittenExpr, WrittenPredicate};

pub fn filtered_table(catalog: &Catalog, table: usize) -> Result<LogicalPlan> {
    Ok(LogicalPlan::Scan(catalog.scan(table)).filter(table_filters(catalog, table)?))
}

pub fn table_filters(catalog: &Catalog, table: usize) -> Result<Vec<Expr>> {
    catalog.spec.tables[table].filters.iter().map(|text| bind_for_table(catalog, table, text)).collect()
}

fn bind_for_table(catalog: &Catalog, table: usize, text: &str) -> Result<Expr> {
    let find = |named: Option<usize>, name: &ColumnName| match named.filter(|&named| named != table) {
        Some(other) => Err(Failure::usage(format!(
            "{name} is a column of {}, and this condition is for another table; use --where",
            catalog.spec.label(other)
        ))),
        None => Ok(catalog.value(catalog.column_of(table, name)?)),
    };
    bind_condition(&mut OptionBinder::new(catalog, &find), "--where", text)
}

/// Where the conditions of a join apply.
pub struct Placement<'a> {
    pub of_tables: Vec<Vec<Expr>>,
    pub of_joined_rows: Vec<&'a str>,
}

/// A condition filters the tables that it is given for, if each has all that it names. One that is given for both sides,
/// or after `--and`, otherwise filters the joined rows.
pub fn place_conditions<'a>(catalog: &Catalog<'a>) -> Result<Placement<'a>> {
    let tables = &catalog.spec.tables;
    let mut placement = Placement { of_tables: vec![Vec::new(); tables.len()], of_joined_rows: Vec::new() };
    for (table, text) in
        tables.iter().enumerate().flat_map(|(table, own)| own.filters.iter().map(move |text| (table, text)))
    {
        let is_shared = table < 2 && tables[1 - table].filters.contains(text);
        let bound = bind_for_table(catalog, table, text);
        let fits_both = !is_shared || bind_for_table(catalog, 1 - table, text).is_ok();
        match bound {
            Ok(predicate) if fits_both => placement.of_tables[table].push(predicate),
            Err(failure) if !is_shared && table < 2 => return Err(failure),
            _ if placement.of_joined_rows.contains(&text.as_str()) => {}
            _ => placement.of_joined_rows.push(text),
        }
    }
    Ok(placement)
}

pub fn bind_condition(binder: &mut OptionBinder, option: &'static str, text: &str) -> Result<Expr> {
    let short =
        binder.catalog.syntax.predicate(option, text).and_then(|written| Ok((binder.short(&written.left)?, written)));
    let long = parse_expr(text);
    let as_sql = |binder: &mut OptionBinder, written: &ast::Expr| {
        ExprBinder::new(binder).condition(written).map_err(|failure| in_option(option, text, failure))
    };
    match (short, long) {
        // SQL reads `a=1 || a=2` as a chain of comparisons around a concatenation, which nobody means.
        (_, Ok(ast::Expr::BinaryOp { left, op, .. }))
            if text.contains("||")
                && comparison_of(&op).is_some()
                && matches!(&*left, ast::Expr::BinaryOp { op, .. } if comparison_of(op).is_some()) =>
        {
            Err(in_option(option, text, Failure::usage("|| puts text together; write OR to accept either condition")))
        }
        (Ok((_, written)), Ok(long)) if !compares_with_word(binder, &long, &written) => as_sql(binder, &long),
        (Ok((_, written)), Err(failure)) if written.may_continue => Err(in_option(option, text, failure)),
        (Ok((_, written)), _) => bind_short_form(binder, written).map_err(|failure| in_option(option, text, failure)),
        (Err(failure), Ok(ast::Expr::BinaryOp { left, op, right }))
            if comparison_of(&op).is_some()
                && is_simple(&left)
                && is_simple(&right)
                && !matches!(*right, ast::Expr::Identifier(_)) =>
        {
            as_sql(binder, &ast::Expr::BinaryOp { left: left.clone(), op, right })
                .ok()
                .filter(|_| matches!(*left, ast::Expr::Identifier(_)))
                .ok_or(failure)
        }
        (Err(_), Ok(long)) => as_sql(binder, &long),
        (Err(failure), Err(_))
            if !text.contains([' ', '(']) || text.matches(['=', '<', '>']).count() == 1 && !text.contains('(') =>
        {
            Err(failure)
        }
        (Err(_), Err(failure)) => Err(in_option(option, text, failure)),
    }
}

/// Decides about a condition that can be read in both ways. What follows its operator is a word, such as `A-1` or `Rock
/// and Roll`, unless it names a column, or is plainly an expression or a further condition.
fn compares_with_word(binder: &mut OptionBinder, long: &ast::Expr, short: &WrittenPredicate) -> bool {
    let is_one_operand =
        short.is_quoted || short.other.as_ref().is_some_and(|other| column_for(binder, other, short).is_some());
    let right = match long {
        ast::Expr::BinaryOp { op, right, .. } if comparison_of(op).is_some() => right,
        ast::Expr::BinaryOp { op: BinaryOperator::And | BinaryOperator::Or, right, .. } if !short.may_continue => {
            return is_simple(right) && ExprBinder::new(binder).condition(right).is_err();
        }
        _ => return false,
    };
    let (mut has_name, mut has_column) = (false, false);
    let _ = visit_expressions(right, |part| {
        if let ast::Expr::Identifier(_) | ast::Expr::CompoundIdentifier(_) = part {
            has_name = true;
            has_column |= ExprBinder::new(binder).bind(part).is_ok();
        }
        ControlFlow::<()>::Continue(())
    });
    let is_spelled_out = short.literal.contains([' ', '\'', '(']) && (!has_name || !short.comparison.is_equality());
    is_one_operand || is_simple(right) || !has_column && !is_spelled_out
}

/// The column that a bare word on the right of a condition names. A number never names one. In an equality, neither
/// does a word that differs from the column's name in case: `country=ID`.
fn column_for(binder: &OptionBinder, word: &WrittenExpr, condition: &WrittenPredicate) -> Option<Result<Expr>> {
    let catalog = binder.catalog;
    let outputs = binder.outputs.iter().flatten().map(|(name, _)| name.clone());
    let inputs =
        catalog.candidates(0..catalog.tables.len(), &word.column).into_iter().map(|column| catalog.name_of(column));
    let mut names = outputs.filter(|name| *name == word.column.name).chain(inputs);
    let is_column = match (word.table, &word.wrappers[..]) {
        (None, []) => {
            !is_number(word.column.name.as_bytes())
                && names.any(|name| !condition.comparison.is_equality() || name == word.column.name)
        }
        _ => names.next().is_some(),
    };
    is_column.then(|| binder.short(word))
}

fn bind_short_form(binder: &OptionBinder, mut written: WrittenPredicate) -> Result<Expr> {
    let (comparison, is_ordered) = (written.comparison, !written.comparison.is_equality());
    let (operands, collation) = match written.other.take().filter(|other| column_for(binder, other, &written).is_some())
    {
        Some(mut other) => {
            share_type(&mut [&mut written.left, &mut other]);
            let advice = |failure| {
                Failure::usage(format!(
                    "{failure}; put {} in quotes to compare with the word",
                    quoted(&written.literal)
                ))
            };
            let [left, right] =
                [binder.short(&written.left)?, binder.short(&other).map_err(advice)?].map(without_needless_call);
            let collation = common_collation(&left, &right, is_ordered, "it")?;
            ([left, right], collation)
        }
        None => {
            let (left, text) = (
                without_needless_call(binder.short(&written.left)?),
                normalize_literal(&written.literal, &written.left.wrappers)?,
            );
            if text.is_empty() {
                return Ok(compare_with_nothing(left, comparison));
            }
            let has_leading_zero = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
            let is_by_value = is_number(text.as_bytes())
                && !written.is_quoted
                && !has_leading_zero
                && left.data_type().is_string()
                && !is_made_a_string(&left);
            let (text, collation) = match is_by_value {
                true if is_ordered => (text, Collation::Text),
                _ => literal_against(
                    &left,
                    text,
                    if is_by_value { &DataType::Number } else { &DataType::Text },
                    is_ordered,
                )?,
            };
            ([left, Expr::text(text)], collation)
        }
    };
    let operands = operands.map(|operand| if is_ordered { ordered_operand(operand, collation) } else { operand });
    Ok(Expr::test(Test::Compare(comparison, collation), operands.into()))
}

/// The empty word equals null and empty text, and is below all else.
fn compare_with_nothing(left: Expr, comparison: Comparison) -> Expr {
    let is_empty =
        Expr::test(if left.data_type().is_held_as_text() { Test::IsEmpty } else { Test::IsNull }, vec![left]);
    match comparison {
        Comparison::Equal | Comparison::LessOrEqual => is_empty,
        Comparison::NotEqual | Comparison::Greater => is_empty.negated(),
        Comparison::Less => Expr::FALSE,
        Comparison::GreaterOrEqual => Expr::TRUE,
    }
}

/// Whether the user has asked for a string, with `text()`, `cast()` or a declared type.
fn is_made_a_string(expr: &Expr) -> bool {
    match expr {
        Expr::Call(Function::Text, _) | Expr::Cast(..) => true,
        Expr::Call(_, input) | Expr::NullIf(input, _) => is_made_a_string(input),
        _ => false,
    }
}

/// Normalises a literal like the values that it is compared with. Functions that extract a part of a value are skipped,
/// since the literal is already that part.
fn normalize_literal(literal: &str, wrappers: &[Wrapper]) -> Result<String> {
    let spelling = wrappers.iter().filter_map(Wrapper::function).filter_map(|function| match function {
        Function::Substr { .. } | Function::Regex(_) | Function::Trim => None,
        Function::Date { format, .. } => Some(Function::Date { format: format.clone(), standard: true }),
        Function::Number { .. } if !literal.contains(',') => Some(Function::Number { decimal_mark: b'.' }),
        other => Some(other.clone()),
    });
    if literal.is_empty() {
        return Ok(String::new());
    }
    let mut spelling = FunctionChain::new(&spelling.collect::<Vec<_>>())?;
    let value = spelling.apply(literal.as_bytes().into(), true);
    let value = value.map_err(|expected| Failure::usage(format!("{} is not {expected}", quoted(literal))))?;
    Ok(value.map(|value| String::from_utf8_lossy(&value).into_owned()).unwrap_or_default())
}
