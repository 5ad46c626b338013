//! What a user can do about a failure in the engine. The engine knows no options, so it names the remedy as data.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Remedy {
    FixOrSkipRow,
    /// Bad rows are being skipped, but this one was found too late for that.
    FixOrFilterRow,
    ShuffleOrMoreMemory,
    MoreMemory,
    /// A group is too large to be collected in one value.
    LimitOrPipeGroup,
    /// A key repeats where it was declared to be unique.
    AllowDuplicateKeys,
    /// This word probably means null.
    DeclareNull(String),
    /// A result does not fit the type that the output gives it.
    CastResult,
    /// A function is not defined for a row's values, as when it divides by zero.
    GuardArgument,
    /// A subquery that stands for one value gives several.
    NarrowSubquery,
}

impl Remedy {
    /// The advice in terms of the command's options.
    pub fn for_command(&self) -> String {
        let advice = match self {
            Remedy::DeclareNull(word) => {
                let is_plain = word.bytes().all(|byte| byte.is_ascii_alphanumeric());
                let word = if is_plain { word.clone() } else { format!("'{word}'") };
                return format!("if it means null, add --null {word}; to compare as text, write text(COLUMN)");
            }
            Remedy::CastResult => {
                "choose a type that holds it, as in sum(cast(x as float64)), sum(cast(x as decimal(38,24))) or \
                 cast(t as timestamptz(ns))"
            }
            Remedy::NarrowSubquery => "choose one of its values with min() or max(), or use IN",
            Remedy::GuardArgument => "filter out such rows, or make their result null, as in a / nullif(b, 0)",
            Remedy::FixOrSkipRow => "fix the row, or use --bad-rows skip (with --rejects FILE to keep such rows)",
            Remedy::FixOrFilterRow => {
                "the row has already been joined or grouped, so it cannot be skipped; fix it, or give the column a type \
                 with --types, which skips it as it is read"
            }
            Remedy::ShuffleOrMoreMemory => "use --strategy auto or raise --memory-limit",
            Remedy::MoreMemory => "raise --memory-limit",
            Remedy::LimitOrPipeGroup => "use --head or --reducer",
            Remedy::AllowDuplicateKeys => "--validate forbids that, so remove one of the rows or loosen the check",
        };
        advice.to_owned()
    }
}
