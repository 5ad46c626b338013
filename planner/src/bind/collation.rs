//! Chooses how values are compared, from their types. The manual's table of types describes the same rules.

use tenon_model::{Collation, DataType, Domain, Expr, Failure, Function, Result};

use crate::logical::{KeyExpr, SortKey};

/// Drops a `number()` or a `date()` that a typed value has no need of, so that it is compared by its type.
pub fn without_needless_call(expr: Expr) -> Expr {
    match expr {
        Expr::Call(Function::Number { .. }, input) if input.data_type().is_numeric() => *input,
        Expr::Call(Function::Date { .. }, input) if input.data_type().is_instant() => *input,
        other => other,
    }
}

/// Where text is ordered as instants, the collation reads it just as `date()` would.
pub fn ordered_operand(expr: Expr, collation: Collation) -> Expr {
    match expr {
        Expr::Call(Function::Date { format: None, .. }, input)
            if collation == Collation::Ordinal(Domain::Instant) && input.data_type().is_string() =>
        {
            *input
        }
        other => other,
    }
}

/// How the values of one type compare with each other.
pub fn own_collation(data_type: &DataType, is_ordered: bool) -> Collation {
    match data_type {
        DataType::Text => Collation::Text,
        DataType::DateTime if is_ordered => Collation::Ordinal(Domain::Instant),
        _ if let Some(domain) = Domain::of(data_type) => Collation::Ordinal(domain),
        DataType::Number | DataType::Decimal { .. } => Collation::Number,
        _ => Collation::Bytes,
    }
}

pub fn own_key(expr: Expr) -> KeyExpr {
    KeyExpr { collation: own_collation(&expr.data_type(), false), expr }
}

pub fn sort_key(expr: Expr, descending: bool) -> SortKey {
    let expr = without_needless_call(expr);
    let collation = own_collation(&expr.data_type(), true);
    SortKey { expr: ordered_operand(expr, collation), collation, descending }
}

/// How two expressions compare with each other. `option` is the one that compares them.
pub fn common_collation(left: &Expr, right: &Expr, is_ordered: bool, option: &str) -> Result<Collation> {
    let (left_type, right_type) = (left.data_type(), right.data_type());
    let found =
        collation_of(&left_type, &right_type, is_ordered).or_else(|| collation_of(&right_type, &left_type, is_ordered));
    found.ok_or_else(|| {
        Failure::usage(format!(
            "{option} compares {left}, which is {left_type}, with {right}, which is {right_type}; convert one with \
             number(), date() or cast(COLUMN as TYPE), or compare both as text with text()"
        ))
    })
}

/// Handles each pair of types in one order only. The caller tries both.
fn collation_of(one: &DataType, other: &DataType, is_ordered: bool) -> Option<Collation> {
    use DataType::{Binary, Boolean, DateTime, Duration, FixedBinary, Float, Integer, Null, Number, Time};
    let is_number = |data_type: &DataType| data_type.is_numeric() || *data_type == Number;
    let is_instant = |data_type: &DataType| data_type.is_instant() || *data_type == DateTime;
    let ordinal = |domain: Domain| Collation::Ordinal(domain);
    Some(match (one, other) {
        _ if one == other => own_collation(one, is_ordered),
        (_, Null) => own_collation(one, is_ordered),
        (DataType::String, DataType::Text) => Collation::Bytes,
        // So 7 equals "7" and not "007".
        (Integer { .. } | Boolean, text) if text.is_string() => Collation::Text,
        (&Float { bits }, &Float { bits: other }) => ordinal(Domain::Float { bits: bits.max(other) }),
        _ if is_number(one) && (is_number(other) || other.is_string()) => numeric_collation(one, other, is_ordered),
        _ if is_instant(one) && (is_instant(other) || other.is_string()) => ordinal(Domain::Instant),
        (Time(_), Time(_)) | (Duration(_), Duration(_)) | (Binary | FixedBinary(_), Binary | FixedBinary(_)) => {
            own_collation(one, is_ordered)
        }
        // Nested values, like all others without ordinals, compare as their text.
        _ if std::mem::discriminant(one) == std::mem::discriminant(other) => Collation::Bytes,
        (_, text) if text.is_string() && !one.is_string() => own_collation(one, is_ordered),
        _ => return None,
    })
}

/// Ordinals where they are exact, and otherwise decimals of any length.
fn numeric_collation(one: &DataType, other: &DataType, is_ordered: bool) -> Collation {
    let scale = [one, other].iter().filter_map(|data_type| Some(data_type.digits()?.1)).max();
    let Some(domain) = scale.map(Domain::Scaled) else { return Collation::Number };
    let held = [one, other].map(|data_type| domain.holds(data_type));
    // A value without an ordinal equals none that has one, but nothing says how it is ordered among them.
    let is_enough = if is_ordered { held == [true; 2] } else { held.contains(&true) };
    if is_enough { Collation::Ordinal(domain) } else { Collation::Number }
}
