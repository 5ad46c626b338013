//! What a user can do about a failure in the engine. The engine knows no options, so it names the remedy as data.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Remedy {
    FixOrSkipRow,
    ShuffleOrMoreMemory,
    /// A group is too large to be collected in one value.
    LimitOrPipeGroup,
    /// A key repeats where it was declared to be unique.
    AllowDuplicateKeys,
}

impl Remedy {
    /// The advice in terms of the command's options.
    pub fn for_command(&self) -> &'static str {
        match self {
            Remedy::FixOrSkipRow => "fix the row, or use --bad-rows skip (with --rejects FILE to keep such rows)",
            Remedy::ShuffleOrMoreMemory => "use --strategy auto or raise --memory-limit",
            Remedy::LimitOrPipeGroup => "use --head or --reducer",
            Remedy::AllowDuplicateKeys => "--validate forbids that, so remove one of the rows or loosen the check",
        }
    }
}
