use serde::{Deserialize, Serialize};

use crate::display::quoted;

/// Separates the parts of a compound key. UTF-8 never holds this byte, so parts cannot run into each other.
pub const PART_SEPARATOR: u8 = 0xFF;
/// Stands for a null part where nulls match each other. UTF-8 never holds this byte either.
pub const NULL_PART: u8 = 0xFE;

/// How one side's rows become canonical key bytes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct KeySpec {
    pub parts: Vec<KeyPart>,
    pub nulls_equal: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyPart {
    pub column: usize,
    /// Innermost first.
    pub rules: Vec<Rule>,
    /// The part adds nothing to the key, but makes it null if it is null.
    pub only_if_null: bool,
}

/// Turns text into the text that is compared.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rule {
    /// Changes nothing, but has the value ordered by its bytes even if it is a number.
    Text,
    Trim,
    Lower,
    Nfc,
    Nfkc,
    /// `start` counts characters from 1.
    Substr {
        start: usize,
        length: usize,
    },
    Regex(String),
    Number {
        decimal_mark: u8,
    },
    /// Reads `format` if there is one, then, if `standard`, the spellings that cannot be misread.
    Date {
        format: Option<String>,
        standard: bool,
    },
    NumberBucket(String),
    DateBucket(String),
}

/// Canonical key bytes as a message shows them: `"7"`, or `("7", null)`.
pub fn show_key(key: &[u8]) -> String {
    let show = |part: &[u8]| match part {
        [NULL_PART] => "null".to_owned(),
        _ => quoted(&String::from_utf8_lossy(part)),
    };
    let parts: Vec<String> = key_parts(key).map(show).collect();
    if parts.len() == 1 { parts.concat() } else { format!("({})", parts.join(", ")) }
}

pub fn key_parts(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    key.split(|&byte| byte == PART_SEPARATOR)
}
