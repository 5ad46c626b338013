//! The clauses of one `SELECT`, with the aggregates, subqueries and windows that their expressions hold.

use std::mem::take;

use sqlparser::ast::{
    self, BinaryOperator, ExcludeSelectItem, GroupByExpr, Ident, InTarget, OrderByExpr, OrderByKind, Query, SelectItem,
    SelectItemQualifiedWildcardKind, SetExpr, Value, WildcardAdditionalOptions,
};
use tenon_model::{
    ColumnRef, Comparison, DataType, Expr, Failure, How, Result, RowRange, ScalarFunction, SinkFormat, Test, quoted,
};

use super::expr::{Context, ExprBinder, SubqueryUse, chain, sort_keys};
use super::from::Relation;
use super::operators::{case, coalesce, compare, integer};
use super::parse::{refuse, unsupported};
use super::scope::{Scope, ScopeColumn, find_column};
use super::subquery::Subquery;
use super::tables::sole_identifier;
use crate::bind::aggregates::Aggregator;
use crate::bind::catalog::Catalog;
use crate::bind::collation::{own_key, sort_key};
use crate::logical::{AggregateCall, LogicalPlan, SortKey, Tables};
use crate::syntax::AggregateFunction;

pub(super) struct BoundQuery {
    pub plan: LogicalPlan,
    pub columns: Vec<(String, Expr)>,
    /// The order that it asks for, and that its plan does not yet give.
    pub order: Vec<SortKey>,
}

impl BoundQuery {
    pub fn rewrite(&mut self, rewrite: impl Fn(&Expr) -> Result<Expr>) -> Result<()> {
        let exprs =
            self.columns.iter_mut().map(|(_, value)| value).chain(self.order.iter_mut().map(|key| &mut key.expr));
        exprs.into_iter().try_for_each(|expr| rewrite(expr).map(|new| *expr = new))
    }

    fn only_column(&self) -> Result<Expr> {
        match &self.columns[..] {
            [(_, value)] => Ok(value.clone()),
            _ => Err(Failure::usage("a subquery that stands for a value must have one column")),
        }
    }
}

/// Binds the subqueries that a clause holds.
pub(super) trait InnerQueries {
    fn bind_within(&self, query: &Query, outer: &Scope) -> Result<BoundQuery>;
}

pub(super) fn whole_number(written: &ast::Expr) -> Option<u64> {
    if let ast::Expr::Value(value) = written
        && let Value::Number(text, _) = &value.value
    {
        text.parse().ok()
    } else {
        None
    }
}

/// Binds the clauses of one `SELECT`, and collects what their expressions need to have computed first.
pub(super) struct ClauseBinder<'a> {
    pub binder: &'a dyn InnerQueries,
    pub catalog: &'a Catalog<'a>,
    pub format: &'a SinkFormat,
    pub scope: Scope<'a>,
    /// The columns of the select list that have been given names so far.
    pub aliases: Vec<ScopeColumn>,
    pub prefers_aliases: bool,
    /// `None` in a clause that takes neither aggregates nor `row_number()`.
    pub aggregator: Option<Aggregator<'a>>,
    pub subqueries: Vec<Subquery>,
    pub windows: Vec<Window>,
}

pub(super) struct Window {
    rank_table: usize,
    partition: Vec<Expr>,
    order: Vec<SortKey>,
}

