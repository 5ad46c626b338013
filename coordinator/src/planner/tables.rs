//! A job's tables, inspected, and the way from a name to one of their columns.

use std::ops::Range;

use tenon_engine::{ThreadPool, check_scan};
use tenon_formats::{Inspected, Inspection, TableFormat};
use tenon_model::{
    ColumnRef, Condition, Control, Failure, JobSpec, KeySpec, Operation, Result, Rule, Scan, Segment, StoredFile,
};
use tenon_storage::Store;

use super::conditions;
use super::group::GroupPlanner;
use super::join::JoinPlanner;
use super::syntax::{Expression, Syntax};

pub struct Tables<'a> {
    pub spec: &'a JobSpec,
    pub store: &'a Store,
    pub inspected: Vec<Inspected>,
    pub syntax: Syntax,
    conditions: Vec<Vec<Condition>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Column {
    pub table: usize,
    pub index: usize,
}

/// An expression whose column has been found.
#[derive(Clone, Debug)]
pub struct Term {
    pub column: Column,
    pub rules: Vec<Rule>,
}

impl<'a> Tables<'a> {
    /// With `thorough`, files are read to their end where their first rows may not show all of their schema.
    pub fn inspect(
        spec: &'a JobSpec,
        store: &'a Store,
        files: &[Vec<StoredFile>],
        thorough: bool,
        control: &Control,
    ) -> Result<Self> {
        let pool = ThreadPool { threads: std::thread::available_parallelism().map_or(1, usize::from), control };
        let keys = match &spec.operation {
            Operation::Join(options) => JoinPlanner::key_columns(spec, options)?,
            Operation::Group(options) => GroupPlanner::key_columns(spec, options)?,
        };
        let inspected = spec.tables.iter().zip(files).zip(&keys).enumerate().map(|(index, ((table, files), keys))| {
            let option_prefix =
                if spec.joins().is_empty() { "" } else { ["left-", "right-"].get(index).unwrap_or(&"") };
            Inspection { store, files, given: &table.reading, option_prefix, keys, thorough, pool }.run()
        });
        let mut tables = Tables {
            spec,
            store,
            inspected: inspected.collect::<Result<_>>()?,
            syntax: Syntax::new(spec),
            conditions: Vec::new(),
        };
        tables.conditions = conditions::resolve(&tables)?;
        (0..files.len()).try_for_each(|table| check_scan(&tables.scan(table, KeySpec::default(), Vec::new())))?;
        Ok(tables)
    }

    /// Whether a field that nobody has seen yet may still turn up.
    pub fn may_have_more_columns(&self) -> bool {
        self.inspected.iter().any(|table| matches!(table.format, TableFormat::JsonLines { complete: false }))
    }

    /// Whether a task may yet find that the tables must be inspected in full.
    pub fn is_provisional(&self) -> bool {
        self.may_have_more_columns()
            || self.inspected.iter().any(|table| matches!(table.format, TableFormat::Parquet { complete: false, .. }))
    }

    pub fn has_parquet(&self) -> bool {
        self.inspected.iter().any(|table| matches!(table.format, TableFormat::Parquet { .. }))
    }

    pub fn column_of(&self, table: usize, column: &ColumnRef) -> Result<Column> {
        let inspected = &self.inspected[table];
        let index =
            inspected.columns.find(column).map_err(|cause| Failure::usage(format!("{} {cause}", inspected.name)))?;
        Ok(Column { table, index })
    }

    /// The columns of some tables that a bare name may mean. Exact names leave no room for looser ones.
    pub fn candidates(&self, among: Range<usize>, column: &ColumnRef) -> Vec<Column> {
        let found = among.flat_map(|table| {
            self.inspected[table].columns.candidates(column).into_iter().map(move |index| Column { table, index })
        });
        let (exact, loose): (Vec<_>, Vec<_>) = found.partition(|&found| self.name_of(found) == column.name);
        if exact.is_empty() { loose } else { exact }
    }

    pub fn term(&self, table: usize, expression: &Expression) -> Result<Term> {
        Ok(Term { column: self.column_of(table, &expression.column)?, rules: expression.rules.clone() })
    }

    pub fn name_of(&self, column: Column) -> String {
        let names = self.inspected[column.table].columns.names.as_ref();
        names.map_or_else(
            || format!("{}_{}", self.spec.label(column.table), column.index + 1),
            |names| names[column.index].clone(),
        )
    }

    pub fn has_names(&self, table: usize) -> bool {
        self.inspected[table].columns.names.is_some()
    }

    pub fn scan(&self, table: usize, key: KeySpec, segments: Vec<Segment>) -> Scan {
        let (reading, conditions) = (&self.spec.tables[table].reading, self.conditions[table].clone());
        Scan {
            table,
            width: self.inspected[table].columns.width,
            nulls: reading.nulls.clone(),
            bad_rows: reading.bad_rows,
            conditions,
            key,
            segments,
            identifies_rows: false,
            writes_rejects: true,
        }
    }
}
