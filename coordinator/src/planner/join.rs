//! Plans a join: a chain of links, each of which joins one more table to what the links before it give.

use std::ops::Range;

use tenon_engine::{ColumnRef, TableFormat};
use tenon_model::{
    Derivation, Failure, FileFormat, How, JobSpec, Join, JoinOptions, Mode, Multiple, PART_SEPARATOR, Part, Position,
    Repeats, Result, Role, Scan, Side, Sides, Strategy, WriteOptions, quoted,
};

use super::columns::{Chooser, OutputColumn};
use super::keys::{Key, WrittenKey};
use super::outputs::{Shape, Shapes, render};
use super::recipes::{Atom, Needs, Origin, Product, Recipe, template};
use super::shuffle::is_skewed;
use super::strategy::{self, Capacity, Choice, Estimate};
use super::syntax::Syntax;
use super::tables::{Column, Tables, Term};

pub struct JoinPlanner<'a> {
    tables: &'a Tables<'a>,
    options: &'a JoinOptions,
    keys: Vec<Key>,
    pub shapes: Shapes,
    /// From `--order-by`.
    order: Recipe,
}

/// The whole of a join, for given choices.
pub struct JoinPlan {
    pub joins: Vec<Join>,
    /// The links that run together. Each pass leaves records for the next.
    pub passes: Vec<Range<usize>>,
    /// The last pass leaves records too, to be sorted.
    pub sorted: bool,
    /// For a Parquet output, the columns that it takes from the first table's row groups.
    pub borrowed: Vec<Option<usize>>,
}

impl<'a> JoinPlanner<'a> {
    pub fn check(spec: &JobSpec, options: &JoinOptions) -> Result<()> {
        if options.links.len() + 1 != spec.tables.len() || options.links.is_empty() {
            return Err(Failure::usage("a join needs two tables or more, and a key for each after the first"));
        }
        if options.links.iter().any(|link| {
            link.as_of.is_some()
                && (link.multiple != Multiple::All || link.keys.nulls_equal || link.checks.unique != Sides::default())
        }) {
            return Err(Failure::usage(
                "--asof picks one right row itself, so it cannot be combined with --multiple, --validate or --nulls-equal",
            ));
        }
        Self::key_columns(spec, options).map(drop)
    }

    /// For each table, the columns that its own link compares.
    pub fn key_columns(spec: &JobSpec, options: &JoinOptions) -> Result<Vec<Vec<ColumnRef>>> {
        let written =
            options.links.iter().map(|link| WrittenKey::parse(&Syntax::new(spec), link)).collect::<Result<Vec<_>>>()?;
        let columns = |key: &WrittenKey, side: Side| key.expressions().map(|pair| pair[side].column.clone()).collect();
        Ok(std::iter::once(columns(&written[0], Side::Left))
            .chain(written.iter().map(|key| columns(key, Side::Right)))
            .collect())
    }

    pub fn new(tables: &'a Tables<'a>, options: &'a JoinOptions) -> Result<Self> {
        let mut planner =
            JoinPlanner { tables, options, keys: Vec::new(), shapes: Shapes::default(), order: Vec::new() };
        for link in &options.links {
            let key = WrittenKey::parse(&tables.syntax, link)?.resolve(tables, &link.keys, &planner.keys)?;
            let chooser = Chooser { tables, keys: &planner.keys };
            key.parts
                .iter()
                .chain(key.as_of.as_ref().map(|(times, _)| times))
                .try_for_each(|part| chooser.check_shown(part.left.column))?;
            planner.keys.push(key);
        }
        for (&role, output) in &tables.spec.outputs {
            let shape = match role {
                Role::Rows => planner.shape_of_rows(output.name())?,
                Role::Unmatched(link, side) => {
                    let table = if side == Side::Left { 0 } else { link + 1 };
                    let mut columns = OutputColumn::all_of(tables, table);
                    planner.allow_for_outer_joins(&mut columns, if side == Side::Left { link } else { 0 });
                    let own =
                        WriteOptions { format: None, delimiter: None, codec: None, ..tables.spec.writing.clone() };
                    Shape::new(output.name(), &tables.inspected[table].format, &own, columns, tables.has_names(table))?
                }
                Role::Rejects(_) => continue,
            };
            planner.shapes.0.insert(role, shape);
        }
        planner.order = planner.order_of_rows()?;
        Ok(planner)
    }

    fn shape_of_rows(&self, name: &str) -> Result<Shape> {
        let (tables, links) = (self.tables, self.options.links.len());
        let mut columns = Chooser { tables, keys: &self.keys }.choose(&self.options.columns)?;
        self.allow_for_outer_joins(&mut columns, links);
        let shape = Shape::new(
            name,
            &tables.inspected[0].format,
            &tables.spec.writing,
            columns,
            (0..=links).any(|table| tables.has_names(table)),
        )?;
        let typed = shape.columns.iter().find(|column| column.may_be_missing && !column.kind.is_text());
        match (typed, &shape.format, &self.options.columns.fill) {
            (Some(column), tenon_model::SinkFormat::Parquet { .. }, Some(_)) => Err(Failure::usage(format!(
                "--fill is text, and the Parquet column {} is {}; without it, missing values are null",
                quoted(&column.name),
                column.kind
            ))),
            _ => Ok(shape),
        }
    }

