//! A group that keeps all its rows changes only their order. If a sort follows, one shuffle serves both.

use tenon_model::RowRange;

use crate::logical::LogicalPlan;

pub fn fuse_sort_into_group(plan: &mut LogicalPlan) {
    if let LogicalPlan::Sort { input, keys } = plan
        && let LogicalPlan::Group { rows: RowRange { skip: 0, count: None }, total_order, rank_table: None, .. } =
            &mut **input
    {
        *total_order = std::mem::take(keys);
        *plan = LogicalPlan::clone(input);
    }
}
