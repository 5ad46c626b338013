//! From `--agg` to aggregate calls, and the columns and types of their results.

use tenon_model::{
    CellFormat, ColumnRef, DataType, Domain, Expr, Failure, Function, MAX_PRECISION, MEAN_EXTRA_DECIMALS, OutputColumn,
    Result, SinkFormat, TableFormat, TimeUnit,
};
use tenon_scalar::{Addend, DateBucket, format_has_time};

use super::catalog::{Catalog, Term};
use super::collation::{own_key, sort_key, without_needless_call};
use super::output::unchanged_sources;
use crate::logical::{AggregateCall, KeyExpr};
use crate::syntax::{AggregateFunction, WrittenCall};

/// The decimals of a number that was computed from text, in a format whose columns have a fixed scale.
const COMPUTED_SCALE: u8 = 18;

/// A column of an aggregation's result.
pub struct ResultColumn {
    /// What `--order-by` sorts.
    pub value: Expr,
    pub output: OutputColumn,
}

pub struct AggregateBinder<'a> {
    pub catalog: &'a Catalog<'a>,
    pub keys: &'a [KeyExpr],
    pub format: &'a SinkFormat,
    pub calls: Vec<AggregateCall>,
}

impl AggregateBinder<'_> {
    pub fn result_table(&self) -> usize {
        self.catalog.tables.len()
    }

    /// The column that shows key number `index`.
    pub fn key_column(&mut self, index: usize, name: String) -> ResultColumn {
        let key = &self.keys[index];
        // An encoded key records neither whether it was a JSON number, nor a type that has no ordinals.
        let keeps_json_kind = self.catalog.tables[0].format == TableFormat::JsonLines
            && self.format.cell_format() == CellFormat::Json
            && unchanged_sources(&key.expr).is_some();
        if key.result_type() == key.expr.data_type() && !keeps_json_kind {
            self.result_column(index, name, key.result_type(), Some(&key.expr), None)
        } else {
            self.add(AggregateCall::First(key.expr.clone()), name)
        }
    }

    pub fn call_column(&mut self, written: &WrittenCall) -> Result<ResultColumn> {
        let term = written.argument.as_ref().map(|argument| self.catalog.term(0, argument)).transpose()?;
        let usual_name = term.as_ref().map_or_else(
            || written.name.clone(),
            |term| format!("{}_{}", written.name, self.catalog.name_of(term.column)),
        );
        let call = term.map_or(Ok(AggregateCall::CountRows), |term| self.bind_call(written, &term))?;
        Ok(self.add(call, written.label.clone().unwrap_or(usual_name)))
    }

    fn bind_call(&self, written: &WrittenCall, term: &Term) -> Result<AggregateCall> {
        let values = self.catalog.expr(term);
        Ok(match written.function {
            AggregateFunction::Count => AggregateCall::Count(values),
            AggregateFunction::CountDistinct => AggregateCall::CountDistinct(own_key(without_needless_call(values))),
            AggregateFunction::Sum => AggregateCall::Sum(addends(values, &written.name)?),
            AggregateFunction::Mean => {
                let values = addends(values, &written.name)?;
                let max_decimals = if self.format.is_parquet() { mean_scale(&values.data_type()) } else { u8::MAX };
                AggregateCall::Mean { values, max_decimals }
            }
            AggregateFunction::Min | AggregateFunction::Max => AggregateCall::Extreme {
                value: self.winner(term, values.clone()),
                rank: sort_key(values, false),
                is_max: written.function == AggregateFunction::Max,
            },
            AggregateFunction::First => AggregateCall::First(values),
            AggregateFunction::Last => AggregateCall::Last(values),
            AggregateFunction::Collect => AggregateCall::Collect(values),
        })
    }

    /// What `min` and `max` give. Functions say how values compare, and the winner comes out as it went in, unless they
    /// have given it a type that the output can keep.
    fn winner(&self, term: &Term, values: Expr) -> Expr {
        let values = without_needless_call(values);
        let keeps_type = match (&values, self.format.cell_format()) {
            (Expr::Cast(..), _) => true,
            (Expr::Call(Function::Number { .. }, _), format) => matches!(format, CellFormat::Json | CellFormat::Binary),
            (Expr::Call(Function::Date { .. }, _), format) => format.keeps_types(),
            _ => false,
        };
        if keeps_type { values } else { self.catalog.value(term.column) }
    }

    fn add(&mut self, call: AggregateCall, name: String) -> ResultColumn {
        let (picked, scale) = match &call {
            AggregateCall::Extreme { value, .. } | AggregateCall::First(value) | AggregateCall::Last(value) => {
                (Some(value), None)
            }
            AggregateCall::Mean { max_decimals, .. } => (None, Some(*max_decimals)),
            AggregateCall::Sum(values) => {
                (None, values.data_type().digits().map(|(_, scale)| scale.min(MAX_PRECISION)))
            }
            _ => (None, None),
        };
        let column = self.result_column(self.keys.len() + self.calls.len(), name, call.result_type(), picked, scale);
        self.calls.push(call);
        column
    }

    /// `picked` is the expression whose values the column holds, if it does. `scale` is that of a computed number.
    fn result_column(
        &self,
        index: usize,
        name: String,
        data_type: DataType,
        picked: Option<&Expr>,
        scale: Option<u8>,
    ) -> ResultColumn {
        let needs_type = self.format.is_parquet() && matches!(data_type, DataType::Number | DataType::DateTime);
        let value =
            Expr::Column(ColumnRef { table: self.result_table(), index, name: name.clone(), data_type, origin: None });
        let expr = match picked {
            _ if !needs_type => value.clone(),
            Some(picked) => value.clone().cast(fixed_type(picked)),
            None => value.clone().cast(decimal(scale.unwrap_or(COMPUTED_SCALE))),
        };
        let sources = picked.and_then(unchanged_sources).unwrap_or_default();
        ResultColumn { value, output: OutputColumn { name, expr, adds_nulls: true, sources } }
    }
}

