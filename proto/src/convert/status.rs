use tenon_model::{
    ColumnSchema, Counts, Failure, FailureKind, HotKey, IoMetrics, JobId, JobStatus, Place, Progress, Report, Result,
    Sides, StageSummary, TableCounts, TableSchema, WorkerStatus,
};

use super::enums::WireEnum;
use crate::v1;

impl From<JobStatus> for v1::Job {
    fn from(job: JobStatus) -> Self {
        v1::Job {
            id: job.id.0,
            request_id: job.request_id,
            title: job.title,
            state: job.state.to_wire(),
            activity: job.progress.activity,
            fraction: job.progress.fraction,
            report: Some(job.report.into()),
            failure: job.failure.map(Into::into),
        }
    }
}

impl TryFrom<v1::Job> for JobStatus {
    type Error = Failure;

    fn try_from(job: v1::Job) -> Result<Self> {
        Ok(JobStatus {
            id: JobId(job.id),
            request_id: job.request_id,
            title: job.title,
            state: WireEnum::from_wire(job.state)?,
            progress: Progress { activity: job.activity, fraction: job.fraction },
            report: job.report.unwrap_or_default().try_into()?,
            failure: job.failure.map(Into::into),
        })
    }
}

impl From<Report> for v1::Report {
    fn from(report: Report) -> Self {
        let IoMetrics { broadcast_bytes, shuffle_bytes, spill_bytes, spilled_partitions, oversized_keys, sorted_runs } =
            report.io;
        let counts = |Counts { read, matched, unmatched, null_key, superseded, rejected, blank, filtered }| {
            Some(v1::Counts { read, matched, unmatched, null_key, superseded, rejected, blank, filtered })
        };
        v1::Report {
            strategy: report.strategy.to_wire(),
            rows_written: report.rows_written,
            left: counts(report.counts.left),
            right: counts(report.counts.right),
            broadcast_bytes,
            shuffle_bytes,
            spill_bytes,
            spilled_partitions,
            oversized_keys,
            sorted_runs,
            tables: report
                .tables
                .into_iter()
                .map(|table| v1::TableCounts {
                    label: table.label,
                    counts: counts(table.counts),
                    incoming: table.incoming.and_then(counts),
                })
                .collect(),
            counters: report.counters.into_iter().collect(),
            task_retries: report.task_retries,
            reduce_task_bytes: report.reduce_task_bytes,
            hints: report.hints,
            inputs: report.inputs,
            plan: report.plan,
            stages: report
                .stages
                .into_iter()
                .map(|StageSummary { inputs, steps }| v1::StageSummary {
                    inputs: inputs.into_iter().map(|input| input as u32).collect(),
                    steps,
                })
                .collect(),
            hottest_keys: report
                .hottest_keys
                .into_iter()
                .map(|HotKey { key, rows }| v1::HotKey { key, rows })
                .collect(),
            schemas: report.schemas.into_iter().map(Into::into).collect(),
        }
    }
}

impl TryFrom<v1::Report> for Report {
    type Error = Failure;

