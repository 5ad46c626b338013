//! Plans a join: a chain of links, each of which joins one more table to what the links before it give.

use std::ops::Range;

use tenon_formats::ColumnType;
use tenon_model::{
    BroadcastJoin, ColumnRef, Estimate, Failure, FileFormat, HashJoin, JobSpec, JoinOptions, Mode, Multiple, Part,
    Result, Role, Scan, Side, Sides, SinkFormat, Sinks, StageGraph, StageSink, StageSource, Strategy, WriteOptions,
    quoted,
};

use super::columns::{Chooser, OutputColumn};
use super::graph_builder::{GraphBuilder, broadcast_join};
use super::keys::{Key, WrittenKey};
use super::link::stand_in;
use super::outputs::{Shape, Shapes};
use super::partitioning::is_skewed;
use super::recipes::{Atom, Product, Recipe, SORT_INPUT, sort_by_order};
use super::statistics::Statistics;
use super::strategy::{self, Capacity, Choice};
use super::syntax::Syntax;
use super::tables::{Tables, Term};

pub struct JoinPlanner<'a> {
    pub(super) tables: &'a Tables<'a>,
    pub(super) options: &'a JoinOptions,
    pub(super) keys: Vec<Key>,
    pub shapes: Shapes,
    /// From `--order-by`.
    order: Recipe,
}

pub struct PlannedJoin {
    pub join: HashJoin,
    pub scans: Sides<Scan>,
}

/// The whole of a join, for given choices.
pub struct JoinPlan {
    pub joins: Vec<PlannedJoin>,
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
                Role::Rejects(_) | Role::Intermediate(_) => continue,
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
        // The fill text is not among an enum's values, nor is it JSON.
        for column in columns
            .iter_mut()
            .filter(|column| column.may_be_missing && column.kind.is_text() && self.options.columns.fill.is_some())
        {
            column.kind = ColumnType::text();
        }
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

    /// MatchBitmap the columns that the first `links` may leave out, and widens those in which they may show a right key.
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
    fn choose(&self, statistics: &dyn Statistics, capacity: Capacity, too_large: &[usize]) -> Result<Vec<Choice>> {
        let tables = self.tables;
        let trial = self.plan(&vec![Choice::trial(); self.keys.len()])?.joins;
        let size = |scan: &Scan| statistics.estimate(&StageSource::Scan(scan.clone()));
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
            if (choice.strategy, choice.build_side) == (Strategy::Shuffle, Side::Left) && left.rows > 100_000 {
                let skewed = |side: Side| is_skewed(statistics, &StageSource::Scan(self.key_scan(0, side)), capacity);
                if skewed(Side::Left) && !skewed(Side::Right) {
                    choice.build_side = Side::Right;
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
            choices.iter().all(|choice| (choice.strategy, choice.build_side) == (Strategy::Broadcast, Side::Right));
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
            let starts_pass = passes.iter().any(|pass| pass.start == index);
            product = Product { output: starts_pass.then_some(Role::Intermediate(index)), ..wanted };
        }
        Ok(JoinPlan { joins, passes, sorted, borrowed })
    }

    /// The stage graph, and the reasons for its strategies.
    pub fn graph(
        &self,
        statistics: &dyn Statistics,
        capacity: Capacity,
        too_large: &[usize],
        sinks: &mut Sinks,
    ) -> Result<(StageGraph, Vec<String>)> {
        let choices = self.choose(statistics, capacity, too_large)?;
        let plan = self.plan(&choices)?;
        if let Some(SinkFormat::Parquet { borrowed, .. }) = sinks.get_mut(&Role::Rows).map(|sink| &mut sink.format) {
            borrowed.clone_from(&plan.borrowed);
        }
        let mut builder = GraphBuilder::default();
        for pass in &plan.passes {
            let PlannedJoin { join, scans } = &plan.joins[pass.start];
            let source = |side: Side| match side {
                Side::Left if pass.start > 0 => {
                    StageSource::Intermediate { number: pass.start, fields: scans.left.fields() }
                }
                _ => StageSource::Scan(scans[side].clone()),
            };
            if self.options.links[pass.start].checks.unique[join.probe_side()] {
                builder.check_probe_side_unique(join, &source(join.probe_side()), plan.joins.len());
            }
            let mut open = vec![source(join.probe_side()).into()];
            for (PlannedJoin { join, scans }, choice) in plan.joins[pass.clone()].iter().zip(&choices[pass.clone()]) {
                open = if choice.strategy == Strategy::Shuffle {
                    vec![builder.shuffle_join(join.clone(), source(join.build_side), Some(source(join.probe_side())))]
                } else {
                    let build_size = Estimate { table_bytes: choice.table_bytes, ..Estimate::default() };
                    let (build_scan, probe_row_bytes) = (scans[join.build_side].clone(), choice.probe_row_bytes);
                    broadcast_join(open, BroadcastJoin { join: join.clone(), build_scan, build_size, probe_row_bytes })
                };
            }
            let last = if plan.sorted { SORT_INPUT } else { Role::Rows };
            builder.close(
                open,
                StageSink::Write(if pass.end < plan.joins.len() { Role::Intermediate(pass.end) } else { last }),
            );
        }
        if plan.sorted {
            sort_by_order(&mut builder);
        }
        let notes = choices.iter().map(|choice| match choice.strategy {
            Strategy::Broadcast => format!("broadcast the {} side: {}", choice.build_side, choice.reason),
            Strategy::Shuffle => format!("shuffle, with tables of the {} side: {}", choice.build_side, choice.reason),
        });
        Ok((builder.graph, notes.collect()))
    }

    fn borrowable(&self) -> Vec<Option<usize>> {
        let first = &self.tables.inspected[0];
        let constants = first
            .files
            .iter()
            .map(|file| matches!(file.format, FileFormat::Parquet(_)).then_some(file.constants.len()));
        // Where folders give columns, these must be the same ones in every file.
        let regular = first.files.iter().all(|file| file.field_order.is_none())
            || constants.clone().all(|count| count == Some(0));
        match constants.max().flatten().filter(|_| regular && self.shapes.is_parquet(Role::Rows)) {
            Some(constants) => self.shapes.0[&Role::Rows].borrowable(first.columns.width - constants),
            None => Vec::new(),
        }
    }
}