fn addends(values: Expr, function: &str) -> Result<Expr> {
    let values = without_needless_call(values);
    match values.data_type() {
        DataType::Text
        | DataType::String
        | DataType::Number
        | DataType::Null
        | DataType::Duration(_)
        | DataType::Binary => Ok(values),
        numeric if numeric.is_numeric() => Ok(values),
        other => Err(Failure::usage(format!("--agg: {function}() takes numbers, and {values} is {other}"))),
    }
}

fn decimal(scale: u8) -> DataType {
    DataType::Decimal { precision: MAX_PRECISION, scale }
}

/// A mean has 12 decimals more than its values, as far as its whole digits leave room.
fn mean_scale(values: &DataType) -> u8 {
    match (Domain::of(values), values.digits()) {
        (Some(_), Some((whole, scale))) => (scale + MEAN_EXTRA_DECIMALS).min(MAX_PRECISION - whole),
        _ => COMPUTED_SCALE,
    }
}

/// The type for the values of `number()`, `date()` or `bucket()` in a format whose columns have one.
fn fixed_type(expr: &Expr) -> DataType {
    let Expr::Call(function, input) = expr else { return expr.data_type() };
    let instant = DataType::Timestamp { unit: TimeUnit::Microsecond, utc: true };
    let own = input.data_type();
    match function {
        Function::Number { .. } if own.is_numeric() && Domain::of(&own).is_some() => own,
        Function::Date { .. } if own.is_instant() => own,
        Function::Date { format: Some(format), standard: false } if !format_has_time(format) => DataType::Date,
        Function::Date { .. } => instant,
        Function::DateBucket(width) if DateBucket::new(width).is_ok_and(|bucket| bucket.is_whole_days()) => {
            DataType::Date
        }
        Function::DateBucket(_) => Some(fixed_type(input)).filter(|own| *own != DataType::Date).unwrap_or(instant),
        Function::NumberBucket(width) => {
            decimal(Addend::parse(width.as_bytes()).map_or(COMPUTED_SCALE, |width| width.decimals))
        }
        _ => decimal(COMPUTED_SCALE),
    }
}
