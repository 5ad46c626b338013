//! Gives operators their types. Text takes its type from its use, and other operands are converted to a common one.
//! What is computed from constants alone becomes a constant.

use tenon_model::{
    Collation, Comparison, DataType, DateFunction, DatePart, Domain, ExactFunction, Expr, Failure, FloatFunction,
    Function, MAX_PRECISION, Result, Rounding, ScalarFunction, Test, TimeUnit, quoted,
};
use tenon_scalar::{
    Addend, Buffer, MAX_DECIMALS, NANOSECONDS_PER_DAY, add_to_instant, canonical, expected_in, parse_ordinal,
    write_instant, write_scaled,
};

use crate::bind::collation::{common_collation, own_collation, without_needless_call};

const INT32: DataType = DataType::Integer { signed: true, bits: 32 };

/// A number as it is written in SQL. With a leading zero it is text, such as an id.
pub fn number_literal(text: &str) -> Result<Expr> {
    let text = text.replace('_', "");
    let data_type = match Addend::parse(text.as_bytes()) {
        _ if matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) => DataType::Text,
        _ if text.contains(['e', 'E']) => return typed_literal(&text, DataType::FLOAT64),
        Ok(number) => return Ok(literal_of(number)),
        Err(expected) => return Err(Failure::usage(format!("{} is not {expected}", quoted(&text)))),
    };
    Ok(Expr::Literal(text, data_type))
}

pub fn integer(value: i64) -> Expr {
    literal_of(Addend { units: value.into(), decimals: 0 })
}

/// With the narrowest of the usual types.
fn literal_of(Addend { units, decimals }: Addend) -> Expr {
    let digits = (units.unsigned_abs().max(1).ilog10() as u8 + 1).max(decimals);
    let data_type = match decimals {
        0 if i32::try_from(units).is_ok() => INT32,
        0 if i64::try_from(units).is_ok() => DataType::INT64,
        _ if digits > MAX_PRECISION => DataType::Number,
        _ => DataType::Decimal { precision: digits, scale: decimals },
    };
    Expr::Literal(printed(|out| write_scaled(units, decimals.into(), out)), data_type)
}

fn printed(write: impl FnOnce(&mut Buffer)) -> String {
    let mut text = Buffer::default();
    write(&mut text);
    String::from_utf8_lossy(&text).into_owned()
}

fn typed_literal(text: &str, data_type: DataType) -> Result<Expr> {
    let Some(domain) = Domain::of(&data_type) else { return Ok(Expr::Literal(text.to_owned(), data_type)) };
    let ordinal = parse_ordinal(text.as_bytes(), domain);
    let ordinal =
        ordinal.ok_or_else(|| Failure::usage(format!("{} is not a value of the type {data_type}", quoted(text))))?;
    let text = match data_type {
        DataType::Date if ordinal % NANOSECONDS_PER_DAY != 0 && !text.contains("infinity") => {
            printed(|out| write_instant(ordinal - ordinal.rem_euclid(NANOSECONDS_PER_DAY), out))
        }
        _ if let Some((_, scale)) = data_type.digits() => printed(|out| write_scaled(ordinal, scale.into(), out)),
        _ => text.to_owned(),
    };
    Ok(Expr::Literal(text, data_type))
}

pub fn mismatch(expr: &Expr, wanted: &str) -> Failure {
    Failure::usage(format!("{expr} is {}, where {wanted} is needed; convert it with cast()", expr.data_type()))
}

pub fn is_instant(data_type: &DataType) -> bool {
    data_type.is_instant() || *data_type == DataType::DateTime
}

fn is_number(data_type: &DataType) -> bool {
    data_type.is_numeric() || *data_type == DataType::Number
}

