use std::path::PathBuf;

use clap::Args;
use tenon_model::{Allowance, Failure, JobSpec, Operation, Result, Role, SqlOptions, TableSpec};

use super::job::{JobArgs, StrategyArgs};
use super::reading::ReadingArgs;

const EXAMPLES: &str = "\
Run a SQL query. A table is a path in single quotes, or a name from --table.

Examples:
  tenon sql \"select name, sum(qty) as units from 'orders.csv' o join 'products.csv' p on o.product = p.id group by name\"
  tenon sql -f report.sql --table orders=orders/ --table products=products.parquet -o report.parquet";

#[derive(Args)]
#[command(before_help = EXAMPLES, about = "", long_about = None)]
#[command(mut_arg("where", |option| option.hide(true)))]
pub struct SqlArgs {
    /// One SELECT
    #[arg(required_unless_present = "file", conflicts_with = "file", allow_hyphen_values = true)]
    query: Option<String>,
    /// Read the query from a file
    #[arg(short, long, value_name = "FILE")]
    file: Option<PathBuf>,
    /// Give a file, a folder or a quoted glob a name; may be repeated
    #[arg(long, value_name = "NAME=PATH", value_parser = named_path)]
    table: Vec<(String, String)>,
    #[command(flatten)]
    reading: ReadingArgs<false>,
    /// Fail if more rows are skipped
    #[arg(long, value_name = "N|P%", help_heading = "Reading")]
    max_rejected: Option<Allowance>,
    #[command(flatten)]
    plan: StrategyArgs,
    #[command(flatten)]
    pub job: JobArgs,
}

fn named_path(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(name, path)| (name.to_owned(), path.to_owned())).ok_or("expected NAME=PATH")
}

impl SqlArgs {
    pub fn spec(&self) -> Result<JobSpec> {
        let read = |file: &PathBuf| {
            std::fs::read_to_string(file)
                .map_err(|error| Failure::usage(format!("cannot read {}: {error}", file.display())))
        };
        let query = self.file.as_ref().map_or_else(|| Ok(self.query.clone().unwrap_or_default()), read)?;
        let TableSpec { reading, filters, .. } = self.reading.table("", &[]);
        if !filters.is_empty() {
            return Err(Failure::usage("a query takes WHERE in place of --where"));
        }
        let table = |(name, path): &(String, String)| TableSpec {
            label: Some(name.clone()),
            ..self.reading.table("", std::slice::from_ref(path))
        };
        let options = SqlOptions { query, reading, max_rejected: self.max_rejected };
        let rejects = vec![(Role::Rejects(None), self.reading.rejects(""))];
        let mut spec =
            self.job.spec(self.table.iter().map(table).collect(), Operation::Sql(options), self.plan.strategy, rejects);
        tenon::find_tables(&mut spec).map(|()| spec)
    }
}
