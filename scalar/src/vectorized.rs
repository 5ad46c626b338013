//! Runs a loop with the widest vector instructions that the processor has.

use fearless_simd::{Level, dispatch};

/// `run` must be inlined, as must all that it calls. It is then compiled once for each kind of processor.
#[inline(always)]
pub fn vectorized<T>(run: impl FnOnce() -> T) -> T {
    dispatch!(Level::new(), _ => run())
}
