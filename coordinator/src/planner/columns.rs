//! Which columns the output has, and what they are called.

use std::collections::HashSet;

use tenon_engine::{ColumnRef, Inspected};
use tenon_model::{ColumnOptions, Failure, How, Result, Side, Sides};

use super::keys::{ColumnPair, find_column};
use super::syntax::{Selection, parse_pairs, parse_selections};

#[derive(Clone, Debug)]
pub struct OutputColumn {
    /// `None` for the indicator.
    pub source: Option<(Side, usize)>,
    pub name: String,
    /// The user chose the name, so it stays even if it clashes.
    labelled: bool,
}

pub struct Chooser<'a> {
    pub inputs: &'a Sides<Inspected>,
    pub key: &'a [ColumnPair],
    pub how: How,
}

impl Chooser<'_> {
    pub fn choose(&self, options: &ColumnOptions) -> Result<Vec<OutputColumn>> {
        let mut columns = match (&options.select, &options.replace) {
            (None, None) => self.usual(),
            (Some(select), None) => {
                let selected = parse_selections(select)?.into_iter().map(|selection| self.select(selection));
                selected.collect::<Result<Vec<_>>>()?.concat()
            }
            (None, Some(replace)) => self.replace(replace)?,
            (Some(_), Some(_)) => return Err(Failure::usage("--select and --replace cannot be combined")),
        };
        if !self.how.writes_pairs() && columns.iter().any(|column| matches!(column.source, Some((Side::Right, _)))) {
            return Err(Failure::usage("a semi or anti join gives left columns only; use --how inner or --how left"));
        }
        if options.indicator {
            columns.push(OutputColumn { source: None, name: "_merge".to_owned(), labelled: false });
        }
        rename_clashes(&mut columns);
        Ok(columns)
    }

    pub fn all_of(&self, side: Side) -> Vec<OutputColumn> {
        (0..self.inputs[side].columns.width).map(|index| self.column(side, index)).collect()
    }

    fn column(&self, side: Side, index: usize) -> OutputColumn {
        let names = self.inputs[side].columns.names.as_ref();
        let name = names.map_or_else(|| format!("{side}_{}", index + 1), |names| names[index].clone());
        OutputColumn { source: Some((side, index)), name, labelled: false }
    }

    fn usual(&self) -> Vec<OutputColumn> {
        let right_width = if self.how.writes_pairs() { self.inputs.right.columns.width } else { 0 };
        let compared = |index: usize| self.key.iter().filter(move |pair| pair.columns.right == index);
        let is_redundant = |index| compared(index).any(|pair| pair.right_is_redundant);
        let right = (0..right_width).filter(|&index| !is_redundant(index)).map(|index| self.column(Side::Right, index));
        self.all_of(Side::Left).into_iter().chain(right).collect()
    }

    fn select(&self, selection: Selection) -> Result<Vec<OutputColumn>> {
        let mut column = match (selection.side, &selection.column) {
            (None, None) => return Ok(self.usual()),
            (Some(side), None) => return Ok(self.all_of(side)),
            (Some(side), Some(column)) => self.column(side, find_column(&self.inputs[side], column)?),
            (None, Some(column)) => self.find_on_either_side(column)?,
        };
        if let Some(label) = selection.label {
            (column.name, column.labelled) = (label, true);
        }
        Ok(vec![column])
    }

    fn find_on_either_side(&self, column: &ColumnRef) -> Result<OutputColumn> {
        let mut found = Sides::from_fn(|side| self.inputs[side].columns.candidates(column));
        let is_exact = |side: Side, found: &Sides<Vec<usize>>| {
            found[side].iter().any(|&index| self.column(side, index).name == column.name)
        };
        if let Some(side) =
            Side::BOTH.into_iter().find(|&side| is_exact(side, &found) && !is_exact(side.other(), &found))
        {
            found[side.other()].clear();
        }
        let is_one_key =
            |left, right| self.key.iter().any(|pair| pair.right_is_redundant && pair.columns == Sides { left, right });
        let side = match (found.left.as_slice(), found.right.as_slice()) {
            ([_, ..], _) if !self.how.writes_pairs() => Side::Left,
            (&[left], &[right]) if is_one_key(left, right) => Side::Left,
            ([_, ..], [_, ..]) => {
                let name = &column.name;
                return Err(Failure::usage(format!(
                    "--select: both sides have a column {column}; write left.{name} or right.{name}"
                )));
            }
            ([_, ..], []) => Side::Left,
            ([], [_, ..]) => Side::Right,
            ([], []) => return self.find_by_output_name(column),
        };
        Ok(self.column(side, find_column(&self.inputs[side], column)?))
    }

    /// Finds `price_right` or `left_2`, and otherwise lists what there is.
    fn find_by_output_name(&self, column: &ColumnRef) -> Result<OutputColumn> {
        let mut all = self.usual();
        rename_clashes(&mut all);
        let names = tenon_engine::Columns {
            width: all.len(),
            names: Some(all.iter().map(|column| column.name.clone()).collect()),
        };
        let by_name = ColumnRef { position: None, ..column.clone() };
        let index = names.find(&by_name).map_err(|cause| Failure::usage(format!("--select: the join {cause}")))?;
        Ok(all.swap_remove(index))
    }

    fn replace(&self, text: &str) -> Result<Vec<OutputColumn>> {
        let mut columns = self.all_of(Side::Left);
        for pair in parse_pairs("--replace", text)? {
            if !pair.left.rules.is_empty() || !pair.right.rules.is_empty() {
                return Err(Failure::usage("--replace takes columns, not rules"));
            }
            let indexes = Sides::try_from_fn(|side| find_column(&self.inputs[side], &pair[side].column))?;
            columns[indexes.left] = self.column(Side::Right, indexes.right);
        }
        Ok(columns)
    }
}

/// Left names and labels stay. Another name that clashes with one of them gets the first suffix that is free.
fn rename_clashes(columns: &mut [OutputColumn]) {
    let stays = |column: &OutputColumn| column.labelled || matches!(column.source, Some((Side::Left, _)));
    let mut fixed: HashSet<String> =
        columns.iter().filter(|column| stays(column)).map(|column| column.name.clone()).collect();
    let mut taken: HashSet<String> = columns.iter().map(|column| column.name.clone()).collect();
    let right_names: Vec<String> =
        columns.iter().filter(|column| column.source.is_some()).map(|column| column.name.clone()).collect();
    for column in columns.iter_mut().filter(|column| !stays(column)) {
        if column.source.is_none() {
            fixed.extend(right_names.iter().cloned());
        }
        if fixed.contains(&column.name) {
            let stem = format!("{}{}", column.name, if column.source.is_some() { "_right" } else { "" });
            let mut names = std::iter::once(stem.clone()).chain((2..).map(|number| format!("{stem}{number}")));
            column.name = names.find(|name| taken.insert(name.clone())).expect("numbers do not run out");
        }
    }
}
