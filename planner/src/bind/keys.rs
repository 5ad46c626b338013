//! From `--on`, `--by` and their companions to the terms of keys.

use tenon_model::{AsOf, AsOfOptions, ColumnId, Domain, Expr, Failure, Function, KeyOptions, Result, Sides, quoted};
use tenon_scalar::tolerance;

use super::catalog::{Catalog, Term};
use crate::syntax::{OptionParser, Wrapper, WrittenExpr, WrittenOrder};

/// The parts of a join's key that are in the short form.
pub struct BoundKeys {
    pub parts: Vec<Sides<Term>>,
}

/// One item of `--on` or of `--asof`, in its short form.
pub fn parse_pairs(syntax: &OptionParser, option: &'static str, item: &str) -> Result<Vec<Sides<WrittenExpr>>> {
    let mut pairs = syntax.pairs(option, item)?;
    pairs.iter_mut().for_each(|pair| share_type(&mut [&mut pair.left, &mut pair.right]));
    Ok(pairs)
}

pub fn parse_as_of(syntax: &OptionParser, options: &AsOfOptions) -> Result<(Sides<WrittenExpr>, AsOf)> {
    let Ok([times]) = <[_; 1]>::try_from(parse_pairs(syntax, "--asof", &options.on)?) else {
        return Err(Failure::usage("--asof takes one pair of columns"));
    };
    let unreadable = |text| {
        Failure::usage(format!("--tolerance {} is not a number, or a time such as 5m or '2 days'", quoted(text)))
    };
    let tolerance =
        options.tolerance.as_deref().map_or(Ok(u128::MAX), |text| tolerance(text).ok_or_else(|| unreadable(text)))?;
    Ok((times, AsOf { direction: options.direction, tolerance }))
}

/// `earlier` are the keys of the joins before this one.
pub fn bind_pair(catalog: &Catalog, pair: &Sides<WrittenExpr>, earlier: &[BoundKeys]) -> Result<Sides<Term>> {
    let (right, name) = (earlier.len() + 1, &pair.left.column);
    let left = match pair.left.table {
        Some(table) if table >= right => {
            return Err(Failure::usage(format!("{} is joined only later", catalog.spec.label(table))));
        }
        Some(table) => table,
        None if name.position.is_some() => 0,
        None => sole_table(catalog, &catalog.candidates(0..right, name), earlier, &name.name)?.unwrap_or(0),
    };
    Ok(Sides { left: catalog.term(left, &pair.left)?, right: catalog.term(right, &pair.right)? })
}

impl BoundKeys {
    /// The right columns that are compared as they stand, so that the output does not need them.
    pub fn redundant(&self) -> impl Iterator<Item = Sides<ColumnId>> {
        self.parts
            .iter()
            .filter(|part| part.right.wrappers.is_empty())
            .map(|part| Sides::from_fn(|side| part[side].column))
    }

    /// The right key column that a row without a left side shows in the place of `left`.
    pub fn partner_of(&self, left: ColumnId) -> Option<ColumnId> {
        self.parts.iter().find(|part| part.left.column == left).map(|part| part.right.column)
    }
}

/// The one table that has a bare name, not counting the copies of a key that the output leaves out.
pub fn sole_table(catalog: &Catalog, found: &[ColumnId], keys: &[BoundKeys], name: &str) -> Result<Option<usize>> {
    let is_copy = |column: &&ColumnId| {
        keys.iter().flat_map(BoundKeys::redundant).any(|pair| pair.right == **column && found.contains(&pair.left))
    };
    let mut owners = found.iter().filter(|column| !is_copy(column)).map(|column| column.table);
    let first = owners.next();
    match (first, owners.find(|&table| Some(table) != first)) {
        (Some(first), Some(second)) => {
            let [first, second] = [first, second].map(|table| catalog.spec.label(table));
            Err(Failure::usage(format!(
                "more than one table has a column {}; write {first}.{name} or {second}.{name}",
                quoted(name)
            )))
        }
        _ => Ok(first),
    }
}

/// Adds the functions of `--trim`, `--ignore-case` and `--numeric`. A value that is read as a type has no need of them,
/// and one that has a type of its own has no case and no spaces.
pub fn loosened(expr: Expr, options: &KeyOptions) -> Expr {
    let mut wrappers =
        std::iter::successors(Some(&expr), |own| if let Expr::Call(_, input) = own { Some(&**input) } else { None });
    if wrappers.any(|own| matches!(own, Expr::Call(Function::Number { .. } | Function::Date { .. }, _))) {
        return expr;
    }
    let has_spelling = Domain::of(&expr.data_type()).is_none();
    let switches = [
        (options.trim && has_spelling, Function::Trim),
        (options.ignore_case && has_spelling, Function::Lower),
        (options.numeric, Function::Number { decimal_mark: b'.' }),
    ];
    switches.into_iter().filter(|(is_on, _)| *is_on).fold(expr, |expr, (_, function)| expr.call(function))
}

/// `number` or `date` on one side of `=` applies to all.
pub fn share_type(expressions: &mut [&mut WrittenExpr]) {
    let typing = expressions
        .iter()
        .find_map(|written| written.wrappers.iter().rfind(|wrapper| wrapper.gives_type())?.function());
    let shared = typing.map(|function| match function {
        // A side without a format of its own may have the same one, or be in ISO form.
        Function::Date { format, .. } => Function::Date { format: format.clone(), standard: true },
        other => other.clone(),
    });
    for written in expressions.iter_mut().filter(|written| !written.wrappers.iter().any(Wrapper::gives_type)) {
        written.wrappers.extend(shared.clone().map(Wrapper::Call));
    }
}

/// The items of a group's option, such as `4=1`, with one expression for each input. A lone one stands for all.
pub fn per_input(
    syntax: &OptionParser,
    option: &'static str,
    text: Option<&str>,
    inputs: usize,
) -> Result<Vec<WrittenOrder>> {
    let mut items = text.map_or(Ok(Vec::new()), |text| syntax.orderings(option, text))?;
    for WrittenOrder { expressions, .. } in &mut items {
        if ![1, inputs].contains(&expressions.len()) {
            return Err(Failure::usage(format!(
                "{option}: = gives each input of a --reducer its own column, and there are {inputs}"
            )));
        }
        expressions.resize(inputs, expressions[0].clone());
        share_type(&mut expressions.iter_mut().collect::<Vec<_>>());
    }
    Ok(items)
}
