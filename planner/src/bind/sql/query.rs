//! The front end of `tenon sql`.
//!
//! A subquery in `FROM` becomes no node of its own. Its columns are simply the expressions that compute them, so filters
//! and joins move through it as if it had been written in place.

use std::mem::take;

use sqlparser::ast::{
    self, BinaryOperator, Distinct, ExcludeSelectItem, GroupByExpr, Ident, InTarget, LimitClause, OrderByExpr,
    OrderByKind, Query, Select, SelectItem, SelectItemQualifiedWildcardKind, SetExpr, SetOperator, SetQuantifier,
    TableFactor, TableWithJoins, Value, WildcardAdditionalOptions,
};
use tenon_model::{
    ColumnRef, Comparison, DataType, Expr, Failure, How, Result, RowRange, ScalarFunction, SinkFormat, SqlOptions,
    Test, counted, loosely, quoted,
};

use super::expr::{Context, ExprBinder, SubqueryUse, chain, sort_keys};
use super::from::{Relation, WrittenJoin};
use super::operators::{case, coalesce, compare, integer, unify};
use super::parse::{parse_query, refuse, unsupported};
use super::scope::{Scope, ScopeColumn, find_column};
use super::subquery::{Subquery, unbound_column};
use super::tables::{is_path, sole_identifier, table_named};
use crate::bind::aggregates::Aggregator;
use crate::bind::catalog::{Catalog, in_table};
use crate::bind::collation::{own_key, sort_key};
use crate::bind::predicates::table_filters;
use crate::bind::result::{ResultColumn, result_format, write_query_result};
use crate::logical::{AggregateCall, LogicalPlan, SortKey, Tables};
use crate::statistics::Statistics;
use crate::syntax::AggregateFunction;

pub fn bind_sql(catalog: &Catalog, options: &SqlOptions, statistics: &dyn Statistics) -> Result<LogicalPlan> {
    let format = result_format(catalog)?;
    let binder = QueryBinder { catalog, statistics, format: &format, named: None, outer: None };
    let BoundQuery { plan, columns, order } = binder.query(&parse_query(&options.query)?)?;
    let column = |(name, value): (String, Expr)| ResultColumn::computed(catalog, name, value, &format);
    if let Some(column) = unbound_column(&plan) {
        return Err(unsupported(format!("the column {column} at this place in the query")));
    }
    write_query_result(catalog, plan, columns.into_iter().map(column).collect(), order, format)
}

struct BoundQuery {
    plan: LogicalPlan,
    columns: Vec<(String, Expr)>,
    /// The order that it asks for, and that its plan does not yet give.
    order: Vec<SortKey>,
}

/// A query that `WITH` has named, and those named before it. Each use binds it anew.
struct NamedQuery<'a> {
    written: &'a ast::Cte,
    earlier: Option<&'a NamedQuery<'a>>,
}

#[derive(Clone, Copy)]
struct QueryBinder<'a> {
    catalog: &'a Catalog<'a>,
    statistics: &'a dyn Statistics,
    format: &'a SinkFormat,
    named: Option<&'a NamedQuery<'a>>,
    outer: Option<&'a Scope<'a>>,
}

