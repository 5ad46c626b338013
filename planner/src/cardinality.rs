//! Estimates how many rows a plan gives, from samples of its tables.
//!
//! A join of `l` and `r` rows on a key with `d` distinct values gives about `l * r / d` rows. `d` is counted before any
//! filter, so a dimension that keeps a tenth of its rows keeps a tenth of the facts.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};

use tenon_model::{Encoding, Estimate, Expr, FileSource, Fragment, How, Projection, SampleSize, Scan, Sides};

use crate::bind::catalog::in_table;
use crate::bind::collation::own_key;
use crate::join_keys::Equality;
use crate::logical::{Join, KeyExpr, LogicalPlan, TableScan, substitute};
use crate::statistics::Statistics;

/// The share of rows that passes a condition of which no sample tells.
pub const USUAL_SELECTIVITY: f64 = 0.3;
const KEY_SAMPLE: SampleSize = SampleSize { stretches: 1, bytes_each: 128 << 10 };

pub struct Cardinality<'a> {
    statistics: &'a dyn Statistics,
    sizes: RefCell<HashMap<(usize, Vec<Expr>), Estimate>>,
    distinct: RefCell<HashMap<(usize, Expr), f64>>,
}

impl<'a> Cardinality<'a> {
    pub fn new(statistics: &'a dyn Statistics) -> Self {
        Cardinality { statistics, sizes: RefCell::default(), distinct: RefCell::default() }
    }

    /// At least 1.
    pub fn rows(&self, plan: &LogicalPlan) -> f64 {
        let filtered = |rows: f64, predicates: &[Expr]| rows * USUAL_SELECTIVITY.powi(predicates.len() as i32);
        let groups = |input: &LogicalPlan, keys: &[KeyExpr]| {
            let combinations: f64 = keys.iter().map(|key| self.distinct_values(input, &key.expr)).product();
            if keys.is_empty() { 1.0 } else { combinations.min(self.rows(input)) }
        };
        let rows = match plan {
            // A sample in which no row passes does not show that none does.
            LogicalPlan::Scan(table) => (self.size(table).rows as f64).max(self.stored_rows(table) / 10_000.0),
            LogicalPlan::Filter { input, predicates } => filtered(self.rows(input), predicates),
            LogicalPlan::Join(join) => self.joined_rows(join),
            LogicalPlan::Aggregate { grouping, having, .. } => {
                filtered(groups(&grouping.input, &grouping.keys), having)
            }
            LogicalPlan::Group { grouping, rows, .. } if let Some(count) = rows.count => {
                (count as f64 * groups(&grouping.input, &grouping.keys)).min(self.rows(&grouping.input))
            }
            _ => plan.inputs().into_iter().map(|input| self.rows(input)).sum(),
        };
        rows.clamp(1.0, 1e18)
    }

    fn joined_rows(&self, join: &Join) -> f64 {
        let Sides { left, right } = Sides::from_fn(|side| self.rows(&join.inputs[side]));
        let pairs =
            left * right * self.selectivity(Sides::from_fn(|side| &join.inputs[side]), &join.keys, &join.conditions);
        let pairs = if join.takes_all_pairs() { pairs } else { pairs.min(left) };
        match join.kind {
            How::Inner => pairs,
            How::Left => pairs.max(left),
            How::Right => pairs.max(right),
            How::Full => pairs.max(left).max(right),
            How::Semi => pairs.min(left),
            How::Anti => (left - pairs).max(USUAL_SELECTIVITY * left),
        }
    }

