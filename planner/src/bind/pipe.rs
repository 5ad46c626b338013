//! The front end of `tenon group --reducer`.

use tenon_model::{Collation, Expr, Failure, Format, GroupOptions, Result, Role};

use super::catalog::Catalog;
use super::collation::{common_collation, own_collation, without_needless_call};
use super::keys::{loosened, per_input};
use super::options::OptionBinder;
use super::output::{lines_format, output_file};
use super::predicates::filtered_table;
use crate::logical::{Grouping, KeyExpr, LogicalPlan, SortKey};
use crate::syntax::{WrittenOrder, split_label};

/// The inputs of a reducer are sorted together, so their keys and their orders must each share one collation.
pub fn bind_pipe(catalog: &Catalog, options: &GroupOptions, command: &str) -> Result<LogicalPlan> {
    let name = catalog.spec.outputs[&Role::Rows].name();
    if Format::of_file(name) == Some(Format::Parquet) {
        return Err(Failure::usage("a reducer prints text, which cannot be Parquet"));
    }
    let mut inputs = Vec::new();
    for table in 0..catalog.tables.len() {
        let grouping = Grouping { input: filtered_table(catalog, table)?, keys: Vec::new(), order: Vec::new() };
        inputs.push((grouping, catalog.columns_of(table).map(|column| catalog.stored(column)).collect()));
    }
    for (exprs, _) in of_each_input(catalog, "--by", Some(&options.keys.on))? {
        let exprs = Vec::from_iter(exprs.into_iter().map(|expr| loosened(expr, &options.keys)));
        // The program reads each key. Where equal values have one spelling, that is the one it gets.
        let data_type = exprs[0].data_type();
        let has_one_spelling = !data_type.is_float()
            && exprs.iter().all(|expr| expr.data_type() == data_type && !matches!(expr, Expr::Apply(..)));
        let collation = if has_one_spelling { Collation::Bytes } else { shared_collation(&exprs, false, "--by")? };
        inputs.iter_mut().zip(exprs).for_each(|((grouping, _), expr)| grouping.keys.push(KeyExpr { expr, collation }));
    }
    for (exprs, descending) in of_each_input(catalog, "--sort-by", options.sort_by.as_deref())? {
        let exprs = Vec::from_iter(exprs.into_iter().map(without_needless_call));
        let collation = shared_collation(&exprs, true, "--sort-by")?;
        inputs
            .iter_mut()
            .zip(exprs)
            .for_each(|((grouping, _), expr)| grouping.order.push(SortKey { expr, collation, descending }));
    }
    let writing = &catalog.spec.writing;
    let output = output_file(name, lines_format(name, "txt", writing)?, Vec::new(), writing, false)?;
    Ok(LogicalPlan::Write { input: Box::new(LogicalPlan::Pipe { inputs, command: command.to_owned() }), output })
}

/// For each item of an option, its expression in each input, and whether it is descending.
fn of_each_input(catalog: &Catalog, option: &'static str, text: Option<&str>) -> Result<Vec<(Vec<Expr>, bool)>> {
    let mut items = Vec::<(Vec<Expr>, bool)>::new();
    for table in 0..catalog.tables.len() {
        let find = |_, name: &_| Ok(catalog.value(catalog.column_of(table, name)?));
        let short = |binder: &mut OptionBinder, item: &str| {
            let own = |order: &WrittenOrder| Ok((binder.short(&order.expressions[table])?, order.descending));
            per_input(&catalog.syntax, option, Some(item), catalog.tables.len())?.iter().map(own).collect()
        };
        // An item with `=` gives each input its own column, and is never a comparison.
        let long = |binder: &mut OptionBinder, item: &str| {
            let descending = split_label(item).1.is_some_and(|label| label.eq_ignore_ascii_case("desc"));
            Some(binder.labelled(item).filter(|_| !item.contains('='))?.map(|own| vec![(own.expr, descending)]))
        };
        let own =
            text.map_or(Ok(Vec::new()), |text| OptionBinder::new(catalog, &find).items(option, text, short, long))?;
        items.resize(own.len(), Default::default());
        for ((exprs, descending), (expr, own)) in items.iter_mut().zip(own) {
            exprs.push(expr);
            *descending = own;
        }
    }
    Ok(items)
}

/// The collation of every pair of `exprs` whose types differ.
fn shared_collation(exprs: &[Expr], is_ordered: bool, option: &str) -> Result<Collation> {
    let mut shared = None;
    for (one, other) in exprs.iter().flat_map(|one| exprs.iter().map(move |other| (one, other))) {
        if one.data_type() != other.data_type() {
            let collation = common_collation(one, other, is_ordered, option)?;
            if *shared.get_or_insert(collation) != collation {
                return Err(Failure::usage(format!(
                    "{option} compares columns of three types or more; give them one with cast(COLUMN as TYPE)"
                )));
            }
        }
    }
    Ok(shared.unwrap_or_else(|| own_collation(&exprs[0].data_type(), is_ordered)))
}
