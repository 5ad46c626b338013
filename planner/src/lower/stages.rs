//! Cuts a logical plan into stages.
//!
//! It walks down from the root. Each node is told which records its consumer wants, and works out what it therefore
//! wants of its own inputs. On the way back up, each adds itself to the pipelines that are still open, or ends them
//! with a shuffle and starts a new one.

use std::sync::Arc;

use tenon_model::{
    BadRows, BroadcastJoin, Budget, Encoding, Expr, FileSource, Fragment, Operator, Position, Projection, Reduction,
    Result, Role, RowRange, Scan, Side, Sort, StageGraph, StageId, StageSink, StageSource, Strategy,
};
use tenon_scalar::NULL_SORT_KEY;

use super::graph_builder::{GraphBuilder, OpenStage, broadcast_join};
use super::group::{SortedShuffle, lower_aggregate, lower_group, lower_pipe, lower_sort, sort_fragments};
use super::join::lower_join;
use super::project::{LoweredProject, can_give_all, lower_project};
use super::row::row_fragments;
use crate::bind::catalog::in_table;
use crate::logical::{Grouping, Join, JoinStrategy, LogicalPlan, SortKey, TableScan, Tables, substitute};

/// `budget` is that of one worker.
pub fn lower(plan: &LogicalPlan, budget: Budget) -> Result<StageGraph> {
    let mut lowering = Lowering {
        builder: GraphBuilder::new(plan.joins().count()),
        budget,
        computed_later: Vec::new(),
        combined: Vec::new(),
    };
    lowering.lower(plan, &Projection::default(), None)?;
    Ok(lowering.builder.finish())
}

struct Lowering {
    builder: GraphBuilder,
    budget: Budget,
    /// Only a scan can skip a bad row. One that does so tries what would be computed from its table above a join.
    computed_later: Vec<Expr>,
    /// The stages that have aggregated a table so far. A query that does the same again, as when it uses one `WITH` twice,
    /// reads their shuffle a second time.
    combined: Vec<((Scan, Operator), Vec<StageId>)>,
}

impl Lowering {
    /// The pipelines that give `wanted` between them. They write it to `output`, or else pass it to
    /// their next operator.
    fn lower(&mut self, plan: &LogicalPlan, wanted: &Projection, output: Option<Role>) -> Result<Vec<OpenStage>> {
        match plan {
            LogicalPlan::Write { input, output } => {
                let rows = Projection::of(vec![row_fragments(output)]);
                let open = match &**input {
                    LogicalPlan::Group { grouping, .. } if output.is_partitioned => {
                        let mut shuffle =
                            lower_group(grouping, RowRange::default(), &[], None, &rows, Some(Role::Rows))?;
                        shuffle.sort.reduction = Reduction::WriteFolders;
                        self.group(&[grouping], shuffle)?
                    }
                    _ => self.lower(input, &rows, Some(Role::Rows))?,
                };
                self.builder.close(open, StageSink::Write(Role::Rows));
                Ok(Vec::new())
            }
            LogicalPlan::Filter { input, predicates } => self.project(input, predicates, wanted, output),
            _ if !can_give_all(plan, wanted) => self.project(plan, &[], wanted, output),
            LogicalPlan::Scan(_) if output.is_some() => self.project(plan, &[], wanted, output),
            LogicalPlan::Scan(table) => Ok(vec![self.scan(table, wanted).into()]),
            LogicalPlan::Union { table, branches } => self.union(*table, branches, wanted, output),
            LogicalPlan::Join(join) if join.strategy.distribution == Strategy::Broadcast => {
                self.join(join, wanted, output)
            }
            // What has read a shuffle is written out before it goes on. The next stage can then be planned by its size,
            // and a dead worker costs no more than one shuffle.
            _ if output.is_none() => Ok(vec![self.as_files(plan, wanted)?.into()]),
            LogicalPlan::Join(join) => self.join(join, wanted, output),
            LogicalPlan::Sort { input, keys } => self.sort(input, keys, wanted, output),
            LogicalPlan::Group { grouping, rows, total_order, rank_table } => {
                let mut shuffle = lower_group(grouping, *rows, total_order, *rank_table, wanted, output)?;
                let is_limit = grouping.keys.is_empty() && grouping.order.is_empty();
                shuffle.enough = rows.end().filter(|_| is_limit && can_stop_early(&grouping.input));
                self.group(&[grouping], shuffle)
            }
            LogicalPlan::Aggregate { grouping, calls, having, .. } => {
                let counted_as = (!having.is_empty()).then(|| self.builder.count_rows_of(plan));
                self.group(&[grouping], lower_aggregate(grouping, calls, having, counted_as, wanted, output)?)
            }
            LogicalPlan::Pipe { inputs, command } => {
                let groupings: Vec<&Grouping> = inputs.iter().map(|(grouping, _)| grouping).collect();
                self.group(&groupings, lower_pipe(inputs, command, output))
            }
        }
    }

