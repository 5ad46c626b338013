//! Describes a stage graph in readable text. No code parses this text.

use tenon_model::{
    BloomFilter, DuplicateKeys, Encoding, Fragment, HashJoin, JobSpec, Operator, Partitioning, Reduction, Role, Scan,
    Stage, StageGraph, StageId, StageSink, StageSource, StageSummary, counted, quoted,
};

pub struct Explainer<'a> {
    pub spec: &'a JobSpec,
    /// What messages call each table.
    pub table_names: Vec<&'a str>,
}

impl Explainer<'_> {
    pub fn summaries(&self, graph: &StageGraph) -> Vec<StageSummary> {
        let summary = |(id, stage): (StageId, &Stage)| {
            let mut steps = vec![self.source(&stage.source)];
            steps.extend(stage.operators.iter().map(|operator| self.operator(operator)));
            steps.extend(self.sink(&stage.sink));
            StageSummary { inputs: graph.inputs_of(id), steps }
        };
        graph.stages.iter().enumerate().map(summary).collect()
    }

    /// What a progress bar says while the stage runs.
    pub fn activity(&self, stage: &Stage) -> String {
        let input = match &stage.source {
            StageSource::Scan(scan) => self.table_names[scan.table],
            StageSource::Intermediate { .. } => "the rows so far",
            StageSource::BuildRows(broadcast) => self.table_names[broadcast.build_scan.table],
            StageSource::PartitionedJoin { probe: None, .. } => return "look for repeated keys".to_owned(),
            StageSource::PartitionedJoin { .. } => return "join the partitions".to_owned(),
            StageSource::Sort { .. } => return "sort the partitions".to_owned(),
        };
        format!("{} {input}", if stage.broadcast_joins().next().is_some() { "join" } else { "partition" })
    }

    fn source(&self, source: &StageSource) -> String {
        match source {
            StageSource::Scan(scan) => format!("Scan: {}", self.scan(scan)),
            StageSource::Intermediate { number, .. } => format!("Scan: intermediate result {}", number + 1),
            StageSource::BuildRows(broadcast) => {
                format!("BuildRows: account for the rows of {}", self.table_names[broadcast.build_scan.table])
            }
            StageSource::PartitionedJoin { probe: None, .. } => "CheckUnique: fail if a key repeats".to_owned(),
            StageSource::PartitionedJoin { join, .. } => format!("PartitionedJoin: {}", describe_join(join)),
            StageSource::Sort { sort, .. } => match &sort.reduction {
                Reduction::Limit(None) => "Sort".to_owned(),
                Reduction::Limit(Some(count)) => format!("Sort, Limit: {} of each group", counted(*count, "row")),
                Reduction::Aggregate(plan) => {
                    format!("Sort, Aggregate: {}", counted(plan.aggregates.len() as u64, "function"))
                }
                Reduction::Pipe(command) => format!("Sort, Pipe: {}", quoted(command)),
            },
        }
    }

    fn scan(&self, scan: &Scan) -> String {
        let mut text = self.table_names[scan.table].to_owned();
        let keys = scan.projection.fields[0].iter().filter_map(|fragment| match fragment {
            Fragment::Value(expr, Encoding::Key(_)) => Some(expr.to_string()),
            _ => None,
        });
        let predicates = scan.predicates.iter().map(ToString::to_string);
        for (label, items, separator) in
            [("key", keys.collect::<Vec<_>>(), ", "), ("where", predicates.collect(), " and ")]
        {
            if !items.is_empty() {
                text += &format!("; {label} {}", items.join(separator));
            }
        }
        text
    }

    fn operator(&self, operator: &Operator) -> String {
        match operator {
            Operator::Probe(broadcast) => {
                format!(
                    "Probe: {}, broadcast from {}",
                    describe_join(&broadcast.join),
                    self.scan(&broadcast.build_scan)
                )
            }
            Operator::DropUnmatchable { bloom_filter, .. } => match bloom_filter {
                BloomFilter::None => "DropUnmatchable: null keys",
                BloomFilter::Build(_) => "DropUnmatchable: null keys; builds a Bloom filter",
                BloomFilter::Apply(_) => "DropUnmatchable: null keys, and keys that fail the Bloom filter",
            }
            .to_owned(),
            Operator::CountRows(_) => "CountRows".to_owned(),
            Operator::PartialLimit(count) => format!("PartialLimit: {} of each group", counted(*count, "row")),
            Operator::PartialAggregate(_) => "PartialAggregate".to_owned(),
        }
    }

    fn sink(&self, sink: &StageSink) -> Option<String> {
        Some(match sink {
            StageSink::Discard => return None,
            StageSink::Write(Role::Intermediate(number)) => format!("Write: intermediate result {}", number + 1),
            StageSink::Write(role) => match self.spec.outputs[role].name() {
                "-" => "Write: standard output".to_owned(),
                name => format!("Write: {name}"),
            },
            StageSink::Shuffle(None) => "Shuffle: partitioned once the size of the input is known".to_owned(),
            StageSink::Shuffle(Some(partitioning)) => {
                let by = if matches!(partitioning, Partitioning::Hash(_)) {
                    "hash of the key"
                } else {
                    "ranges of the order"
                };
                format!("Shuffle: {} by {by}", counted(partitioning.count() as u64, "partition"))
            }
        })
    }
}

fn describe_join(join: &HashJoin) -> String {
    let as_of = if matches!(join.duplicates, DuplicateKeys::Nearest(_)) { " as-of" } else { "" };
    format!("{}{as_of} join, build side {}", join.kind.name(), join.build_side)
}
