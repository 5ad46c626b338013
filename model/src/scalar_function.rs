//! The operators and functions of SQL, as the engine runs them. The planner has already converted their arguments to
//! the types that they take, and has rewritten the others, such as `coalesce` and `BETWEEN`, in terms of these.

use serde::{Deserialize, Serialize};

use crate::collation::Collation;

/// A null argument gives null, except where a function says otherwise.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ScalarFunction {
    Test(Test),
    /// Its arguments are pairs of a condition and a value. It gives the value of the first condition that is true, or
    /// null. A value is computed only for the rows that choose it.
    Case,
    /// On integers, decimals and numbers in text, without rounding.
    Exact(ExactFunction),
    Float(FloatFunction),
    Text(TextFunction),
    Date(DateFunction),
    /// The field with this name, of a struct or of a JSON object.
    Field(String),
    /// Makes a bad row, for this reason, of every row that it is computed for.
    Fail(String),
}

/// Gives true, false or null.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Test {
    /// With no arguments it is true.
    And,
    /// With no arguments it is false.
    Or,
    Not,
    /// A literal is always the second argument, and is spelled as the collation reads it.
    Compare(Comparison, Collation),
    /// Whether the argument equals one of these literals.
    In(Vec<String>, Collation),
    IsNull,
    /// Whether the argument is null or empty text.
    IsEmpty,
    /// Whether this regular expression matches a part of the text.
    Matches(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExactFunction {
    /// Reads its argument as a number, with the decimals that it was written with.
    Read,
    Add,
    Subtract,
    Multiply,
    /// Rounded towards zero.
    Quotient,
    Remainder,
    /// To this many decimals. With -2, it rounds to hundreds.
    Round(Rounding, i8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FloatFunction {
    /// The nearest 64-bit float to any number.
    Read,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Round(Rounding, i8),
    Power,
    Sqrt,
    Exp,
    Ln,
    Log10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rounding {
    /// Halves go away from zero.
    Nearest,
    Floor,
    Ceiling,
    TowardsZero,
}

/// Places and lengths count characters, from 1.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TextFunction {
    Concat,
    Lower,
    Upper,
    Reverse,
    /// As a value in the name of a `key=value` folder.
    EscapeForFolder,
    Length,
    /// Of a text and a part to look for. Zero if the part is missing.
    Position,
    /// Of a text, a start and perhaps a length. A negative start counts from the end.
    Substring,
    /// Of a text, and perhaps the characters to remove in place of white space.
    Trim {
        start: bool,
        end: bool,
    },
    /// Of a text, a part, and what to put in its place.
    Replace,
    /// Of a text, a separator and the number of a part.
    SplitPart,
    /// Of a text and how many characters to keep at one end. A negative number says how many to drop at the other.
    End {
        start: bool,
    },
    /// Of a text, a length and what to fill it with.
    Pad {
        start: bool,
    },
}

/// All dates and times are taken in UTC.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DateFunction {
    /// Of an instant and a number of these units. A day that the new month lacks becomes its last.
    Add(DatePart),
    /// Of two instants: how many starts of such a unit come after the first, up to the second.
    Difference(DatePart),
    Extract(DatePart),
    Truncate(DatePart),
    /// With the fields of `strftime`.
    Format(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DatePart {
    Microsecond,
    Millisecond,
    Second,
    /// Seconds since 1970.
    Epoch,
    Minute,
    Hour,
    Day,
    /// Sunday is 0.
    DayOfWeek,
    /// Monday is 1.
    IsoDayOfWeek,
    DayOfYear,
    /// As in ISO 8601, so a week starts on Monday.
    Week,
    Month,
    Quarter,
    Year,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

    pub fn sign(self) -> &'static str {
        Self::SIGNS.iter().find(|(_, comparison)| *comparison == self).map_or("", |(sign, _)| sign)
    }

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

    /// The comparison that is true where this one is false.
    pub fn negated(self) -> Comparison {
        match self {
            Comparison::Equal => Comparison::NotEqual,
            Comparison::NotEqual => Comparison::Equal,
            Comparison::Less => Comparison::GreaterOrEqual,
            Comparison::LessOrEqual => Comparison::Greater,
            Comparison::Greater => Comparison::LessOrEqual,
            Comparison::GreaterOrEqual => Comparison::Less,
        }
    }

    /// The same comparison with its operands swapped.
    pub fn mirrored(self) -> Comparison {
        match self {
            Comparison::Less => Comparison::Greater,
            Comparison::LessOrEqual => Comparison::GreaterOrEqual,
            Comparison::Greater => Comparison::Less,
            Comparison::GreaterOrEqual => Comparison::LessOrEqual,
            equality => equality,
        }
    }
}
