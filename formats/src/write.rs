//! Chooses the writer for each output of a task.

use tenon_engine::{RowSink, RowSinks};
use tenon_model::{Control, Result, SinkFormat, Task};
use tenon_storage::{Store, Stream};

use crate::intermediate::IntermediateSink;
use crate::parquet::sink::ParquetSink;
use crate::piece::PieceTarget;
use crate::text::sink::TextSink;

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
        let target = PieceTarget { plan, index, task, store, control, stream };
        let sink: Box<dyn RowSink> = match &plan.format {
            SinkFormat::Parquet { codec, borrowed } => {
                Box::new(ParquetSink::new(target, *codec, borrowed, group_bytes)?)
            }
            SinkFormat::Records => Box::new(IntermediateSink::new(target)),
            SinkFormat::Delimited { .. } | SinkFormat::Lines { .. } | SinkFormat::Rejects => {
                Box::new(TextSink::new(target))
            }
        };
        sinks.insert(role, sink);
    }
    Ok(sinks)
}
