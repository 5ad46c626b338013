//! The leaves of conditions. Each drops the rows that fail it from a selection.

use std::cmp::Ordering;

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, ArrayRef};
use arrow_buffer::ArrowNativeType;
use tenon_model::{Collation, Comparison};
use tenon_scalar::{Padded, compare_text, is_null_word, is_quantity, retain_without_branching};

use super::addends::addends;
use super::column::Column;
use super::node::Leaf;
use super::operands::{Operand, TextOperands};
use super::ordinals::native_values;
use super::rows::Rows;
use crate::record::hash_padded;

/// A row that would pass only because a word such as `NA` sorts after a quantity.
pub struct MisplacedWord {
    pub row: usize,
    pub operand: usize,
    pub word: String,
}

/// The rows with a misplaced word are dropped too.
pub fn retain_passing(leaf: &Leaf, operands: &[Operand], selected: &mut Vec<u32>) -> Vec<MisplacedWord> {
    match (leaf, &operands[0]) {
        (&Leaf::IsNull { wanted }, Operand::Array(array)) => {
            let nulls = array.logical_nulls();
            retain(selected, |_, row| nulls.as_ref().is_some_and(|nulls| nulls.is_null(row)) == wanted);
        }
        (&Leaf::IsNull { wanted }, Operand::Text(text)) => retain(selected, |nth, _| text.get(nth).is_none() == wanted),
        (&Leaf::IsEmpty { wanted }, operand) => {
            retain(selected, |nth, _| operand.text().get(nth).is_none_or(Padded::is_empty) == wanted);
        }
        (&Leaf::Integers { comparison, literal }, operand) => {
            operands.iter().for_each(|operand| retain_valid(operand.array(), selected));
            match operand.array().data_type().primitive_width() {
                Some(4) => retain_integers::<i32>(operands, comparison, literal, selected),
                Some(8) => retain_integers::<i64>(operands, comparison, literal, selected),
                _ => retain_integers::<i128>(operands, comparison, literal, selected),
            }
        }
        (Leaf::AmongOrdinals { ordinals, wanted }, operand) => {
            retain_valid(operand.array(), selected);
            let values = &operand.array().as_primitive::<Decimal128Type>().values()[..];
            retain(selected, |_, row| ordinals.binary_search(&values[row]).is_ok() == *wanted);
        }
        (Leaf::AmongTexts { texts, wanted }, operand) => match &texts[..] {
            [(_, only)] => retain_texts(operand.text(), selected, |text| (text == only.get()) == *wanted),
            _ => retain_texts(operand.text(), selected, |text| {
                let hash = hash_padded(text);
                let candidates = &texts[texts.partition_point(|(other, _)| *other < hash)..];
                candidates.iter().take_while(|(other, _)| *other == hash).any(|(_, other)| text == other.get())
                    == *wanted
            }),
        },
        (Leaf::Matches { pattern, wanted }, operand) => {
            retain_texts(operand.text(), selected, |text| pattern.is_match(&text) == *wanted);
        }
        (&Leaf::Texts { comparison, collation }, operand) => {
            return retain_by_order([operand.text(), operands[1].text()], comparison, collation, selected);
        }
    }
    Vec::new()
}

/// Tests each entry of a column's dictionary once, in place of each row. Returns false, and drops nothing, unless the leaf
/// and the column allow that.
pub fn retain_by_dictionary(leaf: &Leaf, column: &Column, rows: &impl Rows, selected: &mut Vec<u32>) -> bool {
    let (Leaf::AmongTexts { .. } | Leaf::Matches { .. }, Some(index)) = (leaf, column.whole_input()) else {
        return false;
    };
    let dictionary = rows.text_dictionary(index).filter(|(_, entries)| 2 * entries.len() <= selected.len());
    let Some((dictionary, codes)) = dictionary.and_then(|dictionary| Some((dictionary, rows.codes(index)?))) else {
        return false;
    };
    let mut entries = Vec::from_iter(0..codes.dictionary_len as u32);
    retain_passing(leaf, &[Operand::Text(TextOperands::of_dictionary(dictionary))], &mut entries);
    // The last place is that of null, which passes neither kind of leaf.
    let mut passes = vec![false; codes.dictionary_len + 1];
    entries.into_iter().for_each(|entry| passes[entry as usize] = true);
    retain(selected, |_, row| passes[(codes.of_rows[row] as usize).min(codes.dictionary_len)]);
    true
}

