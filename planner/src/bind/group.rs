//! The front end of `tenon group` and `tenon select`. A join that groups its rows ends here too.

use tenon_model::{ColumnName, DataType, Expr, Failure, GroupOptions, Result, RowRange, SinkFormat};

use super::aggregates::Aggregator;
use super::catalog::Catalog;
use super::collation::{own_key, sort_key};
use super::keys::{loosened, per_input};
use super::options::{ColumnFinder, Labelled, OptionBinder, in_option};
use super::output::find_in_output;
use super::pipe::bind_pipe;
use super::predicates::{bind_condition, filtered_table};
use super::result::{ResultColumn, result_format, write_result};
use crate::logical::LogicalPlan;
use crate::syntax::{Selection, WrittenCall, WrittenOrder};

pub fn bind_group(catalog: &Catalog, options: &GroupOptions) -> Result<LogicalPlan> {
    if let Some(command) = &options.reducer {
        return bind_pipe(catalog, options, command);
    }
    let format = result_format(catalog)?;
    let find = |_, name: &ColumnName| Ok(catalog.value(catalog.column_of(0, name)?));
    let column = |column| ResultColumn::computed(catalog, catalog.name_of(column), catalog.value(column), &format);
    let rows =
        Rows { plan: filtered_table(catalog, 0)?, find: &find, columns: catalog.columns_of(0).map(column).collect() };
    group_rows(catalog, options, rows, format)
}

/// What is to be grouped.
pub struct Rows<'a> {
    pub plan: LogicalPlan,
    pub find: ColumnFinder<'a>,
    pub columns: Vec<ResultColumn>,
}

pub fn group_rows(catalog: &Catalog, options: &GroupOptions, rows: Rows, format: SinkFormat) -> Result<LogicalPlan> {
    let mut binder = OptionBinder::new(catalog, rows.find);
    let keys = bind_keys(&mut binder, options)?;
    let order = binder.sort_keys("--sort-by", options.sort_by.as_deref())?;
    let key_exprs = Vec::from_iter(keys.iter().map(|key| key.expr.clone()));
    let mut columns = rows.columns;
    if let Some(text) = &options.aggregates {
        binder.aggregator = Some(Aggregator::new(catalog, &format));
        let results = keys.into_iter().chain(bind_aggregates(&mut binder, text)?);
        columns =
            results.map(|Labelled { name, expr }| ResultColumn { name, value: expr.clone(), shown: expr }).collect();
    }
    binder.outputs.push(columns.iter().map(ResultColumn::named_value).collect());
    let having =
        options.having.iter().map(|text| bind_condition(&mut binder, "--having", text)).collect::<Result<Vec<_>>>()?;
    if let Some(text) = &options.select {
        columns = bind_selection(&mut binder, text, &columns, &format)?;
        binder.outputs.push(columns.iter().map(ResultColumn::named_value).collect());
    }
    let mut sort_keys = binder.sort_keys("--order-by", catalog.spec.order_by.as_deref())?;
    let plan = match binder.aggregator {
        Some(aggregator) => {
            let (plan, groups) = aggregator.group(rows.plan, key_exprs, order);
            for column in &mut columns {
                *column = ResultColumn::computed(
                    catalog,
                    std::mem::take(&mut column.name),
                    groups.result_of(&column.value)?,
                    &format,
                );
            }
            sort_keys.iter_mut().try_for_each(|key| groups.result_of(&key.expr).map(|expr| key.expr = expr))?;
            plan.filter(having.iter().map(|condition| groups.result_of(condition)).collect::<Result<_>>()?)
        }
        None if options.only_selects() => rows.plan,
        None => {
            // A limit must not tear the groups apart.
            if sort_keys.is_empty() && catalog.spec.limit.is_some() {
                sort_keys = key_exprs.iter().map(|key| sort_key(key.clone().cast(DataType::String), false)).collect();
            }
            rows.plan.group(key_exprs.into_iter().map(own_key).collect(), order, RowRange::first(options.head), None)
        }
    };
    write_result(catalog, plan, columns, sort_keys, format)
}

/// The name of a short form is that of its column.
fn column_name(expr: &Expr) -> String {
    expr.columns().first().map(|column| column.name.clone()).unwrap_or_default()
}

fn bind_keys(binder: &mut OptionBinder, options: &GroupOptions) -> Result<Vec<Labelled>> {
    if options.keys.on.is_empty() {
        return Ok(Vec::new());
    }
    let short = |binder: &mut OptionBinder, item: &str| {
        let key = |written: &WrittenOrder| {
            binder.short(&written.expressions[0]).map(|expr| Labelled { name: column_name(&expr), expr })
        };
        per_input(&binder.catalog.syntax, "--by", Some(item), 1)?.iter().map(key).collect()
    };
    let keys = binder
        .items("--by", &options.keys.on, short, |binder, item| Some(binder.labelled(item)?.map(|key| vec![key])))?;
    Ok(keys.into_iter().map(|key| Labelled { expr: loosened(key.expr, &options.keys), ..key }).collect())
}

fn bind_aggregates(binder: &mut OptionBinder, text: &str) -> Result<Vec<Labelled>> {
    let short = |binder: &mut OptionBinder, item: &str| {
        let mut results = Vec::new();
        for WrittenCall { function, name, arguments, label } in binder.catalog.syntax.calls(item)? {
            let arguments = arguments.iter().map(|argument| binder.short(argument)).collect::<Result<Vec<_>>>()?;
            let usual_name = || Vec::from_iter([name].into_iter().chain(arguments.iter().map(column_name))).join("_");
            let name = label.unwrap_or_else(usual_name);
            let aggregator = binder.aggregator.as_mut().expect("--agg makes one");
            let expr = aggregator
                .call(function, arguments, name.clone())
                .map_err(|failure| in_option("--agg", item, failure))?;
            results.push(Labelled { name, expr });
        }
        Ok(results)
    };
    binder.items("--agg", text, short, |binder, item| Some(binder.labelled(item)?.map(|result| vec![result])))
}

/// Chooses among the columns that the output would otherwise have, and computes from them.
fn bind_selection(
    binder: &mut OptionBinder,
    text: &str,
    all: &[ResultColumn],
    format: &SinkFormat,
) -> Result<Vec<ResultColumn>> {
    let short = |binder: &mut OptionBinder, item: &str| {
        let mut chosen = Vec::new();
        for Selection { table, column, label } in binder.catalog.syntax.selections(item)? {
            let Some(name) = column else {
                chosen.extend(
                    all.iter()
                        .filter(|own| table.is_none() || own.value.columns().first().map(|own| own.table) == table)
                        .cloned(),
                );
                continue;
            };
            let column = match table {
                None => all[find_in_output(all.iter().map(|own| &own.name), &name)
                    .map_err(|own| Failure::usage(format!("--select: {own}")))?]
                .clone(),
                Some(_) => binder
                    .find(table, &name)
                    .map(|value| ResultColumn::computed(binder.catalog, column_name(&value), value, format))?,
            };
            chosen.push(ResultColumn { name: label.unwrap_or(column.name), ..column });
        }
        Ok(chosen)
    };
    let long = |binder: &mut OptionBinder, item: &str| {
        Some(
            binder
                .labelled(item)?
                .map(|Labelled { name, expr }| vec![ResultColumn::computed(binder.catalog, name, expr, format)]),
        )
    };
    binder.items("--select", text, short, long)
}
