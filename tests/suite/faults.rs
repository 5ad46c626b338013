//! Real processes die, freeze and lose their files at named fault points. `TENON_FAULT_SEEDS` sets the number of stories.

use std::fs;
use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::harness::parquet::{parquet_with, snappy};
use crate::harness::{Cluster, Folder, Process, gzip, sorted, table, wait_for};

const ROWS: usize = 24_000;
/// The smaller limits cut a row group into several blocks, each into another number.
const WORKERS: [&str; 4] = [
    "--threads 1 --memory-limit 1GiB",
    "--threads 2 --memory-limit 6MiB",
    "--threads 1 --memory-limit 8MiB",
    "--threads 3 --memory-limit 64MiB",
];
const RESTART_WARNING: &str = "the job starts over";

#[derive(Clone, Copy, Debug)]
struct Job {
    command: &'static str,
    /// The number of the stage after which the reduce tasks start.
    last_map_stage: Option<usize>,
}

const BROADCAST: Job =
    Job { command: "join cluster:a cluster:b.csv --on k --how full --strategy broadcast", last_map_stage: None };
const SHUFFLE: Job =
    Job { command: "join cluster:a cluster:b.csv --on k --how full --strategy shuffle", last_map_stage: Some(2) };
const GROUP: Job = Job { command: "group cluster:a --by k --sort-by a:desc --head 3", last_map_stage: Some(1) };
const SORTED: Job = Job {
    command: "join cluster:a cluster:b.csv --on k --how left --order-by a:desc --strategy broadcast",
    last_map_stage: Some(2),
};
/// Its sort key comes from the build side, so the joined rows are stored before they are sampled and shuffled.
const STORED_THEN_SORTED: Job = Job {
    command: "join cluster:a cluster:b.csv --on k --how left --order-by b:desc,a --strategy broadcast",
    last_map_stage: Some(3),
};

/// An output option, and the command that prints the rows.
const TARGETS: [(&str, &str); 3] =
    [("-o cluster:out.csv", "cat root/out.csv"), ("-o cluster:out/", "cat root/out/part-*"), ("", "cat stdout")];

#[derive(Clone, Copy, Debug)]
enum Format {
    Csv,
    Gzip,
    Parquet,
}

#[derive(Clone, Copy, Debug)]
enum Keys {
    Even,
    /// Half of the rows have one key.
    Hot,
    /// Runs of rows that match alternate with runs that a Bloom filter drops.
    PartlyMissing,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ReplaceWorker,
    FreezeWorker,
    KillCoordinator,
    DeleteShuffleFiles,
    CorruptShuffleFiles,
    ChangeInput,
}

const FAULTS: [Fault; 6] = [
    Fault::ReplaceWorker,
    Fault::FreezeWorker,
    Fault::KillCoordinator,
    Fault::DeleteShuffleFiles,
    Fault::CorruptShuffleFiles,
    Fault::ChangeInput,
];

#[derive(Clone, Debug)]
struct Setting {
    job: Job,
    target: (&'static str, &'static str),
    format: Format,
    keys: Keys,
    workers: Vec<&'static str>,
}

impl Setting {
    fn draw(fault: Fault, random: &mut Rng) -> Setting {
        let needs_shuffle = matches!(fault, Fault::DeleteShuffleFiles | Fault::CorruptShuffleFiles);
        let jobs =
            &[BROADCAST, SHUFFLE, SHUFFLE, SHUFFLE, GROUP, SORTED, STORED_THEN_SORTED][usize::from(needs_shuffle)..];
        let mut workers = WORKERS.to_vec();
        random.shuffle(&mut workers);
        workers.pop();
        Setting {
            job: *random.choice(jobs).unwrap(),
            target: random.choice(TARGETS).unwrap(),
            format: random.choice([Format::Csv, Format::Gzip, Format::Parquet, Format::Parquet]).unwrap(),
            keys: random.choice([Keys::Even, Keys::Hot, Keys::PartlyMissing]).unwrap(),
            workers,
        }
    }

    fn write_inputs(&self, folder: &Folder) {
        let key = |row: usize| match self.keys {
            Keys::Hot if row % 2 == 1 => 700,
            Keys::PartlyMissing if row % 6000 >= 3000 => 10_000 + row,
            Keys::PartlyMissing => 500 + row * 7 % 3000,
            _ => row * 7 % 3000,
        };
        let text =
            |first: usize, count| table("k,a", count, |row| format!("{},\"row\n{}\"", key(first + row), first + row));
        match self.format {
            Format::Csv => folder.write("root/a/0.csv", text(0, ROWS)),
            Format::Gzip => (0..8).for_each(|file| {
                folder.write(&format!("root/a/{file}.csv.gz"), gzip(&text(file * ROWS / 8, ROWS / 8)));
            }),
            Format::Parquet => {
                let keys: ArrayRef = Arc::new(Int64Array::from_iter_values((0..ROWS).map(|row| key(row) as i64)));
                let values = Arc::new(StringArray::from_iter_values((0..ROWS).map(|row| format!("row\n{row}"))));
                let groups = snappy().set_max_row_group_row_count(Some(6000));
                folder.write("root/a/0.parquet", parquet_with(vec![("k", keys), ("a", values)], groups));
            }
        }
        folder.write("root/b.csv", table("k,b", 3000, |row| format!("{},b{row}", row + 500)));
    }
}

