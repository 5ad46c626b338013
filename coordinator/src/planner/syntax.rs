//! The small languages of `--on`, `--select` and `--replace`.

use tenon_engine::{ColumnRef, RuleChain};
use tenon_model::{Failure, Result, Rule, Side, Sides, quoted};

const RULE_NAMES: &str = "trim, lower, nfc, nfkc, substr, regex, number, date and bucket";
const DEEPEST_NESTING: usize = 32;

/// A column and the rules around it, innermost first.
#[derive(Clone, Debug, PartialEq)]
pub struct Expression {
    pub column: ColumnRef,
    pub rules: Vec<Rule>,
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub side: Option<Side>,
    /// `None` for `*`.
    pub column: Option<ColumnRef>,
    pub label: Option<String>,
}

/// `a=b,lower(c)`: a pair for each item, in which a lone expression stands for both sides.
pub fn parse_pairs(option: &'static str, text: &str) -> Result<Vec<Sides<Expression>>> {
    Parser { option, text, rest: text }.list(|parser| {
        let left = parser.expression(0)?;
        let right = if parser.take("=") { parser.expression(0)? } else { left.clone() };
        Ok(Sides { left, right })
    })
}

pub fn parse_selections(text: &str) -> Result<Vec<Selection>> {
    Parser { option: "--select", text, rest: text }.list(|parser| {
        let side = Side::BOTH.into_iter().find(|side| parser.take(&format!("{side}.")));
        let column = if parser.take("*") { None } else { Some(parser.column(&[',', ':'])?) };
        let label = if column.is_some() && parser.take(":") { Some(parser.column(&[','])?.name) } else { None };
        Ok(Selection { side, column, label })
    })
}

struct Parser<'a> {
    option: &'static str,
    text: &'a str,
    rest: &'a str,
}

impl Parser<'_> {
    fn list<T>(&mut self, item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take(",") {
            items.push(item(self)?);
        }
        if !self.rest.is_empty() {
            return Err(self.error(&format!("{} is not expected here", quoted(self.rest))));
        }
        Ok(items)
    }

    fn expression(&mut self, depth: usize) -> Result<Expression> {
        let column = self.column(if depth == 0 { &[',', '=', '('] } else { &[',', '=', '(', ')'] })?;
        if !self.take("(") {
            return Ok(Expression { column, rules: Vec::new() });
        }
        if depth == DEEPEST_NESTING {
            return Err(self.error(&format!("rules nest at most {DEEPEST_NESTING} deep")));
        }
        let mut inner = self.expression(depth + 1)?;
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
            ("trim", []) => Rule::Trim,
            ("lower", []) => Rule::Lower,
            ("nfc", []) => Rule::Nfc,
            ("nfkc", []) => Rule::Nfkc,
            ("trim" | "lower" | "nfc" | "nfkc", _) => return Err(written(&format!("{name}(COLUMN)"))),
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
        let pairs = parse_pairs("--on", r#" lower( substr("a,""b", 2, 3) ) = 4, regex(c,'(it''s),')"#).unwrap();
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
            let message = parse_pairs("--on", text).unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
