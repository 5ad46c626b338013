//! Decides from the least and the greatest value of a column that none of some rows need be read.

use std::cmp::Ordering;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use tenon_model::{
    Collation, ColumnRef, Comparison, DataType, Domain, Encoding, Expr, Fragment, ScalarFunction, Scan, Test,
};
use tenon_scalar::parse_ordinal;

use crate::expr::ordinals::to_ordinals;

use crate::hash_table::key_filter::KeyFilter;

/// Each method takes `bounds`, which gives an array of the least and the greatest value of a column, if those are known.
/// The bounds of strings are bytes.
pub struct Pruner<'a> {
    pub scan: &'a Scan,
    /// One for each part of the key, or none. Rows with a part that its filter does not hold have no partner, and are only
    /// counted.
    pub key_filters: &'a [KeyFilter],
}

impl Pruner<'_> {
    /// Whether no row passes the scan's predicates. A predicate that could find a bad row must see the rows, so neither it nor
    /// any later one is used.
    pub fn filters_out_all(&self, bounds: impl Fn(usize) -> Option<ArrayRef>) -> bool {
        let mut infallible = self.scan.predicates.iter().take_while(|predicate| is_infallible(predicate));
        infallible.any(|predicate| is_ruled_out(predicate, &bounds))
    }

    /// If no row has a partner, the key's column.
    pub fn unmatched_key(&self, bounds: impl Fn(usize) -> Option<ArrayRef>) -> Option<usize> {
        // Each row counts as either filtered or unmatched, and only reading it tells which.
        let parts = Self::typed_key(self.scan).filter(|_| self.scan.predicates.is_empty())?;
        let (&[(column, domain)], [KeyFilter { range, .. }]) = (&parts[..], self.key_filters) else { return None };
        let bounds = to_ordinals(&bounds(column.index)?, &column.data_type, domain);
        (bounds.value(1) < *range.start() || bounds.value(0) > *range.end()).then_some(column.index)
    }

    /// The key of a scan whose rows can be skipped by it: typed columns, with nothing else that could find a bad row.
    pub fn typed_key(scan: &Scan) -> Option<Vec<(&ColumnRef, Domain)>> {
        let parts = scan.projection.fields[0].iter().filter(|fragment| !matches!(fragment, Fragment::Literal(_)));
        let parts = parts.map(|part| match part {
            Fragment::Value(Expr::Column(column), Encoding::Key(Collation::Ordinal(domain))) => {
                has_true_bounds(&column.data_type, *domain).then_some((column, *domain))
            }
            _ => None,
        });
        let only_copies = |fragment: &Fragment| match fragment {
            Fragment::Value(Expr::Column(column), Encoding::SortKey { collation, .. }) => {
                !column.data_type.is_held_as_text() || *collation == Collation::Bytes
            }
            Fragment::Value(expr, encoding) => {
                matches!(expr, Expr::Column(_)) && !matches!(encoding, Encoding::AsOfTime(_))
            }
            _ => true,
        };
        let needs_no_rows = scan.checks.is_empty()
            && scan.projection.nullable_key
            && scan.projection.fields[1..].iter().flatten().all(only_copies);
        parts.collect::<Option<Vec<_>>>().filter(|parts| needs_no_rows && !parts.is_empty())
    }
}

/// A file's bounds leave out NaN, which is greater than any number.
fn has_true_bounds(data_type: &DataType, domain: Domain) -> bool {
    domain.holds(data_type) && !data_type.is_float()
}

/// Whether a condition only tests stored columns, in ways that no value can make fail.
fn is_infallible(condition: &Expr) -> bool {
    let Expr::Apply(ScalarFunction::Test(test), arguments, _) = condition else {
        return matches!(condition, Expr::Column(_) | Expr::Literal(..));
    };
    let reads_order = match *test {
        Test::Compare(comparison, collation) if !comparison.is_equality() => Some(collation),
        _ => None,
    };
    let is_readable = |argument: &Expr| match reads_order {
        Some(Collation::Ordinal(domain)) => {
            matches!(argument, Expr::Literal(..)) || domain.holds(&argument.data_type())
        }
        Some(Collation::Text | Collation::Number) => false,
        Some(Collation::Bytes) | None => true,
    };
    arguments.iter().all(|argument| is_infallible(argument) && is_readable(argument))
}

fn is_ruled_out(condition: &Expr, bounds: &impl Fn(usize) -> Option<ArrayRef>) -> bool {
    let Expr::Apply(ScalarFunction::Test(test), arguments, _) = condition else { return false };
    let excludes = |column: &ColumnRef, comparison: Comparison, literal: &str, collation: Collation| {
        let orders = bounds(column.index).and_then(|bounds| compare(&bounds, column, comparison, literal, collation));
        let possible = [Ordering::Less, Ordering::Equal, Ordering::Greater];
        orders.is_some_and(|[low, high]| {
            !possible.into_iter().any(|order| (low..=high).contains(&order) && comparison.admits(order))
        })
    };
    match (test, &arguments[..]) {
        (Test::And, _) => arguments.iter().any(|part| is_ruled_out(part, bounds)),
        (Test::Or, _) => arguments.iter().all(|part| is_ruled_out(part, bounds)),
        (&Test::Compare(comparison, collation), [Expr::Column(column), Expr::Literal(literal, _)]) => {
            excludes(column, comparison, literal, collation)
        }
        (Test::In(literals, collation), [Expr::Column(column)]) => {
            literals.iter().all(|literal| excludes(column, Comparison::Equal, literal, *collation))
        }
        _ => false,
    }
}

/// How each of the two bounds compares with the literal.
fn compare(
    bounds: &ArrayRef,
    column: &ColumnRef,
    comparison: Comparison,
    literal: &str,
    collation: Collation,
) -> Option<[Ordering; 2]> {
    match collation {
        Collation::Ordinal(domain) if has_true_bounds(&column.data_type, domain) => {
            let (bounds, literal) =
                (to_ordinals(bounds, &column.data_type, domain), parse_ordinal(literal.as_bytes(), domain)?);
            Some([0, 1].map(|end| bounds.value(end).cmp(&literal)))
        }
        // A long bound may have been cut short, so two equal bounds do not prove that all values are equal.
        Collation::Bytes | Collation::Text
            if column.data_type == DataType::String && comparison != Comparison::NotEqual =>
        {
            Some([0, 1].map(|end| bounds.as_binary::<i32>().value(end).cmp(literal.as_bytes())))
        }
        _ => None,
    }
}
