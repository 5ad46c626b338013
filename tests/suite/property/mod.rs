//! Random jobs against plain in-memory versions that share no code with the engine.

mod files;
mod groups;
mod joins;
mod parquet;
mod typed_table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Debug;

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use tenon_model::{JobSpec, Report};

use crate::harness::{Folder, run_in_process};

const PLENTY: &[u64] = &[1 << 30];
const TINY: &[u64] = &[2, 300, 800, 1500, 3000];

/// What must not change a result.
#[derive(Clone, Copy, Debug)]
struct Machine {
    partitions: usize,
    split_size: Option<u64>,
    slots: usize,
    threads: usize,
    memory_limit: u64,
}

fn machines(memory_limits: &'static [u64]) -> impl Strategy<Value = Machine> {
    let split_sizes = select(&[None, None, Some(1), Some(7), Some(40), Some(300)][..]);
    (select(&[1, 2, 5, 16][..]), split_sizes, 1..4usize, 1..4usize, select(memory_limits)).prop_map(
        |(partitions, split_size, slots, threads, memory_limit)| Machine {
            partitions,
            split_size,
            slots,
            threads,
            memory_limit,
        },
    )
}

impl Machine {
    fn run(self, folder: &Folder, spec: &JobSpec) -> Report {
        let mut spec = spec.clone();
        // Parquet is large for its rows, and one task for each of its bytes would test nothing more.
        let has_parquet = folder.files_under(".").iter().any(|name| name.ends_with(".parquet"));
        (spec.tuning.partitions, spec.tuning.split_size) =
            (Some(self.partitions), self.split_size.map(|size| if has_parquet { size.max(150) } else { size }));
        run_in_process(folder, &spec, self.slots, self.threads, self.memory_limit).unwrap()
    }
}

type Path = (&'static str, fn(&Report) -> bool);

/// Checks seeded cases, and that each of `paths` was taken by some of them.
fn check_cases<C: Debug>(count: u32, cases: impl Strategy<Value = C>, check: impl Fn(&C) -> Report, paths: &[Path]) {
    let taken = RefCell::new(BTreeMap::new());
    let count = std::env::var("PROPTEST_CASES").map_or(count, |count| count.parse().unwrap());
    let config = Config {
        cases: count,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        max_shrink_iters: 300,
        ..Config::default()
    };
    let result = TestRunner::new(config).run(&cases, |case| {
        let report = check(&case);
        paths
            .iter()
            .for_each(|(name, is_taken)| *taken.borrow_mut().entry(*name).or_insert(0) += u32::from(is_taken(&report)));
        Ok(())
    });
    result.unwrap_or_else(|failure| panic!("{failure}"));
    assert!(taken.borrow().values().all(|&cases| cases >= 3), "{taken:?}");
}

fn planned(report: &Report, step: &str) -> bool {
    report.plan.iter().chain(report.stages.iter().flat_map(|stage| &stage.steps)).any(|planned| planned.contains(step))
}

/// Numbers by value, then other text by its bytes, and nulls last either way.
fn compare(a: &str, b: &str, descending: bool) -> std::cmp::Ordering {
    let rank = |text: &str| text.parse::<f64>().map_or((1, 0.0, text.to_owned()), |number| (0, number, String::new()));
    let order = rank(a).partial_cmp(&rank(b)).unwrap();
    a.is_empty().cmp(&b.is_empty()).then(if descending { order.reverse() } else { order })
}
