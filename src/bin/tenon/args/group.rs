use clap::Args;
use tenon_model::{Allowance, GroupOptions, JobSpec, Operation, Role, TableSpec};

use super::job::{AggregateArgs, JobArgs, Loosening, listed};
use super::reading::ReadingArgs;

const EXAMPLES: &str = "\
Group rows by a key rule, in order inside each group.

Examples:
  tenon group items.csv --by order --sort-by price:desc --head 1
  tenon group sales.parquet --by \"bucket(date(day),'1 month')\" --agg 'count(),sum(qty):total'
  tenon group orders.tsv products.tsv --by 4=1 --reducer 'python3 reduce.py'
  tenon group big.csv --order-by 'city,date(day):desc' -o sorted.csv";

#[derive(Args)]
#[command(before_help = EXAMPLES, about = "", long_about = None)]
pub struct GroupArgs {
    /// Files, folders or quoted globs: one table, or for a reducer one table each
    #[arg(required = true, value_name = "INPUT")]
    inputs: Vec<String>,

    /// Key columns by name or position, with rules if needed; a=b gives each input of a reducer its own
    #[arg(long, value_name = "KEYS", required_unless_present_any = ["order_by", "agg"], help_heading = "Keys")]
    by: Vec<String>,
    #[command(flatten)]
    loosening: Loosening,

    /// The order inside each group: 'price:desc,date(day)' [default: input order]
    #[arg(long, value_name = "KEYS", help_heading = "Groups")]
    sort_by: Vec<String>,
    /// Keep the first N rows of each group
    #[arg(long, value_name = "N", help_heading = "Groups")]
    head: Option<u64>,
    #[command(flatten)]
    aggregates: AggregateArgs,
    /// Pipe each partition through a shell command, as tab-separated lines: key, input number, fields
    #[arg(long, value_name = "CMD", help_heading = "Groups")]
    reducer: Option<String>,
    /// Choose, rename and compute among the columns that would be written [default: all]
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

impl GroupArgs {
    pub fn spec(&self) -> JobSpec {
        let each = self.inputs.chunks(if self.reducer.is_some() { 1 } else { self.inputs.len() });
        let mut tables: Vec<TableSpec> = each.map(|inputs| self.reading.table("", inputs)).collect();
        tables[0].max_rejected = self.max_rejected;
        let (keys, reducer) = (self.loosening.of(&self.by, true), self.reducer.clone());
        let (sort_by, select) = (listed(&self.sort_by), listed(&self.select));
        let options =
            self.aggregates.of(GroupOptions { keys, sort_by, head: self.head, reducer, select, ..Default::default() });
        self.job.spec(tables, Operation::Group(options), None, vec![(Role::Rejects(None), self.reading.rejects(""))])
    }
}
