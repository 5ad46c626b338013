//! Chooses the writer of one piece by its format.

use tenon_engine::RowSink;
use tenon_model::{Result, SinkFormat};

use crate::intermediate::IntermediateSink;
use crate::parquet::piece::ParquetPiece;
use crate::piece::PieceTarget;
use crate::text::sink::TextSink;

pub fn open_sink(target: PieceTarget<'_>, group_bytes: usize) -> Result<Box<dyn RowSink + '_>> {
    Ok(match &target.plan.format {
        SinkFormat::Parquet { codec, passed_through } => {
            Box::new(ParquetPiece::new(target, *codec, passed_through, group_bytes)?)
        }
        SinkFormat::Records => Box::new(IntermediateSink::new(target)),
        SinkFormat::Delimited { .. } | SinkFormat::Lines { .. } | SinkFormat::Rejects => {
            Box::new(TextSink::new(target))
        }
    })
}
