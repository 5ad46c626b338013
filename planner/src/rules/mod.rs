//! Rewrite rules, one in each file. None changes what a plan gives.

pub mod choose_strategies;
pub mod fuse_sort_into_group;
pub mod pass_through_columns;
pub mod push_down_filter;
pub mod remove_redundant_sort;
