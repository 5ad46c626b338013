//! What a user should know about a join that went through: why keys missed, and which ones multiplied rows.

use tenon_model::{Collation, Encoding, Fragment, HotKey, OperatorCounts, Result, Scan, StageGraph, counted};
use tenon_scalar::show_key;

use super::driver::Driver;
use super::near_misses::find_near_misses;

pub fn add_hints(run: &mut Driver, graph: &StageGraph) -> Result<()> {
    let (mut hints, mut hottest) = (Vec::new(), Vec::new());
    for (index, join) in run.spec.joins().iter().enumerate() {
        let OperatorCounts { counts, diagnostics } = run.results.metrics.operator(index);
        let (unmatched, first_hint) = (counts.left.unmatched, hints.len());
        // The rows that an as-of join misses mostly have the right key and the wrong time.
        if let Some(scan) =
            graph.scan_of(index + 1).filter(|scan| unmatched > 0 && join.as_of.is_none() && has_spelling(scan))
        {
            let (right, files) = (scan.keys_only(), &run.sampler.tables[index + 1].files);
            for miss in find_near_misses(&run.runner.store, &right, files, &diagnostics.misses)? {
                let rows = counted(two_figures(miss.share * unmatched as f64).min(unmatched), "unmatched left row");
                let [left, right] = miss.example;
                hints.push(format!("about {rows} would match with {} ({left} and {right})", miss.options));
            }
        }
        if diagnostics.multiplied_rows > 0 {
            let example =
                diagnostics.multiplied.example().map(|key| format!(" (such as {})", show_key(key))).unwrap_or_default();
            let rows = counted(diagnostics.multiplied_rows, "left row");
            hints.push(format!(
                "{rows} matched more than once{example}; --multiple first keeps one partner, --validate m:1 refuses"
            ));
        }
        if let Some(key) = diagnostics.null_lookalike.example().map(String::from_utf8_lossy) {
            hints.push(format!("the key \"{key}\" matched as text; if it means null, add --null '{key}'"));
        }
        if run.spec.tables.len() > 2 {
            hints[first_hint..].iter_mut().for_each(|hint| *hint = format!("{}: {hint}", run.spec.label(index + 1)));
        }
        hottest = diagnostics.hottest.iter().map(|(rows, key)| HotKey { key: show_key(key), rows: *rows }).collect();
    }
    run.handle.report(|report| (report.hints, report.hottest_keys) = (hints, hottest));
    Ok(())
}

/// Whether any part of the scan's key is compared as text. No way of spelling a value would make it match otherwise.
fn has_spelling(scan: &Scan) -> bool {
    let is_text = |part: &Fragment| matches!(part, Fragment::Value(_, Encoding::Key(collation)) if !matches!(collation, Collation::Ordinal(_)));
    scan.projection.fields[0].iter().any(is_text)
}

/// An estimate should not look exact.
fn two_figures(estimate: f64) -> u64 {
    let unit = 10u64.pow((estimate.max(1.0) as u64).ilog10().saturating_sub(1));
    (estimate / unit as f64).round().max(1.0) as u64 * unit
}