/// `keep` is given the place of a row in the selection, and the row.
#[inline(always)]
fn retain(selected: &mut Vec<u32>, mut keep: impl FnMut(usize, usize) -> bool) {
    let (rows, mut kept) = (selected.as_mut_slice(), 0);
    for nth in 0..rows.len() {
        let row = rows[nth];
        rows[kept] = row;
        kept += usize::from(keep(nth, row as usize));
    }
    selected.truncate(kept);
}

#[inline(always)]
fn retain_texts(texts: &TextOperands, selected: &mut Vec<u32>, keep: impl Fn(Padded) -> bool) {
    retain(selected, |nth, _| texts.get(nth).is_some_and(&keep));
}

fn retain_valid(array: &ArrayRef, selected: &mut Vec<u32>) {
    if let Some(nulls) = array.nulls() {
        retain_without_branching(selected, 0, |row| nulls.is_valid(row as usize));
    }
}

/// A test of an order that takes no branch.
#[inline(always)]
fn admitted_by(comparison: Comparison) -> impl Fn(Ordering) -> bool {
    let admits = [Ordering::Less, Ordering::Equal, Ordering::Greater].map(|order| comparison.admits(order));
    move |order| admits[(order as i8 + 1) as usize]
}

fn retain_integers<T: ArrowNativeType + Ord + TryFrom<i128>>(
    operands: &[Operand],
    comparison: Comparison,
    literal: Option<i128>,
    selected: &mut Vec<u32>,
) {
    let (ours, admits) = (&native_values::<T>(operands[0].array())[..], admitted_by(comparison));
    match literal.and_then(|literal| T::try_from(literal).ok()) {
        // Naming the commonest comparisons gives each a loop of a single test.
        Some(literal) if comparison == Comparison::Less => retain(selected, |_, row| ours[row] < literal),
        Some(literal) if comparison == Comparison::LessOrEqual => retain(selected, |_, row| ours[row] <= literal),
        Some(literal) if comparison == Comparison::Greater => retain(selected, |_, row| ours[row] > literal),
        Some(literal) if comparison == Comparison::GreaterOrEqual => retain(selected, |_, row| ours[row] >= literal),
        Some(literal) => retain(selected, |_, row| admits(ours[row].cmp(&literal))),
        None => {
            let theirs = &native_values::<T>(operands[1].array())[..];
            retain(selected, |_, row| admits(ours[row].cmp(&theirs[row])));
        }
    }
}

fn retain_by_order(
    operands: [&TextOperands; 2],
    comparison: Comparison,
    collation: Collation,
    selected: &mut Vec<u32>,
) -> Vec<MisplacedWord> {
    let (admits, mut misplaced) = (admitted_by(comparison), Vec::new());
    retain(selected, |nth, row| {
        let [Some(ours), Some(theirs)] = operands.map(|operand| operand.get(nth)) else { return false };
        let order = compare_text(&ours, &theirs, collation);
        let (operand, texts) = (usize::from(order.is_lt()), [ours, theirs]);
        if collation == Collation::Text
            && is_null_word(&texts[operand])
            && is_quantity(&texts[1 - operand])
            && admits(order)
        {
            misplaced.push(MisplacedWord { row, operand, word: String::from_utf8_lossy(&texts[operand]).into_owned() });
            return false;
        }
        admits(order)
    });
    misplaced
}

/// Compares addends or ordinals. Returns the rows that it has dropped because one of theirs is null.
pub fn retain_by_quantities(operands: [&ArrayRef; 2], comparison: Comparison, selected: &mut Vec<u32>) -> Vec<u32> {
    if let [Some(ours), Some(theirs)] = operands.map(|operand| operand.as_primitive_opt::<Decimal128Type>()) {
        let order = |row| (ours.is_valid(row) && theirs.is_valid(row)).then(|| ours.value(row).cmp(&theirs.value(row)));
        return retain_decided(order, comparison, selected);
    }
    let (ours, theirs) = (addends(operands[0]), addends(operands[1]));
    retain_decided(|row| Some(ours(row)?.compare(theirs(row)?)), comparison, selected)
}

#[inline(always)]
fn retain_decided(
    order: impl Fn(usize) -> Option<Ordering>,
    comparison: Comparison,
    selected: &mut Vec<u32>,
) -> Vec<u32> {
    let (admits, mut undecided) = (admitted_by(comparison), Vec::new());
    retain(selected, |_, row| match order(row) {
        Some(order) => admits(order),
        None => {
            undecided.push(row as u32);
            false
        }
    });
    undecided
}
