//! An aggregation that is joined by its key needs only the groups that can find a partner. If a filtered table gives
//! few such keys, the aggregation's input is first semi-joined with that table, which is read a second time.
//!
//! In `part p join (select key, avg(qty) from lineitem group by key) a on p.key = a.key where p.brand = 'B'`, only the
//! line items of that brand are averaged.

use std::mem::take;

use tenon_model::{Comparison, Expr, How, Side, Test};

use crate::cardinality::Cardinality;
use crate::join_keys::Equality;
use crate::logical::{Join, LogicalPlan};

/// The table must have fewer rows than this share of the groups.
const MAX_SHARE: f64 = 0.1;

pub fn reduce_aggregate(plan: &mut LogicalPlan, cardinality: &Cardinality) {
    let LogicalPlan::Join(join) = plan else { return };
    if join.is_fixed || join.kind.keeps_unmatched(Side::Right) {
        return;
    }
    let tables = join.tables();
    let LogicalPlan::Aggregate { grouping, calls, .. } = &mut join.inputs.right else { return };
    for Equality { operands, nulls_equal } in join.conditions.iter().filter_map(|own| Equality::of(own, &tables)) {
        if !nulls_equal
            && let (Expr::Column(_), Expr::Column(result)) = (&operands.left.expr, &operands.right.expr)
            && let Some(key) = result.index.checked_sub(calls.len()).map(|index| &grouping.keys[index].expr)
            && key.data_type() == result.data_type
            && let Some(table) = filtered_table(&join.inputs.left, &operands.left.expr)
            && cardinality.rows(table) < MAX_SHARE * cardinality.distinct_values(&grouping.input, key)
            // An aggregation that decorrelates a subquery may hold a copy of that very table.
            && !grouping.input.tables().are_read_by(&operands.left.expr)
        {
            let test = Test::Compare(Comparison::Equal, operands.left.collation);
            let condition = Expr::test(test, vec![key.clone(), operands.left.expr]);
            grouping.input = Join::new(How::Semi, take(&mut grouping.input), table.clone(), vec![condition]).into();
            return;
        }
    }
}

/// The scan that gives `column`, with the semi joins directly above it.
fn filtered_table<'a>(plan: &'a LogicalPlan, column: &Expr) -> Option<&'a LogicalPlan> {
    match plan {
        _ if !plan.tables().give(column) => None,
        LogicalPlan::Scan(_) => Some(plan),
        LogicalPlan::Join(join) if join.kind == How::Semi && matches!(join.inputs.left, LogicalPlan::Scan(_)) => {
            Some(plan)
        }
        LogicalPlan::Join(_) | LogicalPlan::Filter { .. } => {
            plan.inputs().into_iter().find_map(|input| filtered_table(input, column))
        }
        _ => None,
    }
}
