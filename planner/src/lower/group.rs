//! Lowers the nodes that shuffle their input and sort it: groups, aggregations, pipes and sorts.
//!
//! In all their records, field 0 is the key and field 1 is the order. If there are groups, the order starts with the
//! key. So the partitioning, the sorting and the grouping all come from the same bytes, and agree.

use tenon_model::{
    Aggregate, CellFormat, Collation, DataType, Distribution, Domain, Encoding, Expr, FIRST_STATE_FIELD, Field,
    FinalAggregate, Fragment, Operator, OperatorId, Projection, Reduction, Result, Role, RowRange, Scan, Sort,
    SumResult, Template, TypedColumn,
};

use super::row::key_fragments;
use super::templates::{RequiredFields, single_input_template};
use crate::logical::{AggregateCall, Grouping, KeyExpr, LogicalPlan, SortKey};

/// The map side and the reduce side of a sorted shuffle.
pub struct SortedShuffle {
    /// For each input, what its records hold.
    pub projections: Vec<Projection>,
    /// What runs on them before they are shuffled.
    pub combiner: Option<Operator>,
    pub sort: Sort,
    /// The map side may stop once it has given this many rows.
    pub enough: Option<u64>,
}

impl SortedShuffle {
    fn by_key(projection: Projection, reduction: Reduction, template: Template) -> Self {
        let distribution = if projection.fields[0].is_empty() { Distribution::Single } else { Distribution::ByKey };
        let sort = Sort { distribution, fields: projection.fields.len(), reduction, template };
        SortedShuffle { projections: vec![projection], combiner: None, sort, enough: None }
    }
}

/// Fragments that tell any two rows of a plan apart, and sort them as their inputs have them.
pub fn input_order(plan: &LogicalPlan) -> Field {
    match plan {
        LogicalPlan::Scan(table) => vec![Fragment::Position(table.table)],
        LogicalPlan::Join(join) if !join.kind.writes_pairs() => input_order(&join.inputs.left),
        LogicalPlan::Group { grouping, .. } => order_in_group(grouping),
        LogicalPlan::Aggregate { grouping, result_table, calls, .. } => {
            let key = |(index, key): (usize, &KeyExpr)| {
                let collation =
                    if let Collation::Ordinal(_) = key.collation { key.collation } else { Collation::Bytes };
                SortKey { expr: key.result_column(*result_table, calls.len() + index), collation, descending: false }
                    .fragment()
            };
            grouping.keys.iter().enumerate().map(key).collect()
        }
        other => other.inputs().into_iter().flat_map(input_order).collect(),
    }
}

pub fn sort_fragments(keys: &[SortKey]) -> Field {
    keys.iter().map(SortKey::fragment).collect()
}

fn order_in_group(grouping: &Grouping) -> Field {
    [sort_fragments(&grouping.order), input_order(&grouping.input)].concat()
}

/// The first two fields. `order` is that within a group.
fn keyed_fields(grouping: &Grouping, order: Field) -> RequiredFields {
    let mut required = RequiredFields::new(key_fragments(&grouping.keys), Some(&grouping.input));
    required.require([vec![group_key(grouping)], order].concat());
    required
}

/// `sample` is the scan from which its ranges are chosen, if that is not its own input.
pub fn lower_sort(
    input: &LogicalPlan,
    keys: &[SortKey],
    sample: Option<Scan>,
    wanted: &Projection,
    output: Option<Role>,
) -> Result<SortedShuffle> {
    let mut required = RequiredFields::new(Vec::new(), Some(input));
    required.require([sort_fragments(keys), input_order(input)].concat());
    let (template, projection) = single_input_template(wanted, output, required, None)?;
    let mut shuffle = SortedShuffle::by_key(projection, Reduction::Limit(RowRange::default()), template);
    shuffle.sort.distribution = Distribution::ByRange { sample };
    Ok(shuffle)
}

