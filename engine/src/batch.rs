//! The unit of work of every operator.

use std::any::Any;
use std::sync::Arc;

use arrow_array::ArrayRef;
use tenon_model::{ColumnId, Counts, NullWordWatch, Position, Remedy};
use tenon_scalar::Buffer;

use crate::record::{Record, Span, hash_padded};

/// What holds the columns that pass through: a part of an input, or of a shuffle file. Only a sink of the input's format
/// knows what it is.
pub type ColumnSource = Arc<dyn Any + Send + Sync>;

/// The records that one thread works on at a time: few enough to stay in its cache from read to write.
#[derive(Default)]
pub struct Batch {
    pub bytes: Buffer,
    /// `fields` spans for each record.
    pub spans: Vec<Span>,
    pub fields: usize,
    /// If rows with equal values share a record, the number of each row's. Empty if every row has its own.
    pub record_numbers: Vec<u32>,
    /// Typed values, with one element for each row.
    pub columns: Vec<ArrayRef>,
    /// The hash of each record's key.
    pub hashes: Vec<u64>,
    /// It is known that no key has a null part.
    pub has_whole_keys: bool,
    /// If the scan asks for it, a number for each record that depends only on the input, however that is cut up.
    pub row_ids: Vec<u64>,
    /// What reading found: rows read, rejected and blank.
    pub counts: Counts,
    pub rejects: Vec<Reject>,
    pub null_words: Vec<NullWordWatch>,
    /// The reader has more of what it claimed, which the next batch will hold under the same batch number.
    pub continues: bool,
    pub source: Option<ColumnSource>,
    /// The number of each row in `source`. They never fall, but a join may repeat one.
    pub source_rows: Vec<u32>,
}

impl Batch {
    pub fn reset(&mut self) {
        self.bytes.clear();
        self.spans.clear();
        self.hashes.clear();
        self.row_ids.clear();
        self.counts = Counts::default();
        self.rejects.clear();
        self.null_words.clear();
        self.columns.clear();
        self.record_numbers.clear();
        self.source_rows.clear();
        self.has_whole_keys = false;
    }

    pub fn shares_records(&self) -> bool {
        !self.record_numbers.is_empty()
    }

    pub fn rows(&self) -> usize {
        if self.shares_records() { self.record_numbers.len() } else { self.len() }
    }

    /// Gives every row a record of its own.
    pub fn unshare(&mut self) {
        let records = self.record_numbers.iter().map(|&record| record as usize);
        let spans = records.clone().flat_map(|record| &self.spans[record * self.fields..][..self.fields]);
        self.spans = spans.copied().collect();
        self.hashes = records.map(|record| self.hashes[record]).collect();
        self.record_numbers.clear();
    }

    /// The number of records.
    #[inline]
    pub fn len(&self) -> usize {
        self.hashes.len()
    }

    pub fn is_empty(&self) -> bool {
        self.hashes.is_empty()
    }

    /// Adds the next field of the record that is being made.
    #[inline(always)]
    pub fn add_field(&mut self, write: impl FnOnce(&mut Buffer)) {
        let start = self.bytes.len();
        write(&mut self.bytes);
        self.spans.push(Span::new(start, self.bytes.len()));
    }

    /// Keeps only the records with these indices, which are in rising order.
    pub fn retain(&mut self, kept: &[u32]) {
        if kept.len() == self.len() {
            return;
        }
        assert!(self.columns.is_empty(), "only an aggregation reads columns, and nothing drops rows before it");
        let fields = self.fields;
        for (to, from) in kept.iter().map(|&from| from as usize).enumerate() {
            self.spans.copy_within(from * fields..(from + 1) * fields, to * fields);
            self.hashes[to] = self.hashes[from];
            if let Some(&id) = self.row_ids.get(from) {
                self.row_ids[to] = id;
            }
            if let Some(&row) = self.source_rows.get(from) {
                self.source_rows[to] = row;
            }
        }
        self.spans.truncate(kept.len() * fields);
        self.hashes.truncate(kept.len());
        self.row_ids.truncate(kept.len());
        self.source_rows.truncate(kept.len());
    }

    /// Records that an operator has made have no place in an input, so their content identifies them.
    pub fn ensure_row_ids(&mut self) {
        for index in self.row_ids.len()..self.len() {
            let record = self.record(index);
            let fields = record
                .spans
                .iter()
                .filter(|span| !span.is_null())
                .map(|span| hash_padded(span.padded_in(record.bytes)));
            let id = fields.fold(0u64, |id, field| id.rotate_left(1) ^ field);
            self.row_ids.push(id);
        }
    }

    pub fn hash_keys(&mut self) {
        let bytes = self.bytes.padded();
        let keys = self.spans.chunks_exact(self.fields).map(|spans| spans[0]);
        self.hashes.extend(keys.map(|key| if key.is_null() { 0 } else { hash_padded(key.padded_in(bytes)) }));
    }

    #[inline(always)]
    pub fn record(&self, index: usize) -> Record<'_> {
        Record { bytes: self.bytes.padded(), spans: &self.spans[index * self.fields..][..self.fields] }
    }

    #[inline(always)]
    pub fn records(&self) -> impl Iterator<Item = (u64, Record<'_>)> {
        let bytes = self.bytes.padded();
        let records = self.spans.chunks_exact(self.fields.max(1)).map(move |spans| Record { bytes, spans });
        self.hashes.iter().copied().zip(records)
    }
}

/// A row that was skipped.
pub struct Reject {
    pub position: Position,
    pub reason: String,
    /// What to do, if there is something better than to fix or skip the row.
    pub remedy: Option<Remedy>,
    pub row: Vec<u8>,
    /// For a row without a position, the column of an input that is at fault, and its value.
    pub value: Option<(ColumnId, String)>,
}

impl Reject {
    /// Its position, then its reason and its row, each behind its length.
    pub fn encode(&self, out: &mut Buffer) {
        out.extend(&self.position.0.to_le_bytes());
        for text in [self.reason.as_bytes(), &self.row] {
            out.extend(&(text.len() as u32).to_le_bytes());
            out.extend(text);
        }
    }
}
