//! How batches flow from a stage's source through its operators.
//!
//! The source pushes each batch into the first operator, which pushes what it makes of it into the next. Every thread
//! has its own instance of each operator, so they hold their state without locks. An operator that is the last before a
//! file writes its rows straight into the thread's output buffer, and no batch is made for them.

use tenon_model::{Control, OperatorCounts, OperatorId, Outcome, Result, Sides};

use crate::batch::Batch;
use crate::output::sink::RowSinks;
use crate::output::template::CompiledTemplate;
use crate::output::writer::Writer;
use crate::record::Record;
use crate::sequencer::{BatchNumber, Sequencer};

/// Records go on to the next operator in batches of about this size.
const FORWARDED_BYTES: usize = 256 << 10;

/// One thread's instance of a step of a pipeline.
pub trait BatchOperator: Send {
    /// The operator may change or empty the batch.
    fn push(&mut self, batch: &mut Batch, downstream: &mut Downstream) -> Result<()>;

    /// Passes on whatever it still holds, after the last batch.
    fn finish(&mut self, _downstream: &mut Downstream) -> Result<()> {
        Ok(())
    }
}

pub type OperatorFactory<'a> = Box<dyn Fn() -> Box<dyn BatchOperator + 'a> + Sync + 'a>;

/// What all threads of a task share of its pipeline.
pub struct Pipeline<'a> {
    pub operators: Vec<OperatorFactory<'a>>,
    pub sinks: &'a RowSinks<'a>,
    /// Rows are written in the order of the batches that give them.
    pub is_ordered: bool,
}

impl<'a> Pipeline<'a> {
    pub fn for_thread<'t>(&'t self, sequencer: &'t Sequencer) -> ThreadState<'t> {
        ThreadState {
            steps: self.operators.iter().map(|create| Step::new(create())).collect(),
            writer: Writer::new(self.sinks, self.is_ordered.then_some(sequencer)),
            outcome: Outcome::default(),
        }
    }
}

/// One thread's operators, and what it has written and counted.
pub struct ThreadState<'a> {
    steps: Vec<Step<'a>>,
    pub writer: Writer<'a>,
    outcome: Outcome,
}

struct Step<'a> {
    operator: Box<dyn BatchOperator + 'a>,
    /// Records that the step before has made one by one.
    pending: Batch,
}

impl<'a> Step<'a> {
    fn new(operator: Box<dyn BatchOperator + 'a>) -> Self {
        Step { operator, pending: Batch::default() }
    }
}

impl<'a> ThreadState<'a> {
    pub fn starting_with(mut self, operator: impl BatchOperator + 'a) -> Self {
        self.steps.insert(0, Step::new(Box::new(operator)));
        self
    }

    /// Runs `produce`, which feeds the pipeline the records of the batch with this number, and writes out the result.
    pub fn process(&mut self, number: &BatchNumber, produce: impl FnOnce(&mut Downstream) -> Result<()>) -> Result<()> {
        let ThreadState { steps, writer, outcome } = self;
        produce(&mut Downstream::new(steps, writer, outcome, number))?;
        for first in 0..steps.len() {
            Downstream::new(&mut steps[first..], writer, outcome, number).push_pending()?;
        }
        writer.end_batch(number)
    }

    /// Ends the work of all threads, and adds up what they have counted.
    pub fn finish_all(threads: impl IntoIterator<Item = Self>, control: &Control) -> Result<Outcome> {
        let number = &BatchNumber::after_all(control);
        let mut total = Outcome::default();
        for ThreadState { mut steps, mut writer, mut outcome } in threads {
            let mut steps = steps.as_mut_slice();
            while let [first, rest @ ..] = steps {
                first.operator.finish(&mut Downstream::new(rest, &mut writer, &mut outcome, number))?;
                steps = rest;
            }
            writer.flush()?;
            outcome.metrics.rows_written += writer.rows_written;
            total.merge(outcome);
        }
        Ok(total)
    }
}

/// All that comes after an operator: the later operators, the task's files, and the thread's counts.
pub struct Downstream<'t, 'a> {
    steps: &'t mut [Step<'a>],
    pub writer: &'t mut Writer<'a>,
    pub outcome: &'t mut Outcome,
    pub number: &'t BatchNumber<'t>,
    /// If columns pass through, the source row of what is emitted next.
    pub source_row: Option<u32>,
}

impl<'t, 'a> Downstream<'t, 'a> {
    fn new(
        steps: &'t mut [Step<'a>],
        writer: &'t mut Writer<'a>,
        outcome: &'t mut Outcome,
        number: &'t BatchNumber<'t>,
    ) -> Self {
        Downstream { steps, writer, outcome, number, source_row: None }
    }
    /// Passes a whole batch to the next operator.
    pub fn push(&mut self, batch: &mut Batch) -> Result<()> {
        let [next, steps @ ..] = self.steps else { return Ok(()) };
        next.operator.push(batch, &mut Downstream::new(steps, self.writer, self.outcome, self.number))
    }

    /// Fills in `template`, for its file or for the next operator.
    #[inline(always)]
    pub fn emit(&mut self, template: &CompiledTemplate, records: &Sides<Record>) -> Result<()> {
        if !template.feeds_operator {
            return self.writer.write(
                template,
                self.source_row,
                self.number,
                #[inline(always)]
                |out| template.write(records, out),
            );
        }
        let pending = &mut self.steps[0].pending;
        template.add_record(records, pending);
        pending.source_rows.extend(self.source_row);
        if pending.bytes.len() + 8 * pending.spans.len() < FORWARDED_BYTES { Ok(()) } else { self.push_pending() }
    }

    /// For a template over a single input.
    #[inline(always)]
    pub fn emit_one(&mut self, template: &CompiledTemplate, record: Record) -> Result<()> {
        self.emit(template, &Sides { left: record, right: record })
    }

    #[inline(always)]
    pub fn counts(&mut self, operator: OperatorId) -> &mut OperatorCounts {
        self.outcome.metrics.operator(operator)
    }

    #[inline(never)]
    fn push_pending(&mut self) -> Result<()> {
        if self.steps[0].pending.spans.is_empty() {
            return Ok(());
        }
        self.number.check()?;
        let mut batch = std::mem::take(&mut self.steps[0].pending);
        batch.hash_keys();
        batch.counts.read = batch.len() as u64;
        self.push(&mut batch)?;
        batch.reset();
        self.steps[0].pending = batch;
        Ok(())
    }
}
