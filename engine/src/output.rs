//! Writes rows: each thread renders them into buffers of its own, which go to the task's sinks.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;

use parking_lot::Mutex;
use tenon_model::{AttemptId, Cannot, Failure, Piece, Result, Role, Side, Sides, Sink, Target, Template};

use crate::buffer::{Buffer, SHORT};
use crate::pipeline::{Ticket, Turnstile};
use crate::publish::Stream;
use crate::record::{Block, Record};
use crate::rejects;
use crate::store::Store;
use crate::text::Unwritable;

/// A block that gives more than this writes it out before going on, so any number of pairs can stream through.
const MOST_BUFFERED: usize = 1 << 20;
const WORTH_A_WRITE: usize = 128 << 10;

/// The files that one attempt writes. Each is created by its first row.
pub struct Sinks<'a> {
    sinks: Vec<OpenSink<'a>>,
    attempt: AttemptId,
    store: &'a Store,
    stream: Option<&'a Stream>,
}

struct OpenSink<'a> {
    role: Role,
    plan: &'a Sink,
    piece: Mutex<Option<(File, Piece)>>,
}

impl<'a> Sinks<'a> {
    pub fn new(
        plans: &'a BTreeMap<Role, Sink>,
        attempt: AttemptId,
        store: &'a Store,
        stream: Option<&'a Stream>,
    ) -> Self {
        let sinks = plans.iter().map(|(&role, plan)| OpenSink { role, plan, piece: Mutex::new(None) }).collect();
        Sinks { sinks, attempt, store, stream }
    }

    /// With `order`, what each block gives is written in the order of the blocks.
    pub fn writer<'w>(&'w self, order: Option<&'w Turnstile>) -> Writer<'w> {
        Writer { sinks: self, order, buffers: self.sinks.iter().map(|_| Buffer::default()).collect(), rows_written: 0 }
    }

    pub fn has(&self, role: Role) -> bool {
        self.index_of(role).is_some()
    }

    pub fn prepare(&self, template: &Template) -> Layout {
        let sink = self.index_of(template.role);
        let plan = sink.map(|index| self.sinks[index].plan);
        let blank_len = plan.map_or(0, |plan| (plan.width - 1) * plan.dialect.delimiter.len() + 1);
        let slots = template.slots.iter().map(|slot| (slot.side, slot.field, Literal::new(&slot.suffix))).collect();
        Layout {
            sink,
            is_result: template.role == Role::Rows,
            blank_len,
            prefix: Literal::new(&template.prefix),
            slots,
        }
    }

    pub fn into_pieces(self) -> BTreeMap<Role, Piece> {
        self.sinks.into_iter().filter_map(|sink| Some((sink.role, sink.piece.into_inner()?.1))).collect()
    }

    fn index_of(&self, role: Role) -> Option<usize> {
        self.sinks.iter().position(|sink| sink.role == role)
    }

    fn write(&self, index: usize, rows: &[u8]) -> Result<()> {
        let OpenSink { plan, piece, .. } = &self.sinks[index];
        let folder = match &plan.target {
            Target::Pieces(folder) => folder,
            Target::Stream => return self.stream.expect("only a local run plans a stream").write(&plan.header, rows),
        };
        let mut piece = piece.lock();
        let (file, piece) = match &mut *piece {
            Some(open) => open,
            None => {
                let name = format!("piece-{}-{index}", self.attempt);
                let mut file = File::create_new(self.store.path(folder).join(&name)).cannot("write", &plan.name)?;
                file.write_all(&plan.header).cannot("write", &plan.name)?;
                piece.insert((file, Piece { name, bytes: plan.header.len() as u64 }))
            }
        };
        piece.bytes += rows.len() as u64;
        file.write_all(rows).cannot("write", &plan.name)
    }
}

/// A template, ready to fill in.
pub struct Layout {
    sink: Option<usize>,
    is_result: bool,
    /// The length of a row of nothing but delimiters.
    blank_len: usize,
    prefix: Literal,
    slots: Vec<(Side, usize, Literal)>,
}

