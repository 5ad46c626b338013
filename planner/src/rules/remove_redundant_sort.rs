//! A sort that only restores the left table's order is not needed if every join keeps that order.

use crate::logical::LogicalPlan;

pub fn remove_redundant_sort(plan: &mut LogicalPlan) {
    if let LogicalPlan::Sort { input, keys } = plan
        && keys.is_empty()
        && input.keeps_left_order()
    {
        *plan = LogicalPlan::clone(input);
    }
}
