//! SQL's functions of text.

use tenon_model::{MAX_RECORD_BYTES, TextFunction, escape_for_folder};

use crate::arithmetic::ArithmeticError;
use crate::buffer::Buffer;

/// Where character number `index` starts, or the end.
pub fn character_offset(text: &[u8], index: usize) -> usize {
    if text.get(..=index).is_some_and(<[u8]>::is_ascii) {
        return index;
    }
    let mut starts = text.iter().enumerate().filter(|(_, byte)| *byte & 0xC0 != 0x80);
    starts.nth(index).map_or(text.len(), |(offset, _)| offset)
}

/// The characters of `text` from `start` up to `end`, counted from 0.
fn characters(text: &str, start: i128, end: i128) -> &str {
    let offset = |index: i128| character_offset(text.as_bytes(), index.clamp(0, text.len() as i128) as usize);
    &text[offset(start)..offset(end.max(start))]
}

fn length(text: &str) -> i128 {
    text.chars().count() as i128
}

/// For the functions that give a number.
pub fn measure_text(function: &TextFunction, texts: &[&str]) -> i128 {
    match function {
        TextFunction::Position => texts[0].find(texts[1]).map_or(0, |at| length(&texts[0][..at]) + 1),
        _ => length(texts[0]),
    }
}

/// For the functions that give text. The arguments of each kind are in their order.
pub fn apply_to_text(
    function: &TextFunction,
    texts: &[&str],
    integers: &[i128],
    out: &mut Buffer,
) -> Result<(), ArithmeticError> {
    let check_size = |bytes: usize| if bytes > MAX_RECORD_BYTES { Err(ArithmeticError::Overflow) } else { Ok(()) };
    let mut write = |text: &str| out.extend(text.as_bytes());
    let text = texts[0];
    match *function {
        TextFunction::Concat => {
            check_size(texts.iter().map(|text| text.len()).sum())?;
            texts.iter().copied().for_each(write);
        }
        TextFunction::Lower => write(&text.to_lowercase()),
        TextFunction::Upper => write(&text.to_uppercase()),
        TextFunction::Reverse => write(&String::from_iter(text.chars().rev())),
        TextFunction::EscapeForFolder => write(&escape_for_folder(text)),
        TextFunction::Substring => {
            let start = if integers[0] < 0 { length(text) + integers[0] } else { integers[0] - 1 };
            let end = integers.get(1).map_or(i128::MAX, |&count| start.saturating_add(count));
            write(characters(text, start.min(end), start.max(end)));
        }
        TextFunction::End { start } => {
            let (all, kept) = (length(text), if integers[0] < 0 { length(text) + integers[0] } else { integers[0] });
            write(if start { characters(text, 0, kept) } else { characters(text, all - kept, all) });
        }
        TextFunction::Trim { start, end } => {
            let is_removed = |own: char| texts.get(1).map_or(own.is_whitespace(), |removed| removed.contains(own));
            let rest = if start { text.trim_start_matches(is_removed) } else { text };
            write(if end { rest.trim_end_matches(is_removed) } else { rest });
        }
        TextFunction::Replace if texts[1].is_empty() => write(text),
        TextFunction::Replace => {
            check_size(text.matches(texts[1]).count() * texts[2].len())?;
            write(&text.replace(texts[1], texts[2]));
        }
        TextFunction::SplitPart => {
            let parts = Vec::from_iter(text.split(texts[1]).filter(|part| !(part.is_empty() && texts[1].is_empty())));
            let index = if integers[0] < 0 { parts.len() as i128 + integers[0] } else { integers[0] - 1 };
            write(usize::try_from(index).ok().and_then(|index| parts.get(index)).unwrap_or(&""));
        }
        TextFunction::Pad { start } => {
            let missing = (integers[0].saturating_sub(length(text))).clamp(0, u32::MAX.into()) as usize;
            check_size(missing)?;
            let fill = String::from_iter(texts[1].chars().cycle().take(missing));
            let kept = characters(text, 0, integers[0]);
            (if start { [&fill, kept] } else { [kept, &fill] }).into_iter().for_each(write);
        }
        TextFunction::Length | TextFunction::Position => unreachable!("it gives a number"),
    }
    Ok(())
}
