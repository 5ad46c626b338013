//! The stages of a join.

use std::sync::Arc;

use bytesize::ByteSize;
use tenon_model::{
    DuplicateKeys, Exchange, Failure, FailureKind, Filter, InputFile, Join, Link, MatchBitmap, Mode, Result, Role,
    Routing, Side, Sides, SinkFormat, Sinks, Step, Strategy, TaskMetrics, counted,
};

use super::Run;
use super::stage::Shuffled;
use crate::planner::join::JoinPlanner;
use crate::planner::shuffle::{KeyCounts, filter_size, partition_count};
use crate::planner::strategy::{Choice, Estimate};
use crate::planner::tasks::{pack, pairings};

type Files = Vec<Arc<InputFile>>;

impl Run<'_> {
    pub(super) fn join(&mut self, planner: &JoinPlanner) -> Result<()> {
        let mut too_large = Vec::new();
        loop {
            let choices = planner.choose(self.capacity, &too_large)?;
            match self.join_as_chosen(planner, &choices) {
                // A worker builds its tables before it writes a row, so a stream has had nothing yet.
                Err(Failure { kind: FailureKind::TableTooLarge, .. }) if self.spec.tuning.strategy.is_none() => {
                    let broadcast = (0..choices.len()).filter(|&link| choices[link].strategy == Strategy::Broadcast);
                    too_large.extend(broadcast.max_by_key(|&link| choices[link].table_bytes));
                    self.metrics = TaskMetrics { io: self.metrics.io, ..TaskMetrics::default() };
                    self.pieces.clear();
                }
                ended => return ended,
            }
        }
    }

    fn join_as_chosen(&mut self, planner: &JoinPlanner, choices: &[Choice]) -> Result<()> {
        let plan = planner.plan(choices)?;
        let all_broadcast = choices.iter().all(|choice| choice.strategy == Strategy::Broadcast);
        self.handle.report(|report| {
            report.strategy = Some(if all_broadcast { Strategy::Broadcast } else { Strategy::Shuffle })
        });
        if let Some(SinkFormat::Parquet { borrowed, .. }) =
            Arc::make_mut(&mut self.sinks).get_mut(&Role::Rows).map(|sink| &mut sink.format)
        {
            borrowed.clone_from(&plan.borrowed);
        }

        let mut left = self.tables.inspected[0].files.clone();
        for pass in &plan.passes {
            for (join, Choice { strategy, build_side, reason, .. }) in
                plan.joins[pass.clone()].iter().zip(&choices[pass.clone()])
            {
                let side = self.name_of(join, *build_side);
                self.explain(match strategy {
                    Strategy::Broadcast => format!("broadcast {side}: {reason}"),
                    Strategy::Shuffle => format!("shuffle, with tables of {side}: {reason}"),
                });
            }
            let first = &plan.joins[pass.start];
            let files = Sides { left, right: self.tables.inspected[pass.start + 1].files.clone() };
            if self.spec.joins()[pass.start].checks.unique[first.build_side.other()] {
                self.check_unique(planner.uniqueness_check(first), &files)?;
            }
            let leaves_records = pass.end < plan.joins.len() || plan.sorted;
            let sinks = if leaves_records && self.spec.mode != Mode::Explain {
                self.sinks_for_records()?
            } else {
                self.sinks.clone()
            };
            match choices[pass.start].strategy {
                Strategy::Broadcast => self.broadcast(&plan.joins[pass.clone()], &files, &sinks)?,
                Strategy::Shuffle => self.shuffle(Arc::new(first.clone()), planner, &files, &sinks)?,
            }
            left = if leaves_records && self.spec.mode != Mode::Explain { self.take_records()? } else { Vec::new() };
        }
        if plan.sorted { self.sort_records(&left) } else { Ok(()) }
    }

    fn name_of(&self, join: &Join, side: Side) -> String {
        let table = join.id + side as usize;
        match side {
            Side::Left if join.id > 0 => "the rows so far".to_owned(),
            _ if table < 2 && self.spec.tables[table].label.is_none() => format!("the {side} side"),
            _ => self.spec.label(table),
        }
    }

    fn broadcast(&mut self, joins: &[Join], files: &Sides<Files>, sinks: &Arc<Sinks>) -> Result<()> {
        let probe_side = joins[0].build_side.other();
        let links = joins
            .iter()
            .map(|join| Ok(Link { join: join.clone(), files: self.offer(join.scans[join.build_side].table)? }));
        let links: Vec<Link> = links.collect::<Result<_>>()?;
        let mut matches = vec![MatchBitmap::default(); links.len()];
        let merge = |matches: &mut [MatchBitmap], more: Vec<MatchBitmap>| {
            matches.iter_mut().zip(more).for_each(|(matches, more)| matches.merge(more))
        };

        let tasks = self.over_splits(self.work(Step::Probe(Arc::new(links.clone())), sinks), &files[probe_side])?;
        let activity =
            format!("stream {} past {}", self.name_of(&joins[0], probe_side), counted(links.len() as u64, "table"));
        self.run_stage(&activity, tasks, Vec::new(), |outcome| merge(&mut matches, outcome.matches))?;
        for (index, join) in joins.iter().enumerate() {
            let settle = Step::Settle(Arc::new(links[index..].to_vec()), Arc::new(std::mem::take(&mut matches[index])));
            let activity = format!("account for {}", self.name_of(join, join.build_side));
            self.run_stage(&activity, vec![(self.work(settle, sinks), 0)], Vec::new(), |outcome| {
                merge(&mut matches[index..], outcome.matches)
            })?;
        }
        Ok(())
    }

    /// Makes a table's files available to the workers, under the hashes of their content.
    fn offer(&self, table: usize) -> Result<Files> {
        let files = &self.tables.inspected[table].files;
        let Some(shared) = self.runner.shared().filter(|_| self.spec.mode != Mode::Explain) else {
            return Ok(files.clone());
        };
        let offered = files.iter().map(|file| {
            self.handle.control.check()?;
            let mut file = InputFile::clone(file);
            let digest = file.stored.digest.clone().map_or_else(|| self.runner.store.digest(&file.stored), Ok)?;
            file.stored.digest = Some(digest.clone());
            shared.broadcasts.lock().insert((digest, self.handle.id()), file.stored.clone());
            Ok(Arc::new(file))
        });
        offered.collect()
    }

    fn shuffle(
        &mut self,
        join: Arc<Join>,
        planner: &JoinPlanner,
        files: &Sides<Files>,
        sinks: &Arc<Sinks>,
    ) -> Result<()> {
        let (build_side, probe_side) = (join.build_side, join.build_side.other());
        let sizes = Sides::from_fn(|side| self.tables.estimate(&join.scans[side], &files[side]));
        let partitions = self
            .spec
            .tuning
            .partitions
            .unwrap_or_else(|| partition_count(sizes[build_side], sizes[probe_side], self.capacity));
        let keys_only = if join.id == 0 { planner.key_scan(0, probe_side) } else { join.scans[probe_side].clone() };
        let streamed_keys = KeyCounts::sample(&self.runner.store, &keys_only, &files[probe_side]);
        let routing = match join.duplicates {
            // Copies of an as-of key's rows could not be accounted for, since each finds partners of its own.
            DuplicateKeys::Nearest(_) => Routing::hashed(partitions),
            _ => streamed_keys.routing(partitions),
        };
        if !routing.hot_keys.is_empty() {
            self.explain(format!(
                "spread {} over {}",
                counted(routing.hot_keys.len() as u64, "hot key"),
                counted(routing.hot_partitions as u64, "more partition")
            ));
        }
        let filter_words = filter_size(sizes[build_side], sizes[probe_side], self.capacity);
        if let Some(words) = filter_words {
            self.explain(format!(
                "keep rows that cannot match out of the shuffle with a Bloom filter of {}",
                ByteSize(8 * words as u64)
            ));
        }

        let table_routing = Routing { hot_partitions: routing.hot_partitions.min(1), ..routing.clone() };
        let building = Exchange {
            side: build_side,
            routing: table_routing,
            filter: filter_words.map_or(Filter::None, Filter::Build),
        };
        let mut table = self.exchange(&join, building, files, sinks)?;
        let filter = match std::mem::take(&mut table.filter) {
            words if words.is_empty() => Filter::None,
            words if streamed_keys.filter_pays(&words) => Filter::Apply(words),
            _ => {
                self.explain("leave the Bloom filter unused, since nearly all sampled rows pass it".to_owned());
                Filter::None
            }
        };
        let stream =
            self.exchange(&join, Exchange { side: probe_side, routing: routing.clone(), filter }, files, sinks)?;
        self.reduce("join the partitions", &join, routing, [table, stream], sinks)
    }

    /// Fails if a key repeats in a side that the join itself will only stream.
    fn check_unique(&mut self, check: Join, files: &Sides<Files>) -> Result<()> {
        let (side, check, sinks, counted_so_far) =
            (check.build_side, Arc::new(check), Arc::default(), self.metrics.operators.clone());
        let size = self.tables.estimate(&check.scans[side], &files[side]);
        let partitions =
            self.spec.tuning.partitions.unwrap_or_else(|| partition_count(size, Estimate::default(), self.capacity));
        let routing = Routing::hashed(partitions);
        let keys =
            self.exchange(&check, Exchange { side, routing: routing.clone(), filter: Filter::None }, files, &sinks)?;
        let activity = format!("look for repeated keys in {}", self.name_of(&check, side));
        self.reduce(&activity, &check, routing, [keys, Shuffled::default()], &sinks)?;
        self.metrics.operators = counted_so_far;
        Ok(())
    }

    fn exchange(
        &mut self,
        join: &Arc<Join>,
        exchange: Exchange,
        files: &Sides<Files>,
        sinks: &Arc<Sinks>,
    ) -> Result<Shuffled> {
        let side = exchange.side;
        let activity = format!(
            "cut {} into {}",
            self.name_of(join, side),
            counted(exchange.routing.partitions as u64, "partition")
        );
        let tasks =
            self.over_splits(self.work(Step::Exchange(join.clone(), Arc::new(exchange)), sinks), &files[side])?;
        self.run_shuffling_stage(&activity, tasks)
    }

    fn reduce(
        &mut self,
        activity: &str,
        join: &Arc<Join>,
        routing: Routing,
        [table, stream]: [Shuffled; 2],
        sinks: &Arc<Sinks>,
    ) -> Result<()> {
        let hot_totals = routing.hot_keys.into_iter().zip(stream.hot_rows).collect();
        let pairings = pairings(routing.partitions, &table.partition_bytes, &stream.partition_bytes, hot_totals);
        let sizes: Vec<u64> = pairings.iter().map(|(_, bytes)| *bytes).collect();
        let tasks = pack(pairings, self.task_bytes(sizes.iter().sum())).into_iter();
        let tasks =
            tasks.map(|(pairings, bytes)| (self.work(Step::Reduce(join.clone(), pairings), sinks), bytes)).collect();
        let reads = Side::BOTH.map(|side| if side == join.build_side { table.stage } else { stream.stage });
        let earlier = self.pieces.get(&Role::Rows).map_or(0, Vec::len);
        self.run_reducing_stage(activity, tasks, reads.into(), sizes)?;
        // A shuffle promises no order, and the first piece of a file is the one that is not copied.
        self.pieces.entry(Role::Rows).or_default().rotate_left(earlier);
        Ok(())
    }
}
