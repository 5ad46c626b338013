//! How rows become records, and records become output rows.
//!
//! A record is a key and some fields of bytes. The planner has the scan of a table write each value as its consumer
//! needs it, so joins, shuffles and sorts only compare and copy bytes. A value that is computed later travels as a
//! [stored](Encoding::Stored) field, and a [`Project`] reads it back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::collation::{Collation, Domain};
use crate::dialect::Dialect;
use crate::expr::Expr;

use crate::ids::OperatorId;
use crate::side::Side;
use crate::spec::{BadRows, Role};

/// Reads a table and turns its rows into records.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub table: usize,
    /// The table's number of columns.
    pub width: usize,

    pub bad_rows: BadRows,
    /// A row is kept if all of these are true. Each is tested only on the rows that have passed those before it.
    pub predicates: Vec<Expr>,
    /// Evaluated only to find bad rows, such as values that do not fit a declared type.
    pub checks: Vec<Expr>,

    pub projection: Projection,
    /// Give each record a row id, by which a map task routes it and accounts for it.
    pub identifies_rows: bool,
    /// Note where each row is in its input, for a sink that takes columns from there.
    pub passes_columns_through: bool,
    /// The pipeline can take batches in which rows with equal values share one record.
    pub shares_records: bool,
    /// False if another scan of the same table writes the skipped rows.
    pub writes_rejects: bool,
}

/// What a record is made of.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    /// Field 0 is the key.
    pub fields: Vec<Field>,
    /// A key with a null part is null as a whole, and so matches nothing.
    pub nullable_key: bool,
    /// Typed values that a batch carries beside its records, as Arrow arrays.
    pub columns: Vec<TypedColumn>,
    /// Text whose greatest value the job picks. It must not hold both numbers and a word such as `NA`, which would win.
    pub maximized: Vec<Expr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum TypedColumn {
    /// In their own type.
    Values(Expr),
    /// Exact numbers that are read from text, each with its own number of decimals.
    Addends(Expr),
}

/// One field of a record: its fragments, one after another.
pub type Field = Vec<Fragment>;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fragment {
    Literal(Vec<u8>),
    Value(Expr, Encoding),
    /// Where the row starts in this table, in bytes that sort.
    Position(usize),
    /// The record's own key, encoded as a sort key so that other fragments can follow it. It comes first in its field.
    GroupKey,
}

/// How a value is written into a record.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Encoding {
    /// Ready for an output.
    Cell(CellFormat),
    /// Bytes that are equal exactly if the values are. Text that the collation cannot read stays as it is, and so
    /// equals no typed value.
    Key(Collation),
    /// Bytes that sort as the value does, with null last. Other fragments can follow without disturbing that order.
    SortKey { collation: Collation, descending: bool },
    /// Nothing, or [`NULL_PART`](crate::NULL_PART) for null.
    Presence,
    /// The time of an as-of join, as 16 bytes that keep its order and its differences.
    AsOfTime(TimeAxis),

    /// The value itself, to be read again later. Null makes its whole field null.
    Stored,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CellFormat {
    Delimited(Dialect),
    Json,
    /// The bytes of the value in its own type, behind their length.
    Binary,
    /// For a reducer program: tabs, line breaks and backslashes are escaped.
    Escaped,
}

/// What the times of an as-of join are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TimeAxis {
    /// Text, which must be of this kind if a sample has shown one.
    Text(Option<TimeKind>),
    Ordinal(Domain),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum TimeKind {
    Number,
    Date,
}

impl CellFormat {
    pub fn keeps_types(&self) -> bool {
        *self == CellFormat::Binary
    }

    /// What stands between neighbouring cells, if they can be copied from an input as one span.
    pub fn delimiter(&self) -> Option<&[u8]> {
        if let CellFormat::Delimited(dialect) = self { Some(dialect.delimiter.as_bytes()) } else { None }
    }
}

impl Fragment {
    /// The column and the format, if it is a cell that only passes a column through.
    pub fn input_cell(&self) -> Option<(usize, &CellFormat)> {
        match self {
            Fragment::Value(Expr::Column(column), Encoding::Cell(format)) => Some((column.index, format)),
            _ => None,
        }
    }

    /// A table that it reads, if it reads any.
    pub fn table(&self) -> Option<usize> {
        match self {
            Fragment::Value(expr, _) => expr.columns().first().map(|column| column.table),
            Fragment::Position(table) => Some(*table),
            Fragment::Literal(_) | Fragment::GroupKey => None,
        }
    }
}

impl Projection {
    pub fn of(fields: Vec<Field>) -> Projection {
        Projection { fields, ..Projection::default() }
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let in_fields = self.fields.iter().flatten().filter_map(|fragment| match fragment {
            Fragment::Value(expr, _) => Some(expr),
            _ => None,
        });
        let in_columns = self.columns.iter().map(|(TypedColumn::Values(expr) | TypedColumn::Addends(expr))| expr);
        in_fields.chain(in_columns).chain(&self.maximized)
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        let in_fields = self.fields.iter_mut().flatten().filter_map(|fragment| match fragment {
            Fragment::Value(expr, _) => Some(expr),
            _ => None,
        });
        let in_columns = self.columns.iter_mut().map(|(TypedColumn::Values(expr) | TypedColumn::Addends(expr))| expr);
        in_fields.chain(in_columns).chain(&mut self.maximized)
    }
}

impl Scan {
    /// A scan of records that an earlier stage has made.
    pub fn of_records(fields: usize) -> Scan {
        Scan { projection: Projection::of(vec![Vec::new(); fields]), ..Scan::default() }
    }

    pub fn keys_only(&self) -> Scan {
        let projection = Projection {
            nullable_key: self.projection.nullable_key,
            ..Projection::of(self.projection.fields[..1].to_vec())
        };
        Scan { projection, passes_columns_through: false, ..self.clone() }
    }

    pub fn fields(&self) -> usize {
        self.projection.fields.len()
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.predicates.iter().chain(&self.checks).chain(self.projection.expressions())
    }

    /// The columns whose values it needs, by their index in the table.
    pub fn columns_read(&self) -> BTreeSet<usize> {
        self.expressions().flat_map(Expr::columns).map(|column| column.index).collect()
    }

    /// Those of them that its predicates compare.
    pub fn columns_filtered(&self) -> BTreeSet<usize> {
        self.predicates.iter().flat_map(Expr::columns).map(|column| column.index).collect()
    }
}

/// Filters records, computes from them, and makes rows or new records of both.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Project {
    /// Where its rows are counted, unless the report has no line for them.
    pub counted_as: Option<OperatorId>,
    /// Reads the records as a table whose column `n` is stored in field `n`. `None` if nothing is computed.
    pub evaluation: Option<Scan>,
    /// Its left record is the one that has come in, and its right one is what has been computed.
    pub template: Template,
}

/// What is made of a left and a right record: one pattern for an output row, or one for each field of a new record.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Template {
    /// `None` passes the records on to the next operator.
    pub output: Option<Role>,
    pub patterns: Vec<Pattern>,
    /// As in [`Projection`].
    pub nullable_key: bool,
}

/// Fields of the two records, with fixed bytes around them. A field that stands alone stays null if it is null.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
    pub is_null: bool,
    pub prefix: Vec<u8>,
    pub placeholders: Vec<Placeholder>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placeholder {
    pub side: Side,
    pub field: usize,
    pub suffix: Vec<u8>,
}
