//! Plans the outputs of a job, and opens those of a task.

use tenon_engine::RowSinks;
use tenon_model::{Control, OutputColumn, OutputFile, Result, Role, Sink, SinkFormat, Target, Task};
use tenon_storage::{Store, Stream};

use crate::folders::Folders;
use crate::inspection::Inspected;
use crate::parquet::schema::{OutputField, empty_file};
use crate::parquet::types::ColumnType;
use crate::piece::PieceTarget;
use crate::sink::open_sink;
use crate::text::compress::compress;

const STANDARD_OUTPUT: &str = "-";

/// What tasks need in order to write `output`. Without one, the sink is for rejected rows.
pub fn plan_sink(output: Option<&OutputFile>, tables: &[Inspected], target: Target) -> Result<Sink> {
    let Some(OutputFile { name, format, header, columns, .. }) = output else {
        return Ok(Sink {
            name: "the rejected rows".to_owned(),
            format: SinkFormat::Rejects,
            empty: Vec::new(),
            target,
        });
    };
    let empty = match format {
        SinkFormat::Parquet { .. } => {
            empty_file(&columns.iter().map(|column| parquet_field(column, tables)).collect::<Vec<_>>())?
        }
        _ => compress(header, format.compression()),
    };
    // The standard output has its own name for errors, so one that uses this name is about a piece.
    let name = if name == STANDARD_OUTPUT { "the temporary copy of the output" } else { name }.to_owned();
    Ok(Sink { name, format: format.clone(), empty, target })
}

/// A column keeps what its sources' files say about it, as far as they agree.
fn parquet_field(column: &OutputColumn, tables: &[Inspected]) -> OutputField {
    let usual = ColumnType::of(&column.expr.data_type());
    let of_sources = column.sources.iter().map(|source| tables[source.table].parquet_types.get(source.index).cloned());
    let kind = of_sources.reduce(|merged, next| merged?.merge(&next?)).flatten().unwrap_or(usual);
    OutputField { name: column.name.clone(), kind, may_be_missing: column.adds_nulls }
}

/// `group_bytes` is the size of the rows that make a row group.
pub fn open_sinks<'a>(
    task: &'a Task,
    store: &'a Store,
    control: &'a Control,
    stream: Option<&'a Stream>,
    group_bytes: usize,
) -> Result<RowSinks<'a>> {
    let mut sinks = RowSinks::new();
    for (index, (&role, plan)) in task.work.sinks.iter().enumerate() {
        let target = PieceTarget { plan, index, folder: None, task, store, control, stream };
        let sink = if role == Role::Rows && task.work.stage.writes_folders() {
            Box::new(Folders::new(target, group_bytes)?)
        } else {
            open_sink(target, group_bytes)?
        };
        sinks.insert(role, sink);
    }
    Ok(sinks)
}