pub fn lower_group(
    grouping: &Grouping,
    rows: RowRange,
    total_order: &[SortKey],
    rank_table: Option<usize>,
    wanted: &Projection,
    output: Option<Role>,
) -> Result<SortedShuffle> {
    // Even in a total order the key is read, so that rows with a null or a bad one are counted as such.
    let mut required = RequiredFields::new(key_fragments(&grouping.keys), Some(&grouping.input));
    let first_order = if total_order.is_empty() { vec![group_key(grouping)] } else { sort_fragments(total_order) };
    required.require([first_order, order_in_group(grouping)].concat());
    let (template, mut projection) = single_input_template(wanted, output, required, rank_table)?;
    projection.maximized = maximized(grouping.order.iter().filter(|key| key.descending && rows.count.is_some()));
    let mut shuffle = SortedShuffle::by_key(projection, Reduction::Limit(rows), template);
    shuffle.combiner = rows.end().map(Operator::PartialLimit);
    if !total_order.is_empty() {
        shuffle.sort.distribution = Distribution::ByRange { sample: None };
    }
    Ok(shuffle)
}

/// An empty key is always encoded as one zero.
fn group_key(grouping: &Grouping) -> Fragment {
    if grouping.keys.is_empty() { Fragment::Literal(vec![0]) } else { Fragment::GroupKey }
}

/// Of the sort keys whose greatest value decides a result, those that a null word would win.
fn maximized<'a>(keys: impl Iterator<Item = &'a SortKey>) -> Vec<Expr> {
    keys.filter(|key| key.collation == Collation::Text).map(|key| key.expr.clone()).collect()
}

fn maximized_by_calls(grouping: &Grouping, calls: &[AggregateCall]) -> Vec<Expr> {
    maximized(calls.iter().flat_map(|call| match call {
        AggregateCall::Extreme { rank, is_max: true, .. } => vec![rank],
        AggregateCall::First(_) => grouping.order.iter().filter(|key| key.descending).collect(),
        AggregateCall::Last(_) => grouping.order.iter().filter(|key| !key.descending).collect(),
        _ => Vec::new(),
    }))
}

pub fn lower_aggregate(
    grouping: &Grouping,
    calls: &[AggregateCall],
    having: &[Expr],
    counted_as: Option<OperatorId>,
    wanted: &Projection,
    output: Option<Role>,
) -> Result<SortedShuffle> {
    let required = if calls.iter().any(|call| matches!(call, AggregateCall::Collect(_))) {
        keyed_fields(grouping, order_in_group(grouping))
    } else {
        RequiredFields::new(key_fragments(&grouping.keys), None)
    };
    let mut arguments = Arguments { grouping, required, columns: Vec::new() };
    let aggregates: Vec<Aggregate> = calls.iter().map(|call| arguments.aggregate(call)).collect();
    let projection = Projection {
        columns: arguments.columns,
        maximized: maximized_by_calls(grouping, calls),
        ..arguments.required.into_projection(false)
    };

    let (template, results) = single_input_template(wanted, output, RequiredFields::new(Vec::new(), None), None)?;
    let key_types = grouping.keys.iter().map(KeyExpr::result_type).collect();
    let results = Scan {
        width: grouping.keys.len() + calls.len(),
        predicates: having.to_vec(),
        projection: results,
        ..Scan::default()
    };
    let reduction =
        Reduction::Aggregate(FinalAggregate { key_types, aggregates: aggregates.clone(), results, counted_as });
    let mut shuffle = SortedShuffle::by_key(projection, reduction, template);
    shuffle.sort.fields = FIRST_STATE_FIELD + aggregates.len();
    shuffle.combiner = Some(Operator::PartialAggregate(aggregates));
    Ok(shuffle)
}

/// What the aggregates need from the scan. Numbers and other typed values travel as columns, and all else in fields.
struct Arguments<'a> {
    grouping: &'a Grouping,
    required: RequiredFields,
    columns: Vec<TypedColumn>,
}

