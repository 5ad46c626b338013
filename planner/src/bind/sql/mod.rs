//! SQL: its expressions, which options take too, and the front end of `tenon sql`.

mod clauses;
pub mod expr;
pub mod from;
pub mod functions;
pub mod operators;
pub mod parse;
pub mod query;
pub mod scope;
pub mod subquery;
pub mod tables;
