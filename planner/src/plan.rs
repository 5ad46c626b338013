//! The planner's two entries: from options to a logical plan, and from that to a stage graph.

use std::collections::BTreeMap;

use tenon_model::{DataType, JobSpec, Operation, OutputFile, Result, Role, StageGraph, Strategy, TableInfo};

use crate::bind::catalog::Catalog;
use crate::bind::group::bind_group;
use crate::bind::join::bind_join;
use crate::bind::sql::query::bind_sql;
use crate::cardinality::Cardinality;
use crate::logical::LogicalPlan;
use crate::lower::stages::lower;
use crate::rules::choose_strategies::{StrategyContext, choose_strategies};
use crate::rules::extract_join_keys::extract_join_keys;
use crate::rules::fuse_sort_into_group::fuse_sort_into_group;
use crate::rules::order_joins::order_joins;
use crate::rules::pass_through_columns::pass_through_columns;
use crate::rules::push_down_filters::push_down_filters;
use crate::rules::push_down_semi_join::push_down_semi_join;
use crate::rules::reduce_aggregate::reduce_aggregate;
use crate::rules::remove_redundant_sort::remove_redundant_sort;
use crate::statistics::Statistics;

/// `tables` are those of `spec`, in order.
pub fn bind(spec: &JobSpec, tables: &[TableInfo], statistics: &dyn Statistics) -> Result<LogicalPlan> {
    let catalog = Catalog::new(spec, tables)?;
    match &spec.operation {
        Operation::Join(options) => bind_join(&catalog, options, statistics),
        Operation::Group(options) => bind_group(&catalog, options),
        Operation::Sql(options) => bind_sql(&catalog, options, statistics),
    }
}

/// The type of each column of each table, once `--types` has been applied.
pub fn declared_types(spec: &JobSpec, tables: &[TableInfo]) -> Result<Vec<Vec<DataType>>> {
    let catalog = Catalog::new(spec, tables)?;
    let types_of = |table| catalog.columns_of(table).map(|column| catalog.value(column).data_type()).collect();
    Ok((0..tables.len()).map(types_of).collect())
}

#[derive(Debug, PartialEq)]
pub struct PhysicalPlan {
    pub graph: StageGraph,
    pub outputs: BTreeMap<Role, OutputFile>,
    /// Shuffle if a join is one, or if the job has no join but groups or sorts.
    pub strategy: Strategy,
    /// The choice for each join, with its reason.
    pub notes: Vec<String>,
}

/// Rewrites a logical plan and lowers it.
pub fn plan_stages(mut plan: LogicalPlan, context: &StrategyContext) -> Result<PhysicalPlan> {
    let cardinality = &Cardinality::new(context.statistics);
    push_down_filters(&mut plan);
    plan.rewrite_up(&mut |node| reduce_aggregate(node, cardinality));
    plan.rewrite_up(&mut |node| push_down_semi_join(node, cardinality));
    order_joins(&mut plan, cardinality);
    plan.rewrite_up(&mut extract_join_keys);
    plan.rewrite_up(&mut fuse_sort_into_group);
    number_joins(&mut plan);
    let notes = choose_strategies(&mut plan, context, cardinality)?;
    plan.rewrite_up(&mut remove_redundant_sort);
    plan.rewrite_up(&mut pass_through_columns);

    let distributions: Vec<Strategy> = plan.joins().map(|join| join.strategy.distribution).collect();
    let groups = plan.nodes().iter().any(|node| {
        matches!(
            node,
            LogicalPlan::Group { .. }
                | LogicalPlan::Aggregate { .. }
                | LogicalPlan::Pipe { .. }
                | LogicalPlan::Sort { .. }
        )
    });
    let shuffles = distributions.is_empty() && groups || distributions.contains(&Strategy::Shuffle);
    Ok(PhysicalPlan {
        graph: lower(&plan, context.capacity.budget)?,
        outputs: plan.outputs().into_iter().map(|(role, output)| (role, output.clone())).collect(),
        strategy: if shuffles { Strategy::Shuffle } else { Strategy::Broadcast },
        notes,
    })
}

/// Each after its inputs, which for the joins of a command is the order in which they were given.
fn number_joins(plan: &mut LogicalPlan) {
    let mut ids = 0..;
    plan.rewrite_up(&mut |node| {
        if let LogicalPlan::Join(join) = node {
            join.id = ids.next().unwrap_or_default();
        }
    });
}
