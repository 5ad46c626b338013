//! When a Parquet table is the probe side of all joins and the output is Parquet, its columns need not be decoded. They
//! *pass through*: the pipeline only tells the sink which rows it wants, and the sink takes them from the input's pages.

use tenon_model::{Expr, OutputColumn, OutputFile, Side, SinkFormat, Strategy, TableFormat};

use crate::logical::{Join, LogicalPlan, TableScan};

pub fn pass_through_columns(plan: &mut LogicalPlan) {
    let LogicalPlan::Write { input, output } = plan else { return };
    let OutputFile { format: SinkFormat::Parquet { passed_through, .. }, columns, .. } = output else { return };
    if let Some(TableScan { format: TableFormat::Parquet { copyable_columns }, scan }) = streamed_table(input) {
        let source = |column: &OutputColumn| match &column.expr {
            Expr::Column(column) if column.table == scan.table && column.index < *copyable_columns => {
                Some(column.index)
            }
            _ => None,
        };
        *passed_through = columns.iter().map(source).collect();
    }
}

/// The table whose rows go from its scan to the output in one stage. Any other output row has nulls for its columns.
fn streamed_table(plan: &LogicalPlan) -> Option<&TableScan> {
    match plan {
        LogicalPlan::Scan(table) => Some(table),
        LogicalPlan::Join(join) if is_streamed(join) => streamed_table(&join.inputs[join.strategy.build_side.other()]),
        _ => None,
    }
}

fn is_streamed(join: &Join) -> bool {
    let fills_probe_columns = join.fill.is_some() && join.kind.keeps_unmatched(join.strategy.build_side);
    // Checking the keys of rows that are already joined takes a stage of its own.
    let checks_joined_rows = join.checks.unique[Side::Left] && !matches!(join.inputs.left, LogicalPlan::Scan(_));
    join.strategy.distribution == Strategy::Broadcast && !fills_probe_columns && !checks_joined_rows
}
