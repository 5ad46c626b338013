//! The rows of an output in which some columns pass through from the input.

/// Each output row is a row of the batch's source, for the columns that pass through, together with a rendered row,
/// which has cells for the others. Output rows that come from one shared record also share their rendered row.
#[derive(Default)]
pub struct Selection {
    /// For each output row. They never fall.
    pub source_rows: Vec<u32>,
    /// For each output row, counted among those that the writer has rendered since it last handed any over.
    pub rendered_rows: Vec<u32>,
    pub rendered: u32,
}

impl Selection {
    pub fn len(&self) -> usize {
        self.source_rows.len()
    }

    pub fn is_empty(&self) -> bool {
        self.source_rows.is_empty()
    }

    pub fn clear(&mut self) {
        self.source_rows.clear();
        self.rendered_rows.clear();
        self.rendered = 0;
    }

    /// Notes that one more row has been rendered.
    #[inline(always)]
    pub(super) fn push(&mut self, source_row: u32) {
        self.source_rows.push(source_row);
        self.rendered_rows.push(self.rendered);
        self.rendered += 1;
    }

    /// From `start` on, the selection names shared records in place of source rows, each at most once. This replaces
    /// them by all the rows that share them. Row `n` has the record `record_numbers[n]`, and is `source_rows[n]`.
    pub(super) fn expand(&mut self, start: usize, records: usize, record_numbers: &[u32], source_rows: &[u32]) {
        const DROPPED: u32 = u32::MAX;
        let mut rendered_of = vec![DROPPED; records];
        for (record, rendered) in self.source_rows.drain(start..).zip(self.rendered_rows.drain(start..)) {
            rendered_of[record as usize] = rendered;
        }
        self.source_rows.resize(start + source_rows.len(), 0);
        self.rendered_rows.resize(start + source_rows.len(), 0);
        let (sources, rendered, mut end) = (self.source_rows.as_mut_slice(), self.rendered_rows.as_mut_slice(), start);
        // Every row is written and then perhaps overwritten, since a branch on which rows match would be mispredicted.
        for (&record, &source_row) in record_numbers.iter().zip(source_rows) {
            let row = rendered_of[record as usize];
            (sources[end], rendered[end]) = (source_row, row);
            end += usize::from(row != DROPPED);
        }
        self.source_rows.truncate(end);
        self.rendered_rows.truncate(end);
    }
}
