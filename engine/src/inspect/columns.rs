//! Finding a column by what a user calls it.

use std::fmt;

use tenon_model::{counted, quoted};

const MOST_NAMES_LISTED: usize = 20;

/// A column as a user wrote it.
#[derive(Clone, Debug, PartialEq)]
pub struct ColumnRef {
    pub name: String,
    /// Its index, if the name is a bare number and so may be a position.
    pub position: Option<usize>,
}

impl fmt::Display for ColumnRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&if self.position.is_some() { self.name.clone() } else { quoted(&self.name) })
    }
}

/// The columns of a side.
#[derive(Clone, Debug, PartialEq)]
pub struct Columns {
    pub width: usize,
    pub names: Option<Vec<String>>,
}

impl Columns {
    /// The columns that `column` may mean. A name wins over a position.
    pub fn candidates(&self, column: &ColumnRef) -> Vec<usize> {
        let named = self.names.as_deref().map(|names| columns_named(names, &column.name)).unwrap_or_default();
        if named.is_empty() { column.position.filter(|&index| index < self.width).into_iter().collect() } else { named }
    }

    /// The one column that `column` means, or what is wrong, to follow the name of the file.
    pub fn find(&self, column: &ColumnRef) -> Result<usize, String> {
        match (self.candidates(column).as_slice(), &self.names) {
            (&[index], _) => Ok(index),
            ([], _) if column.position.is_some() => {
                Err(format!("has {}, so there is no column {column}", counted(self.width as u64, "column")))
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
    caseless::default_case_fold_str(name.trim())
}

pub fn nearest_first(names: &[String], wanted: &str) -> String {
    let front = |name: &str| loosely(name).chars().take(100).collect::<String>();
    let mut names: Vec<&String> = names.iter().collect();
    names.sort_by_cached_key(|name| (-1e6 * strsim::jaro_winkler(&front(name), &front(wanted))) as i64);
    list(&names)
}

pub fn list(names: &[&String]) -> String {
    let shown: Vec<String> = names.iter().take(MOST_NAMES_LISTED).map(|name| quoted(name)).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}
