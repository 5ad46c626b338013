//! Makes keys of the equalities among a join's conditions. The other conditions of an inner join become a filter above
//! it, so that its hot keys can still be spread.

use std::mem::take;

use super::order_joins::is_movable;
use crate::join_keys::Equality;
use crate::logical::LogicalPlan;

pub fn extract_join_keys(plan: &mut LogicalPlan) {
    let filters_above = is_movable(plan);
    let LogicalPlan::Join(join) = plan else { return };
    let tables = join.tables();
    let equalities = Vec::from_iter(join.conditions.iter().map(|condition| Equality::of(condition, &tables)));
    // Nulls are equal in all parts of a key or in none.
    if join.keys.is_empty() && !join.is_fixed {
        join.nulls_equal = join.as_of.is_none() && equalities.iter().flatten().any(|equality| equality.nulls_equal);
    }
    for (condition, equality) in take(&mut join.conditions).into_iter().zip(equalities) {
        match equality {
            Some(Equality { operands, nulls_equal }) if nulls_equal == join.nulls_equal => join.keys.push(operands),
            Some(Equality { operands, nulls_equal: false }) => {
                join.conditions.push(operands.left.expr.clone().null_test().negated());
                join.keys.push(operands);
            }
            _ => join.conditions.push(condition),
        }
    }
    if filters_above {
        let predicates = take(&mut join.conditions);
        *plan = take(plan).filter(predicates);
    }
}
