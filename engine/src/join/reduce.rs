//! The reduce side of a shuffle: joins pairs of partitions, whatever their size.
//!
//! A partition that does not fit is split again, with its likeliest hot key set apart. So every split removes
//! at least one key, and what finally cannot fit is a single key, which is joined in pieces.

use std::sync::Arc;

use tenon_model::{Marks, Multiple, Pairing, Repeats, Result, Share, Side, Sides, Tally};

use super::probe::{Joiner, Pass};
use crate::budget::Budget;
use crate::group::Sorter;
use crate::pipeline::Crew;
use crate::record::Span;
use crate::run::Context;
use crate::scratch::TempFolder;
use crate::shuffle::{Frame, FrameSource, Frames, Partitions, ShuffleFile, ShuffleWriter, StoredFrames, partition_of};
use crate::table::{Built, Limit, Table};

const SPILL_FANOUT: usize = 32;

pub fn reduce(
    &Context { budget, control, temp, .. }: &Context,
    joiner: &Joiner,
    pairings: &[Pairing],
    input: &dyn Partitions,
    tally: &mut Tally,
) -> Result<()> {
    let lanes = budget.threads.min(pairings.len()).max(1);
    let budget = budget.divide(lanes);
    let reducer = Reducer { joiner, budget, crew: Crew { threads: budget.threads, control }, temp };
    let tallies = Crew { threads: lanes, control }
        .for_each(pairings, Tally::default, |tally, pairing, _| reducer.join(input, pairing, 0, tally))?;
    tallies.into_iter().for_each(|lane| tally.merge(lane));
    Ok(())
}

