//! Which columns an output has, and what they are called.

use std::collections::HashSet;

use tenon_model::{ColumnId, ColumnName, ColumnOptions, Failure, Result, Schema};

use super::catalog::Catalog;
use super::keys::{BoundKeys, sole_table};
use crate::syntax::Selection;

/// A column of an output, before the output's format is known.
#[derive(Clone, Debug)]
pub struct Selected {
    /// `None` for the indicator.
    pub source: Option<ColumnId>,
    pub name: String,
    /// The user chose the name, so it stays even if it clashes.
    labelled: bool,
}

impl Selected {
    fn of(catalog: &Catalog, column: ColumnId) -> Self {
        Selected { source: Some(column), name: catalog.name_of(column), labelled: false }
    }

    pub fn all_of(catalog: &Catalog, table: usize) -> Vec<Self> {
        catalog.columns_of(table).map(|column| Self::of(catalog, column)).collect()
    }
}

/// Finds one of an output's columns by its name or its position there. `option` is the one that asks.
pub fn find_in_output<'a>(names: impl Iterator<Item = &'a String>, column: &ColumnName, option: &str) -> Result<usize> {
    let names: Vec<String> = names.cloned().collect();
    Schema::of_text(names.len(), Some(names))
        .find(column)
        .map_err(|cause| Failure::usage(format!("{option}: the output {cause}")))
}

/// Chooses the columns of a join.
pub struct Chooser<'a> {
    pub catalog: &'a Catalog<'a>,
    pub keys: &'a [BoundKeys],
}

impl Chooser<'_> {
    pub fn choose(&self, options: &ColumnOptions) -> Result<Vec<Selected>> {
        let mut columns = match (&options.select, &options.replace) {
            (None, None) => self.default_columns(),
            (Some(select), None) => {
                let selected =
                    self.catalog.syntax.selections(select)?.into_iter().map(|selection| self.select(selection));
                selected.collect::<Result<Vec<_>>>()?.concat()
            }
            (None, Some(replace)) => self.replace(replace)?,
            (Some(_), Some(_)) => return Err(Failure::usage("--select and --replace cannot be combined")),
        };
        columns.iter().filter_map(|column| column.source).try_for_each(|column| self.check_shown(column))?;
        if options.indicator {
            columns.push(Selected { source: None, name: "_merge".to_owned(), labelled: false });
        }
        self.rename_clashes(&mut columns);
        Ok(columns)
    }

    pub fn check_shown(&self, column: ColumnId) -> Result<()> {
        if self.is_shown(column.table) {
            Ok(())
        } else {
            Err(Failure::usage("a semi or anti join gives left columns only; use --how inner or --how left"))
        }
    }

    fn is_shown(&self, table: usize) -> bool {
        table == 0 || self.catalog.spec.joins()[table - 1].how.writes_pairs()
    }

    fn default_columns(&self) -> Vec<Selected> {
        let redundant: HashSet<ColumnId> =
            self.keys.iter().flat_map(|key| &key.redundant).map(|pair| pair.right).collect();
        let shown = (0..=self.keys.len())
            .filter(|&table| self.is_shown(table))
            .flat_map(|table| Selected::all_of(self.catalog, table));
        shown.filter(|column| column.source.is_none_or(|source| !redundant.contains(&source))).collect()
    }

    fn select(&self, selection: Selection) -> Result<Vec<Selected>> {
        let mut column = match (selection.table, &selection.column) {
            (None, None) => return Ok(self.default_columns()),
            (Some(table), None) => return Ok(Selected::all_of(self.catalog, table)),
            (Some(table), Some(column)) => Selected::of(self.catalog, self.catalog.column_of(table, column)?),
            (None, Some(column)) => self.find_in_any_table(column)?,
        };
        if let Some(label) = selection.label {
            (column.name, column.labelled) = (label, true);
        }
        Ok(vec![column])
    }

    pub fn find_in_any_table(&self, column: &ColumnName) -> Result<Selected> {
        let mut found = self.catalog.candidates(0..self.keys.len() + 1, column);
        if found.iter().any(|column| self.is_shown(column.table)) {
            found.retain(|column| self.is_shown(column.table));
        }
        if let Some(table) = sole_table(self.catalog, &found, self.keys, &column.name)? {
            return Ok(Selected::of(self.catalog, self.catalog.column_of(table, column)?));
        }
        // It may be a name that only the output has, such as price_right or left_2.
        let mut all = self.default_columns();
        self.rename_clashes(&mut all);
        let index = find_in_output(
            all.iter().map(|column| &column.name),
            &ColumnName { position: None, ..column.clone() },
            "--select",
        )?;
        Ok(all.swap_remove(index))
    }

    fn replace(&self, text: &str) -> Result<Vec<Selected>> {
        let mut columns = Selected::all_of(self.catalog, 0);
        for pair in self.catalog.syntax.pairs("--replace", text)? {
            if !pair.left.wrappers.is_empty() || !pair.right.wrappers.is_empty() {
                return Err(Failure::usage("--replace takes columns, not rules"));
            }
            let replacement = self.catalog.column_of(pair.right.table.unwrap_or(1), &pair.right.column)?;
            columns[self.catalog.column_of(0, &pair.left.column)?.index] = Selected::of(self.catalog, replacement);
        }
        Ok(columns)
    }

    /// Labels and the first table's names stay. A name that an earlier table has gets the first suffix that is free.
    fn rename_clashes(&self, columns: &mut [Selected]) {
        let rank = |column: &Selected| {
            if column.labelled { 0 } else { column.source.map_or(usize::MAX, |source| source.table) }
        };
        let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut by_rank: Vec<&mut Selected> = columns.iter_mut().collect();
        by_rank.sort_by_key(|column| rank(column));
        let mut earlier = HashSet::new();
        for same_table in by_rank.chunk_by_mut(|a, b| rank(a) == rank(b)) {
            for column in same_table.iter_mut().filter(|column| earlier.contains(&column.name)) {
                let label = column
                    .source
                    .map(|source| self.catalog.spec.tables[source.table].label.as_deref().unwrap_or("right"));
                let stem = label.map_or_else(|| column.name.clone(), |label| format!("{}_{label}", column.name));
                let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}{number}")));
                column.name = names.find(|name| taken.insert(name.clone())).expect("numbers do not run out");
            }
            earlier.extend(same_table.iter().map(|column| column.name.clone()));
        }
    }
}
