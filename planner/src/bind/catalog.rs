//! A job's tables, and the way from a name to an expression for one of their columns.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ops::Range;

use tenon_model::{
    CellFormat, ColumnId, ColumnName, ColumnRef, DataType, Dialect, Domain, Expr, Failure, HIVE_NULL, JobSpec, Result,
    Scan, TableInfo,
};
use tenon_scalar::parse_ordinal;

use super::fixed_type::fixed_type;
use crate::logical::TableScan;
use crate::syntax::{OptionParser, Wrapper, WrittenExpr};

/// Each use of an input counts.
pub const MAX_TABLES: usize = 64;
const MAX_QUERY_NESTING: usize = 32;

pub struct Catalog<'a> {
    pub spec: &'a JobSpec,
    pub tables: &'a [TableInfo],
    pub syntax: OptionParser,
    /// From `--types`.
    declared: BTreeMap<ColumnId, DataType>,
    /// The first numbers are those of the inputs themselves.
    next_table: Cell<usize>,
    scans: Cell<usize>,
    nesting: Cell<usize>,
    /// For a computed column that is held as text, the type that suits it where a format needs one.
    fixed_types: RefCell<BTreeMap<ColumnId, DataType>>,
}

/// A written expression whose column has been found.
#[derive(Clone, Debug)]
pub struct Term {
    pub column: ColumnId,
    pub wrappers: Vec<Wrapper>,
}

impl<'a> Catalog<'a> {
    pub fn new(spec: &'a JobSpec, tables: &'a [TableInfo]) -> Result<Self> {
        let mut catalog = Catalog {
            spec,
            tables,
            syntax: OptionParser::new(spec),
            declared: BTreeMap::new(),
            next_table: tables.len().into(),
            scans: 0.into(),
            nesting: 0.into(),
            fixed_types: RefCell::default(),
        };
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
        TableScan { table, label: self.spec.label(table), format: self.tables[table].format.clone(), scan }
    }

    /// A number that no table has yet. Each is higher than the one before.
    pub fn new_table(&self) -> usize {
        self.next_table.replace(self.next_table.get() + 1)
    }

    /// One more use of an input, with its columns by name.
    pub fn new_scan(&self, input: usize, label: &str) -> Result<(TableScan, Vec<(String, Expr)>)> {
        self.scans.set(self.scans.get() + 1);
        self.check_scan_count(self.scans.get())?;
        let table = self.new_table();
        let columns = self.columns_of(input).map(|column| (self.name_of(column), in_table(&self.value(column), table)));
        Ok((TableScan { table, label: label.to_owned(), ..self.scan(input) }, columns.collect()))
    }

    pub fn check_scan_count(&self, count: usize) -> Result<()> {
        let refusal =
            format!("the query has more than {MAX_TABLES} tables, which is the limit; each use of one counts");
        if count > MAX_TABLES { Err(Failure::usage(refusal)) } else { Ok(()) }
    }

    /// Binds a query inside those that are being bound.
    pub fn nested<T>(&self, bind: impl FnOnce() -> Result<T>) -> Result<T> {
        if self.nesting.replace(self.nesting.get() + 1) == MAX_QUERY_NESTING {
            return Err(Failure::usage(format!("queries nest more than {MAX_QUERY_NESTING} deep, which is the limit")));
        }
        bind().inspect(|_| self.nesting.set(self.nesting.get() - 1))
    }

    /// A column of a computed table that holds the values of `source`.
    pub fn derived_column(&self, table: usize, index: usize, name: &str, source: &Expr) -> Expr {
        self.set_fixed_type(ColumnId { table, index }, self.fixed_type(source));
        let origin = if let Expr::Column(column) = source { column.origin } else { None };
        Expr::Column(ColumnRef { table, index, name: name.to_owned(), data_type: source.data_type(), origin })
    }

    pub fn set_fixed_type(&self, column: ColumnId, data_type: DataType) {
        self.fixed_types.borrow_mut().insert(column, data_type);
    }

    /// The type of an expression's values in a format whose columns have one.
    pub fn fixed_type(&self, expr: &Expr) -> DataType {
        fixed_type(expr, &|column| self.fixed_types.borrow().get(&column).cloned())
    }
}

/// The same expression of another use of its input.
pub fn in_table(expr: &Expr, table: usize) -> Expr {
    expr.rewrite(&mut |part| {
        if let Expr::Column(column) = part { Some(Expr::Column(ColumnRef { table, ..column.clone() })) } else { None }
    })
}
