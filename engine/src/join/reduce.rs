//! The reduce side of a shuffle: joins pairs of partitions, whatever their size.
//!
//! A partition that does not fit is split again, with its likeliest hot key set apart. So every split removes
//! at least one key, and what finally cannot fit is a single key, which is joined in pieces.

use std::sync::Arc;

use tenon_model::{DuplicateKeys, MatchBitmap, Multiple, Pairing, Result, Share, Side, Sides, TaskMetrics};
use tenon_storage::TempFolder;

use super::probe::{Joiner, Pass};
use crate::budget::Budget;
use crate::group::sorter::Sorter;
use crate::hash_table::JoinHashTable;
use crate::hash_table::build::{Built, Limit};
use crate::record::Span;
use crate::run::Context;
use crate::shuffle::file::{Frame, ShuffleFile, ShuffleWriter};
use crate::shuffle::partition::partition_of;
use crate::shuffle::source::{FrameSource, Frames, Partitions};
use crate::shuffle::stored::StoredFrames;
use crate::thread_pool::ThreadPool;

const SPILL_FANOUT: usize = 32;

pub fn reduce(
    &Context { budget, control, temp, .. }: &Context,
    joiner: &Joiner,
    pairings: &[Pairing],
    input: &dyn Partitions,
    metrics: &mut TaskMetrics,
) -> Result<()> {
    let threads = budget.threads.min(pairings.len()).max(1);
    let budget = budget.divide(threads);
    let reducer = Reducer { joiner, budget, pool: ThreadPool { threads: budget.threads, control }, temp };
    let thread_metrics =
        ThreadPool { threads: threads, control }
            .for_each(pairings, TaskMetrics::default, |metrics, pairing, _| reducer.join(input, pairing, 0, metrics))?;
    thread_metrics.into_iter().for_each(|thread| metrics.merge(thread));
    Ok(())
}

struct Reducer<'a> {
    joiner: &'a Joiner<'a>,
    budget: Budget,
    pool: ThreadPool<'a>,
    temp: &'a TempFolder,
}

/// Both sides of a partition, split further.
struct Spill(Sides<Arc<ShuffleFile>>);

impl Partitions for Spill {
    fn open(&self, input: usize, partition: usize) -> Result<Box<dyn Frames + '_>> {
        Ok(Box::new(StoredFrames::of_partition([self.0[Side::BOTH[input]].clone()], partition)))
    }
}

