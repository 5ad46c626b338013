//! From a logical plan to a stage graph.

pub mod graph_builder;
pub mod group;
pub mod join;
pub mod project;
pub mod row;
pub mod stages;
pub mod templates;
