//! The logical plan: what a job computes, as a tree of relational operators.
//!
//! An expression names a column by its table, wherever in the tree it stands. So no node lists the columns that pass
//! through it, and only [`LogicalPlan::Write`] says which ones are wanted.

use std::collections::BTreeMap;

use tenon_model::{
    AsOf, Checks, Collation, DataType, Encoding, Estimate, Expr, Fragment, How, MAX_PRECISION, Multiple, OperatorId,
    OutputFile, Role, Scan, Side, Sides, Strategy, TableFormat, TimeAxis,
};

#[derive(Clone, Debug, PartialEq)]
pub enum LogicalPlan {
    Scan(TableScan),
    /// Keeps the rows that pass. A rule moves every filter into the scan below it.
    Filter {
        input: Box<LogicalPlan>,
        predicate: Expr,
    },
    Join(Box<Join>),
    /// Brings the rows of each group together, in order, and keeps the first `limit` of each. If there is a
    /// `total_order`, the rows come out in that order instead.
    Group {
        grouping: Box<Grouping>,
        limit: Option<u64>,
        total_order: Vec<SortKey>,
    },
    /// One row for each group. Its columns are those of the table `result_table`: the keys, then the calls.
    Aggregate {
        grouping: Box<Grouping>,
        calls: Vec<AggregateCall>,
        result_table: usize,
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

impl KeyExpr {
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
            AggregateCall::Extreme { value, .. } | AggregateCall::First(value) | AggregateCall::Last(value) => {
                value.data_type()
            }
            AggregateCall::Collect(_) => DataType::Text,
        }
    }
}

impl LogicalPlan {
    pub fn inputs(&self) -> Vec<&LogicalPlan> {
        match self {
            LogicalPlan::Scan(_) => Vec::new(),
            LogicalPlan::Filter { input, .. } | LogicalPlan::Sort { input, .. } | LogicalPlan::Write { input, .. } => {
                vec![input]
            }
            LogicalPlan::Join(join) => vec![&join.inputs.left, &join.inputs.right],
            LogicalPlan::Group { grouping, .. } | LogicalPlan::Aggregate { grouping, .. } => vec![&grouping.input],
            LogicalPlan::Pipe { inputs, .. } => inputs.iter().map(|(grouping, _)| &grouping.input).collect(),
        }
    }

    fn inputs_mut(&mut self) -> Vec<&mut LogicalPlan> {
        match self {
            LogicalPlan::Scan(_) => Vec::new(),
            LogicalPlan::Filter { input, .. } | LogicalPlan::Sort { input, .. } | LogicalPlan::Write { input, .. } => {
                vec![input]
            }
            LogicalPlan::Join(join) => vec![&mut join.inputs.left, &mut join.inputs.right],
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

    /// From left to right.
    pub fn scans(&self) -> impl Iterator<Item = &TableScan> {
        self.nodes().into_iter().filter_map(|node| if let LogicalPlan::Scan(scan) = node { Some(scan) } else { None })
    }

    /// The lowest number among the tables that it reads. The position of a joined row is in that table.
    pub fn first_table(&self) -> usize {
        self.scans().next().map_or(0, |table| table.scan.table)
    }

    /// Whether it only joins, and its rows come out in the order of its first table.
    pub fn keeps_left_order(&self) -> bool {
        match self {
            LogicalPlan::Scan(_) => true,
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
