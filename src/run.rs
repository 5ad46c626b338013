//! Starts a job where it is to run.

use tenon_model::{JobSpec, Result};
use tenon_worker::Resources;

use crate::client::Client;
use crate::files::{self, ClientOutput};
use crate::remote::Submission;
use crate::session::Session;
use crate::{local, remote};

pub enum Target {
    Local(Resources),
    Cluster(Client, Submission),
}

/// Runs a job to its end, unless it is detached. Whether it succeeds or fails, its report is in `session.status`.
pub async fn run(spec: &mut JobSpec, target: Target, session: &mut Session) -> Result<()> {
    tenon_planner::find_tables(spec)?;
    session.outputs = ClientOutput::take_from(spec, matches!(target, Target::Cluster(..)))?;
    session.interrupts.unless_one_comes(files::spool_pipes(spec, &session.temp)).await?;
    let result = match target {
        Target::Local(resources) => local::run(spec, resources, session).await,
        Target::Cluster(client, submission) => remote::run(&client, spec, submission, session).await,
    };
    session.observer.show(&Default::default());
    result
}
