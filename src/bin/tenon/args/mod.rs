//! The command line as typed.

pub mod cluster;
pub mod group;
pub mod job;
pub mod join;
pub mod machine;
pub mod reading;
pub mod schema;
pub mod select;
pub mod sql;
pub mod values;

use clap::{CommandFactory, Parser, Subcommand};

use self::cluster::{CoordinatorArgs, HealthArgs, JobsArgs, ListArgs, WorkerArgs};
use self::group::GroupArgs;
use self::join::JoinArgs;

/// The version and a hash of the source, as `build.rs` makes it.
pub const BUILD: &str = env!("TENON_BUILD");

const EXAMPLES: &str = "\
Joins large tables fast, changes no value, and accounts for every row.

Examples:
  tenon join orders.csv products.csv --on product=id -o out.csv
  tenon group items.csv --by order --sort-by price:desc --head 1
  tenon sql \"select customer, sum(qty) from 'orders.csv' group by customer\"
  tenon coordinator --data-root /data
  tenon worker --coordinator http://127.0.0.1:7070 --data-root /data";

#[derive(Parser)]
#[command(name = "tenon", version = BUILD, about = EXAMPLES, max_term_width = 110)]
#[command(
    after_help = "Exit codes: 0 done, 1 I/O or the cluster failed, 2 wrong usage, 3 bad data or a failed check, \
    5 failed after publishing something."
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// Exits on a mistake. clap has no way to say that options belong to the `--and` before them.
    pub fn from_arguments() -> Cli {
        let (mut arguments, mut further) = (std::env::args_os().collect::<Vec<_>>(), Vec::new());
        if arguments.get(1).is_some_and(|verb| verb == "join")
            && arguments.iter().any(|argument| argument.as_encoded_bytes().starts_with(b"--and"))
        {
            further = join::take_further_tables(
                &mut arguments,
                Cli::command().find_subcommand("join").expect("it is defined below"),
            );
        }
        let mut cli = Cli::parse_from(arguments);
        if let Command::Join(join) = &mut cli.command {
            join.further = further;
        }
        cli
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Join two tables, or more
    Join(Box<JoinArgs>),
    /// Group, aggregate or sort rows
    Group(Box<GroupArgs>),
    /// Look at, filter or convert one table
    Select(Box<select::SelectArgs>),
    /// Run a SQL query
    Sql(Box<sql::SqlArgs>),
    /// Show a table's format, columns, types and size
    Schema(Box<schema::SchemaArgs>),
    /// Run the coordinator of a cluster
    Coordinator(CoordinatorArgs),
    /// Run a worker of a cluster
    Worker(WorkerArgs),
    /// List, show, watch or cancel a cluster's jobs
    Jobs(JobsArgs),
    /// List a cluster's live workers
    Workers(ListArgs),
    /// Exit with 0 if a coordinator or a worker is serving
    Health(HealthArgs),
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[test]
fn the_definitions_are_consistent() {
    Cli::command().debug_assert();
}
