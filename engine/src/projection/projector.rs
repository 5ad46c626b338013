//! Makes records from rows of any format: filters them, evaluates their expressions, and lays out their fields.

use arrow_array::{Array, ArrayRef, UInt32Array};
use tenon_model::{BadRows, Failure, Fragment, NullWordWatch, Place, Position, Remedy, Result, Scan};
use tenon_scalar::{is_null_word, is_quantity};

use super::encoder::Evaluated;
use super::field::{FieldMaker, FieldSlots, RecordBuffer};

use super::key_screen::KeyScreen;
use super::sharing::RecordSharing;
use crate::batch::{Batch, Reject};
use crate::expr::column::Column;
use crate::expr::evaluate::Evaluator;
use crate::expr::node::{Condition, NodeId};
use crate::expr::program::Program;
use crate::expr::rows::Rows;
use crate::hash_table::key_filter::KeyFilter;
use crate::record::Span;

/// One thread's state for one scan.
pub struct Projector<'a> {
    scan: &'a Scan,
    evaluator: Evaluator,
    /// A row must pass them all.
    conditions: Vec<Condition>,
    /// The nodes that are evaluated for every row that passes.
    needed: Vec<NodeId>,
    fields: Vec<FieldMaker<'a>>,
    keys_are_made: bool,
    /// For each of the projection's columns, its node and its parts so far.
    columns: Vec<(NodeId, Vec<ArrayRef>)>,
    maximized: Vec<(NodeId, NullWordWatch)>,
    sharing: Option<RecordSharing>,
    screen: Option<KeyScreen<'a>>,
    row_ids: Vec<u64>,
    source_rows: Vec<u32>,
    filtered: u64,
    has_null_keys: bool,
}

impl<'a> Projector<'a> {
    pub fn new(scan: &'a Scan) -> Result<Self> {
        let (projection, mut program) = (&scan.projection, Program::default());
        let conditions = scan.predicates.iter().map(|predicate| program.condition(predicate, true)).collect();
        let mut needed: Vec<NodeId> = scan.checks.iter().map(|check| program.compile(check)).collect();
        let fields = projection.fields.iter().enumerate();
        let fields: Vec<FieldMaker> = fields
            .map(|(index, field)| FieldMaker::new(field, index == 0 && projection.nullable_key, &mut program))
            .collect();
        let columns =
            Vec::from_iter(projection.columns.iter().map(|column| (program.typed_column(column), Vec::new())));
        let maximized = Vec::from_iter(projection.maximized.iter().map(|expr| {
            let column = expr.columns().first().and_then(|column| column.origin);
            (program.text(expr), NullWordWatch { column, ..NullWordWatch::default() })
        }));
        needed.extend(fields.iter().flat_map(FieldMaker::nodes));
        needed.extend(columns.iter().map(|(node, _)| node).chain(maximized.iter().map(|(node, _)| node)));
        Ok(Projector {
            scan,
            conditions,
            needed,
            fields,
            keys_are_made: projection.fields.iter().flatten().any(|fragment| *fragment == Fragment::GroupKey),
            columns,
            maximized,
            evaluator: Evaluator::new(program)?,
            sharing: RecordSharing::new(scan),
            screen: None,
            row_ids: Vec::new(),
            source_rows: Vec::new(),
            filtered: 0,
            has_null_keys: false,
        })
    }

    /// Has it count the rows that `filters` rule out as unmatched, and make no records of them.
    pub fn with_key_filters(self, filters: &'a [KeyFilter]) -> Self {
        Projector { screen: (!filters.is_empty()).then(|| KeyScreen::new(filters)), ..self }
    }

    /// For a row that a reader itself finds malformed.
    pub fn reject(&mut self, position: Position, reason: String, row: &[u8]) {
        self.evaluator.rejects.push(Reject { position, reason, remedy: None, row: row.to_vec(), value: None });
    }

    /// Whether the predicates drop all of `rows`, which need hold only the columns that those compare. If so, the rows
    /// have been counted, and if not, nothing has changed.
    pub fn filters_out_all(&mut self, rows: &impl Rows) -> Result<bool> {
        let rejects = self.evaluator.rejects.len();
        self.evaluator.begin_batch(rows);
        let dropped = self.conditions.iter().map(|condition| self.evaluator.filter(condition, rows));
        let filtered = dropped.sum::<Result<usize>>()? as u64;
        self.evaluator.rejects.truncate(rejects);
        let drops_all = filtered == rows.count() as u64;
        self.filtered += if drops_all { filtered } else { 0 };
        Ok(drops_all)
    }

    /// Adds the records of `rows` to a batch, and returns how many of the rows it has kept.
    pub fn project(&mut self, rows: &impl Rows, out: RecordBuffer) -> Result<usize> {
        self.narrow(0, rows, out)
    }

    /// Applies the conditions from number `first` on, and then the key screen. Once few rows are left, it goes on with
    /// only those, so that the other columns are converted for no others.
    #[inline(never)]
    fn narrow(&mut self, first: usize, rows: &impl Rows, out: RecordBuffer) -> Result<usize> {
        self.evaluator.begin_batch(rows);
        for step in first..=self.conditions.len() {
            match self.conditions.get(step) {
                Some(condition) => self.filtered += self.evaluator.filter(condition, rows)? as u64,
                None => self.screen_keys(rows)?,
            }
            let selected = &self.evaluator.selected;
            if selected.is_empty() {
                return Ok(0);
            }
            let are_few = 3 * selected.len() < rows.count() && !self.scan.passes_columns_through;
            if let Some(picked) = are_few.then(|| rows.pick(selected)).flatten() {
                return self.narrow(step + 1, &picked, out);
            }
        }
        self.project_selected(rows, out)
    }

