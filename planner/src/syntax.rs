//! The short forms of the options: keys, orders, conditions, aggregates and selections.

use tenon_model::{
    ColumnName, Comparison, DataType, Expr, Failure, Function, JobSpec, Result, Sides, Statistic, quoted,
};
use tenon_scalar::FunctionChain;

const RULE_NAMES: &str = "trim, lower, nfc, nfkc, substr, regex, number, date, bucket, cast and text";
const MAX_NESTING: usize = 32;

const AGGREGATES: [(&str, AggregateFunction); 20] = [
    ("avg", AggregateFunction::Mean),
    ("median", AggregateFunction::Median),
    ("stddev", AggregateFunction::Spread(Statistic::StandardDeviation { of_sample: true })),
    ("stddev_samp", AggregateFunction::Spread(Statistic::StandardDeviation { of_sample: true })),
    ("stddev_pop", AggregateFunction::Spread(Statistic::StandardDeviation { of_sample: false })),
    ("variance", AggregateFunction::Spread(Statistic::Covariance { of_sample: true })),
    ("var_samp", AggregateFunction::Spread(Statistic::Covariance { of_sample: true })),
    ("var_pop", AggregateFunction::Spread(Statistic::Covariance { of_sample: false })),
    ("corr", AggregateFunction::OfPairs(Statistic::Correlation)),
    ("covar_samp", AggregateFunction::OfPairs(Statistic::Covariance { of_sample: true })),
    ("covar_pop", AggregateFunction::OfPairs(Statistic::Covariance { of_sample: false })),
    ("count", AggregateFunction::Count),
    ("sum", AggregateFunction::Sum),
    ("mean", AggregateFunction::Mean),
    ("min", AggregateFunction::Min),
    ("max", AggregateFunction::Max),
    ("first", AggregateFunction::First),
    ("last", AggregateFunction::Last),
    ("count_distinct", AggregateFunction::CountDistinct),
    ("collect", AggregateFunction::Collect),
];

/// What may stand around a column.
#[derive(Clone, Debug, PartialEq)]
pub enum Wrapper {
    Call(Function),
    Cast(DataType),
}

impl Wrapper {
    pub fn function(&self) -> Option<&Function> {
        if let Wrapper::Call(function) = self { Some(function) } else { None }
    }

    pub fn gives_type(&self) -> bool {
        matches!(self, Wrapper::Cast(_) | Wrapper::Call(Function::Number { .. } | Function::Date { .. }))
    }
}

pub fn wrap(column: Expr, wrappers: &[Wrapper]) -> Expr {
    wrappers.iter().fold(column, |inner, wrapper| match wrapper {
        Wrapper::Call(function) => inner.call(function.clone()),
        Wrapper::Cast(data_type) => inner.cast(data_type.clone()),
    })
}

/// A column and what stands around it, innermost first.
#[derive(Clone, Debug, PartialEq)]
pub struct WrittenExpr {
    /// If the column has a table's label in front.
    pub table: Option<usize>,
    pub column: ColumnName,
    pub wrappers: Vec<Wrapper>,
}

/// `number(qty)>=10` or `ship<due`.
pub struct WrittenPredicate {
    pub left: WrittenExpr,
    pub comparison: Comparison,
    /// The right-hand side as a value.
    pub literal: String,
    pub is_quoted: bool,
    /// The right-hand side as a column, if it has no quotes and could be one.
    pub other: Option<WrittenExpr>,
    /// The right-hand side looks as if it holds a further comparison.
    pub may_continue: bool,
}

/// `price:desc`, or with an expression for each input, `4=1`.
pub struct WrittenOrder {
    pub expressions: Vec<WrittenExpr>,
    pub descending: bool,
}

#[derive(Debug, PartialEq)]
pub struct Selection {
    pub table: Option<usize>,
    /// `None` for `*`.
    pub column: Option<ColumnName>,
    pub label: Option<String>,
}

/// `sum(qty):total`.
pub struct WrittenCall {
    pub function: AggregateFunction,
    pub name: String,
    pub arguments: Vec<WrittenExpr>,
    pub label: Option<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Mean,
    Min,
    Max,
    First,
    Last,
    CountDistinct,
    Collect,
    Median,
    /// Of one variable, and of two.
    Spread(Statistic),
    OfPairs(Statistic),
}

impl AggregateFunction {
    pub fn named(name: &str) -> Option<AggregateFunction> {
        AGGREGATES.iter().find(|(known, _)| *known == name).map(|(_, function)| *function)
    }
}

