//! What a compiled expression is made of: nodes, which give columns, and conditions, which select rows.

use std::borrow::Cow;

use regex::bytes::Regex;
use tenon_model::{
    Collation, ColumnRef, Comparison, DataType, DateFunction, Domain, ExactFunction, FloatFunction, Function, Remedy,
    TextFunction, TimeKind,
};
use tenon_scalar::{Addend, Literal};

pub type NodeId = usize;

pub struct Node {
    pub op: NodeOp,
    pub inputs: Vec<NodeId>,
    /// The type of its first input, and its own.
    pub input_type: DataType,
    pub data_type: DataType,
    pub subject: Subject,
}

/// What an error message says a node's value is.
#[derive(Clone)]
pub enum Subject {
    Column(ColumnRef),
    /// The text of an expression.
    Computed(String),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum NodeOp {
    /// Takes this column from the rows.
    Read(usize),
    Constant(Constant),
    Convert(Conversion),
    Compute(Kernel),
    /// Each row gets the input that goes with the first of these conditions of the program that it meets. There is one
    /// more input, for the rows that meet none.
    Case(Vec<usize>),
}

/// `None` is null.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Constant {
    Text(Option<String>),
    Ordinal(Option<i128>),
    Addend(Option<Addend>),
    /// An array of the node's type.
    Null,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Conversion {
    ToText,
    /// Like `ToText`, but a float that is a whole number gets all its digits, not just enough to tell it from others.
    FloatToExactText,
    /// The same text as strings, even where it is a number in JSON.
    ToString,
    /// Bytes as hexadecimal digits, which sort as they do.
    ToHex,
    /// The bytes of each value in its own type.
    ToCells,
    /// Innermost first.
    Call(Vec<Function>),
    NullIf(Vec<String>),
    /// The canonical text of a number. Other text stays as it is.
    NumberOrText,
    TypedToOrdinals(Domain),
    /// Text that is no value of the domain makes a bad row, which is said not to be `expected`, or else becomes null.
    ParseOrdinals {
        domain: Domain,
        expected: Option<String>,
    },
    /// Parses the text of a cast. What this type cannot hold makes a bad row.
    ParseForCast(DataType),
    /// The ordinals of the nearest floats.
    ParseFloats,
    /// An array of the node's type.
    FromOrdinals,
    InstantsToText,
    /// Text that is no such number makes a bad row, or if it is lenient becomes null.
    ParseAddends {
        is_lenient: bool,
    },
    TypedToAddends,
    /// Values of the node's type.
    FromAddends,
    WidenFloats,
    Field(String),
    TextToAsOfTimes(Option<TimeKind>),
    OrdinalsToAsOfTimes(Domain),
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Kernel {
    /// From addends to addends.
    Exact(ExactFunction),
    Float(FloatFunction),
    /// Its numbers, whether arguments or results, are ordinals.
    Text(TextFunction),
    /// Its instants and its numbers are ordinals.
    Date(DateFunction),
    Fail(String),
}

/// Selects the rows for which something is true. Negations have been moved into its leaves.
pub enum Condition {
    All(Vec<Condition>),
    Any(Vec<Condition>),
    Leaf(Leaf, Vec<NodeId>),
    /// Compares two columns of addends, or two of ordinals. The rows in which either is null must meet `otherwise` instead.
    Quantities {
        operands: [NodeId; 2],
        comparison: Comparison,
        otherwise: Box<Condition>,
    },
}

/// Each `wanted` is the outcome that selects a row. Null passes no test but the first two.
pub enum Leaf {
    IsNull {
        wanted: bool,
    },
    IsEmpty {
        wanted: bool,
    },
    /// Compares an array of signed integers with a literal, or else with a second array of the same width.
    Integers {
        comparison: Comparison,
        literal: Option<i128>,
    },
    /// The ordinals are sorted.
    AmongOrdinals {
        ordinals: Vec<i128>,
        wanted: bool,
    },
    /// The texts are sorted by their hashes.
    AmongTexts {
        texts: Vec<(u64, Literal)>,
        wanted: bool,
    },
    Matches {
        pattern: Regex,
        wanted: bool,
    },
    Texts {
        comparison: Comparison,
        collation: Collation,
    },
}

/// Why a node has no value for a row.
pub enum Misfit {
    /// What its input should have been.
    IsNot(Cow<'static, str>),
    /// What the node's subject does, such as "divides by zero".
    Fails(String, Remedy),
}

/// In the order of their rows.
pub type Misfits = Vec<(usize, Misfit)>;

pub fn expected_of_cast(target: &DataType) -> String {
    format!("a value that {target} holds exactly")
}
