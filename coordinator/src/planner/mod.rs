//! Turns a job as it was asked for into work for the engine. Only the planner knows join kinds and strategies.

mod columns;
mod group;
mod join;
mod keys;
mod link;
mod outputs;
mod recipes;
pub mod shuffle;
mod strategy;
mod syntax;
mod tables;
pub mod tasks;

use std::collections::HashSet;

use tenon_model::{Action, Failure, JobSpec, MAX_PARTITIONS, Result, Role, grouped, quoted};

pub use self::group::GroupPlanner;
pub use self::join::JoinPlanner;
pub use self::outputs::Shapes;
pub use self::recipes::sort_by_order;
pub use self::strategy::{Capacity, Choice, Estimate};
pub use self::tables::Tables;

const MOST_TABLES: usize = 64;

/// Finds the mistakes that need no look at the inputs.
pub fn check(spec: &JobSpec) -> Result<()> {
    let tables = spec.tables.len();
    let mut labels = HashSet::new();
    let refusal = match &spec.action {
        _ if spec.tuning.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) => {
            format!("--partitions must be from 1 to {}", grouped(MAX_PARTITIONS as u64))
        }
        _ if spec.tuning.split_size == Some(0) => "--split-size must be at least 1".to_owned(),
        _ if tables > MOST_TABLES => {
            format!("a job may have {MOST_TABLES} tables; put files with the same columns in one folder")
        }
        _ if tables == 0 || spec.tables.iter().any(|table| table.inputs.is_empty()) => {
            "each table needs an input".to_owned()
        }
        _ if !spec.outputs.contains_key(&Role::Rows) => "the job needs an output".to_owned(),
        _ if let Some(label) = (0..tables)
            .map(|table| spec.label(table))
            .find(|label| label.is_empty() || !labels.insert(label.clone())) =>
        {
            format!("the label {} is empty or used twice", quoted(&label))
        }
        Action::Join(options) => return JoinPlanner::check(spec, options),
        Action::Group(options) => return GroupPlanner::check(spec, options),
    };
    Err(Failure::usage(refusal))
}
