use clap::Args;
use tenon_model::{
    Allowance, Checks, ColumnOptions, Format, How, Input, JoinSpec, KeyOptions, Mode, Multiple, Output, Role, Side,
    Sides, Strategy, Tuning, WriteOptions,
};

use super::reading::{FORMATS, ReadingArgs};
use super::{ClientArgs, MachineArgs, one_of, size};

const EXAMPLES: &str = "\
Join two tables. Each is a file, a folder, a quoted glob, or - for standard input.

Examples:
  tenon join orders.csv products.csv --on product=id
  tenon join 'logs/*.gz' users.tsv --on user=id --how left --unmatched-left lost.csv -o out.csv
  tenon join calls.txt prefixes.txt --on 'substr(3,1,3)=1' --select 'left.*,right.2'";

const HOWS: &[(&str, How)] = &[
    ("inner", How::Inner),
    ("left", How::Left),
    ("right", How::Right),
    ("full", How::Full),
    ("outer", How::Full),
    ("semi", How::Semi),
    ("anti", How::Anti),
];
const MULTIPLES: &[(&str, Multiple)] = &[("all", Multiple::All), ("first", Multiple::First), ("last", Multiple::Last)];
const STRATEGIES: &[(&str, Option<Strategy>)] =
    &[("auto", None), ("broadcast", Some(Strategy::Broadcast)), ("shuffle", Some(Strategy::Shuffle))];
const LEFT: Sides<bool> = Sides { left: true, right: false };
const RIGHT: Sides<bool> = Sides { left: false, right: true };
const BOTH: Sides<bool> = Sides { left: true, right: true };
const NEITHER: Sides<bool> = Sides { left: false, right: false };

#[derive(Args)]
#[command(long_about = EXAMPLES)]
pub struct JoinArgs {
    /// The left table
    left: String,
    /// The right table
    right: String,

    /// Key columns by name or position, with rules if needed: id, cust=id, 3=1, a=x,lower(b)=y
    #[arg(long, value_name = "KEYS", required = true, help_heading = "Matching")]
    on: Vec<String>,
    /// Which rows to keep
    #[arg(long, value_name = "KIND", default_value = "inner", value_parser = one_of(HOWS), help_heading = "Matching")]
    how: How,
    /// Which right rows a repeated key uses
    #[arg(long, value_name = "ROWS", default_value = "all", value_parser = one_of(MULTIPLES), help_heading = "Matching")]
    multiple: Multiple,
    /// Compare keys without regard to case
    #[arg(short, long, help_heading = "Matching")]
    ignore_case: bool,
    /// Compare keys without their outer white space
    #[arg(long, help_heading = "Matching")]
    trim: bool,
    /// Compare keys as exact decimal numbers
    #[arg(long, help_heading = "Matching")]
    numeric: bool,
    /// Let null keys match each other
    #[arg(long, help_heading = "Matching")]
    nulls_equal: bool,

