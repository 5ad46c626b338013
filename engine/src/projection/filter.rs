//! Tests a predicate. Both operands are encoded in its collation, as keys or sort keys, and compared as bytes.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::{Array, Decimal128Array};
use tenon_model::{Collation, Comparison, Domain, Expr, Failure, Predicate, Remedy, Result, quoted};
use tenon_scalar::{
    Buffer, expected_in, is_null_word, is_number_sort_key, is_quantity, parse_ordinal, retain_without_branching,
    write_ordinal_key, write_sort_key,
};

use super::encoder::{Encoder, Evaluated};
use crate::expr::evaluate::Evaluator;
use crate::expr::program::{NodeId, Program};
use crate::expr::rows::Rows;

pub struct Filter<'a> {
    predicate: &'a Predicate,
    left: Encoder<'a>,
    right: RightOperand<'a>,
}

enum RightOperand<'a> {
    /// Equal to null and to empty text, and below all else.
    Empty,
    Encoded(Vec<u8>),
    /// The left operand's node gives ordinals too, so nothing has to be encoded.
    Ordinal {
        left: NodeId,
        literal: i128,
    },
    Column(Encoder<'a>),
}

impl<'a> Filter<'a> {
    pub fn new(predicate: &'a Predicate, program: &mut Program) -> Result<Self> {
        let Predicate { left, comparison, right, collation } = predicate;
        let is_empty = matches!(right, Expr::Literal(text) if text.is_empty());
        let mut encoder = |expr: &Expr| {
            if comparison.is_equality() || is_empty {
                Encoder::key(expr, *collation, program)
            } else {
                Encoder::sort_key(expr, *collation, false, program)
            }
        };
        let left = encoder(left);
        let right = match right {
            _ if is_empty => RightOperand::Empty,
            Expr::Literal(text) => match (&left, *collation) {
                (
                    &(Encoder::OrdinalKey { ordinals, text: None, .. } | Encoder::OrdinalSortKey { ordinals, .. }),
                    Collation::Ordinal(domain),
                ) => RightOperand::Ordinal { left: ordinals, literal: literal_ordinal(text, domain)? },
                _ => RightOperand::Encoded(encode_literal(text, predicate)?),
            },
            column => RightOperand::Column(encoder(column)),
        };
        Ok(Filter { predicate, left, right })
    }

    /// Drops the rows that fail from the selection, and returns how many those are.
    pub fn apply(&self, evaluator: &mut Evaluator, rows: &impl Rows) -> Result<u64> {
        let right = if let RightOperand::Column(encoder) = &self.right { Some(encoder) } else { None };
        let nodes = [self.left.node(), right.and_then(Encoder::node)];
        nodes.iter().flatten().try_for_each(|&node| evaluator.evaluate(node, rows))?;

        let mut selected = std::mem::take(&mut evaluator.selected);
        let before = selected.len();
        let (input, comparison) = (Evaluated { evaluator, rows, table: 0 }, self.predicate.comparison);
        let null_words = match (&self.left, &self.right) {
            (_, &RightOperand::Ordinal { left, literal }) => {
                retain_by_ordinal(evaluator.column(left).array().as_primitive(), comparison, literal, &mut selected);
                Vec::new()
            }
            (&Encoder::OrdinalKey { ordinals, text: None, .. }, RightOperand::Empty) => {
                let (ordinals, admits) = (
                    evaluator.column(ordinals).array(),
                    [Ordering::Equal, Ordering::Greater].map(|order| comparison.admits(order)),
                );
                let nulls = ordinals.nulls();
                retain_without_branching(&mut selected, 0, |row| {
                    admits[usize::from(nulls.is_none_or(|nulls| nulls.is_valid(row as usize)))]
                });
                Vec::new()
            }
            _ => self.retain_passing(&input, right, &mut selected),
        };
        let filtered = before - selected.len() - null_words.len();
        evaluator.selected = selected;
        for (row, operand, word) in null_words {
            let node = nodes[operand].expect("the word is a column's");
            evaluator.reject(
                node,
                rows,
                row,
                "would count as greater than every number and date",
                Some(Remedy::DeclareNull(word)),
            );
        }
        Ok(filtered as u64)
    }