#[derive(Default)]
pub struct OptionParser {
    /// What may stand in front of a column, with the table that it means.
    prefixes: Vec<(String, usize)>,
}

impl OptionParser {
    pub fn new(spec: &JobSpec) -> OptionParser {
        let labels = (0..spec.tables.len())
            .map(|table| (spec.label(table), table))
            .chain([("left".to_owned(), 0), ("right".to_owned(), 1)]);
        OptionParser {
            prefixes: labels.filter(|_| !spec.joins().is_empty()).map(|(label, table)| (label + ".", table)).collect(),
        }
    }

    pub fn table_named(&self, label: &str) -> Option<usize> {
        self.prefixes.iter().find(|(prefix, _)| prefix.strip_suffix('.') == Some(label)).map(|(_, table)| *table)
    }

    fn parser<'a>(&'a self, option: &'static str, text: &'a str) -> Cursor<'a> {
        Cursor { option, text, rest: text, prefixes: &self.prefixes }
    }

    /// `a=b,lower(c)`: a pair for each item, in which a lone expression stands for both sides.
    pub fn pairs(&self, option: &'static str, text: &str) -> Result<Vec<Sides<WrittenExpr>>> {
        self.parser(option, text).list(|parser| {
            let left = parser.expression(&[',', '=', '('], 0)?;
            let right = if parser.take("=") { parser.expression(&[',', '=', '('], 0)? } else { left.clone() };
            Ok(Sides { left, right })
        })
    }

    pub fn orderings(&self, option: &'static str, text: &str) -> Result<Vec<WrittenOrder>> {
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
            Ok(WrittenOrder { expressions, descending })
        })
    }

    pub fn selections(&self, text: &str) -> Result<Vec<Selection>> {
        self.parser("--select", text).list(|parser| {
            let table = parser.table();
            let column = if parser.take("*") { None } else { Some(parser.column(&[',', ':'])?) };
            Ok(Selection { table, label: if column.is_some() { parser.label()? } else { None }, column })
        })
    }

    pub fn calls(&self, text: &str) -> Result<Vec<WrittenCall>> {
        self.parser("--agg", text).list(|parser| {
            let name = parser.bare_text(&['(', ',']).to_ascii_lowercase();
            let function = AggregateFunction::named(&name).filter(|_| parser.take("(")).ok_or_else(|| {
                parser.error(&format!(
                    "an aggregate is one of {}, as in sum(qty)",
                    AGGREGATES.map(|(name, _)| name).join(", ")
                ))
            })?;
            let counts_rows =
                function == AggregateFunction::Count && (parser.take("*") || parser.rest.starts_with(')'));
            let mut arguments = Vec::new();
            while !counts_rows && (arguments.is_empty() || parser.take(",")) {
                arguments.push(parser.expression(&[',', '(', ')'], 0)?);
            }
            if !parser.take(")") {
                return Err(parser.error(&format!("{name}( is not closed")));
            }
            Ok(WrittenCall { function, name, arguments, label: parser.label()? })
        })
    }

    pub fn column_names(&self, option: &'static str, text: &str) -> Result<Vec<ColumnName>> {
        self.parser(option, text).list(|parser| parser.column(&[',']))
    }

    /// `qty=int64,rate=decimal(9,2)`.
    pub fn declarations(&self, text: &str) -> Result<Vec<(ColumnName, DataType)>> {
        self.parser("--types", text).list(|parser| {
            let column = parser.column(&[',', '='])?;
            if !parser.take("=") {
                return Err(parser.error("each item is COLUMN=TYPE, as in qty=int64"));
            }
            Ok((column, parser.data_type()?))
        })
    }

    pub fn predicate(&self, option: &'static str, text: &str) -> Result<WrittenPredicate> {
        let mut parser = self.parser(option, text);
        let left = parser.expression(&['=', '!', '<', '>', '('], 0)?;
        let comparison =
            [("==", Comparison::Equal)].into_iter().chain(Comparison::SIGNS).find(|(sign, _)| parser.take(sign));
        let (_, comparison) = comparison.ok_or_else(|| parser.error("expected one of = != < <= > >=, then a value"))?;
        let rest = parser.rest.trim_start();
        let is_quoted = rest.starts_with(['"', '\'']);
        let continues_with =
            |word: &str| !is_quoted && rest.to_ascii_lowercase().contains(word) && rest.contains(['=', '<', '>']);
        let may_continue =
            [" or ", " and ", "||", "&&"].into_iter().any(continues_with) || rest.starts_with(['=', '<', '>']);
        let mut as_expression = self.parser(option, rest);
        let other = as_expression.expression(&['('], 0).ok().filter(|_| !is_quoted && as_expression.end().is_ok());
        let literal = match parser.quoted_text('\'')? {
            None => parser.quoted_text('"')?.unwrap_or_else(|| parser.bare_text(&[])),
            Some(literal) => literal,
        };
        parser.end().map(|()| WrittenPredicate { left, comparison, literal, is_quoted, other, may_continue })
    }
}

