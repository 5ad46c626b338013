//! A semi join with a small right side is a filter. If it reads only one input of the inner joins below it, it is
//! applied to that input, before those joins.

use std::mem::take;

use tenon_model::How;

use super::order_joins::is_movable;
use crate::cardinality::Cardinality;
use crate::logical::{Join, LogicalPlan, Tables};

pub fn push_down_semi_join(plan: &mut LogicalPlan, cardinality: &Cardinality) {
    let LogicalPlan::Join(join) = plan else { return };
    if join.kind != How::Semi || join.is_fixed || !is_movable(&join.inputs.left) {
        return;
    }
    let mut below = take(&mut join.inputs.left);
    match input_that_gives(&mut below, join) {
        Some(input) if 2.0 * cardinality.rows(&join.inputs.right) < cardinality.rows(input) => {
            join.inputs.left = take(input);
            *input = take(plan);
            *plan = below;
        }
        _ => join.inputs.left = below,
    }
}

fn input_that_gives<'a>(plan: &'a mut LogicalPlan, semi_join: &Join) -> Option<&'a mut LogicalPlan> {
    if is_movable(plan) {
        return plan.inputs_mut().into_iter().find_map(|input| input_that_gives(input, semi_join));
    }
    let tables = Tables([plan.tables().0, semi_join.inputs.right.tables().0].concat());
    semi_join.conditions.iter().all(|condition| tables.give(condition)).then_some(plan)
}
