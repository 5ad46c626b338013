//! Aggregates. A row's field is the state of a group of that one row, so folding rows and folding partial
//! results are the same thing.

use tenon_model::{
    Aggregate, Failure, Form, IoMetrics, MAX_RECORD_BYTES, NULL_PART, PART_SEPARATOR, Position, Remedy, Result, Scan,
    key_parts, show_key,
};
use tenon_scalar::{Buffer, Sum, TOO_LARGE, Value};

use super::sorter::Sorter;
use crate::batch::Batch;
use crate::projection::assemble::Assembler;
use crate::projection::rows::{Assembly, Rows};
use crate::record::{Record, Span};

/// Field 0 is the key and field 1 the order.
pub const FIRST_AGGREGATE_FIELD: usize = 2;
const RESULT_BATCH_BYTES: usize = 64 << 10;

#[derive(Clone)]
pub enum State {
    Count(u64),
    Sum(Sum),
    /// The best field so far, or the front of a JSON array. Empty at first.
    Bytes(Vec<u8>),
}

fn is_null(field: &[u8]) -> bool {
    field.last() == Some(&NULL_PART)
}

/// The first bytes nearly always decide, and comparing those takes no call.
#[inline(always)]
fn is_below(field: &[u8], other: &[u8]) -> bool {
    match (field.first_chunk().copied().map(u64::from_be_bytes), other.first_chunk().copied().map(u64::from_be_bytes)) {
        (Some(ours), Some(theirs)) if ours != theirs => ours < theirs,
        _ => field < other,
    }
}

impl State {
    pub fn new(aggregate: Aggregate) -> State {
        match aggregate {
            Aggregate::Count | Aggregate::CountDistinct => State::Count(0),
            Aggregate::Sum | Aggregate::Mean => State::Sum(Sum::default()),
            Aggregate::Lowest | Aggregate::Highest | Aggregate::Collect => State::Bytes(Vec::new()),
        }
    }

    /// For the aggregates that combine. Returns how many bytes the state has grown by.
    #[inline(always)]
    pub fn absorb(&mut self, aggregate: Aggregate, field: &[u8], key: &[u8]) -> Result<usize> {
        match self {
            State::Count(count) => {
                *count += field.first_chunk().map_or(u64::from(field.is_empty()), |bytes| u64::from_le_bytes(*bytes))
            }
            State::Sum(sum) => {
                let too_large = || Failure::data(format!("the sum of the group {} is not {TOO_LARGE}", show_key(key)));
                *sum = sum.plus(Sum::load(field)).ok_or_else(too_large)?;
            }
            State::Bytes(best)
                if !is_null(field)
                    && (best.is_empty() || is_below(field, best) == (aggregate == Aggregate::Lowest)) =>
            {
                let before = best.capacity();
                field.clone_into(best);
                return Ok(best.capacity() - before);
            }
            State::Bytes(_) => {}
        }
        Ok(0)
    }

    /// Writes the field that another state can absorb.
    pub fn store(&self, out: &mut Buffer) {
        match self {
            State::Count(count) => out.extend(&count.to_le_bytes()),
            State::Sum(sum) => sum.store(out),
            State::Bytes(best) => out.extend(if best.is_empty() { &[NULL_PART] } else { best }),
        }
    }

    /// Writes the result and starts anew. Returns false for null.
    fn finish(&mut self, aggregate: Aggregate, out: &mut Buffer) -> bool {
        match self {
            State::Count(count) => out.extend(itoa::Buffer::new().format(std::mem::take(count)).as_bytes()),
            State::Sum(sum) if aggregate == Aggregate::Mean => return std::mem::take(sum).write_mean(out),
            State::Sum(sum) => return std::mem::take(sum).write_total(out),
            State::Bytes(items) if aggregate == Aggregate::Collect => {
                [b"[", items.get(1..).unwrap_or_default(), b"]"].iter().for_each(|bytes| out.extend(bytes));
                items.clear();
            }
            State::Bytes(best) if best.is_empty() => return false,
            State::Bytes(best) => {
                out.extend(best.rsplit(|&byte| byte == PART_SEPARATOR).next().unwrap_or_default());
                best.clear();
            }
        }
        true
    }
}

/// Folds sorted records into one result for each group.
pub struct Folder<'a> {
    aggregates: &'a [Aggregate],
    states: Vec<State>,
    /// For each `count_distinct`, the values of the group.
    distinct: Vec<Option<Sorter<'a>>>,
    assembler: Assembler<'a>,
    results: Results<'a>,
    batch: Batch,
    item: Buffer,
}

/// Finished groups, as a table: the parts of the key, then the aggregates.
struct Results<'a> {
    aggregates: &'a [Aggregate],
    width: usize,
    text: Buffer,
    values: Vec<Span>,
}

