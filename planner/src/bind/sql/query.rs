//! The front end of `tenon sql`.
//!
//! A subquery in `FROM` becomes no node of its own. Its columns are simply the expressions that compute them, so filters
//! and joins move through it as if it had been written in place.

use std::mem::take;

use sqlparser::ast::{
    self, Distinct, Ident, LimitClause, OrderByKind, Query, Select, SetExpr, SetOperator, SetQuantifier, TableFactor,
    TableWithJoins,
};
use tenon_model::{ColumnRef, Expr, Failure, Result, RowRange, SinkFormat, SqlOptions, counted, loosely, quoted};

use super::clauses::{BoundQuery, ClauseBinder, InnerQueries, whole_number};
use super::expr::ExprBinder;
use super::from::{Relation, WrittenJoin};
use super::operators::unify;
use super::parse::{parse_query, refuse, unsupported};
use super::scope::{Scope, ScopeColumn};
use super::subquery::unbound_column;
use super::tables::{is_path, sole_identifier, table_named};
use crate::bind::aggregates::Aggregator;
use crate::bind::catalog::{Catalog, in_table};
use crate::bind::predicates::table_filters;
use crate::bind::result::{ResultColumn, result_format, write_query_result};
use crate::logical::LogicalPlan;
use crate::statistics::Statistics;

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
            binder: self,
            catalog: self.catalog,
            format: self.format,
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

impl InnerQueries for QueryBinder<'_> {
    fn bind_within(&self, query: &Query, outer: &Scope) -> Result<BoundQuery> {
        QueryBinder { outer: Some(outer), ..*self }.query(query)
    }
}

fn unknown_table(name: &str) -> Failure {
    Failure::usage(format!("there is no table {}; put a path in single quotes, or add --table NAME=PATH", quoted(name)))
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
