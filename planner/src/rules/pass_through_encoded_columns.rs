//! When a Parquet table is the probe side of all joins and the output is Parquet, its columns need not be decoded.
//! Each row then carries only its number, and the sink *borrows* the columns from the input's row group.

use tenon_model::{Expr, OutputColumn, OutputFile, Side, SinkFormat, TableFormat};

use crate::logical::{Join, LogicalPlan, TableScan};

pub fn pass_through_encoded_columns(plan: &mut LogicalPlan) {
    let LogicalPlan::Write { input, output: OutputFile { format: SinkFormat::Parquet { borrowed, .. }, columns, .. } } =
        plan
    else {
        return;
    };
    // Every output row must come from a row of the first table, in one stage. Checking the keys of rows that are
    // already joined takes a stage of its own.
    let is_one_pipeline =
        |join: &Join| !join.kind.keeps_unmatched(Side::Right) && (join.id == 0 || !join.checks.unique.left);
    if let Some(TableScan { format: TableFormat::Parquet { copyable_columns }, scan }) = input.scans().next()
        && input.keeps_left_order()
        && input.joins().all(is_one_pipeline)
    {
        let source = |column: &OutputColumn| match &column.expr {
            Expr::Column(column) if column.table == scan.table && column.index < *copyable_columns => {
                Some(column.index)
            }
            _ => None,
        };
        *borrowed = columns.iter().map(source).collect();
    }
}
