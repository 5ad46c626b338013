use clap::Args;
use tenon_model::{Allowance, GroupOptions, JobSpec, Operation, Role, TableSpec};

use super::job::{JobArgs, listed};
use super::reading::ReadingArgs;

const EXAMPLES: &str = "\
Look at, filter or convert one table.

Examples:
  tenon select events.parquet --limit 10
  tenon select orders.csv --where \"qty > 1 or customer in ('C1', 'C2')\" --select 'customer, qty * 2 as double'
  tenon select 'logs/*.gz' --types 'day=date,bytes=int64' -o logs.parquet";

#[derive(Args)]
#[command(before_help = EXAMPLES, about = "", long_about = None)]
pub struct SelectArgs {
    /// Files, folders or quoted globs, which are read as one table
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,
    /// Choose, rename and compute columns: '*, price * qty as total' [default: all]
    #[arg(long, value_name = "COLUMNS", help_heading = "Output")]
    select: Vec<String>,
    #[command(flatten)]
    reading: ReadingArgs<false>,
    /// Fail if more rows are skipped
    #[arg(long, value_name = "N|P%", help_heading = "Reading")]
    max_rejected: Option<Allowance>,
    #[command(flatten)]
    pub job: JobArgs,
}

impl SelectArgs {
    pub fn spec(&self) -> JobSpec {
        let table = TableSpec { max_rejected: self.max_rejected, ..self.reading.table("", &self.inputs) };
        let options = GroupOptions { select: listed(&self.select), ..GroupOptions::by(String::new()) };
        self.job.spec(
            vec![table],
            Operation::Group(options),
            None,
            vec![(Role::Rejects(None), self.reading.rejects(""))],
        )
    }
}
