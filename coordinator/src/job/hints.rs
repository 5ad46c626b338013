//! What a user should know about a join that went through: why keys missed, and which ones multiplied rows.

use tenon_engine::find_near_misses;
use tenon_model::{HotKey, Result, Side, counted, show_key};

use super::Run;

pub(super) fn add(run: &Run) -> Result<()> {
    let (evidence, unmatched) = (&run.tally.evidence, run.tally.counts.left.unmatched);
    let mut hints = Vec::new();
    if unmatched > 0 {
        let (right, files) = (run.planner.key_scan(Side::Right), &run.planner.inputs.right.files);
        for miss in find_near_misses(&run.site.store, &right, files, &evidence.misses)? {
            let rows = counted(two_figures(miss.share * unmatched as f64).min(unmatched), "unmatched left row");
            let [left, right] = miss.example;
            hints.push(format!("about {rows} would match with {} ({left} and {right})", miss.options));
        }
    }
    if evidence.multiplied_rows > 0 {
        let example =
            evidence.multiplied.example().map(|key| format!(" (such as {})", show_key(key))).unwrap_or_default();
        let rows = counted(evidence.multiplied_rows, "left row");
        hints.push(format!(
            "{rows} matched more than once{example}; --multiple first keeps one partner, --validate m:1 refuses"
        ));
    }
    if let Some(key) = evidence.null_lookalike.example().map(String::from_utf8_lossy) {
        hints.push(format!("the key \"{key}\" matched as text; if it means null, add --null '{key}'"));
    }
    let hottest = evidence.hottest.iter().map(|(rows, key)| HotKey { key: show_key(key), rows: *rows }).collect();
    run.handle.status.send_modify(|status| (status.report.hints, status.report.hottest_keys) = (hints, hottest));
    Ok(())
}

/// An estimate should not look exact.
fn two_figures(estimate: f64) -> u64 {
    let unit = 10u64.pow((estimate.max(1.0) as u64).ilog10().saturating_sub(1));
    (estimate / unit as f64).round().max(1.0) as u64 * unit
}
