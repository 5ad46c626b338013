use std::ffi::OsString;

use clap::{Arg, Args, Command, CommandFactory, Parser};
use tenon_model::{
    Allowance, AsOfOptions, Checks, ColumnOptions, Direction, GroupOptions, How, JobSpec, JoinOptions, JoinSpec,
    Multiple, Operation, Role, Side, Sides, TableSpec,
};

use super::job::{AggregateArgs, JobArgs, Loosening, StrategyArgs, listed};
use super::reading::ReadingArgs;
use super::values::one_of;

const EXAMPLES: &str = "\
Join tables. Each is a file, a folder, a quoted glob, or - for standard input.

Examples:
  tenon join orders.csv products.csv --on product=id
  tenon join 'logs/*.gz' users.parquet --on user=id --how left --unmatched-left lost.csv -o out.parquet
  tenon join calls.txt prefixes.txt --on 'substr(3,1,3)=1' --select 'left.*,right.2'
  tenon join flights.csv ports.csv --on origin=code --as src --and ports.csv --on dest=code --as dst";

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
const DIRECTIONS: &[(&str, Direction)] =
    &[("backward", Direction::Backward), ("forward", Direction::Forward), ("nearest", Direction::Nearest)];

const LEFT: Sides<bool> = Sides { left: true, right: false };
const RIGHT: Sides<bool> = Sides { left: false, right: true };
const BOTH: Sides<bool> = Sides { left: true, right: true };
const SIDES: &[(&str, Sides<bool>)] = &[("left", LEFT), ("right", RIGHT), ("both", BOTH)];
const SHAPES: &[(&str, Sides<bool>)] =
    &[("1:1", BOTH), ("1:m", LEFT), ("m:1", RIGHT), ("m:m", Sides { left: false, right: false })];

#[derive(Args)]
#[command(before_help = EXAMPLES, about = "", long_about = None)]
pub struct JoinArgs {
    /// The left table
    left: String,
    /// The right table
    right: String,

    #[command(flatten)]
    step: JoinStepArgs,
    /// Join one more table; the key, check and reading options after it are its own
    #[arg(long, value_name = "TABLE", help_heading = "Keys")]
    and: Vec<String>,
    #[arg(skip)]
    pub further: Vec<FurtherTable>,

    /// Choose, rename and compute columns: 'left.*, right.2, price:cost, price * qty as total'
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
    /// Keep the left table's order under any strategy
    #[arg(long, conflicts_with = "order_by", help_heading = "Output")]
    keep_order: bool,
    /// Group the joined rows by these keys
    #[arg(long, value_name = "KEYS", help_heading = "Groups")]
    by: Vec<String>,
    #[command(flatten)]
    aggregates: AggregateArgs,

    #[command(flatten)]
    reading: ReadingArgs<true>,
    #[command(flatten)]
    plan: StrategyArgs,
    #[command(flatten)]
    pub job: JobArgs,
}

/// How the right table, or one of `--and`, is joined.
#[derive(Args)]
struct JoinStepArgs {
    /// Key columns by name or position, with rules if needed: id, cust=id, 3=1, a=x,lower(b)=y
    #[arg(long, value_name = "KEYS", required_unless_present = "asof", help_heading = "Keys")]
    on: Vec<String>,
    /// Which rows to keep
    #[arg(long, value_name = "KIND", default_value = "inner", value_parser = one_of(HOWS), help_heading = "Keys")]
    how: How,
    /// Which right rows a repeated key uses
    #[arg(long, value_name = "ROWS", default_value = "all", value_parser = one_of(MULTIPLES), help_heading = "Keys")]
    multiple: Multiple,
    #[command(flatten)]
    loosening: Loosening,
    /// Let null keys match each other
    #[arg(long, help_heading = "Keys")]
    nulls_equal: bool,
    /// Match the right row that is nearest in time: 'date(t)=date(ts)'
    #[arg(long, value_name = "L=R", help_heading = "Keys")]
    asof: Option<String>,
    /// Where --asof looks [default: backward]
    #[arg(long, value_name = "WAY", value_parser = one_of(DIRECTIONS), requires = "asof", help_heading = "Keys")]
    direction: Option<Direction>,
    /// How far --asof looks: a number, or a time such as 5m
    #[arg(long, value_name = "DISTANCE", requires = "asof", help_heading = "Keys")]
    tolerance: Option<String>,
    /// What --select, later keys, clash suffixes and the report call the table
    #[arg(long = "as", value_name = "LABEL", help_heading = "Keys")]
    label: Option<String>,

