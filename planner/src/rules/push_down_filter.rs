//! Moves a filter into the scan below it, so that rows which fail are dropped before their other columns are read.

use crate::logical::LogicalPlan;

pub fn push_down_filter(plan: &mut LogicalPlan) {
    if let LogicalPlan::Filter { input, predicate } = plan
        && let LogicalPlan::Scan(table) = &mut **input
    {
        table.scan.predicates.push(predicate.clone());
        *plan = LogicalPlan::Scan(table.clone());
    }
}
