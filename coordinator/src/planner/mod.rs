//! Turns a job as it was asked for into work for the engine. Only the planner knows join kinds and strategies.

mod columns;
mod keys;
mod outputs;
mod shuffle;
mod strategy;
mod syntax;
pub mod tasks;
mod templates;

use std::collections::{BTreeMap, HashMap};

use tenon_engine::{Control, Crew, Inspected, Sample, Store, Table, inspect, sample_keys};
use tenon_model::{
    Dialect, Failure, How, Join, JoinSpec, MAX_PARTITIONS, Mode, Multiple, Repeats, Result, Role, Routing, Scan,
    Segment, Side, Sides, Sink, Split, StoredFile, Strategy, Target, Template, WriteOptions, grouped,
};

use self::columns::Chooser;
use self::keys::{Key, WrittenKey};
use self::outputs::Shape;
pub use self::strategy::{Capacity, Choice, Estimate};
use self::templates::{Layouts, Present, RowKind};

const SIZE_SAMPLE_BYTES: u64 = 256 << 10;
const HOT_KEY_SAMPLE_BYTES: u64 = 2 << 20;

/// A job whose inputs have been inspected and whose columns are settled.
pub struct Planner<'a> {
    spec: &'a JoinSpec,
    store: &'a Store,
    pub inputs: Sides<Inspected>,
    key: Key,
    shapes: BTreeMap<Role, Shape>,
}

/// How a shuffle's two exchanges are set up.
pub struct ShufflePlan {
    pub routing: Routing,
    pub filter_words: Option<usize>,
}

impl<'a> Planner<'a> {
    /// Finds the mistakes that need no look at the inputs.
    pub fn check(spec: &JoinSpec) -> Result<()> {
        if spec.tuning.partitions.is_some_and(|count| !(1..=MAX_PARTITIONS).contains(&count)) {
            return Err(Failure::usage(format!("--partitions must be from 1 to {}", grouped(MAX_PARTITIONS as u64))));
        }
        if spec.tuning.split_size == Some(0) {
            return Err(Failure::usage("--split-size must be at least 1"));
        }
        WrittenKey::parse(&spec.keys).map(drop)
    }

    pub fn new(
        spec: &'a JoinSpec,
        store: &'a Store,
        files: &Sides<Vec<StoredFile>>,
        control: &Control,
    ) -> Result<Self> {
        let written = WrittenKey::parse(&spec.keys)?;
        let crew = Crew { threads: std::thread::available_parallelism().map_or(1, usize::from), control };
        let inputs = Sides::try_from_fn(|side| {
            inspect(store, &files[side], &spec.reading[side], (side, &written.columns(side)), crew)
        })?;
        let key = written.resolve(&inputs, &spec.reading)?;

        let chooser = Chooser { inputs: &inputs, key: &key.pairs, how: spec.how };
        let is_named = |side: Side| inputs[side].columns.names.is_some();
        let mut shapes = BTreeMap::new();
        for (&role, output) in &spec.outputs {
            let shape = match role {
                Role::Rows => {
                    let named = is_named(Side::Left) || is_named(Side::Right);
                    Shape::new(
                        output.name(),
                        &inputs.left.dialect,
                        &spec.writing,
                        chooser.choose(&spec.columns)?,
                        named,
                    )?
                }
                Role::Unmatched(side) => {
                    let options = WriteOptions { format: None, delimiter: None, ..spec.writing.clone() };
                    Shape::new(output.name(), &inputs[side].dialect, &options, chooser.all_of(side), is_named(side))?
                }
                Role::Rejects(_) => continue,
            };
            shapes.insert(role, shape);
        }
        Ok(Planner { spec, store, inputs, key, shapes })
    }

    pub fn estimate(&self) -> Result<Sides<Estimate>> {
        let scans = self.join(Strategy::Broadcast, Side::Right, &BTreeMap::new())?.scans;
        Ok(Sides::from_fn(|side| self.estimate_scan(&scans[side])))
    }

    pub fn choose(&self, wanted: Option<Strategy>, sizes: &Sides<Estimate>, capacity: Capacity) -> Choice {
        let left_may_be_table = self.spec.multiple == Multiple::All && !self.spec.checks.unique.right;
        let mut choice = strategy::choose(wanted, sizes, left_may_be_table, capacity);
        // Only the streamed side's hot keys can be spread over reducers.
        if choice.strategy == Strategy::Shuffle && choice.table_side == Side::Left {
            let is_skewed = |side| !self.route(&self.key_scan(side), 4 * capacity.workers).hot_keys.is_empty();
            if sizes.left.rows > 100_000 && is_skewed(Side::Left) && !is_skewed(Side::Right) {
                choice.table_side = Side::Right;
            }
        }
        choice
    }

