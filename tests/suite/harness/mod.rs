//! A folder to run the real binary in.

mod cluster;
mod in_process;
pub mod parquet;

use std::fs;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use self::cluster::{Cluster, Process, logged_address};
pub use self::in_process::run_in_process;

/// Options that must not change a result.
const WAYS: [&str; 3] = ["", "--strategy broadcast --split-size 5", "--strategy shuffle --split-size 9 --partitions 3"];

const FAULT_POINTS: &str = "fault-points";

pub struct Folder {
    dir: TempDir,
    pub env: Vec<(&'static str, String)>,
}

pub struct Ran {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Folder {
    pub fn new() -> Folder {
        let dir = TempDir::new().unwrap();
        fs::create_dir(dir.path().join("temp")).unwrap();
        let fault_points = dir.path().join(FAULT_POINTS).display().to_string();
        Folder { dir, env: vec![("TENON_FAULT_POINTS", fault_points)] }
    }

    pub fn with(files: &[(&str, &str)]) -> Folder {
        let folder = Folder::new();
        files.iter().for_each(|(name, content)| folder.write(name, content));
        folder
    }

    /// With the project's `examples/` in `place`, and the project's folder in `$PROJECT`.
    pub fn with_examples(place: &str) -> Folder {
        let mut folder = Folder::new();
        folder.env.push(("PROJECT", env!("CARGO_MANIFEST_DIR").to_owned()));
        folder.run(&format!(r#"mkdir -p {place} && cp -R "$PROJECT/examples" {place}"#)).ok();
        folder
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_str(&self.read(name)).unwrap()
    }

    /// The names in a subfolder, sorted.
    pub fn list(&self, name: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(name)).into_iter().flatten().flatten();
        sorted(entries.map(|entry| entry.file_name().into_string().unwrap()))
    }

    /// The files anywhere under a subfolder.
    pub fn files_under(&self, name: &str) -> Vec<String> {
        let children = self.list(name).into_iter().map(|child| format!("{name}/{child}"));
        children
            .flat_map(|child| if self.path(&child).is_dir() { self.files_under(&child) } else { vec![child] })
            .collect()
    }

    /// Creates the file that arms a fault point, such as `reduce-starts.2`.
    pub fn arm(&self, point: &str) {
        self.write(&format!("{FAULT_POINTS}/{point}"), "");
    }

    /// The id of the process that has stopped at the armed fault point, once one has.
    pub fn wait_until_held(&self) -> u32 {
        let held = self.path(FAULT_POINTS).join("held");
        wait_for("a process to reach the fault point", || fs::read_to_string(&held).ok()?.parse().ok())
    }

    pub fn release(&self) {
        fs::remove_file(self.path(FAULT_POINTS).join("held")).unwrap();
    }

    /// Runs a line of shell in which `tenon` is the binary under test.
    pub fn shell(&self, line: &str) -> Command {
        let binaries = PathBuf::from(env!("CARGO_BIN_EXE_tenon")).with_file_name("");
        let mut command = Command::new("bash");
        command.args(["-o", "pipefail", "-c", line]).current_dir(self.dir.path()).env_clear();
        command.env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()));
        command.env("HOME", self.path("home")).env("TMPDIR", self.path("temp")).envs(self.env.clone());
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        self.shell(line).output().unwrap().into()
    }

    pub fn run_with_input(&self, line: &str, input: &[u8]) -> Ran {
        let mut child = self.shell(line).stdin(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input).unwrap();
        child.wait_with_output().unwrap().into()
    }

    /// Checks the output of `tenon join ARGS`: exactly by default, and as a set of lines in every other way.
    #[track_caller]
    pub fn joins(&self, args: &str, expected: &str) {
        assert_eq!(self.run(&format!("tenon join {args}")).ok(), expected, "{args}");
        for way in &WAYS[1..] {
            let rows = self.run(&format!("tenon join {args} {way}")).ok();
            assert_eq!(sorted(rows.lines()), sorted(expected.lines()), "{args} {way}");
        }
    }

    /// Checks that `tenon join ARGS` fails alike in every way.
    #[track_caller]
    pub fn refuses(&self, args: &str, code: i32, causes: &[&str]) {
        for way in WAYS {
            self.run(&format!("tenon join {args} {way}")).fails(code, causes);
        }
    }

    /// The report of `tenon join ARGS`, whose counts and hints must be the same in every way.
    #[track_caller]
    pub fn report(&self, args: &str) -> Value {
        let [first, others @ ..] = WAYS.map(|way| {
            self.run(&format!("tenon join {args} {way} --report report.json")).ok();
            self.json("report.json")
        });
        for (other, field) in others
            .iter()
            .flat_map(|other| ["left", "right", "rows_written", "hints", "hottest_keys"].map(|field| (other, field)))
        {
            assert_eq!(other[field], first[field], "{args}: {field}");
        }
        first
    }
}

impl From<Output> for Ran {
    fn from(output: Output) -> Ran {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran { code: output.status.code().unwrap_or(-1), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn fails(self, code: i32, causes: &[&str]) -> Ran {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        for cause in causes {
            assert!(self.stderr.contains(cause), "{cause:?} is not in: {}", self.stderr);
        }
        self
    }
}

pub fn sorted<T: Ord>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut items: Vec<T> = items.into_iter().collect();
    items.sort();
    items
}

pub fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// A header and `rows` lines made by `line`.
pub fn table(header: &str, rows: usize, line: impl Fn(usize) -> String) -> String {
    std::iter::once(header.to_owned()).chain((0..rows).map(line)).map(|line| line + "\n").collect()
}

/// Polls until `probe` gives something.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(3));
    }
}

/// A loopback port that nothing listens on, for a server that cannot choose its own.
pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
