//! The front end of `tenon join`: a chain of joins, each of which adds one table to what those before it give.

use tenon_model::{
    ColumnId, DataType, Expr, Failure, JoinOptions, Mode, OperatorId, OutputColumn, OutputFile, Result, Role, Side,
    Sides, SinkFormat, WriteOptions, quoted,
};

use super::as_of::time_axis;
use super::catalog::{Catalog, Term};
use super::collation::{common_collation, sort_key, without_needless_call};
use super::keys::{BoundKeys, WrittenKeys};
use super::output::{choose_format, output_column, output_file};
use super::predicates::{bind_predicates, filtered};
use super::select::{Chooser, Selected, find_in_output};
use crate::logical::{AsOfCondition, Join, JoinStrategy, KeyExpr, LogicalPlan, SortKey};
use crate::statistics::Statistics;
use crate::syntax::{WrittenExpr, WrittenOrder, wrap};

pub fn bind_join(catalog: &Catalog, options: &JoinOptions, statistics: &dyn Statistics) -> Result<LogicalPlan> {
    let spec = catalog.spec;
    let predicates = bind_predicates(catalog)?;
    let table = |table: usize| filtered(catalog.scan(table), &predicates[table]);
    let mut scope = Scope { catalog, options, keys: Vec::new() };
    let mut plan = table(0);
    for (id, join) in options.joins.iter().enumerate() {
        let keys = WrittenKeys::parse(&catalog.syntax, join)?.bind(catalog, &join.keys, &scope.keys)?;
        let operands = |terms: &Sides<Term>| {
            scope.chooser().check_shown(terms.left.column)?;
            Ok(Sides::from_fn(|side| without_needless_call(scope.expr(&terms[side]))))
        };
        let key_pair = |terms: &Sides<Term>| {
            let Sides { left, right } = operands(terms)?;
            let collation = common_collation(&left, &right, false, "--on")?;
            Ok(Sides { left: KeyExpr { expr: left, collation }, right: KeyExpr { expr: right, collation } })
        };
        let as_of = keys.as_of.as_ref().map(|(terms, search)| {
            let times = operands(terms)?;
            Ok(AsOfCondition { axis: time_axis(catalog, terms, &times, *search, statistics)?, times, search: *search })
        });
        plan = LogicalPlan::Join(Box::new(Join {
            id,
            inputs: Sides { left: plan, right: table(id + 1) },
            kind: join.how,
            keys: keys.parts.iter().map(key_pair).collect::<Result<_>>()?,
            nulls_equal: join.keys.nulls_equal,
            multiple: join.multiple,
            as_of: as_of.transpose()?,
            checks: join.checks.clone(),
            fill: options.columns.fill.clone(),
            unmatched_outputs: Sides::try_from_fn(|side| scope.unmatched_output(id, side))?,
            count_hits: spec.mode == Mode::DryRun && id + 1 == options.joins.len() && join.as_of.is_none(),
            strategy: JoinStrategy::default(),
        }));
        scope.keys.push(keys);
    }

    let selected = scope.chooser().choose(&options.columns)?;
    let has_names = (0..catalog.tables.len()).any(|table| catalog.has_names(table));
    let mut output = scope.output(spec.outputs[&Role::Rows].name(), 0, &spec.writing, &selected, has_names)?;
    let keys = scope.sort_keys(&selected)?;
    if spec.mode == Mode::DryRun {
        output.columns.clear();
    } else if !keys.is_empty() || options.keep_order {
        plan = LogicalPlan::Sort { input: Box::new(plan), keys };
    }
    Ok(LogicalPlan::Write { input: Box::new(plan), output })
}

/// What columns mean above the joins that have been bound so far.
struct Scope<'a> {
    catalog: &'a Catalog<'a>,
    options: &'a JoinOptions,
    keys: Vec<BoundKeys>,
}

