//! `tenon schema`, which describes a table.

use bytesize::ByteSize;
use serde_json::json;
use tenon::{Session, Store, Submission, Target, files};
use tenon_model::{Failure, Result, counted, printable};

use crate::args::schema::SchemaArgs;
use crate::signals::catch_interrupts;
use crate::terminal::{self, ProgressLine};

pub async fn run(args: &SchemaArgs) -> Result<()> {
    let (mut spec, on_cluster) = (args.spec(), args.client.names_a_coordinator());
    files::check_paths(&spec, on_cluster)?;
    let mut session = Session::new(args.machine.temp_folder(), ProgressLine::new(true), catch_interrupts()?);
    let target = if on_cluster {
        Target::Cluster(args.client.client()?, Submission { request_id: None, detach: false })
    } else {
        Target::Local(args.machine.resources(Store::unconfined(), session.temp.clone(), false))
    };
    let result = tenon::run(&mut spec, target, &mut session).await;
    session.temp.remove();
    result?;

    let report = &session.status.report;
    let (schema, summary) = (report.schemas.first().zip(report.inputs.first()))
        .ok_or_else(|| Failure::io("the coordinator did not describe the table; upgrade it"))?;
    if args.json {
        return terminal::print(&format!("{:#}\n", json!(schema)));
    }
    let columns = schema.columns.iter().map(|column| vec![printable(&column.name), printable(&column.data_type)]);
    terminal::print(&format!(
        "{}\n{}, {}\n\n{}",
        printable(summary),
        counted(schema.files, "file"),
        ByteSize(schema.bytes),
        terminal::table(&["column", "type"], columns)
    ))
}
