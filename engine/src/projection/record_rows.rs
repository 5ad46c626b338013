//! Reads the stored fields of records back as a table, so that expressions can be evaluated after a join.

use std::collections::BTreeMap;

use arrow_array::ArrayRef;
use tenon_model::{Expr, Failure, Position, Result, Scan};
use tenon_scalar::{BARE_MARK, Value};

use super::field::RecordBuffer;
use super::projector::Projector;
use crate::batch::Batch;
use crate::expr::arrow_types::arrow_type;
use crate::expr::cells::to_array;
use crate::expr::rows::Rows;
use crate::record::Span;

/// One thread's state for a scan of records.
pub struct RecordEvaluator<'a> {
    projector: Projector<'a>,
    /// The fields that hold typed values.
    typed_fields: BTreeMap<usize, arrow_schema::DataType>,
    results: Batch,
}

impl<'a> RecordEvaluator<'a> {
    pub fn new(scan: &'a Scan) -> Self {
        let typed = scan.expressions().flat_map(Expr::columns).filter(|column| !column.data_type.is_held_as_text());
        RecordEvaluator {
            projector: Projector::new(scan).expect("the planner has checked the functions"),
            typed_fields: typed.map(|column| (column.index, arrow_type(&column.data_type))).collect(),
            results: Batch::default(),
        }
    }

    /// One record for each that passes. The result's `source_rows` say which those are.
    pub fn evaluate(&mut self, batch: &Batch) -> Result<&mut Batch> {
        let mut arrays = vec![None; batch.fields];
        for (&field, data_type) in &self.typed_fields {
            let cells = batch.spans.chunks_exact(batch.fields).map(|spans| spans[field]);
            arrays[field] = Some(to_array(data_type, batch.bytes.padded(), cells).map_err(Failure::data)?);
        }
        let results = &mut self.results;
        results.reset();
        let out = RecordBuffer { spans: &mut results.spans, made: &mut results.bytes, base: 0 };
        self.projector.project(&RecordRows { batch, arrays }, out)?;
        self.projector.finish(results)?;
        Ok(results)
    }
}

struct RecordRows<'a> {
    batch: &'a Batch,
    arrays: Vec<Option<ArrayRef>>,
}

impl Rows for RecordRows<'_> {
    fn count(&self) -> usize {
        self.batch.spans.len() / self.batch.fields
    }

    #[inline]
    fn value<'a>(&'a self, row: usize, column: usize, _: &'a mut Vec<u8>) -> Value<'a> {
        let record = self.batch.record(row);
        if record.spans[column].is_null() { Value::Null } else { Value::from_marked(record.field(column)) }
    }

    fn array(&self, column: usize) -> Option<&ArrayRef> {
        self.arrays[column].as_ref()
    }

    fn plain_values(&self, column: usize) -> Option<(&[u8], impl Fn(usize) -> Option<Span>)> {
        let (bytes, spans, fields) = (self.batch.bytes.padded(), self.batch.spans.as_slice(), self.batch.fields);
        let is_plain = move |span: &Span| span.len > 0 && bytes[span.start as usize] != BARE_MARK;
        Some((bytes, move |row: usize| Some(spans[row * fields + column]).filter(is_plain)))
    }

    fn position(&self, _: usize) -> Position {
        Position::NONE
    }

    fn whole(&self, _: usize) -> Vec<u8> {
        Vec::new()
    }
}
