//! Which columns an output has, and what they are called.

use std::collections::HashSet;

use tenon_formats::ColumnType;
use tenon_model::{Cast, ColumnOptions, ColumnRef, Columns, Failure, Result};

use super::keys::{Key, sole_table};
use super::syntax::Selection;
use super::tables::{Column, Tables};

#[derive(Clone, Debug)]
pub struct OutputColumn {
    /// `None` for the indicator.
    pub source: Option<Column>,
    pub name: String,
    pub kind: ColumnType,
    pub cast: Cast,
    /// An outer join may leave it out.
    pub may_be_missing: bool,
    /// The user chose the name, so it stays even if it clashes.
    labelled: bool,
}

impl OutputColumn {
    pub fn new(source: Option<Column>, name: String, kind: ColumnType) -> Self {
        OutputColumn { source, name, kind, cast: Cast::None, may_be_missing: false, labelled: false }
    }

    pub fn of(tables: &Tables, column: Column) -> Self {
        Self::new(Some(column), tables.name_of(column), tables.inspected[column.table].type_of(column.index))
    }

    pub fn all_of(tables: &Tables, table: usize) -> Vec<Self> {
        (0..tables.inspected[table].columns.width).map(|index| Self::of(tables, Column { table, index })).collect()
    }

    /// Finds one of an output's columns by its name or position there. `option` is the one that asks.
    pub fn find<'c>(columns: &'c [Self], column: &ColumnRef, option: &str) -> Result<&'c Self> {
        let names =
            Columns { width: columns.len(), names: Some(columns.iter().map(|column| column.name.clone()).collect()) };
        names
            .find(column)
            .map(|index| &columns[index])
            .map_err(|cause| Failure::usage(format!("{option}: the output {cause}")))
    }
}

/// Chooses the columns of a join.
pub struct Chooser<'a> {
    pub tables: &'a Tables<'a>,
    pub keys: &'a [Key],
}

impl Chooser<'_> {
    pub fn choose(&self, options: &ColumnOptions) -> Result<Vec<OutputColumn>> {
        let mut columns = match (&options.select, &options.replace) {
            (None, None) => self.usual(),
            (Some(select), None) => {
                let selected =
                    self.tables.syntax.selections(select)?.into_iter().map(|selection| self.select(selection));
                selected.collect::<Result<Vec<_>>>()?.concat()
            }
            (None, Some(replace)) => self.replace(replace)?,
            (Some(_), Some(_)) => return Err(Failure::usage("--select and --replace cannot be combined")),
        };
        columns.iter().filter_map(|column| column.source).try_for_each(|column| self.check_shown(column))?;
        if options.indicator {
            columns.push(OutputColumn::new(None, "_merge".to_owned(), ColumnType::text()));
        }
        self.rename_clashes(&mut columns);
        Ok(columns)
    }

    pub fn check_shown(&self, column: Column) -> Result<()> {
        if self.is_shown(column.table) {
            Ok(())
        } else {
            Err(Failure::usage("a semi or anti join gives left columns only; use --how inner or --how left"))
        }
    }

    fn is_shown(&self, table: usize) -> bool {
        table == 0 || self.tables.spec.joins()[table - 1].how.writes_pairs()
    }

    fn usual(&self) -> Vec<OutputColumn> {
        let redundant: HashSet<Column> =
            self.keys.iter().flat_map(|key| &key.redundant).map(|pair| pair.right).collect();
        let shown = (0..=self.keys.len())
            .filter(|&table| self.is_shown(table))
            .flat_map(|table| OutputColumn::all_of(self.tables, table));
        shown.filter(|column| column.source.is_none_or(|source| !redundant.contains(&source))).collect()
    }

    fn select(&self, selection: Selection) -> Result<Vec<OutputColumn>> {
        let mut column = match (selection.table, &selection.column) {
            (None, None) => return Ok(self.usual()),
            (Some(table), None) => return Ok(OutputColumn::all_of(self.tables, table)),
            (Some(table), Some(column)) => OutputColumn::of(self.tables, self.tables.column_of(table, column)?),
            (None, Some(column)) => self.find_in_any_table(column)?,
        };
        if let Some(label) = selection.label {
            (column.name, column.labelled) = (label, true);
        }
        Ok(vec![column])
    }

    pub fn find_in_any_table(&self, column: &ColumnRef) -> Result<OutputColumn> {
        let mut found = self.tables.candidates(0..self.keys.len() + 1, column);
        if found.iter().any(|column| self.is_shown(column.table)) {
            found.retain(|column| self.is_shown(column.table));
        }
        if let Some(table) = sole_table(self.tables, &found, self.keys, &column.name)? {
            return Ok(OutputColumn::of(self.tables, self.tables.column_of(table, column)?));
        }
        // It may be a name that only the output has, such as price_right or left_2.
        let mut all = self.usual();
        self.rename_clashes(&mut all);
        OutputColumn::find(&all, &ColumnRef { position: None, ..column.clone() }, "--select").cloned()
    }

    fn replace(&self, text: &str) -> Result<Vec<OutputColumn>> {
        let mut columns = OutputColumn::all_of(self.tables, 0);
        for pair in self.tables.syntax.pairs("--replace", text)? {
            if !pair.left.rules.is_empty() || !pair.right.rules.is_empty() {
                return Err(Failure::usage("--replace takes columns, not rules"));
            }
            let replacement = self.tables.column_of(pair.right.table.unwrap_or(1), &pair.right.column)?;
            columns[self.tables.column_of(0, &pair.left.column)?.index] = OutputColumn::of(self.tables, replacement);
        }
        Ok(columns)
    }

    /// Labels and the first table's names stay. A name that an earlier table has gets the first suffix that is free.
    fn rename_clashes(&self, columns: &mut [OutputColumn]) {
        let rank = |column: &OutputColumn| {
            if column.labelled { 0 } else { column.source.map_or(usize::MAX, |source| source.table) }
        };
        let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut by_rank: Vec<&mut OutputColumn> = columns.iter_mut().collect();
        by_rank.sort_by_key(|column| rank(column));
        let mut earlier = HashSet::new();
        for same_table in by_rank.chunk_by_mut(|a, b| rank(a) == rank(b)) {
            for column in same_table.iter_mut().filter(|column| earlier.contains(&column.name)) {
                let label = column
                    .source
                    .map(|source| self.tables.spec.tables[source.table].label.as_deref().unwrap_or("right"));
                let stem = label.map_or_else(|| column.name.clone(), |label| format!("{}_{label}", column.name));
                let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}{number}")));
                column.name = names.find(|name| taken.insert(name.clone())).expect("numbers do not run out");
            }
            earlier.extend(same_table.iter().map(|column| column.name.clone()));
        }
    }
}
