//! One fragment of a field for some rows, and how such parts are put together.

use std::ops::Range;

use tenon_scalar::{Buffer, Padded, SHORT};

use crate::record::Span;

/// Marks the start of a span as one in the part's own bytes.
const MADE: u32 = 1 << 31;

/// Each row's bytes have either been *found* as they are in some buffer, or been made.
#[derive(Default)]
pub struct Part {
    spans: Vec<Span>,
    made: Buffer,
    /// Bytes that were found still need their length in front of them, which fits one byte.
    pub adds_length: bool,
    /// Which of the rows have a null value.
    pub nulls: Vec<u32>,
    pub suffix: Suffix,
}

/// A few fixed bytes that follow a part in every row.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Suffix {
    bytes: [u8; 8],
    len: usize,
}

impl Suffix {
    pub const NONE: Suffix = Suffix { bytes: [0; 8], len: 0 };

    pub fn new(bytes: &[u8]) -> Option<Suffix> {
        let mut suffix = Suffix { len: bytes.len(), ..Suffix::NONE };
        suffix.bytes.get_mut(..bytes.len())?.copy_from_slice(bytes);
        Some(suffix)
    }
}

impl Part {
    /// `make` appends the bytes of the `n`th row, and returns false if its value is null.
    #[inline(never)]
    pub fn make_all(&mut self, count: usize, mut make: impl FnMut(usize, &mut Buffer) -> bool) {
        self.spans.resize(count, Span::NULL);
        self.nulls.clear();
        // A buffer of its own can stay in registers.
        let mut made = std::mem::take(&mut self.made);
        made.clear();
        for (nth, span) in self.spans.iter_mut().enumerate() {
            let start = made.len();
            if !make(nth, &mut made) {
                self.nulls.push(nth as u32);
            }
            *span = Span { start: start as u32 | MADE, len: (made.len() - start) as u32 };
        }
        self.made = made;
    }

    /// The same for fragments that `word` gives as a little-endian number and a length. Returns false if one of them is
    /// longer than eight bytes.
    #[inline(never)]
    pub fn try_make_words(&mut self, rows: &[u32], word: impl Fn(usize) -> (u64, u32)) -> bool {
        self.spans.resize(rows.len(), Span::NULL);
        self.nulls.clear();
        self.made.clear();
        let (words, mut longest) = (self.made.append_room(8 * rows.len()).as_chunks_mut().0, 0);
        for (nth, ((span, bytes), &row)) in self.spans.iter_mut().zip(words).zip(rows).enumerate() {
            let (word, len) = word(row as usize);
            (*bytes, *span) = (word.to_le_bytes(), Span { start: (8 * nth) as u32 | MADE, len });
            longest = longest.max(len);
        }
        longest <= 8
    }

    /// If nothing is added to its values, and those that were found lie close together, the stretch that holds them.
    fn as_one_block(&self, found: &[u8]) -> Option<Range<usize>> {
        if self.suffix != Suffix::NONE || found.is_empty() {
            return (self.suffix == Suffix::NONE).then_some(0..0);
        }
        let (mut start, mut end, mut bytes) = (u32::MAX, 0, 0);
        for span in self.spans.iter().filter(|span| span.start < MADE) {
            (start, end, bytes) = (start.min(span.start), end.max(span.start + span.len), bytes + span.len as usize);
        }
        Some(start.min(end) as usize..end as usize).filter(|used| !self.adds_length && used.len() <= 2 * bytes)
    }

    /// The same for only the rows that `find` has no span for.
    #[inline(never)]
    pub fn find_or_make(
        &mut self,
        rows: &[u32],
        find: impl Fn(usize) -> Option<Span>,
        make: &mut dyn FnMut(usize, &mut Buffer) -> bool,
    ) {
        let Part { spans, made, nulls, .. } = self;
        spans.resize(rows.len(), Span::NULL);
        nulls.clear();
        made.clear();
        for (nth, (span, &row)) in spans.iter_mut().zip(rows).enumerate() {
            *span = find(row as usize).unwrap_or_else(|| {
                let start = made.len();
                nulls.extend((!make(nth, made)).then_some(nth as u32));
                Span { start: start as u32 | MADE, len: (made.len() - start) as u32 }
            });
        }
    }
}

/// Appends the parts of each row in turn, and tells `note` where they are. `found` holds each part's found bytes.
#[inline(never)]
pub fn concatenate(parts: &[Part], found: &[&[u8]], out: &mut Buffer, mut note: impl FnMut(usize, Range<usize>)) {
    if let ([part], [found]) = (parts, found)
        && let Some(used) = part.as_one_block(found)
    {
        let starts = [out.len().wrapping_sub(used.start), out.len() + used.len()];
        out.extend(&found[used]);
        out.extend(&part.made);
        for (nth, span) in part.spans.iter().enumerate() {
            let start = starts[(span.start >> 31) as usize].wrapping_add((span.start & !MADE) as usize);
            note(nth, start..start + span.len as usize);
        }
        return;
    }

    struct View<'a> {
        spans: &'a [Span],
        /// By the top bit of a span's start: its buffer, and the bytes of its length.
        sources: [(&'a [u8], usize); 2],
        suffix: Suffix,
    }
    let view = |(part, &found): (_, &_)| {
        let Part { spans, made, adds_length, suffix, .. } = part as &Part;
        View { spans, sources: [(found, usize::from(*adds_length)), (made.padded(), 0)], suffix: *suffix }
    };
    let views: Vec<View> = parts.iter().zip(found).map(view).collect();
    let count = parts[0].spans.len();
    let bytes_of =
        |part: &Part| part.spans.iter().map(|span| span.len as usize).sum::<usize>() + count * (1 + part.suffix.len);
    let first = out.len();
    let room = out.append_room(parts.iter().map(bytes_of).sum::<usize>() + WINDOW);

    /// What a short part may overwrite: its length, its value and its suffix.
    const WINDOW: usize = 1 + SHORT + 8;
    let mut at = 0;
    for nth in 0..count {
        let start = at;
        for View { spans, sources, suffix } in &views {
            let span = spans[nth];
            let (bytes, length_bytes) = sources[(span.start >> 31) as usize];
            let (value, skip) =
                (Padded::new(&bytes[(span.start & !MADE) as usize..], span.len as usize), length_bytes & 1);
            let window: &mut [u8; WINDOW] = room[at..].first_chunk_mut().expect("there is room for all");
            window[0] = span.len as u8;
            if let Some(short) = value.as_short() {
                window[skip..][..SHORT].copy_from_slice(short);
                window[skip + value.len()..][..8].copy_from_slice(&suffix.bytes);
            } else {
                room[at + skip..][..value.len()].copy_from_slice(&value);
                room[at + skip + value.len()..][..8].copy_from_slice(&suffix.bytes);
            }
            at += skip + value.len() + suffix.len;
        }
        note(nth, first + start..first + at);
    }
    out.truncate(first + at);
}
