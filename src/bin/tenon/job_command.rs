//! The commands that run a job, from their arguments to their report.

use std::io::Read;

use tenon::files::{self, ClientOutput};
use tenon::{Session, Submission, Target};
use tenon_model::{Failure, JobSpec, Mode, Operation, Result, Role};
use tenon_storage::{Delivery, Replace, Store};

use crate::aligned::AlignedRows;
use crate::args::job::JobArgs;
use crate::signals::catch_interrupts;
use crate::terminal::{self, ProgressLine};

/// The disk space that is set aside for the report before the job runs.
const REPORT_ROOM: usize = 64 << 10;

pub async fn run(mut spec: JobSpec, args: &JobArgs) -> Result<()> {
    files::check_paths(&spec, args.client.names_a_coordinator() || args.print_request)?;
    if args.print_request {
        return terminal::print(&(tenon::request_json(spec, args.request_id.clone())? + "\n"));
    }
    files::check_distinct(&spec, args.report.as_deref())?;
    let report = args
        .report
        .as_deref()
        .map(|name| ClientOutput::open(name, Replace::files_if(args.overwrite || is_report(name)), &spec))
        .transpose()?;
    let interrupts = catch_interrupts()?;
    if let Some(ClientOutput::File(destination)) = &report {
        destination.reserve(REPORT_ROOM)?;
    }

    let mut session = Session::new(args.machine.temp_folder(), ProgressLine::new(!args.quiet), interrupts);
    let started = std::time::Instant::now();
    let aligned = AlignedRows::take_from(&mut spec)?;
    let mut result = execute(args, &mut spec, &mut session).await;
    session.temp.remove();
    // After a failure, a task may still hold the pipe open.
    if let Some(aligned) = aligned.filter(|_| result.is_ok()) {
        session.outputs.remove(&Role::Rows).as_ref().and_then(ClientOutput::stream).inspect(|stream| stream.end());
        result = aligned.finish();
    }

    let reported = report.map_or(Ok(()), |output| {
        let mut json = terminal::report_json(&session.status.report, result.as_ref().err());
        if session.replayed {
            json["replayed"] = true.into();
        }
        output.deliver(&Delivery {
            empty: format!("{json:#}\n").into_bytes(),
            extension: "json".into(),
            ..Delivery::default()
        })
    });
    let reported = reported.map_err(|failure| match result {
        Ok(()) => failure.after_publishing(&session.published(&spec)),
        Err(_) => failure,
    });
    // A reader that has seen enough is no failure, unless it has kept other outputs from being written.
    let rows_unwanted =
        session.outputs.get(&Role::Rows).and_then(ClientOutput::stream).is_some_and(|stream| stream.is_closed());
    if rows_unwanted && (result.is_ok() || spec.outputs.len() == 1) {
        return reported;
    }
    match &result {
        Ok(()) if args.detach => terminal::print(&format!("{}\n", session.status.id))?,
        Ok(()) if spec.mode == Mode::Explain => terminal::print(&terminal::plan(&session.status.report))?,
        _ if args.quiet => terminal::warn_of_skipped_rows(&session.status.report),
        Ok(()) => terminal::note(&terminal::report(&session.status.report, Some((spec.mode, started.elapsed())))),
        Err(_) => terminal::note(&terminal::report(&session.status.report, None)),
    }
    result.and(reported)
}

async fn execute(args: &JobArgs, spec: &mut JobSpec, session: &mut Session) -> Result<()> {
    let on_cluster = args.client.names_a_coordinator();
    if args.detach && (!on_cluster || spec.outputs.values().any(|output| !files::is_on_cluster(output.name()))) {
        return Err(Failure::usage(
            "--detach needs --coordinator, and outputs on the cluster, such as -o cluster:out/",
        ));
    }
    let target = if on_cluster {
        Target::Cluster(args.client.client()?, Submission { request_id: args.request_id.clone(), detach: args.detach })
    } else {
        if !args.quiet && matches!(&spec.operation, Operation::Group(group) if group.reducer.is_some()) {
            crate::servers::show_what_reducers_say();
        }
        Target::Local(args.machine.resources(Store::unconfined(), session.temp.clone(), true))
    };
    tenon::run(spec, target, session).await
}

/// A report may replace an earlier one without `--overwrite`.
fn is_report(path: &str) -> bool {
    const MAX_REPORT: u64 = 64 << 20;
    let file =
        std::fs::metadata(path).is_ok_and(|about| about.is_file()).then(|| std::fs::File::open(path).ok()).flatten();
    let json = file.and_then(|file| serde_json::from_reader(std::io::BufReader::new(file.take(MAX_REPORT))).ok());
    json.is_some_and(|json: serde_json::Value| {
        ["strategy", "rows_written", "task_retries"].iter().all(|key| json.get(key).is_some())
    })
}
