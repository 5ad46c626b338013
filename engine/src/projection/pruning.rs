//! Decides from the least and the greatest value of a column that none of some rows need be read.

use std::cmp::Ordering;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use tenon_model::{Collation, ColumnRef, Comparison, DataType, Domain, Encoding, Expr, Fragment, Predicate, Scan};
use tenon_scalar::parse_ordinal;

use crate::expr::ordinals::to_ordinals;

use crate::hash_table::key_filter::KeyFilter;

/// Each method takes `bounds`, which gives an array of the least and the greatest value of a column, if those are known.
/// The bounds of strings are bytes.
pub struct Pruner<'a> {
    pub scan: &'a Scan,
    /// Rows with a key that this does not hold have no partner, and are only counted.
    pub key_filter: Option<&'a KeyFilter>,
}

impl Pruner<'_> {
    /// Whether no row passes the scan's predicates. A predicate that could find a bad row must see the rows, so neither it nor
    /// any later one is used.
    pub fn filters_out_all(&self, bounds: impl Fn(usize) -> Option<ArrayRef>) -> bool {
        let rules_out = |(predicate, column, literal): (&Predicate, &ColumnRef, &str)| {
            let Some([low, high]) =
                bounds(column.index).and_then(|bounds| compare(&bounds, column, predicate, literal))
            else {
                return false;
            };
            let possible = [Ordering::Less, Ordering::Equal, Ordering::Greater];
            !possible.into_iter().any(|order| (low..=high).contains(&order) && predicate.comparison.admits(order))
        };
        self.scan.predicates.iter().map_while(infallible_comparison).any(rules_out)
    }

    /// If no row has a partner, the key's column.
    pub fn unmatched_key(&self, bounds: impl Fn(usize) -> Option<ArrayRef>) -> Option<usize> {
        // Each row counts as either filtered or unmatched, and only reading it tells which.
        let (column, domain) = Self::typed_key(self.scan).filter(|_| self.scan.predicates.is_empty())?;
        let range = &self.key_filter?.range;
        let bounds = to_ordinals(&bounds(column.index)?, &column.data_type, domain);
        (bounds.value(1) < *range.start() || bounds.value(0) > *range.end()).then_some(column.index)
    }

    /// The key of a scan whose rows can be skipped by it: one typed column, with nothing else that could find a bad row.
    pub fn typed_key(scan: &Scan) -> Option<(&ColumnRef, Domain)> {
        let [Fragment::Value(Expr::Column(column), Encoding::Key(Collation::Ordinal(domain)))] =
            &scan.projection.fields[0][..]
        else {
            return None;
        };
        let only_copies =
            |fragment: &Fragment| matches!(fragment, Fragment::Literal(_)) || fragment.input_cell().is_some();
        let needs_no_rows = scan.checks.is_empty()
            && scan.projection.nullable_key
            && scan.projection.fields[1..].iter().flatten().all(only_copies);
        (needs_no_rows && has_true_bounds(&column.data_type, *domain)).then_some((column, *domain))
    }
}

/// A file's bounds leave out NaN, which is greater than any number.
fn has_true_bounds(data_type: &DataType, domain: Domain) -> bool {
    domain.holds(data_type) && !data_type.is_float()
}

/// A comparison of a stored column with a literal, if no value can make it fail.
fn infallible_comparison(predicate: &Predicate) -> Option<(&Predicate, &ColumnRef, &str)> {
    let (Expr::Column(column), Expr::Literal(literal)) = (&predicate.left, &predicate.right) else { return None };
    let is_infallible = match predicate.collation {
        Collation::Ordinal(domain) => domain.holds(&column.data_type),
        Collation::Bytes => true,
        Collation::Text | Collation::Number => predicate.comparison.is_equality(),
    };
    is_infallible.then_some((predicate, column, literal))
}

/// How each of the two bounds compares with the literal.
fn compare(bounds: &ArrayRef, column: &ColumnRef, predicate: &Predicate, literal: &str) -> Option<[Ordering; 2]> {
    match predicate.collation {
        // Null is equal to it, and bounds say nothing of nulls.
        _ if literal.is_empty() => None,
        Collation::Ordinal(domain) if has_true_bounds(&column.data_type, domain) => {
            let (bounds, literal) =
                (to_ordinals(bounds, &column.data_type, domain), parse_ordinal(literal.as_bytes(), domain)?);
            Some([0, 1].map(|end| bounds.value(end).cmp(&literal)))
        }
        // A long bound may have been cut short, so two equal bounds do not prove that all values are equal.
        Collation::Bytes | Collation::Text
            if column.data_type == DataType::String && predicate.comparison != Comparison::NotEqual =>
        {
            Some([0, 1].map(|end| bounds.as_binary::<i32>().value(end).cmp(literal.as_bytes())))
        }
        _ => None,
    }
}