    /// The share of all pairs of rows that match.
    pub fn selectivity(&self, inputs: Sides<&LogicalPlan>, keys: &[Sides<KeyExpr>], conditions: &[Expr]) -> f64 {
        let tables = Sides::from_fn(|side| inputs[side].tables());
        let found =
            Vec::from_iter(conditions.iter().filter_map(|condition| Some(Equality::of(condition, &tables)?.operands)));
        // The keys between two tables are parts of one, which has no more values than the smaller table has rows.
        let mut by_tables: BTreeMap<[Option<usize>; 2], f64> = BTreeMap::new();
        for pair in keys.iter().chain(&found) {
            let mut ends = [(inputs.left, &pair.left.expr), (inputs.right, &pair.right.expr)];
            let values =
                by_tables.entry(ends.map(|(_, key)| key.columns().first().map(|column| column.table))).or_insert(1.0);
            ends.sort_by(|one, other| self.source_rows(one.0, one.1).total_cmp(&self.source_rows(other.0, other.1)));
            let [(smaller, key), (larger, other_key)] = ends;
            let (rows, distinct) = (self.source_rows(smaller, key), self.distinct_values(smaller, key));
            // A key that is unique in the smaller table is taken to hold all the values of the larger one.
            let domain =
                if 2.0 * distinct > rows { distinct } else { distinct.max(self.distinct_values(larger, other_key)) };
            *values = (*values * domain).min(rows.max(domain));
        }
        USUAL_SELECTIVITY.powi((conditions.len() - found.len()) as i32) / by_tables.values().product::<f64>()
    }

    /// The rows of the table that an expression comes from, before any filter.
    fn source_rows(&self, plan: &LogicalPlan, expr: &Expr) -> f64 {
        source_of(plan, expr).map_or_else(|| self.rows(plan), |(table, _)| self.stored_rows(table))
    }

    /// Before any filter.
    pub fn distinct_values(&self, plan: &LogicalPlan, expr: &Expr) -> f64 {
        let Some((table, expr)) = source_of(plan, expr) else { return self.rows(plan) };
        let count = || self.sample_distinct(table, &expr);
        *self.distinct.borrow_mut().entry((table.scan.table, in_table(&expr, table.scan.table))).or_insert_with(count)
    }

    fn sample_distinct(&self, table: &TableScan, expr: &Expr) -> f64 {
        let key = vec![Fragment::Value(expr.clone(), Encoding::Key(own_key(expr.clone()).collation))];
        let scan = Scan {
            predicates: Vec::new(),
            checks: Vec::new(),
            projection: Projection::of(vec![key]),
            ..table.scan.clone()
        };
        // Neighbours with one key count as one draw, since files are often sorted.
        let (mut seen, mut last, mut draws) = (HashSet::new(), None, 0.0f64);
        let sample = self.statistics.sample(&FileSource::Scan(scan), KEY_SAMPLE, 0, &mut |key| {
            if last.as_deref() != Some(key) {
                draws += 1.0;
                seen.insert(last.insert(key.to_vec()).clone());
            }
        });
        let most = (self.stored_rows(table) * draws / sample.rows.max(1) as f64).max(1.0);
        // So many draws from `values` equally likely ones show about this many.
        let shown = |values: f64| values * (1.0 - (-draws / values).exp());
        let mut guesses = std::iter::successors(Some(seen.len().max(1) as f64), |guess| Some(guess * 1.1));
        guesses
            .find(|&guess| guess >= most || shown(guess) > seen.len() as f64 - 0.5)
            .map_or(most, |guess| guess.min(most))
    }

    fn stored_rows(&self, table: &TableScan) -> f64 {
        let size = self.size(table);
        (size.rows + size.filtered_rows).max(1) as f64
    }

    fn size(&self, table: &TableScan) -> Estimate {
        let measure = || {
            let scan = Scan { projection: Projection::of(vec![Vec::new()]), checks: Vec::new(), ..table.scan.clone() };
            self.statistics.estimate(&FileSource::Scan(scan))
        };
        *self.sizes.borrow_mut().entry((table.scan.table, table.scan.predicates.clone())).or_insert_with(measure)
    }
}

/// The scan that can compute an expression, and the expression in terms of its columns.
fn source_of<'a>(plan: &'a LogicalPlan, expr: &Expr) -> Option<(&'a TableScan, Expr)> {
    match plan {
        _ if !plan.tables().give(expr) => None,
        LogicalPlan::Scan(table) => Some((table, expr.clone())),
        LogicalPlan::Union { table, branches } => {
            branches.first().and_then(|(input, columns)| source_of(input, &substitute(expr, *table, columns)))
        }
        LogicalPlan::Aggregate { grouping, calls, .. } => {
            let Expr::Column(column) = expr else { return None };
            source_of(&grouping.input, &grouping.keys[column.index.checked_sub(calls.len())?].expr)
        }
        _ => plan.inputs().into_iter().find_map(|input| source_of(input, expr)),
    }
}
