//! From `--on` and its companions to each side's key.

use tenon_engine::{ColumnRef, Inspected};
use tenon_model::{Failure, KeyOptions, KeyPart, KeySpec, ReadOptions, Result, Rule, Side, Sides};

use super::syntax::{Expression, parse_pairs};

/// The key as written, before the inputs' columns are known.
pub struct WrittenKey {
    parts: Vec<Sides<Expression>>,
    options: KeyOptions,
}

pub struct Key {
    pub specs: Sides<KeySpec>,
    pub pairs: Vec<ColumnPair>,
}

/// A left and a right column that are compared.
pub struct ColumnPair {
    pub columns: Sides<usize>,
    /// The right column is compared as it stands, so the output does not need it.
    pub right_is_redundant: bool,
}

impl WrittenKey {
    pub fn parse(options: &KeyOptions) -> Result<Self> {
        let mut parts = parse_pairs("--on", &options.on)?;
        for part in &mut parts {
            for side in Side::BOTH {
                if typing_rule(&part[side].rules).is_none() {
                    let inherited = typing_rule(&part[side.other()].rules).map(inherit);
                    part[side].rules.extend(inherited);
                }
            }
        }
        Ok(WrittenKey { parts, options: options.clone() })
    }

    pub fn columns(&self, side: Side) -> Vec<ColumnRef> {
        self.parts.iter().map(|part| part[side].column.clone()).collect()
    }

    pub fn resolve(&self, inputs: &Sides<Inspected>, reading: &Sides<ReadOptions>) -> Result<Key> {
        let pairs = self.parts.iter().map(|part| {
            let columns = Sides::try_from_fn(|side| find_column(&inputs[side], &part[side].column))?;
            Ok(ColumnPair { columns, right_is_redundant: part.right.rules.is_empty() })
        });
        let pairs: Vec<ColumnPair> = pairs.collect::<Result<_>>()?;
        let specs = Sides::from_fn(|side| {
            let parts = self.parts.iter().zip(&pairs);
            let parts = parts.map(|(part, pair)| KeyPart {
                column: pair.columns[side],
                rules: self.with_switches(&part[side].rules),
            });
            KeySpec {
                parts: parts.collect(),
                nulls: reading[side].nulls.clone(),
                nulls_equal: self.options.nulls_equal,
            }
        });
        Ok(Key { specs, pairs })
    }

    /// Adds the rules of `--trim`, `--ignore-case` and `--numeric`. A number or a date has no need of them.
    fn with_switches(&self, rules: &[Rule]) -> Vec<Rule> {
        let KeyOptions { trim, ignore_case, numeric, .. } = self.options;
        let switches = [(trim, Rule::Trim), (ignore_case, Rule::Lower), (numeric, Rule::Number { decimal_mark: b'.' })];
        let added = switches.into_iter().filter(|(on, _)| *on && typing_rule(rules).is_none());
        rules.iter().cloned().chain(added.map(|(_, rule)| rule)).collect()
    }
}

pub fn find_column(input: &Inspected, column: &ColumnRef) -> Result<usize> {
    input.columns.find(column).map_err(|cause| Failure::usage(format!("{} {cause}", input.name)))
}

fn typing_rule(rules: &[Rule]) -> Option<&Rule> {
    rules.iter().rfind(|rule| matches!(rule, Rule::Number { .. } | Rule::Date { .. }))
}

/// The side without a format of its own may have the same one, or be in ISO form.
fn inherit(rule: &Rule) -> Rule {
    match rule {
        Rule::Date { format, .. } => Rule::Date { format: format.clone(), standard: true },
        other => other.clone(),
    }
}
