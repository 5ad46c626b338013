//! The small languages of the options: keys, orders, conditions, aggregates and selections.

use tenon_model::{ColumnRef, Failure, JobSpec, Result, Rule, Sides, quoted};
use tenon_scalar::RuleChain;

const RULE_NAMES: &str = "trim, lower, nfc, nfkc, substr, regex, number, date, bucket and text";
const DEEPEST_NESTING: usize = 32;

/// Each comparison with whether it lets through what is below, equal and above. Longer ones come first.
const COMPARISONS: [(&str, [bool; 3]); 7] = [
    ("!=", [true, false, true]),
    ("<=", [true, true, false]),
    (">=", [false, true, true]),
    ("==", [false, true, false]),
    ("=", [false, true, false]),
    ("<", [true, false, false]),
    (">", [false, false, true]),
];

const FUNCTIONS: [(&str, Function); 9] = [
    ("count", Function::Count),
    ("sum", Function::Sum),
    ("mean", Function::Mean),
    ("min", Function::Min),
    ("max", Function::Max),
    ("first", Function::First),
    ("last", Function::Last),
    ("count_distinct", Function::CountDistinct),
    ("collect", Function::Collect),
];

/// A column and the rules around it, innermost first.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    /// If the column has a table's label in front.
    pub table: Option<usize>,
    pub column: ColumnRef,
    pub rules: Vec<Rule>,
}

/// `number(qty)>=10` or `ship<due`.
pub struct Comparison {
    pub expression: Expression,
    /// Whether what is below, equal to and above the right-hand side passes.
    pub passes: [bool; 3],
    /// The right-hand side as a value.
    pub literal: String,
    /// The right-hand side as a column, if it has no quotes and could be one.
    pub other: Option<Expression>,
}

/// `price:desc`, or with an expression for each input, `4=1`.
pub struct Ordering {
    pub expressions: Vec<Expression>,
    pub descending: bool,
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub table: Option<usize>,
    /// `None` for `*`.
    pub column: Option<ColumnRef>,
    pub label: Option<String>,
}

/// `sum(qty):total`.
pub struct Call {
    pub function: Function,
    pub name: String,
    pub argument: Option<Expression>,
    pub label: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    First,
    Last,
    CountDistinct,
    Collect,
}

#[derive(Default)]
pub struct Syntax {
    /// What may stand in front of a column, with the table that it means.
    prefixes: Vec<(String, usize)>,
}

impl Syntax {
    pub fn new(spec: &JobSpec) -> Syntax {
        let labels = (0..spec.tables.len())
            .map(|table| (spec.label(table), table))
            .chain([("left".to_owned(), 0), ("right".to_owned(), 1)]);
        Syntax {
            prefixes: labels.filter(|_| !spec.joins().is_empty()).map(|(label, table)| (label + ".", table)).collect(),
        }
    }