impl Layout {
    pub fn is_only_counted(&self) -> bool {
        self.sink.is_none()
    }
}

/// Fixed text, padded so that it is copied as a short value.
struct Literal {
    padded: Vec<u8>,
    len: usize,
}

impl Literal {
    fn new(text: &[u8]) -> Self {
        Literal { padded: [text, &[0; SHORT]].concat(), len: text.len() }
    }
}

pub struct Writer<'a> {
    sinks: &'a Sinks<'a>,
    order: Option<&'a Turnstile>,
    buffers: Vec<Buffer>,
    pub rows_written: u64,
}

impl Writer<'_> {
    #[inline(always)]
    pub fn write(&mut self, layout: &Layout, records: Sides<Record>, ticket: &Ticket) -> Result<()> {
        self.rows_written += u64::from(layout.is_result);
        let Some(sink) = layout.sink else { return Ok(()) };
        let out = &mut self.buffers[sink];
        let start = out.len();
        if layout.prefix.len > 0 {
            out.extend_from_front(&layout.prefix.padded, layout.prefix.len);
        }
        for (side, field, suffix) in &layout.slots {
            records[*side].append_field(*field, out);
            out.extend_from_front(&suffix.padded, suffix.len);
        }
        if out.len() - start == layout.blank_len {
            self.quote_blank_row(sink, start)?;
        }
        if self.buffers[sink].len() > MOST_BUFFERED {
            self.write_mid_block(ticket)?;
        }
        Ok(())
    }

    /// Writes a record that stands alone in its row.
    #[inline(always)]
    pub fn write_alone(&mut self, layout: &Layout, record: Record, ticket: &Ticket) -> Result<()> {
        self.write(layout, Sides { left: record, right: record }, ticket)
    }

    pub fn write_rejects(&mut self, side: Side, block: &Block) {
        if let Some(sink) = self.sinks.index_of(Role::Rejects(Some(side))) {
            block.rejects.iter().for_each(|reject| rejects::encode(reject, &mut self.buffers[sink]));
        }
    }

    pub fn end_block(&mut self, ticket: &Ticket) -> Result<()> {
        match self.order {
            Some(turns) => self.check_writable().and_then(|()| turns.in_turn(ticket, || self.write_out())),
            None if self.buffers.iter().any(|buffer| buffer.len() >= WORTH_A_WRITE) => self.flush(),
            None => Ok(()),
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        self.check_writable()?;
        self.write_out()
    }

    #[cold]
    fn write_mid_block(&mut self, ticket: &Ticket) -> Result<()> {
        ticket.check()?;
        self.order.map_or(Ok(()), |turns| turns.wait(ticket))?;
        self.flush()
    }

    fn check_writable(&self) -> Result<()> {
        for (sink, rows) in self.sinks.sinks.iter().zip(&self.buffers) {
            if !matches!(sink.role, Role::Rejects(_))
                && let Some(value) = Unwritable::find(rows, &sink.plan.dialect)
            {
                return Err(value.failure(&sink.plan.dialect));
            }
        }
        Ok(())
    }

    fn write_out(&mut self) -> Result<()> {
        for (index, buffer) in self.buffers.iter_mut().enumerate().filter(|(_, buffer)| !buffer.is_empty()) {
            self.sinks.write(index, buffer)?;
            buffer.clear();
            buffer.release_above(4 * MOST_BUFFERED);
        }
        Ok(())
    }

    /// A row of empty fields would read back as a blank line.
    #[cold]
    fn quote_blank_row(&mut self, sink: usize, start: usize) -> Result<()> {
        let dialect = &self.sinks.sinks[sink].plan.dialect;
        let quote = dialect.quoting.quote().ok_or_else(|| {
            Failure::data(format!(
                "a row of only empty values would read back as a blank line in the output ({dialect}); \
                 select more columns, or use --output-format csv"
            ))
        })?;
        let out = &mut self.buffers[sink];
        out.extend(&[quote; 2]);
        out[start..].rotate_right(2);
        Ok(())
    }
}