/// The output's lines, and the report's counts.
type Outcome = (Vec<String>, [Value; 3]);

/// A cluster on which the job has run once, undisturbed.
struct Story {
    setting: Setting,
    cluster: Cluster,
    expected: Outcome,
    reduce_tasks: usize,
}

impl Story {
    fn new(setting: Setting) -> Story {
        let folder = Folder::new();
        setting.write_inputs(&folder);
        let mut cluster = Cluster::with_token(folder, "--state-dir state", 0);
        setting.workers.iter().for_each(|options| cluster.add_worker(&format!("--data-root root {options}")));
        cluster.wait_for_workers(setting.workers.len());
        let mut story = Story { setting, cluster, expected: Outcome::default(), reduce_tasks: 0 };
        story.expected = story.finish(story.submit());
        story.reduce_tasks = story.cluster.json("r.json")["reduce_task_bytes"].as_array().unwrap().len();
        story.cluster.run("rm -rf root/out root/out.csv stdout").ok();
        wait_for("its shuffle files to go", || story.shuffle_files().is_empty().then_some(()));
        story
    }

    fn submit(&self) -> Process {
        let (job, target) = (self.setting.job.command, self.setting.target.0);
        let options = "--output-format csv --no-output-header --split-size 16KiB --partitions 12 --report r.json";
        Process::start(&self.cluster, "client", &format!("sh -c 'exec tenon {job} {target} {options} >stdout'"))
    }

    fn finish(&self, mut client: Process) -> Outcome {
        assert_eq!(client.exit_code(), Some(0), "{:?}: {}", self.setting, self.cluster.read("client.log"));
        self.outcome()
    }

    fn outcome(&self) -> Outcome {
        let rows = self.cluster.run(self.setting.target.1).ok();
        let (rows, report) = (rows.lines().map(str::to_owned), self.cluster.json("r.json"));
        let counts = ["left", "right", "rows_written"].map(|field| report[field].clone());
        (if self.setting.job.command.contains("--order-by") { rows.collect() } else { sorted(rows) }, counts)
    }

    #[track_caller]
    fn assert_undisturbed(&self, outcome: &Outcome) {
        assert!(*outcome == self.expected, "{:?}: {:?} instead of {:?}", self.setting, outcome.1, self.expected.1);
    }

    fn retries(&self) -> u64 {
        self.cluster.json("r.json")["task_retries"].as_u64().unwrap()
    }

    fn log_has(&self, text: &str) -> bool {
        self.cluster.read("coordinator.log").contains(text)
    }

    fn shuffle_files(&self) -> Vec<String> {
        let files = self.cluster.workers.iter().flat_map(|worker| self.cluster.files_under(&worker.name));
        files.filter(|name| name.contains("/shuffle-")).collect()
    }

    fn draw_point(&self, fault: Fault, random: &mut Rng) -> String {
        let moment = random.choice(["starts", "ends"]).unwrap();
        match fault {
            Fault::ReplaceWorker | Fault::FreezeWorker if self.reduce_tasks > 0 && random.u8(..4) > 0 => {
                format!("reduce-{moment}.{}", random.usize(1..=self.reduce_tasks))
            }
            Fault::ReplaceWorker | Fault::FreezeWorker => format!("map-{moment}.{}", random.usize(1..=8)),
            Fault::KillCoordinator => {
                let points = [
                    "winners-journaled.1",
                    "winners-journaled.2",
                    "stage-ends.1",
                    "stage-ends.2",
                    "commit-begins.1",
                    "commit-ends.1",
                ];
                random.choice(points).unwrap().to_owned()
            }
            Fault::DeleteShuffleFiles | Fault::CorruptShuffleFiles => {
                format!("stage-ends.{}", self.setting.job.last_map_stage.unwrap())
            }
            Fault::ChangeInput => "map-starts.1".to_owned(),
        }
    }

    fn run_until(&self, point: &str) -> Process {
        self.cluster.arm(point);
        let client = self.submit();
        self.cluster.wait_until_held();
        client
    }

    fn replace_held_worker(&mut self, options: &str) {
        self.cluster.held_worker().signal(Signal::KILL);
        self.cluster.add_worker(&format!("--data-root root {options}"));
    }