impl QueryBinder<'_> {
    fn query(&self, query: &Query) -> Result<BoundQuery> {
        refuse([
            (query.with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (query.fetch.is_some(), "FETCH"),
            (!query.locks.is_empty() || query.for_clause.is_some(), "FOR"),
            (query.settings.is_some() || query.format_clause.is_some(), "SETTINGS or FORMAT"),
            (!query.pipe_operators.is_empty(), "the operator |>"),
        ])?;
        let named = query.with.as_ref().map_or(&[][..], |with| &with.cte_tables);
        self.catalog.check_scan_count(named.len())?;
        self.catalog.nested(|| self.query_with(named, query))
    }

    fn query_with(&self, named: &[ast::Cte], query: &Query) -> Result<BoundQuery> {
        if let [written, later @ ..] = named {
            return QueryBinder { named: Some(&NamedQuery { written, earlier: self.named }), ..*self }
                .query_with(later, query);
        }
        let order = query.order_by.as_ref().map(|order| &order.kind);
        let mut bound = match (&*query.body, order) {
            (SetExpr::Select(select), _) => self.select(select, order)?,
            (body, None) => self.set(body)?,
            (body, Some(order)) => {
                let mut bound = self.set(body)?;
                let relation = Relation::new(LogicalPlan::default(), bound.columns.clone());
                bound.order = self.clause(&relation.columns).order_by(order, &bound.columns)?;
                bound
            }
        };
        if let Some(rows) = query.limit_clause.as_ref().map(row_range).transpose()? {
            bound.plan = bound.plan.group(Vec::new(), take(&mut bound.order), rows, None);
        }
        Ok(bound)
    }

    fn set(&self, mut body: &SetExpr) -> Result<BoundQuery> {
        let (mut parts, mut is_distinct) = (Vec::new(), false);
        while let SetExpr::SetOperation { left, op, set_quantifier, right } = body {
            match (op, set_quantifier) {
                (SetOperator::Union, SetQuantifier::All) => {}
                (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct)
                    if is_distinct || parts.is_empty() =>
                {
                    is_distinct = true
                }
                (SetOperator::Union, SetQuantifier::None | SetQuantifier::Distinct) => break,
                _ => return Err(unsupported(format!("{op} {set_quantifier}").trim_end())),
            }
            parts.insert(0, &**right);
            body = left;
        }
        match body {
            _ if !parts.is_empty() => {
                self.catalog.check_scan_count(parts.len())?;
                let parts = [body].into_iter().chain(parts).map(|part| self.set(part));
                let all = self.union(parts.collect::<Result<_>>()?)?;
                if is_distinct { self.distinct(all) } else { Ok(all) }
            }
            SetExpr::Select(select) => self.select(select, None),
            SetExpr::Query(query) => self.query(query),
            other => Err(unsupported(other.to_string().split(' ').next().unwrap_or_default())),
        }
    }

    fn union(&self, parts: Vec<BoundQuery>) -> Result<BoundQuery> {
        let (table, width) = (self.catalog.new_table(), parts[0].columns.len());
        if parts.iter().any(|part| part.columns.len() != width) {
            return Err(Failure::usage(format!(
                "each part of this UNION must have {}",
                counted(width as u64, "column")
            )));
        }
        let (mut columns, mut of_parts) = (Vec::new(), vec![Vec::new(); parts.len()]);
        for (index, (name, _)) in parts[0].columns.iter().enumerate() {
            let (values, data_type) = unify(parts.iter().map(|part| part.columns[index].1.clone()).collect())?;
            columns.push((
                name.clone(),
                Expr::Column(ColumnRef { table, index, name: name.clone(), data_type, origin: None }),
            ));
            of_parts.iter_mut().zip(values).for_each(|(own, value)| own.push(value));
        }
        let branches = parts.into_iter().map(|part| part.plan).zip(of_parts).collect();
        Ok(BoundQuery { plan: LogicalPlan::Union { table, branches }, columns, order: Vec::new() })
    }

    fn distinct(&self, mut bound: BoundQuery) -> Result<BoundQuery> {
        let keys = bound.columns.iter().map(|(_, value)| value.clone()).collect();
        let (plan, groups) = Aggregator::new(self.catalog, self.format).group(take(&mut bound.plan), keys, Vec::new());
        bound.rewrite(|expr| groups.result_of(expr))?;
        Ok(BoundQuery { plan, ..bound })
    }

    fn clause<'s>(&'s self, columns: &'s [ScopeColumn]) -> ClauseBinder<'s> {
        ClauseBinder {
            binder: *self,
            scope: Scope { columns, outer: self.outer },
            aliases: Vec::new(),
            prefers_aliases: false,
            aggregator: None,
            subqueries: Vec::new(),
            windows: Vec::new(),
        }
    }

    fn select(&self, select: &Select, order: Option<&OrderByKind>) -> Result<BoundQuery> {
        refuse([
            (select.from.is_empty(), "SELECT without FROM"),
            (matches!(select.distinct, Some(Distinct::On(_))), "DISTINCT ON"),
            (select.top.is_some(), "TOP"),
            (select.into.is_some(), "SELECT INTO"),
            (select.exclude.is_some(), "EXCLUDE after the select list"),
            (!select.lateral_views.is_empty(), "LATERAL VIEW"),
            (select.prewhere.is_some(), "PREWHERE"),
            (!select.connect_by.is_empty(), "CONNECT BY"),
            (!select.named_window.is_empty(), "WINDOW"),
            (
                select.cluster_by.len() + select.distribute_by.len() + select.sort_by.len() > 0,
                "CLUSTER BY, DISTRIBUTE BY or SORT BY",
            ),
        ])?;
        let mut from = self.joined(&select.from[0])?;
        for more in &select.from[1..] {
            from = self.join(from, self.joined(more)?, &WrittenJoin::COMMA)?;
        }
        let mut clause = self.clause(&from.columns);
        clause.aggregator = Some(Aggregator::new(self.catalog, self.format));
        let columns = clause.select_list(&select.projection)?;
        let mut filter = ClauseBinder { aliases: clause.aliases.clone(), ..self.clause(&from.columns) };
        let plan = filter.filter(from.plan, select.selection.as_ref())?;
        let keys = clause.group_by(&select.group_by, &columns)?;
        clause.prefers_aliases = true;
        let [having, qualify] = [&select.having, &select.qualify]
            .map(|own| own.as_ref().map(|own| ExprBinder::new(&mut clause).condition(own)).transpose());
        let order = order.map_or(Ok(Vec::new()), |order| clause.order_by(order, &columns))?;
        let bound = clause.finish(BoundQuery { plan, columns, order }, keys, having?, qualify?)?;
        if select.distinct == Some(Distinct::Distinct) { self.distinct(bound) } else { Ok(bound) }
    }

    fn joined(&self, written: &TableWithJoins) -> Result<Relation> {
        written.joins.iter().try_fold(self.table(&written.relation)?, |left, join| {
            self.join(left, self.table(&join.relation)?, &WrittenJoin::new(join)?)
        })
    }

    fn join(&self, left: Relation, right: Relation, written: &WrittenJoin) -> Result<Relation> {
        let open = written.open(left, right, self.catalog)?;
        let mut clause = self.clause(&open.all_columns);
        let conditions =
            written.conditions().map(|own| ExprBinder::new(&mut clause).condition(own)).collect::<Result<_>>()?;
        refuse([(!clause.subqueries.is_empty(), "a subquery in ON")])?;
        open.close(conditions, self.statistics)
    }

    fn table(&self, written: &TableFactor) -> Result<Relation> {
        match written {
            TableFactor::Table {
                name,
                alias,
                args: None,
                version: None,
                sample: None,
                with_ordinality: false,
                json_path: None,
                ..
            } => {
                let name = sole_identifier(name).ok_or_else(|| unknown_table(&name.to_string()))?;
                self.named_table(name, alias.as_ref().map(|alias| &alias.name))?.aliased(alias.as_ref())
            }
            TableFactor::Derived { lateral: false, subquery, alias, sample: None } => {
                self.query(subquery).and_then(|bound| Relation::new(bound.plan, bound.columns).aliased(alias.as_ref()))
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                self.joined(table_with_joins)?.aliased(alias.as_ref())
            }
            other => Err(unsupported(format!("{} in FROM", quoted(&other.to_string())))),
        }
    }

    fn named_table(&self, name: &Ident, alias: Option<&Ident>) -> Result<Relation> {
        let mut named = std::iter::successors(self.named, |named| named.earlier);
        if let Some(named) =
            named.find(|named| !is_path(name) && loosely(&named.written.alias.name.value) == loosely(&name.value))
        {
            let bound = QueryBinder { named: named.earlier, outer: None, ..*self }.query(&named.written.query)?;
            return Relation::new(bound.plan, bound.columns).aliased(Some(&named.written.alias));
        }
        let input = table_named(&self.catalog.spec.tables, name).ok_or_else(|| unknown_table(&name.value))?;
        // A table that is named by its path goes by the name of its file, up to the first dot.
        let file = name.value.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
        let own_name = if is_path(name) { file.split('.').next().unwrap_or_default() } else { &name.value };
        let label = alias.map_or(if is_path(name) { file } else { own_name }, |alias| &alias.value);
        let (scan, columns) = self.catalog.new_scan(input, label)?;
        let filters = table_filters(self.catalog, input)?.iter().map(|filter| in_table(filter, scan.table)).collect();
        Ok(Relation::new(LogicalPlan::Scan(scan).filter(filters), columns).named(own_name))
    }
}

