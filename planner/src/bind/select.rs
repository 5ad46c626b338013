//! Which columns an output has, and what they are called.

use std::collections::HashSet;

use tenon_model::{ColumnId, ColumnName, ColumnOptions, Expr, Failure, Result};

use super::catalog::Catalog;
use super::keys::{BoundKeys, sole_table};
use super::options::{Labelled, OptionBinder};
use super::output::find_in_output;
use crate::syntax::Selection;

/// A column of an output, before the output's format is known.
#[derive(Clone, Debug)]
pub struct Selected {
    pub source: Source,
    pub name: String,
    /// The user chose the name, so it stays even if it clashes.
    labelled: bool,
}

#[derive(Clone, Debug)]
pub enum Source {
    Column(ColumnId),
    Computed(Expr),
    Indicator,
}

impl Selected {
    pub fn computed(Labelled { name, expr }: Labelled) -> Self {
        Selected { source: Source::Computed(expr), name, labelled: true }
    }

    pub fn column(&self) -> Option<ColumnId> {
        if let Source::Column(column) = self.source { Some(column) } else { None }
    }

    fn of(catalog: &Catalog, column: ColumnId) -> Self {
        Selected { source: Source::Column(column), name: catalog.name_of(column), labelled: false }
    }

    pub fn all_of(catalog: &Catalog, table: usize) -> Vec<Self> {
        catalog.columns_of(table).map(|column| Self::of(catalog, column)).collect()
    }
}

/// Chooses the columns of a join.
pub struct Chooser<'a> {
    pub catalog: &'a Catalog<'a>,
    pub keys: &'a [BoundKeys],
}

impl Chooser<'_> {
    pub fn choose(&self, options: &ColumnOptions, binder: &mut OptionBinder) -> Result<Vec<Selected>> {
        let mut columns = match (&options.select, &options.replace) {
            (None, None) => self.default_columns(),
            (Some(select), None) => {
                let short = |_: &mut OptionBinder, item: &str| {
                    let selected =
                        self.catalog.syntax.selections(item)?.into_iter().map(|selection| self.select(selection));
                    Ok(selected.collect::<Result<Vec<_>>>()?.concat())
                };
                binder.items("--select", select, short, |binder, item| {
                    Some(binder.labelled(item)?.map(|own| vec![Selected::computed(own)]))
                })?
            }
            (None, Some(replace)) => self.replace(replace)?,
            (Some(_), Some(_)) => return Err(Failure::usage("--select and --replace cannot be combined")),
        };
        columns.iter().filter_map(Selected::column).try_for_each(|column| self.check_shown(column))?;
        if options.indicator {
            columns.push(Selected { source: Source::Indicator, name: "_merge".to_owned(), labelled: false });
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
            self.keys.iter().flat_map(BoundKeys::redundant).map(|pair| pair.right).collect();
        let shown = (0..=self.keys.len())
            .filter(|&table| self.is_shown(table))
            .flat_map(|table| Selected::all_of(self.catalog, table));
        shown.filter(|column| column.column().is_none_or(|source| !redundant.contains(&source))).collect()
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
        let index =
            find_in_output(all.iter().map(|column| &column.name), &ColumnName { position: None, ..column.clone() })?;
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
            if column.labelled { 0 } else { column.column().map_or(usize::MAX, |source| source.table) }
        };
        let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
        let mut by_rank: Vec<&mut Selected> = columns.iter_mut().collect();
        by_rank.sort_by_key(|column| rank(column));
        let mut earlier = HashSet::new();
        for same_table in by_rank.chunk_by_mut(|a, b| rank(a) == rank(b)) {
            for column in same_table.iter_mut().filter(|column| earlier.contains(&column.name)) {
                let label = column
                    .column()
                    .map(|source| self.catalog.spec.tables[source.table].label.as_deref().unwrap_or("right"));
                let stem = label.map_or_else(|| column.name.clone(), |label| format!("{}_{label}", column.name));
                let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}{number}")));
                column.name = names.find(|name| taken.insert(name.clone())).expect("numbers do not run out");
            }
            earlier.extend(same_table.iter().map(|column| column.name.clone()));
        }
    }
}
