//! Orders the inner joins of a query. Of all the inputs that a condition connects, it joins first the two that give the
//! fewest rows, and goes on so with their result among the inputs. The larger of two is on the left, where it probes.

use std::mem::take;

use tenon_model::{Expr, How, Sides};

use crate::cardinality::Cardinality;
use crate::logical::{Join, LogicalPlan, Tables};

pub fn order_joins(plan: &mut LogicalPlan, cardinality: &Cardinality) {
    if !is_movable(plan) {
        return plan.inputs_mut().into_iter().for_each(|input| order_joins(input, cardinality));
    }
    let (mut plans, mut conditions) = (Vec::new(), Vec::new());
    take_apart(take(plan), &mut plans, &mut conditions);
    plans.iter_mut().for_each(|input| order_joins(input, cardinality));
    let input = |plan: LogicalPlan| Input { rows: cardinality.rows(&plan), tables: plan.tables(), plan };
    let mut inputs: Vec<Input> = plans.into_iter().map(input).collect();
    while inputs.len() > 1 {
        let pairs = (0..inputs.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        let costs = pairs.map(|(first, second)| {
            // The last two need no estimate.
            let cost = if inputs.len() == 2 {
                (false, 0.0)
            } else {
                cost(&inputs[first], &inputs[second], &conditions, cardinality)
            };
            (cost, first, second)
        });
        let best = costs.min_by(|(one, ..), (other, ..)| one.0.cmp(&other.0).then(one.1.total_cmp(&other.1)));
        let ((_, rows), first, second) = best.expect("there are two inputs");
        let (other, one) = (inputs.remove(second), inputs.remove(first));
        let tables = one.tables_with(&other);
        let own = conditions.extract_if(.., |condition| tables.give(condition)).collect();
        let (left, right) = if one.rows >= other.rows { (one, other) } else { (other, one) };
        inputs.insert(first, Input { plan: Join::new(How::Inner, left.plan, right.plan, own).into(), tables, rows });
    }
    *plan = inputs.remove(0).plan;
}

struct Input {
    plan: LogicalPlan,
    tables: Tables,
    rows: f64,
}

impl Input {
    fn tables_with(&self, other: &Input) -> Tables {
        Tables([&self.tables.0[..], &other.tables.0].concat())
    }
}

/// Whether no condition connects the two, and the rows that their join gives.
fn cost(one: &Input, other: &Input, conditions: &[Expr], cardinality: &Cardinality) -> (bool, f64) {
    let tables = one.tables_with(other);
    let own = Vec::from_iter(conditions.iter().filter(|condition| tables.give(condition)).cloned());
    let share = cardinality.selectivity(Sides { left: &one.plan, right: &other.plan }, &[], &own);
    (own.is_empty(), (one.rows * other.rows * share).max(1.0))
}

pub fn is_movable(plan: &LogicalPlan) -> bool {
    matches!(plan, LogicalPlan::Join(join) if join.kind == How::Inner && !join.is_fixed && join.takes_all_pairs())
}

fn take_apart(plan: LogicalPlan, inputs: &mut Vec<LogicalPlan>, conditions: &mut Vec<Expr>) {
    match plan {
        LogicalPlan::Join(join) if is_movable(&plan) => {
            take_apart(join.inputs.left, inputs, conditions);
            take_apart(join.inputs.right, inputs, conditions);
            conditions.extend(join.conditions);
        }
        other => inputs.push(other),
    }
}
