//! Collects the aggregates of a job, and says what its expressions are above the aggregation.

use tenon_model::{
    CellFormat, ColumnId, ColumnRef, DataType, Domain, Expr, Failure, Function, MAX_PRECISION, MEAN_EXTRA_DECIMALS,
    Result, ScalarFunction, SinkFormat, TableFormat, quoted,
};

use super::catalog::Catalog;
use super::collation::{own_key, sort_key, without_needless_call};
use super::fixed_type::{COMPUTED_SCALE, decimal};
use super::output::unchanged_sources;
use super::sql::operators::as_float;
use crate::logical::{AggregateCall, Grouping, LogicalPlan, SortKey, Tables};
use crate::syntax::AggregateFunction;

pub struct Aggregator<'a> {
    catalog: &'a Catalog<'a>,
    format: &'a SinkFormat,
    result_table: usize,
    calls: Vec<AggregateCall>,
}

/// What is left of an aggregation's input.
pub struct Groups {
    input_tables: Tables,
    /// Each key, with the column of the result that shows it.
    keys: Vec<(Expr, Expr)>,
}

impl<'a> Aggregator<'a> {
    pub fn new(catalog: &'a Catalog<'a>, format: &'a SinkFormat) -> Self {
        Aggregator { catalog, format, result_table: catalog.new_table(), calls: Vec::new() }
    }

    pub fn has_calls(&self) -> bool {
        !self.calls.is_empty()
    }

    pub fn arguments(&self) -> impl Iterator<Item = &Expr> {
        self.calls.iter().flat_map(AggregateCall::arguments)
    }

    pub fn is_read_by(&self, expr: &Expr) -> bool {
        Tables(vec![self.result_table]).are_read_by(expr)
    }

    /// Returns the column of its results.
    pub fn call(&mut self, function: AggregateFunction, arguments: Vec<Expr>, name: String) -> Result<Expr> {
        let call = match (function, &arguments[..]) {
            (AggregateFunction::Count, []) => AggregateCall::CountRows,
            (AggregateFunction::OfPairs(statistic), [x, y]) => {
                AggregateCall::Moments([as_float(x.clone())?, as_float(y.clone())?], statistic)
            }
            (AggregateFunction::OfPairs(_), _) | (_, [] | [_, _, ..]) => {
                return Err(Failure::usage(format!("{name} has the wrong number of arguments")));
            }
            (_, [values]) => self.call_of_one(function, values.clone(), &name)?,
        };
        Ok(self.add(call, &name))
    }

    fn call_of_one(&self, function: AggregateFunction, values: Expr, name: &str) -> Result<AggregateCall> {
        Ok(match function {
            AggregateFunction::Count => AggregateCall::Count(values),
            AggregateFunction::CountDistinct => AggregateCall::CountDistinct(own_key(without_needless_call(values))),
            AggregateFunction::Sum => AggregateCall::Sum(addends(values, name)?),
            AggregateFunction::Mean => {
                let values = addends(values, name)?;
                let max_decimals = if self.format.is_parquet() { mean_scale(&values) } else { u8::MAX };
                AggregateCall::Mean { values, max_decimals }
            }
            AggregateFunction::Median => AggregateCall::Median(as_float(values)?),
            AggregateFunction::Spread(statistic) | AggregateFunction::OfPairs(statistic) => {
                AggregateCall::Moments([as_float(values.clone())?, as_float(values)?], statistic)
            }
            AggregateFunction::Min | AggregateFunction::Max => AggregateCall::Extreme {
                value: self.winner(values.clone()),
                rank: sort_key(values, false),
                is_max: function == AggregateFunction::Max,
            },
            AggregateFunction::First => AggregateCall::First(values),
            AggregateFunction::Last => AggregateCall::Last(values),
            AggregateFunction::Collect => AggregateCall::Collect(values),
        })
    }

    /// What `min` and `max` give. Key rules say how values compare, and the winner comes out as it went in, unless they
    /// have given it a type that the output can keep.
    fn winner(&self, values: Expr) -> Expr {
        let mut values = without_needless_call(values);
        let keeps_type = match (&values, self.format.cell_format()) {
            (Expr::Call(Function::Number { .. }, _), format) => matches!(format, CellFormat::Json | CellFormat::Binary),
            (Expr::Call(Function::Date { .. }, _), format) => format.keeps_types(),
            _ => false,
        };
        while let (Expr::Call(_, input), false) = (&mut values, keeps_type) {
            values = Expr::clone(input);
        }
        values
    }