    /// The join itself. Roles without a target are not written.
    pub fn join(&self, strategy: Strategy, table_side: Side, targets: &BTreeMap<Role, Target>) -> Result<Join> {
        let JoinSpec { how, multiple, ref checks, mode, .. } = *self.spec;
        let mut layouts = Layouts::default();
        let mut template = |role: Role, present: Present, indicator: &str| match mode {
            Mode::DryRun => Ok(Template { role, prefix: Vec::new(), slots: Vec::new() }),
            Mode::Run | Mode::Explain => {
                let (shape, fill) = (&self.shapes[&role], self.spec.columns.fill.as_deref());
                layouts.template(&RowKind { role, shape, present, indicator, fill, key: &self.key.pairs })
            }
        };
        let pair = how.writes_pairs().then(|| template(Role::Rows, Present::Both, "both")).transpose()?;
        let semi = (how == How::Semi).then(|| template(Role::Rows, Present::Only(Side::Left), "both")).transpose()?;
        let unmatched = Sides::try_from_fn(|side| {
            let roles = [
                (Role::Rows, how.keeps_unmatched(side)),
                (Role::Unmatched(side), self.shapes.contains_key(&Role::Unmatched(side))),
            ];
            let wanted = roles.into_iter().filter(|(_, wanted)| *wanted);
            wanted
                .map(|(role, _)| template(role, Present::Only(side), &format!("{side}_only")))
                .collect::<Result<Vec<_>>>()
        })?;

        let repeats = match table_side {
            _ if checks.unique[table_side] => Repeats::Refuse,
            Side::Right => Repeats::Keep(multiple),
            Side::Left => Repeats::Keep(Multiple::All),
        };
        let ranks_repeats =
            repeats == Repeats::Refuse || repeats != Repeats::Keep(Multiple::All) && strategy == Strategy::Shuffle;
        for side in
            Side::BOTH.into_iter().filter(|&side| checks.require_match[side] || side == table_side && ranks_repeats)
        {
            layouts.field(side, Segment::Position);
        }
        Ok(Join {
            table_side,
            scans: Sides::from_fn(|side| Scan { segments: layouts.segments[side].clone(), ..self.key_scan(side) }),
            repeats,
            pair,
            matched: Sides { left: semi, right: None },
            unmatched,
            sinks: targets.iter().map(|(&role, target)| (role, self.sink(role, target.clone()))).collect(),
            count_hits: mode == Mode::DryRun,
        })
    }

    /// A join that only builds tables of one side's keys, to find a repeat in a side that will be streamed.
    pub fn uniqueness_check(&self, table_side: Side) -> Join {
        Join {
            table_side,
            scans: Sides::from_fn(|side| Scan { segments: vec![Segment::Position], ..self.key_scan(side) }),
            repeats: Repeats::Refuse,
            pair: None,
            matched: Sides::default(),
            unmatched: Sides::default(),
            sinks: BTreeMap::new(),
            count_hits: false,
        }
    }

    /// Partitions the table side of `join`, and with `streaming` its other side too.
    pub fn shuffle(&self, join: &Join, streaming: bool, capacity: Capacity) -> ShufflePlan {
        let stream_scan = &join.scans[join.table_side.other()];
        let table = self.estimate_scan(&join.scans[join.table_side]);
        let stream = if streaming { self.estimate_scan(stream_scan) } else { Estimate::default() };
        let partitions =
            self.spec.tuning.partitions.unwrap_or_else(|| shuffle::partition_count(table, stream, capacity));
        if !streaming {
            return ShufflePlan {
                routing: shuffle::route(partitions, Sample::default(), HashMap::new()),
                filter_words: None,
            };
        }
        ShufflePlan {
            routing: self.route(&self.key_scan(stream_scan.side), partitions),
            filter_words: shuffle::filter_size(table, stream, capacity),
        }
    }

    /// A scan that reads keys and nothing else.
    pub fn key_scan(&self, side: Side) -> Scan {
        let (width, bad_rows) = (self.inputs[side].columns.width, self.spec.reading[side].bad_rows);
        Scan { side, width, key: self.key.specs[side].clone(), segments: Vec::new(), bad_rows }
    }

    pub fn stored_bytes(&self, side: Side) -> u64 {
        self.inputs[side].files.iter().map(|file| Split::whole(file).stored_bytes()).sum()
    }

    fn sink(&self, role: Role, target: Target) -> Sink {
        match self.shapes.get(&role) {
            Some(Shape { name, dialect, columns, header }) => Sink {
                name: name.clone(),
                dialect: dialect.clone(),
                width: columns.len(),
                header: header.clone(),
                target,
            },
            None => Sink {
                name: "the rejected rows".into(),
                dialect: Dialect::with_delimiter(","),
                width: 1,
                header: Vec::new(),
                target,
            },
        }
    }

    fn estimate_scan(&self, scan: &Scan) -> Estimate {
        let sample = sample_keys(self.store, scan, &self.inputs[scan.side].files, SIZE_SAMPLE_BYTES, |_| {});
        let stored_bytes = self.stored_bytes(scan.side);
        // A sample without a row means very long ones.
        let record_bytes = if sample.rows == 0 { stored_bytes } else { sample.scale(sample.record_bytes) };
        let rows = sample.scale(sample.rows);
        Estimate { stored_bytes, rows, record_bytes, table_bytes: Table::estimate_bytes(rows, record_bytes) }
    }

    fn route(&self, scan: &Scan, partitions: usize) -> Routing {
        let mut sightings: HashMap<Vec<u8>, u64> = HashMap::new();
        let sample = sample_keys(self.store, scan, &self.inputs[scan.side].files, HOT_KEY_SAMPLE_BYTES, |key| {
            *sightings.entry(key.to_vec()).or_default() += 1;
        });
        shuffle::route(partitions, sample, sightings)
    }
}
