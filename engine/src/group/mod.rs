//! Grouping and ordering: records are scattered over partitions, and each partition is sorted and walked.
//!
//! A total order is the case in which all records have one key, and partitions are ranges of their order.

mod combine;
mod fold;
mod pipe;
mod scatter;
mod sorter;

use tenon_model::{ORDER_FIELD, Reduction, Result, Sides, Sort, Tally};

use self::fold::Folder;
pub(crate) use self::scatter::scatter;
pub(crate) use self::sorter::Sorter;
use crate::output::{Layout, OpenSinks, Writer};
use crate::pipeline::{Crew, Ticket, Turnstile};
use crate::record::Record;
use crate::run::Context;
use crate::shuffle::{FrameSource, Partitions};

/// The part of a thread's memory in which rows may wait for their turn.
const WAITING_SHARE: u64 = 4;
const MOST_WAITING: u64 = 32 << 20;

pub struct SortTask<'a> {
    pub context: &'a Context<'a>,
    pub plan: &'a Sort,
    pub input: &'a dyn Partitions,
    pub inputs: usize,
    pub sinks: &'a OpenSinks<'a>,
}

impl SortTask<'_> {
    /// Each thread takes one partition at a time, and their rows are written in the order of the partitions.
    pub fn run(&self, partitions: &[usize], tally: &mut Tally) -> Result<()> {
        let Context { budget, temp, control, .. } = *self.context;
        let (turns, layout) = (Turnstile::default(), Layout::new(&self.plan.template, self.sinks));
        let lanes = budget.threads.min(partitions.len()).max(1);
        let waiting = (budget.divide(lanes).bytes / WAITING_SHARE).min(MOST_WAITING);
        let budget = budget.divide(lanes).less(waiting);
        let new_lane = || {
            let writer = Writer::new(self.sinks, Some(&turns)).buffering(waiting as usize);
            (
                Sorter::new(self.plan.fields, ORDER_FIELD, budget.less(budget.bytes / 4), temp, control),
                writer,
                Tally::default(),
            )
        };
        let states = Crew { threads: lanes, control }.for_each(
            partitions,
            new_lane,
            |(sorter, writer, tally), &partition, ticket| {
                for input in 0..self.inputs {
                    sorter.add_all(&FrameSource::new(
                        self.input.open(input, partition)?,
                        self.plan.fields,
                        Some(control),
                    ))?;
                }
                sorter.sort(&mut tally.traffic)?;
                let mut write = |record: Record| writer.write(&layout, &Sides { left: record, right: record }, ticket);
                match &self.plan.reduction {
                    Reduction::Head(count) => keep_heads(sorter, *count, ticket, write)?,
                    Reduction::Fold(aggregates) => {
                        let for_distinct =
                            || Sorter::new(1, 0, budget.divide(4 * aggregates.len().max(1)), temp, control);
                        Folder::new(aggregates, &self.plan.results, for_distinct)?.fold(sorter, &mut write)?;
                    }
                    Reduction::Pipe(command) => pipe::through(command, sorter, writer, tally, ticket)?,
                }
                sorter.clear();
                writer.end_block(ticket)
            },
        )?;
        for (_, writer, lane) in states {
            tally.merge(Tally { rows_written: writer.rows_written, ..lane });
        }
        Ok(())
    }
}

fn keep_heads(
    sorter: &mut Sorter,
    count: u64,
    ticket: &Ticket,
    mut write: impl FnMut(Record) -> Result<()>,
) -> Result<()> {
    let (mut key, mut seen) = (Vec::new(), 0);
    while let Some(record) = sorter.next()? {
        if count < u64::MAX && record.field(0) != key {
            record.field(0).clone_into(&mut key);
            seen = 0;
        }
        seen += 1;
        if seen <= count { write(record)? } else { ticket.check()? }
    }
    Ok(())
}
