//! A number or a date that is computed from text has no fixed type. This chooses one for a format that needs it.

use tenon_model::{
    ColumnId, DataType, DateFunction, DatePart, Domain, ExactFunction, Expr, Function, MAX_PRECISION, ScalarFunction,
    TimeUnit,
};
use tenon_scalar::{Addend, DateBucket, format_has_time};

/// The decimals of a number, where nothing says how many it has.
pub const COMPUTED_SCALE: u8 = 18;

pub fn decimal(scale: u8) -> DataType {
    DataType::Decimal { precision: MAX_PRECISION, scale }
}

/// `of_column` gives the type that has been chosen for a computed column.
pub fn fixed_type(expr: &Expr, of_column: &dyn Fn(ColumnId) -> Option<DataType>) -> DataType {
    let usual = match expr.data_type() {
        DataType::Number => decimal(COMPUTED_SCALE),
        DataType::DateTime => DataType::Timestamp { unit: TimeUnit::Microsecond, utc: true },
        own => return own,
    };
    match expr {
        Expr::Column(column) => of_column(ColumnId { table: column.table, index: column.index }),
        Expr::Call(function, input) => match (function, input.data_type()) {
            (Function::Number { .. }, own) => Some(own).filter(|own| own.is_numeric() && Domain::of(own).is_some()),
            (Function::Date { .. }, own) if own.is_instant() => Some(own),
            (Function::Date { format: Some(format), standard: false }, _) => {
                (!format_has_time(format)).then_some(DataType::Date)
            }
            (Function::DateBucket(width), _) if DateBucket::new(width).is_ok_and(|bucket| bucket.is_whole_days()) => {
                Some(DataType::Date)
            }
            (Function::DateBucket(_), _) => Some(fixed_type(input, of_column)).filter(|own| *own != DataType::Date),
            (Function::NumberBucket(width), _) => {
                Addend::parse(width.as_bytes()).ok().map(|width| decimal(width.decimals))
            }
            _ => None,
        },
        Expr::Apply(ScalarFunction::Exact(ExactFunction::Round(_, decimals)), ..) => {
            Some(decimal((*decimals).max(0) as u8))
        }
        Expr::Apply(ScalarFunction::Date(DateFunction::Truncate(part)), ..) => {
            (*part >= DatePart::Day).then_some(DataType::Date)
        }
        _ => None,
    }
    .unwrap_or(usual)
}