    /// Marks the columns that the first `links` may leave out, and widens those in which they may show a right key.
    fn allow_for_outer_joins(&self, columns: &mut [OutputColumn], links: usize) {
        for (index, (link, key)) in self.options.links.iter().zip(&self.keys).take(links).enumerate() {
            for column in columns.iter_mut() {
                let Some(source) = column.source.filter(|source| source.table <= index + 1) else { continue };
                let missing_side = if source.table <= index { Side::Left } else { Side::Right };
                if link.how.keeps_unmatched(missing_side.other()) && link.how.writes_pairs() {
                    column.may_be_missing = true;
                    if let Some(right) = stand_in(key, source) {
                        let (kind, cast) =
                            column.kind.shared_with(&self.tables.inspected[right.table].type_of(right.index));
                        (column.kind, column.cast) =
                            (kind, if cast == tenon_model::Cast::None { column.cast } else { cast });
                    }
                }
            }
        }
    }

    fn order_of_rows(&self) -> Result<Recipe> {
        let (tables, chooser) = (self.tables, Chooser { tables: self.tables, keys: &self.keys });
        let orderings = tables
            .spec
            .order_by
            .as_deref()
            .map_or(Ok(Vec::new()), |text| tables.syntax.orderings("--order-by", text))?;
        let atoms = orderings.iter().map(|ordering| {
            let expression = &ordering.expressions[0];
            let column = match expression.table {
                Some(table) => Some(tables.column_of(table, &expression.column)?),
                None => match OutputColumn::find(&self.shapes.0[&Role::Rows].columns, &expression.column, "--order-by")
                {
                    Ok(shown) => shown.source,
                    Err(failure) => chooser.find_in_any_table(&expression.column).map_err(|_| failure)?.source,
                },
            };
            let column = column.ok_or_else(|| Failure::usage("--order-by cannot use the indicator"))?;
            chooser
                .check_shown(column)
                .map(|()| Atom::ordered(&Term { column, rules: expression.rules.clone() }, ordering))
        });
        atoms.collect()
    }

    /// A strategy for each link. Those that are `too_large` have turned out not to fit.
    pub fn choose(&self, capacity: Capacity, too_large: &[usize]) -> Result<Vec<Choice>> {
        let tables = self.tables;
        let trial = self.plan(&vec![Choice::trial(); self.keys.len()])?.joins;
        let size = |scan: &Scan| tables.estimate(scan, &tables.inspected[scan.table].files);
        let (left, mut choices, mut free) = (size(&trial[0].scans.left), Vec::<Choice>::new(), capacity);
        for (index, (link, join)) in self.options.links.iter().zip(&trial).enumerate() {
            let sizes: Sides<Estimate> = Sides { left, right: size(&join.scans.right) };
            // The right side's repeats must be seen together for these, and only a streamed side keeps its order.
            let left_may_be_table = index == 0
                && link.multiple == Multiple::All
                && !link.checks.unique.right
                && link.as_of.is_none()
                && !self.options.keep_order;
            let wanted = if too_large.contains(&index) { Some(Strategy::Shuffle) } else { tables.spec.tuning.strategy };
            let mut choice = strategy::choose(wanted, &sizes, left_may_be_table, free);
            if too_large.contains(&index) {
                choice.reason = "a table turned out too large to broadcast".to_owned();
            }
            // Only the streamed side's hot keys can be spread over reducers.
            if (choice.strategy, choice.table_side) == (Strategy::Shuffle, Side::Left) && left.rows > 100_000 {
                let skewed = |side: Side| {
                    is_skewed(tables.store, &self.key_scan(0, side), &tables.inspected[side as usize].files, capacity)
                };
                if skewed(Side::Left) && !skewed(Side::Right) {
                    choice.table_side = Side::Right;
                }
            }
            free.budget = if choice.strategy == Strategy::Broadcast {
                free.budget.less(choice.table_bytes)
            } else {
                capacity.budget
            };
            choices.push(choice);
        }
        Ok(choices)
    }