pub fn as_number(expr: Expr) -> Result<Expr> {
    match without_needless_call(expr) {
        Expr::Null(DataType::Null) => Ok(Expr::Null(INT32)),
        Expr::Literal(text, own) if own.is_string() => Addend::parse(text.as_bytes())
            .map(literal_of)
            .map_err(|expected| Failure::usage(format!("{} is not {expected}", quoted(&text)))),
        expr if is_number(&expr.data_type()) => Ok(expr),
        expr if expr.data_type().is_string() || expr.data_type() == DataType::Null => Ok(read_number(expr)),
        expr => Err(mismatch(&expr, "a number")),
    }
}

fn read_number(expr: Expr) -> Expr {
    Expr::Apply(ScalarFunction::Exact(ExactFunction::Read), vec![expr], DataType::Number)
}

pub fn as_float(expr: Expr) -> Result<Expr> {
    let is_text = expr.data_type().is_string() && !matches!(expr, Expr::Literal(..));
    let number = if is_text { expr } else { as_number(expr)? };
    Ok(match number.data_type() {
        DataType::FLOAT64 => number,
        _ => Expr::Apply(ScalarFunction::Float(FloatFunction::Read), vec![number], DataType::FLOAT64),
    })
}

pub fn as_integer(expr: Expr) -> Result<Expr> {
    match as_number(expr)? {
        Expr::Literal(text, _) => typed_literal(&text, DataType::INT64),
        number => Ok(number.cast(DataType::INT64)),
    }
}

pub fn as_instant(expr: Expr) -> Result<Expr> {
    match without_needless_call(expr) {
        Expr::Literal(text, own) if own.is_string() => {
            let is_day =
                parse_ordinal(text.as_bytes(), Domain::Instant).is_some_and(|own| own % NANOSECONDS_PER_DAY == 0);
            typed_literal(
                &text,
                if is_day { DataType::Date } else { DataType::Timestamp { unit: TimeUnit::Microsecond, utc: false } },
            )
        }
        expr if is_instant(&expr.data_type()) => Ok(expr),
        expr if expr.data_type().is_string() || expr.data_type() == DataType::Null => {
            Ok(expr.call(Function::Date { format: None, standard: true }))
        }
        expr => Err(mismatch(&expr, "a date or a timestamp")),
    }
}

/// Any value has a text.
pub fn as_text(expr: Expr) -> Expr {
    if expr.data_type().is_string() { expr } else { expr.cast(DataType::String) }
}

pub fn as_condition(expr: Expr) -> Result<Expr> {
    match expr.data_type() {
        DataType::Boolean | DataType::Null | DataType::Text | DataType::String => cast(expr, DataType::Boolean),
        _ => Err(mismatch(&expr, "a condition")),
    }
}

/// SQL's `CAST`. A number is rounded to the type's decimals, and a time to its day. Text must spell a number exactly.
pub fn cast(expr: Expr, target: DataType) -> Result<Expr> {
    let own = expr.data_type();
    Ok(match expr {
        _ if own == target => expr,
        Expr::Null(_) => Expr::Null(target),
        Expr::Literal(text, _) if own.is_string() => typed_literal(&text, target)?,
        _ if own == DataType::Boolean && target.is_numeric() => {
            case(vec![(expr.clone(), integer(1)), (expr.negated(), integer(0))])?.cast(target)
        }
        _ if is_number(&own) && target == DataType::FLOAT64 => as_float(expr)?,
        _ if let Some((_, scale)) = target.digits().filter(|_| is_number(&own)) => {
            round(expr, Rounding::Nearest, scale as i8)?.cast(target)
        }
        _ if target == DataType::Date => {
            Expr::Apply(ScalarFunction::Date(DateFunction::Truncate(DatePart::Day)), vec![as_instant(expr)?], target)
        }
        _ => expr.cast(target),
    })
}

