//! The front end of `tenon group`.

use tenon_model::{
    Collation, ColumnId, Expr, Failure, Format, GroupOptions, Mode, OutputColumn, Result, Role, SinkFormat,
};

use super::aggregates::{AggregateBinder, ResultColumn};
use super::catalog::{Catalog, Term};
use super::collation::{common_collation, own_collation, own_key, sort_key, without_needless_call};
use super::keys::{loosen, per_input};
use super::output::{choose_format, lines_format, output_column, output_file};
use super::predicates::{bind_predicates, filtered};
use super::select::find_in_output;
use crate::logical::{AggregateCall, Grouping, KeyExpr, LogicalPlan, SortKey};
use crate::syntax::{AggregateFunction, Selection, WrittenCall, WrittenOrder, wrap};

pub fn bind_group(catalog: &Catalog, options: &GroupOptions) -> Result<LogicalPlan> {
    let spec = catalog.spec;
    let name = spec.outputs[&Role::Rows].name();
    let binder = GroupBinder::new(catalog, options)?;
    if let Some(command) = &options.reducer {
        if Format::of_file(name) == Some(Format::Parquet) {
            return Err(Failure::usage("a reducer prints text, which cannot be Parquet"));
        }
        let output = output_file(name, lines_format(name, "txt", &spec.writing)?, Vec::new(), &spec.writing, false)?;
        return Ok(LogicalPlan::Write { input: Box::new(binder.pipe(command)?), output });
    }

    let format = choose_format(name, &catalog.tables[0].format, &spec.writing)?;
    let (mut plan, columns) = match &options.aggregates {
        Some(text) => binder.aggregate(&catalog.syntax.calls(text)?, &format)?,
        None => binder.rows(options.head, &format),
    };
    let mut keys = Vec::new();
    for WrittenOrder { expressions, descending } in
        per_input(&catalog.syntax, "--order-by", spec.order_by.as_deref(), 1)?
    {
        let index =
            find_in_output(columns.iter().map(|column| &column.output.name), &expressions[0].column, "--order-by")?;
        keys.push(sort_key(wrap(columns[index].value.clone(), &expressions[0].wrappers), descending));
    }
    let mut columns: Vec<OutputColumn> = columns.into_iter().map(|column| column.output).collect();
    if let Some(select) = &options.select {
        columns = select_from(&columns, catalog.syntax.selections(select)?)?;
    }
    let output = output_file(name, format, columns, &spec.writing, catalog.has_names(0))?;
    // A dry run has no need of the order, unless that is all there is to partition by.
    if !keys.is_empty() && (spec.mode != Mode::DryRun || options.keys.on.is_empty()) {
        plan = LogicalPlan::Sort { input: Box::new(plan), keys };
    }
    Ok(LogicalPlan::Write { input: Box::new(plan), output })
}

/// Chooses among the columns that the output would otherwise have.
fn select_from(all: &[OutputColumn], selections: Vec<Selection>) -> Result<Vec<OutputColumn>> {
    let mut chosen = Vec::new();
    for Selection { table, column, label } in selections {
        match (table, column) {
            (Some(_), _) => return Err(Failure::usage("--select: a group has one table, so name only the column")),
            (None, None) => chosen.extend_from_slice(all),
            (None, Some(name)) => {
                let column = all[find_in_output(all.iter().map(|column| &column.name), &name, "--select")?].clone();
                chosen.push(OutputColumn { name: label.unwrap_or(column.name), ..column });
            }
        }
    }
    Ok(chosen)
}

struct GroupBinder<'a> {
    catalog: &'a Catalog<'a>,
    predicates: Vec<Vec<Expr>>,
    /// For each part of the key, its term in each input.
    keys: Vec<Vec<Term>>,
    /// For each item of `--sort-by`, its term in each input, and whether it is descending.
    order: Vec<(Vec<Term>, bool)>,
}

