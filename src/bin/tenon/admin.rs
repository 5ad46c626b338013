//! `tenon jobs`, `tenon workers` and `tenon health`.

use bytesize::ByteSize;
use serde_json::{Value, json};
use tenon_model::{Failure, JobId, JobState, JobStatus, Result, grouped, printable};
use tenon_proto::failure_of;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use crate::args::cluster::{HealthArgs, JobsAction, JobsArgs, ListArgs};
use crate::signals::catch_interrupts;
use crate::terminal::{self, ProgressLine};
use tenon::Observer;

pub async fn jobs(JobsArgs { action, list }: JobsArgs) -> Result<()> {
    let client = list.client.client()?;
    let show =
        |job: &JobStatus| terminal::print(&if list.json { format!("{:#}\n", job_json(job)) } else { describe(job) });
    match action.unwrap_or(JobsAction::List) {
        JobsAction::List if list.json => {
            terminal::print(&format!("{:#}\n", client.list().await?.iter().map(job_json).collect::<Value>()))
        }
        JobsAction::List => {
            let row = |job: JobStatus| {
                vec![job.id.to_string(), state(&job), grouped(job.report.rows_written), printable(&job.title)]
            };
            terminal::print(&terminal::table(
                &["id", "state", "rows", "job"],
                client.list().await?.into_iter().map(row),
            ))
        }
        JobsAction::Show { id } => show(&client.get(JobId(id)).await?),
        JobsAction::Cancel { id } => show(&client.cancel(JobId(id)).await?),
        JobsAction::Watch { id } => {
            let (mut interrupts, mut progress) = (catch_interrupts()?, ProgressLine::new(!list.json));
            let ended = tokio::select! {
                ended = client.watch(JobId(id), |job| progress.show(&job.progress)) => ended,
                () = interrupts.next() => Err(Failure::io(format!("stopped watching; job {id} goes on"))),
            };
            progress.clear();
            let job = ended?;
            show(&job).and(job.failure.map_or(Ok(()), Err))
        }
    }
}

fn state(job: &JobStatus) -> String {
    match job.state {
        JobState::Running => {
            format!("running: {} ({:.0}%)", printable(&job.progress.activity), 100.0 * job.progress.fraction)
        }
        ended => ended.name().to_owned(),
    }
}

fn describe(job: &JobStatus) -> String {
    let failure = job.failure.as_ref().map(|failure| format!("cause: {failure}\n")).unwrap_or_default();
    let (plan, counts) = (terminal::plan(&job.report), terminal::counts(&job.report));
    format!("job {}, {}: {}\n{plan}{counts}{failure}", job.id, state(job), printable(&job.title))
}

fn job_json(job: &JobStatus) -> Value {
    let report = terminal::report_json(&job.report, job.failure.as_ref());
    json!({"id": job.id, "title": job.title, "state": job.state.name(), "progress": job.progress, "report": report})
}

pub async fn workers(args: ListArgs) -> Result<()> {
    let workers = args.client.client()?.workers().await?.into_iter();
    terminal::print(&if args.json {
        let entries = workers.map(|worker| {
            json!({"id": worker.id, "address": worker.address, "threads": worker.threads, "memory_limit": worker.memory_limit, "busy": worker.busy})
        });
        format!("{:#}\n", entries.collect::<Value>())
    } else {
        let rows = workers.map(|worker| {
            let (memory, state) =
                (ByteSize(worker.memory_limit).to_string(), if worker.busy { "busy" } else { "idle" });
            vec![
                worker.id.to_string(),
                printable(&worker.address),
                worker.threads.to_string(),
                memory,
                state.to_owned(),
            ]
        });
        terminal::table(&["id", "address", "threads", "memory", "state"], rows)
    })
}

pub async fn health(args: HealthArgs) -> Result<()> {
    let remote = args.remote()?;
    let answer = HealthClient::new(remote.channel()).check(HealthCheckRequest::default()).await;
    match answer.map_err(|status| failure_of(&status, &remote.url))?.get_ref().status() {
        ServingStatus::Serving => terminal::print("serving\n"),
        _ => Err(Failure::io(format!("{} is up, but not attached to a coordinator", remote.url))),
    }
}
