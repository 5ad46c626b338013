//! Real processes die, freeze and lose their files while a job runs. `TENON_FAULT_SEEDS` sets the number of stories.

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Cluster, Folder, Process, sorted, table, wait_for};

/// The first is the only one without a shuffle, and the last the only one with an order.
const JOBS: [&str; 4] = [
    "join cluster:a.csv cluster:b.csv --on k --how full --strategy broadcast",
    "join cluster:a.csv cluster:b.csv --on k --how full --strategy shuffle --partitions 12",
    "group cluster:a.csv --by k --sort-by a:desc --head 3 --partitions 12",
    "join cluster:a.csv cluster:b.csv --on k --how left --order-by a:desc --partitions 12",
];
const TARGETS: [(&str, &str); 3] =
    [("-o cluster:out.csv", "cat root/out.csv"), ("-o cluster:out/", "cat root/out/part-*"), ("", "cat stdout")];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    KillWorker,
    FreezeWorker,
    KillCoordinator,
    DeleteShuffleFiles,
    CorruptShuffleFiles,
    ChangeInput,
}

const FAULTS: [Fault; 6] = [
    Fault::KillWorker,
    Fault::FreezeWorker,
    Fault::KillCoordinator,
    Fault::DeleteShuffleFiles,
    Fault::CorruptShuffleFiles,
    Fault::ChangeInput,
];

struct Story {
    cluster: Cluster,
    job: usize,
    target: usize,
}

impl Story {
    fn new(job: usize, target: usize) -> Story {
        let folder = Folder::new();
        folder.write("root/a.csv", table("k,a", 12_000, |row| format!("{},\"row\n{row}\"", row * 7 % 3000)));
        folder.write("root/b.csv", table("k,b", 3000, |row| format!("{},b{row}", row + 500)));
        Story { cluster: Cluster::with_token(folder, "--state-dir state", 3), job, target }
    }

    fn submit(&self) -> Process {
        let (job, target) = (JOBS[self.job], TARGETS[self.target].0);
        let line =
            format!("sh -c 'exec tenon {job} {target} --no-output-header --split-size 4KiB --report r.json >stdout'");
        let client = Process::start(&self.cluster, "client", &line);
        wait_for("the job", || self.cluster.read("coordinator.log").contains("job submitted").then_some(()));
        client
    }

    fn result(&self) -> (Vec<String>, [Value; 3]) {
        let rows = self.cluster.run(TARGETS[self.target].1).ok();
        let (rows, report) = (rows.lines().map(str::to_owned), self.cluster.json("r.json"));
        let counts = ["left", "right", "rows_written"].map(|field| report[field].clone());
        (if self.job == JOBS.len() - 1 { rows.collect() } else { sorted(rows) }, counts)
    }

    fn strike(&mut self, fault: Fault) {
        let cluster = &mut self.cluster;
        let temp_files = cluster.files_under(&cluster.workers[0].name).into_iter().map(|name| cluster.path(&name));
        let shuffle_files: Vec<_> =
            temp_files.filter(|path| path.metadata().is_ok_and(|file| file.len() > 0)).collect();
        match fault {
            Fault::KillWorker => cluster.workers[0].signal(Signal::KILL),
            Fault::FreezeWorker => cluster.workers[0].signal(Signal::STOP),
            Fault::KillCoordinator => cluster.restart_coordinator(),
            Fault::DeleteShuffleFiles => shuffle_files.iter().for_each(|path| drop(fs::remove_file(path))),
            Fault::CorruptShuffleFiles => {
                for mut file in shuffle_files.iter().flat_map(|path| fs::File::options().write(true).open(path)) {
                    file.write_all(&vec![b'x'; file.metadata().unwrap().len() as usize / 2]).unwrap();
                }
            }
            Fault::ChangeInput => {
                cluster.write("root/new.csv", cluster.read("root/a.csv").replace("row", "new"));
                fs::rename(cluster.path("root/new.csv"), cluster.path("root/a.csv")).unwrap();
            }
        }
    }

    /// Whether the job, which has succeeded, was hit.
    fn has_felt(&self, fault: Fault) -> bool {
        let (log, retried) = (self.cluster.read("coordinator.log"), self.cluster.json("r.json")["task_retries"] != 0);
        match fault {
            Fault::KillCoordinator => log.contains("job resumes") || log.contains("job completes its commit"),
            // A second attempt may win before the worker is given up.
            Fault::FreezeWorker => retried || self.cluster.run("tenon workers").ok().contains("busy"),
            _ => retried,
        }
    }
}

fn play(seed: u64) {
    let (mut random, fault) = (fastrand::Rng::with_seed(seed), FAULTS[seed as usize % FAULTS.len()]);
    let needs_shuffle = matches!(fault, Fault::DeleteShuffleFiles | Fault::CorruptShuffleFiles);
    let (job, target) = (random.usize(usize::from(needs_shuffle)..JOBS.len()), random.usize(..TARGETS.len()));
    let title = format!("seed {seed}: {fault:?} in {} {}", JOBS[job], TARGETS[target].0);

    let clean = Story::new(job, target);
    let (mut client, started) = (clean.submit(), Instant::now());
    assert_eq!(client.exit_code(), Some(0), "{title}: {}", clean.cluster.read("client.log"));
    let (mut length, expected) = (started.elapsed(), clean.result());
    drop(clean);

    // A fault that comes too early or too late proves nothing, and is tried at another moment.
    for _ in 0..40 {
        let mut story = Story::new(job, target);
        let (mut client, started) = (story.submit(), Instant::now());
        std::thread::sleep(length.mul_f64(random.f64()));
        story.strike(fault);
        let (code, log) = (client.exit_code(), story.cluster.read("client.log"));
        if fault == Fault::ChangeInput && code == Some(1) {
            assert!(log.contains("a.csv") && log.contains("changed"), "{title}: {log}");
            return assert!(!story.cluster.list("root").iter().any(|name| name.starts_with("out")), "{title}");
        }
        assert_eq!(code, Some(0), "{title}: {log}");
        let has_felt = story.has_felt(fault);
        if fault == Fault::FreezeWorker {
            story.cluster.workers[0].signal(Signal::CONT);
            story.cluster.wait_for_workers(3);
            std::thread::sleep(Duration::from_millis(200));
        }
        let mut result = story.result();
        // A change before the job has looked at its input is no fault, but must then show in every row.
        if fault == Fault::ChangeInput && !result.0.iter().any(|line| line.contains("row")) {
            result.0.iter_mut().for_each(|line| *line = line.replace("new", "row"));
        }
        assert!(result == expected, "{title}: {:?} instead of {:?}", result.1, expected.1);
        if has_felt {
            return;
        }
        length = length.min(started.elapsed());
    }
    panic!("{title}: the fault never hit the job");
}

#[test]
fn no_fault_changes_a_result() {
    let seeds = std::env::var("TENON_FAULT_SEEDS").map_or(12, |count| count.parse().unwrap());
    // Much of a story is waiting, so several run at once.
    std::thread::scope(|scope| {
        for first in 0..5 {
            scope.spawn(move || (first..seeds).step_by(5).for_each(play));
        }
    });
}
