//! Bound expressions: their column names have been resolved. Each gives one value for each row.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::collation::{Collation, Domain};
use crate::data_type::{DataType, TimeUnit};
use crate::ids::OperatorId;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expr {
    Column(ColumnRef),
    /// It takes its type from what it is compared with.
    Literal(String),
    Call(Function, Box<Expr>),
    /// A value that does not fit the type exactly is a bad row.
    Cast(Box<Expr>, DataType),
    /// Null where the value's text is one of these words.
    NullIf(Box<Expr>, Vec<String>),
    /// A left key column above a right or full join. A row without a left side shows the right key in its place. The
    /// planner replaces this by one of the two, for each kind of row that the join gives.
    JoinKey {
        join: OperatorId,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    /// `both`, `left_only` or `right_only`. The planner replaces this by a literal in the same way.
    MatchIndicator(OperatorId),
}

/// A column is known by its table throughout a plan, so that an expression can be moved without being rewritten.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ColumnRef {
    /// One of the job's tables, or with a higher number the result of an aggregation.
    pub table: usize,
    pub index: usize,
    pub name: String,
    pub data_type: DataType,
}

/// Turns text into text. The manual calls these key rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Function {
    /// Leaves the value unchanged, but makes it sort by its bytes even if it is a number.
    Text,
    Trim,
    Lower,
    Nfc,
    Nfkc,
    /// `start` counts characters from 1.
    Substr {
        start: usize,
        length: usize,
    },
    Regex(String),
    Number {
        decimal_mark: u8,
    },
    /// Tries `format` if there is one, and then, if `standard` is set, the unambiguous date formats.
    Date {
        format: Option<String>,
        standard: bool,
    },
    NumberBucket(String),
    DateBucket(String),
}

/// A comparison that a row must pass. Null passes none, but counts as equal to the empty literal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Predicate {
    pub left: Expr,
    pub comparison: Comparison,
    pub right: Expr,
    pub collation: Collation,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl Comparison {
    /// An operator comes before any that is a prefix of it, as `<=` before `<`.
    pub const SIGNS: [(&str, Comparison); 6] = [
        ("!=", Comparison::NotEqual),
        ("<=", Comparison::LessOrEqual),
        (">=", Comparison::GreaterOrEqual),
        ("=", Comparison::Equal),
        ("<", Comparison::Less),
        (">", Comparison::Greater),
    ];

    /// Whether it needs no order among the values.
    pub fn is_equality(self) -> bool {
        matches!(self, Comparison::Equal | Comparison::NotEqual)
    }

    #[inline]
    pub fn admits(self, order: std::cmp::Ordering) -> bool {
        match self {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::LessOrEqual => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::GreaterOrEqual => order.is_ge(),
        }
    }
}

impl Expr {
    pub fn call(self, function: Function) -> Expr {
        Expr::Call(function, Box::new(self))
    }

    pub fn cast(self, data_type: DataType) -> Expr {
        // Each side of a join key keeps its own type until it is cast.
        let is_needless = self.data_type() == data_type && !matches!(self, Expr::JoinKey { .. });
        if is_needless { self } else { Expr::Cast(Box::new(self), data_type) }
    }

    pub fn data_type(&self) -> DataType {
        match self {
            Expr::Column(column) => column.data_type.clone(),
            Expr::Literal(_) | Expr::MatchIndicator(_) => DataType::Text,
            Expr::Call(Function::Number { .. } | Function::NumberBucket(_), _) => DataType::Number,
            Expr::Call(Function::Date { .. } | Function::DateBucket(_), _) => DataType::DateTime,
            Expr::Call(function, input) if *function == Function::Text || input.data_type() == DataType::String => {
                DataType::String
            }
            Expr::Call(..) => DataType::Text,
            Expr::Cast(_, data_type) => data_type.clone(),
            Expr::NullIf(input, _) => input.data_type(),
            Expr::JoinKey { left, right, .. } => match (left.data_type(), right.data_type()) {
                (left, right) if left == right => left,
                // These share no column of a table, but as keys they can be equal.
                // Nanoseconds cannot hold dates such as 9999-12-31.
                (DataType::Date, time @ DataType::Timestamp { unit, .. })
                | (time @ DataType::Timestamp { unit, .. }, DataType::Date)
                    if unit != TimeUnit::Nanosecond =>
                {
                    time
                }
                (DataType::Timestamp { unit, utc }, DataType::Timestamp { unit: other, utc: other_utc }) => {
                    DataType::Timestamp { unit: unit.max(other), utc: utc || other_utc }
                }
                (left, right) => {
                    left.widen(&right).filter(|common| Domain::of(common).is_some()).unwrap_or(DataType::Text)
                }
            },
        }
    }

    /// The columns that it reads, from left to right.
    pub fn columns(&self) -> Vec<&ColumnRef> {
        match self {
            Expr::Column(column) => vec![column],
            Expr::Literal(_) | Expr::MatchIndicator(_) => Vec::new(),
            Expr::Call(_, input) | Expr::Cast(input, _) | Expr::NullIf(input, _) => input.columns(),
            Expr::JoinKey { left, right, .. } => [left.columns(), right.columns()].concat(),
        }
    }

    /// Returns a copy with subexpressions replaced wherever `replace` returns one. Replacements are not visited again.
    pub fn rewrite(&self, replace: &mut impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        if let Some(replacement) = replace(self) {
            return replacement;
        }
        let mut inner = |input: &Expr| Box::new(input.rewrite(replace));
        match self {
            Expr::Column(_) | Expr::Literal(_) | Expr::MatchIndicator(_) => self.clone(),
            Expr::Call(function, input) => Expr::Call(function.clone(), inner(input)),
            Expr::Cast(input, data_type) => inner(input).cast(data_type.clone()),
            Expr::NullIf(input, words) => Expr::NullIf(inner(input), words.clone()),
            Expr::JoinKey { join, left, right } => {
                Expr::JoinKey { join: *join, left: inner(left), right: inner(right) }
            }
        }
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Expr::Column(column) => f.write_str(&column.name),
            Expr::Literal(text) => write!(f, "'{text}'"),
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
            Expr::Cast(input, data_type) => write!(f, "cast({input} as {data_type})"),
            Expr::NullIf(input, words) => write!(f, "nullif({input},'{}')", words.join("','")),
            Expr::JoinKey { left, right, .. } => write!(f, "coalesce({left},{right})"),
            Expr::MatchIndicator(_) => f.write_str("_merge"),
        }
    }
}

impl fmt::Display for Predicate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = Comparison::SIGNS.iter().find(|(_, comparison)| *comparison == self.comparison);
        write!(f, "{} {} {}", self.left, sign.map_or("", |(sign, _)| sign), self.right)
    }
}
