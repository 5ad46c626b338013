//! The reduce side of a shuffle join: joins pairs of partitions, whatever their size.
//!
//! A build partition that does not fit is split again, with its likeliest hot key set apart. So every split removes at
//! least one key, and what finally cannot fit is a single key, which is joined in pieces.

use std::sync::Arc;

use parking_lot::Mutex;
use tenon_model::{
    AsOf, DuplicateKeys, Failure, FailureKind, JoinInput, MatchBitmap, Multiple, Outcome, Pairing, Remedy, Result,
    Share, Sides,
};

use super::as_of::merge_in_time;
use super::build_rows::emit_build_rows;
use super::materialize::{Materializer, Pass};
use super::probe::Probe;
use crate::context::TaskContext;
use crate::group::sorter::Sorter;
use crate::hash_table::build::{Built, Limit};
use crate::hash_table::table::{JoinHashTable, Partners};
use crate::output::sink::column_carrier;
use crate::pipeline::{Pipeline, ThreadState};
use crate::record::{Record, Span};
use crate::sequencer::Sequencer;
use crate::shuffle::carrier::ColumnCarrier;
use crate::shuffle::file::{Frame, ShuffleFile, ShuffleWriter};
use crate::shuffle::partition::partition_of;
use crate::shuffle::source::{FrameSource, Frames, Partitions};
use crate::shuffle::stored::StoredFrames;
use crate::source::Source;
use crate::thread_pool::ThreadPool;

const SPILL_FANOUT: usize = 32;
/// The numbers of the two shuffle inputs.
const BUILD: usize = 0;
const PROBE: usize = 1;

pub struct PartitionedJoin<'a, 'p> {
    pub materializer: &'a Materializer<'a>,
    pub pipeline: &'a Pipeline<'p>,
    pub context: TaskContext<'a>,
}

/// Both sides of a partition, split further.
struct Spill([Arc<ShuffleFile>; 2]);

impl Partitions for Spill {
    fn open(&self, input: usize, partition: usize) -> Result<Box<dyn Frames + '_>> {
        Ok(Box::new(StoredFrames::of_partition([self.0[input].clone()], partition)))
    }
}

impl PartitionedJoin<'_, '_> {
    /// Each thread takes one pairing at a time. If there are fewer pairings than threads, several work on each.
    pub fn run(self, pairings: &[Pairing], inputs: &dyn Partitions) -> Result<Outcome> {
        let TaskContext { budget, control, .. } = self.context;
        let threads = budget.threads.min(pairings.len()).max(1);
        let each = PartitionedJoin { context: TaskContext { budget: budget.divide(threads), ..self.context }, ..self };
        let outcomes =
            ThreadPool { threads, control }
                .for_each(pairings, Outcome::default, |outcome, pairing, _| each.join(inputs, pairing, 0, outcome))?;
        let mut total = Outcome::default();
        outcomes.into_iter().for_each(|outcome| total.merge(outcome));
        Ok(total)
    }

    fn fields(&self, input: usize) -> usize {
        let join = self.materializer.join;
        join.inputs[if input == BUILD { join.build_side } else { join.probe_side() }].fields
    }

    /// Only the probe side has columns that pass through.
    fn carrier(&self, input: usize) -> Option<&dyn ColumnCarrier> {
        column_carrier(self.pipeline.sinks).filter(|_| input == PROBE)
    }

    /// `level` says how often these partitions have been split.
    fn join(&self, inputs: &dyn Partitions, pairing: &Pairing, level: u32, outcome: &mut Outcome) -> Result<()> {
        let TaskContext { budget, control, .. } = self.context;
        let source = |input: usize| {
            let frames = inputs.open(input, if input == BUILD { pairing.build } else { pairing.probe })?;
            Ok::<_, Failure>(
                FrameSource::new(frames, self.fields(input), (level == 0).then_some(control))
                    .carrying(self.carrier(input)),
            )
        };
        let limit = Limit::Bytes(budget.bytes);
        let built = JoinHashTable::build(self.materializer.join, &source(BUILD)?, self.context.pool(), limit)?;
        let set_apart = match built {
            Built::Table(table) => {
                let matches = self.probe(&table, &source(PROBE)?, Pass::First, outcome)?;
                return self.finish_table(&table, matches, &pairing.share, outcome);
            }
            Built::Refused { likely_hot_key } => likely_hot_key,
        };

        let fanout = SPILL_FANOUT.min(budget.max_partitions());
        let split =
            |input: usize| self.split(&source(input)?, self.carrier(input), fanout, set_apart.as_deref(), level + 1);
        let spill = Spill([split(BUILD)?, split(PROBE)?]);
        let [build_bytes, probe_bytes] = spill.0.each_ref().map(|file| file.partition_bytes());
        outcome.metrics.io.spilled_partitions += 1;
        outcome.metrics.io.spill_bytes += build_bytes.iter().chain(&probe_bytes).sum::<u64>();
        for partition in (0..fanout).filter(|&partition| build_bytes[partition] + probe_bytes[partition] > 0) {
            let pairing = Pairing { build: partition, probe: partition, share: pairing.share.clone() };
            self.join(&spill, &pairing, level + 1, outcome)?;
        }
        match self.materializer.join.duplicates {
            DuplicateKeys::Nearest(as_of) => self.merge_one_key(as_of, &spill, fanout, outcome),
            _ => self.join_one_key(&spill, fanout, &pairing.share, outcome),
        }
    }