    /// Fail if this side has a row without a partner
    #[arg(long, value_name = "SIDE", value_parser = one_of(SIDES), help_heading = "Checks")]
    require_match: Option<Sides<bool>>,
    /// Fail if a key repeats on a side marked 1
    #[arg(long, value_name = "SHAPE", value_parser = one_of(SHAPES), help_heading = "Checks")]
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
}

#[derive(Parser)]
#[command(name = "tenon join … --and", no_binary_name = true, disable_help_flag = true)]
pub struct FurtherTable {
    table: String,
    #[command(flatten)]
    step: JoinStepArgs,
    #[command(flatten)]
    reading: ReadingArgs<true>,
}

/// Takes each `--and TABLE`, with the options that belong to it, out of the arguments of `join`.
pub fn take_further_tables(arguments: &mut Vec<OsString>, join: &Command) -> Vec<FurtherTable> {
    let own_options = FurtherTable::command();
    let (mut given, mut groups) = (std::mem::take(arguments).into_iter(), Vec::<Vec<OsString>>::new());
    while let Some(argument) = given.next() {
        let text = argument.to_string_lossy().into_owned();
        let (name, attached) = text.split_once('=').map_or((text.as_str(), None), |(name, value)| (name, Some(value)));
        let is_named = |option: &&Arg| match name.strip_prefix("--") {
            Some(long) => option.get_long() == Some(long),
            None => name.starts_with('-') && option.get_short().is_some() && option.get_short() == name.chars().nth(1),
        };
        let takes_next = attached.is_none() && (name.starts_with("--") || name.len() == 2);
        let value = join
            .get_arguments()
            .find(is_named)
            .filter(|option| takes_next && option.get_action().takes_values())
            .and_then(|_| given.next());
        if name == "--and" {
            groups.push(attached.map(OsString::from).or(value).into_iter().collect());
            continue;
        }
        let is_own = own_options.get_arguments().any(|option| is_named(&option)) && !name.starts_with("--left-");
        groups.last_mut().filter(|_| is_own).unwrap_or(arguments).extend([argument].into_iter().chain(value));
    }
    groups.into_iter().map(FurtherTable::parse_from).collect()
}

impl JoinStepArgs {
    fn spec(&self) -> JoinSpec {
        let as_of = self.asof.clone().map(|on| AsOfOptions {
            on,
            direction: self.direction.unwrap_or_default(),
            tolerance: self.tolerance.clone(),
        });
        let checks = Checks {
            require_match: self.require_match.unwrap_or_default(),
            unique: self.validate.unwrap_or_default(),
            max_unmatched: self.max_unmatched,
        };
        JoinSpec {
            keys: self.loosening.of(&self.on, self.nulls_equal),
            how: self.how,
            multiple: self.multiple,
            as_of,
            checks,
        }
    }
}

impl JoinArgs {
    pub fn spec(&self) -> JobSpec {
        let mut tables = vec![TableSpec {
            max_rejected: self.step.max_rejected,
            ..self.reading.table("left-", std::slice::from_ref(&self.left))
        }];
        let mut side_files = vec![
            (Role::Rejects(None), self.reading.rejects("")),
            (Role::Rejects(Some(0)), self.reading.rejects("left-")),
        ];
        let mut steps = Vec::new();
        let further = self.further.iter().map(|further| (&further.table, &further.step, &further.reading));
        for (index, (path, step, reading)) in
            [(&self.right, &self.step, &self.reading)].into_iter().chain(further).enumerate()
        {
            let (label, max_rejected) = (step.label.clone(), step.max_rejected.filter(|_| index > 0));
            tables.push(TableSpec { label, max_rejected, ..reading.table("right-", std::slice::from_ref(path)) });
            side_files.push((
                Role::Rejects(Some(index + 1)),
                reading.rejects("right-").or(reading.rejects("").filter(|_| index > 0)),
            ));
            side_files.push((Role::Unmatched(index, Side::Left), step.unmatched_left.clone()));
            side_files.push((Role::Unmatched(index, Side::Right), step.unmatched_right.clone()));
            steps.push(step.spec());
        }
        let columns = ColumnOptions {
            select: listed(&self.select),
            replace: listed(&self.replace),
            fill: self.fill.clone(),
            indicator: self.indicator,
        };
        self.job.spec(
            tables,
            Operation::Join(JoinOptions::new(
                steps,
                columns,
                self.keep_order,
                self.aggregates.of(GroupOptions::by(self.by.join(","))),
            )),
            self.plan.strategy,
            side_files,
        )
    }
}
