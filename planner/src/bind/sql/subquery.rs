//! Turns subqueries into joins.
//!
//! A correlated subquery is bound with the outer query's columns in its filters. Those predicates are then pulled up to
//! become the conditions of a join. On the way, they add keys to any aggregation or limit, so that it is computed for
//! all outer rows at once:
//!
//! ```text
//! where qty < (select avg(qty) from b where b.key = a.key)
//! a left join (select key, avg(qty) as mean from b group by key) b on b.key = a.key where qty < mean
//! ```
//!
//! Where a predicate is no equality, there is no such key. The aggregation's input is then joined with the *domain*:
//! the distinct values of the outer columns, which become the keys.

use std::mem::take;
use std::ops::Range;

use tenon_model::{Collation, Comparison, Expr, How, Multiple, Result, Side};

use super::expr::is_same;
use super::parse::unsupported;
use crate::bind::catalog::Catalog;
use crate::bind::collation::own_key;
use crate::logical::{Grouping, Join, KeyExpr, LogicalPlan};

/// A subquery that is ready to be joined to the rows of the query around it.
pub struct Subquery {
    pub plan: LogicalPlan,
    /// The numbers of its own tables. Lower ones are those of the queries around it.
    pub tables: Range<usize>,
    pub kind: How,
    /// One partner is enough for an outer row.
    pub picks_one: bool,
    /// Besides its correlated predicates.
    pub conditions: Vec<Expr>,
}

impl Subquery {
    /// All that it evaluates.
    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.plan.nodes().into_iter().flat_map(LogicalPlan::expressions).chain(&self.conditions)
    }

    /// `in_outer` says what an expression of the outer query is among the columns of `outer`.
    pub fn join_to(
        mut self,
        outer: LogicalPlan,
        catalog: &Catalog,
        in_outer: &dyn Fn(&Expr) -> Result<Expr>,
    ) -> Result<LogicalPlan> {
        let decorrelator = Decorrelator { outer: &outer, first_own: self.tables.start, catalog, in_outer };
        let mut conditions = decorrelator.pull_up(&mut self.plan, true)?;
        if let Some(column) = unbound_column(&self.plan) {
            return Err(unsupported(format!("the outer column {column} at this place in a subquery")));
        }
        conditions.extend(self.conditions);
        let conditions = conditions.iter().map(in_outer).collect::<Result<_>>()?;
        let multiple = if self.picks_one { Multiple::First } else { Multiple::All };
        Ok(Join { multiple, ..Join::new(self.kind, outer, self.plan, conditions) }.into())
    }
}

/// A column that a node reads, though none of its inputs gives it.
pub fn unbound_column(plan: &LogicalPlan) -> Option<String> {
    plan.nodes().into_iter().find_map(|node| {
        let given = Vec::from_iter(node.inputs().into_iter().flat_map(|input| input.tables().0));
        let mut read = node.expressions().into_iter().flat_map(Expr::columns);
        read.find(|column| !given.contains(&column.table)).map(|column| column.name.clone())
    })
}

struct Decorrelator<'a> {
    outer: &'a LogicalPlan,
    first_own: usize,
    catalog: &'a Catalog<'a>,
    in_outer: &'a dyn Fn(&Expr) -> Result<Expr>,
}