    fn probe(
        &self,
        table: &JoinHashTable,
        source: &dyn Source,
        pass: Pass,
        outcome: &mut Outcome,
    ) -> Result<MatchBitmap> {
        let sequencer = Sequencer::default();
        let threads = self.context.pool().for_each_batch(
            source,
            || self.pipeline.for_thread(&sequencer).starting_with(Probe::new(table, self.materializer, pass)),
            |thread, batch, number| {
                let join = self.materializer.join;
                thread.writer.begin_batch(join.inputs[join.probe_side()].table, batch);
                thread.process(number, |downstream| downstream.push(batch))
            },
        )?;
        let mut probed = ThreadState::finish_all(threads, self.context.control)?;
        let matches = probed.matches.remove(&self.materializer.join.id).expect("a probe leaves its matches");
        outcome.merge(probed);
        Ok(matches)
    }

    /// Hashes records over `fanout` partitions, and puts those with the key `set_apart` in one more.
    fn split(
        &self,
        source: &FrameSource,
        carrier: Option<&dyn ColumnCarrier>,
        fanout: usize,
        set_apart: Option<&[u8]>,
        level: u32,
    ) -> Result<Arc<ShuffleFile>> {
        let writer = ShuffleWriter::create(self.context.temp, fanout + 1, self.context.budget)?;
        let partitioners = self.context.pool().for_each_batch(
            source,
            || writer.partitioner_with(carrier),
            |partitioner, batch, _| {
                let partition = |(hash, record): (u64, Record)| {
                    (if record.key() == set_apart { fanout } else { partition_of(hash, level, fanout) }) as u32
                };
                partitioner.push_batch(batch, &Vec::from_iter(batch.records().map(partition)))
            },
        )?;
        partitioners.into_iter().try_for_each(|mut partitioner| partitioner.finish())?;
        writer.finish(None).map(Arc::new)
    }

    /// An as-of join of a partition in which every record has the same key.
    fn merge_one_key(&self, as_of: AsOf, spill: &Spill, partition: usize, outcome: &mut Outcome) -> Result<()> {
        let TaskContext { budget, temp, control } = self.context;
        let join = self.materializer.join;
        outcome.metrics.io.oversized_keys += u64::from(self.pieces(spill.0[BUILD].frames(partition)).len() > 1);
        let sorted = Mutex::new(Sides::try_from_fn(|side| {
            let JoinInput { fields, time_field, .. } = join.inputs[side];
            let frames = spill.open(if side == join.build_side { BUILD } else { PROBE }, partition)?;
            let mut sorter = Sorter::new(fields, time_field.unwrap_or_default(), budget.divide(2), temp, control);
            sorter.add_all(&FrameSource::new(frames, fields, None))?;
            sorter.sort(&mut outcome.metrics.io).map(|()| sorter)
        })?);
        let sequencer = Sequencer::default();
        let threads = self.context.pool().for_each(
            &[()],
            || self.pipeline.for_thread(&sequencer),
            |thread, (), number| {
                thread.process(number, |downstream| {
                    merge_in_time(self.materializer, as_of, &mut sorted.lock(), downstream)
                })
            },
        )?;
        outcome.merge(ThreadState::finish_all(threads, control)?);
        Ok(())
    }