impl Arguments<'_> {
    fn aggregate(&mut self, call: &AggregateCall) -> Aggregate {
        let data_type = call.result_type();
        match call {
            AggregateCall::CountRows => Aggregate::Count { field: None },
            AggregateCall::Count(values) => Aggregate::Count { field: Some(self.field(values, Encoding::Presence)) },
            AggregateCall::CountDistinct(key) => {
                Aggregate::CountDistinct { field: self.required.require(vec![key.fragment()]) }
            }
            AggregateCall::Sum(values) | AggregateCall::Mean { values, .. } if data_type.is_float() => {
                Aggregate::FloatSum { column: self.column(values), is_mean: matches!(call, AggregateCall::Mean { .. }) }
            }
            AggregateCall::Moments(pair, statistic) => {
                Aggregate::Moments { columns: pair.each_ref().map(|values| self.column(values)), statistic: *statistic }
            }
            AggregateCall::Median(values) => Aggregate::Median { field: self.field(values, Encoding::Stored) },
            AggregateCall::Sum(values) => {
                self.exact_sum(values, data_type != DataType::Number, SumResult::Total(data_type))
            }
            &AggregateCall::Mean { ref values, max_decimals } => {
                let is_typed = matches!(Domain::of(&values.data_type()), Some(Domain::Scaled(_)));
                self.exact_sum(values, is_typed, SumResult::Mean { max_decimals })
            }
            // A float's ordinal does not keep the sign of a zero.
            &AggregateCall::Extreme { ref rank, ref value, is_max }
                if rank.expr == *value && Domain::of(&data_type).is_some() && !data_type.is_float() =>
            {
                Aggregate::Extreme { column: self.column(value), is_max, data_type }
            }
            AggregateCall::Extreme { rank, value, is_max } => self.pick(vec![rank.fragment()], value, *is_max),
            AggregateCall::First(value) => self.pick(order_in_group(self.grouping), value, false),
            AggregateCall::Last(value) => self.pick(order_in_group(self.grouping), value, true),
            AggregateCall::Collect(values) => {
                let item = [Encoding::Cell(CellFormat::Json), Encoding::Presence]
                    .map(|encoding| Fragment::Value(values.clone(), encoding));
                Aggregate::Collect { field: self.required.require(item.into()) }
            }
        }
    }

    fn pick(&mut self, rank: Field, value: &Expr, is_max: bool) -> Aggregate {
        let rank_field = self.required.require(rank);
        Aggregate::Pick {
            rank_field,
            value_field: self.field(value, Encoding::Stored),
            is_max,
            data_type: value.data_type(),
        }
    }

    fn exact_sum(&mut self, values: &Expr, is_typed: bool, result: SumResult) -> Aggregate {
        let column = if is_typed { self.column(values) } else { self.require(TypedColumn::Addends(values.clone())) };
        Aggregate::ExactSum { column, data_type: is_typed.then(|| values.data_type()), result }
    }

    fn field(&mut self, values: &Expr, encoding: Encoding) -> usize {
        self.required.require(vec![Fragment::Value(values.clone(), encoding)])
    }

    fn column(&mut self, values: &Expr) -> usize {
        self.require(TypedColumn::Values(values.clone()))
    }

    fn require(&mut self, column: TypedColumn) -> usize {
        self.columns.iter().position(|other| *other == column).unwrap_or_else(|| {
            self.columns.push(column);
            self.columns.len() - 1
        })
    }
}

/// Field 2 of each record is the rest of the program's line: the number of the input, and the row's cells.
pub fn lower_pipe(inputs: &[(Grouping, Vec<Expr>)], command: &str, output: Option<Role>) -> SortedShuffle {
    let projection = |(number, (grouping, columns)): (u8, &(Grouping, Vec<Expr>))| {
        let order =
            [sort_fragments(&grouping.order), vec![Fragment::Literal(vec![number])], input_order(&grouping.input)];
        let mut line = vec![Fragment::Literal(number.to_string().into_bytes())];
        for column in columns {
            line.extend([
                Fragment::Literal(b"\t".to_vec()),
                Fragment::Value(column.clone(), Encoding::Cell(CellFormat::Escaped)),
            ]);
        }
        line.push(Fragment::Literal(b"\n".to_vec()));
        let mut required = keyed_fields(grouping, order.concat());
        required.require(line);
        required.into_projection(false)
    };
    let template = Template { output, patterns: Vec::new(), nullable_key: false };
    let sort =
        Sort { distribution: Distribution::ByKey, fields: 3, reduction: Reduction::Pipe(command.to_owned()), template };
    SortedShuffle { projections: (1..).zip(inputs).map(projection).collect(), combiner: None, sort, enough: None }
}