/// Converts the values that one expression or one column may take to a type that holds them all.
pub fn unify(values: Vec<Expr>) -> Result<(Vec<Expr>, DataType)> {
    let is_open = |value: &&Expr| matches!(value, Expr::Literal(_, DataType::Text));
    let mut common = DataType::Null;
    for value in values.iter().filter(|value| !is_open(value)) {
        let own = value.data_type();
        let both = |test: fn(&DataType) -> bool| [&own, &common].iter().all(|side| test(side) || side.is_string());
        common = match common.widen(&own) {
            Some(wider) if Domain::of(&wider).is_some() || wider == own || wider == common => wider,
            _ if own.is_string() && common.is_string() => DataType::Text,
            _ if both(is_number) && (own.is_float() || common.is_float()) => DataType::FLOAT64,
            _ if both(is_number) => DataType::Number,
            _ if both(is_instant) && own == DataType::Date && common.is_instant() => common,
            _ if both(is_instant) && common == DataType::Date && own.is_instant() => own,
            _ if both(is_instant) => DataType::DateTime,
            _ => return Err(mismatch(value, &format!("a value like the others, which are {common},"))),
        };
    }
    if common == DataType::Null && values.iter().any(|value| is_open(&value)) {
        common = DataType::Text;
    }
    let convert = |value: Expr| match &common {
        _ if value.data_type() == common => Ok(value),
        _ if value.data_type() == DataType::Null => Ok(Expr::Null(common.clone())),
        DataType::Number => as_number(value).map(read_number),
        DataType::DateTime => {
            as_instant(value).map(|instant| instant.call(Function::Date { format: None, standard: true }))
        }
        _ => cast(value, common.clone()),
    };
    Ok((values.iter().cloned().map(convert).collect::<Result<_>>()?, common))
}

/// Each branch is a condition and its value.
pub fn case(branches: Vec<(Expr, Expr)>) -> Result<Expr> {
    let (conditions, values): (Vec<_>, Vec<_>) = branches.into_iter().unzip();
    let (values, data_type) = unify(values)?;
    let arguments = conditions.into_iter().zip(values).flat_map(<[Expr; 2]>::from).collect();
    Ok(Expr::Apply(ScalarFunction::Case, arguments, data_type))
}

pub fn coalesce(values: Vec<Expr>) -> Result<Expr> {
    case(values.into_iter().map(|value| (value.clone().null_test().negated(), value)).collect())
}

pub fn compare(left: Expr, comparison: Comparison, right: Expr) -> Result<Expr> {
    let [left, right] = [left, right].map(without_needless_call);
    let (is_ordered, types) = (!comparison.is_equality(), [left.data_type(), right.data_type()]);
    let (operands, collation) = match (left, right) {
        _ if types.contains(&DataType::Null) => return Ok(Expr::Null(DataType::Boolean)),
        (literal @ Expr::Literal(..), right) if !matches!(right, Expr::Literal(..)) => {
            return compare(right, comparison.mirrored(), literal);
        }
        (left, Expr::Literal(text, data_type)) => {
            let (text, collation) = literal_against(&left, text, &data_type, is_ordered)?;
            ([left, Expr::text(text)], collation)
        }
        (left, right) if types.iter().any(is_instant) && types.iter().all(|own| is_instant(own) || own.is_string()) => {
            ([left, right], Collation::Ordinal(Domain::Instant))
        }
        (left, right) if is_ordered && types.iter().any(is_number) && types.iter().any(DataType::is_string) => {
            ([left, right], Collation::Number)
        }
        (left, right) => {
            let collation = common_collation(&left, &right, is_ordered, "the condition")?;
            ([left, right], collation)
        }
    };
    Ok(Expr::test(Test::Compare(comparison, collation), operands.into()))
}