    fn screen_keys(&mut self, rows: &impl Rows) -> Result<()> {
        if let Some(screen) = &mut self.screen
            && self.sharing.as_ref().is_none_or(|sharing| sharing.codes(rows).is_none())
            && screen.is_due()
        {
            self.fields[0].nodes().try_for_each(|part| self.evaluator.evaluate(part, rows))?;
            let parts = Vec::from_iter(self.fields[0].nodes().map(|part| self.evaluator.column(part).array().clone()));
            screen.apply(&parts, &mut self.evaluator.selected);
        }
        Ok(())
    }

    fn project_selected(&mut self, rows: &impl Rows, mut out: RecordBuffer) -> Result<usize> {
        let codes = self.sharing.as_ref().and_then(|sharing| sharing.codes(rows));
        if codes.is_some() {
            self.columns.iter().try_for_each(|&(node, _)| self.evaluator.evaluate(node, rows))?;
        } else {
            self.evaluator.evaluate_all(&self.needed, rows)?;
        }
        self.note_rows(rows)?;
        let kept = self.evaluator.selected.len();

        if let Some((sharing, codes)) = self.sharing.as_mut().zip(codes) {
            let mut selected = std::mem::take(&mut self.evaluator.selected);
            sharing.number(&codes, rows.count(), out.spans.len() / self.fields.len(), &mut selected);
            let Some(&last) = selected.last() else { return Ok(kept) };
            // Where there are few distinct values, the first rows have them all.
            let first = rows.first(last as usize + 1);
            let rows = first.as_ref().unwrap_or(rows);
            self.evaluator.begin_batch(rows);
            self.evaluator.selected = selected;
            self.fields.iter().flat_map(FieldMaker::nodes).try_for_each(|node| self.evaluator.evaluate(node, rows))?;
            self.make_records(rows, &mut out);
        } else {
            self.make_records(rows, &mut out);
        }
        Ok(kept)
    }

    fn make_records(&mut self, rows: &impl Rows, out: &mut RecordBuffer) {
        let (first_key, stride) = (out.spans.len(), self.fields.len());
        let input = Evaluated { evaluator: &self.evaluator, rows, table: self.scan.table };
        out.spans.resize(first_key + self.evaluator.selected.len() * stride, Span::NULL);
        for (index, field) in self.fields.iter_mut().enumerate() {
            let slots = FieldSlots { first: first_key + index, first_key, stride };
            self.has_null_keys |= field.make(&input, slots, self.keys_are_made, out) && index == 0;
        }
    }

    /// Keeps what the batch holds of each selected row besides its record.
    fn note_rows(&mut self, rows: &impl Rows) -> Result<()> {
        let (evaluator, selected) = (&self.evaluator, &self.evaluator.selected);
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
        if self.scan.passes_columns_through {
            let first = rows.first_source_row();
            self.source_rows.extend(selected.iter().map(|&row| first + row));
        }
        Ok(())
    }

    /// Completes a batch: fails on its first bad row unless those are skipped, and counts its rows.
    pub fn finish(&mut self, batch: &mut Batch) -> Result<()> {
        let rejects = &mut self.evaluator.rejects;
        rejects.sort_by_key(|reject| reject.position);
        if let Some(reject) = rejects.first().filter(|_| self.scan.bad_rows != BadRows::Skip) {
            return Err(failure_of(reject, self.scan));
        }
        batch.fields = self.scan.fields();
        batch.has_whole_keys = !std::mem::take(&mut self.has_null_keys);
        batch.hash_keys();
        for (_, parts) in self.columns.iter_mut().filter(|(_, parts)| !parts.is_empty()) {
            let arrays: Vec<&dyn Array> = parts.iter().map(AsRef::as_ref).collect();
            batch.columns.push(arrow_select::concat::concat(&arrays).map_err(Failure::data)?);
            parts.clear();
        }
        for (_, watch) in &mut self.maximized {
            batch
                .null_words
                .push(std::mem::replace(watch, NullWordWatch { column: watch.column, ..Default::default() }));
        }
        std::mem::swap(&mut batch.row_ids, &mut self.row_ids);
        std::mem::swap(&mut batch.source_rows, &mut self.source_rows);
        if let Some(sharing) = &mut self.sharing {
            sharing.finish(batch.len(), &mut batch.record_numbers);
        }
        batch.counts.filtered = std::mem::take(&mut self.filtered);
        batch.counts.rejected = rejects.len() as u64;
        batch.counts.read = batch.counts.rejected + batch.rows() as u64;
        batch.counts += self.screen.as_mut().map(|screen| std::mem::take(&mut screen.dropped)).unwrap_or_default();
        batch.rejects.append(rejects);
        Ok(())
    }
}

fn failure_of(Reject { reason, position, remedy, value, .. }: &Reject, scan: &Scan) -> Failure {
    let mut failure = Failure::data(reason).at(scan.table, *position);
    failure.places.extend(value.clone().map(|(column, value)| Place::Value { column, value }));
    let usual = if failure.places.is_empty() { Remedy::CastResult } else { Remedy::FixOrSkipRow };
    let is_of_use = |remedy: &Remedy| *remedy != Remedy::FixOrSkipRow || !failure.places.is_empty();
    let remedy = remedy.clone().filter(is_of_use).unwrap_or(usual);
    failure.with_remedy(remedy)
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
