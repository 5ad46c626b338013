use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub u64);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

id!(JobId);
id!(
    /// One connection of a worker. A worker that reconnects gets a new id.
    WorkerId
);
id!(
    /// One try at a task. Never reused.
    AttemptId
);

/// Numbers the operators that count rows: a job's joins in order, and then its other operators.
pub type OperatorId = usize;

/// A column of one of a job's tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ColumnId {
    pub table: usize,
    pub index: usize,
}
