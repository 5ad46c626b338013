//! Plans one link of a join: what its two sides must carry, and what it makes of each kind of row.

use tenon_formats::TableFormat;
use tenon_model::{
    Derivation, DuplicateKeys, HashJoin, How, JoinInput, Mode, Multiple, PART_SEPARATOR, Part, Position, Result, Role,
    Scan, Side, Sides, Strategy,
};

use super::join::{JoinPlanner, PlannedJoin};
use super::keys::Key;
use super::outputs::render;
use super::recipes::{Atom, Needs, Origin, Product, template};
use super::strategy::Choice;
use super::tables::Column;

impl JoinPlanner<'_> {
    /// One link that makes `product`, and what it needs the links before it to make.
    pub(super) fn link(&self, index: usize, choice: &Choice, product: &Product) -> Result<(PlannedJoin, Product)> {
        let (link, key, right) = (&self.options.links[index], &self.keys[index], index + 1);
        let is_delimited = |table: usize| matches!(self.tables.inspected[table].format, TableFormat::Delimited(_));
        let mut needs =
            Sides { left: Needs::new(index == 0 && is_delimited(0)), right: Needs::new(is_delimited(right)) };
        let position = |side: Side| Atom::Of(if side == Side::Left { 0 } else { right }, Part::Position);
        if let Some((times, _)) = &key.as_of {
            needs.left.field(vec![Atom::derived(&times.left, Derivation::Instant(key.time_kind))]);
            needs
                .right
                .field(vec![Atom::derived(&times.right, Derivation::Instant(key.time_kind)), position(Side::Right)]);
        }
        let picks_in_shuffle = link.multiple != Multiple::All && choice.strategy == Strategy::Shuffle;
        for side in Side::BOTH {
            let checks_repeats = link.checks.unique[side] && (side == choice.build_side || index > 0);
            if link.checks.require_match[side] || checks_repeats || side == Side::Right && picks_in_shuffle {
                needs[side].field(vec![position(side)]);
            }
        }

        let mut make = |product: &Product, only: Option<Side>, indicator: &str| {
            template(product, &mut needs, |atom| self.origin(index, atom, only, indicator))
        };
        let pair = link.how.writes_pairs().then(|| make(product, None, "both")).transpose()?;
        let semi = (link.how == How::Semi).then(|| make(product, Some(Side::Left), "both")).transpose()?;
        let unmatched = Sides::try_from_fn(|side| {
            let role = Role::Unmatched(index, side);
            let own = self
                .shapes
                .0
                .get(&role)
                .filter(|_| self.tables.spec.mode != Mode::DryRun)
                .map(|shape| Product::row(role, shape.row(&[])));
            let products = link.how.keeps_unmatched(side).then_some(product).into_iter().chain(&own);
            products.map(|product| make(product, Some(side), &format!("{side}_only"))).collect::<Result<Vec<_>>>()
        })?;

        let duplicates = match (&key.as_of, choice.build_side) {
            (Some((_, as_of)), _) => DuplicateKeys::Nearest(*as_of),
            (None, side) if link.checks.unique[side] => DuplicateKeys::Refuse,
            (None, Side::Right) => DuplicateKeys::Keep(link.multiple),
            (None, Side::Left) => DuplicateKeys::Keep(Multiple::All),
        };
        let scans = Sides::from_fn(|side| Scan { segments: needs[side].segments(), ..self.key_scan(index, side) });
        let count_hits = self.tables.spec.mode == Mode::DryRun && right == self.keys.len() && key.as_of.is_none();
        let input = |scan: &Scan| JoinInput {
            table: scan.table,
            fields: scan.fields(),
            position_field: scan.position_field(),
            time_field: scan.instant_field(),
        };
        let inputs = Sides::from_fn(|side| input(&scans[side]));
        let (kind, build_side) = (link.how, choice.build_side);
        let join = HashJoin {
            id: index,
            kind,
            build_side,
            inputs,
            duplicates,
            pair,
            matched_left: semi,
            unmatched,
            count_hits,
        };

        let parts = key
            .parts
            .iter()
            .flat_map(|part| [Atom::Literal(vec![PART_SEPARATOR]), Atom::derived(&part.left, Derivation::Text)])
            .skip(1);
        let key_recipe =
            parts.chain(key.as_of.iter().map(|(times, _)| Atom::derived(&times.left, Derivation::Presence))).collect();
        Ok((
            PlannedJoin { join, scans },
            Product {
                output: None,
                recipes: std::iter::once(key_recipe).chain(needs.left.recipes).collect(),
                nullable_key: !key.nulls_equal,
            },
        ))
    }

    /// Where link `index` gets an atom for a row of both sides, or of `only` one.
    fn origin(&self, index: usize, atom: &Atom, only: Option<Side>, indicator: &str) -> Result<Origin> {
        let (table, part) = match atom {
            Atom::Literal(bytes) => return Ok(Origin::Fixed(bytes.clone())),
            Atom::Indicator(form) => return render(Some(indicator), form, "the indicator").map(Origin::Fixed),
            Atom::Of(table, part) => (*table, part),
        };
        let side = if table > index { Side::Right } else { Side::Left };
        if only != Some(side.other()) {
            return Ok(Origin::Input(side, atom.clone()));
        }
        let mut part = part.clone();
        if let Part::Cell { column, .. } | Part::Derived { column, .. } = &mut part
            && let Some(right) = stand_in(&self.keys[index], Column { table, index: *column })
        {
            *column = right.index;
            return Ok(Origin::Apart(Side::Right, Atom::Of(right.table, part)));
        }
        Ok(Origin::Fixed(match part {
            Part::Cell { form, .. } => render(self.options.columns.fill.as_deref(), &form, "the --fill text")?,
            Part::Derived { into, .. } => into.null().to_vec(),
            _ => Position::NONE.0.to_be_bytes().to_vec(),
        }))
    }

    /// A scan that reads a link's keys and nothing else. For the left side of a later link it only describes records.
    pub fn key_scan(&self, index: usize, side: Side) -> Scan {
        match side {
            Side::Left if index > 0 => Scan::default(),
            _ => self.tables.scan(index + side as usize, self.keys[index].spec(side), Vec::new()),
        }
    }
}

/// The right key column that a row without a left side shows in the place of `left`.
pub(super) fn stand_in(key: &Key, left: Column) -> Option<Column> {
    key.parts.iter().find(|part| part.left.column == left).map(|part| part.right.column)
}
