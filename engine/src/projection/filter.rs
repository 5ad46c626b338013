//! The tests of `--where`.

use std::cmp::Ordering;

use tenon_model::{Condition, Failure, Operand, Result, Rule, Scan, quoted};
use tenon_scalar::{Buffer, Collation, RuleChain};

use super::rows::{Rows, Unreadable, compared};

pub struct Test {
    passes: [bool; 3],
    left: Column,
    right: Comparand,
}

enum Comparand {
    /// As a column would give it. `None` for null.
    Literal(Option<Vec<u8>>),
    Column(Column),
}

/// Reads a column's values in the form in which their bytes are compared.
struct Column {
    index: usize,
    rules: RuleChain,
    /// `None` if only equality matters.
    collation: Option<Collation>,
    scratch: Vec<u8>,
    sortable: Buffer,
}

impl Column {
    fn new(index: usize, rules: &[Rule], collation: Option<Collation>) -> Result<Self> {
        Ok(Column { index, rules: RuleChain::new(rules)?, collation, scratch: Vec::new(), sortable: Buffer::default() })
    }

    #[inline(always)]
    fn read<'a>(&'a mut self, scan: &Scan, rows: &'a impl Rows, row: usize) -> Result<Option<&'a [u8]>, Unreadable> {
        let Some(value) = compared(scan, rows, rows.value(row, self.index, &mut self.scratch)) else { return Ok(None) };
        let value = self.rules.apply(value, rows.empty_is_null()).map_err(|expected| (self.index, expected))?;
        Ok(value.map(|value| comparable(value.bytes(), self.collation, &mut self.sortable)))
    }
}

#[inline(always)]
fn comparable<'a>(text: &'a [u8], collation: Option<Collation>, sortable: &'a mut Buffer) -> &'a [u8] {
    let Some(collation) = collation else { return text };
    sortable.clear();
    collation.write(text, false, sortable);
    sortable
}

impl Test {
    pub fn new(Condition { column, rules, passes, operand }: &Condition) -> Result<Self> {
        let collation = (passes[0] != passes[2]).then(|| Collation::after(rules));
        let right = match operand {
            Operand::Literal(text) => {
                let literal = read_literal(text, rules)?;
                Comparand::Literal(literal.map(|text| comparable(&text, collation, &mut Buffer::default()).to_vec()))
            }
            Operand::Column { column, rules } => Comparand::Column(Column::new(*column, rules, collation)?),
        };
        Ok(Test { passes: *passes, left: Column::new(*column, rules, collation)?, right })
    }

    /// Null meets no comparison, but equals the empty literal.
    #[inline]
    pub fn admits(&mut self, scan: &Scan, rows: &impl Rows, row: usize) -> Result<bool, Unreadable> {
        let order = match (self.left.read(scan, rows, row)?, &mut self.right) {
            (None | Some([]), Comparand::Literal(None)) => Some(Ordering::Equal),
            (Some(_), Comparand::Literal(None)) => Some(Ordering::Greater),
            (value, Comparand::Literal(Some(literal))) => value.map(|value| value.cmp(literal)),
            (value, Comparand::Column(other)) => {
                value.zip(other.read(scan, rows, row)?).map(|(value, other)| value.cmp(other))
            }
        };
        Ok(order.is_some_and(|order| self.passes[(order as i8 + 1) as usize]))
    }
}

/// The literal is spelled like a value that `rules` read, but is already the part that is compared.
fn read_literal(literal: &str, rules: &[Rule]) -> Result<Option<Vec<u8>>> {
    let spelling = rules.iter().filter_map(|rule| match rule {
        Rule::Substr { .. } | Rule::Regex(_) | Rule::Trim => None,
        Rule::Date { format, .. } => Some(Rule::Date { format: format.clone(), standard: true }),
        Rule::Number { .. } if !literal.contains(',') => Some(Rule::Number { decimal_mark: b'.' }),
        other => Some(other.clone()),
    });
    let mut spelling = RuleChain::new(&spelling.collect::<Vec<_>>())?;
    if literal.is_empty() {
        return Ok(None);
    }
    let value = spelling.apply(literal.as_bytes().into(), true);
    let value = value.map_err(|expected| Failure::usage(format!("--where: {} is not {expected}", quoted(literal))))?;
    Ok(value.map(|value| value.to_vec()))
}
