//! Puts the inner joins of a query in the order that its [`JoinGraph`] finds. The larger of two inputs is on the left, where
//! it probes.

use std::collections::HashMap;
use std::mem::take;

use tenon_model::{Expr, How};

use crate::cardinality::Cardinality;
use crate::join_graph::{InputSet, JoinGraph};
use crate::logical::{Join, LogicalPlan};

pub fn order_joins(plan: &mut LogicalPlan, cardinality: &Cardinality) {
    if !is_movable(plan) {
        return plan.inputs_mut().into_iter().for_each(|input| order_joins(input, cardinality));
    }
    let (mut plans, mut conditions) = (Vec::new(), Vec::new());
    take_apart(take(plan), &mut plans, &mut conditions);
    plans.iter_mut().for_each(|input| order_joins(input, cardinality));
    let graph = JoinGraph::new(&plans, &mut conditions, cardinality);
    let joins = Vec::from_iter(graph.best_order().into_iter().map(|sides| (sides, graph.conditions(sides))));
    let mut joined: HashMap<InputSet, LogicalPlan> = (0..).map(|index| 1 << index).zip(plans).collect();
    for (sides, own) in joins {
        let [left, right] = sides.map(|side| joined.remove(&side).expect("each input is joined once"));
        joined.insert(sides[0] | sides[1], Join::new(How::Inner, left, right, own).into());
    }
    *plan = joined.into_values().next().expect("one join is left").filter(conditions);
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
