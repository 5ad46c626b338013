//! The front end of `tenon join`: a chain of joins, each of which adds one table to what those before it give.

use sqlparser::ast::{self, BinaryOperator};
use tenon_model::{
    ColumnId, ColumnName, DataType, Expr, Failure, JoinOptions, JoinSpec, Mode, Multiple, OperatorId, OutputColumn,
    OutputFile, Result, Role, Side, Sides, SinkFormat, Test, WriteOptions, quoted,
};

use super::as_of::time_axis;
use super::catalog::{Catalog, Term};
use super::collation::{common_collation, without_needless_call};
use super::group::{Rows, group_rows};
use super::keys::{BoundKeys, bind_pair, loosened, parse_as_of, parse_pairs};
use super::options::{OptionBinder, in_option, is_simple};
use super::output::{choose_format, output_column, output_file};
use super::predicates::{Placement, bind_condition, place_conditions};
use super::result::{ResultColumn, has_names, result_format, write_in_order};
use super::select::{Chooser, Selected, Source};
use super::sql::expr::ExprBinder;
use super::sql::operators::as_condition;
use super::sql::parse::parse_expr;
use crate::join_keys::Equality;
use crate::logical::{AsOfCondition, Join, KeyExpr, LogicalPlan};
use crate::statistics::Statistics;
use crate::syntax::{split_items, wrap};

pub fn bind_join(catalog: &Catalog, options: &JoinOptions, statistics: &dyn Statistics) -> Result<LogicalPlan> {
    let Placement { of_tables, of_joined_rows } = place_conditions(catalog)?;
    let mut tables =
        of_tables.into_iter().enumerate().map(|(table, own)| LogicalPlan::Scan(catalog.scan(table)).filter(own));
    let mut scope = Scope { catalog, options, keys: Vec::new() };
    let mut plan = tables.next().unwrap_or_default();
    for (spec, right) in options.joins.iter().zip(tables) {
        plan = scope.join(spec, plan, right, statistics)?.into();
    }
    let find = |table, name: &ColumnName| scope.find(table, name);
    let mut binder = OptionBinder::new(catalog, &find);
    let plan = plan.filter(
        of_joined_rows.into_iter().map(|text| bind_condition(&mut binder, "--where", text)).collect::<Result<_>>()?,
    );
    let (selected, format) = (scope.chooser().choose(&options.columns, &mut binder)?, result_format(catalog)?);
    let named_values = selected.iter().filter_map(|own| Some((own.name.clone(), scope.value_of(own)?)));
    if let Some(grouping) = &options.grouping {
        let columns = named_values.map(|(name, value)| ResultColumn::computed(catalog, name, value, &format)).collect();
        return group_rows(catalog, grouping, Rows { plan, find: &find, columns }, format);
    }
    binder.outputs.push(named_values.collect());
    let keys = binder.sort_keys("--order-by", catalog.spec.order_by.as_deref())?;
    let name = catalog.spec.outputs[&Role::Rows].name();
    let output = scope.output(name, format, &catalog.spec.writing, &selected, has_names(catalog))?;
    let mut plan = write_in_order(catalog, plan, keys, options.keep_order, output)?;
    if let (Mode::DryRun, LogicalPlan::Write { output, .. }) = (catalog.spec.mode, &mut plan) {
        output.columns.clear();
    }
    Ok(plan)
}

/// What columns mean above the joins that have been bound so far.
struct Scope<'a> {
    catalog: &'a Catalog<'a>,
    options: &'a JoinOptions,
    keys: Vec<BoundKeys>,
}

