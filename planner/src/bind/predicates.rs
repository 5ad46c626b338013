//! From `--where` to a filter above each table's scan.

use tenon_model::{Collation, ColumnName, Comparison, DataType, Expr, Failure, Function, Result, Test, quoted};
use tenon_scalar::{FunctionChain, canonical, expected_in, is_number, parse_ordinal};

use super::catalog::Catalog;
use super::collation::{common_collation, ordered_operand, own_collation, without_needless_call};
use super::keys::share_type;
use crate::logical::{LogicalPlan, TableScan};
use crate::syntax::{Wrapper, WrittenExpr, WrittenPredicate};

/// The predicates of each table. One on `left.qty` is for that table alone, whichever table it was given for.
pub fn bind_predicates(catalog: &Catalog) -> Result<Vec<Vec<Expr>>> {
    let mut all = vec![Vec::new(); catalog.tables.len()];
    for (given_for, spec) in catalog.spec.tables.iter().enumerate() {
        for text in &spec.filters {
            let written = catalog.syntax.predicate(text)?;
            let table = written.left.table.unwrap_or(given_for);
            let predicate = bind_predicate(catalog, table, written, text)?;
            if !all[table].contains(&predicate) {
                all[table].push(predicate);
            }
        }
    }
    Ok(all)
}

pub fn filtered(table: TableScan, predicates: &[Expr]) -> LogicalPlan {
    let filter = |input, predicate: &Expr| LogicalPlan::Filter { input: Box::new(input), predicate: predicate.clone() };
    predicates.iter().fold(LogicalPlan::Scan(table), filter)
}

fn bind_predicate(catalog: &Catalog, table: usize, written: WrittenPredicate, text: &str) -> Result<Expr> {
    let WrittenPredicate { mut left, comparison, literal, is_quoted, other } = written;
    let refusal = |cause: &str| Failure::usage(format!("--where {}: {cause}", quoted(text)));
    let is_ordered = !comparison.is_equality();
    catalog.column_of(table, &left.column)?;
    if is_ordered && other.as_ref().is_some_and(|other| is_arithmetic(catalog, other)) {
        return Err(refusal("arithmetic is not supported; put a value that only looks like it in quotes"));
    }

    let (left, right, collation) = match other.filter(|other| names_a_column(catalog, other, !is_ordered)) {
        None => {
            let term = catalog.term(table, &left)?;
            let left = without_needless_call(catalog.expr(&term));
            let literal = Literal { text: normalize_literal(&literal, &term.wrappers)?, is_quoted };
            let (literal, collation) = literal.against(&left, is_ordered).map_err(|cause| refusal(&cause))?;
            (left, Expr::text(literal), collation)
        }
        Some(mut other) => {
            if catalog.column_of(table, &other.column).is_err() || other.table.is_some_and(|own| own != table) {
                let word = quoted(&literal);
                return Err(refusal(&format!(
                    "{word} is a column of another table, and a condition reads one table; put it in quotes to compare with the word"
                )));
            }
            share_type(&mut [&mut left, &mut other]);
            let operand = |written| catalog.term(table, written).map(|term| without_needless_call(catalog.expr(&term)));
            let (left, right) = (operand(&left)?, operand(&other)?);
            let collation = common_collation(&left, &right, is_ordered, "--where")?;
            (left, right, collation)
        }
    };
    if right == Expr::text("") {
        return Ok(compare_with_nothing(left, comparison));
    }
    let operands = [left, right].map(|operand| if is_ordered { ordered_operand(operand, collation) } else { operand });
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

struct Literal {
    text: String,
    is_quoted: bool,
}

impl Literal {
    /// The literal's text and the collation in which it is compared with `expr`, or why it cannot be.
    fn against(self, expr: &Expr, is_ordered: bool) -> Result<(String, Collation), String> {
        let (text, data_type) = (self.text, expr.data_type());
        let own = own_collation(&data_type, is_ordered);
        let mut number = Vec::new();
        let is_number = canonical(text.trim().as_bytes(), b'.', &mut number).is_ok();
        let has_leading_zero = matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]);
        let is_plain_number = is_number && !self.is_quoted && !has_leading_zero;
        Ok(match (&data_type, own) {
            _ if text.is_empty() => (text, own),
            // Files often store numbers as strings, and `qty>5` asks for a number.
            (DataType::String, _) if is_plain_number && !is_made_a_string(expr) => (text, Collation::Text),
            (_, Collation::Ordinal(domain)) if parse_ordinal(text.as_bytes(), domain).is_some() => (text, own),
            // It has more decimals or more digits than the type, as 2.5 has for an integer.
            _ if data_type.is_numeric() && is_number => {
                (String::from_utf8_lossy(&number).into_owned(), Collation::Number)
            }
            (_, Collation::Ordinal(domain)) => {
                return Err(format!("{expr} is {data_type}, and {} is not {}", quoted(&text), expected_in(domain)));
            }
            _ => (text, own),
        })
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
    let value = value.map_err(|expected| Failure::usage(format!("--where: {} is not {expected}", quoted(literal))))?;
    Ok(value.map(|value| String::from_utf8_lossy(&value).into_owned()).unwrap_or_default())
}

/// Whether a bare word on the right of a condition names a column. A number never does. In an equality, neither does a
/// word that differs from the column's name in case: `country=ID`.
fn names_a_column(catalog: &Catalog, word: &WrittenExpr, is_equality: bool) -> bool {
    let is_bare = word.table.is_none() && word.wrappers.is_empty();
    let found = catalog.candidates(0..catalog.tables.len(), &word.column);
    if is_bare {
        !is_number(word.column.name.as_bytes())
            && found.iter().any(|&column| !is_equality || catalog.name_of(column) == word.column.name)
    } else {
        !found.is_empty()
    }
}

/// `due+1`, unless a column has that very name.
fn is_arithmetic(catalog: &Catalog, word: &WrittenExpr) -> bool {
    let is_column = |name: &str| {
        let column = ColumnName { name: name.trim().to_owned(), position: None };
        names_a_column(catalog, &WrittenExpr { column, table: None, wrappers: Vec::new() }, false)
    };
    let name = &word.column.name;
    !is_column(name) && name.split(['+', '-', '*', '/']).any(is_column)
}
