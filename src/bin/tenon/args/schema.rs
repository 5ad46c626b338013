use clap::Args;
use tenon_model::{GroupOptions, JobSpec, Mode, Operation, Output, Role};

use super::cluster::ClientArgs;
use super::machine::MachineArgs;
use super::reading::ReadingArgs;

#[derive(Args)]
pub struct SchemaArgs {
    /// Files, folders or quoted globs, which are read as one table
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// Print it as JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    reading: ReadingArgs<false>,
    #[command(flatten)]
    pub machine: MachineArgs,
    #[command(flatten)]
    pub client: ClientArgs,
}

impl SchemaArgs {
    /// A job that selects everything and is only explained, since its report describes the table.
    pub fn spec(&self) -> JobSpec {
        JobSpec {
            tables: vec![self.reading.table("", &self.inputs)],
            operation: Operation::Group(GroupOptions::by(String::new())),
            outputs: [(Role::Rows, Output::Path("-".to_owned()))].into(),
            mode: Mode::Explain,
            ..JobSpec::default()
        }
    }
}
