//! Projection pushdown: works out, from the output downwards, which fields each record must carry.
//!
//! Neighbouring fragments from one input become one field, which is copied as one range of bytes. For the row
//! `a.x,a.y,b.z`, the left record is `[key, "x,y"]` and the right one `[key, "z"]`. The join's template is then left
//! field 1, a comma, right field 1 and a line end. If `x` and `y` are neighbours in a delimited file too, the field is
//! only a span of the input.

use std::collections::HashMap;

use tenon_model::{
    Field, Fragment, Pattern, Placeholder, Projection, Result, Role, Side, Sides, TableFormat, Template,
};

use crate::logical::{LogicalPlan, TableScan};

/// The fields that an operator asks of one input. They become that input's projection.
pub struct RequiredFields {
    fields: Vec<Field>,
    numbers: HashMap<Field, usize>,
    /// The input is delimited text, whose cells can be copied together only where they are neighbours.
    copies_spans: bool,
}

impl RequiredFields {
    /// Without an `input`, neighbouring fragments always become one field.
    pub fn new(key: Field, input: Option<&LogicalPlan>) -> Self {
        let copies_spans =
            matches!(input.and_then(LogicalPlan::as_scan), Some(TableScan { format: TableFormat::Delimited(_), .. }));
        RequiredFields { fields: vec![key], numbers: HashMap::new(), copies_spans }
    }

    /// The number of the field that holds these fragments.
    pub fn require(&mut self, field: Field) -> usize {
        *self.numbers.entry(field.clone()).or_insert_with(|| {
            self.fields.push(field);
            self.fields.len() - 1
        })
    }

    pub fn into_projection(self, nullable_key: bool) -> Projection {
        Projection { nullable_key, ..Projection::of(self.fields) }
    }

    /// Whether joining `next` to a field that ends in `last` leaves that field a span, if it was one.
    fn can_follow(&self, last: &Fragment, next: &Fragment) -> bool {
        let copied_column = |fragment: &Fragment| {
            fragment.input_cell().filter(|(_, format)| format.delimiter().is_some()).map(|(column, _)| column)
        };
        match (copied_column(last), copied_column(next)) {
            (None, None) => true,
            (last, next) => !self.copies_spans || last.is_some() && last.map(|last| last + 1) == next,
        }
    }
}

/// Where an operator gets a fragment.
pub enum Origin {
    Fixed(Vec<u8>),
    /// A stored value of a side that is missing.
    Null,
    Input(Side, Fragment),
    /// From an input, but as a field of its own, so that its neighbours keep the fields that other rows use.
    Separate(Side, Fragment),
}

/// The template that makes `wanted` for `output`. What it needs of the inputs is added to `required`.
pub fn template(
    wanted: &Projection,
    output: Option<Role>,
    required: &mut Sides<RequiredFields>,
    origin: impl Fn(&Fragment) -> Result<Origin>,
) -> Result<Template> {
    let mut patterns = Vec::new();
    for field in &wanted.fields {
        patterns.push(pattern(field.iter().map(&origin).collect::<Result<_>>()?, required));
    }
    Ok(Template { output, patterns, nullable_key: wanted.nullable_key })
}

/// The same for an operator with a single input. Returns that input's projection too. The column of `rank_table` comes
/// from the operator itself, as field 1 of a right record.
pub fn single_input_template(
    wanted: &Projection,
    output: Option<Role>,
    required: RequiredFields,
    rank_table: Option<usize>,
) -> Result<(Template, Projection)> {
    let mut required = Sides { left: required, right: RequiredFields::new(Vec::new(), None) };
    let template = template(wanted, output, &mut required, |fragment| {
        Ok(match fragment {
            Fragment::Literal(bytes) => Origin::Fixed(bytes.clone()),
            _ if rank_table.is_some() && fragment.table() == rank_table => Origin::Input(Side::Right, fragment.clone()),
            _ => Origin::Input(Side::Left, fragment.clone()),
        })
    })?;
    Ok((template, required.left.into_projection(false)))
}

/// Fragments of one input that will be one field, and the fixed bytes after them.
struct Run {
    side: Side,
    fragments: Field,
    may_grow: bool,
    suffix: Vec<u8>,
}

fn pattern(origins: Vec<Origin>, required: &mut Sides<RequiredFields>) -> Pattern {
    let mut prefix = Vec::new();
    let mut runs = Vec::<Run>::new();
    for origin in origins {
        match (origin, runs.last_mut()) {
            (Origin::Null, _) => return Pattern { is_null: true, ..Pattern::default() },
            (Origin::Fixed(bytes), last) => last.map_or(&mut prefix, |run| &mut run.suffix).extend(bytes),
            (Origin::Input(side, fragment), Some(run))
                if run.may_grow
                    && run.side == side
                    && required[side].can_follow(&run.fragments[run.fragments.len() - 1], &fragment) =>
            {
                if !run.suffix.is_empty() {
                    run.fragments.push(Fragment::Literal(std::mem::take(&mut run.suffix)));
                }
                run.fragments.push(fragment);
            }
            (Origin::Input(side, fragment), _) => {
                runs.push(Run { side, fragments: vec![fragment], may_grow: true, suffix: Vec::new() })
            }
            (Origin::Separate(side, fragment), _) => {
                runs.push(Run { side, fragments: vec![fragment], may_grow: false, suffix: Vec::new() })
            }
        }
    }
    let placeholder =
        |Run { side, fragments, suffix, .. }| Placeholder { side, field: required[side].require(fragments), suffix };
    Pattern { is_null: false, prefix, placeholders: runs.into_iter().map(placeholder).collect() }
}
