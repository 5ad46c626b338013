//! Lowers one join: what its two sides must carry, and what it makes of each kind of row.

use tenon_model::{
    DuplicateKeys, Encoding, Expr, Fragment, HashJoin, How, JoinCondition, JoinInput, Multiple, NULL_PART, Position,
    Projection, Result, Role, Scan, Side, Sides, Strategy, Template,
};
use tenon_scalar::NULL_SORT_KEY;

use super::project::reading_stored_fields;
use super::row::{key_fragments, render, row_fragments};
use super::templates::{Origin, RequiredFields, template};
use crate::logical::{Join, JoinStrategy, LogicalPlan, Tables};

const MANY_COPIES: u64 = 8;

/// The join that makes `wanted` for `output`, and the projection that it needs of each input.
pub fn lower_join(join: &Join, wanted: &Projection, output: Option<Role>) -> Result<(HashJoin, Sides<Projection>)> {
    let JoinStrategy { distribution, build_side, sizes } = join.strategy;
    // The cells of a build row that is copied many times are worth joining into one field, even if that is no span.
    let is_copied_often = |side: Side| side == build_side && sizes[side.other()].rows > MANY_COPIES * sizes[side].rows;
    let mut required = Sides::from_fn(|side| {
        let mut key = key_fragments(join.keys.iter().map(|pair| &pair[side]));
        // A null time matches nothing, like a null key.
        key.extend(join.as_of.iter().map(|as_of| Fragment::Value(as_of.times[side].clone(), Encoding::Presence)));
        RequiredFields::new(key, Some(&join.inputs[side]).filter(|_| !is_copied_often(side)))
    });
    let tables = join.tables();
    let mut inputs = Sides::from_fn(|side| {
        let table = tables[side].0[0];
        let time_field = join.as_of.as_ref().map(|as_of| {
            let time = Fragment::Value(as_of.times[side].clone(), Encoding::AsOfTime(as_of.axis));
            // Of right rows with equal times, their order in the file decides.
            required[side]
                .require([time].into_iter().chain((side == Side::Right).then_some(Fragment::Position(table))).collect())
        });
        // A shuffle does not keep the order of a key's rows.
        let picks = side == Side::Right && join.multiple != Multiple::All && distribution == Strategy::Shuffle;
        // A uniqueness check of the probe side has a scan of its own.
        let names_repeats =
            join.checks.unique[side] && (side == build_side || !matches!(join.inputs[side], LogicalPlan::Scan(_)));
        let needs_position = join.checks.require_match[side] || names_repeats || picks;
        let position_field = needs_position.then(|| required[side].require(vec![Fragment::Position(table)]));
        let table = join.inputs[side].scans().next().map_or(0, |first| first.scan.table);
        JoinInput { table, fields: 0, position_field, time_field }
    });

    let mut make = |wanted: &Projection, output: Option<Role>, row: RowKind| {
        template(wanted, output, &mut required, |fragment| origin(join, &tables.right, fragment, row))
    };
    let condition = (!join.conditions.is_empty()).then(|| {
        let mut operands = RequiredFields::new(Vec::new(), None);
        let test =
            reading_stored_fields(Scan { predicates: join.conditions.clone(), ..Scan::of_records(1) }, &mut operands);
        let picks_one = join.multiple != Multiple::All;
        make(&operands.into_projection(false), None, RowKind::Matched).map(|operands| JoinCondition {
            operands,
            test,
            picks_one,
        })
    });
    let condition = condition.transpose()?;
    let pair = join.kind.writes_pairs().then(|| make(wanted, output, RowKind::Matched)).transpose()?;
    let matched_left = (join.kind == How::Semi).then(|| make(wanted, output, RowKind::Matched)).transpose()?;
    let mut unmatched = Sides::<Vec<Template>>::default();
    for side in Side::BOTH {
        if join.kind.keeps_unmatched(side) {
            unmatched[side].push(make(wanted, output, RowKind::Only(side))?);
        }
        if let Some(file) = &join.unmatched_outputs[side] {
            let row = Projection::of(vec![row_fragments(file)]);
            unmatched[side].push(make(&row, Some(Role::Unmatched(join.id, side)), RowKind::Only(side))?);
        }
    }

    let Sides { left, right } = required;
    let projections =
        Sides { left: left.into_projection(!join.nulls_equal), right: right.into_projection(!join.nulls_equal) };
    Side::BOTH.into_iter().for_each(|side| inputs[side].fields = projections[side].fields.len());
    let duplicates = match (&join.as_of, build_side) {
        (Some(as_of), _) => DuplicateKeys::Nearest(as_of.search),
        (None, side) if join.checks.unique[side] => DuplicateKeys::Refuse,
        (None, Side::Right) if condition.is_none() => DuplicateKeys::Keep(join.multiple),
        (None, _) => DuplicateKeys::Keep(Multiple::All),
    };
    let (id, kind, count_hits) = (join.id, join.kind, join.count_hits);
    Ok((
        HashJoin { id, kind, build_side, inputs, duplicates, condition, pair, matched_left, unmatched, count_hits },
        projections,
    ))
}

/// Which sides an output row is made from.
#[derive(Clone, Copy, PartialEq)]
enum RowKind {
    Matched,
    Only(Side),
}

fn origin(join: &Join, right_tables: &Tables, fragment: &Fragment, row: RowKind) -> Result<Origin> {
    let mut shows_right_key = false;
    let fragment = match fragment {
        Fragment::Literal(bytes) => return Ok(Origin::Fixed(bytes.clone())),
        Fragment::Value(Expr::MatchIndicator(_), Encoding::Cell(format)) => {
            let indicator = if let RowKind::Only(side) = row { format!("{side}_only") } else { "both".to_owned() };
            return render(Some(&indicator), format, "the indicator").map(Origin::Fixed);
        }
        Fragment::Value(expr, encoding) => {
            let resolved = expr.rewrite(&mut |part| match part {
                Expr::JoinKey { join: id, left, right } if *id == join.id => {
                    shows_right_key = row == RowKind::Only(Side::Right);
                    Some(Expr::clone(if shows_right_key { right } else { left }))
                }
                _ => None,
            });
            Fragment::Value(resolved, encoding.clone())
        }
        other => other.clone(),
    };
    let side =
        if fragment.table().is_some_and(|table| right_tables.0.contains(&table)) { Side::Right } else { Side::Left };
    Ok(match fragment {
        _ if shows_right_key => Origin::Separate(side, fragment),
        _ if row != RowKind::Only(side.other()) => Origin::Input(side, fragment),
        // The fragment's side is missing.
        Fragment::Value(_, Encoding::Cell(format)) => {
            Origin::Fixed(render(join.fill.as_deref(), &format, "the --fill text")?)
        }
        Fragment::Value(_, Encoding::SortKey { .. }) => Origin::Fixed(vec![NULL_SORT_KEY]),
        Fragment::Value(_, Encoding::Stored) => Origin::Null,
        Fragment::Value(..) => Origin::Fixed(vec![NULL_PART]),
        _ => Origin::Fixed(Position::NONE.0.to_be_bytes().to_vec()),
    })
}