    fn try_from(report: v1::Report) -> Result<Self> {
        let v1::Report {
            broadcast_bytes,
            shuffle_bytes,
            spill_bytes,
            spilled_partitions,
            oversized_keys,
            sorted_runs,
            ..
        } = report;
        let counts = |counts: Option<v1::Counts>| {
            let v1::Counts { read, matched, unmatched, null_key, superseded, rejected, blank, filtered } =
                counts.unwrap_or_default();
            Counts { read, matched, unmatched, null_key, superseded, rejected, blank, filtered }
        };
        Ok(Report {
            strategy: WireEnum::from_wire(report.strategy)?,
            rows_written: report.rows_written,
            counts: Sides { left: counts(report.left), right: counts(report.right) },
            tables: report
                .tables
                .into_iter()
                .map(|table| TableCounts {
                    label: table.label,
                    counts: counts(table.counts),
                    incoming: table.incoming.map(Some).map(counts),
                })
                .collect(),
            counters: report.counters.into_iter().collect(),
            io: IoMetrics {
                broadcast_bytes,
                shuffle_bytes,
                spill_bytes,
                spilled_partitions,
                oversized_keys,
                sorted_runs,
            },
            task_retries: report.task_retries,
            reduce_task_bytes: report.reduce_task_bytes,
            hints: report.hints,
            inputs: report.inputs,
            plan: report.plan,
            stages: report
                .stages
                .into_iter()
                .map(|v1::StageSummary { inputs, steps }| StageSummary {
                    inputs: inputs.into_iter().map(|input| input as usize).collect(),
                    steps,
                })
                .collect(),
            hottest_keys: report
                .hottest_keys
                .into_iter()
                .map(|v1::HotKey { key, rows }| HotKey { key, rows })
                .collect(),
            schemas: report.schemas.into_iter().map(Into::into).collect(),
        })
    }
}

impl From<Failure> for v1::Failure {
    fn from(failure: Failure) -> Self {
        let message = failure.explanation();
        let kind = match failure.kind {
            FailureKind::Usage => v1::FailureKind::Usage,
            FailureKind::Data => v1::FailureKind::Data,
            FailureKind::Cancelled => v1::FailureKind::Cancelled,
            FailureKind::PartlyPublished => v1::FailureKind::PartlyPublished,
            _ => v1::FailureKind::System,
        };
        let places = failure.places.into_iter().filter_map(|place| match place {
            Place::Line { file, line } => Some(v1::Place { file, line, is_row: false }),
            Place::Row { file, row } => Some(v1::Place { file, line: row, is_row: true }),
            Place::Offset { .. } | Place::Value { .. } => None,
        });
        v1::Failure { kind: kind.into(), message, places: places.collect() }
    }
}

impl From<v1::Failure> for Failure {
    fn from(failure: v1::Failure) -> Self {
        let kind = match failure.kind() {
            v1::FailureKind::Usage => FailureKind::Usage,
            v1::FailureKind::Data => FailureKind::Data,
            v1::FailureKind::Cancelled => FailureKind::Cancelled,
            v1::FailureKind::PartlyPublished => FailureKind::PartlyPublished,
            v1::FailureKind::System | v1::FailureKind::Unspecified => FailureKind::Io,
        };
        let places = failure
            .places
            .into_iter()
            .map(
                |v1::Place { file, line, is_row }| {
                    if is_row { Place::Row { file, row: line } } else { Place::Line { file, line } }
                },
            )
            .collect();
        Failure { kind, message: failure.message, remedy: None, places }
    }
}

impl From<WorkerStatus> for v1::Worker {
    fn from(WorkerStatus { id, profile, busy }: WorkerStatus) -> Self {
        v1::Worker {
            id: id.0,
            address: profile.peer.url,
            threads: profile.threads as u32,
            memory_limit: profile.memory_limit,
            busy,
        }
    }
}

impl From<TableSchema> for v1::TableSchema {
    fn from(TableSchema { format, delimiter, quote, has_names, columns, files, bytes }: TableSchema) -> Self {
        let column = |ColumnSchema { name, data_type }| v1::ColumnSchema { name, r#type: data_type };
        let columns = columns.into_iter().map(column).collect();
        v1::TableSchema { format, delimiter, quote, has_names, columns, files, bytes }
    }
}

impl From<v1::TableSchema> for TableSchema {
    fn from(v1::TableSchema { format, delimiter, quote, has_names, columns, files, bytes }: v1::TableSchema) -> Self {
        let column = |v1::ColumnSchema { name, r#type }| ColumnSchema { name, data_type: r#type };
        let columns = columns.into_iter().map(column).collect();
        TableSchema { format, delimiter, quote, has_names, columns, files, bytes }
    }
}
