//! Writes an expression much as a user would, for plans and messages.

use std::fmt::{self, Display};

use crate::expr::{Expr, Function};
use crate::scalar_function::{DateFunction, ExactFunction, FloatFunction, ScalarFunction, Test};

impl Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Column(column) => f.write_str(&column.name),
            Expr::Literal(text, data_type) if data_type.is_numeric() => f.write_str(text),
            Expr::Literal(text, _) => write!(f, "'{text}'"),
            Expr::Null(_) => f.write_str("null"),
            Expr::Call(function, input) => match function {
                Function::Text => write!(f, "text({input})"),
                Function::Trim => write!(f, "trim({input})"),
                Function::Lower => write!(f, "lower({input})"),
                Function::Nfc => write!(f, "nfc({input})"),
                Function::Nfkc => write!(f, "nfkc({input})"),
                Function::Substr { start, length } => write!(f, "substr({input},{start},{length})"),
                Function::Regex(pattern) => write!(f, "regex({input},'{pattern}')"),
                Function::Number { .. } => write!(f, "number({input})"),
                Function::Date { .. } => write!(f, "date({input})"),
                Function::NumberBucket(width) | Function::DateBucket(width) => write!(f, "bucket({input},'{width}')"),
            },
            Expr::Apply(function, arguments, _) => write_application(function, arguments, f),
            Expr::Cast(input, data_type) => write!(f, "cast({input} as {data_type})"),
            Expr::NullIf(input, words) => write!(f, "nullif({input},'{}')", words.join("','")),
            Expr::JoinKey { left, right, .. } => write!(f, "coalesce({left},{right})"),
            Expr::MatchIndicator(_) => f.write_str("_merge"),
        }
    }
}

fn infix_sign(function: &ScalarFunction) -> Option<&'static str> {
    use ScalarFunction::{Exact, Float};
    Some(match function {
        ScalarFunction::Test(Test::And) => "and",
        ScalarFunction::Test(Test::Or) => "or",
        ScalarFunction::Test(Test::Compare(comparison, _)) => comparison.sign(),
        Exact(ExactFunction::Add) | Float(FloatFunction::Add) => "+",
        Exact(ExactFunction::Subtract) | Float(FloatFunction::Subtract) => "-",
        Exact(ExactFunction::Multiply) | Float(FloatFunction::Multiply) => "*",
        Exact(ExactFunction::Remainder) | Float(FloatFunction::Remainder) => "%",
        Exact(ExactFunction::Quotient) => "//",
        Float(FloatFunction::Divide) => "/",
        _ => return None,
    })
}

/// An operand, in parentheses if it has an operator of its own.
fn operand(expr: &Expr) -> String {
    match expr {
        Expr::Apply(ScalarFunction::Float(FloatFunction::Read), arguments, _) => operand(&arguments[0]),
        Expr::Apply(function, ..) if infix_sign(function).is_some() => format!("({expr})"),
        _ => expr.to_string(),
    }
}

fn write_application(function: &ScalarFunction, arguments: &[Expr], f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let mut call = |name: &dyn fmt::Debug| {
        let name = format!("{name:?}").to_lowercase();
        let name = name.split(|character: char| !character.is_alphanumeric()).next().unwrap_or_default();
        write!(f, "{name}({})", Vec::from_iter(arguments.iter().map(Expr::to_string)).join(", "))
    };
    match (function, arguments) {
        (ScalarFunction::Test(test), []) => write!(f, "{}", *test == Test::And),
        _ if let Some(sign) = infix_sign(function) => {
            f.write_str(&Vec::from_iter(arguments.iter().map(operand)).join(&format!(" {sign} ")))
        }
        (ScalarFunction::Exact(ExactFunction::Read) | ScalarFunction::Float(FloatFunction::Read), [input]) => {
            input.fmt(f)
        }
        (ScalarFunction::Test(Test::In(list, _)), [input]) => write!(f, "{input} in ('{}')", list.join("', '")),
        (ScalarFunction::Test(Test::IsNull), [input]) => write!(f, "{} is null", operand(input)),
        (ScalarFunction::Test(Test::Matches(pattern)), [input]) => write!(f, "{input} matches '{pattern}'"),
        (ScalarFunction::Field(name), [input]) => write!(f, "{input}.{name}"),
        (ScalarFunction::Date(DateFunction::Extract(part)), _) => call(part),
        (ScalarFunction::Test(name), _) => call(name),
        (ScalarFunction::Exact(name), _) => call(name),
        (ScalarFunction::Float(name), _) => call(name),
        (ScalarFunction::Text(name), _) => call(name),
        (ScalarFunction::Date(name), _) => call(name),
        (name, _) => call(name),
    }
}
