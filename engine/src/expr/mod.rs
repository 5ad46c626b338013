//! Evaluates expressions, a whole batch at a time.

pub mod addends;
pub mod arrow_types;
pub mod cells;
pub mod column;
pub mod compare;
pub mod convert;
pub mod display;
pub mod evaluate;
pub mod kernels;
pub mod node;
pub mod operands;
pub mod ordinals;
pub mod program;
pub mod rows;
