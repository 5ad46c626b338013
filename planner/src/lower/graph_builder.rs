//! Puts the stage graph together. A pipeline stays open while operators are added to it, and becomes a stage when it
//! gets its sink.

use std::sync::Arc;

use tenon_model::{
    Account, BloomFilter, BroadcastJoin, DuplicateKeys, FileSource, Fragment, HashJoin, How, JoinInput, Operator,
    OperatorId, Scan, Side, Sides, Stage, StageGraph, StageId, StageSink, StageSource,
};

use crate::logical::LogicalPlan;

/// A stage that still lacks its sink.
pub struct OpenStage {
    pub source: StageSource,
    pub operators: Vec<Operator>,
}

impl<S: Into<StageSource>> From<S> for OpenStage {
    fn from(source: S) -> Self {
        OpenStage { source: source.into(), operators: Vec::new() }
    }
}

#[derive(Default)]
pub struct GraphBuilder {
    graph: StageGraph,
    intermediates: usize,
    /// An operator id that nothing has yet.
    next_id: OperatorId,
}

/// What the report calls the rows of a plan: `orders+customers`, or `groups of orders`.
pub fn label_of(plan: &LogicalPlan) -> String {
    const MAX_NAMED: usize = 3;
    let mut labels = Vec::from_iter(plan.scans().map(|table| table.label.as_str()));
    if labels.len() > MAX_NAMED {
        labels.splice(MAX_NAMED.., ["…"]);
    }
    let prefix = if matches!(plan, LogicalPlan::Aggregate { .. }) { "groups of " } else { "" };
    format!("{prefix}{}", labels.join("+"))
}

impl GraphBuilder {
    /// The first operator ids are those of the joins.
    pub fn new(joins: usize) -> Self {
        GraphBuilder { next_id: joins, ..GraphBuilder::default() }
    }

    pub fn finish(mut self) -> StageGraph {
        self.graph.accounts.sort_by_key(|account| (account.table.is_none(), account.table));
        self.graph
    }

    /// Gives the report a line for the rows of `input`, and returns the id of an operator that is to count them.
    pub fn count_rows_of(&mut self, input: &LogicalPlan) -> OperatorId {
        let id = self.new_id();
        self.add_account(input, id, Side::Left, false);
        id
    }

    pub fn add_account(&mut self, input: &LogicalPlan, operator: OperatorId, side: Side, shows_incoming: bool) {
        let table = input.as_scan().map(|table| table.scan.table);
        let prefix = if table.is_some() { "" } else { "from " };
        self.graph.accounts.push(Account {
            label: format!("{prefix}{}", label_of(input)),
            table,
            operator,
            side,
            shows_incoming,
        });
    }

    fn new_id(&mut self) -> OperatorId {
        self.next_id += 1;
        self.next_id - 1
    }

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
    pub fn shuffle_join(&mut self, join: HashJoin, build: FileSource, probe: Option<FileSource>) -> OpenStage {
        let join = Arc::new(join);
        let mut shuffle = |side: Side, source: FileSource| {
            let operator = Operator::DropUnmatchable { join: join.clone(), side, bloom_filter: BloomFilter::None };
            self.graph.add(Stage { source: source.into(), operators: vec![operator], sink: StageSink::Shuffle(None) })
        };
        let build = shuffle(join.build_side, build);
        let probe = probe.map(|source| shuffle(join.probe_side(), source));
        StageSource::PartitionedJoin { join, build, probe }.into()
    }

    /// Fails the job if a key repeats on the probe side of `join`, which the join itself would not notice. No
    /// report shows the counts of this check.
    pub fn check_probe_side_unique(&mut self, join: &HashJoin, source: &FileSource) {
        let mut input = join.inputs[join.probe_side()];
        let mut source = source.clone();
        if let FileSource::Scan(scan) = &mut source {
            *scan = Scan { writes_rejects: false, ..scan.keys_only() };
            scan.projection.fields.push(vec![Fragment::Position(scan.table)]);
            input = JoinInput { fields: scan.fields(), position_field: Some(1), ..input };
        }
        let check = HashJoin {
            id: self.new_id(),
            condition: None,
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
