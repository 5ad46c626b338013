//! Bound expressions: their column names have been resolved. Each gives one value for each row.

use serde::{Deserialize, Serialize};

use crate::collation::{Collation, Domain};
use crate::data_type::{DataType, TimeUnit};
use crate::ids::{ColumnId, OperatorId};
use crate::scalar_function::{Comparison, ScalarFunction, Test};

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Expr {
    Column(ColumnRef),
    /// The text of a value of this type. One of the type `Text` takes its type from its use.
    Literal(String, DataType),
    Null(DataType),
    Call(Function, Box<Expr>),
    /// With the type of its result.
    Apply(ScalarFunction, Vec<Expr>, DataType),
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
    /// Each use of an input has a number of its own, and so has each result that is computed from those.
    pub table: usize,
    pub index: usize,
    pub name: String,
    pub data_type: DataType,
    /// The column of an input that its values come from unchanged, if there is one.
    pub origin: Option<ColumnId>,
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

impl Expr {
    pub const TRUE: Expr = Expr::test(Test::And, Vec::new());
    pub const FALSE: Expr = Expr::test(Test::Or, Vec::new());

    pub fn text(text: impl Into<String>) -> Expr {
        Expr::Literal(text.into(), DataType::Text)
    }

    pub const fn test(test: Test, arguments: Vec<Expr>) -> Expr {
        Expr::Apply(ScalarFunction::Test(test), arguments, DataType::Boolean)
    }

    /// Joins conditions by [`Test::And`] or [`Test::Or`].
    pub fn connect(test: Test, conditions: impl IntoIterator<Item = Expr>) -> Expr {
        let parts: Vec<Expr> = conditions.into_iter().flat_map(|condition| condition.split(&test)).collect();
        <[Expr; 1]>::try_from(parts).map_or_else(|parts| Expr::test(test, parts), |[only]| only)
    }

    /// The conditions that [`Expr::connect`] has joined by `test`.
    pub fn split(self, test: &Test) -> Vec<Expr> {
        match self {
            Expr::Apply(ScalarFunction::Test(own), parts, _) if own == *test => parts,
            other => vec![other],
        }
    }

    pub fn negated(self) -> Expr {
        Expr::test(Test::Not, vec![self])
    }

    pub fn null_test(self) -> Expr {
        Expr::test(Test::IsNull, vec![self])
    }

    pub fn as_comparison(&self) -> Option<(&Expr, Comparison, &Expr, Collation)> {
        let Expr::Apply(ScalarFunction::Test(Test::Compare(comparison, collation)), operands, _) = self else {
            return None;
        };
        Some((&operands[0], *comparison, &operands[1], *collation))
    }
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
            Expr::MatchIndicator(_) => DataType::Text,
            Expr::Call(Function::Number { .. } | Function::NumberBucket(_), _) => DataType::Number,
            Expr::Call(Function::Date { .. } | Function::DateBucket(_), _) => DataType::DateTime,
            Expr::Call(function, input) if *function == Function::Text || input.data_type() == DataType::String => {
                DataType::String
            }
            Expr::Call(..) => DataType::Text,
            Expr::Literal(_, data_type)
            | Expr::Null(data_type)
            | Expr::Apply(_, _, data_type)
            | Expr::Cast(_, data_type) => data_type.clone(),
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

    pub fn arguments(&self) -> Vec<&Expr> {
        match self {
            Expr::Column(_) | Expr::Literal(..) | Expr::Null(_) | Expr::MatchIndicator(_) => Vec::new(),
            Expr::Call(_, input) | Expr::Cast(input, _) | Expr::NullIf(input, _) => vec![input],
            Expr::Apply(_, arguments, _) => arguments.iter().collect(),
            Expr::JoinKey { left, right, .. } => vec![left, right],
        }
    }

    /// Itself and all its subexpressions, each before its arguments.
    pub fn parts(&self) -> impl Iterator<Item = &Expr> {
        let mut waiting = vec![self];
        std::iter::from_fn(move || waiting.pop().inspect(|next| waiting.extend(next.arguments().into_iter().rev())))
    }

    /// The columns that it reads, from left to right.
    pub fn columns(&self) -> Vec<&ColumnRef> {
        self.parts().filter_map(|part| if let Expr::Column(column) = part { Some(column) } else { None }).collect()
    }

    /// Returns a copy with subexpressions replaced wherever `replace` returns one. Replacements are not visited again.
    pub fn rewrite(&self, replace: &mut impl FnMut(&Expr) -> Option<Expr>) -> Expr {
        if let Some(replacement) = replace(self) {
            return replacement;
        }
        let mut inner = |input: &Expr| Box::new(input.rewrite(replace));
        match self {
            Expr::Column(_) | Expr::Literal(..) | Expr::Null(_) | Expr::MatchIndicator(_) => self.clone(),
            Expr::Apply(function, arguments, data_type) => {
                Expr::Apply(function.clone(), arguments.iter().map(|own| *inner(own)).collect(), data_type.clone())
            }
            Expr::Call(function, input) => Expr::Call(function.clone(), inner(input)),
            Expr::Cast(input, data_type) => inner(input).cast(data_type.clone()),
            Expr::NullIf(input, words) => Expr::NullIf(inner(input), words.clone()),
            Expr::JoinKey { join, left, right } => {
                Expr::JoinKey { join: *join, left: inner(left), right: inner(right) }
            }
        }
    }
}
