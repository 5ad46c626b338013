//! What must hold before a job may publish, and errors that point at lines.

use tenon_formats::{Inspected, Locator, first_row};
use tenon_model::{
    Account, Allowance, BadRows, Collation, Counts, Expr, Failure, FileSource, JobSpec, OperatorCounts, Place,
    Position, Remedy, Result, Side, Stage, StageGraph, TaskMetrics, Test, counted, grouped, quoted,
};
use tenon_scalar::show_key;
use tenon_storage::Store;

pub fn judge(spec: &JobSpec, accounts: &[Account], metrics: &mut TaskMetrics) -> Result<()> {
    if let Some(counts) = metrics
        .operators
        .iter()
        .flat_map(|account| Side::BOTH.map(|side| account.counts[side]))
        .find(|counts| !counts.balance())
    {
        return Err(Failure::io(format!(
            "the rows do not add up ({counts:?}); this is a fault in Tenon, please report it"
        )));
    }
    let is_join = !spec.joins().is_empty();
    for (table, allowance) in spec.tables.iter().map(|table| table.max_rejected).enumerate() {
        let covered = match table {
            0 if is_join => 0..2,
            0 => 0..spec.tables.len(),
            _ => table..table + 1,
        };
        let mut all = Counts::default();
        for account in accounts.iter().filter(|account| account.table.is_some_and(|table| covered.contains(&table))) {
            all += account.counts(metrics).counts;
        }
        guard("--max-rejected", allowance, all.rejected, all.read, "rows were skipped")?;
    }
    for (index, join) in spec.joins().iter().enumerate() {
        let OperatorCounts { counts, diagnostics } = metrics.operator(index);
        for side in Side::BOTH.into_iter().filter(|&side| join.checks.require_match[side]) {
            if let Some((position, key)) = &diagnostics.first_unmatched[side] {
                let key = key.as_deref().map_or("a null key".to_owned(), |key| format!("the key {}", show_key(key)));
                let rows = counted(counts[side].without_partner(), &format!("such {side} row"));
                let cause = format!(
                    "{key} has no partner on the {} side, which --require-match forbids ({rows})",
                    side.other()
                );
                return Err(Failure::data(cause).at(if side == Side::Left { 0 } else { index + 1 }, *position));
            }
        }
        guard(
            "--max-unmatched",
            join.checks.max_unmatched,
            counts.left.without_partner(),
            counts.left.read,
            "left rows have no partner",
        )?;
    }
    Ok(())
}

/// A word sorts after every number, so one that means null would be taken for the greatest value.
pub fn check_null_words(metrics: &TaskMetrics) -> Result<()> {
    let misplaced = metrics.null_words.iter().filter_map(|watch| Some((watch.misplaced_word()?, watch.column)));
    let Some(((position, word), column)) = misplaced.min() else {
        return Ok(());
    };
    let cause = format!("{} stands among numbers or dates, and would count as greater than all of them", quoted(word));
    let mut failure = Failure::data(cause).with_remedy(Remedy::DeclareNull(word.clone()));
    failure.places.extend(column.map(|column| match *position {
        Position::NONE => Place::Value { column, value: word.clone() },
        position => Place::Offset { table: column.table, position },
    }));
    Err(failure)
}

fn guard(option: &str, allowance: Option<Allowance>, rows: u64, out_of: u64, fate: &str) -> Result<()> {
    allowance.filter(|allowance| !allowance.allows(rows, out_of)).map_or(Ok(()), |allowance| {
        Err(Failure::data(format!(
            "{} of {} {fate}, more than {option} {allowance} allows; nothing was published",
            grouped(rows),
            grouped(out_of)
        )))
    })
}

/// Replaces each value by the first row that holds it, among those that its table's scan keeps.
pub fn with_offsets(mut failure: Failure, graph: &StageGraph, store: &Store, tables: &[Inspected]) -> Failure {
    let mut skips_bad_rows = false;
    let offset_of = |place: Place| {
        let Place::Value { column, value } = place else { return Some(place) };
        let mut scans = graph.stages.iter().flat_map(Stage::file_sources).map(FileSource::scan);
        let mut scan = scans
            .find(|scan| {
                scan.writes_rejects && scan.table == column.table && scan.columns_read().contains(&column.index)
            })?
            .into_owned();
        skips_bad_rows |= scan.bad_rows == BadRows::Skip;
        let stored = scan.expressions().flat_map(Expr::columns).find(|own| own.index == column.index)?.clone();
        scan.predicates.push(Expr::test(Test::In(vec![value], Collation::Bytes), vec![Expr::Column(stored)]));
        Some(Place::Offset { table: column.table, position: first_row(store, &scan, &tables[column.table].files)? })
    };
    failure.places = failure.places.into_iter().filter_map(offset_of).collect();
    if skips_bad_rows && failure.remedy == Some(Remedy::FixOrSkipRow) {
        return failure.with_remedy(Remedy::FixOrFilterRow);
    }
    failure
}

/// Replaces offsets by lines, where the files can still be read.
pub fn with_line_numbers(mut failure: Failure, store: &Store, tables: &[Inspected]) -> Failure {
    for place in &mut failure.places {
        if let Place::Offset { table, position } = *place
            && let Some(file) = tables.get(table).and_then(|table| table.files.get(position.file()))
            && let Ok(mut locator) = Locator::open(store, file)
        {
            *place = locator.place_at(position.offset());
        }
    }
    failure
}
