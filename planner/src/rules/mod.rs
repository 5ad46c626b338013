//! Rewrite rules, one in each file. None changes what a plan gives.

pub mod choose_strategies;
pub mod extract_join_keys;
pub mod fuse_sort_into_group;
pub mod order_joins;
pub mod pass_through_columns;
pub mod push_down_filters;
pub mod push_down_semi_join;
pub mod reduce_aggregate;
pub mod remove_redundant_sort;