impl<'a> GroupBinder<'a> {
    fn new(catalog: &'a Catalog<'a>, options: &GroupOptions) -> Result<Self> {
        let items = |option: &'static str, text: Option<&str>| {
            let mut items = Vec::new();
            for WrittenOrder { expressions, descending } in
                per_input(&catalog.syntax, option, text, catalog.tables.len())?
            {
                let terms = expressions.iter().enumerate().map(|(input, written)| catalog.term(input, written));
                items.push((terms.collect::<Result<Vec<_>>>()?, descending));
            }
            Ok::<_, Failure>(items)
        };
        let predicates = bind_predicates(catalog)?;
        let by = Some(options.keys.on.as_str()).filter(|by| !by.is_empty());
        let mut keys: Vec<Vec<Term>> = items("--by", by)?.into_iter().map(|(terms, _)| terms).collect();
        keys.iter_mut().flatten().for_each(|term| loosen(term, &options.keys, catalog));
        Ok(GroupBinder { catalog, predicates, keys, order: items("--sort-by", options.sort_by.as_deref())? })
    }

    fn own_keys(&self) -> Vec<KeyExpr> {
        self.keys.iter().map(|terms| own_key(self.catalog.expr(&terms[0]))).collect()
    }

    fn own_order(&self) -> Vec<SortKey> {
        self.order.iter().map(|(terms, descending)| sort_key(self.catalog.expr(&terms[0]), *descending)).collect()
    }

    /// Groups the only input. `maximized` are the sort keys whose greatest value decides a result.
    fn grouping<'k>(&self, maximized: impl Iterator<Item = &'k SortKey>) -> Box<Grouping> {
        let mut table = self.catalog.scan(0);
        table.scan.maximized =
            maximized.filter(|key| key.collation == Collation::Text).map(|key| key.expr.clone()).collect();
        Box::new(Grouping {
            input: filtered(table, &self.predicates[0]),
            keys: self.own_keys(),
            order: self.own_order(),
        })
    }

    fn rows(&self, limit: Option<u64>, format: &SinkFormat) -> (LogicalPlan, Vec<ResultColumn>) {
        let column = |column: ColumnId| ResultColumn {
            value: self.catalog.value(column),
            output: output_column(self.catalog.name_of(column), self.catalog.shown(column, &format.cell_format())),
        };
        let grouping = self.grouping(self.own_order().iter().filter(|key| key.descending && limit.is_some()));
        (
            LogicalPlan::Group { grouping, limit, total_order: Vec::new() },
            self.catalog.columns_of(0).map(column).collect(),
        )
    }

    fn aggregate(&self, written: &[WrittenCall], format: &SinkFormat) -> Result<(LogicalPlan, Vec<ResultColumn>)> {
        let mut binder = AggregateBinder { catalog: self.catalog, keys: &self.own_keys(), format, calls: Vec::new() };
        let mut columns = Vec::new();
        for (index, terms) in self.keys.iter().enumerate() {
            columns.push(binder.key_column(index, self.catalog.name_of(terms[0].column)));
        }
        for call in written {
            columns.push(binder.call_column(call)?);
        }

        let order = self.own_order();
        let calls = |function: AggregateFunction| written.iter().any(|call| call.function == function);
        let by_place = order
            .iter()
            .filter(|key| calls(if key.descending { AggregateFunction::First } else { AggregateFunction::Last }));
        let by_value = binder.calls.iter().filter_map(|call| match call {
            AggregateCall::Extreme { rank, is_max: true, .. } => Some(rank),
            _ => None,
        });
        let grouping = self.grouping(by_place.chain(by_value));
        Ok((LogicalPlan::Aggregate { grouping, result_table: binder.result_table(), calls: binder.calls }, columns))
    }

    /// The inputs of a reducer are sorted together, so their keys and their orders must each share one collation.
    fn pipe(&self, command: &str) -> Result<LogicalPlan> {
        let mut inputs: Vec<(Grouping, Vec<Expr>)> = (0..self.catalog.tables.len())
            .map(|table| {
                let input = filtered(self.catalog.scan(table), &self.predicates[table]);
                let columns = self.catalog.columns_of(table).map(|column| self.catalog.stored(column)).collect();
                (Grouping { input, keys: Vec::new(), order: Vec::new() }, columns)
            })
            .collect();
        for terms in &self.keys {
            let exprs: Vec<Expr> = terms.iter().map(|term| self.catalog.expr(term)).collect();
            // The program reads each key. Where equal values have one spelling, that is the one it gets.
            let data_type = exprs[0].data_type();
            let has_one_spelling = !data_type.is_float() && exprs.iter().all(|expr| expr.data_type() == data_type);
            let collation = if has_one_spelling { Collation::Bytes } else { shared_collation(&exprs, false, "--by")? };
            inputs
                .iter_mut()
                .zip(exprs)
                .for_each(|((grouping, _), expr)| grouping.keys.push(KeyExpr { expr, collation }));
        }
        for &(ref terms, descending) in &self.order {
            let exprs: Vec<Expr> = terms.iter().map(|term| without_needless_call(self.catalog.expr(term))).collect();
            let collation = shared_collation(&exprs, true, "--sort-by")?;
            inputs
                .iter_mut()
                .zip(exprs)
                .for_each(|((grouping, _), expr)| grouping.order.push(SortKey { expr, collation, descending }));
        }
        Ok(LogicalPlan::Pipe { inputs, command: command.to_owned() })
    }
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
