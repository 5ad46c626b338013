//! `tenon coordinator` and `tenon worker`.

use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Duration;

use tenon_coordinator::Settings;
use tenon_model::{Failure, Result};
use tenon_storage::Store;
use tenon_worker::{Membership, Relay};
use tokio_util::sync::CancellationToken;
use tracing::Level;

use crate::args::BUILD;
use crate::args::cluster::{CoordinatorArgs, LogFormat, WorkerArgs};
use crate::signals::catch_interrupts;

/// A worker that starts beside its coordinator gives it this long to make the token.
const TOKEN_WAIT: Duration = Duration::from_secs(10);

pub async fn coordinator(args: CoordinatorArgs) -> Result<()> {
    start_logging(args.server.log_format);
    let settings = Settings {
        token: args.token()?,
        identity: args.server.identity(&args.tls_self_signed)?,
        data_root: args.data_root,
        state_dir: args.state_dir,
        s3_prefixes: args.s3_prefix,
        http: args.http,
        listen: args.listen,
        plaintext: args.server.plaintext,
        worker_wait: Duration::from_secs(args.worker_wait.into()),
        task_timeout: if args.task_timeout == 0 {
            Duration::MAX
        } else {
            Duration::from_secs(args.task_timeout.into())
        },
        build: BUILD,
    };
    until_interrupted(|stop| tenon_coordinator::serve(settings, stop)).await
}

pub async fn worker(args: WorkerArgs) -> Result<()> {
    start_logging(args.server.log_format);
    let coordinator = args.client.remote()?;
    let since = std::time::Instant::now();
    while args.client.awaits_token(&coordinator) && since.elapsed() < TOKEN_WAIT {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
    let membership = Membership {
        token: args.client.token(&coordinator)?,
        authority: args.client.authority()?,
        identity: args.server.identity(&[])?,
        coordinator,
        listen: args.listen,
        advertise: args.advertise,
        health_listen: args.health_listen,
        build: BUILD,
        plaintext: args.server.plaintext,
    };
    let store = args.data_root.as_ref().map_or(Ok(Store::unconfined()), |root| Store::confined_to(root, &[]))?;
    let store = store.with_relay(Arc::new(Relay::new(membership.coordinator.connection(&membership.token))));
    let temp = args.machine.temp_folder();
    let resources = args.machine.resources(store, temp.clone(), args.allow_reducers);
    let result = until_interrupted(|drain| tenon_worker::run(resources, membership, drain)).await;
    temp.remove();
    result
}

/// The first signal asks the server to stop, and the second does not wait for it.
async fn until_interrupted<F: Future<Output = Result<()>>>(serve: impl FnOnce(CancellationToken) -> F) -> Result<()> {
    let (mut interrupts, stop) = (catch_interrupts()?, CancellationToken::new());
    let insist = async {
        interrupts.next().await;
        stop.cancel();
        interrupts.next().await;
    };
    tokio::select! {
        served = serve(stop.clone()) => served,
        () = insist => Err(Failure::io("stopped by a second signal")),
    }
}

/// In a local run, what a reducer writes to its standard error appears on ours.
pub fn show_what_reducers_say() {
    use tracing_subscriber::prelude::*;

    let only_engine = tracing_subscriber::filter::Targets::new().with_target("tenon_engine", Level::INFO);
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .without_time()
        .with_level(false)
        .with_target(false)
        .with_ansi(false);
    tracing_subscriber::registry().with(lines).with(only_engine).init();
}

fn start_logging(format: LogFormat) {
    use tracing_subscriber::prelude::*;

    let level = std::env::var("TENON_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(Level::INFO);
    // Libraries stay at warnings: their debug output can hold request headers.
    let ours = tracing_subscriber::filter::Targets::new().with_target("tenon", level).with_default(Level::WARN);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false);
    let lines = match format {
        LogFormat::Text => lines.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().boxed(),
    };
    tracing_subscriber::registry().with(lines).with(ours).init();
}
