//! A template, ready to fill in.

use tenon_model::{NULL_PART, Pattern, Role, Side, Sides, Template};
use tenon_scalar::{Buffer, Literal, Padded, write_cell, write_length};

use super::sink::{RowSinks, column_carrier};
use crate::batch::Batch;
use crate::record::{Record, Span};

pub struct CompiledTemplate {
    pub feeds_operator: bool,
    /// Its place among the task's sinks. `None` if the rows are only counted, or go to the next operator.
    pub(super) sink: Option<usize>,
    pub is_result: bool,
    /// Its sink must be told the source row of each row.
    pub(super) selects: bool,
    as_records: bool,
    /// The length of a row of nothing but delimiters, where that would read back as a blank line.
    pub(super) blank_len: usize,
    patterns: Vec<PaddedPattern>,
    nullable_key: bool,
}

struct PaddedPattern {
    is_null: bool,
    prefix: Literal,
    placeholders: Vec<(Side, usize, Literal)>,
}

/// A pattern whose placeholders say whether they take from the build row, so that neither record has to leave the
/// processor's registers to be chosen.
pub struct PairLayout {
    prefix: Literal,
    steps: Vec<(bool, usize, Literal)>,
}

impl PairLayout {
    #[inline(always)]
    pub fn fill(&self, probe: Record, build: Record, out: &mut Buffer) {
        out.append_any(&self.prefix);
        for (is_build, field, suffix) in &self.steps {
            if *is_build {
                out.append(build.padded(*field))
            } else {
                out.append(probe.padded(*field))
            }
            out.append_any(suffix);
        }
    }
}

/// A row with a gap for one field of a partner.
#[derive(Clone, Copy)]
pub struct PrerenderedRow<'a> {
    before: Padded<'a>,
    field: usize,
    after: Padded<'a>,
}

impl PrerenderedRow<'_> {
    #[inline(always)]
    pub fn fill(self, partner: Record, out: &mut Buffer) {
        out.append(self.before);
        out.append(partner.padded(self.field));
        out.append(self.after);
    }
}

impl PaddedPattern {
    fn new(pattern: &Pattern) -> Self {
        let placeholders =
            pattern.placeholders.iter().map(|slot| (slot.side, slot.field, Literal::new(&slot.suffix))).collect();
        PaddedPattern { is_null: pattern.is_null, prefix: Literal::new(&pattern.prefix), placeholders }
    }

    /// Only a stored value can be null, and it has a pattern to itself.
    #[inline(always)]
    fn gives_null(&self, records: &Sides<Record>) -> bool {
        self.placeholders.first().map_or(self.is_null, |(side, field, _)| records[*side].spans[*field].is_null())
    }

    #[inline(always)]
    fn fill(&self, records: &Sides<Record>, out: &mut Buffer) {
        out.append_any(&self.prefix);
        for (side, field, suffix) in &self.placeholders {
            out.append(records[*side].padded(*field));
            out.append_any(suffix);
        }
    }

    #[inline(always)]
    fn len(&self, records: &Sides<Record>) -> usize {
        self.placeholders.iter().fold(self.prefix.get().len(), |len, (side, field, suffix)| {
            len + records[*side].spans[*field].len as usize + suffix.get().len()
        })
    }
}

impl CompiledTemplate {
    pub fn new(template: &Template, sinks: &RowSinks) -> CompiledTemplate {
        let sink = sinks.keys().position(|&role| Some(role) == template.output);
        let blank_len = template.output.and_then(|role| sinks.get(&role)?.blank_row_len()).unwrap_or(usize::MAX);
        CompiledTemplate {
            feeds_operator: template.output.is_none(),
            sink,
            is_result: template.output == Some(Role::Rows),
            selects: template.output == Some(Role::Rows) && column_carrier(sinks).is_some(),
            as_records: matches!(template.output, None | Some(Role::Intermediate(_))),
            blank_len,
            patterns: template.patterns.iter().map(PaddedPattern::new).collect(),
            nullable_key: template.nullable_key,
        }
    }

    /// In a dry run, rows are counted but not made.
    pub fn is_only_counted(&self) -> bool {
        self.sink.is_none() && !self.feeds_operator
    }

    /// Renders once what all rows of `record` share, if they take just one field from a partner on the other side.
    #[inline]
    pub fn prerender<'s>(&self, side: Side, record: Record, room: &'s mut Buffer) -> Option<PrerenderedRow<'s>> {
        let (pattern, mut gap) = (self.patterns.first().filter(|_| !self.as_records)?, None);
        room.clear();
        room.append_any(&pattern.prefix);
        for (from, field, suffix) in &pattern.placeholders {
            if *from == side {
                room.append(record.padded(*field));
            } else if gap.replace((*field, room.len())).is_some() {
                return None;
            }
            room.append_any(suffix);
        }
        let ((field, at), room) = (gap?, &*room);
        let [before, after] = [Span::new(0, at), Span::new(at, room.len())].map(|span| span.padded_in(room.padded()));
        Some(PrerenderedRow { before, field, after })
    }

    /// How to write pairs of a probe row and a build row, if they are rows of a file.
    pub fn pair_layout(&self, build_side: Side) -> Option<PairLayout> {
        let pattern = self.patterns.first().filter(|_| !self.as_records && self.sink.is_some())?;
        let step =
            |(side, field, suffix): &(Side, usize, Literal)| (*side == build_side, *field, Literal::new(&suffix.get()));
        Some(PairLayout {
            prefix: Literal::new(&pattern.prefix.get()),
            steps: pattern.placeholders.iter().map(step).collect(),
        })
    }

    #[inline(always)]
    pub fn write(&self, records: &Sides<Record>, out: &mut Buffer) {
        if self.as_records { self.write_record(records, out) } else { self.patterns[0].fill(records, out) }
    }

    /// Writes a record in its stored form.
    fn write_record(&self, records: &Sides<Record>, out: &mut Buffer) {
        for (field, pattern) in self.patterns.iter().enumerate() {
            if pattern.gives_null(records) {
                write_cell(None, out);
                continue;
            }
            let (start, len) = (out.len(), pattern.len(records));
            write_length(len, out);
            pattern.fill(records, out);
            if field == 0 && self.is_null_key(out, out.len() - len) {
                out.truncate(start);
                write_cell(None, out);
            }
        }
    }

    #[inline]
    pub fn add_record(&self, records: &Sides<Record>, batch: &mut Batch) {
        batch.fields = self.patterns.len();
        for (field, pattern) in self.patterns.iter().enumerate() {
            if pattern.gives_null(records) {
                batch.spans.push(Span::NULL);
                continue;
            }
            let start = batch.bytes.len();
            pattern.fill(records, &mut batch.bytes);
            let is_null = field == 0 && self.is_null_key(&batch.bytes, start);
            batch.spans.push(if is_null { Span::NULL } else { Span::new(start, batch.bytes.len()) });
        }
    }

    /// The key is what `out` holds from `start` on.
    #[inline(always)]
    fn is_null_key(&self, out: &Buffer, start: usize) -> bool {
        self.nullable_key && Padded::new(&out.padded()[start..], out.len() - start).holds(|byte| byte == NULL_PART)
    }
}
