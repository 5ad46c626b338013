//! The inputs of some inner joins and the conditions that connect them, with the search for a good order to join them in.

use std::cell::RefCell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};

use tenon_model::{Collation, Comparison, Expr, Sides, Test};

use crate::cardinality::{Cardinality, USUAL_SELECTIVITY};
use crate::logical::LogicalPlan;

/// With more inputs than this, the order is chosen greedily, and no equalities are derived.
const MAX_SEARCHED_INPUTS: usize = 10;
/// What a row costs to put in a hash table, compared with making it.
const BUILD_COST: f64 = 2.0;

/// A set of inputs, with one bit for each.
pub type InputSet = u128;

/// Some inputs that have been joined.
#[derive(Clone, Copy)]
pub struct Joined {
    pub inputs: InputSet,
    pub rows: f64,
}

struct Edge {
    inputs: InputSet,
    condition: Expr,
    /// If it equates two columns, the set of columns that are all equal to those. A join needs only one edge of a class.
    class: Option<usize>,
}

pub struct JoinGraph<'a> {
    plans: &'a [LogicalPlan],
    edges: Vec<Edge>,
    cardinality: &'a Cardinality<'a>,
    selectivities: RefCell<HashMap<(InputSet, InputSet), Option<f64>>>,
}

impl<'a> JoinGraph<'a> {
    /// Takes the conditions that read several inputs out of `conditions`.
    pub fn new(plans: &'a [LogicalPlan], conditions: &mut Vec<Expr>, cardinality: &'a Cardinality<'a>) -> Self {
        let tables = Vec::from_iter(plans.iter().map(LogicalPlan::tables));
        let inputs_of = |expr: &Expr| -> InputSet {
            (0..plans.len()).filter(|&input| tables[input].are_read_by(expr)).map(|input| 1 << input).sum()
        };
        let edge = |condition: Expr, class| Edge { inputs: inputs_of(&condition), condition, class };
        let mut connecting = Vec::from_iter(conditions.extract_if(.., |own| inputs_of(own).count_ones() > 1));
        let mut edges = Vec::new();
        let classes = if plans.len() <= MAX_SEARCHED_INPUTS { equal_columns(&connecting) } else { Vec::new() };
        for (class, (collation, columns)) in classes.into_iter().enumerate() {
            // Two columns of one input would need a condition between themselves.
            if HashSet::<InputSet>::from_iter(columns.iter().map(inputs_of)).len() < columns.len() {
                continue;
            }
            connecting
                .retain(|own| !equated(own).is_some_and(|(own, [one, _])| own == collation && columns.contains(one)));
            for (index, one) in columns.iter().enumerate() {
                let equality = |other: &Expr| {
                    Expr::test(Test::Compare(Comparison::Equal, collation), vec![one.clone(), other.clone()])
                };
                edges.extend(columns[index + 1..].iter().map(|other| edge(equality(other), Some(class))));
            }
        }
        edges.extend(connecting.into_iter().map(|condition| edge(condition, None)));
        JoinGraph { plans, edges, cardinality, selectivities: RefCell::default() }
    }

    /// The joins in order, each with its larger side first. Of all joins that could come next, it takes the one after which
    /// a greedy order is cheapest.
    pub fn best_order(&self) -> Vec<[InputSet; 2]> {
        let input = |(index, plan): (usize, _)| Joined { inputs: 1 << index, rows: self.cardinality.rows(plan) };
        let (mut open, mut order) = (Vec::from_iter(self.plans.iter().enumerate().map(input)), Vec::new());
        while open.len() > 1 {
            let total_cost = |pair: &[usize; 2]| {
                let mut rest = open.clone();
                let mut cost = self.join(&mut rest, *pair);
                while rest.len() > 1 {
                    let next = self.candidates(&rest)[0];
                    cost += self.join(&mut rest, next);
                }
                cost
            };
            let mut candidates = self.candidates(&open);
            candidates.truncate(if open.len() > MAX_SEARCHED_INPUTS { 1 } else { MAX_SEARCHED_INPUTS });
            let best = match candidates[..] {
                [only] => Some(only),
                _ => candidates.into_iter().min_by(|one, other| total_cost(one).total_cmp(&total_cost(other))),
            };
            let pair = best.expect("there are two inputs");
            let [one, other] = pair.map(|index| open[index]);
            order.push(if one.rows >= other.rows { [one, other] } else { [other, one] }.map(|side| side.inputs));
            self.join(&mut open, pair);
        }
        order
    }