/// A literal's text, as the collation in which it is compared with `expr` reads it, and that collation.
pub fn literal_against(
    expr: &Expr,
    text: String,
    literal_type: &DataType,
    is_ordered: bool,
) -> Result<(String, Collation)> {
    let data_type = expr.data_type();
    let own = own_collation(&data_type, is_ordered || data_type == DataType::DateTime);
    let mut number = Vec::new();
    let is_readable_number = canonical(text.trim().as_bytes(), b'.', &mut number).is_ok();
    let as_number = || (String::from_utf8_lossy(&number).into_owned(), Collation::Number);
    let refusal =
        |expected: &str| Failure::usage(format!("{expr} is {data_type}, and {} is not {expected}", quoted(&text)));
    Ok(match own {
        _ if data_type.is_string() && is_number(literal_type) => as_number(),
        _ if let Some(domain) = Domain::of(literal_type).filter(|_| data_type.is_string()) => {
            (text, Collation::Ordinal(domain))
        }
        Collation::Ordinal(domain) if parse_ordinal(text.as_bytes(), domain).is_some() => (text, own),
        // It has more decimals or more digits than the type, as 2.5 has for an integer.
        _ if is_number(&data_type) && is_readable_number => as_number(),
        Collation::Ordinal(domain) => return Err(refusal(expected_in(domain))),
        Collation::Number => return Err(refusal("a number")),
        _ => (text, own),
    })
}

/// `value IN (…)`. The literals that share a collation become one test.
pub fn is_among(value: &Expr, list: Vec<Expr>) -> Result<Expr> {
    let (mut tests, mut literals) = (Vec::new(), Vec::<(Collation, Vec<String>)>::new());
    for item in list {
        let equality = compare(value.clone(), Comparison::Equal, item)?;
        let Some((_, _, Expr::Literal(text, _), collation)) =
            equality.as_comparison().filter(|(left, ..)| *left == value)
        else {
            tests.push(equality);
            continue;
        };
        match literals.iter_mut().find(|(own, _)| *own == collation) {
            Some((_, texts)) => texts.push(text.clone()),
            None => literals.push((collation, vec![text.clone()])),
        }
    }
    let sets =
        literals.into_iter().map(|(collation, texts)| Expr::test(Test::In(texts, collation), vec![value.clone()]));
    Ok(Expr::connect(Test::Or, sets.chain(tests)))
}

/// `+`, `-`, `*`, `//` or `%`.
pub fn arithmetic(function: ExactFunction, left: Expr, right: Expr) -> Result<Expr> {
    match (function, is_instant(&left.data_type()), is_instant(&right.data_type())) {
        (ExactFunction::Add, true, false) => return add_to_date(left, right, DatePart::Day),
        (ExactFunction::Add, false, true) => return add_to_date(right, left, DatePart::Day),
        (ExactFunction::Subtract, true, false) if !right.data_type().is_string() => {
            return add_to_date(left, negate(right)?, DatePart::Day);
        }
        (ExactFunction::Subtract, true, _) | (ExactFunction::Subtract, _, true) => return time_between(right, left),
        _ => {}
    }
    let [left, right] = [as_number(left)?, as_number(right)?];
    if left.data_type().is_float() || right.data_type().is_float() {
        let function = match function {
            ExactFunction::Add => FloatFunction::Add,
            ExactFunction::Subtract => FloatFunction::Subtract,
            ExactFunction::Multiply => FloatFunction::Multiply,
            ExactFunction::Remainder => FloatFunction::Remainder,
            _ => return round(float_function(FloatFunction::Divide, vec![left, right])?, Rounding::TowardsZero, 0),
        };
        return float_function(function, vec![left, right]);
    }
    let is_integer = |expr: &Expr| expr.data_type().widen(&DataType::INT64) == Some(DataType::INT64);
    let data_type = match left.data_type().digits().zip(right.data_type().digits()) {
        _ if is_integer(&left) && is_integer(&right) => DataType::INT64,
        None => DataType::Number,
        Some(((whole, scale), (other_whole, other_scale))) => match function {
            ExactFunction::Multiply => decimal(whole + other_whole, scale + other_scale),
            ExactFunction::Quotient => decimal(MAX_PRECISION, 0),
            _ => decimal(whole.max(other_whole) + 1, scale.max(other_scale)),
        },
    };
    Ok(exact(function, vec![left, right], data_type))
}