    fn parser<'a>(&'a self, option: &'static str, text: &'a str) -> Parser<'a> {
        Parser { option, text, rest: text, prefixes: &self.prefixes }
    }

    /// `a=b,lower(c)`: a pair for each item, in which a lone expression stands for both sides.
    pub fn pairs(&self, option: &'static str, text: &str) -> Result<Vec<Sides<Expression>>> {
        self.parser(option, text).list(|parser| {
            let left = parser.expression(&[',', '=', '('], 0)?;
            let right = if parser.take("=") { parser.expression(&[',', '=', '('], 0)? } else { left.clone() };
            Ok(Sides { left, right })
        })
    }

    pub fn orderings(&self, option: &'static str, text: &str) -> Result<Vec<Ordering>> {
        self.parser(option, text).list(|parser| {
            let mut expressions = Vec::new();
            while expressions.is_empty() || parser.take("=") {
                expressions.push(parser.expression(&[',', '=', '(', ':'], 0)?);
            }
            let descending = match parser.label()?.map(|direction| direction.to_ascii_lowercase()).as_deref() {
                None | Some("asc") => false,
                Some("desc") => true,
                Some(_) => {
                    return Err(
                        parser.error("after : comes asc or desc; a column name that holds : goes in double quotes")
                    );
                }
            };
            Ok(Ordering { expressions, descending })
        })
    }

    pub fn selections(&self, text: &str) -> Result<Vec<Selection>> {
        self.parser("--select", text).list(|parser| {
            let table = parser.table();
            let column = if parser.take("*") { None } else { Some(parser.column(&[',', ':'])?) };
            Ok(Selection { table, label: if column.is_some() { parser.label()? } else { None }, column })
        })
    }

    pub fn calls(&self, text: &str) -> Result<Vec<Call>> {
        self.parser("--agg", text).list(|parser| {
            let name = parser.bare_text(&['(', ',']).to_ascii_lowercase();
            let known = FUNCTIONS.iter().find(|(known, _)| *known == name).filter(|_| parser.take("("));
            let &(_, function) = known.ok_or_else(|| {
                parser.error(&format!(
                    "an aggregate is one of {}, as in sum(qty)",
                    FUNCTIONS.map(|(name, _)| name).join(", ")
                ))
            })?;
            let counts_rows = function == Function::Count && (parser.take("*") || parser.rest.starts_with(')'));
            let argument = if counts_rows { None } else { Some(parser.expression(&[',', '(', ')'], 0)?) };
            if !parser.take(")") {
                return Err(parser.error(&format!("{name}( is not closed")));
            }
            Ok(Call { function, name, argument, label: parser.label()? })
        })
    }

    pub fn comparison(&self, text: &str) -> Result<Comparison> {
        let mut parser = self.parser("--where", text);
        let expression = parser.expression(&['=', '!', '<', '>', '('], 0)?;
        let comparison = COMPARISONS.into_iter().find(|(sign, _)| parser.take(sign));
        let (_, passes) = comparison.ok_or_else(|| parser.error("expected one of = != < <= > >=, then a value"))?;
        let rest = parser.rest.trim_start();
        let is_quoted = rest.starts_with(['"', '\'']);
        let continues_with =
            |word: &str| !is_quoted && rest.to_ascii_lowercase().contains(word) && rest.contains(['=', '<', '>']);
        if continues_with(" or ") || continues_with("||") {
            return Err(parser.error(
                "OR is not supported, and repeating the option means AND; for several values of one column, write \
         regex(COLUMN,'^(a|b)$')!= (a value that holds \" or \" goes in quotes)",
            ));
        }
        if continues_with(" and ") || continues_with("&&") || rest.starts_with(['=', '<', '>']) {
            return Err(parser.error("expected one comparison; repeat the option for AND, or put the value in quotes"));
        }
        let mut as_expression = self.parser("--where", rest);
        let other = as_expression.expression(&['('], 0).ok().filter(|_| !is_quoted && as_expression.end().is_ok());
        let literal = match parser.quoted_text('\'')? {
            None => parser.quoted_text('"')?.unwrap_or_else(|| parser.bare_text(&[])),
            Some(literal) => literal,
        };
        parser.end().map(|()| Comparison { expression, passes, literal, other })
    }
}

struct Parser<'a> {
    option: &'static str,
    text: &'a str,
    rest: &'a str,
    prefixes: &'a [(String, usize)],
}