    fn add(&mut self, call: AggregateCall, name: &str) -> Expr {
        let index = self.calls.iter().position(|known| *known == call).unwrap_or_else(|| {
            self.calls.push(call);
            self.calls.len() - 1
        });
        let (table, call) = (self.result_table, &self.calls[index]);
        let scale = match call {
            AggregateCall::Extreme { value, .. } | AggregateCall::First(value) | AggregateCall::Last(value) => {
                return self.catalog.derived_column(table, index, name, value);
            }
            AggregateCall::Mean { max_decimals, .. } => Some(*max_decimals),
            AggregateCall::Sum(values) => self.catalog.fixed_type(values).digits().map(|(_, scale)| scale),
            _ => None,
        };
        self.catalog
            .set_fixed_type(ColumnId { table, index }, decimal(scale.unwrap_or(COMPUTED_SCALE).min(MAX_PRECISION)));
        Expr::Column(ColumnRef { table, index, name: name.to_owned(), data_type: call.result_type(), origin: None })
    }

    /// `order` is that within each group.
    pub fn group(mut self, input: LogicalPlan, keys: Vec<Expr>, order: Vec<SortKey>) -> (LogicalPlan, Groups) {
        let keys = Vec::from_iter(keys.into_iter().map(own_key));
        let reads_json = input.scans().any(|table| table.format == TableFormat::JsonLines);
        let keeps_json_kinds = reads_json && self.format.cell_format() == CellFormat::Json;
        // An encoded key records neither whether it was a JSON number, nor a type that has no ordinals.
        let mut firsts = Vec::new();
        for key in &keys {
            let is_lossy = key.result_type() != key.expr.data_type() || keeps_json_kinds && is_json_value(&key.expr);
            firsts.push(is_lossy.then(|| self.add(AggregateCall::First(key.expr.clone()), &key.expr.to_string())));
        }
        let Aggregator { catalog, result_table, calls, .. } = self;
        let shown = keys.iter().zip(firsts).zip(calls.len()..).map(|((key, first), index)| {
            let column =
                first.unwrap_or_else(|| catalog.derived_column(result_table, index, &key.expr.to_string(), &key.expr));
            (key.expr.clone(), column)
        });
        let groups = Groups { input_tables: input.tables(), keys: shown.collect() };
        let grouping = Box::new(Grouping { input, keys, order });
        (LogicalPlan::Aggregate { grouping, calls, result_table, having: Vec::new() }, groups)
    }
}

impl Groups {
    /// Puts the result's columns in the place of the keys. Any other column of the input has no one value in a group.
    pub fn result_of(&self, expr: &Expr) -> Result<Expr> {
        let result =
            expr.rewrite(&mut |part| self.keys.iter().find(|(key, _)| key == part).map(|(_, column)| column.clone()));
        if let Some(column) = result.columns().into_iter().find(|column| self.input_tables.0.contains(&column.table)) {
            let name = quoted(&column.name);
            return Err(Failure::usage(format!(
                "{name} has no one value in a group; group by it, or put it in an aggregate"
            )));
        }
        Ok(result)
    }
}

fn is_json_value(expr: &Expr) -> bool {
    unchanged_sources(expr).is_some() || matches!(expr, Expr::Apply(ScalarFunction::Field(_), _, DataType::Text))
}

fn addends(values: Expr, call: &str) -> Result<Expr> {
    let values = without_needless_call(values);
    match values.data_type() {
        DataType::Text
        | DataType::String
        | DataType::Number
        | DataType::Null
        | DataType::Duration(_)
        | DataType::Binary => Ok(values),
        numeric if numeric.is_numeric() => Ok(values),
        other => Err(Failure::usage(format!("{call} takes numbers, and {values} is {other}"))),
    }
}

/// A mean has 12 decimals more than its values, as far as its whole digits leave room.
fn mean_scale(values: &Expr) -> u8 {
    match (Domain::of(&values.data_type()), values.data_type().digits()) {
        // The type of a sum or a product has all 38 digits, though its values seldom do.
        (Some(_), Some((_, scale))) if unchanged_sources(values).is_none() && !matches!(values, Expr::Cast(..)) => {
            (scale + MEAN_EXTRA_DECIMALS).min(COMPUTED_SCALE).max(scale)
        }
        (Some(_), Some((whole, scale))) => (scale + MEAN_EXTRA_DECIMALS).min(MAX_PRECISION - whole),
        _ => COMPUTED_SCALE,
    }
}
