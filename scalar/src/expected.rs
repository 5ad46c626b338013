//! Why a value cannot be read.

/// Completes "the value is not …".
pub type Expected = &'static str;