impl BoundQuery {
    fn rewrite(&mut self, rewrite: impl Fn(&Expr) -> Result<Expr>) -> Result<()> {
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

fn unknown_table(name: &str) -> Failure {
    Failure::usage(format!("there is no table {}; put a path in single quotes, or add --table NAME=PATH", quoted(name)))
}

fn whole_number(written: &ast::Expr) -> Option<u64> {
    if let ast::Expr::Value(value) = written
        && let Value::Number(text, _) = &value.value
    {
        text.parse().ok()
    } else {
        None
    }
}

fn row_range(written: &LimitClause) -> Result<RowRange> {
    let number = |own: &ast::Expr| whole_number(own).ok_or_else(|| unsupported(format!("LIMIT or OFFSET {own}")));
    match written {
        LimitClause::LimitOffset { limit, offset, limit_by } if limit_by.is_empty() => Ok(RowRange {
            skip: offset.as_ref().map_or(Ok(0), |offset| number(&offset.value))?,
            count: limit.as_ref().map(number).transpose()?,
        }),
        other => Err(unsupported(other.to_string().trim())),
    }
}

/// Binds the clauses of one `SELECT`, and collects what their expressions need to have computed first.
struct ClauseBinder<'a> {
    binder: QueryBinder<'a>,
    scope: Scope<'a>,
    /// The columns of the select list that have been given names so far.
    aliases: Vec<ScopeColumn>,
    prefers_aliases: bool,
    /// `None` in a clause that takes neither aggregates nor `row_number()`.
    aggregator: Option<Aggregator<'a>>,
    subqueries: Vec<Subquery>,
    windows: Vec<Window>,
}

struct Window {
    rank_table: usize,
    partition: Vec<Expr>,
    order: Vec<SortKey>,
}

impl ClauseBinder<'_> {
    fn select_list(&mut self, items: &[SelectItem]) -> Result<Vec<(String, Expr)>> {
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
    fn filter(&mut self, mut plan: LogicalPlan, written: Option<&ast::Expr>) -> Result<LogicalPlan> {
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
            plan = subquery.join_to(plan, self.binder.catalog, &|expr| Ok(expr.clone()))?;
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
    fn group_by(&mut self, written: &GroupByExpr, columns: &[(String, Expr)]) -> Result<Option<Vec<Expr>>> {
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

    fn order_by(&mut self, written: &OrderByKind, columns: &[(String, Expr)]) -> Result<Vec<SortKey>> {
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
    fn finish(
        mut self,
        mut bound: BoundQuery,
        keys: Option<Vec<Expr>>,
        having: Option<Expr>,
        qualify: Option<Expr>,
    ) -> Result<BoundQuery> {
        let (catalog, aggregator) = (self.binder.catalog, self.aggregator.take().expect("a select list has one"));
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
        let first_table = self.binder.catalog.new_table();
        Ok((QueryBinder { outer: Some(&self.scope), ..self.binder }.query(query)?, first_table))
    }

    /// Joins the rows of a subquery that meet `conditions`. With a left join, the result says whether there is one.
    fn exists(
        &mut self,
        query: &Query,
        kind: How,
        conditions: impl FnOnce(&BoundQuery) -> Result<Vec<Expr>>,
    ) -> Result<Expr> {
        let (bound, first_table) = self.inner_query(query)?;
        let (conditions, table) = (conditions(&bound)?, self.binder.catalog.new_table());
        let mark = self.binder.catalog.derived_column(table, 0, "a row of the subquery", &Expr::text("found"));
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
            let mut aggregator = Aggregator::new(self.binder.catalog, self.binder.format);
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
        let tables = first_table..self.binder.catalog.new_table();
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
        let table = self.binder.catalog.new_table();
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
