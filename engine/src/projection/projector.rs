//! Makes records from rows of any format: filters them, evaluates their expressions, and lays out their fields.

use arrow_array::{Array, ArrayRef, UInt32Array};
use tenon_model::{BadRows, Failure, Fragment, NullWordWatch, Position, Remedy, Result, Scan};
use tenon_scalar::{is_null_word, is_quantity};

use super::encoder::Evaluated;
use super::field::{FieldMaker, FieldSlots, RecordBuffer};
use super::filter::Filter;
use crate::batch::{Batch, Reject};
use crate::expr::column::Column;
use crate::expr::evaluate::Evaluator;
use crate::expr::program::{NodeId, Program};
use crate::expr::rows::Rows;
use crate::record::Span;

/// One thread's state for one scan.
pub struct Projector<'a> {
    scan: &'a Scan,
    evaluator: Evaluator,
    filters: Vec<Filter<'a>>,
    fields: Vec<FieldMaker<'a>>,
    keys_are_made: bool,
    /// For each of the projection's columns, its node and its parts so far.
    columns: Vec<(NodeId, Vec<ArrayRef>)>,
    maximized: Vec<(NodeId, NullWordWatch)>,
    row_ids: Vec<u64>,
    filtered: u64,
}

impl<'a> Projector<'a> {
    pub fn new(scan: &'a Scan) -> Result<Self> {
        let (projection, mut program) = (&scan.projection, Program::default());
        let filters =
            scan.predicates.iter().map(|predicate| Filter::new(predicate, &mut program)).collect::<Result<_>>()?;
        for check in &scan.checks {
            program.compile(check);
        }
        let fields = projection.fields.iter().enumerate();
        let fields = fields
            .map(|(index, field)| FieldMaker::new(field, index == 0 && projection.nullable_key, &mut program))
            .collect();
        Ok(Projector {
            scan,
            filters,
            fields,
            keys_are_made: projection.fields.iter().flatten().any(|fragment| *fragment == Fragment::GroupKey),
            columns: projection.columns.iter().map(|column| (program.compile(column), Vec::new())).collect(),
            maximized: scan.maximized.iter().map(|expr| (program.text(expr), NullWordWatch::default())).collect(),
            evaluator: Evaluator::new(program)?,
            row_ids: Vec::new(),
            filtered: 0,
        })
    }

    /// For a row that a reader itself finds malformed.
    pub fn reject(&mut self, position: Position, reason: String, row: &[u8]) {
        self.evaluator.rejects.push(Reject { position, reason, remedy: None, row: row.to_vec() });
    }

    /// Adds the records of `rows` to a batch.
    #[inline(never)]
    pub fn project(&mut self, rows: &impl Rows, mut out: RecordBuffer) -> Result<()> {
        self.evaluator.begin_batch(rows);
        for filter in &self.filters {
            self.filtered += filter.apply(&mut self.evaluator, rows)?;
        }
        self.evaluator.evaluate_all(rows)?;

        let (evaluator, selected) = (&self.evaluator, &self.evaluator.selected);
        let (first_key, stride) = (out.spans.len(), self.fields.len());
        out.spans.resize(first_key + selected.len() * stride, Span::NULL);
        for (index, field) in self.fields.iter().enumerate() {
            let slots = FieldSlots { first: first_key + index, first_key, stride };
            field.make(&Evaluated { evaluator, rows, table: self.scan.table }, slots, self.keys_are_made, &mut out);
        }
        for (node, parts) in &mut self.columns {
            let array = evaluator.column(*node).array();
            let take =
                || arrow_select::take::take(array, &UInt32Array::from(selected.clone()), None).map_err(Failure::data);
            parts.push(if selected.len() == rows.count() { array.clone() } else { take()? });
        }
        for (node, watch) in &mut self.maximized {
            watch_for_null_words(evaluator.column(*node), rows, selected, watch);
        }
        if self.scan.identifies_rows {
            self.row_ids.extend(selected.iter().map(|&row| rows.position(row as usize).0));
        }
        Ok(())
    }

    /// Completes a batch: fails on its first bad row unless those are skipped, and counts its rows.
    pub fn finish(&mut self, batch: &mut Batch) -> Result<()> {
        let rejects = &mut self.evaluator.rejects;
        rejects.sort_by_key(|reject| reject.position);
        if let Some(Reject { reason, position, remedy, .. }) =
            rejects.first().filter(|_| self.scan.bad_rows != BadRows::Skip)
        {
            let usual = if *position == Position::NONE { Remedy::CastResult } else { Remedy::FixOrSkipRow };
            return Err(Failure::data(reason)
                .with_remedy(remedy.clone().unwrap_or(usual))
                .at(self.scan.table, *position));
        }
        batch.fields = self.scan.fields();
        batch.hash_keys();
        for (_, parts) in self.columns.iter_mut().filter(|(_, parts)| !parts.is_empty()) {
            let arrays: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            batch.columns.push(arrow_select::concat::concat(&arrays).map_err(Failure::data)?);
            parts.clear();
        }
        batch.null_words.extend(self.maximized.iter_mut().map(|(_, watch)| std::mem::take(watch)));
        std::mem::swap(&mut batch.row_ids, &mut self.row_ids);
        batch.counts.filtered = std::mem::take(&mut self.filtered);
        batch.counts.rejected = rejects.len() as u64;
        batch.counts.read = batch.counts.rejected + batch.len() as u64;
        batch.rejects.append(rejects);
        Ok(())
    }
}

/// A thread reads its rows in order, so the first word that it sees is its earliest.
fn watch_for_null_words(column: &Column, rows: &impl Rows, selected: &[u32], watch: &mut NullWordWatch) {
    let mut scratch = Vec::new();
    for row in selected.iter().map(|&row| row as usize) {
        let Some(text) = column.operand(rows, row, &mut scratch) else { continue };
        if is_quantity(&text) {
            watch.quantities += 1;
        } else if !is_null_word(&text) {
            watch.other_words += u64::from(!text.is_empty());
        } else if watch.first_word.is_none() {
            watch.first_word = Some((rows.position(row), String::from_utf8_lossy(&text).into_owned()));
        }
    }
}
