//! When a Parquet table is the probe side of all joins and the output is Parquet, its columns need not become cells. They
//! *pass through*: the pipeline only tells the sink which rows it wants, and the sink takes them from the input's pages.
//! A shuffle carries them as columns beside its records.

use tenon_model::{Encoding, Expr, Fragment, OutputColumn, OutputFile, SinkFormat, Strategy, TableFormat};

use crate::logical::{Join, LogicalPlan, TableScan};
use crate::lower::project::can_give;

pub fn pass_through_columns(plan: &mut LogicalPlan) {
    let LogicalPlan::Write { input, output } = plan else { return };
    let OutputFile { format: SinkFormat::Parquet { passed_through, .. }, columns, .. } = output else { return };
    // A shuffle join writes an intermediate result if anything is computed from its rows.
    let writes_result =
        columns.iter().all(|column| can_give(input, &Fragment::Value(column.expr.clone(), Encoding::Stored)));
    if let Some(TableScan { format: TableFormat::Parquet { copyable_columns }, table, scan, .. }) =
        probing_table(input, writes_result)
    {
        let source = |column: &OutputColumn| match &column.expr {
            Expr::Column(column) if column.table == *table && column.index < *copyable_columns => Some(column.index),
            _ => None,
        };
        *passed_through = columns.iter().map(source).collect();
        scan.passes_columns_through = passed_through.iter().any(Option::is_some);
    }
}

/// The table whose rows reach the output without being stored as an intermediate result or in a hash table. Any other
/// output row has nulls for its columns.
fn probing_table(plan: &mut LogicalPlan, is_last: bool) -> Option<&mut TableScan> {
    match plan {
        LogicalPlan::Scan(table) => Some(table),
        LogicalPlan::Join(join) if streams_probe_side(join, is_last) => {
            probing_table(&mut join.inputs[join.strategy.build_side.other()], false)
        }
        _ => None,
    }
}

fn streams_probe_side(join: &Join, is_last: bool) -> bool {
    let (build_side, probe_side) = (join.strategy.build_side, join.strategy.build_side.other());
    let probes_with_table = matches!(join.inputs[probe_side], LogicalPlan::Scan(_));
    let fills_probe_columns = join.fill.is_some() && join.kind.keeps_unmatched(build_side);
    !fills_probe_columns
        && match join.strategy.distribution {
            // Checking the keys of rows that are already joined takes a stage of its own.
            Strategy::Broadcast => probes_with_table || !join.checks.unique[probe_side],
            // An as-of join may have to sort the records of a large key.
            Strategy::Shuffle => probes_with_table && is_last && join.as_of.is_none(),
        }
}
