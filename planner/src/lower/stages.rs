//! Cuts a logical plan into stages.
//!
//! It walks down from the root. Each node is told which records its consumer wants, and works out what it therefore
//! wants of its own inputs. On the way back up, each adds itself to the pipelines that are still open, or ends them
//! with a shuffle and starts a new one.

use std::sync::Arc;

use tenon_model::{
    BroadcastJoin, Budget, Fragment, Operator, OperatorId, Projection, Result, Role, Scan, Sort, StageGraph, StageSink,
    StageSource, Strategy,
};

use super::graph_builder::{GraphBuilder, OpenStage, broadcast_join};
use super::group::{SortedShuffle, lower_aggregate, lower_group, lower_pipe, lower_sort, sort_fragments};
use super::join::lower_join;
use super::row::row_fragments;
use crate::logical::{Grouping, Join, JoinStrategy, LogicalPlan, SortKey};

/// `budget` is that of one worker.
pub fn lower(plan: &LogicalPlan, budget: Budget) -> Result<StageGraph> {
    let mut lowering = Lowering { builder: GraphBuilder::default(), budget, spare_id: plan.joins().count() };
    lowering.lower(plan, &Projection::default(), None)?;
    Ok(lowering.builder.graph)
}

struct Lowering {
    builder: GraphBuilder,
    budget: Budget,
    /// An operator id that no join has.
    spare_id: OperatorId,
}

impl Lowering {
    /// The pipelines that give `wanted` between them. They write it to `output`, or else pass it to
    /// their next operator.
    fn lower(&mut self, plan: &LogicalPlan, wanted: &Projection, output: Option<Role>) -> Result<Vec<OpenStage>> {
        match plan {
            LogicalPlan::Write { input, output } => {
                let open = self.lower(input, &Projection::of(vec![row_fragments(output)]), Some(Role::Rows))?;
                self.builder.close(open, StageSink::Write(Role::Rows));
                Ok(Vec::new())
            }
            LogicalPlan::Filter { .. } => unreachable!("filters have been moved into scans"),
            LogicalPlan::Scan(_) => Ok(vec![self.as_files(plan, wanted)?.into()]),
            // Its map stages write unmatched rows themselves, so it can feed no operator.
            LogicalPlan::Join(join) if join.strategy.distribution == Strategy::Shuffle && output.is_none() => {
                Ok(vec![self.as_files(plan, wanted)?.into()])
            }
            LogicalPlan::Join(join) => self.join(join, wanted, output),
            LogicalPlan::Sort { input, keys } => self.sort(input, keys, wanted, output),
            LogicalPlan::Group { grouping, limit, total_order } => {
                self.group(&[grouping], lower_group(grouping, *limit, total_order, wanted, output)?)
            }
            LogicalPlan::Aggregate { grouping, calls, .. } => {
                self.group(&[grouping], lower_aggregate(grouping, calls, wanted, output)?)
            }
            LogicalPlan::Pipe { inputs, command } => {
                let groupings: Vec<&Grouping> = inputs.iter().map(|(grouping, _)| grouping).collect();
                self.group(&groupings, lower_pipe(inputs, command, output))
            }
        }
    }

    /// A source that can be measured, sampled and read twice: a table, or a result that is first written out.
    fn as_files(&mut self, plan: &LogicalPlan, wanted: &Projection) -> Result<StageSource> {
        if let LogicalPlan::Scan(table) = plan {
            return Ok(StageSource::Scan(Scan { projection: wanted.clone(), ..table.scan.clone() }));
        }
        let number = self.builder.new_intermediate();
        let open = self.lower(plan, wanted, Some(Role::Intermediate(number)))?;
        self.builder.close(open, StageSink::Write(Role::Intermediate(number)));
        Ok(StageSource::Intermediate { number, fields: wanted.fields.len() })
    }

    fn join(&mut self, join: &Join, wanted: &Projection, output: Option<Role>) -> Result<Vec<OpenStage>> {
        let (hash_join, projections) = lower_join(join, wanted, output)?;
        let JoinStrategy { distribution, build_side, sizes } = join.strategy;
        let probe_side = build_side.other();
        let build = self.as_files(&join.inputs[build_side], &projections[build_side])?;

        let open = if distribution == Strategy::Shuffle || join.checks.unique[probe_side] {
            let probe = self.as_files(&join.inputs[probe_side], &projections[probe_side])?;
            if join.checks.unique[probe_side] {
                self.builder.check_probe_side_unique(&hash_join, &probe, self.spare_id);
            }
            if distribution == Strategy::Shuffle {
                return Ok(vec![self.builder.shuffle_join(hash_join, build, Some(probe))]);
            }
            vec![probe.into()]
        } else {
            self.lower(&join.inputs[probe_side], &projections[probe_side], None)?
        };
        let StageSource::Scan(build_scan) = build else { unreachable!("only a table is broadcast") };
        let probe_row_bytes = sizes[probe_side].stored_bytes / sizes[probe_side].rows.max(1);
        Ok(broadcast_join(
            open,
            BroadcastJoin { join: hash_join, build_scan, build_size: sizes[build_side], probe_row_bytes },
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
        let open = if is_fed_directly {
            self.lower(input, &projections[0], None)?
        } else {
            vec![self.as_files(input, &projections[0])?.into()]
        };
        Ok(self.shuffle_to(sort, open))
    }

    /// If broadcast joins can feed a sort's shuffle directly, the scan to sample its ranges from. They can if the sort
    /// keys all come from the table that probes them, and their hash tables leave memory for the shuffle.
    fn order_sample(&self, input: &LogicalPlan, keys: &[SortKey]) -> Option<Scan> {
        let first = &input.scans().next()?.scan;
        let hash_table_bytes: u64 = input.joins().map(|join| join.strategy.sizes.right.table_bytes).sum();
        let is_one_pipeline = input.keeps_left_order() && !input.joins().any(|join| join.checks.unique.left);
        let reads_first = keys.iter().flat_map(|key| key.expr.columns()).all(|column| column.table == first.table);
        (is_one_pipeline && reads_first && hash_table_bytes <= self.budget.bytes / 2).then(|| {
            let order = [sort_fragments(keys), vec![Fragment::Position(first.table)]].concat();
            Scan { projection: Projection::of(vec![Vec::new(), order]), ..first.clone() }
        })
    }

    fn group(&mut self, groupings: &[&Grouping], shuffle: SortedShuffle) -> Result<Vec<OpenStage>> {
        let mut open = Vec::new();
        for (grouping, projection) in groupings.iter().zip(&shuffle.projections) {
            for mut stage in self.lower(&grouping.input, projection, None)? {
                stage.operators.push(Operator::CountRows(grouping.input.first_table()));
                stage.operators.extend(shuffle.combiner.clone());
                open.push(stage);
            }
        }
        Ok(self.shuffle_to(shuffle.sort, open))
    }

    fn shuffle_to(&mut self, sort: Sort, open: Vec<OpenStage>) -> Vec<OpenStage> {
        let inputs = self.builder.close(open, StageSink::Shuffle(None));
        vec![StageSource::Sort { sort: Arc::new(sort), inputs }.into()]
    }
}