impl ClauseBinder<'_> {
    pub fn select_list(&mut self, items: &[SelectItem]) -> Result<Vec<(String, Expr)>> {
        let mut columns = Vec::new();
        if items.is_empty() {
            return self.wildcard(None, &WildcardAdditionalOptions::default());
        }
        for item in items {
            match item {
                SelectItem::UnnamedExpr(expr) => columns.push((self.name_of(expr)?, ExprBinder::new(self).bind(expr)?)),
                SelectItem::ExprWithAlias { expr, alias } => {
                    let (name, expr) = (alias.value.clone(), ExprBinder::new(self).bind(expr)?);
                    self.aliases.push(ScopeColumn {
                        table: None,
                        name: name.clone(),
                        expr: expr.clone(),
                        is_merged: false,
                    });
                    columns.push((name, expr));
                }
                SelectItem::Wildcard(options) => columns.extend(self.wildcard(None, options)?),
                SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(table), options)
                    if let Some(table) = sole_identifier(table) =>
                {
                    columns.extend(self.wildcard(Some(&table.value), options)?);
                }
                other => return Err(unsupported(quoted(&other.to_string()))),
            }
        }
        Ok(columns)
    }

    /// A column keeps its name as its table spells it. Anything else is called by its text.
    fn name_of(&self, written: &ast::Expr) -> Result<String> {
        let names = match written {
            ast::Expr::Identifier(name) => std::slice::from_ref(name),
            ast::Expr::CompoundIdentifier(names) => names,
            _ => return Ok(written.to_string()),
        };
        let column = self.scope.find_here(names)?.filter(|(_, used)| *used == names.len());
        Ok(column.map_or(&names[names.len() - 1].value, |(column, _)| &column.name).clone())
    }

    fn wildcard(&self, table: Option<&str>, options: &WildcardAdditionalOptions) -> Result<Vec<(String, Expr)>> {
        let others = WildcardAdditionalOptions { opt_exclude: None, ..options.clone() }.to_string();
        refuse([(!others.is_empty(), &format!("*{others}"))])?;
        let is_shown = |column: &&ScopeColumn| table.map_or(!column.is_merged, |table| column.is_of(table));
        let mut columns = Vec::from_iter(self.scope.columns.iter().filter(is_shown).cloned());
        let excluded = match &options.opt_exclude {
            Some(ExcludeSelectItem::Single(name)) => std::slice::from_ref(name),
            Some(ExcludeSelectItem::Multiple(names)) => names,
            None => &[],
        };
        for name in excluded {
            let names = Vec::from_iter(name.0.iter().filter_map(|part| part.as_ident().cloned()));
            let (expr, _) = self.scope.find(&names)?;
            columns.retain(|column| column.expr != expr);
        }
        if columns.is_empty() {
            return Err(Failure::usage(format!(
                "{}* stands for no column",
                table.map(|table| format!("{table}.")).unwrap_or_default()
            )));
        }
        Ok(columns.into_iter().map(|column| (column.name, column.expr)).collect())
    }

    /// Applies a `WHERE` clause. A part of it that is only `EXISTS`, `NOT EXISTS` or `IN` becomes a semi or an anti join.
    pub fn filter(&mut self, mut plan: LogicalPlan, written: Option<&ast::Expr>) -> Result<LogicalPlan> {
        let mut predicates = Vec::new();
        for part in written.map_or(Vec::new(), |written| chain(written, &BinaryOperator::And)) {
            match part {
                ast::Expr::Exists { subquery, negated } => {
                    self.exists(subquery, if *negated { How::Anti } else { How::Semi }, |_| Ok(Vec::new()))
                        .map(drop)?;
                }
                ast::Expr::In { expr, target: InTarget::Subquery(query), negated: false, global: false }
                    if !is_one_row(query) =>
                {
                    let value = ExprBinder::new(self).bind(expr)?;
                    self.exists(query, How::Semi, |bound| {
                        Ok(vec![compare(value, Comparison::Equal, bound.only_column()?)?])
                    })?;
                }
                _ => predicates.extend(ExprBinder::new(self).condition(part)?.split(&Test::And)),
            }
        }
        for subquery in take(&mut self.subqueries) {
            plan = subquery.join_to(plan, self.catalog, &|expr| Ok(expr.clone()))?;
        }
        Ok(plan.filter(predicates))
    }

    /// The column of the select list that a number means.
    fn by_position(written: &ast::Expr, columns: &[(String, Expr)]) -> Option<Result<Expr>> {
        let position = whole_number(written)?;
        let column = columns.get((position as usize).wrapping_sub(1)).map(|(_, value)| value.clone());
        Some(column.ok_or_else(|| Failure::usage(format!("the select list has no column {position}"))))
    }

    /// `None` without the clause.
    pub fn group_by(&mut self, written: &GroupByExpr, columns: &[(String, Expr)]) -> Result<Option<Vec<Expr>>> {
        let keys = match written {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => {
                let key = |key| Self::by_position(key, columns).unwrap_or_else(|| ExprBinder::new(self).bind(key));
                return keys
                    .iter()
                    .map(key)
                    .collect::<Result<_>>()
                    .map(|bound| Some(bound).filter(|_| !keys.is_empty()));
            }
            GroupByExpr::All(modifiers) if modifiers.is_empty() => columns.iter().map(|(_, value)| value),
            other => return Err(unsupported(other)),
        };
        Ok(Some(
            keys.filter(|value| !self.aggregator.as_ref().is_some_and(|own| own.is_read_by(value))).cloned().collect(),
        ))
    }

    pub fn order_by(&mut self, written: &OrderByKind, columns: &[(String, Expr)]) -> Result<Vec<SortKey>> {
        let OrderByKind::Expressions(items) = written else {
            let descending =
                matches!(written, OrderByKind::All(options) if options.sort == Some(ast::OrderBySort::Desc));
            refuse([(
                matches!(written, OrderByKind::All(options) if options.nulls_first == Some(true)),
                "ORDER BY ALL NULLS FIRST",
            )])?;
            return Ok(columns.iter().map(|(_, value)| sort_key(value.clone(), descending)).collect());
        };
        let outputs = Relation::new(LogicalPlan::default(), columns.to_vec()).columns;
        let keys = |item: &OrderByExpr| {
            let named = if let ast::Expr::Identifier(name) = &item.expr {
                find_column(&outputs, None, &name.value).ok().flatten()
            } else {
                None
            };
            let output =
                named.map(|index| Ok(outputs[index].expr.clone())).or_else(|| Self::by_position(&item.expr, columns));
            sort_keys(output.unwrap_or_else(|| ExprBinder::new(self).bind(&item.expr))?, item)
        };
        Ok(items.iter().map(keys).collect::<Result<Vec<_>>>()?.concat())
    }

    /// Puts the aggregation, the subqueries and the windows below what reads them.
    pub fn finish(
        mut self,
        mut bound: BoundQuery,
        keys: Option<Vec<Expr>>,
        having: Option<Expr>,
        qualify: Option<Expr>,
    ) -> Result<BoundQuery> {
        let (catalog, aggregator) = (self.catalog, self.aggregator.take().expect("a select list has one"));
        let (mut plan, mut groups) = (take(&mut bound.plan), None);
        if keys.is_some() || having.is_some() || aggregator.has_calls() {
            let keys = keys.unwrap_or_default();
            let read = Vec::from_iter(keys.iter().chain(aggregator.arguments()));
            let is_window = |column: &&ColumnRef| self.windows.iter().any(|window| window.rank_table == column.table);
            if keys.iter().any(|key| aggregator.is_read_by(key))
                || read.iter().flat_map(|expr| expr.columns()).any(|column| is_window(&column))
            {
                return Err(Failure::usage(
                    "GROUP BY takes no aggregate, and neither it nor an aggregate takes row_number()",
                ));
            }
            for subquery in self.take_subqueries_for(&read) {
                plan = subquery.join_to(plan, catalog, &|expr| Ok(expr.clone()))?;
            }
            let grouped = aggregator.group(plan, keys, Vec::new());
            (plan, groups) = (grouped.0, Some(grouped.1));
        }
        let result_of = |expr: &Expr| groups.as_ref().map_or_else(|| Ok(expr.clone()), |groups| groups.result_of(expr));
        let parts = |condition: Option<Expr>| {
            condition.map_or(Ok(Vec::new()), |own| result_of(&own).map(|own| own.split(&Test::And)))
        };
        for subquery in self.subqueries {
            plan = subquery.join_to(plan, catalog, &result_of)?;
        }
        plan = plan.filter(parts(having)?);
        for Window { rank_table, partition, mut order } in self.windows {
            order.iter_mut().try_for_each(|key| result_of(&key.expr).map(|expr| key.expr = expr))?;
            let keys = partition.iter().map(|key| result_of(key).map(own_key)).collect::<Result<_>>()?;
            plan = plan.group(keys, order, RowRange::default(), Some(rank_table));
        }
        bound.rewrite(result_of)?;
        Ok(BoundQuery { plan: plan.filter(parts(qualify)?), ..bound })
    }

    /// The subqueries that `exprs` read, and those that these read in turn.
    fn take_subqueries_for(&mut self, exprs: &[&Expr]) -> Vec<Subquery> {
        let mut read = Vec::from_iter(exprs.iter().flat_map(|expr| expr.columns()).map(|column| column.table));
        let mut taken = Vec::new();
        for index in (0..self.subqueries.len()).rev() {
            if read.iter().any(|table| self.subqueries[index].tables.contains(table)) {
                taken.insert(0, self.subqueries.remove(index));
                read.extend(taken[0].expressions().flat_map(Expr::columns).map(|column| column.table));
            }
        }
        taken
    }

    /// Binds a subquery, and returns the number of its first table too.
    fn inner_query(&self, query: &Query) -> Result<(BoundQuery, usize)> {
        let first_table = self.catalog.new_table();
        Ok((self.binder.bind_within(query, &self.scope)?, first_table))
    }

    /// Joins the rows of a subquery that meet `conditions`. With a left join, the result says whether there is one.
    fn exists(
        &mut self,
        query: &Query,
        kind: How,
        conditions: impl FnOnce(&BoundQuery) -> Result<Vec<Expr>>,
    ) -> Result<Expr> {
        let (bound, first_table) = self.inner_query(query)?;
        let (conditions, table) = (conditions(&bound)?, self.catalog.new_table());
        let mark = self.catalog.derived_column(table, 0, "a row of the subquery", &Expr::text("found"));
        let plan = LogicalPlan::Union { table, branches: vec![(bound.plan, vec![Expr::text("found")])] };
        self.subqueries.push(Subquery {
            plan,
            tables: first_table..table + 1,
            kind,
            picks_one: kind == How::Left,
            conditions,
        });
        Ok(mark.null_test().negated())
    }

    /// SQL's `IN` is null, not false, if the subquery has a null or has any row to compare a null with.
    fn is_in(&mut self, value: Expr, query: &Query) -> Result<Expr> {
        let is_found = self.exists(query, How::Left, |bound| {
            Ok(vec![compare(value.clone(), Comparison::Equal, bound.only_column()?)?])
        })?;
        let has_null = self.exists(query, How::Left, |bound| Ok(vec![bound.only_column()?.null_test()]))?;
        let has_row = self.exists(query, How::Left, |_| Ok(Vec::new()))?;
        let is_unknown = Expr::connect(Test::Or, [has_null, Expr::connect(Test::And, [value.null_test(), has_row])]);
        Ok(Expr::connect(Test::Or, [is_found, Expr::connect(Test::And, [is_unknown, Expr::Null(DataType::Boolean)])]))
    }

    /// The subquery becomes an aggregation without keys, unless it is one, and its value is computed above the join.
    fn scalar(&mut self, query: &Query) -> Result<Expr> {
        let (bound, first_table) = self.inner_query(query)?;
        let (mut value, mut plan) = (bound.only_column()?, bound.plan);
        if let LogicalPlan::Filter { input, predicates } = &mut plan
            && is_keyless_aggregate(input)
        {
            value = case(vec![(Expr::connect(Test::And, take(predicates)), value)])?;
            plan = take(input);
        } else if !is_keyless_aggregate(&plan) {
            let mut aggregator = Aggregator::new(self.catalog, self.format);
            let count = aggregator.call(AggregateFunction::Count, Vec::new(), "its rows".to_owned())?;
            let failure =
                Expr::Apply(ScalarFunction::Fail("gives more than one row".to_owned()), Vec::new(), value.data_type());
            let first = aggregator.call(AggregateFunction::First, vec![value.clone()], value.to_string())?;
            value = case(vec![(compare(count, Comparison::Greater, integer(1))?, failure), (Expr::TRUE, first)])?;
            (plan, _) = aggregator.group(plan, Vec::new(), Vec::new());
        }
        let LogicalPlan::Aggregate { calls, result_table, .. } = &plan else { unreachable!("it has been made one") };
        // An outer row for which the subquery has no group must count no rows.
        let is_count = |column: &ColumnRef| {
            column.table == *result_table
                && matches!(
                    calls[column.index],
                    AggregateCall::CountRows | AggregateCall::Count(_) | AggregateCall::CountDistinct(_)
                )
        };
        let value = value.rewrite(&mut |part| match part {
            Expr::Column(column) if is_count(column) => coalesce(vec![part.clone(), integer(0)]).ok(),
            _ => None,
        });
        let tables = first_table..self.catalog.new_table();
        self.subqueries.push(Subquery { plan, tables, kind: How::Left, picks_one: false, conditions: Vec::new() });
        Ok(value)
    }
}

