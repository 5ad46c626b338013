//! Finds out what the times of an as-of join are.

use tenon_model::{
    AsOf, Collation, DataType, Direction, Domain, Encoding, Expr, Failure, Fragment, Projection, Result, SampleSize,
    Scan, Side, Sides, StageSource, TimeAxis, TimeKind, quoted,
};
use tenon_scalar::{INSTANT_DECIMALS, instant, is_number};

use super::catalog::{Catalog, Term};
use super::collation::common_collation;
use crate::statistics::Statistics;

const TIME_SAMPLE: SampleSize = SampleSize { stretches: 1, bytes_each: 8 << 10 };

/// `terms` are what `times` are made from.
pub fn time_axis(
    catalog: &Catalog,
    terms: &Sides<Term>,
    times: &Sides<Expr>,
    search: AsOf,
    statistics: &dyn Statistics,
) -> Result<TimeAxis> {
    let types = Sides::from_fn(|side| times[side].data_type());
    let either = |test: fn(&DataType) -> bool| test(&types.left) || test(&types.right);
    let both = |test: fn(&DataType) -> bool| test(&types.left) && test(&types.right);
    let kinds = Sides::from_fn(|side| match &types[side] {
        own if own.is_numeric() || *own == DataType::Number => Some(TimeKind::Number),
        own if own.is_instant() || *own == DataType::DateTime => Some(TimeKind::Date),
        own if own.is_string() => sampled_kind(catalog, &terms[side], statistics),
        _ => None,
    });
    // A number could count seconds, milliseconds or days, or spell 20240301, so it is never compared with a date.
    if let Some(side) = Side::BOTH.into_iter().find(|&side| kinds[side] == Some(TimeKind::Number))
        && kinds[side.other()] == Some(TimeKind::Date)
    {
        let [numbers, dates] = [side, side.other()].map(|side| catalog.name_of(terms[side].column));
        return Err(Failure::usage(format!(
            "--asof compares the numbers in {} with the dates in {}; say what the numbers mean, as in \
             date({numbers},'%s') for seconds since 1970 or date({numbers},'%Y%m%d')",
            quoted(&numbers),
            quoted(&dates)
        )));
    }

    // The ordinals of floats keep their order, but not their differences.
    let needs_differences = search.direction == Direction::Nearest || search.tolerance != u128::MAX;
    let fixed_point = Domain::Scaled(INSTANT_DECIMALS as u8);
    Ok(match common_collation(&times.left, &times.right, true, "--asof")? {
        Collation::Ordinal(domain) if domain.counts_nanoseconds() && !both(DataType::is_held_as_text) => {
            TimeAxis::Ordinal(domain)
        }
        Collation::Ordinal(domain) if either(DataType::is_float) && !needs_differences => TimeAxis::Ordinal(domain),
        _ if fixed_point.holds(&types.left) && fixed_point.holds(&types.right) => TimeAxis::Ordinal(fixed_point),
        _ => TimeAxis::Text(kinds.left.or(kinds.right)),
    })
}

/// What most of a column's first values are. `None` if none is a number or a date.
fn sampled_kind(catalog: &Catalog, term: &Term, statistics: &dyn Statistics) -> Option<TimeKind> {
    let key = vec![Fragment::Value(catalog.expr(term), Encoding::Key(Collation::Text))];
    let scan = Scan {
        projection: Projection { nullable_key: true, ..Projection::of(vec![key]) },
        ..catalog.scan(term.column.table).scan
    };
    let (mut numbers, mut dates) = (0, 0);
    statistics.sample(&StageSource::Scan(scan), TIME_SAMPLE, 0, &mut |time| {
        if is_number(time) {
            numbers += 1;
        } else if instant(time, Some(TimeKind::Date)).is_ok() {
            dates += 1;
        }
    });
    (numbers + dates > 0).then_some(if numbers > dates { TimeKind::Number } else { TimeKind::Date })
}
