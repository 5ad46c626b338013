//! The logical plan: what a job computes, as a tree of relational operators.
//!
//! An expression names a column by its table, wherever in the tree it stands. So no node lists the columns that pass
//! through it, and only [`LogicalPlan::Write`] says which ones are wanted.

use std::collections::BTreeMap;

use tenon_model::{
    AsOf, Checks, Collation, ColumnRef, DataType, Encoding, Estimate, Expr, Fragment, How, MAX_PRECISION, Multiple,
    OperatorId, OutputFile, Role, RowRange, Scan, Side, Sides, Statistic, Strategy, TableFormat, TimeAxis,
};

#[derive(Clone, Debug, PartialEq)]
pub enum LogicalPlan {
    Scan(TableScan),
    /// Keeps the rows that pass all the predicates. A rule moves each as far down as it can go.
    Filter {
        input: Box<LogicalPlan>,
        predicates: Vec<Expr>,
    },
    /// The rows of all branches. Each branch gives the columns of the table `table` by expressions of its own. With one
    /// branch, it only keeps those expressions from being computed above an outer join.
    Union {
        table: usize,
        branches: Vec<(LogicalPlan, Vec<Expr>)>,
    },
    Join(Box<Join>),
    /// Brings the rows of each group together, in order, and keeps those in `rows`. With no keys, that is a limit. If
    /// there is a `total_order`, the rows come out in that order instead.
    Group {
        grouping: Box<Grouping>,
        rows: RowRange,
        total_order: Vec<SortKey>,
        /// A table whose one column is each row's rank in its group.
        rank_table: Option<usize>,
    },
    /// One row for each group that passes `having`. Its columns are those of the table `result_table`: the calls, then
    /// the keys. With no keys there is one group, even of no rows.
    Aggregate {
        grouping: Box<Grouping>,
        calls: Vec<AggregateCall>,
        result_table: usize,
        having: Vec<Expr>,
    },
    /// Feeds the groups of all inputs to a program, and gives the lines that it prints.
    Pipe {
        inputs: Vec<(Grouping, Vec<Expr>)>,
        command: String,
    },
    /// Ties keep the order of the input's own files, so with no keys it restores that order.
    Sort {
        input: Box<LogicalPlan>,
        keys: Vec<SortKey>,
    },
    /// The root of every plan. Without columns it only counts rows, or writes a program's lines.
    Write {
        input: Box<LogicalPlan>,
        output: OutputFile,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct TableScan {
    /// The number by which expressions name it. Two scans of one input have different ones.
    pub table: usize,
    /// What the report calls it.
    pub label: String,
    pub format: TableFormat,
    /// It gets its projection when it is lowered.
    pub scan: Scan,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Join {
    pub id: OperatorId,
    pub inputs: Sides<LogicalPlan>,
    pub kind: How,
    pub keys: Vec<Sides<KeyExpr>>,
    pub nulls_equal: bool,
    /// What a pair of rows must meet besides having equal keys.
    pub conditions: Vec<Expr>,
    /// The user has given this join by options, and its report, checks and order of rows are promised as written. So
    /// no rule moves it, and its key rules read every row of their tables.
    pub is_fixed: bool,
    /// Which right rows a repeated key uses.
    pub multiple: Multiple,
    pub as_of: Option<AsOfCondition>,
    pub checks: Checks,
    /// The text for the cells of a missing side.
    pub fill: Option<String>,
    /// Where the rows without a partner are written too.
    pub unmatched_outputs: Sides<Option<OutputFile>>,
    /// Count the rows that each key gives, to find the hottest.
    pub count_hits: bool,
    pub strategy: JoinStrategy,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AsOfCondition {
    pub times: Sides<Expr>,
    pub axis: TimeAxis,
    pub search: AsOf,
}

/// How a join is run. Until a rule has chosen, it is a shuffle that builds on the right.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct JoinStrategy {
    pub distribution: Strategy,
    pub build_side: Side,
    pub sizes: Sides<Estimate>,
}

impl Default for JoinStrategy {
    fn default() -> Self {
        JoinStrategy { distribution: Strategy::Shuffle, build_side: Side::Right, sizes: Sides::default() }
    }
}

/// The rows of `input`, in groups of equal keys. Inside a group they are in `order`, and then in input order.
#[derive(Clone, Debug, PartialEq)]
pub struct Grouping {
    pub input: LogicalPlan,
    pub keys: Vec<KeyExpr>,
    pub order: Vec<SortKey>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct KeyExpr {
    pub expr: Expr,
    pub collation: Collation,
}

#[derive(Clone, Debug, PartialEq)]
pub struct SortKey {
    pub expr: Expr,
    pub collation: Collation,
    pub descending: bool,
}

/// All but `CountRows` skip nulls.
#[derive(Clone, Debug, PartialEq)]
pub enum AggregateCall {
    CountRows,
    Count(Expr),
    CountDistinct(KeyExpr),
    Sum(Expr),
    /// The arguments of these two are 64-bit floats.
    Moments([Expr; 2], Statistic),
    Median(Expr),
    Mean {
        values: Expr,
        max_decimals: u8,
    },
    /// The value of the row with the least or the greatest rank: `min` and `max`.
    Extreme {
        rank: SortKey,
        value: Expr,
        is_max: bool,
    },
    First(Expr),
    Last(Expr),
    Collect(Expr),
}

impl Grouping {
    fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.keys.iter().map(|key| &key.expr).chain(self.order.iter().map(|key| &key.expr))
    }
}

impl KeyExpr {
    /// The column of an aggregation's result that has the values of this key.
    pub fn result_column(&self, table: usize, index: usize) -> Expr {
        let origin = if let Expr::Column(column) = &self.expr { column.origin } else { None };
        Expr::Column(ColumnRef { table, index, name: self.expr.to_string(), data_type: self.result_type(), origin })
    }

    pub fn fragment(&self) -> Fragment {
        Fragment::Value(self.expr.clone(), Encoding::Key(self.collation))
    }

    /// The type that a group's key is read back as. Other types than those with ordinals are known only by their text.
    pub fn result_type(&self) -> DataType {
        match (self.expr.data_type(), self.collation) {
            (own, Collation::Ordinal(_)) => own,
            (own, _) if own.is_held_as_text() => own,
            (_, Collation::Number) => DataType::Number,
            _ => DataType::String,
        }
    }
}

impl SortKey {
    pub fn fragment(&self) -> Fragment {
        Fragment::Value(self.expr.clone(), Encoding::SortKey { collation: self.collation, descending: self.descending })
    }
}

impl AggregateCall {
    pub fn arguments(&self) -> Vec<&Expr> {
        match self {
            AggregateCall::CountRows => Vec::new(),
            AggregateCall::Moments(pair, _) => pair.iter().collect(),
            AggregateCall::Extreme { rank, value, .. } => vec![&rank.expr, value],
            AggregateCall::CountDistinct(KeyExpr { expr: values, .. })
            | AggregateCall::Mean { values, .. }
            | AggregateCall::Count(values)
            | AggregateCall::Sum(values)
            | AggregateCall::Median(values)
            | AggregateCall::First(values)
            | AggregateCall::Last(values)
            | AggregateCall::Collect(values) => vec![values],
        }
    }

    pub fn result_type(&self) -> DataType {
        match self {
            AggregateCall::CountRows | AggregateCall::Count(_) | AggregateCall::CountDistinct(_) => DataType::INT64,
            AggregateCall::Sum(values) | AggregateCall::Mean { values, .. } if values.data_type().is_float() => {
                DataType::FLOAT64
            }
            AggregateCall::Sum(values) => match values.data_type() {
                DataType::Integer { bits: ..=32, .. } => DataType::INT64,
                DataType::Integer { .. } => DataType::Decimal { precision: MAX_PRECISION, scale: 0 },
                DataType::Decimal { precision: ..=MAX_PRECISION, scale } => {
                    DataType::Decimal { precision: MAX_PRECISION, scale }
                }
                duration @ DataType::Duration(_) => duration,
                _ => DataType::Number,
            },
            AggregateCall::Mean { .. } => DataType::Number,
            AggregateCall::Moments(..) | AggregateCall::Median(_) => DataType::FLOAT64,
            AggregateCall::Extreme { value, .. } | AggregateCall::First(value) | AggregateCall::Last(value) => {
                value.data_type()
            }
            AggregateCall::Collect(_) => DataType::Text,
        }
    }
}

impl Join {
    /// A join of a query, whose keys are still among its conditions.
    pub fn new(kind: How, left: LogicalPlan, right: LogicalPlan, conditions: Vec<Expr>) -> Join {
        Join {
            id: 0,
            inputs: Sides { left, right },
            kind,
            keys: Vec::new(),
            nulls_equal: false,
            conditions,
            is_fixed: false,
            multiple: Multiple::All,
            as_of: None,
            checks: Checks::default(),
            fill: None,
            unmatched_outputs: Sides::default(),
            count_hits: false,
            strategy: JoinStrategy::default(),
        }
    }

    pub fn tables(&self) -> Sides<Tables> {
        Sides::from_fn(|side| self.inputs[side].tables())
    }

    /// Whether every pair that meets its keys and its conditions is a match.
    pub fn takes_all_pairs(&self) -> bool {
        self.multiple == Multiple::All && self.as_of.is_none()
    }

    /// Whether it does anything with the rows that have no partner, besides keeping or dropping them.
    pub fn watches_rows(&self) -> bool {
        self.checks != Checks::default() || self.unmatched_outputs != Sides::default()
    }
}

impl From<Join> for LogicalPlan {
    fn from(join: Join) -> Self {
        LogicalPlan::Join(Box::new(join))
    }
}

/// The numbers of the tables whose columns a plan gives.
#[derive(Clone, Debug, Default)]
pub struct Tables(pub Vec<usize>);

impl Tables {
    pub fn give(&self, expr: &Expr) -> bool {
        expr.columns().iter().all(|column| self.0.contains(&column.table))
    }

    pub fn are_read_by(&self, expr: &Expr) -> bool {
        expr.columns().iter().any(|column| self.0.contains(&column.table))
    }
}

/// Puts `columns` in the place of those of `table`.
pub fn substitute(expr: &Expr, table: usize, columns: &[Expr]) -> Expr {
    expr.rewrite(&mut |part| match part {
        Expr::Column(column) if column.table == table => columns.get(column.index).cloned(),
        _ => None,
    })
}

/// A plan of no rows, which stands in while a rule has taken a plan apart.
impl Default for LogicalPlan {
    fn default() -> Self {
        LogicalPlan::Union { table: 0, branches: Vec::new() }
    }
}

impl LogicalPlan {
    pub fn filter(self, predicates: Vec<Expr>) -> LogicalPlan {
        if predicates.is_empty() { self } else { LogicalPlan::Filter { input: Box::new(self), predicates } }
    }

    pub fn group(
        self,
        keys: Vec<KeyExpr>,
        order: Vec<SortKey>,
        rows: RowRange,
        rank_table: Option<usize>,
    ) -> LogicalPlan {
        let grouping = Box::new(Grouping { input: self, keys, order });
        LogicalPlan::Group { grouping, rows, total_order: Vec::new(), rank_table }
    }

    pub fn inputs(&self) -> Vec<&LogicalPlan> {
        match self {
            LogicalPlan::Scan(_) => Vec::new(),
            LogicalPlan::Filter { input, .. } | LogicalPlan::Sort { input, .. } | LogicalPlan::Write { input, .. } => {
                vec![input]
            }
            LogicalPlan::Join(join) => vec![&join.inputs.left, &join.inputs.right],
            LogicalPlan::Union { branches, .. } => branches.iter().map(|(input, _)| input).collect(),
            LogicalPlan::Group { grouping, .. } | LogicalPlan::Aggregate { grouping, .. } => vec![&grouping.input],
            LogicalPlan::Pipe { inputs, .. } => inputs.iter().map(|(grouping, _)| &grouping.input).collect(),
        }
    }

    pub fn inputs_mut(&mut self) -> Vec<&mut LogicalPlan> {
        match self {
            LogicalPlan::Scan(_) => Vec::new(),
            LogicalPlan::Filter { input, .. } | LogicalPlan::Sort { input, .. } | LogicalPlan::Write { input, .. } => {
                vec![input]
            }
            LogicalPlan::Join(join) => vec![&mut join.inputs.left, &mut join.inputs.right],
            LogicalPlan::Union { branches, .. } => branches.iter_mut().map(|(input, _)| input).collect(),
            LogicalPlan::Group { grouping, .. } | LogicalPlan::Aggregate { grouping, .. } => vec![&mut grouping.input],
            LogicalPlan::Pipe { inputs, .. } => inputs.iter_mut().map(|(grouping, _)| &mut grouping.input).collect(),
        }
    }

    /// Calls `rewrite` on every node, each after its inputs.
    pub fn rewrite_up(&mut self, rewrite: &mut impl FnMut(&mut LogicalPlan)) {
        self.inputs_mut().into_iter().for_each(|input| input.rewrite_up(rewrite));
        rewrite(self);
    }

    /// Every node, each after its inputs.
    pub fn nodes(&self) -> Vec<&LogicalPlan> {
        self.inputs().into_iter().flat_map(LogicalPlan::nodes).chain([self]).collect()
    }

    pub fn joins(&self) -> impl Iterator<Item = &Join> {
        self.nodes()
            .into_iter()
            .filter_map(|node| if let LogicalPlan::Join(join) = node { Some(&**join) } else { None })
    }

    /// Whether rows may reach the output before every hash table has been built.
    pub fn has_branches(&self) -> bool {
        self.nodes().iter().any(|node| matches!(node, LogicalPlan::Union { branches, .. } if branches.len() > 1))
    }

    /// From left to right.
    pub fn scans(&self) -> impl Iterator<Item = &TableScan> {
        self.nodes().into_iter().filter_map(|node| if let LogicalPlan::Scan(scan) = node { Some(scan) } else { None })
    }

    /// The table that its rows are, if they are no more than that.
    pub fn as_scan(&self) -> Option<&TableScan> {
        match self {
            LogicalPlan::Scan(table) => Some(table),
            LogicalPlan::Union { branches, .. } if let [(only, _)] = &branches[..] => only.as_scan(),
            _ => None,
        }
    }

    /// From left to right. The position of a joined row is in the first.
    pub fn tables(&self) -> Tables {
        let of_inputs = || self.inputs().into_iter().flat_map(|input| input.tables().0);
        Tables(match self {
            LogicalPlan::Scan(TableScan { table, .. }) | LogicalPlan::Aggregate { result_table: table, .. } => {
                vec![*table]
            }
            LogicalPlan::Join(join) if !join.kind.writes_pairs() => join.inputs.left.tables().0,
            LogicalPlan::Union { table, .. } | LogicalPlan::Group { rank_table: Some(table), .. } => {
                of_inputs().chain([*table]).collect()
            }
            _ => of_inputs().collect(),
        })
    }

    /// Those that the node itself evaluates, before any rule has run.
    pub fn expressions(&self) -> Vec<&Expr> {
        match self {
            LogicalPlan::Filter { predicates, .. } => predicates.iter().collect(),
            LogicalPlan::Union { branches, .. } => branches.iter().flat_map(|(_, columns)| columns).collect(),
            LogicalPlan::Join(join) => {
                let times = join.as_of.iter().flat_map(|as_of| [&as_of.times.left, &as_of.times.right]);
                let keys = join.keys.iter().flat_map(|pair| [&pair.left.expr, &pair.right.expr]);
                join.conditions.iter().chain(keys).chain(times).collect()
            }
            LogicalPlan::Group { grouping, .. } => grouping.expressions().collect(),
            LogicalPlan::Aggregate { grouping, calls, .. } => {
                grouping.expressions().chain(calls.iter().flat_map(AggregateCall::arguments)).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Whether it only joins and filters, and its rows come out in the order of its first table.
    pub fn keeps_left_order(&self) -> bool {
        match self {
            _ if self.as_scan().is_some() => true,
            LogicalPlan::Filter { input, .. } => input.keeps_left_order(),
            LogicalPlan::Join(join) => {
                let JoinStrategy { distribution, build_side, .. } = join.strategy;
                (distribution, build_side) == (Strategy::Broadcast, Side::Right) && join.inputs.left.keeps_left_order()
            }
            _ => false,
        }
    }

    /// The files that the plan writes, apart from those of rejected rows.
    pub fn outputs(&self) -> BTreeMap<Role, &OutputFile> {
        let mut outputs = BTreeMap::new();
        for join in self.joins() {
            for side in Side::BOTH {
                outputs.extend(
                    join.unmatched_outputs[side].as_ref().map(|output| (Role::Unmatched(join.id, side), output)),
                );
            }
        }
        if let LogicalPlan::Write { output, .. } = self {
            outputs.insert(Role::Rows, output);
        }
        outputs
    }
}