impl Scope<'_> {
    fn chooser(&self) -> Chooser<'_> {
        Chooser { catalog: self.catalog, keys: &self.keys }
    }

    /// `read` gives the expression for a column of one table.
    fn column(&self, column: ColumnId, read: impl Fn(ColumnId) -> Expr) -> Expr {
        let mut expr = read(column);
        for (id, (keys, join)) in self.keys.iter().zip(&self.options.joins).enumerate() {
            if let Some(right) = keys.partner_of(column).filter(|_| join.how.keeps_unmatched(Side::Right)) {
                expr = Expr::JoinKey { join: id, left: Box::new(expr), right: Box::new(read(right)) };
            }
        }
        expr
    }

    fn expr(&self, term: &Term) -> Expr {
        wrap(self.column(term.column, |column| self.catalog.value(column)), &term.wrappers)
    }

    /// Whether an outer join may give rows without this table.
    fn may_be_missing(&self, table: usize) -> bool {
        self.options.joins[..self.keys.len()].iter().enumerate().any(|(id, join)| {
            let kept_side = if table <= id { Side::Right } else { Side::Left };
            table <= id + 1 && join.how.writes_pairs() && join.how.keeps_unmatched(kept_side)
        })
    }

    fn unmatched_output(&self, id: OperatorId, side: Side) -> Result<Option<OutputFile>> {
        let spec = self.catalog.spec;
        let Some(output) = spec.outputs.get(&Role::Unmatched(id, side)) else { return Ok(None) };
        let table = if side == Side::Left { 0 } else { id + 1 };
        let options = WriteOptions { format: None, delimiter: None, codec: None, ..spec.writing.clone() };
        let file = self.output(
            output.name(),
            table,
            &options,
            &Selected::all_of(self.catalog, table),
            self.catalog.has_names(table),
        )?;
        Ok(Some(file).filter(|_| spec.mode != Mode::DryRun))
    }

    /// The output has the format of the table `like`, unless its name or `options` say otherwise.
    fn output(
        &self,
        name: &str,
        like: usize,
        options: &WriteOptions,
        selected: &[Selected],
        has_names: bool,
    ) -> Result<OutputFile> {
        let format = choose_format(name, &self.catalog.tables[like].format, options)?;
        let columns = selected.iter().map(|selected| self.output_column(selected, &format)).collect::<Result<_>>()?;
        output_file(name, format, columns, options, has_names)
    }

    fn output_column(&self, selected: &Selected, format: &SinkFormat) -> Result<OutputColumn> {
        let name = selected.name.clone();
        let Some(source) = selected.source else {
            return Ok(output_column(name, Expr::MatchIndicator(self.keys.len() - 1)));
        };
        let mut expr = self.column(source, |column| self.catalog.shown(column, &format.cell_format()));
        let data_type = expr.data_type();
        // The text of a duration has no unit, so both sides must be written in the same one.
        let needs_one_type = format.is_parquet() || matches!(data_type, DataType::Duration(_));
        if needs_one_type && matches!(expr, Expr::JoinKey { .. }) {
            expr = expr.cast(data_type.clone());
        }
        let mut column = output_column(name, expr);
        if self.may_be_missing(source.table) {
            column.adds_nulls = true;
            if self.options.columns.fill.is_some() && format.is_parquet() {
                if !data_type.is_string() {
                    let name = quoted(&column.name);
                    return Err(Failure::usage(format!(
                        "--fill is text, and the Parquet column {name} is {data_type}; without it, missing values are null"
                    )));
                }
                // The fill text is not among an enum's values, nor is it JSON.
                column.sources.clear();
            }
        }
        Ok(column)
    }

    /// `--order-by` may name an output column, or any other that the joins give.
    fn sort_keys(&self, selected: &[Selected]) -> Result<Vec<SortKey>> {
        let Some(text) = &self.catalog.spec.order_by else { return Ok(Vec::new()) };
        let mut keys = Vec::new();
        for WrittenOrder { expressions, descending } in self.catalog.syntax.orderings("--order-by", text)? {
            let WrittenExpr { table, column, wrappers } = expressions[0].clone();
            let column = match table {
                Some(table) => Some(self.catalog.column_of(table, &column)?),
                None => match find_in_output(selected.iter().map(|selected| &selected.name), &column, "--order-by") {
                    Ok(index) => selected[index].source,
                    Err(failure) => self.chooser().find_in_any_table(&column).map_err(|_| failure)?.source,
                },
            };
            let column = column.ok_or_else(|| Failure::usage("--order-by cannot use the indicator"))?;
            self.chooser().check_shown(column)?;
            keys.push(sort_key(self.expr(&Term { column, wrappers }), descending));
        }
        Ok(keys)
    }
}
