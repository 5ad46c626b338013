//! The stages of a group, and of any sorted output.

use std::sync::Arc;

use tenon_model::{InputFile, Mode, Ranges, Result, Role, Scatter, Sinks, Sort, Step, Strategy, counted};

use super::Run;
use crate::planner::group::GroupPlanner;
use crate::planner::recipes::sort_by_order;
use crate::planner::shuffle::{partition_count, ranges};
use crate::planner::strategy::Estimate;
use crate::planner::tasks::pack;

impl Run<'_> {
    pub(super) fn group(&mut self, planner: &GroupPlanner) -> Result<()> {
        let (plan, tables) = (planner.plan()?, self.tables);
        self.handle.report(|report| report.strategy = Some(Strategy::Shuffle));
        self.explain(match (plan.in_ranges, &plan.combine) {
            (true, _) => "shuffle by ranges of the order".to_owned(),
            (false, Some(_)) => "shuffle by the key, after combining each group's rows as they are read".to_owned(),
            (false, None) => "shuffle by the key".to_owned(),
        });
        let size = plan
            .scans
            .iter()
            .map(|scan| tables.estimate(scan, &tables.inspected[scan.table].files))
            .fold(Estimate::default(), Estimate::plus);
        let partitions = self.partitions_to_sort(size);
        let ranges = if plan.in_ranges {
            ranges(tables.store, &plan.scans[0], &tables.inspected[0].files, partitions)
        } else {
            Ranges::Hashed(partitions)
        };
        let inputs = plan.scans.into_iter().map(|scan| {
            let (name, files) = (self.spec.label(scan.table), tables.inspected[scan.table].files.as_slice());
            (name, Scatter { id: Some(scan.table), scan, ranges: ranges.clone(), combine: plan.combine.clone() }, files)
        });
        let inputs = inputs.collect();
        let leaves_records = plan.sorted_again && self.spec.mode != Mode::Explain;
        let sinks = if leaves_records { self.sinks_for_records()? } else { self.sinks.clone() };
        self.sort(inputs, plan.sort, &sinks)?;
        let records = if leaves_records { self.take_records()? } else { Vec::new() };
        if plan.sorted_again { self.sort_records(&records) } else { Ok(()) }
    }

    /// Writes the records that a pass has left, in their order.
    pub(super) fn sort_records(&mut self, files: &[Arc<InputFile>]) -> Result<()> {
        let (scan, sort) = sort_by_order();
        let ranges =
            ranges(&self.runner.store, &scan, files, self.partitions_to_sort(self.tables.estimate(&scan, files)));
        self.sort(
            vec![("the result".to_owned(), Scatter { id: None, scan, ranges, combine: None }, files)],
            sort,
            &self.sinks.clone(),
        )
    }

    fn partitions_to_sort(&self, size: Estimate) -> usize {
        self.spec.tuning.partitions.unwrap_or_else(|| partition_count(size, Estimate::default(), self.capacity))
    }

    fn sort(
        &mut self,
        inputs: Vec<(String, Scatter, &[Arc<InputFile>])>,
        sort: Sort,
        sinks: &Arc<Sinks>,
    ) -> Result<()> {
        let rejects = Arc::new(
            sinks.iter().filter(|(role, _)| **role != Role::Rows).map(|(&role, sink)| (role, sink.clone())).collect(),
        );
        let (mut reads, mut sizes) = (Vec::new(), Vec::new());
        for (name, scatter, files) in inputs {
            let activity = format!("cut {name} into {}", counted(scatter.ranges.count() as u64, "partition"));
            sizes.resize(scatter.ranges.count(), 0);
            let tasks = self.over_splits(self.work(Step::Scatter(Arc::new(scatter)), &rejects), files)?;
            let shuffled = self.run_shuffling_stage(&activity, tasks)?;
            sizes.iter_mut().zip(shuffled.partition_bytes).for_each(|(all, bytes)| *all += bytes);
            reads.push(shuffled.stage);
        }
        let (sort, filled) =
            (Arc::new(sort), sizes.iter().copied().enumerate().filter(|(_, bytes)| *bytes > 0).collect());
        let tasks = pack(filled, self.task_bytes(sizes.iter().sum())).into_iter();
        let tasks =
            tasks.map(|(partitions, bytes)| (self.work(Step::Sort(sort.clone(), partitions), sinks), bytes)).collect();
        self.run_reducing_stage("sort the partitions", tasks, reads, sizes)
    }
}
