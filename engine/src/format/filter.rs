//! The tests of `--where`.

use std::cmp::Ordering;

use tenon_model::{Condition, Failure, Result, Rule, quoted};

use crate::buffer::Buffer;
use crate::key::{Collation, Expected, RuleChain};
use crate::short::Padded;

pub struct Test<'a> {
    pub condition: &'a Condition,
    rules: RuleChain,
    collation: Collation,
    /// As the rules give it, and in its sortable form unless only equality matters. `None` for null.
    literal: Option<Vec<u8>>,
}

impl<'a> Test<'a> {
    pub fn new(condition: &'a Condition) -> Result<Self> {
        // The literal is spelled like a value, but is already the part that is compared.
        let spelling = condition.rules.iter().filter_map(|rule| match rule {
            Rule::Substr { .. } | Rule::Regex(_) | Rule::Trim => None,
            Rule::Date { format, .. } => Some(Rule::Date { format: format.clone(), standard: true }),
            Rule::Number { .. } if !condition.literal.contains(',') => Some(Rule::Number { decimal_mark: b'.' }),
            other => Some(other.clone()),
        });
        let (mut spelling, collation) =
            (RuleChain::new(&spelling.collect::<Vec<_>>())?, Collation::after(&condition.rules));
        let literal = match condition.literal.as_bytes() {
            [] => None,
            text => spelling.apply(text.into(), true).map_err(|expected| {
                Failure::usage(format!("--where: {} is not {expected}", quoted(&condition.literal)))
            })?,
        };
        let mut sortable = Buffer::default();
        let literal = literal.map(|text| Self::comparable(condition, collation, &text, &mut sortable).to_vec());
        Ok(Test { condition, rules: RuleChain::new(&condition.rules)?, collation, literal })
    }

    #[inline]
    fn comparable<'v>(
        condition: &Condition,
        collation: Collation,
        text: &'v [u8],
        sortable: &'v mut Buffer,
    ) -> &'v [u8] {
        if condition.passes[0] == condition.passes[2] {
            return text;
        }
        sortable.clear();
        collation.write(text, false, sortable);
        sortable
    }

    /// Null meets no comparison, but equals the empty literal.
    #[inline]
    pub fn admits(
        &mut self,
        value: Option<Padded>,
        empty_is_null: bool,
        sortable: &mut Buffer,
    ) -> Result<bool, Expected> {
        let value = value.map(|value| self.rules.apply(value, empty_is_null)).transpose()?.flatten();
        let order = match (value.as_deref(), &self.literal) {
            (Some(value), Some(literal)) => {
                Self::comparable(self.condition, self.collation, value, sortable).cmp(literal)
            }
            (None | Some([]), None) => Ordering::Equal,
            (Some(_), None) => Ordering::Greater,
            (None, Some(_)) => return Ok(false),
        };
        Ok(self.condition.passes[(order as i8 + 1) as usize])
    }
}