    /// Joins a partition in which every record has the same key, in pieces that each fit in a hash table.
    fn join_one_key(&self, spill: &Spill, partition: usize, share: &Share, outcome: &mut Outcome) -> Result<()> {
        let join = self.materializer.join;
        let build = |piece: &[Frame]| {
            let frames = StoredFrames::new(vec![(spill.0[BUILD].clone(), piece.to_vec())]);
            let source = FrameSource::new(Box::new(frames), self.fields(BUILD), None);
            let limit = Limit::Fits(piece.iter().map(|frame| u64::from(frame.len)).sum());
            match JoinHashTable::build(join, &source, self.context.pool(), limit)? {
                Built::Table(table) => Ok(table),
                Built::Refused { .. } => unreachable!("a piece is chosen to fit"),
            }
        };
        let mut pieces = self.pieces(spill.0[BUILD].frames(partition));
        outcome.metrics.io.oversized_keys += u64::from(pieces.len() > 1);
        // Whether a probe row has a partner would then depend on all the pieces.
        if pieces.len() > 1 && join.condition.is_some() {
            let cause =
                "the rows of one key do not fit in memory, and the join has a further condition to test on them";
            return Err(Failure::new(FailureKind::Unavailable, cause).with_remedy(Remedy::MoreMemory));
        }

        if let DuplicateKeys::Keep(pick @ (Multiple::First | Multiple::Last)) = join.duplicates
            && pieces.len() > 1
        {
            let winners = pieces.iter().map(|piece| build(piece).map(|table| self.sole_position(&table)));
            let winners = winners.collect::<Result<Vec<_>>>()?.into_iter().zip(0..);
            let (_, best) = if pick == Multiple::First { winners.min() } else { winners.max() }.unwrap_or_default();
            let best = pieces.swap_remove(best);
            if *share != Share::Part {
                outcome.metrics.operator(join.id).counts[join.build_side].superseded +=
                    pieces.iter().copied().map(rows_in).sum::<u64>();
            }
            pieces = vec![best];
        }

        for (index, piece) in pieces.into_iter().enumerate() {
            let table = build(piece)?;
            let matches = if index == 0 || join.pair.is_some() {
                let source = FrameSource::new(spill.open(PROBE, partition)?, self.fields(PROBE), None)
                    .carrying(self.carrier(PROBE));
                self.probe(&table, &source, if index == 0 { Pass::First } else { Pass::Again }, outcome)?
            } else {
                let mut matches = MatchBitmap::new(table.rows, join.count_hits);
                table.mark(sole_key(&table), rows_in(spill.0[PROBE].frames(partition)), &mut matches);
                matches
            };
            self.finish_table(&table, matches, share, outcome)?;
        }
        Ok(())
    }

    /// Groups frames to fit. The first piece gets two if there are two, so that it shows that the key repeats.
    fn pieces<'f>(&self, mut frames: &'f [Frame]) -> Vec<&'f [Frame]> {
        let mut pieces = Vec::new();
        while !frames.is_empty() {
            let mut bytes = 0;
            let fitting = frames.iter().take_while(|frame| {
                bytes += JoinHashTable::estimate_bytes_of_one_key(frame.rows.into(), frame.len.into());
                bytes <= self.context.budget.bytes
            });
            let count = fitting.count().max(if pieces.is_empty() { 2 } else { 1 }).min(frames.len());
            pieces.extend(frames.split_off(..count));
        }
        pieces
    }

    /// The position of the row that a hash table of one key has kept.
    fn sole_position(&self, table: &JoinHashTable) -> u64 {
        let field = self.materializer.join.build_input().position_field;
        let field = field.expect("a shuffle that picks rows carries positions");
        table.entry(sole_key(table).first, &mut vec![Span::NULL; table.fields]).record.position(field).0
    }

    /// Emits the build rows, unless another pairing has the same ones and does that.
    fn finish_table(
        &self,
        table: &JoinHashTable,
        mut matches: MatchBitmap,
        share: &Share,
        outcome: &mut Outcome,
    ) -> Result<()> {
        match share {
            Share::Whole => {}
            Share::Part => return Ok(()),
            Share::PartWithTotals(totals) => {
                matches = MatchBitmap::new(table.rows, self.materializer.join.count_hits);
                for (key, hits) in totals {
                    if let Some(slot) = table.find(key) {
                        table.mark(table.partners(slot), *hits, &mut matches);
                    }
                }
            }
        }
        outcome.merge(emit_build_rows(self.materializer, table, &matches, self.pipeline, self.context.pool())?);
        Ok(())
    }
}

/// The rows of a hash table that has only one key.
fn sole_key(table: &JoinHashTable) -> Partners<'_> {
    let key = table.entry(0, &mut [Span::NULL]).record.key().map(<[u8]>::to_vec);
    table.partners(key.and_then(|key| table.find(&key)).expect("null keys are not shuffled"))
}

fn rows_in(frames: &[Frame]) -> u64 {
    frames.iter().map(|frame| u64::from(frame.rows)).sum()
}
