//! SQL's functions by name, and the key rules among them.

use tenon_model::{
    Comparison, DataType, DateFunction, DatePart, ExactFunction, Expr, Failure, FloatFunction, Result, Rounding,
    ScalarFunction, Test, TextFunction, quoted,
};
use tenon_scalar::{compile_pattern, format_instant};

use super::operators::{
    arithmetic, as_instant, as_integer, as_number, as_text, case, coalesce, compare, date_difference, float_function,
    integer, negate, round, unify,
};
use super::parse::unsupported;
use crate::syntax::key_rule;

const DATE_PARTS: [(&str, DatePart); 17] = [
    ("microsecond", DatePart::Microsecond),
    ("millisecond", DatePart::Millisecond),
    ("second", DatePart::Second),
    ("epoch", DatePart::Epoch),
    ("minute", DatePart::Minute),
    ("hour", DatePart::Hour),
    ("day", DatePart::Day),
    ("dayofmonth", DatePart::Day),
    ("dow", DatePart::DayOfWeek),
    ("dayofweek", DatePart::DayOfWeek),
    ("isodow", DatePart::IsoDayOfWeek),
    ("doy", DatePart::DayOfYear),
    ("dayofyear", DatePart::DayOfYear),
    ("week", DatePart::Week),
    ("month", DatePart::Month),
    ("quarter", DatePart::Quarter),
    ("year", DatePart::Year),
];

pub fn date_part(name: &str) -> Result<DatePart> {
    let singular = name.trim_matches('\'').trim_end_matches(['s', 'S']);
    let found = DATE_PARTS.iter().find(|(known, _)| known.eq_ignore_ascii_case(singular));
    found.map(|(_, part)| *part).ok_or_else(|| unsupported(format!("the date part {}", quoted(name))))
}

/// `name` is in lower case.
pub fn call(name: &str, arguments: Vec<Expr>) -> Result<Expr> {
    let call = Call { name, arguments };
    let families = [Call::conditional, Call::of_numbers, Call::of_text, Call::of_dates, Call::key_rule];
    let found = families.into_iter().find_map(|family| family(&call).transpose());
    found.unwrap_or_else(|| Err(unsupported(format!("the function {name}()"))))
}

/// Each family of functions gives `None` for a name that it does not have.
struct Call<'a> {
    name: &'a str,
    arguments: Vec<Expr>,
}

