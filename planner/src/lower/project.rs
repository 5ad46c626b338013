//! Lowers what must be computed from records: a filter above a join, or a value that reads both of its sides.
//!
//! The input is asked for whatever it can give as it is wanted, such as finished cells. Of everything else it is asked
//! only for the columns, as stored values.

use tenon_model::{
    ColumnRef, DataType, Encoding, ExactFunction, Expr, Fragment, Project, Projection, Result, Role, ScalarFunction,
    Scan, Side, Sides, Test, TypedColumn,
};

use super::templates::{Origin, RequiredFields, template};
use crate::logical::LogicalPlan;

/// Whether the node can have a fragment made below it, or make it itself.
pub fn can_give(plan: &LogicalPlan, fragment: &Fragment) -> bool {
    match (plan, fragment) {
        (LogicalPlan::Scan(_) | LogicalPlan::Union { .. } | LogicalPlan::Filter { .. }, _) => true,
        (_, Fragment::GroupKey) => false,
        (LogicalPlan::Join(join), Fragment::Value(expr, _)) => is_plain(expr, join.is_fixed),
        (&LogicalPlan::Group { rank_table: Some(table), .. }, Fragment::Value(expr, encoding)) => {
            is_plain(expr, false) && (fragment.table() != Some(table) || *encoding == Encoding::Stored)
        }
        _ => true,
    }
}

pub fn can_give_all(plan: &LogicalPlan, wanted: &Projection) -> bool {
    // Only what can evaluate expressions for the next operator can give it values beside the records.
    let needs_evaluation = !wanted.columns.is_empty() || !wanted.maximized.is_empty();
    wanted.fields.iter().flatten().all(|fragment| can_give(plan, fragment))
        && (!needs_evaluation || can_give(plan, &Fragment::GroupKey))
}

/// Whether an expression is one column, and null where that is. Only `with_rules` may it find a bad row.
pub fn is_plain(expr: &Expr, with_rules: bool) -> bool {
    match expr {
        Expr::Literal(..) | Expr::Null(_) | Expr::Apply(..) => false,
        Expr::Call(..) | Expr::Cast(..) if !with_rules => false,
        _ => expr.arguments().into_iter().all(|argument| is_plain(argument, with_rules)),
    }
}

pub struct LoweredProject {
    pub project: Project,
    /// What it needs of its input.
    pub input: Projection,
    /// Parts of its expressions that read one table, and are computed for every row.
    pub checks: Vec<Expr>,
}

pub fn lower_project(
    input: &LogicalPlan,
    predicates: &[Expr],
    wanted: &Projection,
    output: Option<Role>,
) -> Result<LoweredProject> {
    let is_computed = |fragment: &Fragment| !can_give(input, fragment);
    let needs_key = wanted.fields.iter().flatten().any(|fragment| *fragment == Fragment::GroupKey);
    let computed_key = if needs_key { wanted.fields[0].clone() } else { Vec::new() };
    let mut required =
        Sides { left: RequiredFields::new(Vec::new(), Some(input)), right: RequiredFields::new(computed_key, None) };
    let template = template(wanted, output, &mut required, |fragment| {
        Ok(match fragment {
            Fragment::Literal(bytes) => Origin::Fixed(bytes.clone()),
            _ => Origin::Input(if is_computed(fragment) { Side::Right } else { Side::Left }, fragment.clone()),
        })
    })?;
    let Sides { left: mut given, right: computed } = required;
    let projection =
        Projection { fields: computed.into_projection(false).fields, nullable_key: false, ..wanted.clone() };
    let mut checks = Vec::new();
    for column in &projection.columns {
        if let TypedColumn::Addends(text) = column {
            checks.push(Expr::Apply(ScalarFunction::Exact(ExactFunction::Read), vec![text.clone()], DataType::Number));
        }
    }
    let scan = Scan { predicates: predicates.to_vec(), projection, ..Scan::default() };
    let checks = checks.iter().chain(scan.expressions()).flat_map(unconditional_parts).cloned().collect();
    let is_needed = needs_key || scan.expressions().next().is_some();
    let evaluation = is_needed.then(|| reading_stored_fields(scan, &mut given));
    Ok(LoweredProject {
        project: Project { counted_as: None, evaluation, template },
        input: given.into_projection(false),
        checks,
    })
}

/// Makes `scan` one of records, and adds a stored field to `required` for each column that it reads.
pub fn reading_stored_fields(mut scan: Scan, required: &mut RequiredFields) -> Scan {
    let mut stored = |part: &Expr| {
        let (value, origin) = match part {
            Expr::Column(column) => (part.clone(), column.origin),
            Expr::JoinKey { .. } => (part.clone().cast(part.data_type()), None),
            _ => return None,
        };
        let index = required.require(vec![Fragment::Value(value, Encoding::Stored)]);
        Some(Expr::Column(ColumnRef { table: 0, index, name: part.to_string(), data_type: part.data_type(), origin }))
    };
    for expr in scan.predicates.iter_mut().chain(scan.projection.expressions_mut()) {
        *expr = expr.rewrite(&mut stored);
    }
    Scan { passes_columns_through: true, ..scan }
}

fn unconditional_parts(expr: &Expr) -> Vec<&Expr> {
    let columns = expr.columns();
    match expr {
        _ if columns.is_empty() || is_plain(expr, false) => Vec::new(),
        Expr::Apply(ScalarFunction::Case | ScalarFunction::Test(Test::And | Test::Or), parts, _) => {
            unconditional_parts(&parts[0])
        }
        _ if columns.iter().all(|column| column.table == columns[0].table) => vec![expr],
        _ => expr.arguments().into_iter().flat_map(unconditional_parts).collect(),
    }
}