    pub fn conditions(&self, [one, other]: [InputSet; 2]) -> Vec<Expr> {
        self.edges_between(one, other).into_iter().map(|edge| edge.condition.clone()).collect()
    }

    /// The pairs that a condition connects, or without any, all pairs. Those that give the fewest rows come first.
    fn candidates(&self, open: &[Joined]) -> Vec<[usize; 2]> {
        let mut pairs =
            Vec::from_iter((0..open.len()).flat_map(|second| (0..second).map(move |first| [first, second])));
        // The last two need no estimate.
        if open.len() > 2 {
            let is_connected = |pair: &[usize; 2]| self.selectivity(open[pair[0]], open[pair[1]]).is_some();
            if pairs.iter().any(is_connected) {
                pairs.retain(is_connected);
            }
            pairs.sort_by_cached_key(|pair| self.rows(open[pair[0]], open[pair[1]]) as u128);
        }
        pairs
    }

    /// Replaces a pair by its join, and returns what that costs. The last join gives the same rows in any order.
    fn join(&self, open: &mut Vec<Joined>, [first, second]: [usize; 2]) -> f64 {
        let (one, other) = (open[first], open.remove(second));
        let rows = if open.len() > 1 { self.rows(one, other) } else { 0.0 };
        open[first] = Joined { inputs: one.inputs | other.inputs, rows };
        rows + BUILD_COST * one.rows.min(other.rows)
    }

    fn rows(&self, one: Joined, other: Joined) -> f64 {
        (one.rows * other.rows * self.selectivity(one, other).unwrap_or(1.0)).clamp(1.0, 1e30)
    }

    /// `None` if no condition connects the two.
    fn selectivity(&self, one: Joined, other: Joined) -> Option<f64> {
        let estimate = || {
            let mut by_inputs: BTreeMap<InputSet, Vec<Expr>> = BTreeMap::new();
            for edge in self.edges_between(one.inputs, other.inputs) {
                by_inputs.entry(edge.inputs).or_default().push(edge.condition.clone());
            }
            let share = |(inputs, conditions): (InputSet, Vec<Expr>)| match inputs.count_ones() {
                2 => {
                    let [left, right] = [inputs.trailing_zeros(), inputs.ilog2()].map(|bit| &self.plans[bit as usize]);
                    self.cardinality.selectivity(Sides { left, right }, &[], &conditions)
                }
                _ => USUAL_SELECTIVITY,
            };
            by_inputs.into_iter().map(share).reduce(|one, other| one * other)
        };
        *self.selectivities.borrow_mut().entry((one.inputs, other.inputs)).or_insert_with(estimate)
    }

    /// Of each class it takes the edge between the inputs that have most edges, so a compound key stays together.
    fn edges_between(&self, one: InputSet, other: InputSet) -> Vec<&Edge> {
        let connects =
            |edge: &&Edge| edge.inputs & !(one | other) == 0 && edge.inputs & one != 0 && edge.inputs & other != 0;
        let all = Vec::from_iter(self.edges.iter().filter(connects));
        let (mut edges, mut classes) = (all.clone(), HashSet::new());
        edges.sort_by_cached_key(|edge| Reverse(all.iter().filter(|other| other.inputs == edge.inputs).count()));
        edges.retain(|edge| edge.class.is_none_or(|class| classes.insert(class)));
        edges
    }
}

/// The two columns of one type that a condition says are equal.
fn equated(condition: &Expr) -> Option<(Collation, [&Expr; 2])> {
    let (one @ Expr::Column(_), Comparison::Equal, other @ Expr::Column(_), collation) = condition.as_comparison()?
    else {
        return None;
    };
    (one.data_type() == other.data_type()).then_some((collation, [one, other]))
}

/// From `a = b` and `b = c`, the class `a, b, c`. So `a` and `c` can be joined first.
fn equal_columns(conditions: &[Expr]) -> Vec<(Collation, Vec<Expr>)> {
    let mut classes: Vec<(Collation, Vec<Expr>)> = Vec::new();
    for (collation, pair) in conditions.iter().filter_map(equated) {
        let touched =
            classes.extract_if(.., |(own, columns)| *own == collation && pair.iter().any(|end| columns.contains(end)));
        let mut columns = Vec::from_iter(touched.flat_map(|(_, columns)| columns));
        let new = Vec::from_iter(pair.into_iter().filter(|end| !columns.contains(end)).cloned());
        columns.extend(new);
        classes.push((collation, columns));
    }
    classes
}