impl Call<'_> {
    fn exactly<const N: usize>(&self) -> Result<[Expr; N]> {
        self.arguments.clone().try_into().map_err(|_| self.wrong_count())
    }

    fn wrong_count(&self) -> Failure {
        Failure::usage(format!("{}() is not supported with {} arguments", self.name, self.arguments.len()))
    }

    fn constant(&self, argument: &Expr) -> Result<String> {
        let Expr::Literal(text, _) = argument else {
            return Err(unsupported(format!("{argument} in place of a constant in {}()", self.name)));
        };
        Ok(text.clone())
    }

    fn conditional(&self) -> Result<Option<Expr>> {
        match self.name {
            "coalesce" | "ifnull" | "greatest" | "least" if self.arguments.is_empty() => Err(self.wrong_count()),
            "coalesce" | "ifnull" => coalesce(self.arguments.clone()),
            "nullif" => {
                let [value, other] = self.exactly()?;
                case(vec![
                    (compare(value.clone(), Comparison::Equal, other)?, Expr::Null(DataType::Null)),
                    (Expr::TRUE, value),
                ])
            }
            "greatest" => extreme(self.arguments.clone(), Comparison::GreaterOrEqual),
            "least" => extreme(self.arguments.clone(), Comparison::LessOrEqual),
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn of_numbers(&self) -> Result<Option<Expr>> {
        let unary = |function: FloatFunction| float_function(function, self.exactly::<1>()?.into());
        let rounded = |rounding: Rounding| match &self.arguments[..] {
            [value] => round(value.clone(), rounding, 0),
            [value, decimals] => {
                let decimals = self.constant(decimals)?.parse().ok().filter(|decimals| (-38..=38).contains(decimals));
                round(
                    value.clone(),
                    rounding,
                    decimals.ok_or_else(|| Failure::usage("a number is rounded to from -38 to 38 decimals"))?,
                )
            }
            _ => Err(self.wrong_count()),
        };
        match self.name {
            "abs" | "sign" => {
                let [value] = self.exactly()?;
                let value = as_number(value)?;
                let is = |comparison: Comparison| compare(value.clone(), comparison, integer(0));
                case(if self.name == "abs" {
                    vec![(is(Comparison::Less)?, negate(value.clone())?), (Expr::TRUE, value)]
                } else {
                    vec![
                        (is(Comparison::Less)?, integer(-1)),
                        (is(Comparison::Equal)?, integer(0)),
                        (is(Comparison::Greater)?, integer(1)),
                    ]
                })
            }
            "mod" => self.exactly().and_then(|[left, right]| arithmetic(ExactFunction::Remainder, left, right)),
            "round" => rounded(Rounding::Nearest),
            "floor" => rounded(Rounding::Floor),
            "ceil" | "ceiling" => rounded(Rounding::Ceiling),
            "trunc" => rounded(Rounding::TowardsZero),
            "power" | "pow" => float_function(FloatFunction::Power, self.exactly::<2>()?.into()),
            "sqrt" => unary(FloatFunction::Sqrt),
            "exp" => unary(FloatFunction::Exp),
            "ln" => unary(FloatFunction::Ln),
            "log10" => unary(FloatFunction::Log10),
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn of_text(&self) -> Result<Option<Expr>> {
        // A signature has a `t` for each text and an `i` for each integer. Those in upper case may be left out.
        let apply = |function: TextFunction, signature: &str| {
            let needed = signature.matches(char::is_lowercase).count();
            if !(needed..=signature.len()).contains(&self.arguments.len()) {
                return Err(self.wrong_count());
            }
            let convert = |(argument, kind): (Expr, char)| {
                if kind.eq_ignore_ascii_case(&'t') { Ok(as_text(argument)) } else { as_integer(argument) }
            };
            Ok(text_function(
                function,
                self.arguments.iter().cloned().zip(signature.chars()).map(convert).collect::<Result<_>>()?,
            ))
        };
        match self.name {
            "lower" => apply(TextFunction::Lower, "t"),
            "upper" => apply(TextFunction::Upper, "t"),
            "reverse" => apply(TextFunction::Reverse, "t"),
            "length" | "char_length" | "character_length" => apply(TextFunction::Length, "t"),
            "strpos" | "instr" => apply(TextFunction::Position, "tt"),
            "substring" | "substr" => apply(TextFunction::Substring, "tiI"),
            "trim" | "ltrim" | "rtrim" => {
                apply(TextFunction::Trim { start: self.name != "rtrim", end: self.name != "ltrim" }, "tT")
            }
            "replace" => apply(TextFunction::Replace, "ttt"),
            "split_part" => apply(TextFunction::SplitPart, "tti"),
            "lpad" | "rpad" => apply(TextFunction::Pad { start: self.name == "lpad" }, "tit"),
            "left" | "right" => apply(TextFunction::End { start: self.name == "left" }, "ti"),
            "concat" if !self.arguments.is_empty() => {
                let parts = self.arguments.iter().map(|part| coalesce(vec![as_text(part.clone()), Expr::text("")]));
                Ok(text_function(TextFunction::Concat, parts.collect::<Result<_>>()?))
            }
            "contains" => compare(apply(TextFunction::Position, "tt")?, Comparison::Greater, integer(0)),
            "starts_with" => compare(apply(TextFunction::Position, "tt")?, Comparison::Equal, integer(1)),
            "ends_with" => {
                let reversed =
                    self.exactly::<2>()?.map(|text| text_function(TextFunction::Reverse, vec![as_text(text)]));
                call("starts_with", reversed.into())
            }
            "regexp_matches" => self.exactly().and_then(|[text, pattern]| matches(text, self.constant(&pattern)?)),
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn of_dates(&self) -> Result<Option<Expr>> {
        let apply = |function: DateFunction, instant: Expr, data_type: DataType| {
            Ok(Expr::Apply(ScalarFunction::Date(function), vec![as_instant(instant)?], data_type))
        };
        let part = |argument: &Expr| date_part(&self.constant(argument)?);
        match self.name {
            "date_part" | "datepart" => self
                .exactly()
                .and_then(|[name, instant]| apply(DateFunction::Extract(part(&name)?), instant, DataType::INT64)),
            "date_trunc" => {
                let [name, instant] = self.exactly()?;
                let (part, instant) = (part(&name)?, as_instant(instant)?);
                apply(DateFunction::Truncate(part), instant.clone(), instant.data_type())
            }
            "date_diff" | "datediff" => {
                self.exactly().and_then(|[name, start, end]| date_difference(part(&name)?, start, end))
            }
            "strftime" => {
                let [instant, format] = self.exactly()?;
                // In SQL, %f always has six digits.
                let format = self.constant(&format)?;
                let format = Vec::from_iter(format.split("%%").map(|part| part.replace("%f", "%6f"))).join("%%");
                format_instant(0, &format)
                    .ok_or_else(|| Failure::usage(format!("{} is not a date format", quoted(&format))))?;
                apply(DateFunction::Format(format), instant, DataType::String)
            }
            _ if let Ok(part) = date_part(self.name) => {
                self.exactly().and_then(|[instant]| apply(DateFunction::Extract(part), instant, DataType::INT64))
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    fn key_rule(&self) -> Result<Option<Expr>> {
        let name = match self.name {
            "strptime" => "date",
            "text" | "nfc" | "nfkc" | "regex" | "number" | "date" | "bucket" => self.name,
            _ => return Ok(None),
        };
        let (value, settings) = self.arguments.split_first().ok_or_else(|| self.wrong_count())?;
        let settings = settings.iter().map(|setting| self.constant(setting)).collect::<Result<Vec<_>>>()?;
        let inner = if let Expr::Call(inner, _) = value { Some(inner) } else { None };
        Ok(Some(value.clone().call(key_rule(name, &settings, inner).map_err(Failure::usage)?)))
    }
}

/// It gives a typed string if it reads one, and otherwise text.
pub fn text_function(function: TextFunction, arguments: Vec<Expr>) -> Expr {
    let data_type = match function {
        TextFunction::Length | TextFunction::Position => DataType::INT64,
        _ if arguments.iter().any(|argument| argument.data_type() == DataType::String) => DataType::String,
        _ => DataType::Text,
    };
    Expr::Apply(ScalarFunction::Text(function), arguments, data_type)
}

fn matches(text: Expr, pattern: String) -> Result<Expr> {
    compile_pattern(&pattern)?;
    Ok(Expr::test(Test::Matches(pattern), vec![text]))
}

pub fn like(text: Expr, pattern: &str, escape: Option<char>, ignores_case: bool) -> Result<Expr> {
    let (mut parts, mut characters) = (vec!["^".to_owned()], pattern.chars());
    while let Some(character) = characters.next() {
        let literal = |character: char| regex::escape(character.encode_utf8(&mut [0; 4]));
        parts.push(match character {
            _ if Some(character) == escape => {
                literal(characters.next().ok_or_else(|| Failure::usage("a LIKE pattern ends in its escape character"))?)
            }
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            _ => literal(character),
        });
    }
    parts.push("$".to_owned());
    // A pattern that is not anchored can be searched for by its words, which is much quicker.
    let is_open = |index: usize| parts.get(index).is_some_and(|part| part == ".*");
    let (start, end) = (if is_open(1) { 2 } else { 0 }, parts.len() - if is_open(parts.len() - 2) { 2 } else { 0 });
    let flags = if ignores_case { "(?si)" } else { "(?s)" };
    matches(text, format!("{flags}{}", parts[start..end.max(start)].concat()))
}

/// The first of the values that is not null and that no other beats.
fn extreme(values: Vec<Expr>, comparison: Comparison) -> Result<Expr> {
    const MAX_VALUES: usize = 32;
    if values.len() > MAX_VALUES {
        return Err(unsupported(format!("greatest() or least() of more than {MAX_VALUES} values")));
    }
    let (values, _) = unify(values)?;
    let mut branches = Vec::new();
    for (index, value) in values.iter().enumerate() {
        let mut conditions = vec![value.clone().null_test().negated()];
        for other in &values[index + 1..] {
            let wins = compare(value.clone(), comparison, other.clone())?;
            conditions.push(Expr::test(Test::Or, vec![other.clone().null_test(), wins]));
        }
        branches.push((Expr::connect(Test::And, conditions), value.clone()));
    }
    case(branches)
}