struct Reducer<'a> {
    joiner: &'a Joiner<'a>,
    budget: Budget,
    crew: Crew<'a>,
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
    fn join(&self, input: &dyn Partitions, pairing: &Pairing, level: u32, tally: &mut Tally) -> Result<()> {
        let join = self.joiner.join;
        let source = |side: Side| {
            let partition = if side == join.table_side { pairing.table } else { pairing.stream };
            let progress = (level == 0).then_some(self.crew.control);
            input
                .open(side as usize, partition)
                .map(|frames| FrameSource::new(frames, join.scans[side].fields(), progress))
        };
        let built = Table::build(join, &source(join.table_side)?, self.crew, Limit::Bytes(self.budget.bytes))?;
        let set_apart = match built {
            Built::Table(table) => {
                let marks = self
                    .joiner
                    .probe(&table, &source(join.table_side.other())?, self.crew, Pass::First, tally)?
                    .remove(0);
                return self.settle(&table, marks, &pairing.share, tally);
            }
            Built::Refused { likely_hot_key } => likely_hot_key,
        };

        let fanout = SPILL_FANOUT.min(self.budget.most_partitions());
        let spill =
            Spill(Sides::try_from_fn(|side| self.split(&source(side)?, fanout, set_apart.as_deref(), level + 1))?);
        let bytes = Sides::from_fn(|side| spill.0[side].partition_bytes());
        tally.traffic.spilled_partitions += 1;
        tally.traffic.spill_bytes += bytes.left.iter().chain(&bytes.right).sum::<u64>();
        for partition in (0..fanout).filter(|&partition| bytes.left[partition] + bytes.right[partition] > 0) {
            let pairing = Pairing { table: partition, stream: partition, share: pairing.share.clone() };
            self.join(&spill, &pairing, level + 1, tally)?;
        }
        self.join_one_key(&spill, fanout, &pairing.share, tally)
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
        let partitioners = self.crew.for_each_block(
            source,
            || writer.partitioner(),
            |partitioner, block, _| {
                block.records().try_for_each(|(hash, record)| {
                    let partition = if record.key() == set_apart { fanout } else { partition_of(hash, level, fanout) };
                    partitioner.push(partition, record)
                })
            },
        )?;
        partitioners.into_iter().try_for_each(|partitioner| partitioner.finish())?;
        writer.finish(None).map(Arc::new)
    }

    /// Joins a partition in which every record has the same key, one table-sized piece at a time.
    fn join_one_key(&self, spill: &Spill, partition: usize, share: &Share, tally: &mut Tally) -> Result<()> {
        let join = self.joiner.join;
        let (table_side, stream_side) = (join.table_side, join.table_side.other());
        let build = |piece: &[Frame]| {
            let frames = StoredFrames::new(vec![(spill.0[table_side].clone(), piece.to_vec())]);
            let source = FrameSource::new(Box::new(frames), join.scans[table_side].fields(), None);
            match Table::build(
                join,
                &source,
                self.crew,
                Limit::Fits(piece.iter().map(|frame| u64::from(frame.len)).sum()),
            )? {
                Built::Table(table) => Ok(table),
                Built::Refused { .. } => unreachable!("a piece is chosen to fit"),
            }
        };
        let mut pieces = self.pieces(spill.0[table_side].frames(partition));
        tally.traffic.oversized_keys += u64::from(pieces.len() > 1);
        if let Repeats::Nearest(as_of) = join.repeats {
            let sorted = Sides::try_from_fn(|side| {
                let (fields, by) = (join.scans[side].fields(), join.scans[side].instant_field().unwrap_or_default());
                let mut sorter = Sorter::new(fields, by, self.budget.divide(2), self.temp, self.crew.control);
                sorter.add_all(&FrameSource::new(spill.open(side as usize, partition)?, fields, None))?;
                sorter.sort(&mut tally.traffic).map(|()| sorter)
            })?;
            return self.joiner.merge_in_time(as_of, sorted, self.crew, tally);
        }
        if let Repeats::Keep(pick @ (Multiple::First | Multiple::Last)) = join.repeats
            && pieces.len() > 1
        {
            let winners = pieces.iter().map(|piece| build(piece).map(|table| self.sole_position(&table)));
            let winners = winners.collect::<Result<Vec<_>>>()?.into_iter().zip(0..);
            let (_, best) = if pick == Multiple::First { winners.min() } else { winners.max() }.unwrap_or_default();
            let best = pieces.swap_remove(best);
            if *share != Share::Part {
                tally.account(join.account).counts[table_side].superseded +=
                    pieces.iter().copied().map(rows_in).sum::<u64>();
            }
            pieces = vec![best];
        }

        for (index, piece) in pieces.into_iter().enumerate() {
            let table = build(piece)?;
            let marks = if index == 0 || join.pair.is_some() {
                let source = FrameSource::new(
                    spill.open(stream_side as usize, partition)?,
                    join.scans[stream_side].fields(),
                    None,
                );
                self.joiner
                    .probe(&table, &source, self.crew, if index == 0 { Pass::First } else { Pass::Again }, tally)?
                    .remove(0)
            } else {
                let mut marks = Marks::new(table.rows, join.count_hits);
                marks.set_hits(0, rows_in(spill.0[stream_side].frames(partition)));
                marks
            };
            self.settle(&table, marks, share, tally)?;
        }
        Ok(())
    }

    /// Groups frames to fit. The first piece gets two if there are two, so that it shows that the key repeats.
    fn pieces<'f>(&self, mut frames: &'f [Frame]) -> Vec<&'f [Frame]> {
        let mut pieces = Vec::new();
        while !frames.is_empty() {
            let mut bytes = 0;
            let fitting = frames.iter().take_while(|frame| {
                bytes += Table::estimate_bytes_of_one_key(frame.rows.into(), frame.len.into());
                bytes <= self.budget.bytes
            });
            let count = fitting.count().max(if pieces.is_empty() { 2 } else { 1 }).min(frames.len());
            pieces.extend(frames.split_off(..count));
        }
        pieces
    }

    /// The position of the row that `--multiple` kept in a table of one key.
    fn sole_position(&self, table: &Table) -> u64 {
        let join = self.joiner.join;
        let field = join.scans[join.table_side].position_field().expect("a shuffle that picks rows carries positions");
        let mut spans = vec![Span::NULL; table.fields];
        let key = table.entry(0, &mut spans).record.key().unwrap_or_default().to_vec();
        table.find(&key).map_or(0, |slot| table.entry(table.first_row(slot), &mut spans).record.position(field).0)
    }

    fn settle(&self, table: &Table, mut marks: Marks, share: &Share, tally: &mut Tally) -> Result<()> {
        match share {
            Share::Whole => {}
            Share::Part => return Ok(()),
            Share::PartWithTotals(totals) => {
                for (slot, partners) in totals.iter().filter_map(|(key, partners)| Some((table.find(key)?, partners))) {
                    marks.set_hits(table.number_at(table.first_row(slot)), *partners);
                }
            }
        }
        self.joiner.settle(table, marks, self.crew, tally).map(drop)
    }
}

fn rows_in(frames: &[Frame]) -> u64 {
    frames.iter().map(|frame| u64::from(frame.rows)).sum()
}