fn is_keyless_aggregate(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Aggregate { grouping, .. } if grouping.keys.is_empty())
}

/// Whether a query plainly gives one row, as `select max(x) from t` does.
fn is_one_row(query: &Query) -> bool {
    let SetExpr::Select(select) = &*query.body else { return false };
    let is_aggregate = |function: &ast::Function| {
        function.over.is_none() && AggregateFunction::named(&function.name.to_string().to_lowercase()).is_some()
    };
    matches!(&select.projection[..], [SelectItem::UnnamedExpr(ast::Expr::Function(function))] if is_aggregate(function))
        && select.group_by == GroupByExpr::Expressions(Vec::new(), Vec::new())
        && select.having.is_none()
        && query.limit_clause.is_none()
}

impl Context for ClauseBinder<'_> {
    fn column(&mut self, names: &[Ident], is_aggregated: bool) -> Result<(Expr, usize)> {
        let aliases = Scope { columns: &self.aliases, outer: None };
        let alias = aliases.find_here(names).ok().flatten();
        // Where an alias stands for a value that is computed later, the name means something else or nothing.
        let is_early = |expr: &Expr| {
            Tables(self.scope.columns.iter().flat_map(|own| own.expr.columns()).map(|own| own.table).collect())
                .give(expr)
        };
        let alias = alias.filter(|(alias, _)| self.aggregator.is_some() && !is_aggregated || is_early(&alias.expr));
        match alias {
            Some((alias, used))
                if self.prefers_aliases && !is_aggregated && names.len() == 1
                    || self.scope.find_here(names)?.is_none() =>
            {
                Ok((alias.expr.clone(), used))
            }
            _ => self.scope.find(names),
        }
    }

    fn aggregate(&mut self, function: AggregateFunction, arguments: Vec<Expr>, name: String) -> Result<Expr> {
        let misplaced =
            || Failure::usage(format!("{name} is an aggregate, which neither WHERE nor ON takes; use HAVING"));
        self.aggregator.as_mut().ok_or_else(misplaced)?.call(function, arguments, name.clone())
    }

    fn subquery(&mut self, query: &Query, usage: SubqueryUse) -> Result<Expr> {
        match usage {
            SubqueryUse::Scalar => self.scalar(query),
            SubqueryUse::Exists => self.exists(query, How::Left, |_| Ok(Vec::new())),
            SubqueryUse::In(value) if is_one_row(query) => compare(value, Comparison::Equal, self.scalar(query)?),
            SubqueryUse::In(value) => self.is_in(value, query),
        }
    }

    fn row_number(&mut self, partition: Vec<Expr>, order: Vec<SortKey>) -> Result<Expr> {
        refuse([(self.aggregator.is_none(), "row_number() in WHERE or ON")])?;
        let table = self.catalog.new_table();
        self.windows.push(Window { rank_table: table, partition, order });
        Ok(Expr::Column(ColumnRef {
            table,
            index: 0,
            name: "row_number()".to_owned(),
            data_type: DataType::INT64,
            origin: None,
        }))
    }
}