impl Decorrelator<'_> {
    fn is_correlated(&self, expr: &Expr) -> bool {
        expr.columns().iter().any(|column| column.table < self.first_own)
    }

    fn is_outer(&self, expr: &Expr) -> bool {
        expr.columns().iter().all(|column| column.table < self.first_own)
    }

    /// Takes the correlated predicates out of a plan, and returns what its rows must meet instead.
    fn pull_up(&self, plan: &mut LogicalPlan, is_root: bool) -> Result<Vec<Expr>> {
        let mut pulled = Vec::new();
        match plan {
            LogicalPlan::Filter { input, predicates } => {
                pulled = self.pull_up(input, false)?;
                pulled.extend(predicates.extract_if(.., |predicate| self.is_correlated(predicate)));
            }
            LogicalPlan::Union { branches, .. } if branches.len() == 1 => {
                pulled = self.pull_up(&mut branches[0].0, false)?
            }
            LogicalPlan::Join(join) if !join.kind.keeps_unmatched(Side::Right) => {
                pulled = self.pull_up(&mut join.inputs.left, false)?;
                if join.kind == How::Inner && join.takes_all_pairs() {
                    pulled.extend(self.pull_up(&mut join.inputs.right, false)?);
                    pulled.extend(join.conditions.extract_if(.., |condition| self.is_correlated(condition)));
                }
            }
            // Without keys, an aggregation has a row for every outer row. Only its user can make up those that it loses.
            LogicalPlan::Aggregate { grouping, calls, result_table, .. } if is_root || !grouping.keys.is_empty() => {
                pulled = self.add_keys(grouping, |key, index| key.result_column(*result_table, calls.len() + index))?;
            }
            LogicalPlan::Group { grouping, .. } => pulled = self.add_keys(grouping, |key, _| key.expr.clone())?,
            _ => {}
        }
        Ok(pulled)
    }

    /// `above` gives what a key with a certain index is above the grouping.
    fn add_keys(&self, grouping: &mut Grouping, above: impl Fn(&KeyExpr, usize) -> Expr) -> Result<Vec<Expr>> {
        let mut pulled = self.pull_up(&mut grouping.input, false)?;
        let mut conditions = Vec::from_iter(pulled.extract_if(.., |predicate| self.is_outer(predicate)));
        let keys: Option<Vec<KeyExpr>> = pulled.iter().map(|predicate| self.inner_key(predicate)).collect();
        let Some(keys) = keys else {
            for (key, outer_column) in self.join_domain(&mut grouping.input, &pulled)? {
                conditions.push(is_same(outer_column, above(&key, grouping.keys.len()))?);
                grouping.keys.push(key);
            }
            return Ok(conditions);
        };
        for (key, predicate) in keys.into_iter().zip(pulled) {
            conditions
                .push(predicate.rewrite(&mut |part| (*part == key.expr).then(|| above(&key, grouping.keys.len()))));
            grouping.keys.push(key);
        }
        Ok(conditions)
    }

    /// The inner operand of an equality, if an outer value can equal no more than one of its groups.
    fn inner_key(&self, predicate: &Expr) -> Option<KeyExpr> {
        let (one, Comparison::Equal, other, collation) = predicate.as_comparison()? else { return None };
        let mut orders = [(one, other), (other, one)].into_iter();
        let (inner, _) = orders.find(|(inner, outer)| !self.is_correlated(inner) && self.is_outer(outer))?;
        let key = own_key(inner.clone());
        let is_loose = inner.data_type().is_string() && !matches!(collation, Collation::Text | Collation::Bytes);
        (!is_loose && key.result_type() == inner.data_type()).then_some(key)
    }

    /// Joins `input` with the domain of the outer columns in `predicates`. Returns each of the domain's columns as a
    /// key, with the outer column that it stands for.
    fn join_domain(&self, input: &mut LogicalPlan, predicates: &[Expr]) -> Result<Vec<(KeyExpr, Expr)>> {
        let (table, mut keys, mut columns) = (self.catalog.new_table(), Vec::new(), Vec::<(KeyExpr, Expr)>::new());
        for column in predicates.iter().flat_map(Expr::columns).filter(|column| column.table < self.first_own) {
            let column = Expr::Column(column.clone());
            if columns.iter().all(|(_, known)| *known != column) {
                let key = own_key((self.in_outer)(&column)?);
                if !self.outer.tables().give(&key.expr) || key.result_type() != column.data_type() {
                    return Err(unsupported(format!(
                        "the outer column {column} in a comparison other than = of this subquery"
                    )));
                }
                columns.push((own_key(key.result_column(table, keys.len())), column));
                keys.push(key);
            }
        }
        let in_domain =
            |part: &Expr| columns.iter().find(|(_, column)| column == part).map(|(key, _)| key.expr.clone());
        let conditions = predicates.iter().map(|predicate| predicate.rewrite(&mut |part| in_domain(part))).collect();
        let grouping = Box::new(Grouping { input: self.outer.clone(), keys, order: Vec::new() });
        let domain = LogicalPlan::Aggregate { grouping, calls: Vec::new(), result_table: table, having: Vec::new() };
        *input = Join::new(How::Inner, take(input), domain, conditions).into();
        self.catalog.check_scan_count(input.scans().count() + self.outer.scans().count())?;
        Ok(columns)
    }
}