impl Scope<'_> {
    /// Binds the next join.
    fn join(
        &mut self,
        spec: &JoinSpec,
        left: LogicalPlan,
        right: LogicalPlan,
        statistics: &dyn Statistics,
    ) -> Result<Join> {
        let (catalog, id) = (self.catalog, self.keys.len());
        let mut join = Join {
            id,
            is_fixed: true,
            nulls_equal: spec.keys.nulls_equal,
            multiple: spec.multiple,
            checks: spec.checks.clone(),
            fill: self.options.columns.fill.clone(),
            unmatched_outputs: Sides::try_from_fn(|side| self.unmatched_output(id, side))?,
            ..Join::new(spec.how, left, right, Vec::new())
        };
        let (mut parts, mut pairs) = (Vec::new(), Vec::new());
        for item in split_items(&spec.keys.on).into_iter().filter(|_| !spec.keys.on.is_empty() || spec.as_of.is_none())
        {
            let terms = parse_pairs(&catalog.syntax, "--on", item).and_then(|written| {
                written.iter().map(|pair| bind_pair(catalog, pair, &self.keys)).collect::<Result<Vec<_>>>()
            });
            match (terms, parse_expr(item)) {
                (Ok(terms), _) => {
                    pairs.extend(terms.iter().map(|terms| self.operands(terms)).collect::<Result<Vec<_>>>()?);
                    parts.extend(terms);
                }
                (Err(_), Ok(written)) if is_long_form(&written) => {
                    self.bind_long_key(&written, &mut join, &mut pairs)
                        .map_err(|failure| in_option("--on", item, failure))?;
                }
                (Err(failure), _) => return Err(failure),
            }
        }
        for pair in pairs {
            let Sides { left, right } =
                Sides::from_fn(|side| without_needless_call(loosened(pair[side].clone(), &spec.keys)));
            let collation = common_collation(&left, &right, false, "--on")?;
            join.keys
                .push(Sides { left: KeyExpr { expr: left, collation }, right: KeyExpr { expr: right, collation } });
        }
        if let Some(options) = &spec.as_of {
            let (written, search) = parse_as_of(&catalog.syntax, options)?;
            let times = self.operands(&bind_pair(catalog, &written, &self.keys)?)?;
            let times = Sides::from_fn(|side| without_needless_call(times[side].clone()));
            join.as_of =
                Some(AsOfCondition { axis: time_axis(&join.inputs, &times, search, statistics)?, times, search });
        }
        if !join.conditions.is_empty()
            && (spec.multiple != Multiple::All || spec.as_of.is_some() || spec.checks.unique != Sides::default())
        {
            return Err(Failure::usage("--multiple, --asof and --validate need an --on of only equalities"));
        }
        let is_last = id + 1 == self.options.joins.len();
        join.count_hits =
            catalog.spec.mode == Mode::DryRun && is_last && spec.as_of.is_none() && join.conditions.is_empty();
        self.keys.push(BoundKeys { parts });
        Ok(join)
    }

    fn operands(&self, terms: &Sides<Term>) -> Result<Sides<Expr>> {
        self.chooser().check_shown(terms.left.column)?;
        Ok(Sides::from_fn(|side| self.expr(&terms[side])))
    }

    /// An item of `--on` in SQL gives pairs of keys, or conditions. In `a = b`, a bare name is first looked for on the
    /// side that it stands on.
    fn bind_long_key(&self, written: &ast::Expr, join: &mut Join, pairs: &mut Vec<Sides<Expr>>) -> Result<()> {
        let (catalog, right) = (self.catalog, self.keys.len() + 1);
        let on_side = |side: Side, table: Option<usize>, name: &ColumnName| match side {
            Side::Right if table.is_none_or(|table| table == right) => {
                Ok(catalog.value(catalog.column_of(right, name)?))
            }
            Side::Left if table.is_none_or(|table| table < right) => self.find(table, name),
            _ => Err(Failure::usage(format!("{name} is not a column of this join's {side} side"))),
        };
        let bind = |written: &ast::Expr, find: &dyn Fn(Option<usize>, &ColumnName) -> Result<Expr>| {
            ExprBinder::new(&mut OptionBinder::new(catalog, find)).bind(written)
        };
        let operands = match written {
            ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => Sides { left: &**left, right },
            lone => Sides { left: lone, right: lone },
        };
        if let Ok(pair) = Sides::try_from_fn(|side| bind(operands[side], &|table, name| on_side(side, table, name)))
            && Side::BOTH
                .into_iter()
                .all(|side| !pair[side].columns().is_empty() && pair[side].data_type() != DataType::Boolean)
        {
            pairs.push(pair);
            return Ok(());
        }
        let condition = bind(written, &|table, name| match Side::BOTH.map(|side| on_side(side, table, name)) {
            [Ok(_), Ok(_)] => {
                Err(Failure::usage(format!("both sides have a column {name}; write left.{0} or right.{0}", name.name)))
            }
            [left, right] => left.or_else(|failure| right.map_err(|_| failure)),
        })?;
        for condition in as_condition(condition)?.split(&Test::And) {
            match Equality::of(&condition, &join.tables()).filter(|equality| !equality.nulls_equal) {
                Some(Equality { operands, .. }) => pairs.push(Sides::from_fn(|side| operands[side].expr.clone())),
                None => join.conditions.push(condition),
            }
        }
        Ok(())
    }

    /// A column of the tables that have been joined so far.
    fn find(&self, table: Option<usize>, name: &ColumnName) -> Result<Expr> {
        let column = match table.or(name.position.map(|_| 0)) {
            Some(table) => self.catalog.column_of(table, name)?,
            None => self.chooser().find_in_any_table(name)?.column().expect("only a selection is computed"),
        };
        self.chooser().check_shown(column)?;
        Ok(self.column(column, |column| self.catalog.value(column)))
    }

    /// `None` for the indicator, which no expression can read.
    fn value_of(&self, selected: &Selected) -> Option<Expr> {
        match &selected.source {
            &Source::Column(column) => Some(self.column(column, |column| self.catalog.value(column))),
            Source::Computed(expr) => Some(expr.clone()),
            Source::Indicator => None,
        }
    }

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
            choose_format(output.name(), &self.catalog.tables[table].format, &options)?,
            &options,
            &Selected::all_of(self.catalog, table),
            self.catalog.has_names(table),
        )?;
        Ok(Some(file).filter(|_| spec.mode != Mode::DryRun))
    }

    fn output(
        &self,
        name: &str,
        format: SinkFormat,
        options: &WriteOptions,
        selected: &[Selected],
        has_names: bool,
    ) -> Result<OutputFile> {
        let columns = selected.iter().map(|selected| self.output_column(selected, &format)).collect::<Result<_>>()?;
        output_file(name, format, columns, options, has_names)
    }

    fn output_column(&self, selected: &Selected, format: &SinkFormat) -> Result<OutputColumn> {
        let name = selected.name.clone();
        let source = match &selected.source {
            Source::Column(column) => *column,
            Source::Indicator => return Ok(output_column(name, Expr::MatchIndicator(self.keys.len() - 1))),
            Source::Computed(value) => {
                let ResultColumn { name, shown, .. } =
                    ResultColumn::computed(self.catalog, name, value.clone(), format);
                return Ok(OutputColumn { adds_nulls: true, ..output_column(name, shown) });
            }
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
}

/// Whether an item of `--on` is more than names and positions, with or without `=` between them.
fn is_long_form(written: &ast::Expr) -> bool {
    match written {
        ast::Expr::BinaryOp { left, op: BinaryOperator::Eq, right } => {
            !is_simple(left) || !is_simple(right) || right.to_string().starts_with('\'')
        }
        other => !is_simple(other),
    }
}
