//! Finds the keys among a join's conditions: the equalities of something on the left with something on the right.

use tenon_model::{Comparison, Expr, ScalarFunction, Sides, Test};

use crate::logical::{KeyExpr, Tables};

pub struct Equality {
    pub operands: Sides<KeyExpr>,
    pub nulls_equal: bool,
}

impl Equality {
    pub fn of(condition: &Expr, tables: &Sides<Tables>) -> Option<Equality> {
        if let Expr::Apply(ScalarFunction::Test(Test::Or), parts, _) = condition
            && let Some((one, Comparison::Equal, other, _)) = parts.first()?.as_comparison()
            && *condition == or_both_null(parts[0].clone(), [one, other])
        {
            return Equality::of(&parts[0], tables).map(|equality| Equality { nulls_equal: true, ..equality });
        }
        let (one, Comparison::Equal, other, collation) = condition.as_comparison()? else { return None };
        let is_of = |tables: &Tables, expr: &Expr| tables.give(expr) && tables.are_read_by(expr);
        let mut orders = [[one, other], [other, one]].into_iter();
        let operands = orders.find(|[left, right]| is_of(&tables.left, left) && is_of(&tables.right, right))?;
        let [left, right] = operands.map(|expr| KeyExpr { expr: expr.clone(), collation });
        Some(Equality { operands: Sides { left, right }, nulls_equal: false })
    }
}

/// `IS NOT DISTINCT FROM`, except that it is null where only one operand is.
pub fn or_both_null(equality: Expr, operands: [&Expr; 2]) -> Expr {
    Expr::test(
        Test::Or,
        vec![equality, Expr::test(Test::And, operands.map(|operand| operand.clone().null_test()).into())],
    )
}
