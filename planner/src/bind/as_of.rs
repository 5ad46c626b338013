//! Finds out what the times of an as-of join are.

use tenon_model::{
    AsOf, Collation, DataType, Direction, Domain, Encoding, Expr, Failure, FileSource, Fragment, Projection, Result,
    SampleSize, Scan, Side, Sides, TimeAxis, TimeKind, quoted,
};
use tenon_scalar::{INSTANT_DECIMALS, instant, is_number};

use super::collation::common_collation;
use crate::logical::{LogicalPlan, Tables};
use crate::statistics::Statistics;

const TIME_SAMPLE: SampleSize = SampleSize { stretches: 1, bytes_each: 8 << 10 };

pub fn time_axis(
    inputs: &Sides<LogicalPlan>,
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
        own if own.is_string() => sampled_kind(&inputs[side], &times[side], statistics),
        _ => None,
    });
    // A number could count seconds, milliseconds or days, or spell 20240301, so it is never compared with a date.
    if let Some(side) = Side::BOTH.into_iter().find(|&side| kinds[side] == Some(TimeKind::Number))
        && kinds[side.other()] == Some(TimeKind::Date)
    {
        let [numbers, dates] = [side, side.other()].map(|side| times[side].columns()[0].name.clone());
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
fn sampled_kind(input: &LogicalPlan, times: &Expr, statistics: &dyn Statistics) -> Option<TimeKind> {
    // Of a key that a full join has merged, the left column stands for both.
    let times = times
        .rewrite(&mut |part| matches!(part, Expr::JoinKey { .. }).then(|| Expr::Column(part.columns()[0].clone())));
    let table = input.scans().find(|table| Tables(vec![table.table]).give(&times))?;
    let key = vec![Fragment::Value(times, Encoding::Key(Collation::Text))];
    let scan =
        Scan { projection: Projection { nullable_key: true, ..Projection::of(vec![key]) }, ..table.scan.clone() };
    let (mut numbers, mut dates) = (0, 0);
    statistics.sample(&FileSource::Scan(scan), TIME_SAMPLE, 0, &mut |time| {
        if is_number(time) {
            numbers += 1;
        } else if instant(time, Some(TimeKind::Date)).is_ok() {
            dates += 1;
        }
    });
    (numbers + dates > 0).then_some(if numbers > dates { TimeKind::Number } else { TimeKind::Date })
}
