//! The words with which other programs write null.

const NULL_WORDS: [&str; 11] = ["na", "<na>", "nat", "n/a", "#n/a", "nan", "null", "none", "nil", "\\n", "-"];

#[inline]
pub fn is_null_word(text: &[u8]) -> bool {
    let text = text.trim_ascii();
    text.len() <= 4
        && !text.first().is_some_and(u8::is_ascii_digit)
        && NULL_WORDS.iter().any(|word| word.as_bytes().eq_ignore_ascii_case(text))
}

/// Whether a null word would sort after this text, though it means nothing greater: a number, a date or a time.
#[inline]
pub fn is_quantity(text: &[u8]) -> bool {
    let digits = text.trim_ascii_start();
    let digits = digits.strip_prefix(b"-").or_else(|| digits.strip_prefix(b"+")).unwrap_or(digits);
    digits.strip_prefix(b".").unwrap_or(digits).first().is_some_and(u8::is_ascii_digit)
}