impl Reducer<'_> {
    fn join(&self, input: &dyn Partitions, pairing: &Pairing, level: u32, metrics: &mut TaskMetrics) -> Result<()> {
        let join = self.joiner.join;
        let source = |side: Side| {
            let partition = if side == join.build_side { pairing.table } else { pairing.stream };
            let progress = (level == 0).then_some(self.pool.control);
            input
                .open(side as usize, partition)
                .map(|frames| FrameSource::new(frames, join.scans[side].fields(), progress))
        };
        let built = JoinHashTable::build(join, &source(join.build_side)?, self.pool, Limit::Bytes(self.budget.bytes))?;
        let set_apart = match built {
            Built::Table(table) => {
                let matches = self
                    .joiner
                    .probe(&table, &source(join.build_side.other())?, self.pool, Pass::First, metrics)?
                    .remove(0);
                return self.settle(&table, matches, &pairing.share, metrics);
            }
            Built::Refused { likely_hot_key } => likely_hot_key,
        };

        let fanout = SPILL_FANOUT.min(self.budget.max_partitions());
        let spill =
            Spill(Sides::try_from_fn(|side| self.split(&source(side)?, fanout, set_apart.as_deref(), level + 1))?);
        let bytes = Sides::from_fn(|side| spill.0[side].partition_bytes());
        metrics.io.spilled_partitions += 1;
        metrics.io.spill_bytes += bytes.left.iter().chain(&bytes.right).sum::<u64>();
        for partition in (0..fanout).filter(|&partition| bytes.left[partition] + bytes.right[partition] > 0) {
            let pairing = Pairing { table: partition, stream: partition, share: pairing.share.clone() };
            self.join(&spill, &pairing, level + 1, metrics)?;
        }
        self.join_one_key(&spill, fanout, &pairing.share, metrics)
    }

    /// Hashes records over `fanout` partitions, and puts those with the key `set_apart` in one more.
    fn split(
        &self,
        source: &FrameSource,
        fanout: usize,
        set_apart: Option<&[u8]>,
        level: u32,
    ) -> Result<Arc<ShuffleFile>> {
        let writer = ShuffleWriter::create(self.temp, fanout + 1, self.budget)?;
        let partitioners = self.pool.for_each_batch(
            source,
            || writer.partitioner(),
            |partitioner, batch, _| {
                batch.records().try_for_each(|(hash, record)| {
                    let partition = if record.key() == set_apart { fanout } else { partition_of(hash, level, fanout) };
                    partitioner.push(partition, record)
                })
            },
        )?;
        partitioners.into_iter().try_for_each(|partitioner| partitioner.finish())?;
        writer.finish(None).map(Arc::new)
    }

    /// Joins a partition in which every record has the same key, one table-sized piece at a time.
    fn join_one_key(&self, spill: &Spill, partition: usize, share: &Share, metrics: &mut TaskMetrics) -> Result<()> {
        let join = self.joiner.join;
        let (build_side, probe_side) = (join.build_side, join.build_side.other());
        let build = |piece: &[Frame]| {
            let frames = StoredFrames::new(vec![(spill.0[build_side].clone(), piece.to_vec())]);
            let source = FrameSource::new(Box::new(frames), join.scans[build_side].fields(), None);
            match JoinHashTable::build(
                join,
                &source,
                self.pool,
                Limit::Fits(piece.iter().map(|frame| u64::from(frame.len)).sum()),
            )? {
                Built::Table(table) => Ok(table),
                Built::Refused { .. } => unreachable!("a piece is chosen to fit"),
            }
        };
        let mut pieces = self.pieces(spill.0[build_side].frames(partition));
        metrics.io.oversized_keys += u64::from(pieces.len() > 1);
        if let DuplicateKeys::Nearest(as_of) = join.duplicates {
            let sorted = Sides::try_from_fn(|side| {
                let (fields, by) = (join.scans[side].fields(), join.scans[side].instant_field().unwrap_or_default());
                let mut sorter = Sorter::new(fields, by, self.budget.divide(2), self.temp, self.pool.control);
                sorter.add_all(&FrameSource::new(spill.open(side as usize, partition)?, fields, None))?;
                sorter.sort(&mut metrics.io).map(|()| sorter)
            })?;
            return self.joiner.merge_in_time(as_of, sorted, self.pool, metrics);
        }
        if let DuplicateKeys::Keep(pick @ (Multiple::First | Multiple::Last)) = join.duplicates
            && pieces.len() > 1
        {
            let winners = pieces.iter().map(|piece| build(piece).map(|table| self.sole_position(&table)));
            let winners = winners.collect::<Result<Vec<_>>>()?.into_iter().zip(0..);
            let (_, best) = if pick == Multiple::First { winners.min() } else { winners.max() }.unwrap_or_default();
            let best = pieces.swap_remove(best);
            if *share != Share::Part {
                metrics.operator(join.id).counts[build_side].superseded +=
                    pieces.iter().copied().map(rows_in).sum::<u64>();
            }
            pieces = vec![best];
        }

        for (index, piece) in pieces.into_iter().enumerate() {
            let table = build(piece)?;
            let matches = if index == 0 || join.pair.is_some() {
                let source = FrameSource::new(
                    spill.open(probe_side as usize, partition)?,
                    join.scans[probe_side].fields(),
                    None,
                );
                self.joiner
                    .probe(&table, &source, self.pool, if index == 0 { Pass::First } else { Pass::Again }, metrics)?
                    .remove(0)
            } else {
                let mut matches = MatchBitmap::new(table.rows, join.count_hits);
                matches.set_hits(0, rows_in(spill.0[probe_side].frames(partition)));
                matches
            };
            self.settle(&table, matches, share, metrics)?;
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
                bytes <= self.budget.bytes
            });
            let count = fitting.count().max(if pieces.is_empty() { 2 } else { 1 }).min(frames.len());
            pieces.extend(frames.split_off(..count));
        }
        pieces
    }

    /// The position of the row that `--multiple` kept in a table of one key.
    fn sole_position(&self, table: &JoinHashTable) -> u64 {
        let join = self.joiner.join;
        let field = join.scans[join.build_side].position_field().expect("a shuffle that picks rows carries positions");
        let mut spans = vec![Span::NULL; table.fields];
        let key = table.entry(0, &mut spans).record.key().unwrap_or_default().to_vec();
        table.find(&key).map_or(0, |slot| table.entry(table.first_row(slot), &mut spans).record.position(field).0)
    }

    fn settle(
        &self,
        table: &JoinHashTable,
        mut matches: MatchBitmap,
        share: &Share,
        metrics: &mut TaskMetrics,
    ) -> Result<()> {
        match share {
            Share::Whole => {}
            Share::Part => return Ok(()),
            Share::PartWithTotals(totals) => {
                for (slot, partners) in totals.iter().filter_map(|(key, partners)| Some((table.find(key)?, partners))) {
                    matches.set_hits(table.number_at(table.first_row(slot)), *partners);
                }
            }
        }
        self.joiner.settle(table, matches, self.pool, metrics).map(drop)
    }
}

fn rows_in(frames: &[Frame]) -> u64 {
    frames.iter().map(|frame| u64::from(frame.rows)).sum()
}
