//! Lets the rows of a batch that have the same dictionary codes share one record.
//!
//! A key is then encoded, hashed and looked up once for each distinct value, however many rows have it:
//!
//! ```text
//! codes of the rows   7  2  7  7  2  5
//! records             that of code 7, that of code 2, that of code 5
//! record numbers      0  1  0  0  1  2
//! ```

use std::collections::BTreeSet;

use tenon_model::{CellFormat, Encoding, Expr, Fragment, Scan};
use tenon_scalar::vectorized;

use crate::expr::rows::{Codes, Rows};

/// With more combinations of codes than this, too few rows of a batch would have the same.
const MAX_COMBINATIONS: usize = 64 << 10;
const UNSEEN: u32 = u32::MAX;

#[derive(Default)]
pub struct RecordSharing {
    /// The columns that a record is made of.
    columns: BTreeSet<usize>,
    /// For each combination of codes, its record in this batch.
    records: Vec<u32>,
    /// For each row of the batch so far.
    numbers: Vec<u32>,
    /// The records that `numbers` has accounted for.
    numbered: u32,
}

impl RecordSharing {
    /// `None` unless a record depends only on its row's values, and making it cannot find a bad row.
    pub fn new(scan: &Scan) -> Option<Self> {
        let mut columns = BTreeSet::new();
        for fragment in scan.projection.fields.iter().flatten() {
            match fragment {
                Fragment::Literal(_) => {}
                Fragment::Value(Expr::Column(column), Encoding::Key(_) | Encoding::Cell(CellFormat::Binary)) => {
                    columns.insert(column.index);
                }
                _ => return None,
            }
        }
        (scan.shares_records && scan.checks.is_empty() && scan.projection.maximized.is_empty())
            .then(|| RecordSharing { columns, ..Self::default() })
    }

    /// The codes of its columns, if the rows have them and they allow few enough combinations.
    pub fn codes<'a>(&self, rows: &'a impl Rows) -> Option<Vec<Codes<'a>>> {
        let codes: Vec<Codes> = self.columns.iter().map(|&column| rows.codes(column)).collect::<Option<_>>()?;
        (combinations(&codes) <= MAX_COMBINATIONS).then_some(codes)
    }

    /// Numbers the records of `count` more rows, in a batch that has `records` so far. Afterwards `selected` holds only
    /// the rows that need a new record.
    pub fn number(&mut self, codes: &[Codes], count: usize, records: usize, selected: &mut Vec<u32>) {
        self.number_unshared(records);
        self.records.resize(combinations(codes), UNSEEN);
        let start = self.numbers.len();
        self.numbers.resize(start + selected.len(), 0);
        let numbers = &mut self.numbers[start..];
        for &Codes { of_rows, dictionary_len } in codes {
            let null = dictionary_len as u32;
            let combine = |(combined, code): (&mut u32, u32)| *combined = *combined * (null + 1) + code.min(null);
            if selected.len() == count {
                vectorized(
                    #[inline(always)]
                    || numbers.iter_mut().zip(of_rows.iter().copied()).for_each(combine),
                );
            } else {
                numbers.iter_mut().zip(selected.iter().map(|&row| of_rows[row as usize])).for_each(combine);
            }
        }
        let (records, selected_rows, first_new) = (self.records.as_mut_slice(), selected.as_mut_slice(), self.numbered);
        let mut added = 0;
        for (nth, number) in numbers.iter_mut().enumerate() {
            let record = &mut records[*number as usize];
            if *record == UNSEEN {
                *record = first_new + added as u32;
                selected_rows[added] = selected_rows[nth];
                added += 1;
            }
            *number = *record;
        }
        self.numbered += added as u32;
        selected.truncate(added);
    }

    /// Rows without codes have made records of their own in the meantime.
    fn number_unshared(&mut self, records: usize) {
        self.numbers.extend(self.numbered..records as u32);
        self.numbered = records as u32;
    }

    /// Ends a batch of so many records, and puts the record of each row in `numbers`, unless none was shared.
    pub fn finish(&mut self, records: usize, numbers: &mut Vec<u32>) {
        if self.numbers.len() > self.numbered as usize {
            self.number_unshared(records);
            std::mem::swap(numbers, &mut self.numbers);
        }
        self.numbers.clear();
        self.records.clear();
        self.numbered = 0;
    }
}

fn combinations(codes: &[Codes]) -> usize {
    codes.iter().fold(1, |product: usize, codes| product.saturating_mul(codes.dictionary_len + 1))
}