    /// Write a file, or with a trailing / a folder of part files [default: standard output]
    #[arg(short, long, value_name = "PATH", help_heading = "Output")]
    output: Option<String>,
    /// Replace outputs that exist, once the new ones are complete
    #[arg(long, help_heading = "Output")]
    pub overwrite: bool,
    /// Choose, order and rename columns: 'left.*,right.2,price:cost'
    #[arg(long, value_name = "COLUMNS", help_heading = "Output")]
    select: Vec<String>,
    /// Put right column R in the place of left column L, and add no other
    #[arg(long, value_name = "L=R", conflicts_with = "select", help_heading = "Output")]
    replace: Vec<String>,
    /// Text for the cells of a missing side
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, help_heading = "Output")]
    fill: Option<String>,
    /// Add a column _merge: both, left_only or right_only
    #[arg(long, help_heading = "Output")]
    indicator: bool,
    /// [default: by extension, or else the left table's]
    #[arg(long, value_name = "FORMAT", value_parser = one_of(FORMATS), help_heading = "Output")]
    output_format: Option<Format>,
    /// [default: the format's, or else the left table's]
    #[arg(long, value_name = "TEXT", help_heading = "Output")]
    output_delimiter: Option<String>,
    /// The quote character; giving it lets tab-separated output hold line breaks
    #[arg(long, value_name = "CHAR|none", help_heading = "Output")]
    output_quote: Option<String>,
    /// Write no header
    #[arg(long, help_heading = "Output")]
    no_output_header: bool,
    /// Start with a byte order mark, for Excel
    #[arg(long, help_heading = "Output")]
    output_bom: bool,

    /// Fail if this side has a row without a partner
    #[arg(long, value_name = "SIDE", value_parser = one_of(&[("left", LEFT), ("right", RIGHT), ("both", BOTH)]), help_heading = "Checks")]
    require_match: Option<Sides<bool>>,
    /// Fail if a key repeats on a side marked 1
    #[arg(long, value_name = "SHAPE", value_parser = one_of(&[("1:1", BOTH), ("1:m", LEFT), ("m:1", RIGHT), ("m:m", NEITHER)]), help_heading = "Checks")]
    validate: Option<Sides<bool>>,
    /// Fail if more left rows have no partner
    #[arg(long, value_name = "N|P%", help_heading = "Checks")]
    max_unmatched: Option<Allowance>,
    /// Fail if more rows are skipped
    #[arg(long, value_name = "N|P%", help_heading = "Checks")]
    max_rejected: Option<Allowance>,
    /// Also write the left rows that have no partner
    #[arg(long, value_name = "FILE", help_heading = "Checks")]
    unmatched_left: Option<String>,
    /// Also write the right rows that have no partner
    #[arg(long, value_name = "FILE", help_heading = "Checks")]
    unmatched_right: Option<String>,
    /// Write the report as JSON, also on failure
    #[arg(long, value_name = "FILE", help_heading = "Checks")]
    pub report: Option<String>,
    /// Count the output's rows and find the hottest keys, but write nothing
    #[arg(long, help_heading = "Checks")]
    dry_run: bool,
    /// Print only warnings and errors
    #[arg(short, long, help_heading = "Checks")]
    pub quiet: bool,

    /// A map-side (broadcast) or reduce-side (shuffle) join; the rows are the same
    #[arg(long, default_value = "auto", value_parser = one_of(STRATEGIES), help_heading = "Plan")]
    strategy: std::option::Option<Strategy>,
    /// The partitions of a shuffle [default: by size]
    #[arg(long, value_name = "N", help_heading = "Plan")]
    partitions: Option<usize>,
    /// The input of one task [default: by size]
    #[arg(long, value_name = "SIZE", value_parser = size, help_heading = "Plan")]
    split_size: Option<u64>,
    /// Print the plan and its reasons, and run nothing
    #[arg(long, help_heading = "Plan")]
    explain: bool,

    #[command(flatten)]
    reading: ReadingArgs,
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

impl JoinArgs {
    /// The job, with every input and output as a path the way it was typed.
    pub fn spec(&self) -> JoinSpec {
        let listed = |items: &[String]| (!items.is_empty()).then(|| items.join(","));
        let rows = Some(self.output.clone().unwrap_or_else(|| "-".to_owned()));
        let outputs = [
            (Role::Rows, &rows),
            (Role::Unmatched(Side::Left), &self.unmatched_left),
            (Role::Unmatched(Side::Right), &self.unmatched_right),
            (Role::Rejects(None), &self.reading.rejects),
            (Role::Rejects(Some(Side::Left)), &self.reading.own_rejects.left),
            (Role::Rejects(Some(Side::Right)), &self.reading.own_rejects.right),
        ];
        let JoinArgs {
            ignore_case, trim, numeric, nulls_equal, indicator, max_unmatched, max_rejected, overwrite, ..
        } = *self;
        JoinSpec {
            inputs: Sides { left: Input::Path(self.left.clone()), right: Input::Path(self.right.clone()) },
            reading: self.reading.options.clone(),
            keys: KeyOptions { on: self.on.join(","), ignore_case, trim, numeric, nulls_equal },
            how: self.how,
            multiple: self.multiple,
            columns: ColumnOptions {
                select: listed(&self.select),
                replace: listed(&self.replace),
                fill: self.fill.clone(),
                indicator,
            },
            checks: Checks {
                require_match: self.require_match.unwrap_or_default(),
                unique: self.validate.unwrap_or_default(),
                max_unmatched,
                max_rejected,
            },
            outputs: outputs.into_iter().filter_map(|(role, path)| Some((role, Output::Path(path.clone()?)))).collect(),
            writing: WriteOptions {
                format: self.output_format,
                delimiter: self.output_delimiter.clone(),
                quote: self.output_quote.clone(),
                no_header: self.no_output_header,
                bom: self.output_bom,
                overwrite,
            },
            tuning: Tuning { strategy: self.strategy, partitions: self.partitions, split_size: self.split_size },
            mode: match (self.explain, self.dry_run) {
                (true, _) => Mode::Explain,
                (_, true) => Mode::DryRun,
                _ => Mode::Run,
            },
        }
    }
}
