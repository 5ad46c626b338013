//! How numbers and users' text appear in messages.

use std::fmt::Write;

const MAX_QUOTED_VALUE: usize = 80;

/// A value from the data, in double quotes and cut to a readable length.
pub fn quoted(value: &str) -> String {
    let shown: String = value.chars().take(MAX_QUOTED_VALUE).collect();
    let ellipsis = if shown.len() < value.len() { "…" } else { "" };
    format!("\"{}{ellipsis}\"", printable(&shown))
}

/// Escapes whatever could move a cursor, reorder text or forge a log line.
pub fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(safe, "{}", character.escape_default());
        } else {
            safe.push(character);
        }
    }
    safe
}

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    match number {
        0..1000 => number.to_string(),
        _ => format!("{},{:03}", grouped(number / 1000), number % 1000),
    }
}

/// `1 row`, `2 rows`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_once() {
        assert_eq!(quoted("a\x1b[2J\nb\u{202e}é"), r#""a\u{1b}[2J\nb\u{202e}é""#);
        assert_eq!(printable(&quoted("\t")), r#""\t""#);
    }

    #[test]
    fn numbers_are_grouped() {
        assert_eq!(counted(1_002_003, "row"), "1,002,003 rows");
        assert_eq!(counted(1, "row"), "1 row");
    }
}