    /// Damages the shuffle files of the worker that has the largest.
    fn damage_shuffle_files(&self, fault: Fault) {
        let (files, size) = (self.shuffle_files(), |name: &&String| self.cluster.path(name).metadata().unwrap().len());
        let (worker, _) = files.iter().max_by_key(size).unwrap().split_once('/').unwrap();
        for name in files.iter().filter(|name| name.starts_with(worker)) {
            match fault {
                Fault::DeleteShuffleFiles => fs::remove_file(self.cluster.path(name)).unwrap(),
                _ => self.cluster.write(name, vec![b'x'; size(&name) as usize]),
            }
        }
    }
}

fn play(seed: u64) {
    let (mut random, fault) = (Rng::with_seed(seed), FAULTS[seed as usize % FAULTS.len()]);
    let mut story = Story::new(Setting::draw(fault, &mut random));
    let point = story.draw_point(fault, &mut random);
    let title = format!("seed {seed}: {fault:?} at {point} in {:?}", story.setting);
    println!("{title}");

    let mut client = story.run_until(&point);
    match fault {
        Fault::ReplaceWorker => story.replace_held_worker(random.choice(WORKERS).unwrap()),
        Fault::FreezeWorker => story.cluster.held_worker().signal(Signal::STOP),
        Fault::KillCoordinator => story.cluster.restart_coordinator(),
        Fault::DeleteShuffleFiles | Fault::CorruptShuffleFiles => story.damage_shuffle_files(fault),
        Fault::ChangeInput => drop(story.cluster.run("for file in root/a/*; do cp $file new; mv new $file; done").ok()),
    }
    story.cluster.release();

    if fault == Fault::ChangeInput {
        let (code, log) = (client.exit_code(), story.cluster.read("client.log"));
        assert!(code == Some(1) && log.contains("cluster:a/") && log.contains("changed"), "{title}: {log}");
        return assert!(!story.cluster.list("root").iter().any(|name| name.starts_with("out")), "{title}");
    }
    story.assert_undisturbed(&story.finish(client));
    assert!(!story.log_has(RESTART_WARNING), "{title}: routing depends on the worker");
    match fault {
        Fault::KillCoordinator => {
            assert!(story.log_has("job resumes") || story.log_has("completes its commit"), "{title}")
        }
        Fault::FreezeWorker => {
            story.cluster.workers.iter().for_each(|worker| worker.signal(Signal::CONT));
            wait_for("the zombie to finish its attempt", || {
                let workers = story.cluster.ask("tenon workers --json")?;
                let idle = workers.as_array()?.iter().filter(|worker| worker["busy"] != true);
                (idle.count() == story.setting.workers.len()).then_some(())
            });
            story.assert_undisturbed(&story.outcome());
        }
        _ => assert!(story.retries() > 0, "{title}"),
    }
}

#[test]
fn no_fault_changes_a_result() {
    let seeds = std::env::var("TENON_FAULT_SEEDS").map_or(18, |count| count.parse().unwrap());
    // Much of a story is waiting, so several run at once.
    std::thread::scope(|scope| {
        for first in 0..5 {
            scope.spawn(move || (first..seeds).step_by(5).for_each(play));
        }
    });
}

/// The one worker dies before the last partition, so its successor makes every shuffle file again for that one.
fn before_the_last_partition(keys: Keys) -> (Story, Process) {
    let workers = vec![WORKERS[0]];
    let story = Story::new(Setting { job: SHUFFLE, target: TARGETS[0], format: Format::Parquet, keys, workers });
    let client = story.run_until(&format!("reduce-starts.{}", story.reduce_tasks));
    (story, client)
}

#[test]
fn an_unlike_worker_spreads_hot_keys_and_applies_the_bloom_filter_alike() {
    for (keys, step) in [(Keys::Hot, "spread 1 hot key"), (Keys::PartlyMissing, "with a Bloom filter")] {
        let (mut story, client) = before_the_last_partition(keys);
        story.replace_held_worker(WORKERS[1]);
        story.assert_undisturbed(&story.finish(client));
        let plan = story.cluster.json("r.json")["plan"].to_string();
        assert!(plan.contains(step) && (step.contains("hot") || !plan.contains("unused")), "{plan}");
        assert!(!story.log_has(RESTART_WARNING), "{keys:?}");
    }
}

#[test]
fn a_job_starts_over_if_a_repeated_map_task_routes_rows_differently() {
    let (mut story, client) = before_the_last_partition(Keys::Hot);
    story.cluster.arm("misroute-hot-keys");
    story.replace_held_worker(WORKERS[0]);
    story.assert_undisturbed(&story.finish(client));
    assert!(story.log_has(RESTART_WARNING));
}
