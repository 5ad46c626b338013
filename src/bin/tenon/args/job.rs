//! The options that all jobs share.

use clap::Args;
use tenon_model::{
    Codec, Format, GroupOptions, JobSpec, Mode, Operation, Output, Role, Strategy, TableSpec, Tuning, WriteOptions,
};

use super::cluster::ClientArgs;
use super::machine::MachineArgs;
use super::reading::FORMATS;
use super::values::{one_of, size};

const CODECS: &[(&str, Codec)] = &[
    ("none", Codec::None),
    ("snappy", Codec::Snappy),
    ("zstd", Codec::Zstd),
    ("gzip", Codec::Gzip),
    ("lz4", Codec::Lz4),
    ("brotli", Codec::Brotli),
    ("bzip2", Codec::Bzip2),
];

#[derive(Args)]
pub struct JobArgs {
    /// Write a file, or with a trailing / a folder of part files [default: standard output]
    #[arg(short, long, value_name = "PATH", help_heading = "Output")]
    output: Option<String>,
    /// Replace outputs that exist, once the new ones are complete
    #[arg(long, help_heading = "Output")]
    pub overwrite: bool,
    /// Write a key=value folder for each value of these columns, as Hive and Spark do
    #[arg(long, value_name = "COLUMNS", requires = "output", help_heading = "Output")]
    partition_by: Vec<String>,
    /// Sort the whole output: 'price:desc,date(day)'
    #[arg(long, value_name = "KEYS", help_heading = "Output")]
    order_by: Vec<String>,
    /// Write only the first N rows
    #[arg(long, value_name = "N", help_heading = "Output")]
    limit: Option<u64>,
    /// [default: by extension, or else the first table's]
    #[arg(long, value_name = "FORMAT", value_parser = one_of(FORMATS), help_heading = "Output")]
    output_format: Option<Format>,
    /// [default: the format's, or else the first table's]
    #[arg(long, value_name = "TEXT", help_heading = "Output")]
    output_delimiter: Option<String>,
    /// The quote character; giving it lets tab-separated output hold line breaks
    #[arg(long, value_name = "CHAR|none", help_heading = "Output")]
    output_quote: Option<String>,
    /// [default: snappy for Parquet, and by extension for text]
    #[arg(long, value_name = "CODEC", value_parser = one_of(CODECS), help_heading = "Output")]
    compression: Option<Codec>,
    /// Write no header
    #[arg(long, help_heading = "Output")]
    no_output_header: bool,
    /// Start with a byte order mark, for Excel
    #[arg(long, help_heading = "Output")]
    output_bom: bool,

    /// Write the report as JSON, also on failure
    #[arg(long, value_name = "FILE", help_heading = "Report")]
    pub report: Option<String>,
    /// Count the output's rows and find the hottest keys, but write nothing
    #[arg(long, help_heading = "Report")]
    dry_run: bool,
    /// Print the plan and its reasons, and run nothing
    #[arg(long, help_heading = "Report")]
    explain: bool,
    /// Print only warnings and errors
    #[arg(short, long, help_heading = "Report")]
    pub quiet: bool,

    /// The partitions of a shuffle [default: by size]
    #[arg(long, value_name = "N", help_heading = "Plan")]
    partitions: Option<usize>,
    /// The input of one task [default: by size]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Plan")]
    split_size: Option<u64>,

    #[command(flatten)]
    pub machine: MachineArgs,
    #[command(flatten)]
    pub client: ClientArgs,
    /// Print the job's id and return; the outputs must be on the cluster
    #[arg(long, conflicts_with_all = ["report", "explain"], help_heading = "Cluster")]
    pub detach: bool,
    /// Submitting twice with the same id makes one job
    #[arg(long, value_name = "ID", help_heading = "Cluster")]
    pub request_id: Option<String>,
    /// Print the SubmitJob request as JSON for grpcurl, and run nothing
    #[arg(long, help_heading = "Cluster")]
    pub print_request: bool,
}

impl JobArgs {
    /// The job, with every input and output as a path the way it was typed.
    pub fn spec(
        &self,
        tables: Vec<TableSpec>,
        operation: Operation,
        strategy: Option<Strategy>,
        side_files: Vec<(Role, Option<String>)>,
    ) -> JobSpec {
        let mut output = self.output.clone().unwrap_or_else(|| "-".to_owned());
        if !self.partition_by.is_empty() && !["", "-"].contains(&output.as_str()) && !output.ends_with('/') {
            output.push('/');
        }
        let rows = (Role::Rows, Some(output));
        JobSpec {
            tables,
            operation,
            order_by: listed(&self.order_by),
            limit: self.limit,
            outputs: side_files
                .into_iter()
                .chain([rows])
                .filter_map(|(role, path)| Some((role, Output::Path(path?))))
                .collect(),
            writing: WriteOptions {
                codec: self.compression,
                format: self.output_format,
                delimiter: self.output_delimiter.clone(),
                quote: self.output_quote.clone(),
                no_header: self.no_output_header,
                bom: self.output_bom,
                overwrite: self.overwrite,
                partition_by: listed(&self.partition_by),
            },
            tuning: Tuning { strategy, partitions: self.partitions, split_size: self.split_size },
            mode: match (self.explain, self.dry_run) {
                (true, _) => Mode::Explain,
                (_, true) => Mode::DryRun,
                _ => Mode::Run,
            },
        }
    }
}

/// An option that is repeated is one list.
pub fn listed(items: &[String]) -> Option<String> {
    (!items.is_empty()).then(|| items.join(","))
}

/// What is made of each group.
#[derive(Args)]
pub struct AggregateArgs {
    /// One row for each group, or without --by for all rows: 'count(*), sum(price * qty) as total'
    #[arg(long, value_name = "CALLS", help_heading = "Groups")]
    agg: Vec<String>,
    /// Keep only the groups that meet it: 'total > 100'; may be repeated
    #[arg(long, value_name = "CONDITION", help_heading = "Groups")]
    having: Vec<String>,
}

impl AggregateArgs {
    pub fn of(&self, grouping: GroupOptions) -> GroupOptions {
        GroupOptions { aggregates: listed(&self.agg), having: self.having.clone(), ..grouping }
    }
}

const STRATEGIES: &[(&str, Option<Strategy>)] =
    &[("auto", None), ("broadcast", Some(Strategy::Broadcast)), ("shuffle", Some(Strategy::Shuffle))];

#[derive(Args)]
pub struct StrategyArgs {
    /// A map-side (broadcast) or reduce-side (shuffle) join; the rows are the same
    #[arg(long, default_value = "auto", value_parser = one_of(STRATEGIES), help_heading = "Plan")]
    pub strategy: std::option::Option<Strategy>,
}

/// How keys are compared.
#[derive(Args)]
pub struct Loosening {
    /// Compare keys without regard to case
    #[arg(short, long, help_heading = "Keys")]
    ignore_case: bool,
    /// Compare keys without their outer white space
    #[arg(long, help_heading = "Keys")]
    trim: bool,
    /// Compare keys as exact decimal numbers
    #[arg(long, help_heading = "Keys")]
    numeric: bool,
}

impl Loosening {
    pub fn of(&self, keys: &[String], nulls_equal: bool) -> tenon_model::KeyOptions {
        let Loosening { ignore_case, trim, numeric } = *self;
        tenon_model::KeyOptions { on: keys.join(","), ignore_case, trim, numeric, nulls_equal }
    }
}
