//! A job's tables, and the way from a name to an expression for one of their columns.

use std::collections::BTreeMap;
use std::ops::Range;

use tenon_model::{
    CellFormat, ColumnId, ColumnName, ColumnRef, DataType, Dialect, Domain, Expr, Failure, HIVE_NULL, JobSpec, Result,
    Scan, TableInfo,
};
use tenon_scalar::parse_ordinal;

use crate::logical::TableScan;
use crate::syntax::{OptionParser, Wrapper, WrittenExpr, wrap};

pub struct Catalog<'a> {
    pub spec: &'a JobSpec,
    pub tables: &'a [TableInfo],
    pub syntax: OptionParser,
    /// From `--types`.
    declared: BTreeMap<ColumnId, DataType>,
}

/// A written expression whose column has been found.
#[derive(Clone, Debug)]
pub struct Term {
    pub column: ColumnId,
    pub wrappers: Vec<Wrapper>,
}

impl<'a> Catalog<'a> {
    pub fn new(spec: &'a JobSpec, tables: &'a [TableInfo]) -> Result<Self> {
        let mut catalog = Catalog { spec, tables, syntax: OptionParser::new(spec), declared: BTreeMap::new() };
        for (table, own) in spec.tables.iter().enumerate() {
            for list in &own.reading.types {
                for (name, data_type) in catalog.syntax.declarations(list)? {
                    // A list that several tables share may name the columns of any of them.
                    let has_it = |other: usize| {
                        spec.tables[other].reading.types.contains(list)
                            && !tables[other].schema.candidates(&name).is_empty()
                    };
                    if has_it(table) || !(0..tables.len()).any(has_it) {
                        let column = catalog
                            .column_of(table, &name)
                            .map_err(|failure| Failure::usage(format!("--types: {failure}")))?;
                        catalog.declared.insert(column, data_type);
                    }
                }
            }
        }
        Ok(catalog)
    }

    pub fn column_of(&self, table: usize, column: &ColumnName) -> Result<ColumnId> {
        let TableInfo { name, schema, .. } = &self.tables[table];
        let index = schema.find(column).map_err(|cause| Failure::usage(format!("{name} {cause}")))?;
        Ok(ColumnId { table, index })
    }

    pub fn columns_of(&self, table: usize) -> impl Iterator<Item = ColumnId> + use<> {
        (0..self.tables[table].schema.width()).map(move |index| ColumnId { table, index })
    }

    /// The columns of some tables that a bare name may mean. Exact names leave no room for looser ones.
    pub fn candidates(&self, among: Range<usize>, column: &ColumnName) -> Vec<ColumnId> {
        let found = among.flat_map(|table| {
            self.tables[table].schema.candidates(column).into_iter().map(move |index| ColumnId { table, index })
        });
        let (exact, loose): (Vec<_>, Vec<_>) = found.partition(|&found| self.name_of(found) == column.name);
        if exact.is_empty() { loose } else { exact }
    }

    pub fn term(&self, table: usize, written: &WrittenExpr) -> Result<Term> {
        Ok(Term { column: self.column_of(table, &written.column)?, wrappers: written.wrappers.clone() })
    }

    pub fn name_of(&self, column: ColumnId) -> String {
        let names = self.tables[column.table].schema.names.as_ref();
        names.map_or_else(
            || format!("{}_{}", self.spec.label(column.table), column.index + 1),
            |names| names[column.index].clone(),
        )
    }

    pub fn has_names(&self, table: usize) -> bool {
        self.tables[table].schema.names.is_some()
    }

    /// The column exactly as its file has it.
    pub fn stored(&self, column: ColumnId) -> Expr {
        let ColumnId { table, index } = column;
        Expr::Column(ColumnRef {
            table,
            index,
            name: self.name_of(column),
            data_type: self.tables[table].schema.types[index].clone(),
            origin: Some(column),
        })
    }

    /// What the column means: its `--null` words are null, and it has the type that `--types` gives it.
    pub fn value(&self, column: ColumnId) -> Expr {
        let stored = self.stored(column);
        let domain = Domain::of(&stored.data_type());
        let may_occur = |word: &&String| domain.is_none_or(|domain| parse_ordinal(word.as_bytes(), domain).is_some());
        let words: Vec<String> =
            self.spec.tables[column.table].reading.nulls.iter().filter(may_occur).cloned().collect();
        let value = if words.is_empty() { stored } else { Expr::NullIf(Box::new(stored), words) };
        match self.declared.get(&column) {
            Some(data_type) => value.cast(data_type.clone()),
            None => value,
        }
    }

    pub fn expr(&self, term: &Term) -> Expr {
        wrap(self.value(term.column), &term.wrappers)
    }

    /// What an output shows of a column. Delimited text is never rewritten, except that Hive has its own word for null.
    pub fn shown(&self, column: ColumnId, format: &CellFormat) -> Expr {
        let hive_null = String::from_utf8_lossy(HIVE_NULL).into_owned();
        let stored = self.stored(column);
        match format {
            CellFormat::Json | CellFormat::Binary => self.value(column),
            CellFormat::Delimited(Dialect { hive_nulls: true, .. })
                if stored.data_type().is_string()
                    && self.spec.tables[column.table].reading.nulls.contains(&hive_null) =>
            {
                Expr::NullIf(Box::new(stored), vec![hive_null])
            }
            _ => stored,
        }
    }

    /// Reads a table. Every value of a declared column is checked, whether or not the job uses it.
    pub fn scan(&self, table: usize) -> TableScan {
        let declared = self.declared.keys().filter(|column| column.table == table);
        let scan = Scan {
            table,
            width: self.tables[table].schema.width(),
            bad_rows: self.spec.tables[table].reading.bad_rows,
            checks: declared.map(|&column| self.value(column)).collect(),
            writes_rejects: true,
            ..Scan::default()
        };
        TableScan { format: self.tables[table].format.clone(), scan }
    }
}
