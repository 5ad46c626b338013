//! Skips the row groups that the statistics in the footer rule out, and counts their rows from there.

use arrow_array::ArrayRef;
use parquet::file::statistics::Statistics;
use tenon_engine::Pruner;
use tenon_model::Counts;

use super::pages::{Physical, Values};
use super::row_group::RowGroup;

/// What reading the row group would count, if none of its rows would come to anything.
pub fn skipped_counts(group: &RowGroup, pruner: &Pruner) -> Option<Counts> {
    let (rows, bounds) = (group.rows() as u64, |column| bounds(group, column));
    if pruner.filters_out_all(bounds) {
        return Some(Counts { filtered: rows, ..Counts::default() });
    }
    let key = group.chunks(group.field_of(pruner.unmatched_key(bounds)?)?).next()?;
    let null_key = if key.column_descr().max_def_level() == 0 { 0 } else { key.statistics()?.null_count_opt()? };
    Some(Counts { read: rows, unmatched: rows.checked_sub(null_key)?, null_key, ..Counts::default() })
}

/// A value that none of the column's is below, and one that none is above.
fn bounds(group: &RowGroup, column: usize) -> Option<ArrayRef> {
    let field = group.field_of(column)?;
    let kind = group.type_of(column, field);
    let (chunk, physical) = group.flat_chunk(field, kind)?;
    let statistics = chunk.statistics().filter(|statistics| is_ordered_by_value(statistics, physical))?;
    let both = [statistics.min_bytes_opt()?, statistics.max_bytes_opt()?];
    let (physical, plain) = match physical {
        Physical::Text | Physical::Binary => {
            (Physical::Binary, both.map(|end| [&(end.len() as u32).to_le_bytes(), end].concat()).concat())
        }
        Physical::Decimal(len) if both.iter().any(|end| end.len() != len) => return None,
        number => (number, both.concat()),
    };
    Some(Values::new(physical, plain.into(), 2).ok()?.to_array(0..2, None, &kind.data_type()))
}

/// Early writers compared bytes as signed, and put the result in fields that are now deprecated.
fn is_ordered_by_value(statistics: &Statistics, physical: Physical) -> bool {
    matches!(physical, Physical::Int32 | Physical::Int64) || !statistics.is_min_max_deprecated()
}
