//! Tenon as its users meet it. One binary, since linking one for each topic would take longer than the tests.

mod ambiguity;
mod checks;
mod cluster;
mod commits;
mod docs;
mod expressions;
mod faults;
mod filters;
mod folders;
mod formats;
mod grouping;
mod harness;
mod joining;
mod limits;
mod more_joins;
mod outputs;
mod outside;
mod parquet;
mod partitions;
mod property;
mod reading;
mod serving;
mod sql;
mod structure;
mod types;
mod upgrading;
