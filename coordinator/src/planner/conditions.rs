//! From `--where` to the conditions that each table's scan tests.

use tenon_model::{ColumnRef, Condition, Failure, Operand, Result, quoted};
use tenon_scalar::is_number;

use super::keys::share_type;
use super::syntax::{Comparison, Expression};
use super::tables::Tables;

/// The conditions of each table. One on `left.qty` is for that table alone, whichever table it was given for.
pub fn resolve(tables: &Tables) -> Result<Vec<Vec<Condition>>> {
    let mut all = vec![Vec::new(); tables.inspected.len()];
    for (given_for, spec) in tables.spec.tables.iter().enumerate() {
        for text in &spec.filters {
            let Comparison { mut expression, passes, literal, other } = tables.syntax.comparison(text)?;
            let table = expression.table.unwrap_or(given_for);
            let column = tables.column_of(table, &expression.column)?.index;
            let is_equality = passes[0] == passes[2];
            if !is_equality && other.as_ref().is_some_and(|other| is_arithmetic(tables, other)) {
                return Err(Failure::usage(format!(
                    "--where {}: arithmetic is not supported; put a value that only looks like it in quotes",
                    quoted(text)
                )));
            }
            let operand = match other.filter(|other| names_a_column(tables, other, is_equality)) {
                None => Operand::Literal(literal),
                Some(mut other) => {
                    let found = tables
                        .column_of(table, &other.column)
                        .ok()
                        .filter(|_| other.table.is_none_or(|own| own == table));
                    let found = found.ok_or_else(|| {
                        Failure::usage(format!(
                            "--where {}: {} is a column of another table, and a condition reads one table; put it in \
                             quotes to compare with the word",
                            quoted(text),
                            quoted(&literal)
                        ))
                    })?;
                    share_type(&mut [&mut expression, &mut other]);
                    Operand::Column { column: found.index, rules: other.rules }
                }
            };
            let condition = Condition { column, rules: expression.rules, passes, operand };
            if !all[table].contains(&condition) {
                all[table].push(condition);
            }
        }
    }
    Ok(all)
}

/// A number is always a value. So is a word that `=` compares if it has another case than the column: `country=ID`.
fn names_a_column(tables: &Tables, word: &Expression, is_equality: bool) -> bool {
    let is_bare = word.table.is_none() && word.rules.is_empty();
    let found = tables.candidates(0..tables.inspected.len(), &word.column);
    if is_bare {
        !is_number(word.column.name.as_bytes())
            && found.iter().any(|&column| !is_equality || tables.name_of(column) == word.column.name)
    } else {
        !found.is_empty()
    }
}

/// `due+1`, unless a column has that very name.
fn is_arithmetic(tables: &Tables, word: &Expression) -> bool {
    let is_column = |name: &str| {
        let column = ColumnRef { name: name.trim().to_owned(), position: None };
        names_a_column(tables, &Expression { column, table: None, rules: Vec::new() }, false)
    };
    let name = &word.column.name;
    !is_column(name) && name.split(['+', '-', '*', '/']).any(is_column)
}
