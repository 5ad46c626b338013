//! What must hold before a job may publish, and errors that point at lines.

use tenon_engine::{Inspected, LineCounter, Store};
use tenon_model::{Failure, JoinSpec, Place, Result, Side, Sides, Tally, counted, grouped, show_key};

pub fn judge(spec: &JoinSpec, tally: &Tally) -> Result<()> {
    let counts = tally.counts;
    for side in Side::BOTH {
        if !counts[side].balance() {
            let counts = counts[side];
            return Err(Failure::io(format!(
                "the {side} rows do not add up ({counts:?}); this is a fault in Tenon, please report it"
            )));
        }
    }
    for side in Side::BOTH.into_iter().filter(|&side| spec.checks.require_match[side]) {
        if let Some((position, key)) = &tally.evidence.first_unmatched[side] {
            let key = key.as_deref().map_or("a null key".to_owned(), |key| format!("the key {}", show_key(key)));
            let rows = counted(counts[side].without_partner(), &format!("such {side} row"));
            let cause =
                format!("{key} has no partner on the {} side, which --require-match forbids ({rows})", side.other());
            return Err(Failure::data(cause).at(side, *position));
        }
    }
    let guards = [
        (
            "--max-rejected",
            spec.checks.max_rejected,
            "rows were skipped",
            counts.left.rejected + counts.right.rejected,
            counts.left.read + counts.right.read,
        ),
        (
            "--max-unmatched",
            spec.checks.max_unmatched,
            "left rows have no partner",
            counts.left.without_partner(),
            counts.left.read,
        ),
    ];
    for (option, allowance, fate, rows, out_of) in guards {
        if let Some(allowance) = allowance.filter(|allowance| !allowance.allows(rows, out_of)) {
            let (rows, out_of) = (grouped(rows), grouped(out_of));
            return Err(Failure::data(format!(
                "{rows} of {out_of} {fate}, more than {option} {allowance} allows; nothing was published"
            )));
        }
    }
    Ok(())
}

/// Replaces byte offsets by lines, where the files can still be read.
pub fn with_line_numbers(mut failure: Failure, store: &Store, inputs: &Sides<Inspected>) -> Failure {
    for place in &mut failure.places {
        if let Place::Offset { side, position } = *place
            && let Some(file) = inputs[side].files.get(position.file())
            && let Ok(mut lines) = LineCounter::open(store, file)
        {
            *place = Place::Line { file: file.stored.name.clone(), line: lines.line_at(position.offset()) };
        }
    }
    failure
}
