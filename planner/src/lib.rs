//! Turns a job as it was asked for into a stage graph. Nothing here does I/O.
//!
//! 1. `bind` reads the options and builds a `LogicalPlan` of typed expressions.
//! 2. `rules` rewrite that plan, and choose a strategy for each join.
//! 3. `lower` cuts it into stages, and works out what each record must carry.
//!
//! What the planner needs to know of the data, it asks of [`Statistics`].

mod bind;
mod cardinality;
mod check;
mod explain;
mod join_graph;
mod join_keys;
mod logical;
mod lower;
mod partitioning;
mod plan;
mod rules;
mod statistics;
mod syntax;
#[cfg(test)]
mod tests;

pub use bind::sql::tables::find_tables;
pub use check::{HeaderClues, check, header_clues};
pub use explain::Explainer;
pub use partitioning::{KeyCounts, ShuffleDecision, ShufflePlanner, set_bloom_filter};
pub use plan::{PhysicalPlan, bind, declared_types, plan_stages};
pub use rules::choose_strategies::StrategyContext;
pub use statistics::Statistics;
