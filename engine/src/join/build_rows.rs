//! Counts and writes the build side's own rows, once every probe row that could match them has been seen.

use tenon_model::{Counts, HashJoin, MatchBitmap, Outcome, Result, Side};

use super::materialize::Materializer;
use crate::hash_table::table::{BuildRow, JoinHashTable};
use crate::pipeline::{Downstream, Pipeline, ThreadState};
use crate::record::hash_key;
use crate::sequencer::Sequencer;
use crate::thread_pool::ThreadPool;

/// How other programs spell null. When these match, someone has probably forgotten to declare them as null.
const NULL_LOOKALIKES: [&[u8]; 3] = [b"\\N", b"NULL", b"null"];

pub fn emit_build_rows(
    materializer: &Materializer,
    table: &JoinHashTable,
    matches: &MatchBitmap,
    pipeline: &Pipeline,
    pool: ThreadPool,
) -> Result<Outcome> {
    let join = materializer.join;
    let side = join.build_side;
    let mut counts = Counts { matched: matches.count_matched(), ..table.counts };
    let without_partner = table.rows as u64 - counts.matched - counts.superseded;
    let needs_unmatched_rows = !join.unmatched[side].is_empty() || join.build_input().position_field.is_some();
    let mut outcome = if side == Side::Left || join.count_hits || needs_unmatched_rows && without_partner > 0 {
        // The rows with a null key are counted again below, with the others that have no partner.
        counts.null_key = 0;
        let sequencer = Sequencer::default();
        let threads = pool.for_each(
            &table.chunks,
            || pipeline.for_thread(&sequencer),
            |thread, chunk, number| {
                thread.process(number, |downstream| {
                    table.visit(chunk, |row| emit_row(materializer, table, matches, row, downstream))
                })
            },
        )?;
        ThreadState::finish_all(threads, pool.control)?
    } else {
        counts.unmatched = without_partner - counts.null_key;
        Outcome::default()
    };

    let own = outcome.metrics.operator(join.id);
    own.counts[side] += counts;
    for key in NULL_LOOKALIKES {
        if table.find(key).is_some_and(|slot| matches.matched(table.number_at(table.first_row(slot)))) {
            own.diagnostics.null_lookalike.add(hash_key(key), key, 1);
        }
    }
    Ok(outcome)
}

fn emit_row(
    materializer: &Materializer,
    table: &JoinHashTable,
    matches: &MatchBitmap,
    BuildRow { number, record, .. }: BuildRow,
    downstream: &mut Downstream,
) -> Result<()> {
    let join = materializer.join;
    let key = record.key().unwrap_or_default();
    if !matches.matched(number) {
        return materializer.write_unmatched(join.build_side, hash_key(key), record, downstream);
    }
    if matches.hits(number) > 0 {
        downstream.counts(join.id).diagnostics.note_hot(rows_of_key(join, table, key, matches.hits(number)), key);
    }
    if join.build_side == Side::Right {
        return Ok(());
    }
    if join.pair.is_some() && matches.matched_again(number) {
        materializer.note_multiplied(hash_key(key), record, downstream);
    }
    materializer.matched_left.iter().try_for_each(|template| downstream.emit_one(template, record))
}

/// How many rows a key gives, or for a join without pairs, how many left rows have it.
fn rows_of_key(join: &HashJoin, table: &JoinHashTable, key: &[u8], hits: u64) -> u64 {
    let build_rows = table.find(key).map_or(1, |slot| 1 + table.later_rows(slot).len() as u64);
    match join.build_side {
        _ if join.pair.is_some() => hits * build_rows,
        Side::Left => build_rows,
        Side::Right => hits,
    }
}
