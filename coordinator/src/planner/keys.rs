//! From `--on`, `--by`, `--asof` and their companions to keys.

use tenon_formats::sample;
use tenon_model::{
    AsOf, Failure, JoinSpec, KeyOptions, KeyPart, KeySpec, Result, Rule, SampleSize, Side, Sides, TimeKind, quoted,
};
use tenon_scalar::{instant, is_number, tolerance};

use super::syntax::{Expression, Syntax};
use super::tables::{Column, Tables, Term};

const TIME_SAMPLE: SampleSize = SampleSize { stretches: 1, bytes_each: 8 << 10 };

/// A link's key as written, before the tables' columns are known.
pub struct WrittenKey {
    pub parts: Vec<Sides<Expression>>,
    pub as_of: Option<(Sides<Expression>, AsOf)>,
}

pub struct Key {
    pub parts: Vec<Sides<Term>>,
    /// The right columns that are compared as they stand, so that the output does not need them.
    pub redundant: Vec<Sides<Column>>,
    pub as_of: Option<(Sides<Term>, AsOf)>,
    /// What the times of an as-of join are, unless the samples hold none.
    pub time_kind: Option<TimeKind>,
    pub nulls_equal: bool,
}

impl WrittenKey {
    pub fn parse(syntax: &Syntax, link: &JoinSpec) -> Result<Self> {
        let has_key = !link.keys.on.is_empty() || link.as_of.is_none();
        let mut parts = if has_key { syntax.pairs("--on", &link.keys.on)? } else { Vec::new() };
        parts.iter_mut().for_each(|part| share_type(&mut [&mut part.left, &mut part.right]));
        let as_of = link.as_of.as_ref().map(|options| {
            let Ok([mut times]) = <[_; 1]>::try_from(syntax.pairs("--asof", &options.on)?) else {
                return Err(Failure::usage("--asof takes one pair of columns"));
            };
            share_type(&mut [&mut times.left, &mut times.right]);
            let unreadable = |text| {
                Failure::usage(format!(
                    "--tolerance {} is not a number, or a time such as 5m or '2 days'",
                    quoted(text)
                ))
            };
            let tolerance = options
                .tolerance
                .as_deref()
                .map_or(Ok(u128::MAX), |text| tolerance(text).ok_or_else(|| unreadable(text)))?;
            Ok((times, AsOf { direction: options.direction, tolerance }))
        });
        Ok(WrittenKey { parts, as_of: as_of.transpose()? })
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Sides<Expression>> {
        self.parts.iter().chain(self.as_of.as_ref().map(|(times, _)| times))
    }

    /// `earlier` are the keys of the links before this one.
    pub fn resolve(&self, tables: &Tables, options: &KeyOptions, earlier: &[Key]) -> Result<Key> {
        let right = earlier.len() + 1;
        let terms = |pair: &Sides<Expression>| {
            let left = match pair.left.table {
                Some(table) if table >= right => {
                    return Err(Failure::usage(format!("{} is joined only later", tables.spec.label(table))));
                }
                Some(table) => table,
                None if pair.left.column.position.is_some() => 0,
                None => sole_table(
                    tables,
                    &tables.candidates(0..right, &pair.left.column),
                    earlier,
                    &pair.left.column.name,
                )?
                .unwrap_or(0),
            };
            Ok(Sides { left: tables.term(left, &pair.left)?, right: tables.term(right, &pair.right)? })
        };
        let mut parts: Vec<Sides<Term>> = self.parts.iter().map(terms).collect::<Result<_>>()?;
        let bare = parts.iter().filter(|part| part.right.rules.is_empty());
        let redundant = bare.map(|part| Sides::from_fn(|side| part[side].column)).collect();
        for part in &mut parts {
            Side::BOTH.into_iter().try_for_each(|side| finish_key_term(&mut part[side], options, tables))?;
        }
        let as_of = self.as_of.as_ref().map(|(times, as_of)| terms(times).map(|times| (times, *as_of))).transpose()?;
        let time_kind = as_of.as_ref().map_or(Ok(None), |(times, _)| shared_time_kind(tables, times))?;
        Ok(Key { parts, redundant, as_of, time_kind, nulls_equal: options.nulls_equal })
    }
}

/// A number could count seconds, milliseconds or days, or spell 20240301, so it is never compared with a date.
fn shared_time_kind(tables: &Tables, times: &Sides<Term>) -> Result<Option<TimeKind>> {
    let kinds = Sides::from_fn(|side| {
        let table = times[side].column.table;
        let scan =
            tables.scan(table, KeySpec { parts: vec![key_part(&times[side], false)], nulls_equal: false }, Vec::new());
        let (mut numbers, mut dates) = (0, 0);
        sample(tables.store, &scan, &tables.inspected[table].files, TIME_SAMPLE, 0, |time| {
            if is_number(time) {
                numbers += 1;
            } else if instant(time, Some(TimeKind::Date)).is_ok() {
                dates += 1;
            }
        });
        (numbers + dates > 0).then_some(if numbers > dates { TimeKind::Number } else { TimeKind::Date })
    });
    let numeric = Side::BOTH.into_iter().find(|&side| kinds[side] == Some(TimeKind::Number));
    match numeric.filter(|side| kinds[side.other()] == Some(TimeKind::Date)) {
        None => Ok(kinds.left.or(kinds.right)),
        Some(side) => {
            let [numbers, dates] = [side, side.other()].map(|side| tables.name_of(times[side].column));
            Err(Failure::usage(format!(
                "--asof compares the numbers in {} with the dates in {}; say what the numbers mean, as in \
                 date({numbers},'%s') for seconds since 1970 or date({numbers},'%Y%m%d')",
                quoted(&numbers),
                quoted(&dates)
            )))
        }
    }
}

impl Key {
    pub fn spec(&self, side: Side) -> KeySpec {
        let parts = self.parts.iter().map(|part| key_part(&part[side], false));
        let time = self.as_of.iter().map(|(times, _)| {
            // Here it only matters whether the time is null, so the rules after the last that can make it so are left out.
            let Term { column, rules } = &times[side];
            let can_give_null = |rule: &Rule| matches!(rule, Rule::Trim | Rule::Substr { .. } | Rule::Regex(_));
            let needed = rules.iter().rposition(can_give_null).map_or(0, |last| last + 1);
            key_part(&Term { column: *column, rules: rules[..needed].to_vec() }, true)
        });
        KeySpec { parts: parts.chain(time).collect(), nulls_equal: self.nulls_equal }
    }
}

pub fn key_part(term: &Term, only_if_null: bool) -> KeyPart {
    KeyPart { column: term.column.index, rules: term.rules.clone(), only_if_null }
}

/// The one table that has a bare name, not counting the copies of a key that the output leaves out.
pub fn sole_table(tables: &Tables, found: &[Column], keys: &[Key], name: &str) -> Result<Option<usize>> {
    let is_copy = |column: &&Column| {
        keys.iter().flat_map(|key| &key.redundant).any(|pair| pair.right == **column && found.contains(&pair.left))
    };
    let mut owners = found.iter().filter(|column| !is_copy(column)).map(|column| column.table);
    let first = owners.next();
    match (first, owners.find(|&table| Some(table) != first)) {
        (Some(first), Some(second)) => {
            let [first, second] = [first, second].map(|table| tables.spec.label(table));
            Err(Failure::usage(format!(
                "more than one table has a column {}; write {first}.{name} or {second}.{name}",
                quoted(name)
            )))
        }
        _ => Ok(first),
    }
}

/// Adds the rules of `--trim`, `--ignore-case` and `--numeric`, of which a number or a date has no need.
pub fn finish_key_term(term: &mut Term, options: &KeyOptions, tables: &Tables) -> Result<()> {
    if typing_rule(&term.rules).is_none() {
        let switches = [
            (options.trim, Rule::Trim),
            (options.ignore_case, Rule::Lower),
            (options.numeric, Rule::Number { decimal_mark: b'.' }),
        ];
        term.rules.extend(switches.into_iter().filter(|(on, _)| *on).map(|(_, rule)| rule));
    }
    let table = &tables.inspected[term.column.table];
    if table.type_of(term.column.index).is_floating() && typing_rule(&term.rules).is_none() {
        let name = tables.name_of(term.column);
        return Err(Failure::usage(format!(
            "{} has {} as floating point, which has no one spelling; compare it with number({name})",
            table.name,
            quoted(&name)
        )));
    }
    Ok(())
}

/// `number` or `date` on one side of `=` applies to all.
pub fn share_type(expressions: &mut [&mut Expression]) {
    let shared = expressions.iter().find_map(|expression| typing_rule(&expression.rules)).map(|rule| match rule {
        // A side without a format of its own may have the same one, or be in ISO form.
        Rule::Date { format, .. } => Rule::Date { format: format.clone(), standard: true },
        other => other.clone(),
    });
    for expression in expressions.iter_mut().filter(|expression| typing_rule(&expression.rules).is_none()) {
        expression.rules.extend(shared.clone());
    }
}

fn typing_rule(rules: &[Rule]) -> Option<&Rule> {
    rules.iter().rfind(|rule| matches!(rule, Rule::Number { .. } | Rule::Date { .. }))
}
