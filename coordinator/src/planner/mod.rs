//! Turns a job as it was asked for into work for the engine. Only the planner knows join kinds and strategies.

pub mod check;
pub mod columns;
pub mod conditions;
pub mod explain;
pub mod graph_builder;
pub mod group;
pub mod join;
pub mod keys;
pub mod link;
pub mod outputs;
pub mod partitioning;
pub mod recipes;
pub mod statistics;
pub mod strategy;
pub mod syntax;
pub mod tables;
