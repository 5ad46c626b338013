use std::num::NonZeroU16;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Args;
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};
use tenon_storage::{Store, TempFolder};
use tenon_worker::Resources;

/// The page cache and other programs need the rest.
const USUAL_MEMORY_SHARE: f64 = 0.6;
const LIMIT_IF_UNKNOWN: u64 = 1 << 30;

#[derive(Args)]
#[command(next_help_heading = "This machine")]
pub struct MachineArgs {
    /// Threads to work on [default: all cores]
    #[arg(long, value_name = "N", env = "TENON_THREADS")]
    threads: Option<NonZeroU16>,
    /// Memory to stay within, such as 512MiB [default: 60% of the machine's or the container's]
    #[arg(long, value_name = "SIZE", value_parser = super::values::size, env = "TENON_MEMORY_LIMIT")]
    memory_limit: Option<u64>,
    /// Where shuffle and spill files go [default: the system's temporary folder]
    #[arg(long, value_name = "DIR", env = "TENON_TEMP_DIR")]
    temp_dir: Option<PathBuf>,
}

impl MachineArgs {
    pub fn temp_folder(&self) -> Arc<TempFolder> {
        Arc::new(TempFolder::new(self.temp_dir.clone().unwrap_or_else(std::env::temp_dir)))
    }

    pub fn resources(&self, store: Store, temp: Arc<TempFolder>, runs_programs: bool) -> Resources {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = self.threads.map_or_else(cores, |threads| threads.get().into());
        let usual_limit =
            || memory_of_machine().map_or(LIMIT_IF_UNKNOWN, |bytes| (bytes as f64 * USUAL_MEMORY_SHARE) as u64);
        let memory_limit = self.memory_limit.unwrap_or_else(usual_limit);
        Resources { store, temp, threads, memory_limit, runs_programs }
    }
}

fn memory_of_machine() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    // Only the process's own view sees the limit of a nested cgroup.
    let own_limit = sysinfo::get_current_pid().ok().and_then(|pid| {
        system.refresh_processes_specifics(
            ProcessesToUpdate::Some(&[pid]),
            false,
            ProcessRefreshKind::nothing().without_tasks(),
        );
        system.process(pid)?.cgroup_limits()
    });
    Some(own_limit.map_or(u64::MAX, |limits| limits.total_memory).min(system.total_memory())).filter(|&bytes| bytes > 0)
}