impl Parser<'_> {
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        self.end().map(|()| items)
    }

    fn end(&self) -> Result<()> {
        if self.rest.trim().is_empty() {
            Ok(())
        } else {
            Err(self.error(&format!("{} is not expected here", quoted(self.rest))))
        }
    }

    fn table(&mut self) -> Option<usize> {
        self.prefixes.iter().find(|(prefix, _)| self.take(prefix)).map(|(_, table)| *table)
    }

    fn label(&mut self) -> Result<Option<String>> {
        if self.take(":") {
            Ok(Some(self.quoted_text('"')?.unwrap_or_else(|| self.bare_text(&[',']))))
        } else {
            Ok(None)
        }
    }

    /// `stops` end a bare name.
    fn expression(&mut self, stops: &[char], depth: usize) -> Result<Expression> {
        let (table, column) = (self.table(), self.column(stops)?);
        if !self.take("(") {
            return Ok(Expression { table, column, rules: Vec::new() });
        }
        if depth == DEEPEST_NESTING {
            return Err(self.error(&format!("rules nest at most {DEEPEST_NESTING} deep")));
        }
        let mut inner = self.expression(&[',', '(', ')'], depth + 1)?;
        let mut arguments = Vec::new();
        while self.take(",") {
            arguments.push(self.quoted_text('\'')?.unwrap_or_else(|| self.bare_text(&[',', ')'])));
        }
        let rule = self.rule(&column.name, &arguments, inner.rules.last())?;
        if !self.take(")") {
            return Err(self.error(&format!("{}( is not closed", column.name)));
        }
        RuleChain::new(std::slice::from_ref(&rule)).map_err(|failure| self.error(&failure.message))?;
        inner.rules.push(rule);
        Ok(inner)
    }

    fn rule(&self, name: &str, arguments: &[String], inner: Option<&Rule>) -> Result<Rule> {
        let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
        let written = |form: &str| self.error(&format!("{name} is written {form}"));
        Ok(match (name.to_ascii_lowercase().as_str(), arguments.as_slice()) {
            ("text", []) => Rule::Text,
            ("trim", []) => Rule::Trim,
            ("lower", []) => Rule::Lower,
            ("nfc", []) => Rule::Nfc,
            ("nfkc", []) => Rule::Nfkc,
            ("text" | "trim" | "lower" | "nfc" | "nfkc", _) => return Err(written(&format!("{name}(COLUMN)"))),
            ("substr", _) => match arguments.iter().map(|number| number.parse()).collect::<Vec<_>>()[..] {
                [Ok(start @ 1..), Ok(length @ 1..)] => Rule::Substr { start, length },
                _ => return Err(written("substr(COLUMN,START,LENGTH), with numbers from 1")),
            },
            ("regex", [pattern]) => Rule::Regex((*pattern).to_owned()),
            ("regex", _) => return Err(written("regex(COLUMN,'PATTERN')")),
            ("number", [] | ["."]) => Rule::Number { decimal_mark: b'.' },
            ("number", [","]) => Rule::Number { decimal_mark: b',' },
            ("number", _) => return Err(written("number(COLUMN) or number(COLUMN,',')")),
            ("date", []) => Rule::Date { format: None, standard: true },
            ("date", [format]) => Rule::Date { format: Some((*format).to_owned()), standard: false },
            ("date", _) => return Err(written("date(COLUMN) or date(COLUMN,'%d/%m/%Y')")),
            ("bucket", _) => match (inner, arguments.as_slice()) {
                (Some(Rule::Number { .. }), [width]) => Rule::NumberBucket((*width).to_owned()),
                (Some(Rule::Date { .. }), [width]) => Rule::DateBucket((*width).to_owned()),
                _ => return Err(written("bucket(number(COLUMN),100) or bucket(date(COLUMN),'1 month')")),
            },
            _ => {
                let advice = "a column name that holds ( goes in double quotes";
                return Err(
                    self.error(&format!("{} is not a rule; the rules are {RULE_NAMES}, and {advice}", quoted(name)))
                );
            }
        })
    }

    fn column(&mut self, stops: &[char]) -> Result<ColumnRef> {
        if let Some(name) = self.quoted_text('"')? {
            return Ok(ColumnRef { name, position: None });
        }
        let name = self.bare_text(stops);
        match name.parse::<usize>() {
            _ if name.is_empty() => Err(self.error("a column is missing")),
            Ok(0) => Err(self.error("positions count from 1")),
            number => Ok(ColumnRef { position: number.ok().map(|number| number - 1), name }),
        }
    }

    fn bare_text(&mut self, stops: &[char]) -> String {
        let text;
        (text, self.rest) = self.rest.split_at(self.rest.find(stops).unwrap_or(self.rest.len()));
        text.trim().to_owned()
    }

    /// Text between two `quote`s, in which a doubled one stands for itself.
    fn quoted_text(&mut self, quote: char) -> Result<Option<String>> {
        let mut parts = Vec::new();
        self.rest = self.rest.trim_start();
        while let Some(inside) = self.rest.strip_prefix(quote) {
            let (part, rest) =
                inside.split_once(quote).ok_or_else(|| self.error(&format!("a {quote} is not closed")))?;
            parts.push(part);
            self.rest = rest;
        }
        Ok((!parts.is_empty()).then(|| parts.join(quote.encode_utf8(&mut [0; 4]))))
    }

    fn take(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_start();
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn error(&self, cause: &str) -> Failure {
        Failure::usage(format!("{} {}: {cause}", self.option, quoted(self.text)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_nest_and_names_may_be_quoted() {
        let pairs =
            Syntax::default().pairs("--on", r#" lower( substr("a,""b", 2, 3) ) = 4, regex(c,'(it''s),')"#).unwrap();
        assert_eq!(pairs[0].left.column, ColumnRef { name: "a,\"b".into(), position: None });
        assert_eq!(pairs[0].left.rules, [Rule::Substr { start: 2, length: 3 }, Rule::Lower]);
        assert_eq!(pairs[0].right.column.position, Some(3));
        assert_eq!(pairs[1].right.rules, [Rule::Regex("(it's),".into())]);
    }

    #[test]
    fn mistakes_are_named() {
        for (text, cause) in [
            ("", "a column is missing"),
            ("a=b=c", "not expected"),
            ("0", "count from 1"),
            ("Price (USD)", "double quotes"),
            ("trim(a", "not closed"),
            ("substr(a,0,1)", "from 1"),
            ("regex(a,'x')", "capture group"),
            ("regex(a,'(')", "not valid"),
            ("bucket(a,5)", "bucket(number"),
            ("bucket(date(a),'1 fortnight')", "whole number of"),
        ] {
            let message = Syntax::default().pairs("--on", text).unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