/// The type of a result that may have so many digits before and after its point.
fn decimal(whole: u8, scale: u8) -> DataType {
    let precision = whole.saturating_add(scale).clamp(1, MAX_PRECISION);
    if scale > MAX_DECIMALS { DataType::Number } else { DataType::Decimal { precision, scale } }
}

fn exact(function: ExactFunction, arguments: Vec<Expr>, data_type: DataType) -> Expr {
    let constant = |argument: &Expr| {
        if let Expr::Literal(text, _) = argument { Addend::parse(text.as_bytes()).ok() } else { None }
    };
    // A constant that fails is left to the engine, since a CASE may keep every row from it.
    let operands = constant(&arguments[0]).zip(arguments.last().and_then(constant));
    let folded = operands.and_then(|(one, other)| one.apply(function, other).ok());
    folded.map_or_else(|| Expr::Apply(ScalarFunction::Exact(function), arguments, data_type), literal_of)
}

pub fn negate(expr: Expr) -> Result<Expr> {
    match as_number(expr)? {
        Expr::Literal(text, float) if float.is_float() && !text.starts_with('-') => {
            Ok(Expr::Literal(format!("-{text}"), float))
        }
        number => arithmetic(ExactFunction::Multiply, number, integer(-1)),
    }
}

pub fn float_function(function: FloatFunction, arguments: Vec<Expr>) -> Result<Expr> {
    let arguments = arguments.into_iter().map(as_float).collect::<Result<_>>()?;
    Ok(Expr::Apply(ScalarFunction::Float(function), arguments, DataType::FLOAT64))
}

pub fn round(expr: Expr, rounding: Rounding, decimals: i8) -> Result<Expr> {
    let number = as_number(expr)?;
    let data_type = match number.data_type() {
        float if float.is_float() => return float_function(FloatFunction::Round(rounding, decimals), vec![number]),
        own => match own.digits() {
            Some((_, scale)) if i16::from(scale) <= decimals.into() => return Ok(number),
            Some((whole, _)) => decimal(whole + 1, decimals.max(0) as u8),
            None => DataType::Number,
        },
    };
    Ok(exact(ExactFunction::Round(rounding, decimals), vec![number], data_type))
}

/// A date stays one if whole days are added.
pub fn add_to_date(instant: Expr, count: Expr, part: DatePart) -> Result<Expr> {
    let (instant, count) = (as_instant(instant)?, as_integer(count)?);
    let data_type = match instant.data_type() {
        DataType::Date if part < DatePart::Day => DataType::Timestamp { unit: TimeUnit::Microsecond, utc: false },
        DataType::Timestamp { unit, utc } if part < DatePart::Second => {
            DataType::Timestamp { unit: unit.max(TimeUnit::Microsecond), utc }
        }
        own => own,
    };
    if let (Expr::Literal(start, _), Expr::Literal(count, _)) = (&instant, &count)
        && let Some((start, count)) = parse_ordinal(start.as_bytes(), Domain::Instant).zip(count.parse().ok())
        && let Some(end) = add_to_instant(start, count, part)
    {
        return Ok(Expr::Literal(printed(|out| write_instant(end, out)), data_type));
    }
    Ok(Expr::Apply(ScalarFunction::Date(DateFunction::Add(part)), vec![instant, count], data_type))
}

pub fn date_difference(part: DatePart, start: Expr, end: Expr) -> Result<Expr> {
    let arguments = vec![as_instant(start)?, as_instant(end)?];
    Ok(Expr::Apply(ScalarFunction::Date(DateFunction::Difference(part)), arguments, DataType::INT64))
}

/// The days between two dates. Between timestamps, the unit would be a guess.
fn time_between(start: Expr, end: Expr) -> Result<Expr> {
    if let Some(timestamp) =
        [&start, &end].into_iter().find(|own| matches!(own.data_type(), DataType::Timestamp { .. }))
    {
        return Err(Failure::usage(format!(
            "{timestamp} is a timestamp, so name the unit of the difference, as in date_diff('second', a, b)"
        )));
    }
    date_difference(DatePart::Day, start, end)
}
