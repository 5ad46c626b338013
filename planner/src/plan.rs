//! The planner's two entries: from options to a logical plan, and from that to a stage graph.

use std::collections::BTreeMap;

use tenon_model::{JobSpec, Operation, OutputFile, Result, Role, StageGraph, Strategy, TableInfo};

use crate::bind::catalog::Catalog;
use crate::bind::group::bind_group;
use crate::bind::join::bind_join;
use crate::logical::LogicalPlan;
use crate::lower::stages::lower;
use crate::rules::choose_strategies::{StrategyContext, choose_strategies};
use crate::rules::fuse_sort_into_group::fuse_sort_into_group;
use crate::rules::pass_through_columns::pass_through_columns;
use crate::rules::push_down_filter::push_down_filter;
use crate::rules::remove_redundant_sort::remove_redundant_sort;
use crate::statistics::Statistics;

/// `tables` are those of `spec`, in order.
pub fn bind(spec: &JobSpec, tables: &[TableInfo], statistics: &dyn Statistics) -> Result<LogicalPlan> {
    let catalog = Catalog::new(spec, tables)?;
    match &spec.operation {
        Operation::Join(options) => bind_join(&catalog, options, statistics),
        Operation::Group(options) => bind_group(&catalog, options),
    }
}

#[derive(Debug, PartialEq)]
pub struct PhysicalPlan {
    pub graph: StageGraph,
    pub outputs: BTreeMap<Role, OutputFile>,
    /// Broadcast if the job only joins, and every join is a broadcast.
    pub strategy: Strategy,
    /// The choice for each join, with its reason.
    pub notes: Vec<String>,
}

/// Rewrites a logical plan and lowers it.
pub fn plan_stages(mut plan: LogicalPlan, context: &StrategyContext) -> Result<PhysicalPlan> {
    plan.rewrite_up(&mut push_down_filter);
    plan.rewrite_up(&mut fuse_sort_into_group);
    let notes = choose_strategies(&mut plan, context)?;
    plan.rewrite_up(&mut remove_redundant_sort);
    plan.rewrite_up(&mut pass_through_columns);

    let distributions: Vec<Strategy> = plan.joins().map(|join| join.strategy.distribution).collect();
    let shuffles = distributions.is_empty() || distributions.contains(&Strategy::Shuffle);
    Ok(PhysicalPlan {
        graph: lower(&plan, context.capacity.budget)?,
        outputs: plan.outputs().into_iter().map(|(role, output)| (role, output.clone())).collect(),
        strategy: if shuffles { Strategy::Shuffle } else { Strategy::Broadcast },
        notes,
    })
}
