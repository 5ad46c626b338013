//! The columns of a table, and how to find one by what a user calls it.

use std::collections::{HashMap, HashSet};
use std::fmt;

use crate::data_type::DataType;
use crate::dialect::Dialect;
use crate::display::{counted, quoted};
use crate::failure::Result;

const MAX_NAMES_LISTED: usize = 20;

/// A column as a user wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnName {
    pub name: String,
    /// Its index, if the name is a bare number and so may be a position.
    pub position: Option<usize>,
}

impl fmt::Display for ColumnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.position.is_some() { self.name.clone() } else { quoted(&self.name) })
    }
}

/// What the planner knows of an input without reading it.
#[derive(Clone, Debug, PartialEq)]
pub struct TableInfo {
    /// What messages call it.
    pub name: String,
    pub schema: Schema,
    pub format: TableFormat,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TableFormat {
    /// With the dialect of the first file.
    Delimited(Dialect),
    JsonLines,
    /// The leading columns, up to this count, can be passed to an output without being decoded.
    Parquet {
        copyable_columns: usize,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Schema {
    /// `None` for a table without a header.
    pub names: Option<Vec<String>>,
    pub types: Vec<DataType>,
}

impl Schema {
    pub fn of_text(width: usize, names: Option<Vec<String>>) -> Schema {
        Schema { names, types: vec![DataType::Text; width] }
    }

    pub fn width(&self) -> usize {
        self.types.len()
    }
    /// The columns that `column` may mean. A name wins over a position.
    pub fn candidates(&self, column: &ColumnName) -> Vec<usize> {
        let named = self.names.as_deref().map(|names| columns_named(names, &column.name)).unwrap_or_default();
        if named.is_empty() {
            column.position.filter(|&index| index < self.width()).into_iter().collect()
        } else {
            named
        }
    }

    /// Resolves `column` to exactly one column. An error's text is meant to follow the file's name in a message.
    pub fn find(&self, column: &ColumnName) -> Result<usize, String> {
        match (self.candidates(column).as_slice(), &self.names) {
            (&[index], _) => Ok(index),
            ([], _) if column.position.is_some() => {
                Err(format!("has {}, so there is no column {column}", counted(self.width() as u64, "column")))
            }
            ([], None) => {
                Err(format!("has no header, so it has no column {column}; use a position, --header or --columns"))
            }
            ([], Some(names)) => {
                Err(format!("has no column {column}; its columns are {}", nearest_first(names, &column.name)))
            }
            ([first, second, ..], _) => Err(format!(
                "has more than one column {column}; use its position, {} or {}, with --header",
                first + 1,
                second + 1
            )),
        }
    }
}

/// The columns with exactly this name, or else those that differ only in case and outer spaces.
pub fn columns_named(names: &[String], name: &str) -> Vec<usize> {
    let exact: Vec<usize> = (0..names.len()).filter(|&index| names[index] == name).collect();
    if !exact.is_empty() {
        return exact;
    }
    let wanted = loosely(name);
    (0..names.len()).filter(|&index| loosely(&names[index]) == wanted).collect()
}

pub fn loosely(name: &str) -> String {
    if name.is_ascii() { name.trim().to_ascii_lowercase() } else { caseless::default_case_fold_str(name.trim()) }
}

fn nearest_first(names: &[String], wanted: &str) -> String {
    let front = |name: &str| loosely(name).chars().take(100).collect::<String>();
    let mut names: Vec<&String> = names.iter().collect();
    names.sort_by_cached_key(|name| (-1e6 * strsim::jaro_winkler(&front(name), &front(wanted))) as i64);
    list(&names)
}

pub fn list(names: &[&String]) -> String {
    let shown: Vec<String> = names.iter().take(MAX_NAMES_LISTED).map(|name| quoted(name)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

/// For each of the `wanted` names, where it is in `names`: exactly, or else in another case or with other outer spaces.
pub fn match_names(names: &[String], wanted: &[String]) -> Vec<Option<usize>> {
    if names == wanted {
        return (0..names.len()).map(Some).collect();
    }
    let mut order = vec![None; wanted.len()];
    let mut taken = vec![false; names.len()];
    for spelling in [str::to_owned, loosely] {
        let mut free: HashMap<String, Vec<usize>> = HashMap::new();
        (0..names.len())
            .rev()
            .filter(|&field| !taken[field])
            .for_each(|field| free.entry(spelling(&names[field])).or_default().push(field));
        for (field, name) in order.iter_mut().zip(wanted).filter(|(field, _)| field.is_none()) {
            *field = free.get_mut(&spelling(name)).and_then(Vec::pop).inspect(|&field| taken[field] = true);
        }
    }
    order
}

/// Finds the index in `names` of each `wanted` name. Returns `None` if the order is already the same, and an error that
/// describes the difference if the names differ.
pub fn align(names: &[String], wanted: &[String]) -> Result<Option<Vec<usize>>, String> {
    if names == wanted {
        return Ok(None);
    }
    let order = match_names(names, wanted);
    let taken: HashSet<usize> = order.iter().flatten().copied().collect();
    let lacks: Vec<&String> =
        wanted.iter().zip(&order).filter(|(_, field)| field.is_none()).map(|(name, _)| name).collect();
    let adds: Vec<&String> =
        (0..names.len()).filter(|field| !taken.contains(field)).map(|field| &names[field]).collect();
    if lacks.is_empty() && adds.is_empty() {
        return Ok(order.into_iter().collect());
    }
    let differences = [("lacks", lacks), ("adds", adds)].into_iter().filter(|(_, names)| !names.is_empty());
    let differences: Vec<String> = differences.map(|(verb, names)| format!("{verb} {}", list(&names))).collect();
    Err(differences.join(" and "))
}