    pub fn plan(&self, choices: &[Choice]) -> Result<JoinPlan> {
        let links = &self.options.links;
        let mut passes: Vec<Range<usize>> = Vec::new();
        for (index, choice) in choices.iter().enumerate() {
            // A repeat among a link's left rows can be looked for only once they are in files.
            let rides_along = choice.strategy == Strategy::Broadcast && !links[index].checks.unique.left;
            match passes.last_mut().filter(|pass| rides_along && choices[pass.start].strategy == Strategy::Broadcast) {
                Some(pass) => pass.end += 1,
                None => passes.push(index..index + 1),
            }
        }
        let in_left_order =
            choices.iter().all(|choice| (choice.strategy, choice.table_side) == (Strategy::Broadcast, Side::Right));
        let is_dry = self.tables.spec.mode == Mode::DryRun;
        let sorted = !is_dry && (!self.order.is_empty() || self.options.keep_order && !in_left_order);
        let streams_whole = in_left_order
            && passes.len() == 1
            && !sorted
            && !links.iter().any(|link| link.how.keeps_unmatched(Side::Right));
        let borrowed = if streams_whole && !is_dry { self.borrowable() } else { Vec::new() };

        let row = if is_dry { Vec::new() } else { self.shapes.0[&Role::Rows].row(&borrowed) };
        let mut product = if sorted {
            let shown = (0..=links.len()).filter(|&table| table == 0 || links[table - 1].how.writes_pairs());
            Product::to_sort(
                self.order.iter().cloned().chain(shown.map(|table| Atom::Of(table, Part::Position))).collect(),
                row,
            )
        } else {
            Product::row(Role::Rows, row)
        };
        let mut joins = Vec::new();
        for (index, choice) in choices.iter().enumerate().rev() {
            let (join, wanted) = self.link(index, choice, &product)?;
            joins.insert(0, join);
            product = wanted;
        }
        Ok(JoinPlan { joins, passes, sorted, borrowed })
    }

    fn borrowable(&self) -> Vec<Option<usize>> {
        let first = &self.tables.inspected[0];
        let constants = first
            .files
            .iter()
            .map(|file| if let FileFormat::Parquet(constants) = &file.format { Some(constants.len()) } else { None });
        // Where folders give columns, these must be the same ones in every file.
        let regular = first.files.iter().all(|file| file.field_order.is_none())
            || constants.clone().all(|count| count == Some(0));
        match constants.max().flatten().filter(|_| regular && self.shapes.is_parquet(Role::Rows)) {
            Some(constants) => self.shapes.0[&Role::Rows].borrowable(first.columns.width - constants),
            None => Vec::new(),
        }
    }

    /// One link that makes `product`, and what it needs the links before it to make.
    fn link(&self, index: usize, choice: &Choice, product: &Product) -> Result<(Join, Product)> {
        let (link, key, right) = (&self.options.links[index], &self.keys[index], index + 1);
        let is_delimited = |table: usize| matches!(self.tables.inspected[table].format, TableFormat::Delimited(_));
        let mut needs =
            Sides { left: Needs::new(index == 0 && is_delimited(0)), right: Needs::new(is_delimited(right)) };
        let position = |side: Side| Atom::Of(if side == Side::Left { 0 } else { right }, Part::Position);
        if let Some((times, _)) = &key.as_of {
            needs.left.field(vec![Atom::derived(&times.left, Derivation::Instant)]);
            needs.right.field(vec![Atom::derived(&times.right, Derivation::Instant), position(Side::Right)]);
        }
        let picks_in_shuffle = link.multiple != Multiple::All && choice.strategy == Strategy::Shuffle;
        for side in Side::BOTH {
            let checks_repeats = link.checks.unique[side] && (side == choice.table_side || index > 0);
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

        let repeats = match (&key.as_of, choice.table_side) {
            (Some((_, as_of)), _) => Repeats::Nearest(*as_of),
            (None, side) if link.checks.unique[side] => Repeats::Refuse,
            (None, Side::Right) => Repeats::Keep(link.multiple),
            (None, Side::Left) => Repeats::Keep(Multiple::All),
        };
        let scans = Sides::from_fn(|side| Scan { segments: needs[side].segments(), ..self.key_scan(index, side) });
        let count_hits = self.tables.spec.mode == Mode::DryRun && right == self.keys.len() && key.as_of.is_none();
        let join = Join {
            account: index,
            table_side: choice.table_side,
            streamed_row_bytes: choice.streamed_row_bytes,
            scans,
            repeats,
            pair,
            matched: Sides { left: semi, right: None },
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
            join,
            Product {
                role: Role::Rows,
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

    /// A join that only builds tables of one side's keys, to find a repeat in a side that `join` will stream.
    pub fn uniqueness_check(&self, join: &Join) -> Join {
        let (table_side, mut scans) = (join.table_side.other(), join.scans.clone());
        if join.account == 0 {
            scans[table_side].segments = vec![vec![Part::Position]];
        }
        let (matched, unmatched) = Default::default();
        Join { table_side, scans, repeats: Repeats::Refuse, pair: None, matched, unmatched, count_hits: false, ..*join }
    }
}

/// The right key column that a row without a left side shows in the place of `left`.
fn stand_in(key: &Key, left: Column) -> Option<Column> {
    key.parts.iter().find(|part| part.left.column == left).map(|part| part.right.column)
}
