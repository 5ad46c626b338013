//! Moves each predicate as far down as it can go, so that rows which fail are dropped before their other columns are
//! read. On the way it makes outer joins inner ones where a predicate would drop their unmatched rows anyway.

use std::mem::take;

use tenon_model::{Comparison, Expr, How, Multiple, ScalarFunction, Side, Sides, Test};

use crate::logical::{Join, LogicalPlan, Tables, substitute};

pub fn push_down_filters(plan: &mut LogicalPlan) {
    *plan = with_predicates(take(plan), Vec::new());
}

/// The plan, filtered by `predicates` after its own.
fn with_predicates(mut plan: LogicalPlan, mut predicates: Vec<Expr>) -> LogicalPlan {
    let mut pushed = vec![Vec::new(); plan.inputs().len()];
    match &mut plan {
        LogicalPlan::Filter { input, predicates: own } => {
            return with_predicates(take(input), take(own).into_iter().flat_map(conjuncts).chain(predicates).collect());
        }
        LogicalPlan::Scan(table) => table.scan.predicates.append(&mut predicates),
        LogicalPlan::Union { table, branches } => {
            let inside = |columns: &[Expr]| predicates.iter().map(|own| substitute(own, *table, columns)).collect();
            pushed = branches.iter().map(|(_, columns)| inside(columns)).collect();
            predicates.clear();
        }
        LogicalPlan::Join(join) => {
            let Sides { left, right } = through_join(join, &mut predicates);
            pushed = vec![left, right];
        }
        LogicalPlan::Aggregate { grouping, calls, having, .. } => {
            let key_of = |index: usize| {
                let key = &grouping.keys[index.checked_sub(calls.len())?];
                // The rows of a group may spell another key in different ways.
                matches!(&key.expr, Expr::Column(column) if column.data_type == key.result_type() && !column.data_type.is_float())
                    .then(|| key.expr.clone())
            };
            for predicate in predicates.drain(..) {
                let columns = predicate.columns();
                if !columns.is_empty() && columns.iter().all(|column| key_of(column.index).is_some()) {
                    pushed[0].push(
                        predicate
                            .rewrite(&mut |part| if let Expr::Column(own) = part { key_of(own.index) } else { None }),
                    );
                } else {
                    having.push(predicate);
                }
            }
        }
        LogicalPlan::Group { rows, rank_table: Some(table), .. } => {
            rows.count =
                predicates.iter().filter_map(|predicate| highest_rank(predicate, *table)).chain(rows.count).min();
        }
        _ => {}
    }
    for (input, predicates) in plan.inputs_mut().into_iter().zip(pushed) {
        *input = with_predicates(take(input), predicates);
    }
    plan.filter(predicates)
}

/// Takes what can be tested below the join out of its conditions and out of `above`.
fn through_join(join: &mut Join, above: &mut Vec<Expr>) -> Sides<Vec<Expr>> {
    let (tables, mut pushed) = (join.tables(), Sides::<Vec<Expr>>::default());
    if !join.is_fixed {
        if join.kind.writes_pairs() && join.multiple == Multiple::All {
            let keeps = |side: Side| {
                join.kind.keeps_unmatched(side)
                    && !above.iter().any(|predicate| rejects_nulls(predicate, &tables[side.other()]))
            };
            join.kind = [[How::Inner, How::Right], [How::Left, How::Full]][usize::from(keeps(Side::Left))]
                [usize::from(keeps(Side::Right))];
        }
        join.conditions = take(&mut join.conditions).into_iter().flat_map(conjuncts).collect();
        if join.kind == How::Inner && join.takes_all_pairs() {
            join.conditions.append(above);
        }
        for side in Side::BOTH.into_iter().filter(|&side| !join.kind.keeps_unmatched(side)) {
            pushed[side] = take_for(&tables[side], &mut join.conditions);
        }
    }
    for side in Side::BOTH {
        let picks_from_it = side == Side::Right && !(join.takes_all_pairs() && join.kind.writes_pairs());
        let may_be_missing = join.kind.writes_pairs() && join.kind.keeps_unmatched(side.other());
        if !picks_from_it && !may_be_missing && !join.watches_rows() {
            pushed[side].extend(take_for(&tables[side], above));
        }
    }
    pushed
}

