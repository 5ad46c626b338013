//! The columns that the names in one `SELECT` can mean.

use sqlparser::ast::Ident;
use tenon_model::{ColumnName, Expr, Failure, Result, Schema, loosely, quoted};

#[derive(Clone)]
pub struct ScopeColumn {
    /// The name or the alias of its table.
    pub table: Option<String>,
    pub name: String,
    pub expr: Expr,
    /// `USING` has merged it with another, so it is found only with its table's name.
    pub is_merged: bool,
}

#[derive(Clone, Copy)]
pub struct Scope<'a> {
    pub columns: &'a [ScopeColumn],
    /// That of the query around a subquery.
    pub outer: Option<&'a Scope<'a>>,
}

impl ScopeColumn {
    pub fn is_of(&self, table: &str) -> bool {
        self.table.as_deref().is_some_and(|own| loosely(own) == loosely(table))
    }
}

/// The index of the one column with this name, in any case unless one has exactly it.
pub fn find_column(columns: &[ScopeColumn], table: Option<&str>, name: &str) -> Result<Option<usize>> {
    let is_visible = |column: &ScopeColumn| table.map_or(!column.is_merged, |table| column.is_of(table));
    let wanted = loosely(name);
    let mut found = Vec::from_iter(
        (0..columns.len()).filter(|&index| is_visible(&columns[index]) && loosely(&columns[index].name) == wanted),
    );
    if found.iter().any(|&index| columns[index].name == name) {
        found.retain(|&index| columns[index].name == name);
    }
    match found[..] {
        [_, _, ..] => Err(Failure::usage(format!(
            "more than one column is called {}; put its table's name in front",
            quoted(name)
        ))),
        _ => Ok(found.pop()),
    }
}

impl Scope<'_> {
    /// The column that the first one or two of `names` mean, and how many that is. It looks in no outer scope.
    pub fn find_here(&self, names: &[Ident]) -> Result<Option<(&ScopeColumn, usize)>> {
        if let [table, name, ..] = names
            && let Some(index) = find_column(self.columns, Some(&table.value), &name.value)?
        {
            return Ok(Some((&self.columns[index], 2)));
        }
        Ok(find_column(self.columns, None, &names[0].value)?.map(|index| (&self.columns[index], 1)))
    }

    pub fn find(&self, names: &[Ident]) -> Result<(Expr, usize)> {
        for scope in std::iter::successors(Some(self), |scope| scope.outer) {
            if let Some((column, used)) = scope.find_here(names)? {
                return Ok((column.expr.clone(), used));
            }
        }
        let name =
            ColumnName { name: Vec::from_iter(names.iter().map(|name| name.value.as_str())).join("."), position: None };
        let spelled = |column: &ScopeColumn| match &column.table {
            Some(table) if names.len() > 1 => format!("{table}.{}", column.name),
            _ => column.name.clone(),
        };
        let all = Schema::of_text(self.columns.len(), Some(self.columns.iter().map(spelled).collect()));
        Err(Failure::usage(format!(
            "the query {}",
            all.find(&name).err().unwrap_or_else(|| format!("cannot use {name} here"))
        )))
    }
}
