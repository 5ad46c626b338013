//! The reduce side of a group or a sort: sorts each partition, and walks its groups.
//!
//! A total order is the case in which all records have one key, and partitions are ranges of their order.

use tenon_model::{ORDER_FIELD, Outcome, Reduction, Result, Sort};

use super::limit::emit_limited;
use super::pipe;
use super::sorter::Sorter;
use crate::aggregate::merge::GroupMerger;
use crate::context::TaskContext;
use crate::output::template::CompiledTemplate;
use crate::pipeline::{Pipeline, ThreadState};
use crate::sequencer::Sequencer;
use crate::shuffle::source::{FrameSource, Partitions};
use crate::thread_pool::ThreadPool;

/// The part of a thread's memory in which rows may wait for their turn to be written.
const WAITING_SHARE: u64 = 4;
const MAX_WAITING: u64 = 32 << 20;

pub struct SortPartitions<'a, 'p> {
    pub sort: &'a Sort,
    pub pipeline: &'a Pipeline<'p>,
    pub context: TaskContext<'a>,
}

impl SortPartitions<'_, '_> {
    /// Each thread takes one partition at a time, and their rows are written in the order of the partitions.
    pub fn run(&self, partitions: &[usize], inputs: &dyn Partitions, input_count: usize) -> Result<Outcome> {
        let TaskContext { budget, temp, control } = self.context;
        let fields = self.sort.fields;
        let sequencer = Sequencer::default();
        let template = CompiledTemplate::new(&self.sort.template, self.pipeline.sinks);
        let threads = budget.threads.min(partitions.len()).max(1);
        let waiting = (budget.divide(threads).bytes / WAITING_SHARE).min(MAX_WAITING);
        let budget = budget.divide(threads).less(waiting);
        let new_thread = || {
            let mut thread = self.pipeline.for_thread(&sequencer);
            thread.writer.buffer_up_to(waiting as usize);
            (thread, Sorter::new(fields, ORDER_FIELD, budget.less(budget.bytes / 4), temp, control))
        };
        let states =
            ThreadPool { threads, control }.for_each(partitions, new_thread, |state, &partition, number| {
                let (thread, sorter) = state;
                sorter.clear();
                for input in 0..input_count {
                    sorter.add_all(&FrameSource::new(inputs.open(input, partition)?, fields, Some(control)))?;
                }
                thread.process(number, |downstream| {
                    sorter.sort(&mut downstream.outcome.metrics.io)?;
                    match &self.sort.reduction {
                        Reduction::Limit(count) => emit_limited(sorter, *count, &template, downstream),
                        Reduction::Aggregate(plan) => {
                            let context = TaskContext { budget: budget.divide(4), ..self.context };
                            GroupMerger::new(plan, context)?.run(sorter, &template, downstream)
                        }
                        Reduction::Pipe(command) => {
                            pipe::through(command, sorter, downstream.writer, &mut downstream.outcome.metrics, number)
                        }
                    }
                })
            })?;
        ThreadState::finish_all(states.into_iter().map(|(thread, _)| thread), control)
    }
}
