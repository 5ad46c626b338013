#![no_main]

use std::sync::LazyLock;

use tenon_formats::fuzz::TARGETS;

static TARGET: LazyLock<fn(&[u8])> = LazyLock::new(|| {
    let name = std::env::var("TENON_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|target| target.0 == name).expect("TENON_FUZZ names a target").1
});

libfuzzer_sys::fuzz_target!(|data: &[u8]| TARGET(data));
