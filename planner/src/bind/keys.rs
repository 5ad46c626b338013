//! From `--on`, `--by` and their companions to the terms of keys.

use tenon_model::{
    AsOf, ColumnId, ColumnName, Domain, Failure, Function, JoinSpec, KeyOptions, Result, Side, Sides, quoted,
};
use tenon_scalar::tolerance;

use super::catalog::{Catalog, Term};
use crate::syntax::{OptionParser, Wrapper, WrittenExpr, WrittenOrder};

/// A join's keys as written, before the tables' columns are known.
pub struct WrittenKeys {
    pub parts: Vec<Sides<WrittenExpr>>,
    pub as_of: Option<(Sides<WrittenExpr>, AsOf)>,
}

pub struct BoundKeys {
    pub parts: Vec<Sides<Term>>,
    /// The right columns that are compared as they stand, so that the output does not need them.
    pub redundant: Vec<Sides<ColumnId>>,
    pub as_of: Option<(Sides<Term>, AsOf)>,
}

impl WrittenKeys {
    pub fn parse(syntax: &OptionParser, join: &JoinSpec) -> Result<Self> {
        let has_key = !join.keys.on.is_empty() || join.as_of.is_none();
        let mut parts = if has_key { syntax.pairs("--on", &join.keys.on)? } else { Vec::new() };
        parts.iter_mut().for_each(|part| share_type(&mut [&mut part.left, &mut part.right]));
        let Some(options) = &join.as_of else { return Ok(WrittenKeys { parts, as_of: None }) };

        let Ok([mut times]) = <[_; 1]>::try_from(syntax.pairs("--asof", &options.on)?) else {
            return Err(Failure::usage("--asof takes one pair of columns"));
        };
        share_type(&mut [&mut times.left, &mut times.right]);
        let unreadable = |text| {
            Failure::usage(format!("--tolerance {} is not a number, or a time such as 5m or '2 days'", quoted(text)))
        };
        let tolerance = options
            .tolerance
            .as_deref()
            .map_or(Ok(u128::MAX), |text| tolerance(text).ok_or_else(|| unreadable(text)))?;
        Ok(WrittenKeys { parts, as_of: Some((times, AsOf { direction: options.direction, tolerance })) })
    }

    /// The names of one side's columns.
    pub fn columns(&self, side: Side) -> Vec<ColumnName> {
        self.parts
            .iter()
            .chain(self.as_of.as_ref().map(|(times, _)| times))
            .map(|pair| pair[side].column.clone())
            .collect()
    }

    /// `earlier` are the keys of the joins before this one.
    pub fn bind(&self, catalog: &Catalog, options: &KeyOptions, earlier: &[BoundKeys]) -> Result<BoundKeys> {
        let right = earlier.len() + 1;
        let terms = |pair: &Sides<WrittenExpr>| {
            let name = &pair.left.column;
            let left = match pair.left.table {
                Some(table) if table >= right => {
                    return Err(Failure::usage(format!("{} is joined only later", catalog.spec.label(table))));
                }
                Some(table) => table,
                None if name.position.is_some() => 0,
                None => sole_table(catalog, &catalog.candidates(0..right, name), earlier, &name.name)?.unwrap_or(0),
            };
            Ok(Sides { left: catalog.term(left, &pair.left)?, right: catalog.term(right, &pair.right)? })
        };
        let mut parts: Vec<Sides<Term>> = self.parts.iter().map(terms).collect::<Result<_>>()?;
        let bare = parts.iter().filter(|part| part.right.wrappers.is_empty());
        let redundant = bare.map(|part| Sides::from_fn(|side| part[side].column)).collect();
        for part in &mut parts {
            Side::BOTH.into_iter().for_each(|side| loosen(&mut part[side], options, catalog));
        }
        let as_of = self.as_of.as_ref().map(|(times, as_of)| terms(times).map(|times| (times, *as_of))).transpose()?;
        Ok(BoundKeys { parts, redundant, as_of })
    }
}

impl BoundKeys {
    /// The right key column that a row without a left side shows in the place of `left`.
    pub fn partner_of(&self, left: ColumnId) -> Option<ColumnId> {
        self.parts.iter().find(|part| part.left.column == left).map(|part| part.right.column)
    }
}

/// The one table that has a bare name, not counting the copies of a key that the output leaves out.
pub fn sole_table(catalog: &Catalog, found: &[ColumnId], keys: &[BoundKeys], name: &str) -> Result<Option<usize>> {
    let is_copy = |column: &&ColumnId| {
        keys.iter().flat_map(|key| &key.redundant).any(|pair| pair.right == **column && found.contains(&pair.left))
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
pub fn loosen(term: &mut Term, options: &KeyOptions, catalog: &Catalog) {
    if term.wrappers.iter().any(Wrapper::gives_type) {
        return;
    }
    let has_spelling = Domain::of(&catalog.expr(term).data_type()).is_none();
    let switches = [
        (options.trim && has_spelling, Function::Trim),
        (options.ignore_case && has_spelling, Function::Lower),
        (options.numeric, Function::Number { decimal_mark: b'.' }),
    ];
    term.wrappers.extend(switches.into_iter().filter(|(is_on, _)| *is_on).map(|(_, function)| Wrapper::Call(function)));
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