/// Takes the predicates that read only `tables`, and adds what the others imply for them.
fn take_for(tables: &Tables, predicates: &mut Vec<Expr>) -> Vec<Expr> {
    let mut taken: Vec<Expr> = predicates.extract_if(.., |predicate| tables.give(predicate)).collect();
    // `(a.x = 1 and b.y = 2) or (a.x = 3 and b.y = 4)` implies `a.x = 1 or a.x = 3`.
    for predicate in predicates.iter() {
        let own_part = |branch: Expr| {
            let parts = Vec::from_iter(branch.split(&Test::And).into_iter().filter(|part| tables.give(part)));
            (!parts.is_empty()).then(|| Expr::connect(Test::And, parts))
        };
        let branches: Option<Vec<Expr>> = predicate.clone().split(&Test::Or).into_iter().map(own_part).collect();
        taken.extend(branches.map(|branches| Expr::connect(Test::Or, branches)).into_iter().flat_map(conjuncts));
    }
    taken
}

/// Splits a predicate at `AND`. `(k and a) or (k and b)` gives `k` and `a or b`, since `k` may be a join's key.
fn conjuncts(predicate: Expr) -> Vec<Expr> {
    match predicate {
        Expr::Apply(ScalarFunction::Test(Test::And), parts, _) => parts.into_iter().flat_map(conjuncts).collect(),
        // `x IS TRUE` keeps the same rows as `x`.
        Expr::Apply(ScalarFunction::Case, mut parts, _) if parts[1..] == [Expr::TRUE, Expr::TRUE, Expr::FALSE] => {
            conjuncts(parts.remove(0))
        }
        Expr::Apply(ScalarFunction::Test(Test::Or), branches, _) if branches.len() > 1 => {
            let mut branches = Vec::from_iter(branches.into_iter().map(|branch| branch.split(&Test::And)));
            let mut common = branches[0].clone();
            common.retain(|part| branches.iter().all(|branch| branch.contains(part)));
            branches.iter_mut().for_each(|branch| branch.retain(|part| !common.contains(part)));
            if branches.iter().all(|branch| !branch.is_empty()) {
                common
                    .push(Expr::connect(Test::Or, branches.into_iter().map(|branch| Expr::connect(Test::And, branch))));
            }
            common
        }
        other => vec![other],
    }
}

/// Whether the predicate fails every row in which all columns of `tables` are null.
fn rejects_nulls(predicate: &Expr, tables: &Tables) -> bool {
    match predicate {
        Expr::Apply(ScalarFunction::Test(Test::And), parts, _) => parts.iter().any(|part| rejects_nulls(part, tables)),
        Expr::Apply(ScalarFunction::Test(Test::Or), parts, _) => parts.iter().all(|part| rejects_nulls(part, tables)),
        Expr::Apply(ScalarFunction::Test(Test::Not), parts, _)
            if let Expr::Apply(ScalarFunction::Test(Test::IsNull), tested, _) = &parts[0] =>
        {
            is_null_without(&tested[0], tables)
        }
        _ => is_null_without(predicate, tables),
    }
}

fn is_null_without(expr: &Expr, tables: &Tables) -> bool {
    match expr {
        Expr::Column(_) => tables.give(expr),
        Expr::Apply(
            ScalarFunction::Case | ScalarFunction::Test(Test::And | Test::Or | Test::IsNull | Test::IsEmpty),
            ..,
        )
        | Expr::JoinKey { .. } => false,
        _ => expr.arguments().into_iter().any(|argument| is_null_without(argument, tables)),
    }
}

/// For `rank <= 3` it is 3.
fn highest_rank(predicate: &Expr, rank_table: usize) -> Option<u64> {
    let (Expr::Column(column), comparison, Expr::Literal(bound, _), _) = predicate.as_comparison()? else {
        return None;
    };
    let bound: u64 = bound.parse().ok().filter(|_| column.table == rank_table)?;
    match comparison {
        Comparison::Equal | Comparison::LessOrEqual => Some(bound),
        Comparison::Less => Some(bound.saturating_sub(1)),
        _ => None,
    }
}
