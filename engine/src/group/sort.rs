//! The reduce side of a group, an aggregation or a sort: brings the groups of each partition together, and reduces them.
//!
//! A total order is the case in which all records have one key, and partitions are ranges of their order.

use tenon_model::{Aggregate, Budget, ORDER_FIELD, Outcome, Reduction, Result, Role, Sort};

use super::folders::write_folders;
use super::limit::emit_limited;
use super::pipe;
use super::sorter::Sorter;
use crate::aggregate::merge::GroupMerger;
use crate::batch::Batch;
use crate::context::TaskContext;
use crate::output::template::CompiledTemplate;
use crate::pipeline::{Downstream, Pipeline, ThreadState};
use crate::sequencer::{BatchNumber, Sequencer};
use crate::shuffle::source::{FrameSource, Partitions};
use crate::source::Source;
use crate::thread_pool::ThreadPool;

/// The part of a thread's memory in which rows may wait for their turn to be written.
const WAITING_SHARE: u64 = 4;
const MAX_WAITING: u64 = 32 << 20;

pub struct SortPartitions<'a, 'p> {
    pub sort: &'a Sort,
    pub pipeline: &'a Pipeline<'p>,
    pub context: TaskContext<'a>,
    pub inputs: &'a dyn Partitions,
    pub input_count: usize,
}

/// What one thread keeps from partition to partition.
struct Reducer<'a> {
    sorter: Sorter<'a>,
    merger: Option<GroupMerger<'a>>,
    /// The memory for its groups, whether they are hashed or sorted.
    budget: Budget,
    /// False once the groups of a partition have not fitted in a hash table, since those of the next will not either.
    tries_hashing: bool,
}

impl<'a> SortPartitions<'a, '_> {
    /// Each thread takes one partition at a time, and their rows are written in the order of the partitions.
    pub fn run(&self, partitions: &[usize]) -> Result<Outcome> {
        let TaskContext { budget, temp, control } = self.context;
        let sequencer = Sequencer::default();
        let template = CompiledTemplate::new(&self.sort.template, self.pipeline.sinks);
        let threads = budget.threads.min(partitions.len()).max(1);
        let waiting = (budget.divide(threads).bytes / WAITING_SHARE).min(MAX_WAITING);
        let budget = budget.divide(threads).less(waiting);
        let needs_order = match &self.sort.reduction {
            Reduction::Aggregate(plan) => plan.aggregates.iter().any(Aggregate::needs_order),
            Reduction::Limit(_) | Reduction::Pipe(_) | Reduction::WriteFolders => true,
        };
        let new_thread = || {
            let mut thread = self.pipeline.for_thread(&sequencer);
            thread.writer.buffer_up_to(waiting as usize);
            let (by, for_groups) = (if needs_order { ORDER_FIELD } else { 0 }, budget.less(budget.bytes / 4));
            let sorter = Sorter::new(self.sort.fields, by, for_groups, temp, control);
            (thread, Reducer { sorter, merger: None, budget, tries_hashing: !needs_order })
        };
        let states = ThreadPool { threads, control }.for_each(
            partitions,
            new_thread,
            |(thread, reducer), &partition, number| {
                thread.process(number, |downstream| self.reduce(partition, reducer, &template, downstream))
            },
        )?;
        ThreadState::finish_all(states.into_iter().map(|(thread, _)| thread), control)
    }

    fn reduce(
        &self,
        partition: usize,
        reducer: &mut Reducer<'a>,
        template: &CompiledTemplate,
        downstream: &mut Downstream,
    ) -> Result<()> {
        let Reducer { sorter, merger, budget, tries_hashing } = reducer;
        let mut sorted = |downstream: &mut Downstream| {
            sorter.clear();
            (0..self.input_count).try_for_each(|input| sorter.add_all(&self.open(input, partition)?))?;
            sorter.sort(&mut downstream.outcome.metrics.io)
        };
        match &self.sort.reduction {
            Reduction::Limit(range) => {
                sorted(downstream)?;
                emit_limited(sorter, *range, template, downstream)
            }
            Reduction::Pipe(command) => {
                sorted(downstream)?;
                pipe::through(command, sorter, downstream.writer, &mut downstream.outcome.metrics, downstream.number)
            }
            Reduction::WriteFolders => {
                let Some(folders) = self.pipeline.sinks[&Role::Rows].folders() else {
                    unreachable!("the stage's output is partitioned")
                };
                sorted(downstream)?;
                write_folders(sorter, &self.sort.template, folders, downstream.outcome, downstream.number)
            }
            Reduction::Aggregate(plan) => {
                let new_merger = || GroupMerger::new(plan, TaskContext { budget: budget.divide(4), ..self.context });
                let merger = match merger {
                    Some(merger) => merger,
                    none => none.insert(new_merger()?),
                };
                if *tries_hashing {
                    // A table that grows holds its old arrays and its new ones at once.
                    if self.merge_within(budget.bytes as usize / 2, partition, merger, downstream.number)? {
                        return merger.emit_results(template, downstream);
                    }
                    (*merger, *tries_hashing) = (new_merger()?, false);
                }
                sorted(downstream)?;
                merger.merge_sorted(sorter, template, downstream)
            }
        }
    }

    fn open(&self, input: usize, partition: usize) -> Result<FrameSource<'a>> {
        Ok(FrameSource::new(self.inputs.open(input, partition)?, self.sort.fields, Some(self.context.control)))
    }

    /// Merges a whole partition, or returns false as soon as its groups take more than `max_bytes`.
    fn merge_within(
        &self,
        max_bytes: usize,
        partition: usize,
        merger: &mut GroupMerger,
        number: &BatchNumber,
    ) -> Result<bool> {
        let mut batch = Batch::default();
        for input in 0..self.input_count {
            let source = self.open(input, partition)?;
            let mut reader = source.reader()?;
            while reader.claim(&mut batch)? {
                number.check()?;
                reader.fill(&mut batch, number)?;
                merger.merge(&batch)?;
                if merger.memory_bytes() > max_bytes {
                    return Ok(false);
                }
                batch.reset();
            }
        }
        Ok(true)
    }
}