impl<'a> Folder<'a> {
    pub fn new(aggregates: &'a [Aggregate], scan: &'a Scan, new_sorter: impl Fn() -> Sorter<'a>) -> Result<Self> {
        Ok(Folder {
            aggregates,
            states: aggregates.iter().copied().map(State::new).collect(),
            distinct: aggregates
                .iter()
                .map(|&aggregate| (aggregate == Aggregate::CountDistinct).then(&new_sorter))
                .collect(),
            assembler: Assembler::new(scan)?,
            results: Results { aggregates, width: scan.width, text: Buffer::default(), values: Vec::new() },
            batch: Batch::default(),
            item: Buffer::default(),
        })
    }

    pub fn fold(&mut self, sorted: &mut Sorter, write: &mut impl FnMut(Record) -> Result<()>) -> Result<()> {
        let (mut key, mut started) = (Vec::new(), false);
        while let Some(record) = sorted.next()? {
            if !started || record.field(0) != key {
                if std::mem::replace(&mut started, true) {
                    self.finish_group(&key)?;
                }
                if self.results.text.len() + 8 * self.results.values.len() > RESULT_BATCH_BYTES {
                    self.write_results(write)?;
                }
                record.field(0).clone_into(&mut key);
            }
            self.absorb(record)?;
        }
        if started {
            self.finish_group(&key)?;
        }
        self.write_results(write)
    }

    fn absorb(&mut self, record: Record) -> Result<()> {
        for (index, &aggregate) in self.aggregates.iter().enumerate() {
            let number = FIRST_AGGREGATE_FIELD + index;
            let field = record.field(number);
            match (&mut self.states[index], &mut self.distinct[index]) {
                _ if !aggregate.combines() && is_null(field) => {}
                (_, Some(values)) => {
                    values.add(Record { bytes: record.bytes, spans: &record.spans[number..=number] })?
                }
                (State::Bytes(items), _) if aggregate == Aggregate::Collect => {
                    self.item.clear();
                    Value::from_marked(field).write(&Form::Json, &mut self.item);
                    items.push(b',');
                    items.extend_from_slice(&self.item);
                    if items.len() > MAX_RECORD_BYTES {
                        let (key, limit) = (show_key(record.field(0)), MAX_RECORD_BYTES >> 20);
                        return Err(Failure::data(format!(
                            "collect() of the group {key} is over {limit} MiB, the limit for a record"
                        ))
                        .with_remedy(Remedy::LimitOrPipeGroup));
                    }
                }
                (state, _) => drop(state.absorb(aggregate, field, record.field(0))?),
            }
        }
        Ok(())
    }

    fn finish_group(&mut self, key: &[u8]) -> Result<()> {
        let Results { text, values, .. } = &mut self.results;
        for part in key_parts(key) {
            text.extend(part);
            values.push(if is_null(part) { Span::NULL } else { Span::new(text.len() - part.len(), text.len()) });
        }
        for ((state, distinct), &aggregate) in self.states.iter_mut().zip(&mut self.distinct).zip(self.aggregates) {
            if let Some(values) = distinct {
                *state = State::Count(count_distinct(values, &mut self.item)?);
            }
            let start = text.len();
            values.push(if state.finish(aggregate, text) { Span::new(start, text.len()) } else { Span::NULL });
        }
        Ok(())
    }

    fn write_results(&mut self, write: &mut impl FnMut(Record) -> Result<()>) -> Result<()> {
        self.batch.reset();
        self.assembler
            .assemble(&self.results, Assembly { spans: &mut self.batch.spans, made: &mut self.batch.bytes, base: 0 });
        self.assembler.finish(&mut self.batch)?;
        self.results.text.clear();
        self.results.values.clear();
        self.batch.records().try_for_each(|(_, record)| write(record))
    }
}

fn count_distinct(values: &mut Sorter, last: &mut Buffer) -> Result<u64> {
    let mut count = 0;
    values.sort(&mut IoMetrics::default())?;
    while let Some(value) = values.next()? {
        if count == 0 || value.field(0) != &**last {
            last.clear();
            last.extend(value.field(0));
            count += 1;
        }
    }
    values.clear();
    Ok(count)
}

impl Rows for Results<'_> {
    fn count(&self) -> usize {
        self.values.len() / self.width
    }

    #[inline]
    fn value<'a>(&'a self, row: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        let span = self.values[row * self.width + column];
        match (column + self.aggregates.len()).checked_sub(self.width).map(|index| self.aggregates[index]) {
            _ if span.is_null() => Value::Null,
            None | Some(Aggregate::Lowest | Aggregate::Highest) => Value::from_marked(span.of(&self.text)),
            Some(_) => Value::Bare(span.padded_in(&self.text)),
        }
    }

    fn position(&self, _: usize) -> Position {
        Position::NONE
    }

    fn whole(&self, _: usize) -> Vec<u8> {
        Vec::new()
    }
}