/// The offsets of the characters that are outside quotes and parentheses.
fn top_level(text: &str) -> impl Iterator<Item = (usize, char)> {
    let (mut depth, mut quote) = (0, None);
    text.char_indices().filter(move |&(_, character)| {
        match (quote, character) {
            (Some(open), _) if open == character => quote = None,
            (Some(_), _) => {}
            (None, '"' | '\'') => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth -= 1,
            (None, _) => return depth == 0,
        }
        false
    })
}

/// The items of a list, as SQL would part them. A bare name with a quote or a parenthesis in it can join several.
pub fn split_items(text: &str) -> Vec<&str> {
    let ends = top_level(text).filter(|(_, character)| *character == ',').map(|(at, _)| at).chain([text.len()]);
    ends.scan(0, |start, end| Some(&text[std::mem::replace(start, end + 1)..end])).collect()
}

/// An item without the `:label` at its end, and that label.
pub fn split_label(item: &str) -> (&str, Option<String>) {
    let is_lone_colon = |&(at, character): &(usize, char)| {
        character == ':' && !item[..at].ends_with(':') && !item[at + 1..].starts_with(':')
    };
    let Some((at, _)) = top_level(item).find(is_lone_colon) else { return (item, None) };
    let mut cursor = Cursor { option: "", text: item, rest: &item[at..], prefixes: &[] };
    cursor.label().ok().filter(|_| cursor.end().is_ok()).map_or((item, None), |label| (&item[..at], label))
}

/// The text before and after the first ` as `.
fn split_at_as(text: &str) -> Option<(&str, &str)> {
    let (at, _) =
        top_level(text).find(|&(at, _)| text.get(at..at + 4).is_some_and(|word| word.eq_ignore_ascii_case(" as ")))?;
    Some((&text[..at], &text[at + 4..]))
}

/// `inner` is the rule that its first argument ends in.
pub fn key_rule(name: &str, arguments: &[String], inner: Option<&Function>) -> Result<Function, String> {
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let written = |form: &str| format!("{name} is written {form}");
    let rule = match (name.to_ascii_lowercase().as_str(), arguments.as_slice()) {
        ("text", []) => Function::Text,
        ("trim", []) => Function::Trim,
        ("lower", []) => Function::Lower,
        ("nfc", []) => Function::Nfc,
        ("nfkc", []) => Function::Nfkc,
        ("text" | "trim" | "lower" | "nfc" | "nfkc", _) => return Err(written(&format!("{name}(COLUMN)"))),
        ("substr", _) => match arguments.iter().map(|number| number.parse()).collect::<Vec<_>>()[..] {
            [Ok(start @ 1..), Ok(length @ 1..)] => Function::Substr { start, length },
            _ => return Err(written("substr(COLUMN,START,LENGTH), with numbers from 1")),
        },
        ("regex", [pattern]) => Function::Regex((*pattern).to_owned()),
        ("regex", _) => return Err(written("regex(COLUMN,'PATTERN')")),
        ("number", [] | ["."]) => Function::Number { decimal_mark: b'.' },
        ("number", [","]) => Function::Number { decimal_mark: b',' },
        ("number", _) => return Err(written("number(COLUMN) or number(COLUMN,',')")),
        ("date", []) => Function::Date { format: None, standard: true },
        ("date", [format]) => Function::Date { format: Some((*format).to_owned()), standard: false },
        ("date", _) => return Err(written("date(COLUMN) or date(COLUMN,'%d/%m/%Y')")),
        ("bucket", _) => match (inner, arguments.as_slice()) {
            (Some(Function::Number { .. }), [width]) => Function::NumberBucket((*width).to_owned()),
            (Some(Function::Date { .. }), [width]) => Function::DateBucket((*width).to_owned()),
            _ => return Err(written("bucket(number(COLUMN),100) or bucket(date(COLUMN),'1 month')")),
        },
        _ => {
            let advice = "a column name that holds ( goes in double quotes";
            return Err(format!("{} is not a rule; the rules are {RULE_NAMES}, and {advice}", quoted(name)));
        }
    };
    FunctionChain::new(std::slice::from_ref(&rule)).map_err(|failure| failure.message)?;
    Ok(rule)
}