    /// Also drops, and returns, the rows that would pass only because a word such as `NA` sorts after a quantity. Each
    /// comes with the operand that holds the word, and the word.
    fn retain_passing<R: Rows>(
        &self,
        input: &Evaluated<R>,
        right: Option<&Encoder>,
        selected: &mut Vec<u32>,
    ) -> Vec<(usize, usize, String)> {
        let Predicate { comparison, collation, .. } = *self.predicate;
        let operands = [Some(self.left.bind(input)), right.map(|encoder| encoder.bind(input))];
        let [Some(left), right] = &operands else { unreachable!("there is a left operand") };
        let may_meet_quantities = collation == Collation::Text
            && !comparison.is_equality()
            && !matches!(&self.predicate.right, Expr::Literal(text) if !is_quantity(text.as_bytes()));
        let (mut ours, mut theirs, mut scratch) = (Buffer::default(), Buffer::default(), Vec::new());
        if let RightOperand::Encoded(literal) = &self.right {
            theirs.extend(literal);
        }
        let (mut kept, mut null_words) = (0, Vec::new());
        for index in 0..selected.len() {
            let row = selected[index] as usize;
            ours.clear();
            let is_present = left.write(row, &mut scratch, &mut ours);
            let order = match (&self.right, right) {
                (RightOperand::Empty, _) if is_present && !ours.is_empty() => Ordering::Greater,
                (RightOperand::Empty, _) => Ordering::Equal,
                _ if !is_present => continue,
                (_, None) => ours.cmp(&theirs),
                (_, Some(right)) => {
                    theirs.clear();
                    if !right.write(row, &mut scratch, &mut theirs) {
                        continue;
                    }
                    ours.cmp(&theirs)
                }
            };
            if !comparison.admits(order) {
                continue;
            }
            let greater = usize::from(order.is_lt());
            if may_meet_quantities
                && !is_number_sort_key([&ours, &theirs][greater])
                && let Some(operand) = &operands[greater]
                && let Some(word) =
                    operand.column.operand(input.rows, row, &mut scratch).filter(|text| is_null_word(text))
                && operands[1 - greater].as_ref().is_none_or(|lesser| {
                    lesser.column.operand(input.rows, row, &mut Vec::new()).is_some_and(|text| is_quantity(&text))
                })
            {
                null_words.push((row, greater, String::from_utf8_lossy(&word).into_owned()));
                continue;
            }
            selected[kept] = row as u32;
            kept += 1;
        }
        selected.truncate(kept);
        null_words
    }
}

fn retain_by_ordinal(ordinals: &Decimal128Array, comparison: Comparison, literal: i128, selected: &mut Vec<u32>) {
    let admits = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| comparison.admits(order));
    let values = &ordinals.values()[..];
    retain_without_branching(selected, 0, |row| admits[(values[row as usize].cmp(&literal) as i8 + 1) as usize]);
    if let Some(nulls) = ordinals.nulls() {
        retain_without_branching(selected, 0, |row| nulls.is_valid(row as usize));
    }
}

fn literal_ordinal(text: &str, domain: Domain) -> Result<i128> {
    parse_ordinal(text.as_bytes(), domain)
        .ok_or_else(|| Failure::usage(format!("{} is not {}", quoted(text), expected_in(domain))))
}

fn encode_literal(text: &str, Predicate { comparison, collation, .. }: &Predicate) -> Result<Vec<u8>> {
    let mut out = Buffer::default();
    match (*collation, comparison.is_equality()) {
        // An order in such a collation is tested on the ordinals themselves.
        (Collation::Ordinal(domain), _) => write_ordinal_key(literal_ordinal(text, domain)?, domain, &mut out),
        (_, true) => out.extend(text.as_bytes()),
        (collation, false) => write_sort_key(text.as_bytes(), collation, false, &mut out),
    }
    Ok(out.into_vec())
}
