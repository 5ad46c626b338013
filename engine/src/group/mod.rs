//! Grouping and ordering: records are scattered over partitions, and each partition is sorted and walked.
//!
//! A total order is the case in which all records have one key, and partitions are ranges of their order.

pub mod combine;
pub mod fold;
pub mod pipe;
pub mod scatter;
pub mod sorter;

use tenon_model::{ORDER_FIELD, Reduction, Result, Sides, Sort, TaskMetrics};

use self::fold::Folder;
use self::sorter::Sorter;
use crate::output::layout::CompiledTemplate;
use crate::output::sink::RowSinks;
use crate::output::writer::Writer;
use crate::record::Record;
use crate::run::Context;
use crate::sequencer::{BatchNumber, Sequencer};
use crate::shuffle::source::{FrameSource, Partitions};
use crate::thread_pool::ThreadPool;

/// The part of a thread's memory in which rows may wait for their turn.
const WAITING_SHARE: u64 = 4;
const MAX_WAITING: u64 = 32 << 20;

pub struct SortTask<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a Sort,
    pub input: &'a dyn Partitions,
    pub inputs: usize,
    pub sinks: &'a RowSinks<'a>,
}

impl SortTask<'_> {
    /// Each thread takes one partition at a time, and their rows are written in the order of the partitions.
    pub fn run(&self, partitions: &[usize], metrics: &mut TaskMetrics) -> Result<()> {
        let Context { budget, temp, control, .. } = *self.context;
        let (sequencer, layout) = (Sequencer::default(), CompiledTemplate::new(&self.plan.template, self.sinks));
        let threads = budget.threads.min(partitions.len()).max(1);
        let waiting = (budget.divide(threads).bytes / WAITING_SHARE).min(MAX_WAITING);
        let budget = budget.divide(threads).less(waiting);
        let new_thread = || {
            let writer = Writer::new(self.sinks, Some(&sequencer)).buffering(waiting as usize);
            (
                Sorter::new(self.plan.fields, ORDER_FIELD, budget.less(budget.bytes / 4), temp, control),
                writer,
                TaskMetrics::default(),
            )
        };
        let states = ThreadPool { threads: threads, control }.for_each(
            partitions,
            new_thread,
            |(sorter, writer, metrics), &partition, batch_number| {
                for input in 0..self.inputs {
                    sorter.add_all(&FrameSource::new(
                        self.input.open(input, partition)?,
                        self.plan.fields,
                        Some(control),
                    ))?;
                }
                sorter.sort(&mut metrics.io)?;
                let mut write =
                    |record: Record| writer.write(&layout, &Sides { left: record, right: record }, batch_number);
                match &self.plan.reduction {
                    Reduction::Head(count) => keep_heads(sorter, *count, batch_number, write)?,
                    Reduction::Fold(aggregates) => {
                        let for_distinct =
                            || Sorter::new(1, 0, budget.divide(4 * aggregates.len().max(1)), temp, control);
                        Folder::new(aggregates, &self.plan.results, for_distinct)?.fold(sorter, &mut write)?;
                    }
                    Reduction::Pipe(command) => pipe::through(command, sorter, writer, metrics, batch_number)?,
                }
                sorter.clear();
                writer.end_batch(batch_number)
            },
        )?;
        for (_, writer, thread) in states {
            metrics.merge(TaskMetrics { rows_written: writer.rows_written, ..thread });
        }
        Ok(())
    }
}

fn keep_heads(
    sorter: &mut Sorter,
    count: u64,
    batch_number: &BatchNumber,
    mut write: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let (mut key, mut seen) = (Vec::new(), 0);
    while let Some(record) = sorter.next()? {
        if count < u64::MAX && record.field(0) != key {
            record.field(0).clone_into(&mut key);
            seen = 0;
        }
        seen += 1;
        if seen <= count { write(record)? } else { batch_number.check()? }
    }
    Ok(())
}