struct Cursor<'a> {
    option: &'static str,
    text: &'a str,
    rest: &'a str,
    prefixes: &'a [(String, usize)],
}

impl Cursor<'_> {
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
    fn expression(&mut self, stops: &[char], depth: usize) -> Result<WrittenExpr> {
        let (table, column) = (self.table(), self.column(stops)?);
        if !self.take("(") {
            return Ok(WrittenExpr { table, column, wrappers: Vec::new() });
        }
        if depth == MAX_NESTING {
            return Err(self.error(&format!("rules nest at most {MAX_NESTING} deep")));
        }
        if column.name.eq_ignore_ascii_case("cast") {
            return self.cast(depth + 1);
        }
        let mut inner = self.expression(&[',', '(', ')'], depth + 1)?;
        let mut arguments = Vec::new();
        while self.take(",") {
            arguments.push(self.quoted_text('\'')?.unwrap_or_else(|| self.bare_text(&[',', ')'])));
        }
        let rule = key_rule(&column.name, &arguments, inner.wrappers.last().and_then(Wrapper::function))
            .map_err(|cause| self.error(&cause))?;
        if !self.take(")") {
            return Err(self.error(&format!("{}( is not closed", column.name)));
        }

        inner.wrappers.push(Wrapper::Call(rule));
        Ok(inner)
    }

    /// What follows `cast(`.
    fn cast(&mut self, depth: usize) -> Result<WrittenExpr> {
        let misspelled = self.error("cast is written cast(COLUMN as TYPE)");
        // A bare name may hold spaces, so the end of the expression is found first.
        let (expression, rest) = split_at_as(self.rest).ok_or_else(|| misspelled.clone())?;
        let mut before = Cursor { rest: expression, ..*self };
        let mut inner = before.expression(&['('], depth)?;
        before.end()?;
        self.rest = rest;
        inner.wrappers.push(Wrapper::Cast(self.data_type()?));
        if self.take(")") { Ok(inner) } else { Err(misspelled) }
    }

    fn data_type(&mut self) -> Result<DataType> {
        let mut name = self.bare_text(&[',', '(', ')']);
        if self.take("(") {
            name = format!("{name}({})", self.bare_text(&[')']));
            if !self.take(")") {
                return Err(self.error("a ( is not closed"));
            }
        }
        name.parse().map_err(|cause: String| self.error(&cause))
    }

    fn column(&mut self, stops: &[char]) -> Result<ColumnName> {
        if let Some(name) = self.quoted_text('"')? {
            return Ok(ColumnName { name, position: None });
        }
        let name = self.bare_text(stops);
        match name.parse::<usize>() {
            _ if name.is_empty() => Err(self.error("a column is missing")),
            Ok(0) => Err(self.error("positions count from 1")),
            number => Ok(ColumnName { position: number.ok().map(|number| number - 1), name }),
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
        let pairs = OptionParser::default()
            .pairs("--on", r#" lower( substr("a,""b", 2, 3) ) = 4, regex(c,'(it''s),')"#)
            .unwrap();
        assert_eq!(pairs[0].left.column, ColumnName { name: "a,\"b".into(), position: None });
        assert_eq!(
            pairs[0].left.wrappers,
            [Function::Substr { start: 2, length: 3 }, Function::Lower].map(Wrapper::Call)
        );
        assert_eq!(pairs[0].right.column.position, Some(3));
        assert_eq!(pairs[1].right.wrappers, [Wrapper::Call(Function::Regex("(it's),".into()))]);
    }

    #[test]
    fn casts_nest_and_their_columns_may_hold_spaces() {
        let text = r#"cast(cast(regex("a as b",'( as )') as string) AS decimal(9, 2))=cast(unit price as date)"#;
        let Sides { left, right } = OptionParser::default().pairs("--on", text).unwrap().remove(0);
        assert_eq!((left.column.name.as_str(), right.column.name.as_str()), ("a as b", "unit price"));
        assert_eq!(
            left.wrappers[1..],
            [DataType::String, DataType::Decimal { precision: 9, scale: 2 }].map(Wrapper::Cast)
        );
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
            ("cast(a,int64)", "cast(COLUMN as TYPE)"),
            ("cast(a as money)", "is not a type"),
            ("cast(a as decimal(50,2))", "1 to 38 digits"),
            ("bucket(a,5)", "bucket(number"),
            ("bucket(date(a),'1 fortnight')", "whole number of"),
        ] {
            let message = OptionParser::default().pairs("--on", text).unwrap_err().message;
            assert!(message.contains(cause), "{text}: {message}");
        }
    }
}
