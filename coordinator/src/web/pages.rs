//! The pages. They have no scripts: one that shows something under way reloads itself.

use bytesize::ByteSize;
use maud::{DOCTYPE, Markup, html};
use tenon_model::{Counts, JobState, JobStatus, Report, WorkerStatus, counted, grouped, printable, stage_tree};

use super::charts;
use crate::dispatcher::messages::AttemptRecord;

fn page(title: &str, reloads: bool, content: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if reloads { meta http-equiv="refresh" content="2"; }
                title { (title) " · Tenon" }
                link rel="icon" href="data:,";
                link rel="stylesheet" href="/style.css";
            }
            body {
                header { a href="/" { "Tenon" } }
                main { (content) }
            }
        }
    }
}

pub fn login(refused: bool) -> Markup {
    let form = html! {
        h1 { "Log in" }
        form method="post" action="/login" {
            label for="token" { "The cluster's token" }
            input #token type="password" name="token" autofocus required;
            button { "Log in" }
        }
        @if refused { p.failure { "That is not the token." } }
        p.quiet { "It is in TENON_TOKEN or the coordinator's --token-file, or else in ~/.config/tenon/token." }
    };
    page("Log in", false, form)
}

pub fn no_such_job(id: u64) -> Markup {
    page("No such job", false, html! { h1 { "There is no job " (id) } })
}

pub fn overview(workers: &[WorkerStatus], jobs: &[JobStatus]) -> Markup {
    let content = html! {
        h2 { "Workers" }
        @if workers.is_empty() { p.quiet { "None. Start one with tenon worker." } } @else {
            table {
                tr { th { "id" } th { "address" } th.number { "threads" } th.number { "memory" } th { "load" } }
                @for WorkerStatus { id, profile, busy } in workers {
                    tr {
                        td { (id) } td { (printable(&profile.peer.url)) } td.number { (profile.threads) } td.number { (ByteSize(profile.memory_limit)) }
                        td { @if *busy { span.running { "busy" } } @else { span.quiet { "idle" } } }
                    }
                }
            }
        }
        h2 { "Jobs" }
        @if jobs.is_empty() { p.quiet { "None yet." } } @else {
            table {
                tr { th { "id" } th { "job" } th.number { "rows" } th { "state" } }
                @for job in jobs {
                    tr {
                        td { (job.id) } td { a href={ "/jobs/" (job.id) } { (printable(&job.title)) } }
                        td.number { (grouped(job.report.rows_written)) } td { (state(job)) }
                    }
                }
            }
        }
    };
    page("Cluster", true, content)
}

fn state(job: &JobStatus) -> Markup {
    html! {
        span class=(job.state.name()) { (job.state.name()) }
        @if job.state == JobState::Running { " " progress value=(job.progress.fraction) {} " " span.quiet { (printable(&job.progress.activity)) } }
    }
}

pub fn job(job: &JobStatus, attempts: &[AttemptRecord], partition_bytes: &[u64]) -> Markup {
    let report = &job.report;
    let content = html! {
        h1 { "Job " (job.id) ": " (printable(&job.title)) }
        p { (state(job)) " · " (counted(report.rows_written, "row")) " · " (traffic(report)) }
        @if let Some(failure) = &job.failure { p.failure { (failure) } }
        @for hint in &report.hints { p.hint { (printable(hint)) } }
        @if !report.tables.is_empty() {
            h2 { "Rows" }
            table {
                tr { th {} @for name in Counts::NAMES { th.number { (name) } } }
                @for (label, counts) in report.labelled_counts() {
                    tr { th { (printable(&label)) } @for count in counts.in_order() { td.number.quiet[count == 0] { (grouped(count)) } } }
                }
            }
        }
        @for (name, total) in &report.counters { p { (printable(name)) " = " (total) } }
        @if !attempts.is_empty() { h2 { "Task attempts" } (charts::timeline(attempts)) }
        @if !partition_bytes.is_empty() { h2 { "Partitions" } (charts::partitions(partition_bytes)) }
        h2 { "Plan" }
        ul { @for line in report.inputs.iter().chain(&report.plan) { li { (printable(line)) } } }
        pre { @for line in stage_tree(&report.stages) { (printable(&line)) "\n" } }
    };
    page(&format!("Job {}", job.id), job.state == JobState::Running, content)
}

fn traffic(report: &Report) -> String {
    let moved = report
        .io
        .moved()
        .into_iter()
        .filter(|(_, bytes)| *bytes > 0)
        .map(|(how, bytes)| format!("{} {how} · ", ByteSize(bytes)));
    moved.collect::<String>() + &counted(report.task_retries, "task") + " run again"
}