    fn scan(&self, table: &TableScan, wanted: &Projection) -> FileSource {
        let mut scan = Scan { projection: wanted.clone(), ..table.scan.clone() };
        if scan.bad_rows == BadRows::Skip {
            scan.checks.extend(self.computed_later.iter().filter(|expr| Tables(vec![table.table]).give(expr)).cloned());
        }
        FileSource::Scan(scan)
    }

    fn project(
        &mut self,
        input: &LogicalPlan,
        predicates: &[Expr],
        wanted: &Projection,
        output: Option<Role>,
    ) -> Result<Vec<OpenStage>> {
        let LoweredProject { mut project, input: needed, checks } = lower_project(input, predicates, wanted, output)?;
        self.computed_later.extend(checks);
        let mut open = self.lower(input, &needed, None)?;
        project.counted_as =
            (!predicates.is_empty() || input.as_scan().is_some()).then(|| self.builder.count_rows_of(input));
        let operator = Operator::Project(Arc::new(project));
        open.iter_mut().for_each(|stage| stage.operators.push(operator.clone()));
        Ok(open)
    }

    fn union(
        &mut self,
        table: usize,
        branches: &[(LogicalPlan, Vec<Expr>)],
        wanted: &Projection,
        output: Option<Role>,
    ) -> Result<Vec<OpenStage>> {
        let mut all = Vec::new();
        for (input, columns) in branches {
            let (mut own, tables) = (wanted.clone(), input.tables());
            own.expressions_mut().for_each(|expr| *expr = substitute(expr, table, columns));
            // What orders the rows of another branch is missing here, so the branches follow each other.
            for fragment in
                own.fields.iter_mut().flatten().filter(|own| own.table().is_some_and(|own| !tables.0.contains(&own)))
            {
                let is_sort_key = matches!(fragment, Fragment::Value(_, Encoding::SortKey { .. }));
                *fragment = Fragment::Literal(if is_sort_key {
                    vec![NULL_SORT_KEY]
                } else {
                    Position::NONE.0.to_be_bytes().into()
                });
            }
            let mut open = self.lower(input, &own, output)?;
            if branches.len() > 1 && output.is_none() {
                self.count_if_table(input, &mut open[0]);
            }
            all.extend(open);
        }
        Ok(all)
    }

    /// For a consumer that does not count a table's rows itself.
    fn count_if_table(&mut self, input: &LogicalPlan, stage: &mut OpenStage) {
        if input.as_scan().is_some() {
            stage.operators.push(Operator::CountRows { id: self.builder.count_rows_of(input), enough: None });
        }
    }

    /// A source that can be measured, sampled and read twice: a table, or a result that is first written out.
    fn as_files(&mut self, plan: &LogicalPlan, wanted: &Projection) -> Result<FileSource> {
        if plan.as_scan().is_some() {
            let open = self.lower(plan, wanted, None)?;
            return Ok(open[0].source.files().expect("a table is read from its files").clone());
        }
        let number = self.builder.new_intermediate();
        let open = self.lower(plan, wanted, Some(Role::Intermediate(number)))?;
        self.builder.close(open, StageSink::Write(Role::Intermediate(number)));
        Ok(FileSource::Intermediate { number, fields: wanted.fields.len() })
    }

    fn join(&mut self, join: &Join, wanted: &Projection, output: Option<Role>) -> Result<Vec<OpenStage>> {
        let (hash_join, projections) = lower_join(join, wanted, output)?;
        let JoinStrategy { distribution, build_side, sizes } = join.strategy;
        let probe_side = build_side.other();
        let shows_incoming = join.inputs.left.as_scan().is_none();
        if !shows_incoming {
            self.builder.add_account(&join.inputs.left, join.id, Side::Left, false);
        }
        self.builder.add_account(&join.inputs.right, join.id, Side::Right, shows_incoming);
        let build = self.as_files(&join.inputs[build_side], &projections[build_side])?;

        let open = if distribution == Strategy::Shuffle || join.checks.unique[probe_side] {
            let probe = self.as_files(&join.inputs[probe_side], &projections[probe_side])?;
            if join.checks.unique[probe_side] {
                self.builder.check_probe_side_unique(&hash_join, &probe);
            }
            if distribution == Strategy::Shuffle {
                return Ok(vec![self.builder.shuffle_join(hash_join, build, Some(probe))]);
            }
            vec![probe.into()]
        } else {
            self.lower(&join.inputs[probe_side], &projections[probe_side], None)?
        };

        let probe_row_bytes = sizes[probe_side].stored_bytes / sizes[probe_side].rows.max(1);
        Ok(broadcast_join(
            open,
            BroadcastJoin { join: hash_join, build, build_size: sizes[build_side], probe_row_bytes },
        ))
    }

