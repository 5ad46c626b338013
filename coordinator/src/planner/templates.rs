//! Lays out records and the rows made from them.
//!
//! Output columns that are neighbours in their input become one segment, which is copied as one span.

use std::collections::HashMap;

use tenon_model::{Dialect, Result, Role, Segment, Side, Sides, Slot, Template};

use super::keys::ColumnPair;
use super::outputs::{Shape, render};

/// The segments that each side's records need, collected as templates are made.
#[derive(Default)]
pub struct Layouts {
    pub segments: Sides<Vec<Segment>>,
    fields: HashMap<(Side, Segment), usize>,
}

/// The sides that a row is made from.
#[derive(Clone, Copy, PartialEq)]
pub enum Present {
    Both,
    Only(Side),
}

pub struct RowKind<'a> {
    pub role: Role,
    pub shape: &'a Shape,
    pub present: Present,
    pub indicator: &'a str,
    pub fill: Option<&'a str>,
    pub key: &'a [ColumnPair],
}

enum Cell {
    Columns { side: Side, first: usize, count: usize, extendable: bool },
    Text(Vec<u8>),
}

impl Layouts {
    pub fn template(&mut self, kind: &RowKind) -> Result<Template> {
        let dialect = &kind.shape.dialect;
        let mut template = Template { role: kind.role, prefix: Vec::new(), slots: Vec::new() };
        let cells = cells(kind, dialect)?;
        let last = cells.len() - 1;
        for (index, cell) in cells.into_iter().enumerate() {
            let text = match cell {
                Cell::Text(text) => text,
                Cell::Columns { side, first, count, .. } => {
                    let field = self.field(side, Segment::Columns { first, count, dialect: dialect.clone() });
                    template.slots.push(Slot { side, field, suffix: Vec::new() });
                    Vec::new()
                }
            };
            let tail = template.slots.last_mut().map_or(&mut template.prefix, |slot| &mut slot.suffix);
            tail.extend(text);
            tail.extend(if index == last { "\n" } else { &dialect.delimiter }.as_bytes());
        }
        Ok(template)
    }

    /// The field of `side`'s records that holds `segment`.
    pub fn field(&mut self, side: Side, segment: Segment) -> usize {
        *self.fields.entry((side, segment.clone())).or_insert_with(|| {
            self.segments[side].push(segment);
            self.segments[side].len()
        })
    }
}

fn cells(kind: &RowKind, dialect: &Dialect) -> Result<Vec<Cell>> {
    let mut cells = Vec::new();
    for column in &kind.shape.columns {
        let Some((side, index)) = column.source else {
            cells.push(Cell::Text(render(Some(kind.indicator), dialect, "the indicator")?));
            continue;
        };
        if kind.present == Present::Only(side.other()) {
            // The key stands apart, so that the other right columns keep the segments that matched rows use.
            cells.push(match kind.key.iter().find(|pair| side == Side::Left && pair.columns.left == index) {
                Some(pair) => {
                    Cell::Columns { side: Side::Right, first: pair.columns.right, count: 1, extendable: false }
                }
                None => Cell::Text(render(kind.fill, dialect, "the --fill text")?),
            });
            continue;
        }
        match cells.last_mut() {
            Some(Cell::Columns { side: same, first, count, extendable: true })
                if *same == side && *first + *count == index =>
            {
                *count += 1;
            }
            _ => cells.push(Cell::Columns { side, first: index, count: 1, extendable: true }),
        }
    }
    Ok(cells)
}
