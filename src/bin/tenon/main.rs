//! The `tenon` command: its arguments, and what appears on the terminal.

mod admin;
mod aligned;
mod allocator;
mod args;
mod job_command;
mod schema_command;
mod servers;
mod signals;
mod terminal;

use clap::CommandFactory;
use tenon_model::{Cannot, Result};

use crate::args::{Cli, Command};

fn main() {
    allocator::reuse_freed_memory();
    let code = match run(Cli::from_arguments().command) {
        Ok(()) => 0,
        Err(failure) => {
            terminal::note(&format!("error: {failure}"));
            failure.exit_code().into()
        }
    };
    std::process::exit(code)
}

fn run(command: Command) -> Result<()> {
    let mut builder = match command {
        Command::Coordinator(_) | Command::Worker(_) => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let runtime = builder.enable_all().build().cannot("start", "the runtime")?;
    let result = runtime.block_on(async {
        match command {
            Command::Join(args) => job_command::run(args.spec(), &args.job).await,
            Command::Group(args) => job_command::run(args.spec(), &args.job).await,
            Command::Select(args) => job_command::run(args.spec(), &args.job).await,
            Command::Sql(args) => job_command::run(args.spec()?, &args.job).await,
            Command::Schema(args) => schema_command::run(&args).await,
            Command::Coordinator(args) => servers::coordinator(args).await,
            Command::Worker(args) => servers::worker(args).await,
            Command::Jobs(args) => admin::jobs(args).await,
            Command::Workers(args) => admin::workers(args).await,
            Command::Health(args) => admin::health(args).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Cli::command(), "tenon", &mut script);
                terminal::print(&String::from_utf8_lossy(&script))
            }
        }
    });
    // A thread may be stuck on a pipe that nobody reads or fills.
    runtime.shutdown_background();
    result
}