    fn sort(
        &mut self,
        input: &LogicalPlan,
        keys: &[SortKey],
        wanted: &Projection,
        output: Option<Role>,
    ) -> Result<Vec<OpenStage>> {
        let sample = self.order_sample(input, keys);
        let is_fed_directly = sample.is_some();
        let SortedShuffle { projections, sort, .. } = lower_sort(input, keys, sample, wanted, output)?;
        let mut open = if is_fed_directly {
            self.lower(input, &projections[0], None)?
        } else {
            vec![self.as_files(input, &projections[0])?.into()]
        };
        self.count_if_table(input, &mut open[0]);
        Ok(self.shuffle_to(sort, open))
    }

    /// If broadcast joins can feed a sort's shuffle directly, the scan to sample its ranges from. They can if the sort
    /// keys all come from the table that probes them, and their hash tables leave memory for the shuffle.
    fn order_sample(&self, input: &LogicalPlan, keys: &[SortKey]) -> Option<Scan> {
        let first = input.scans().next()?;
        let hash_table_bytes: u64 = input.joins().map(|join| join.strategy.sizes.right.table_bytes).sum();
        let is_one_pipeline = input.keeps_left_order() && !input.joins().any(|join| join.checks.unique.left);
        let reads_first = keys.iter().flat_map(|key| key.expr.columns()).all(|column| column.table == first.table);
        (is_one_pipeline && reads_first && hash_table_bytes <= self.budget.bytes / 2).then(|| {
            let order = [sort_fragments(keys), vec![Fragment::Position(first.table)]].concat();
            Scan { projection: Projection::of(vec![Vec::new(), order]), ..first.scan.clone() }
        })
    }

    fn group(&mut self, groupings: &[&Grouping], shuffle: SortedShuffle) -> Result<Vec<OpenStage>> {
        let work = Self::table_aggregation(groupings[0], &shuffle);
        if let Some((_, inputs)) = self.combined.iter().find(|(earlier, _)| Some(earlier) == work.as_ref()) {
            return Ok(vec![StageSource::Sort { sort: Arc::new(shuffle.sort), inputs: inputs.clone() }.into()]);
        }
        let mut open = Vec::new();
        for (grouping, projection) in groupings.iter().zip(&shuffle.projections) {
            let stages = self.lower(&grouping.input, projection, None)?;
            let id = self.builder.count_rows_of(&grouping.input);
            for (index, mut stage) in stages.into_iter().enumerate() {
                stage.operators.push(Operator::CountRows { id, enough: shuffle.enough.filter(|_| index == 0) });
                stage.operators.extend(shuffle.combiner.clone());
                open.push(stage);
            }
        }
        let reducers = self.shuffle_to(shuffle.sort, open);
        self.combined.extend(work.map(|work| (work, reducers[0].source.shuffle_inputs())));
        Ok(reducers)
    }

    /// If a shuffle aggregates a table, what its map side does, in terms that are the same for every use of that table.
    fn table_aggregation(grouping: &Grouping, shuffle: &SortedShuffle) -> Option<(Scan, Operator)> {
        let combiner = shuffle.combiner.clone().filter(|own| matches!(own, Operator::PartialAggregate(_)))?;
        let mut scan = Scan { projection: shuffle.projections[0].clone(), ..grouping.input.as_scan()?.scan.clone() };
        let exprs = scan.projection.expressions_mut().chain(&mut scan.predicates).chain(&mut scan.checks);
        exprs.for_each(|expr| *expr = in_table(expr, 0));
        Some((scan, combiner))
    }

    fn shuffle_to(&mut self, sort: Sort, open: Vec<OpenStage>) -> Vec<OpenStage> {
        let inputs = self.builder.close(open, StageSink::Shuffle(None));
        vec![StageSource::Sort { sort: Arc::new(sort), inputs }.into()]
    }
}

/// Whether a plan's first rows are those that the front of its first table gives, and nothing needs the rest of it.
fn can_stop_early(plan: &LogicalPlan) -> bool {
    plan.keeps_left_order() && plan.joins().all(|join| !join.watches_rows() && !join.kind.keeps_unmatched(Side::Right))
}
