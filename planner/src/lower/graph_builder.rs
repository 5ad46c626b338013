//! Puts the stage graph together. A pipeline stays open while operators are added to it, and becomes a stage when it
//! gets its sink.

use std::sync::Arc;

use tenon_model::{
    BloomFilter, BroadcastJoin, DuplicateKeys, Fragment, HashJoin, How, JoinInput, Operator, OperatorId, Scan, Side,
    Sides, Stage, StageGraph, StageId, StageSink, StageSource,
};

/// A stage that still lacks its sink.
pub struct OpenStage {
    pub source: StageSource,
    pub operators: Vec<Operator>,
}

impl From<StageSource> for OpenStage {
    fn from(source: StageSource) -> Self {
        OpenStage { source, operators: Vec::new() }
    }
}

#[derive(Default)]
pub struct GraphBuilder {
    pub graph: StageGraph,
    intermediates: usize,
}

impl GraphBuilder {
    pub fn close(&mut self, open: impl IntoIterator<Item = OpenStage>, sink: StageSink) -> Vec<StageId> {
        let stages =
            open.into_iter().map(|OpenStage { source, operators }| Stage { source, operators, sink: sink.clone() });
        stages.map(|stage| self.graph.add(stage)).collect()
    }

    pub fn new_intermediate(&mut self) -> usize {
        self.intermediates += 1;
        self.intermediates - 1
    }

    /// Shuffles both sides, and returns the stage that joins their partitions.
    pub fn shuffle_join(&mut self, join: HashJoin, build: StageSource, probe: Option<StageSource>) -> OpenStage {
        let join = Arc::new(join);
        let mut shuffle = |side: Side, source: StageSource| {
            let operator = Operator::DropUnmatchable { join: join.clone(), side, bloom_filter: BloomFilter::None };
            self.graph.add(Stage { source, operators: vec![operator], sink: StageSink::Shuffle(None) })
        };
        let build = shuffle(join.build_side, build);
        let probe = probe.map(|source| shuffle(join.probe_side(), source));
        StageSource::PartitionedJoin { join, build, probe }.into()
    }

    /// Fails the job if a key repeats on the probe side of `join`, which the join itself would not notice. Its rows
    /// are counted under `spare_id`, which no report shows.
    pub fn check_probe_side_unique(&mut self, join: &HashJoin, source: &StageSource, spare_id: OperatorId) {
        let mut input = join.inputs[join.probe_side()];
        let mut source = source.clone();
        if let StageSource::Scan(scan) = &mut source {
            *scan = Scan { writes_rejects: false, ..scan.keys_only() };
            scan.projection.fields.push(vec![Fragment::Position(scan.table)]);
            input = JoinInput { fields: scan.fields(), position_field: Some(1), ..input };
        }
        let check = HashJoin {
            id: spare_id,
            kind: How::Inner,
            build_side: Side::Right,
            inputs: Sides { left: input, right: input },
            duplicates: DuplicateKeys::Refuse,
            pair: None,
            matched_left: None,
            unmatched: Sides::default(),
            count_hits: false,
        };
        let open = self.shuffle_join(check, source, None);
        self.close([open], StageSink::Discard);
    }
}

/// Has every open pipeline probe the join, and adds one for the build side's own rows.
pub fn broadcast_join(mut open: Vec<OpenStage>, join: BroadcastJoin) -> Vec<OpenStage> {
    let join = Arc::new(join);
    for stage in &mut open {
        stage.operators.push(Operator::Probe(join.clone()));
    }
    open.push(StageSource::BuildRows(join).into());
    open
}
