//! A coordinator and workers as real processes on loopback.

use std::ops::Deref;
use std::process::Child;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Folder, wait_for};

/// Its data root is the subfolder `root`, and clients run in the folder above it.
pub struct Cluster {
    pub folder: Folder,
    pub coordinator: Process,
    pub workers: Vec<Process>,
    coordinator_options: String,
    started: usize,
}

/// Killed when dropped.
pub struct Process {
    pub child: Child,
    /// Its temp folder; its log is this with `.log`.
    pub name: String,
}

impl Process {
    pub fn start(folder: &Folder, name: &str, line: &str) -> Process {
        Process {
            child: folder.shell(&format!("exec {line} >>{name}.log 2>&1")).spawn().unwrap(),
            name: name.to_owned(),
        }
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        wait_for("a process to exit", || self.child.try_wait().unwrap()).code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Cluster {
    pub const TOKEN: &str = "a-token-for-tests";

    pub fn start(workers: usize) -> Cluster {
        Cluster::with_token(Folder::new(), "", workers)
    }

    pub fn with_token(mut folder: Folder, options: &str, workers: usize) -> Cluster {
        folder.env.push(("TENON_TOKEN", Self::TOKEN.to_owned()));
        Cluster::start_in(folder, options, workers)
    }

    pub fn start_in(mut folder: Folder, options: &str, workers: usize) -> Cluster {
        std::fs::create_dir_all(folder.path("root")).unwrap();
        let line = format!("tenon coordinator --data-root root --http 127.0.0.1:0 {options}");
        let coordinator = Process::start(&folder, "coordinator", &format!("{line} --listen 127.0.0.1:0"));
        let address = wait_for("the coordinator", || logged_address(&folder, "coordinator.log", "listening"));
        let scheme = if options.contains("--tls-cert") { "https" } else { "http" };
        folder.env.push(("TENON_COORDINATOR", format!("{scheme}://{address}")));
        let coordinator_options = format!("{line} --listen {address}");
        let mut cluster = Cluster { folder, coordinator, workers: Vec::new(), coordinator_options, started: 0 };
        (0..workers).for_each(|_| cluster.add_worker("--data-root root"));
        cluster.wait_for_workers(workers);
        cluster
    }

    pub fn add_worker(&mut self, options: &str) {
        let threads = if options.contains("--threads") { "" } else { "--threads 1" };
        self.started += 1;
        let name = format!("worker{}", self.started);
        self.workers.push(Process::start(
            &self.folder,
            &name,
            &format!("tenon worker {threads} --temp-dir {name} {options}"),
        ));
    }

    /// The worker that has stopped at the armed fault point, once one has.
    pub fn held_worker(&self) -> &Process {
        let id = self.wait_until_held();
        self.workers.iter().find(|worker| worker.child.id() == id).unwrap()
    }

    /// Kills the coordinator and starts another at its address.
    pub fn restart_coordinator(&mut self) {
        self.coordinator.signal(Signal::KILL);
        self.coordinator.exit_code();
        self.start_coordinator();
    }

    /// Starts another coordinator at the address of the one that has gone.
    pub fn start_coordinator(&mut self) {
        self.coordinator = Process::start(&self.folder, "coordinator", &self.coordinator_options);
    }

    pub fn wait_for_workers(&self, count: usize) {
        wait_for("the workers", || {
            self.ask("tenon workers --json").filter(|workers| workers.as_array().unwrap().len() == count)
        });
    }

    pub fn job(&self, id: &str) -> Value {
        wait_for("an answer", || self.ask(&format!("tenon jobs show {id} --json")))
    }

    /// Submits `tenon ARGS` and returns the job's id.
    pub fn detach(&self, args: &str) -> String {
        self.run(&format!("tenon {args} --detach")).ok().trim().to_owned()
    }

    /// The address that a process has logged with `event`.
    pub fn address_of(&self, name: &str, event: &str) -> String {
        wait_for("an address", || logged_address(&self.folder, &format!("{name}.log"), event))
    }

    pub fn ask(&self, line: &str) -> Option<Value> {
        serde_json::from_str(&self.run(line).stdout).ok()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.run("tenon workers; tail -n 15 *.log").stdout);
        }
    }
}

impl Deref for Cluster {
    type Target = Folder;

    fn deref(&self) -> &Folder {
        &self.folder
    }
}

pub fn logged_address(folder: &Folder, log: &str, event: &str) -> Option<String> {
    let log = std::fs::read_to_string(folder.path(log)).ok()?;
    Some(log.split_once(&format!("{event} address="))?.1.split_once('\n')?.0.to_owned())
}
