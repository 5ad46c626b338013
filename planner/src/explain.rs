//! Describes a stage graph in readable text. No code parses this text.

use tenon_model::{
    BloomFilter, Distribution, DuplicateKeys, Encoding, Expr, FileSource, Fragment, HashJoin, JobSpec, Operator,
    Partitioning, Reduction, Role, RowRange, Scan, Stage, StageGraph, StageId, StageSink, StageSource, StageSummary,
    Test, counted, quoted,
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
            StageSource::Files(files) => self.name(files),
            StageSource::BuildRows(broadcast) => self.name(&broadcast.build),
            StageSource::PartitionedJoin { probe: None, .. } => return "look for repeated keys".to_owned(),
            StageSource::PartitionedJoin { .. } => return "join the partitions".to_owned(),
            StageSource::Sort { .. } => return "sort the partitions".to_owned(),
        };
        let verb = if stage.shuffles() { "partition" } else { "read" };
        format!("{} {input}", if stage.broadcast_joins().next().is_some() { "join" } else { verb })
    }

    fn name(&self, files: &FileSource) -> String {
        match files {
            FileSource::Scan(scan) => self.table_names[scan.table].to_owned(),
            FileSource::Intermediate { number, .. } => format!("intermediate result {}", number + 1),
        }
    }

    fn source(&self, source: &StageSource) -> String {
        match source {
            StageSource::Files(files) => format!("Scan: {}", self.scan(files)),
            StageSource::BuildRows(broadcast) => {
                format!("BuildRows: account for the rows of {}", self.name(&broadcast.build))
            }
            StageSource::PartitionedJoin { probe: None, .. } => "CheckUnique: fail if a key repeats".to_owned(),
            StageSource::PartitionedJoin { join, .. } => format!("PartitionedJoin: {}", describe_join(join)),
            StageSource::Sort { sort, .. } => match &sort.reduction {
                Reduction::Limit(RowRange { count: None, .. }) => "Sort".to_owned(),
                Reduction::Limit(RowRange { count: Some(count), .. }) => {
                    let each = if sort.distribution == Distribution::Single { "" } else { " of each group" };
                    format!("Sort, Limit: {}{each}", counted(*count, "row"))
                }
                Reduction::Aggregate(plan) => {
                    format!(
                        "Aggregate: {}{}",
                        counted(plan.aggregates.len() as u64, "function"),
                        conditions(&plan.results)
                    )
                }
                Reduction::WriteFolders => "Sort, one file for each folder".to_owned(),
                Reduction::Pipe(command) => format!("Sort, Pipe: {}", quoted(command)),
            },
        }
    }

    fn scan(&self, files: &FileSource) -> String {
        let scan = files.scan();
        let keys = scan.projection.fields[0].iter().filter_map(|fragment| match fragment {
            Fragment::Value(expr, Encoding::Key(_)) => Some(expr.to_string()),
            _ => None,
        });
        format!("{}{}{}", self.name(files), listed("key", keys, ", "), conditions(&scan))
    }

    fn operator(&self, operator: &Operator) -> String {
        match operator {
            Operator::Probe(broadcast) => {
                format!("Probe: {}, broadcast from {}", describe_join(&broadcast.join), self.scan(&broadcast.build))
            }
            Operator::DropUnmatchable { bloom_filter, .. } => match bloom_filter {
                BloomFilter::None => "DropUnmatchable: null keys",
                BloomFilter::Build(_) => "DropUnmatchable: null keys; builds a Bloom filter",
                BloomFilter::Apply(_) => "DropUnmatchable: null keys, and keys that fail the Bloom filter",
            }
            .to_owned(),
            Operator::Project(project) => {
                format!("Project{}", project.evaluation.as_ref().map(conditions).unwrap_or_default())
            }
            Operator::CountRows { enough: None, .. } => "CountRows".to_owned(),
            Operator::CountRows { enough: Some(count), .. } => {
                format!("CountRows: stop after {}", counted(*count, "row"))
            }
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
    let condition =
        listed("if", join.condition.iter().flat_map(|own| &own.test.predicates).map(ToString::to_string), " and ");
    format!("{}{as_of} join, build side {}{condition}", join.kind.name(), join.build_side)
}

fn conditions(scan: &Scan) -> String {
    let all = (!scan.predicates.is_empty()).then(|| Expr::connect(Test::And, scan.predicates.clone()).to_string());
    listed("where", all.into_iter(), "")
}

/// Nothing, if there are no items.
fn listed(label: &str, items: impl Iterator<Item = String>, separator: &str) -> String {
    let items = Vec::from_iter(items);
    if items.is_empty() { String::new() } else { format!("; {label} {}", items.join(separator)) }
}
